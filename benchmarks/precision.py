"""What a stated precision costs, on distilgpt2 with 4 shots.

    python -m benchmarks.precision tokens --out runs/fixed      about 12 minutes; 2 to repeat
    python -m benchmarks.precision cells                        about 2 minutes
    python -m benchmarks.precision harness --peers PYTHON       about 3 minutes

`tokens` compares --precision 5 with more seeds on the same 300 items, `cells` times a token in
small and in large cells, and `harness` times --precision 3.5 beside lm-evaluation-harness. PYTHON
has the harness, as docs/performance.md says. Times include all of `run` but loading the model.
"""

import argparse
import itertools
import math
import tempfile
import time
from collections.abc import Iterable
from statistics import NormalDist
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import data
import experiments
import gpt
from benchmarks.speed import peers
from benchmarks.speed.figures import Lines, each_round, machine
from benchmarks.speed.prompts import distinct_tokens
from calib.content_free import PROBES
from data.prompting.prompts import Prompter
from data.prompting.sampling import draw_items, draw_shots
from experiments.commands import runner
from experiments.results import pairing
from experiments.results.grouping import rows
from experiments.spec.cell import Cell, draw_cell
from gpt.checkpoints import hub

MODEL, SHOTS = "distilgpt2", 4
FIXED_ITEMS, FIXED_SEEDS, SMALL_CELL = 300, 32, 32


class Timed(NamedTuple):
    results: experiments.Results
    seconds: float
    cells: list[Cell]
    """All that were scored, with those of a pilot."""


def timed_run(lm: gpt.LanguageModel, **options: Any) -> Timed:
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(runner, "Job", wraps=runner.Job) as jobs,
    ):
        started = time.perf_counter()
        results = experiments.run(model=lm, shots=SHOTS, out=out, report=False, **options)
        seconds = time.perf_counter() - started
    return Timed(results, seconds, list({call.args[0] for call in jobs.call_args_list}))


def prompts_of(cell: Cell, probes: Iterable[str] = ()) -> list[str]:
    dataset, prompter = cell.dataset, Prompter(cell.dataset)
    opening = prompter.shots_text([prompter.shot(dataset.train[r]) for r in cell.demo_indices])
    items = [prompter.shot(dataset.test[row]) for row in cell.test_indices]
    return [opening + prompter.query(item.input) for item in [*items, *map(prompter.probe, probes)]]


def tokens_of(lm: gpt.LanguageModel, cells: Iterable[Cell], probes: Iterable[str] = PROBES) -> int:
    """A cell's shots count once."""
    by_cell = ([lm.context(p, "causal").tokens for p in prompts_of(c, probes)] for c in cells)
    return sum(map(distinct_tokens, by_cell))


def tokens(lm: gpt.LanguageModel, flags: argparse.Namespace) -> Lines:
    """The seeds that fixed items need are calculated from the variances of 32 such seeds."""
    totals = np.zeros(2)
    for task in ("trec", "sst2", "agnews"):
        fixed = experiments.run(
            model=MODEL, task=task, shots=SHOTS, seeds=range(FIXED_SEEDS), limit=FIXED_ITEMS,
            methods="contextual", out=flags.out, report=False,
        )  # fmt: skip
        (row,) = rows(fixed.scores[fixed.scores.method == "contextual"])
        spreads = pairing.spread(row), pairing.spread(pairing.baseline(row), row)
        for seeds in [*range(2, 1000), math.inf]:
            if max(each.half_width(seeds, FIXED_ITEMS, FIXED_ITEMS) for each in spreads) <= 0.05:
                break
        ours = timed_run(lm, task=task, precision=5, methods="contextual")
        dataset = ours.cells[0].dataset
        usual = (draw_cell(dataset, shots=SHOTS, seed=n, limit=FIXED_ITEMS) for n in range(5))
        counts = tokens_of(lm, ours.cells), seeds * tokens_of(lm, usual) / 5
        totals += counts
        yield f"{task}: {counts[0]:,} tokens; fixed items need {counts[1]:,.0f}, in {seeds} seeds"
        yield from _reached(ours.results)
    yield f"in total {totals[0]:,.0f} of {totals[1]:,.0f} tokens: {totals[0] / totals[1]:.1%}"


