"""Times tare and its peers on the same prompts, and prints the figures.

    python -m benchmarks.speed --peers PYTHON       over half an hour on two idle cores

PYTHON is an interpreter that has the peers, installed as docs/performance.md says.
It stops with an error if a peer's results differ from tare's.
"""

import argparse
import os
import shutil
import sys

import data
import gpt
from benchmarks.speed import processes, works
from benchmarks.speed.figures import DisagreementError, machine

WORKS = {
    # First, since a child's peak memory starts from its parent's.
    "process": processes.measure,
    "window": processes.long_window,
    "sst2": works.sst2,
    "bfloat16": works.bfloat16,
    "hooks": works.hooks,
    "mmlu": works.mmlu,
    "lambada": works.lambada,
    "generation": works.generation,
    "smollm2": works.smollm2,
    "compilations": works.compilations,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("works", nargs="*", help=f"any of {', '.join(WORKS)}; default: all")
    add("--peers", metavar="PYTHON", help="without it, only tare is timed")
    add("--peer-share", type=float, default=1.0, help="time slow peers on this share of the items")
    add("--rounds", type=int, default=3, help="how often tare is timed; the best round counts")
    add("--items", type=int, help="use this many items, for a quick try")
    add("--data-dir")
    flags = parser.parse_args()
    if unknown := [work for work in flags.works if work not in WORKS]:
        parser.error(f"unknown work {unknown[0]!r}; choose from {', '.join(WORKS)}")
    if flags.peers and not shutil.which(flags.peers):
        parser.error(f"--peers {flags.peers} is not a program; give the environment's bin/python")
    counts = (flags.rounds, 1 if flags.items is None else flags.items)
    if not 0 < flags.peer_share <= 1 or min(counts) < 1:
        parser.error("--peer-share must be above 0 and at most 1, and the counts at least 1")
    return flags


def main() -> None:
    flags = parse()
    if flags.data_dir:
        os.environ["TARE_DATA_DIR"] = flags.data_dir
    print(machine() + (f"; only {flags.items} items" if flags.items else ""))
    try:
        for name in (name for name in WORKS if name in (flags.works or WORKS)):
            print(f"\n{name}", flush=True)
            for line in WORKS[name](flags):
                print(f"  {line}", flush=True)
    except (DisagreementError, gpt.ModelError, data.DataError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
