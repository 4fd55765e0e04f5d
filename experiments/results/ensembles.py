"""Averages the probabilities of finished cells over their seeds or formats. It scores nothing."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

import calib
from calib.arrays import log_mean
from calib.intervals import Interval, gain_interval, score_interval
from experiments.results.cell_result import CellResult
from experiments.results.entry import ItemRecord
from experiments.results.grouping import Frame, Row, first, frame_of, grouped
from experiments.results.subsets import alike_but_for, cells_of, conditions, without_variants

SEEDS, FORMATS = "seeds", "formats"
_OF_ONE_PROMPT = ("calibrations", "probe_logprobs", "label_mass", "records", "position")


def ensemble_frame(scores: Frame) -> Frame:
    """Returns the ensembles that the cells' runs asked for, wherever the prompts differ.

    An ensemble over seeds has one row, and one over formats has a row for each seed. The column
    `cell` holds the result, `parts` the cells that it averages, and `over` their kind. The other
    columns are those of the scores, for the first condition that it averages.
    """
    tasks = without_variants(scores[~scores.is_group])
    asking = tasks.loc[[any("ensemble" in cell.info for cell in cells) for cells in tasks.cells]]
    found = []
    for condition, over, by_seed in (*_over_seeds(asking), *_over_formats(asking)):
        if len(_common_rows([cell for parts in by_seed for cell in parts])):
            for parts in by_seed:
                cell = _averaged(parts, over)
                found.append(condition | {"over": over, "parts": parts, "cell": cell})
    return frame_of(found, [*scores.columns, "over", "parts", "cell"])


def against_parts(ensemble: Frame, method: str, level: float = 0.95) -> tuple[Interval, Interval]:
    """Returns one ensemble's accuracy, and its paired difference from the mean of its parts."""
    rows = _common_rows(ensemble.cell.tolist())

    def credits(cells: Sequence[CellResult]) -> np.ndarray:
        return np.array([_on_rows(cell, cell.correct(method), rows) for cell in cells], float)

    before, after = np.array(list(map(credits, ensemble.parts))), credits(ensemble.cell)
    before = before[0] if ensemble.over.iloc[0] == SEEDS else before.mean(1)
    gain = gain_interval([before], [np.broadcast_to(after, before.shape)], level=level)
    return score_interval(after, level=level), gain


def _over_seeds(scores: Frame) -> Iterator[tuple[Row, str, list[list[CellResult]]]]:
    for one in conditions(scores):
        cells = [cell for cell in one.cells if _can_join(cell, SEEDS)]
        if len({tuple(cell.info["demo_indices"]) for cell in cells}) > 1:
            yield one, SEEDS, [cells]


def _over_formats(scores: Frame) -> Iterator[tuple[Row, str, list[list[CellResult]]]]:
    for formats in alike_but_for(scores, "format"):
        cells = [cell for cell in cells_of(formats) if _can_join(cell, FORMATS)]
        by_seed = list(grouped(cells, lambda cell: cell.info["seed"]).values())
        if complete := [each for each in by_seed if len(each) == max(2, *map(len, by_seed))]:
            one = first(formats)
            yield one, FORMATS, complete[:1] if one.has_one_prompt else complete


def _can_join(cell: CellResult, over: str) -> bool:
    is_exact = not cell.info.get("items_with_unlisted_labels")
    return is_exact and over in cell.info.get("ensemble", ())


def _averaged(members: Sequence[CellResult], over: str) -> CellResult:
    """A cell like the first member's, for the items and methods that all the members have."""
    lead, rows = members[0], _common_rows(members)
    kept = [[record["calibrated"] for record in member.stream()] for member in members]
    usable = [m.info["metrics"].keys() & each[0] for m, each in zip(members, kept, strict=True)]
    methods = [name for name in lead.info["metrics"] if all(name in names for names in usable)]
    logprobs = {}
    for name in methods:
        arrays = [np.array([item[name] for item in each]) for each in kept]
        by_member = [_on_rows(*pair, rows) for pair in zip(members, arrays, strict=True)]
        logprobs[name] = log_mean(np.array(by_member))
    answers, labels = _on_rows(lead, lead.answers, rows), lead.info["labels"] or []

    def records() -> Iterator[ItemRecord]:
        for item, (row, answer) in enumerate(zip(rows.tolist(), answers, strict=True)):
            yield ItemRecord(
                index=row,
                answer=labels[answer],
                logprobs=logprobs["none"][item].tolist(),
                predictions={name: labels[each[item].argmax()] for name, each in logprobs.items()},
                confidence={n: float(np.exp(each[item].max())) for n, each in logprobs.items()},
                right_probability={n: float(np.exp(a[item, answer])) for n, a in logprobs.items()},
                shots_kept=lead.info["shots"],
            )

    info = lead.info.copy()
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
