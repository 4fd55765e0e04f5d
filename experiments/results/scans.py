"""The result of `tare contamination`: its file, its table, and the marks that it puts on cells."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import data
from data.contamination import scanning
from data.contamination.overlap import FEWEST_WORDS, WORDS
from data.files.sources import DataDir
from data.schema.dataset import Dataset
from data.schema.task_parts import check_date
from experiments.errors import RunError
from experiments.files import read_versioned, write_versioned
from experiments.results.cell_result import CellResult, document_totals
from experiments.results.entry import CellInfo, Contamination, ItemRecord, PartScores
from experiments.table import Table, Value, percent

_KEYS = {"rows_digest", "size", "released", "after_crawl", "contaminated", "too_short"}
_log = logging.getLogger("tare")


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """Printing it shows a table. `tasks` has, by name, the rows that are `contaminated`."""

    path: Path
    corpus: list[str]
    crawl_date: str | None
    tasks: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> Self:
        content = (read_versioned(path) if path.is_file() else None) or {}
        tasks = content.get("tasks")
        if (
            content.keys() != {"corpus", "crawl_date", "tasks"}
            or not isinstance(tasks, dict)
            or not all(isinstance(own, dict) and own.keys() >= _KEYS for own in tasks.values())
        ):
            raise RunError(f"{path} is not a file that `tare contamination` wrote. Give its --out.")
        return cls(path, **content)

    def check(self, datasets: Sequence[Dataset]) -> None:
        """Row numbers mean nothing for other data."""
        for dataset in datasets:
            name = dataset.task.name
            if self.tasks.get(name, {}).get("rows_digest") != dataset.digest:
                fault = "other data for" if name in self.tasks else "no result for"
                raise RunError(f"{self.path} has {fault} {name}. Run `tare contamination` on it.")

    def marked(self, cell: CellResult) -> CellResult:
        """Returns the cell with its contaminated items marked, and scored apart from the rest."""
        found = self.tasks[cell.info["task"]]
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
        every = self.tasks.values()
        whole: dict[str, Any] = {
            key: [row for own in every for row in own[key]] for key in ("contaminated", "too_short")
        }
        total = {"size": sum(own["size"] for own in every), "released": " ", "after_crawl": None}
        for name, own in [*self.tasks.items(), *[("all", whole | total)] * (len(every) > 1)]:
            found, short = len(own["contaminated"]), len(own["too_short"])
            counts: list[Value] = [found, percent(found / own["size"]), short]
            newer = "newer than the crawl" if own["after_crawl"] else ""
            released = own["released"] or "unknown"
            rows.append(
                [name, own["size"], *(counts if self.corpus else [None] * 3), released, newer]
            )
        columns = ["task", "items", "contaminated", "%", "too short", "released", ""]
        notes = [
            f"An item is contaminated if {WORDS} words in a row of one of its fields stand in the "
            f"corpus, or all of a shorter field. It is too short to tell if no field has "
            f"{FEWEST_WORDS} words besides its task's stock wording.",
            f"To score clean and contaminated items apart: tare run --contamination {self.path}",
        ]
        sources = [*self.corpus, *[f"a crawl of {self.crawl_date}"] * bool(self.crawl_date)]
        return Table(f"Overlap with {', '.join(sources)}", columns, rows, notes).text().rstrip()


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
        dataset.task.name: {
            "rows_digest": dataset.digest,
            "size": len(dataset.test),
            "released": dataset.task.released,
            "after_crawl": _is_later(dataset.task.released, crawl_date),
            **found._asdict(),
        }
        for dataset, found in zip(datasets, findings, strict=True)
    }
    result = Scan(out, [os.fspath(source) for source in corpus], crawl_date, tasks)
    write_versioned(out, {"corpus": result.corpus, "crawl_date": crawl_date, "tasks": tasks})
    return result


def _check_out(out: Path) -> None:
    """Before a scan that may take days. Only an earlier scan's file is replaced."""
    if out.exists():
        try:
            Scan.read(out)
        except RunError:
            raise RunError(f"--out {out} exists, and is not a scan's file. Give another.") from None
        _log.warning("%s will be replaced.", out)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"Cannot write to --out {out}: {error.strerror}.") from None


def _is_later(released: str | None, crawl_date: str | None) -> bool | None:
    """Compared to the year or month, if either date says no more."""
    if released is None or crawl_date is None:
        return None
    return released[: len(crawl_date)] > crawl_date[: len(released)]
