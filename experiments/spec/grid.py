"""Expands a spec into cells, with the tasks' defaults filled in. It loads no model."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

from calib.stopping import MOST_ITEMS_A_SEED
from data.errors import DataError
from data.loaders.loading import load_with_flags
from data.loaders.user_data import label_entries, user_data_from_flags
from data.prompting.sampling import most_shots
from data.schema.dataset import Dataset
from data.values import counted
from experiments.errors import RunError
from experiments.spec.cell import CHANNEL, OTHER_AXES, Cell, draw_cell
from experiments.spec.names import verbalizer_name
from experiments.spec.options import Spec
from experiments.spec.options.calibration import USUAL_LABELLED_ROWS
from experiments.spec.roles import RECORDED
from experiments.spec.selection import BALANCED, RANDOM, Selector, as_selectors, drawing
from gpt.text.layouts import Layout, as_layouts

PathLike = str | os.PathLike[str]

MOST_CELLS = 100_000
MOST_ITEMS = 100_000_000
"""The most prompts in all the cells together."""
_SPARE_ROWS_PER_SHOT = 4
_log = logging.getLogger("tare")


def cells_of(spec: Spec, rows_to_learn_from: int | None = None) -> list[Cell]:
    """Returns a cell for each combination of the axes' values, other than the models.

    One file is divided if that leaves `rows_to_learn_from` rows besides the shots and the items.
    """
    layouts, selectors = _layouts(spec), as_selectors(spec.select or ())
    loaded = _load(spec)
    datasets = [dataset for dataset, _ in loaded]
    log_data_notes({dataset.task.name: dataset for dataset in datasets}.values())
    cells: list[Cell] = []
    items = 0
    for dataset, verbalizer in loaded:
        task, rows = dataset.task, len(dataset.test)
        formats = spec.format or (task.defaults.format,)
        formats = tuple(task.formats) if formats == ("all",) else formats
        shot_counts = _possible_shot_counts(spec.shots or task.defaults.shots, dataset, datasets)
        seeds = tuple(dict.fromkeys(spec.seeds or task.defaults.seeds))
        seeds = (0,) if spec.adds_seeds else seeds
        seeds = seeds if task.takes_shots or spec.rotate else seeds[:1]
        ways = _ways(spec, dataset, selectors)
        has_own_shots = any(way["selector"].similarity for way in ways)
        shots = max(shot_counts, default=0)
        limit = _limit(spec, dataset, shots, len(seeds), 1 if has_own_shots else rows_to_learn_from)
        count = len(ways) * len(formats) * len(layouts) * len(shot_counts) * len(seeds)
        items += count * min(limit or rows, rows)
        check_size(len(cells) + count, items)
        combinations = itertools.product(ways, formats, layouts, shot_counts, seeds)
        for way, name, layout, shots, seed in combinations:
            drawn = draw_cell(
                way["dataset"],
                format=name,
                attention=layout,
                shots=shots,
                seed=seed,
                limit=limit,
                rotates=spec.rotate,
            )
            cells.append(dataclasses.replace(drawn, verbalizer=verbalizer, **way))
    if any(spec.shots or ()) or (len(spec.seeds or ()) > 1 and not spec.rotate):
        plain = (d.task.group or d.task.name for d in datasets if not d.task.takes_shots)
        for name in dict.fromkeys(plain):
            _log.warning("%s takes no shots, so it runs once, without any.", name)
    return cells


def cell_to_label(spec: Spec, dataset: Dataset) -> Cell:
    """The one cell of a predictor. It covers every test row, and grades none."""
    (way,), (layout,) = _ways(spec, dataset, as_selectors(spec.select or ())), _layouts(spec)
    shots, seed = max(spec.shots or dataset.task.defaults.shots), max(spec.seeds or (0,))
    drawn = draw_cell(way["dataset"], shots=shots, seed=seed, limit=None, attention=layout)
    return dataclasses.replace(drawn, is_graded=False, **way)


def _layouts(spec: Spec) -> Sequence[Layout | None]:
    return as_layouts(spec.attention) if spec.attention else [None]


def _load(spec: Spec) -> list[tuple[Dataset, str | None]]:
    """Loads each task under each verbalizer, which is named if a flag gave it."""
    user_data = user_data_from_flags(dict(spec))
    compared = [() if each == "default" else label_entries(each) for each in spec.verbalizer or ()]
    loaded: dict[tuple[str, str | None], Dataset] = {}
    classes: dict[str, object] = {}
    for labels in compared or [user_data.labels]:
        flags = dataclasses.replace(user_data, labels=labels)
        try:
            datasets = load_with_flags(spec.task or (), spec.data_dir, flags)
        except DataError as error:
            if not compared:
                raise
            raise DataError(str(error).replace("--labels", "--verbalizer")) from None
        for dataset in datasets:
            task = dataset.task
            if classes.setdefault(task.name, task.classes) != task.classes:
                raise RunError(
                    f"Each --verbalizer must list the classes of {task.name} in one order, "
                    f"which is {classes[task.name]}."
                )
            words = verbalizer_name(task.formats["default"].labels or ())
            loaded[task.name, words if labels else None] = dataset
    return [(dataset, verbalizer) for (_, verbalizer), dataset in loaded.items()]


def _ways(spec: Spec, dataset: Dataset, selectors: Sequence[Selector]) -> list[dict[str, Any]]:
    """The ways of prompting a data set, each as the fields of a `Cell` that it decides."""
    if CHANNEL in spec.scoring and not dataset.task.classes:
        raise RunError(f"{dataset.task.name} has no classes, which --scoring channel needs.")
    if spec.balanced and {RANDOM, BALANCED} <= set(selectors):
        raise RunError("--balanced holds for every --select. Leave it out to compare the two.")
    draws = [(dataset, RANDOM)]
    if selectors and dataset.task.takes_shots:
        draws = [
            (dataset if spec.balanced else drawing(dataset, s), s if s.similarity else RANDOM)
            for s in selectors
        ]
    others = (getattr(spec, RECORDED[key].name) or [None] for key in OTHER_AXES)
    axes = [dict(zip(OTHER_AXES, values, strict=True)) for values in itertools.product(*others)]
    ways = itertools.product(dict.fromkeys(draws), spec.scoring, spec.probe_set or [None], axes)
    return [
        {"dataset": rows, "selector": selector, "scoring": scoring, "probes": probes, "axes": rest}
        for (rows, selector), scoring, probes, rest in ways
    ]


def _limit(spec: Spec, dataset: Dataset, shots: int, seeds: int, wanted: int | None) -> int | None:
    """How many rows to evaluate. One file is divided if the run can learn from `wanted` others."""
    limit, rows = spec.limit or dataset.task.defaults.limit, len(dataset.test)
    if spec.adds_seeds and not spec.limit:  # the most that --precision may choose
        return min(MOST_ITEMS_A_SEED, max(rows // 2, 1) if dataset.has_one_file else rows)
    if limit != "all":
        if seeds > 1 and not spec.rotate:
            _warn_of_few_spare_rows(dataset, limit, shots)
        return limit
    kept_back = min(rows - rows // 2, USUAL_LABELLED_ROWS)
    is_dividable = dataset.has_one_file and not spec.limit and rows > kept_back
    if wanted is None or not is_dividable or kept_back < shots + wanted:
        return None
    _log.info(
        "%s: half of the file, up to 1,000 rows, is kept to learn from. To evaluate the same items "
        "with other methods, give --limit %d.",
        *(dataset.task.name, rows - kept_back),
    )
    return rows - kept_back


def _warn_of_few_spare_rows(dataset: Dataset, limit: int, shots: int) -> None:
    """If one file supplies both, the shots are drawn from the rows that are not test items."""
    spare = len(dataset.test) - limit
    is_drawn = dataset.task.shots_from in ("random", "balanced")
    if dataset.shares_rows and is_drawn and 0 < spare < _SPARE_ROWS_PER_SHOT * shots:
        _log.warning(
            "%s: --limit leaves only %s for the shots, so the seeds share many of theirs, and the "
            "spread over seeds will be too small. Lower --limit, or give all.",
            *(dataset.task.name, counted(spare, "row")),
        )


def _possible_shot_counts(
    wanted: Sequence[int], dataset: Dataset, every: Sequence[Dataset]
) -> list[int]:
    """A group's task skips the counts that it has too few rows for. A lone task fails later."""
    task, counts = dataset.task, list(dict.fromkeys(wanted))
    if not task.takes_shots:
        return [0]
    most = most_shots(dataset)
    if max(counts) <= most:
        return counts
    others = [most_shots(other) for other in every if task.group and other.task.group == task.group]
    if max(others, default=0) < max(counts):
        return counts
    _log.warning("%s has rows for at most %d shots, and is left out above that.", task.name, most)
    return [count for count in counts if count <= most]


def log_data_notes(datasets: Iterable[Dataset]) -> None:
    """Warns of what reading the files showed, before any time is spent on a model."""
    for dataset in datasets:
        group = f"{dataset.task.name}: " if dataset.task.group else ""
        for note in dataset.notes:
            _log.warning("%s%s", group, note)


def check_size(cells: int, items: int = 0) -> None:
    if cells > MOST_CELLS:
        raise RunError(f"That is over {MOST_CELLS:,} cells. Give fewer tasks, shots or seeds.")
    if items > MOST_ITEMS:
        raise RunError(f"That is over {MOST_ITEMS:,} prompts. Give --limit, or fewer seeds.")
