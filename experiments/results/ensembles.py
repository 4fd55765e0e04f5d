"""Averages the probabilities of finished cells over their seeds or formats. It scores nothing."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import calib
from calib.arrays import log_mean
from calib.intervals import Interval, gain_interval
from experiments.results.cell_result import CellResult
from experiments.results.entry import ItemRecord
from experiments.results.series import Series, alike_but_for, grouped, has_one_prompt

SEEDS, FORMATS = ENSEMBLES = ("seeds", "formats")
_OF_ONE_PROMPT = ("calibrations", "probe_logprobs", "label_mass", "records", "position")


@dataclass(frozen=True, eq=False)
class Ensemble:
    """One task's ensemble over seeds, or its ensembles over formats, one for each seed."""

    over: str
    series: Series
    """The first of the series that it averages, which names it."""
    members: list[list[CellResult]]
    """For each of `cells`, the cells that it averages."""

    @functools.cached_property
    def cells(self) -> list[CellResult]:
        return [_averaged(members, self.over) for members in self.members]

    @property
    def methods(self) -> list[str]:
        found = [cell.info["metrics"] for cell in self.cells]
        return [method for method in found[0] if all(method in metrics for metrics in found)]

    def against_members(self, method: str) -> tuple[float, float, Interval]:
        """Returns the members' mean accuracy, the ensemble's, and their paired difference."""
        rows = _common_rows(self.cells)
        before = np.array(
            [[_on_rows(m, m.correct(method), rows) for m in members] for members in self.members]
        ).astype(float)
        after = np.array([_on_rows(c, c.correct(method), rows) for c in self.cells], float)
        before = before[0] if self.over == SEEDS else before.mean(1)
        gain = gain_interval([before], [np.broadcast_to(after, before.shape)])
        return float(before.mean()), float(after.mean()), gain


def ensembles_of(series: Sequence[Series]) -> list[Ensemble]:
    """Returns those that the cells' runs asked for, wherever the prompts differ."""
    found = []
    usual = [one for one in series if not (one.is_group or one.info["variant"])]
    for one in usual:
        cells = [cell for cell in one.cells if _can_join(cell, SEEDS)]
        if len({tuple(cell.info["demo_indices"]) for cell in cells}) > 1:
            found.append(Ensemble(SEEDS, one, [cells]))
    for formats in alike_but_for(usual, "format"):
        cells = [cell for one in formats for cell in one.cells if _can_join(cell, FORMATS)]
        by_seed = list(grouped(cells, lambda cell: cell.info["seed"]).values())
        complete = [each for each in by_seed if len(each) == max(2, *map(len, by_seed))]
        if complete:
            kept = complete[:1] if has_one_prompt(formats[0]) else complete
            found.append(Ensemble(FORMATS, formats[0], kept))
    return [one for one in found if len(_common_rows([m for ms in one.members for m in ms]))]


def _can_join(cell: CellResult, over: str) -> bool:
    is_exact = not cell.info.get("items_with_unlisted_labels")
    return is_exact and over in cell.info.get("ensemble", ())


def _averaged(members: Sequence[CellResult], over: str) -> CellResult:
    """A cell like the first member's, for the items and methods that all the members have."""
    first, rows = members[0], _common_rows(members)
    kept = [[record["calibrated"] for record in member.stream()] for member in members]
    usable = [m.info["metrics"].keys() & each[0] for m, each in zip(members, kept, strict=True)]
    methods = [name for name in first.info["metrics"] if all(name in names for names in usable)]
    logprobs = {}
    for name in methods:
        arrays = [np.array([item[name] for item in each]) for each in kept]
        by_member = [_on_rows(*pair, rows) for pair in zip(members, arrays, strict=True)]
        logprobs[name] = log_mean(np.array(by_member))
    answers, labels = _on_rows(first, first.answers, rows), first.info["labels"] or []

    def records() -> Iterator[ItemRecord]:
        for item, row in enumerate(rows.tolist()):
            yield ItemRecord(
                index=row,
                answer=labels[answers[item]],
                logprobs=logprobs["none"][item].tolist(),
                predictions={name: labels[each[item].argmax()] for name, each in logprobs.items()},
                confidence={n: float(np.exp(each[item].max())) for n, each in logprobs.items()},
                shots_kept=first.info["shots"],
            )

    info = first.info.copy()
    for key in _OF_ONE_PROMPT:
        info.pop(key, None)  # type: ignore[misc]
    info["variant"], info["size"] = f"ensemble of {len(members)} {over}", len(rows)
    info["metrics"] = {name: calib.evaluate(each, answers) for name, each in logprobs.items()}
    info["consumes"] = {name: info["consumes"][name] for name in methods}
    info["majority"] = float(np.bincount(answers).max() / len(answers))
    info["score_seconds"] = sum(member.info["score_seconds"] for member in members)
    return CellResult.of(info, records())


def _common_rows(cells: Sequence[CellResult]) -> np.ndarray:
    return functools.reduce(np.intersect1d, [cell.rows for cell in cells], np.sort(cells[0].rows))


def _on_rows(cell: CellResult, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Picks the entries for these test rows from values that are in the cell's order."""
    order = np.argsort(cell.rows)
    return np.asarray(values[order[np.searchsorted(cell.rows[order], rows)]])
