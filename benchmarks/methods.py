"""Each array-only method's time on a cell, and the oracle's exactness.

python -m benchmarks.methods        up to a quarter of an hour, on an idle machine
"""

import functools
import itertools
import time
from collections.abc import Callable

import numpy as np

import calib
from experiments.reporting.table import Number, Table, Value

CLASS_COUNTS = (2, 6, 14)
EXACT_CASES = 300


def random_cell(seed: int, items: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Biased scores whose classes overlap about as much as GPT-2's."""
    random = np.random.default_rng(seed)
    answers = random.integers(0, classes, items)
    noise = random.normal(0, 1, (items, classes)) + random.normal(0, 2, classes)
    return calib.normalise(1.5 * np.eye(classes)[answers] + noise), answers


def calls(classes: int) -> dict[str, Callable[[], np.ndarray]]:
    rows, labels = random_cell(0, 400, classes)
    scores, answers, probes = rows[:300], labels[:300], rows[300:320]
    starts = [calib.contextual(scores, probes), calib.contextual_released(scores, probes)]
    oracles = {"oracle": calib.oracle, "oracle-heldout": calib.oracle_heldout}
    return {
        "contextual, domain, pmi": lambda: calib.contextual(scores, probes),
        "contextual-released": lambda: calib.contextual_released(scores, probes),
        "batch": lambda: calib.batch(scores),
        "leave-one-out": lambda: calib.leave_one_out(scores, rows[-8:], labels[-8:]),
        "auto": lambda: calib.auto(
            scores,
            probes=probes[:3],
            domain_probes=probes,
            shots=rows[-8:],
            shot_answers=labels[-8:],
        ),
        "prototypical": lambda: calib.prototypical(scores),
        "linear": lambda: calib.linear(scores, rows[300:], labels[300:]),
        **{
            f"{name}, {form}": functools.partial(fit, scores, answers, form=form, starts=starts)
            for name, fit in oracles.items()
            for form in ("diagonal", "bias", "full")
        },
    }


def seconds_once_compiled(call: Callable[[], np.ndarray]) -> float:
    call()
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def most_right(scores: np.ndarray, answers: np.ndarray) -> int:
    """The exact optimum, by trying every set of items from the largest down.

    Getting an item right bounds differences of log-weights. A set can be right together unless
    those bounds form a cycle that is not positive, which Floyd and Warshall's algorithm finds.
    """
    items, classes = scores.shape
    subsets = np.array(list(itertools.product([False, True], repeat=items)))
    bounds = np.full((len(subsets), classes, classes), np.inf)
    for item, answer in enumerate(answers):
        slack = np.where(np.arange(classes) == answer, np.inf, scores[item, answer] - scores[item])
        chosen = subsets[:, item]
        bounds[chosen, answer] = np.minimum(bounds[chosen, answer], slack)
    for via in range(classes):
        bounds = np.minimum(bounds, bounds[:, :, via, None] + bounds[:, None, via])
    possible = (np.diagonal(bounds, axis1=1, axis2=2) > 0).all(-1)
    return int(subsets[possible].sum(-1).max())


def exactness(classes: int, items: int = 14) -> list[Value]:
    cells = [random_cell(seed, items, classes) for seed in range(EXACT_CASES)]
    scores, answers = (np.array(part) for part in zip(*cells, strict=True))
    found = (calib.predict(calib.oracle(scores, answers)) == answers).sum(-1)
    short = np.array([most_right(*cell) for cell in cells]) - found
    return [classes, items, EXACT_CASES, int((short == 0).sum()), int(short.max())]


def main() -> None:
    times: dict[str, list[float]] = {}
    for classes in CLASS_COUNTS:
        for name, call in calls(classes).items():
            times.setdefault(name, []).append(seconds_once_compiled(call))
    rows: list[list[Value]] = [[n, *(Number(t, ".3f") for t in own)] for n, own in times.items()]
    columns = ["method", *(f"{classes} classes" for classes in CLASS_COUNTS)]
    print(Table("Seconds for a cell of 300 items", columns, rows).text())
    columns = ["classes", "items", "cases", "exact", "most items short"]
    print(
        Table(
            "The oracle against brute force", columns, [exactness(k) for k in (2, 3, 4, 6)]
        ).text()
    )


if __name__ == "__main__":
    main()
