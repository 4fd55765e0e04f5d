"""The whole `tare` command, from outside: start-up, a rerun, memory, and ten times the items."""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import data
from benchmarks.speed.figures import Figure, Lines, each_round
from gpt.loading import open_model

_TARE = [sys.executable, "-c", "from experiments.cli.main import main; main()"]
_CELL = ["--model", "gpt2", "--task", "sst2", "--shots", "8", "--seeds", "0"]
_LONG_WINDOW = 8192
_ITEMS = 180
"""A tenth of SST-2's test rows."""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    processor_seconds: float


def cost_of(*arguments: object, checkout: str | None = None) -> Cost:
    """Of `tare`, or of another checkout's, with these arguments. If it fails, so does this."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        command = [*_TARE, *map(str, arguments)]
        child = subprocess.Popen(command, cwd=checkout, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            output.seek(0)
            sys.exit(output.read())
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(
        time.perf_counter() - started, usage.ru_maxrss * unit / 1e9, usage.ru_utime + usage.ru_stime
    )


def measure(flags: Namespace) -> Lines:
    items = flags.items or _ITEMS
    with tempfile.TemporaryDirectory() as scratch:

        def run(name: str, limit: int, checkout: str | None = None) -> tuple[Cost, float]:
            out = Path(scratch, name)
            cost = cost_of("run", *_CELL, "--limit", limit, "--out", out, checkout=checkout)
            (cell,) = json.loads((out / "results.json").read_bytes())["cells"]
            return cost, cell["score_seconds"]

        checkouts = {"ours": None} | ({"baseline": flags.baseline} if flags.baseline else {})
        for name, folder in checkouts.items():
            run(name, items, folder)  # converts and compiles, if that has not been done
        rounds: dict[str, list[tuple[Cost, float]]] = {name: [] for name in checkouts}
        for number in range(flags.rounds):  # in turns, because a shared host's speed drifts
            for name, folder in checkouts.items():
                rounds[name].append(run(f"{name}-{number}", items, folder))
        second, scoring = min(rounds["ours"])
        yield f"{items} items: {second.seconds:.1f} s, of which {scoring:.1f} s score"
        beyond = {}
        for name, turns in rounds.items():
            beyond[name] = [cost.seconds - scoring for cost, scoring in turns]
            yield f"beyond scoring, {name}: {each_round(beyond[name])}"
        share = min(beyond["ours"]) / min(beyond["baseline"]) if flags.baseline else None
        yield Figure("second start, of the baseline's", share, "<=", 0.5, "{:.2f} x")
        helping = min(cost_of("--help").seconds for _ in range(flags.rounds))
        yield Figure("tare --help", helping, "<", 0.5, "{:.2f} s")
        rerun = min(run("ours", items)[0].seconds for _ in range(flags.rounds))
        yield Figure("a fully cached rerun", rerun, "<", 3, "{:.1f} s")
        large, scoring = run("large", 10 * items)
    yield f"{10 * items} items: {large.seconds:.1f} s, of which {scoring:.1f} s score"
    yield Figure("peak memory", max(second.gigabytes, large.gigabytes), "<", 2, "{:.2f} GB")
    yield Figure("ten times the items: time", large.seconds / second.seconds, "<=", 11, "{:.1f} x")
    growth = large.gigabytes / second.gigabytes
    yield Figure("ten times the items: memory", growth, "<=", 1.2, "{:.2f} x")


def long_window(flags: Namespace) -> Lines:
    """SmolLM2 on one document that fills a window of 8,192 tokens."""
    model, (reviews,) = "HuggingFaceTB/SmolLM2-135M", data.load_datasets(["sst2"])
    tokenizer = open_model(model).tokenizer
    tokens = tokenizer.encode(" ".join(row.fields["text"] for row in reviews.test))
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "document.txt")
        file.write_text(tokenizer.decode(tokens[: _LONG_WINDOW - 1]), encoding="utf-8")
        work = ["--model", model, "--task", "pile", "--test", file, "--window", _LONG_WINDOW]
        cost = cost_of("run", *work, "--out", Path(scratch, "run"))
    yield f"{cost.seconds:.0f} s in all"
    yield Figure("peak memory", cost.gigabytes, "<", 2.5, "{:.2f} GB")
