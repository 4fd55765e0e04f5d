"""Runs a contamination scan, stores it and shows it."""

import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import data
from data.contamination import scanning
from data.contamination.overlap import FEWEST_WORDS, WORDS
from data.files.sources import DataDir
from data.schema.task_parts import check_date
from experiments.errors import RunError
from experiments.files import check_writable, replace_and_keep, versioned
from experiments.reporting.table import Table, Value, percent
from experiments.results.scans import Scan, TaskScan

_log = logging.getLogger("tare")


class ScanResult(Scan):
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


def scan(
    names: Sequence[str | os.PathLike[str]],
    corpus: Sequence[str | os.PathLike[str]],
    crawl_date: str | None,
    out: Path,
    data_dir: DataDir,
) -> ScanResult:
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
    result = ScanResult(out, [os.fspath(source) for source in corpus], crawl_date, tasks)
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
    check_writable(out.parent)


def _is_later(released: str | None, crawl_date: str | None) -> bool | None:
    """Compares two dates at the precision of the coarser one: a year, a month or a day."""
    if released is None or crawl_date is None:
        return None
    return released[: len(crawl_date)] > crawl_date[: len(released)]
