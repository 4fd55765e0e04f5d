"""From a user's lists of tasks, shots and seeds to cells. It loads no model."""

import dataclasses
import itertools
import logging
import numbers
import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from data.errors import warn_unused
from data.loaders.user_data import UserData
from data.prompting.sampling import most_shots
from data.schema.dataset import Dataset
from data.values import counted
from experiments.cells.cell import Cell, draw_cell
from experiments.cells.settings import USUAL_LABELLED_ROWS
from experiments.cells.ways import Way, Ways
from experiments.errors import RunError
from gpt.text.layouts import Layout, LayoutLike, as_layouts

PathLike = str | os.PathLike[str]
Names = PathLike | Sequence[PathLike]
Counts = int | Iterable[int]
Layouts = LayoutLike | Sequence[LayoutLike]
Limit = int | Literal["all"]

MOST_CELLS = 100_000
MOST_ITEMS = 100_000_000
"""The most prompts in all the cells together."""
_SPARE_ROWS_PER_SHOT = 4
_MOST_COUNT = 2**32 - 1  # the largest seed of NumPy's legacy generator
_log = logging.getLogger("tare")
T = TypeVar("T")


def listed(value: T | Iterable[T], flag: str) -> list[T]:
    """Makes a list without repeats of one value or several."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    given: Any = value if several else [value]
    values = list(itertools.islice(given, MOST_CELLS + 1))
    check_size(len(values))
    if not all(isinstance(each, Hashable) for each in values):
        raise RunError(f"{flag} takes one value or a flat list of them, not {value!r:.60}.")
    values = list(dict.fromkeys(values))
    if not values:
        raise RunError(f"{flag} is empty; give at least one value.")
    return values


def whole_numbers(value: Counts, flag: str) -> list[int]:
    values: list[int] = listed(value, flag)
    for count in values:
        if not isinstance(count, numbers.Integral) or not 0 <= count <= _MOST_COUNT:
            raise RunError(f"{flag} takes whole numbers from 0 to {_MOST_COUNT}, not {count!r}.")
    return [int(count) for count in values]


@dataclass(frozen=True, kw_only=True)
class Grid:
    """The axes of a run, as the user gave them. None stands for each task's default."""

    task: Names | None
    shots: Counts | None = None
    seeds: Counts | None = None
    limit: Limit | None = None
    format: str | Sequence[str] | None = None
    attention: Layouts | None = None
    data_dir: PathLike | None = None
    user_data: UserData = field(default_factory=UserData)
    ways: Ways = field(default_factory=Ways)
    rows_to_learn_from: int | None = None
    """One file is divided if that leaves so many rows besides the shots and the items."""

    def cells(self) -> list[Cell]:
        is_count = isinstance(self.limit, numbers.Integral) and int(self.limit) > 0
        if not is_count and self.limit not in (None, "all"):
            raise RunError(f"--limit takes a positive whole number or all, not {self.limit!r}.")
        layouts: Sequence[Layout | None] = [None]
        if self.attention is not None:
            layouts = as_layouts(listed(self.attention, "--attention"))
        given_shots = None if self.shots is None else whole_numbers(self.shots, "--shots")
        given_seeds = None if self.seeds is None else whole_numbers(self.seeds, "--seeds")
        names: list[PathLike] = [] if self.task is None else listed(self.task, "--task")
        cells: list[Cell] = []
        verbalized, items = self.ways.load(names, self.data_dir, self.user_data), 0
        datasets = [dataset for dataset, _ in verbalized]
        log_data_notes({dataset.task.name: dataset for dataset in datasets}.values())
        for loaded, verbalizer in verbalized:
            defaults, rows = loaded.task.defaults, len(loaded.test)
            wanted_limit = self.limit or defaults.limit
            limit = None if wanted_limit == "all" else int(wanted_limit)
            formats: list[str] = listed(self.format or defaults.format, "--format")
            formats = list(loaded.task.formats) if formats == ["all"] else formats
            shot_counts = given_shots or whole_numbers(defaults.shots, "shots")
            shot_counts = _possible_shot_counts(shot_counts, loaded, datasets)
            seeds = given_seeds or whole_numbers(defaults.seeds, "seeds")
            seeds = seeds if loaded.task.takes_shots else seeds[:1]
            ways = self.ways.for_dataset(loaded, self.user_data.balanced)
            if not (self.limit or limit) and (limit := self._divided(loaded, ways, shot_counts)):
                _log.info(
                    "%s: half of the file, up to 1,000 rows, is kept to learn from. To evaluate "
                    "the same items with other methods, give --limit %d.",
                    *(loaded.task.name, limit),
                )
            elif len(seeds) > 1 and limit:
                _warn_of_few_spare_rows(loaded, limit, max(shot_counts, default=0))
            count = len(ways) * len(formats) * len(layouts) * len(shot_counts) * len(seeds)
            items += count * min(limit or rows, rows)
            check_size(len(cells) + count, items)
            combinations = itertools.product(ways, formats, layouts, shot_counts, seeds)
            for way, name, layout, shots, seed in combinations:
                drawn = draw_cell(
                    way.dataset, format=name, attention=layout, shots=shots, seed=seed, limit=limit
                )
                cells.append(dataclasses.replace(drawn, verbalizer=verbalizer, **way._asdict()))
        if any(given_shots or ()) or len(given_seeds or ()) > 1:
            plain = (d.task.group or d.task.name for d in datasets if not d.task.takes_shots)
            for name in dict.fromkeys(plain):
                _log.warning("%s takes no shots, so it runs once, without any.", name)
        if self.user_data.balanced and not any(cell.demo_indices for cell in cells):
            warn_unused("--balanced", "there are no shots")
        if is_count and all(map(_is_one_document, datasets)):
            warn_unused("--limit", "it counts documents, and the file is a single one")
        return cells

    def _divided(self, dataset: Dataset, ways: Sequence[Way], shots: Sequence[int]) -> int | None:
        """How many rows of one file to evaluate, if the run should learn from the others."""
        wanted = 1 if any(way.selector.similarity for way in ways) else self.rows_to_learn_from
        if wanted is None or not dataset.has_one_file:
            return None
        rows, shown = len(dataset.test), max(shots, default=0)
        kept_back = min(rows - rows // 2, USUAL_LABELLED_ROWS)
        return rows - kept_back if kept_back >= shown + wanted else None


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


def _is_one_document(dataset: Dataset) -> bool:
    """WikiText is a single document too, but there the limit counts its articles."""
    task = dataset.task
    return bool(task.documents) and len(dataset.test) == 1 and task.reader != "wikitext"


def _possible_shot_counts(
    counts: list[int], dataset: Dataset, every: Sequence[Dataset]
) -> list[int]:
    """A group's task skips the counts that it has too few rows for. A lone task fails later."""
    task = dataset.task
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
