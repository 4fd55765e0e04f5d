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

from benchmarks.speed.figures import Figure, Lines

_TARE = [sys.executable, "-c", "from experiments.cli.main import main; main()"]
_CELL = ["--model", "gpt2", "--task", "sst2", "--shots", "8", "--seeds", "0"]
_ITEMS = 180
"""A tenth of SST-2's test rows."""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    processor_seconds: float


def cost_of(*arguments: object) -> Cost:
    """Of `tare` with these arguments. If it fails, so does this process."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen([*_TARE, *map(str, arguments)], stdout=output, stderr=output)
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
        second, scoring = run("second", items)
        yield f"{items} items: {second.seconds:.1f} s, of which {scoring:.1f} s score"
        yield Figure("second start, beyond scoring", second.seconds - scoring, "<=", 5, "{:.1f} s")
        helping = min(cost_of("--help").seconds for _ in range(flags.rounds))
        yield Figure("tare --help", helping, "<", 0.5, "{:.2f} s")
        rerun = min(run("second", items)[0].seconds for _ in range(flags.rounds))
        yield Figure("a fully cached rerun", rerun, "<", 3, "{:.1f} s")
        large, scoring = run("large", 10 * items)
    yield f"{10 * items} items: {large.seconds:.1f} s, of which {scoring:.1f} s score"
    yield Figure("peak memory", max(second.gigabytes, large.gigabytes), "<", 2, "{:.2f} GB")
    yield Figure("ten times the items: time", large.seconds / second.seconds, "<=", 11, "{:.1f} x")
    growth = large.gigabytes / second.gigabytes
    yield Figure("ten times the items: memory", growth, "<=", 1.2, "{:.2f} x")