def cells(lm: gpt.LanguageModel, flags: argparse.Namespace) -> Lines:
    """The two sizes take turns, because a shared host's speed drifts."""
    designs = {FIXED_ITEMS: range(2), SMALL_CELL: range(16)}
    seconds: dict[int, list[float]] = {limit: [] for limit in designs}
    for _, limit in itertools.product(range(flags.rounds), designs):
        run = timed_run(lm, task="sst2", limit=limit, seeds=designs[limit], rotate=True)
        seconds[limit].append(1000 * run.seconds / tokens_of(lm, run.cells))
    for limit, rounds in seconds.items():
        yield f"1,000 tokens in cells of {limit} items: {each_round(rounds)}"
    yield f"ratio of the best rounds: {min(seconds[SMALL_CELL]) / min(seconds[FIXED_ITEMS]):.2f}"


def harness(lm: gpt.LanguageModel, flags: argparse.Namespace) -> Lines:
    """With new shots for every item, ±3.5 takes the binomial's number of items."""
    tasks, z = ["sst2", "agnews"], NormalDist().inv_cdf(0.975)
    ours = timed_run(lm, task=tasks, precision=3.5, methods="none")
    yield f"tare: {ours.seconds:.1f} s for {tokens_of(lm, ours.cells, ()):,} tokens"
    yield from _reached(ours.results)
    needed: list[tuple[str, list[str]]] = []
    for dataset, mean in zip(data.load_datasets(tasks), ours.results.scores.accuracy, strict=True):
        prompter, count = Prompter(dataset), math.ceil(z**2 * mean * (1 - mean) / 0.035**2)
        labels = [prompter.gap + word for word in prompter.labels or ()]
        for seed, row in enumerate(draw_items(dataset, count)):
            shots = [prompter.shot(dataset.train[n]) for n in draw_shots(dataset, SHOTS, seed)]
            query = prompter.query(prompter.shot(dataset.test[row]).input)
            needed.append((prompter.shots_text(shots) + query, labels))
        yield f"the harness needs {count} items of {dataset.task.name}"
    lengths = np.array([len(lm.context(prompt, "causal").tokens) for prompt, _ in needed])
    timed = np.random.default_rng(0).permutation(len(needed))
    timed = timed[: round(flags.peer_share * len(needed))]
    peer, items = peers.HARNESS, [needed[number] for number in timed]
    job = {"peer": peer.function, "batches": peer.batches, "sample": peer.sample, "items": items}
    theirs = peers.run_script(flags.peers, job | {"model": str(hub.locate(MODEL))})
    own = [lm.score([prompt], [labels])[0] for prompt, labels in items[:8]]
    yield peers.agreement([np.concatenate(own)], [np.concatenate(theirs["results"][:8])])
    seconds = theirs["seconds"] * lengths.sum() / lengths[timed].sum()
    yield f"the harness ({theirs['versions']}): {seconds:.0f} s for {lengths.sum():,} tokens"
    yield f"  at batch {theirs['batch']}, scaled by tokens from {len(items)} items"
    yield f"tare is {seconds / ours.seconds:.1f} times as fast"


def _reached(results: experiments.Results) -> Lines:
    for row in rows(results.scores):
        found = filter(None, [pairing.interval(row), pairing.gain(row)])
        texts = ", gain ".join(f"{100 * i.mean:.1f} ±{100 * i.half_width:.1f}" for i in found)
        yield f"  {row.task} {row.method}: {texts}, from {len(row.seeds)} seeds of {row.limit}"


def main() -> None:
    works = {work.__name__: work for work in (tokens, cells, harness)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", choices=works)
    parser.add_argument("--out", default="runs/fixed", help="keeps the seeds on fixed items")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--peer-share", type=float, default=0.05, help="of the items, to time")
    flags = parser.parse_args()
    if flags.work == "harness" and not flags.peers:
        parser.error("harness needs --peers")
    lm = gpt.load(MODEL)
    timed_run(lm, task=["sst2", "agnews"], limit=8, seeds=range(100, 104))  # compiles
    print(machine())
    for line in works[flags.work](lm, flags):
        print(line, flush=True)


if __name__ == "__main__":
    main()
