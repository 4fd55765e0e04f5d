"""Runs, stores and shows a contamination scan, and applies it to finished cells."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict

import data
from data.contamination import scanning
from data.contamination.overlap import FEWEST_WORDS, WORDS
from data.files.sources import DataDir
from data.schema.dataset import Dataset
from data.schema.task_parts import check_date
from experiments.errors import RunError
from experiments.files import read_versioned, replace_and_keep, versioned
from experiments.reporting.table import Table, Value, percent
from experiments.results.cell_result import CellResult, document_totals
from experiments.results.entry import CellInfo, Contamination, ItemRecord, PartScores

_log = logging.getLogger("tare")


class TaskScan(TypedDict):
    rows_digest: str
    size: int
    released: str | None
    after_crawl: bool | None
    contaminated: list[int]
    too_short: list[int]


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """The result of `experiments.contamination`: which test items occur in a corpus.

    Printing it shows a table with a row for each task. To score clean and contaminated items
    separately, pass `contamination=scan.path` to `experiments.run`.

    Attributes:
        path: The JSON file in which the scan is stored.
        corpus: The files or data sets that were searched.
        crawl_date: When the model's training data was collected, if that was given.
        tasks: A plain dictionary for each task's name. `contaminated` lists the test rows, from 0,
            that were found, and `too_short` those with too few words to tell. `size` counts all
            test rows, `released` is the task's date, and `after_crawl` says whether that is later
            than `crawl_date` (None if either is unknown).
    """

    path: Path
    corpus: list[str]
    crawl_date: str | None
    tasks: dict[str, TaskScan]

    @classmethod
    def read(cls, path: Path) -> Self:
        content = (read_versioned(path) if path.is_file() else None) or {}
        tasks, keys = content.get("tasks"), TaskScan.__required_keys__
        if (
            content.keys() != {"corpus", "crawl_date", "tasks"}
            or not isinstance(tasks, dict)
            or not all(isinstance(task, dict) and task.keys() >= keys for task in tasks.values())
        ):
            raise RunError(f"{path} is not a file that `tare contamination` wrote. Give its --out.")
        return cls(path, **content)

    def check(self, datasets: Sequence[Dataset]) -> None:
        """Refuses data that differs from what was scanned, as the row numbers would be wrong."""
        for dataset in datasets:
            name = dataset.task.name
            if name not in self.tasks or self.tasks[name]["rows_digest"] != dataset.digest:
                fault = "other data for" if name in self.tasks else "no result for"
                raise RunError(f"{self.path} has {fault} {name}. Run `tare contamination` on it.")

    def marked(self, cell: CellResult) -> CellResult:
        """Returns the cell with its contaminated items marked, and scored apart from the rest."""
        found = self.tasks[cell.info["task"].removesuffix(cell.info.get("task_suffix", ""))]
        facts = Contamination(
            corpus=self.corpus, crawl_date=self.crawl_date, after_crawl=found["after_crawl"]
        )
        states = dict.fromkeys(found["too_short"]) | dict.fromkeys(found["contaminated"], True)
        records = list(cell.stream())
        for record in records:
            if self.corpus:
                record["contaminated"] = states.get(record["index"], False)
            else:
                record.pop("contaminated", None)
        if self.corpus:
            facts["clean"], facts["contaminated"], facts["too_short"] = (
                _scores(cell.info, [r for r in records if r["contaminated"] is state])
                for state in (False, True, None)
            )
        return CellResult.of(cell.info | {"contamination": facts}, records)

    def __repr__(self) -> str:
        rows: list[list[Value]] = []
        for name, task in self.tasks.items():
            newer = "newer than the crawl" if task["after_crawl"] else ""
            rows.append([name, *self._counts([task]), task["released"] or "unknown", newer])
        if len(rows) > 1:
            rows.append(["all", *self._counts(self.tasks.values()), "", ""])
        columns = ["task", "items", "contaminated", "%", "too short", "released", ""]
        notes = [
            f"An item is contaminated if the corpus contains {WORDS} consecutive words of one of "
            "its fields, or the whole of a shorter field. It is too short to tell if no field has "
            f"{FEWEST_WORDS} words, not counting wording that many of the task's items share.",
            "To score clean and contaminated items separately: "
            f"tare run --contamination {self.path}",
        ]
        sources = (
            [*self.corpus, f"a crawl of {self.crawl_date}"] if self.crawl_date else self.corpus
        )
        return Table(f"Overlap with {', '.join(sources)}", columns, rows, notes).text().rstrip()

    def _counts(self, tasks: Collection[TaskScan]) -> list[Value]:
        size = sum(task["size"] for task in tasks)
        found, short = (sum(len(t[key]) for t in tasks) for key in ("contaminated", "too_short"))
        return (
            [size, found, percent(found / size), short] if self.corpus else [size, None, None, None]
        )


def _scores(info: CellInfo, records: Sequence[ItemRecord]) -> PartScores:
    """Computes the main metric over some of a cell's items."""
    scores = PartScores(size=len(records), metrics={})
    if info["kind"] == "documents":
        if size := sum(record["bytes"] for record in records if record["tokens"]):
            scores["bytes"], scores["metrics"] = size, {"none": document_totals(records)}
    elif records:
        part = CellResult.of(info, records)
        for method in info["metrics"]:
            scores["metrics"][method] = {"accuracy": float(part.correct(method).mean())}
    return scores


def scan(
    names: Sequence[str | os.PathLike[str]],
    corpus: Sequence[str | os.PathLike[str]],
    crawl_date: str | None,
    out: Path,
    data_dir: DataDir,
) -> Scan:
    if not corpus and crawl_date is None:
        raise RunError("There is nothing to compare with. Give --corpus, --crawl-date or both.")
    try:
        crawl_date = None if crawl_date is None else check_date(crawl_date)
    except ValueError as error:
        raise RunError(f"--crawl-date {crawl_date}: {error}.") from None
    _check_out(out)
    datasets = data.load_datasets(names, data_dir)
    nothing = [scanning.Findings([], [])] * len(datasets)
    findings = scanning.scan(datasets, corpus) if corpus else nothing
    tasks = {
        dataset.task.name: TaskScan(
            rows_digest=dataset.digest,
            size=len(dataset.test),
            released=dataset.task.released,
            after_crawl=_is_later(dataset.task.released, crawl_date),
            contaminated=found.contaminated,
            too_short=found.too_short,
        )
        for dataset, found in zip(datasets, findings, strict=True)
    }
    result = Scan(out, [os.fspath(source) for source in corpus], crawl_date, tasks)
    content = versioned({"corpus": result.corpus, "crawl_date": crawl_date, "tasks": tasks})
    if kept := replace_and_keep(out, content.encode(errors="backslashreplace")):
        _log.warning("%s held another scan, which is kept as %s.", out, kept)
    return result


def _check_out(out: Path) -> None:
    """Fails early, because a scan may take days. Only an earlier scan may be replaced."""
    if out.exists():
        try:
            Scan.read(out)
        except RunError:
            raise RunError(f"--out {out} exists, and is not a scan's file. Give another.") from None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"Cannot write to --out {out}: {error.strerror}.") from None


def _is_later(released: str | None, crawl_date: str | None) -> bool | None:
    """Compares two dates at the precision of the coarser one: a year, a month or a day."""
    if released is None or crawl_date is None:
        return None
    return released[: len(crawl_date)] > crawl_date[: len(released)]
