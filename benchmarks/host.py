"""Times one host's work for a step on a pod of v5e chips, from cells to stored results.

    python -m benchmarks.host [--data-dir DIR]           both kinds of work; a few minutes
    python -m benchmarks.host --json [--work WORK]       milliseconds by the number of data shards

The host is the first, which also stores what the others find. It runs tare's own code, and copies
its inputs to four virtual devices. The pod is abstract: no program runs, and the other hosts'
results are worked out beforehand. Launching programs and the network are therefore not timed.
"""

import argparse
import contextlib
import dataclasses
import json
import logging
import os
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import experiments
from benchmarks.compiled_counts import MODELS
from benchmarks.paper_engine import PaperEngine
from experiments.commands import runner
from experiments.reporting.table import Number, Table, Value
from gpt import loading
from gpt.devices import dividing, hosts, memory
from gpt.devices.shapes import ACCELERATOR
from gpt.devices.sharding import make_mesh
from gpt.language_model import LanguageModel

DATA_SHARDS, CHIPS_A_HOST, V5E_FLOPS = (8, 64, 256), 4, 197e12
_REPEATS = 4
_CHARACTERS_A_SHARD, _SEEDS_A_SHARD = 1 << 18, 8


def documents(data_shards: int, folder: Path) -> dict[str, Any]:
    """They average 6,000 characters, as the Pile's do, and their words come from the manual."""
    pages = sorted(Path(__file__).parents[1].glob("docs/*.md"))
    words = np.array(" ".join(page.read_text() for page in pages).split(), object)
    random, size = np.random.default_rng(0), 0
    with (folder / "texts.jsonl").open("w") as file:
        while size < _CHARACTERS_A_SHARD * data_shards:
            text = " ".join(random.choice(words, int(random.lognormal(6.4, 1)) + 1))
            size += file.write(json.dumps({"text": text}) + "\n")
    (folder / "texts.yaml").write_text("test: texts.jsonl\ndocuments: {}\n")
    return {"task": folder / "texts.yaml", "limit": "all"}


def cells(data_shards: int, folder: Path) -> dict[str, Any]:
    seeds = range(_SEEDS_A_SHARD * data_shards)
    rotating = {"task": "sst2", "shots": 8, "rotate": True, "limit": 32, "seeds": seeds}
    return rotating | {"methods": "contextual"}


class Work(NamedTuple):
    model: str
    model_axis: int
    options: Callable[[int, Path], dict[str, Any]]


WORKS = {"documents": Work("gpt2-xl", 1, documents), "cells": Work("8B, grouped queries", 2, cells)}


class Pod:
    """Stands in for the other hosts. The first run does their work, and later runs replay it."""

    def __init__(self, count: int) -> None:
        self._count, self._sent = count, list[list[bytes]]()
        self.own_seconds = 0.0
        """The time that the latest run spent on this host's own shares."""

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        replayed, self.own_seconds = iter(self._sent.copy()), 0.0

        def outcomes_of(work: Any, shares: Sequence[Any]) -> list[dividing.Outcome]:
            started = time.perf_counter()
            pickle.dumps(own := dividing.attempt(work, shares[0]))
            self.own_seconds += time.perf_counter() - started
            if (theirs := next(replayed, None)) is None:
                theirs = [pickle.dumps(dividing.attempt(work, share)) for share in shares[1:]]
                self._sent.append(theirs)
            return [own, *map(pickle.loads, theirs)]

        as_first = {"are_several": lambda: True, "own_rank": lambda: 0}
        in_agreement = {"count": lambda: self._count, "digests_by_rank": lambda _: [b""]}
        with (
            mock.patch.multiple(hosts, **as_first, **in_agreement),  # type: ignore[call-overload]
            mock.patch.object(dividing, "outcomes_of", outcomes_of),
        ):
            yield


def paper_model(work: Work) -> LanguageModel:
    """It has GPT-2's tokenizer, whatever its size."""
    small, config = loading.open_model("gpt2"), MODELS[work.model]
    engine = PaperEngine(config, make_mesh(CHIPS_A_HOST // work.model_axis, work.model_axis))
    config = dataclasses.replace(config, end_token=small.config.end_token)
    lm = LanguageModel(small.source, config, "bfloat16", small.tokenizer, lambda: engine, "gpt2")
    _ = lm.engine
    return lm


def host_milliseconds(work: Work, lm: LanguageModel, data_shards: int) -> tuple[float, float]:
    """Returns the time for a step of full rows, and the part of it for the host's own shares."""
    pod, run_cells, times = Pod(data_shards // lm.engine.data_shards), runner.run_cells, []

    def timed(*arguments: Any) -> Any:
        tokens, started = lm.engine.tokens, time.perf_counter()
        with pod.joined(), mock.patch.object(loading, "open_model", return_value=lm):
            results = run_cells(*arguments)
        seconds = time.perf_counter() - started
        steps = (lm.engine.tokens - tokens) / (lm.engine.data_shards * ACCELERATOR.rows[-1])
        times.append((1000 * seconds / steps, 1000 * pod.own_seconds / steps))
        return results

    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(runner, "run_cells", timed):
        options = work.options(data_shards, Path(scratch))
        for number in range(1 + _REPEATS):
            experiments.run(
                **options, model="gpt2", report=False, out=Path(scratch, f"run{number}")
            )
    return min(times[1:])


def chips_milliseconds(work: Work) -> float:
    """By arithmetic: the layers' matrix products for a full row, at a v5e's peak rate."""
    config = MODELS[work.model]
    flops = config.num_layers * memory.layer_flops(config) * ACCELERATOR.rows[-1]
    return 1000 * flops / (work.model_axis * V5E_FLOPS)


def line(name: str) -> list[Value]:
    work = WORKS[name]
    lm, chips = paper_model(work), chips_milliseconds(work)
    whole, own = zip(*(host_milliseconds(work, lm, shards) for shards in DATA_SHARDS), strict=True)
    slope, intercept = np.polyfit(DATA_SHARDS, whole, 1)
    limit = Number(max(chips - intercept, 0) / slope, ",.0f") if slope > 0 else None
    return [f"{work.model}: {name}", *map(Number, (*whole, *own, chips)), limit]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--work", choices=WORKS, help="with --json, documents by default")
    parser.add_argument("--data-dir")
    given = parser.parse_args()
    if given.data_dir:
        os.environ["TARE_DATA_DIR"] = given.data_dir
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CHIPS_A_HOST)
    logging.disable(logging.WARNING)
    if given.json:
        work = WORKS[given.work or "documents"]
        lm = paper_model(work)
        print(json.dumps({n: round(host_milliseconds(work, lm, n)[0], 2) for n in DATA_SHARDS}))
        return
    columns = [f"{part} at {shards}" for part in ("host", "own shares") for shards in DATA_SHARDS]
    columns = [
        "work",
        *columns,
        "chips",
        "data shards from which the host is slower (a linear fit)",
    ]
    lines = [line(name) for name in WORKS if given.work in (None, name)]
    print(Table("Milliseconds a step, by data shards", columns, lines).markdown())


if __name__ == "__main__":
    main()
