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
from benchmarks.speed.figures import Lines, each_round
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


def cost_of(*arguments: object) -> Cost:
    """Runs `tare` with these arguments and measures it. If it fails, the benchmark stops."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        command = [*_TARE, *map(str, arguments)]
        child = subprocess.Popen(command, stdout=output, stderr=output)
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

        def run(name: str, limit: int) -> tuple[Cost, float]:
            out = Path(scratch, name)
            cost = cost_of("run", *_CELL, "--limit", limit, "--out", out)
            (cell,) = json.loads((out / "results.json").read_bytes())["cells"]
            return cost, cell["score_seconds"]

        run("first", items)  # converts and compiles, if that has not been done
        rounds = [run(f"round-{number}", items) for number in range(flags.rounds)]
        small, scoring = min(rounds)
        yield f"{items} items: {small.seconds:.1f} s, of which {scoring:.1f} s score"
        yield f"beyond scoring: {each_round(cost.seconds - scoring for cost, scoring in rounds)}"
        helping = min(cost_of("--help").seconds for _ in range(flags.rounds))
        yield f"tare --help: {helping:.2f} s"
        rerun = min(run("first", items)[0].seconds for _ in range(flags.rounds))
        yield f"a fully cached rerun: {rerun:.1f} s"
        large, scoring = run("large", 10 * items)
    yield f"{10 * items} items: {large.seconds:.1f} s, of which {scoring:.1f} s score"
    yield f"peak memory: {max(small.gigabytes, large.gigabytes):.2f} GB"
    yield (
        f"ten times the items take {large.seconds / small.seconds:.1f} times the time "
        f"and {large.gigabytes / small.gigabytes:.2f} times the memory"
    )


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
    yield f"{cost.seconds:.0f} s in all; peak memory: {cost.gigabytes:.2f} GB"
