"""Reads a contamination scan, and applies it to finished cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict

from data.schema.dataset import Dataset
from experiments.errors import RunError
from experiments.files import read_versioned
from experiments.results.cell_result import CellResult, document_totals
from experiments.results.entry import CellInfo, Contamination, ItemRecord, PartScores


class TaskScan(TypedDict):
    rows_digest: str
    size: int
    released: str | None
    after_crawl: bool | None
    contaminated: list[int]
    too_short: list[int]


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """Which test items occur in a corpus. `ScanResult` describes the fields."""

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
        return _marked(cell, facts, states)


def marked_like(cell: CellResult, scanned: CellResult) -> CellResult:
    """Applies the scan that marked `scanned`, which has the same items but other methods."""
    states = {record["index"]: record.get("contaminated") for record in scanned.stream()}
    return _marked(cell, scanned.info["contamination"].copy(), states)


def _marked(cell: CellResult, facts: Contamination, states: dict[int, bool | None]) -> CellResult:
    records = list(cell.stream())
    for record in records:
        if facts["corpus"]:
            record["contaminated"] = states.get(record["index"], False)
        else:
            record.pop("contaminated", None)
    if facts["corpus"]:
        facts["clean"], facts["contaminated"], facts["too_short"] = (
            _scores(cell.info, [r for r in records if r["contaminated"] is state])
            for state in (False, True, None)
        )
    return CellResult.of(cell.info | {"contamination": facts}, records)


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
