"""Works out what is left to do of each cell: the results whose keys the folder lacks."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from data.schema.dataset import Dataset
from experiments.evaluate.evaluators.evaluator import Outcome
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.evaluate.methods.method import Method
from experiments.evaluate.scoring.scorer import Scorer
from experiments.results.cell_result import CellResult
from experiments.results.entry import CellHeader
from experiments.results.titles import describe
from experiments.store import migration, provenance
from experiments.store.edited_functions import FunctionCheck, doubting_functions
from experiments.store.folder import RunFolder
from experiments.store.keys import name_of
from experiments.store.merging import joined
from experiments.store.names import with_distinct_task

_log = logging.getLogger("tare")


class Work(NamedTuple):
    """A job, the methods that it still needs, and the folder's results for the others."""

    job: Job
    header: CellHeader
    methods: Sequence[Method]
    earlier: CellResult | None

    @property
    def is_finished(self) -> bool:
        return self.earlier is not None and not self.methods

    def result(self, outcome: Outcome, seconds: float) -> CellResult:
        """The cell with the new methods' results added to the earlier ones."""
        info = provenance.cell_entry(self.job, self.header, self.methods, outcome, seconds)
        if self.earlier and self.job.backend.devices is None:  # the model computed nothing now
            info["devices"] = self.earlier.info["devices"]
        result = CellResult.of(info, outcome.records)
        return joined(self.earlier, result) if self.earlier else result


class Resumer:
    """Compares one model's jobs with the folder."""

    def __init__(self, folder: RunFolder, scorer: Scorer) -> None:
        self._folder, self._functions = folder, FunctionCheck(folder, scorer)
        self._named: dict[Dataset, CellHeader] = {}
        self._surveyed: set[tuple[object, ...]] = set()

    def work(self, job: Job, methods: Sequence[Method]) -> Work:
        """Notes what has changed before it returns, so not even a killed run mixes versions."""
        header, folder = provenance.cell_header(job), self._folder
        if job.dataset not in self._named:
            stored = (cell.info for cell in folder.contents.cells.values())
            is_known = folder.released_sources.may_include(provenance.users_files(job.task))
            self._named[job.dataset] = with_distinct_task(header, stored, is_known)
        header = with_distinct_task(header, [self._named[job.dataset]])
        latest = [header]
        if (way := (job.dataset, header["select"], header["scoring"])) not in self._surveyed:
            self._surveyed.add(way)
            latest = [provenance.in_format(header, job, name) for name in job.task.formats]
            folder.note_findings(migration.named_ways(folder.contents.cells, job, latest))
        self._functions.check(job, header, methods)
        folder.note_seen(latest)
        if earlier := _earlier_result(folder, header):
            if asked := earlier.info.get("ensemble"):  # like a method, it stays once it has run
                header["ensemble"] = sorted({*asked, *job.settings.ensemble}, reverse=True)
                job.settings = job.settings.model_copy(
                    update={"ensemble": tuple(header["ensemble"])}
                )
            earlier = _with_new_header(earlier, header)
            methods = _methods_to_run(job, methods, earlier)
        return Work(job, header, methods, earlier)


def _earlier_result(folder: RunFolder, header: CellHeader) -> CellResult | None:
    """The cell's latest result with this fingerprint, even if it has been superseded."""
    name = name_of(header)
    current = folder.contents.cells.get(name)
    if current and current.info["fingerprint"] == header["fingerprint"]:
        return current
    for cell in folder.contents.history(name):
        if cell.info["fingerprint"] == header["fingerprint"]:
            return cell.with_info(doubting_functions(cell.info))
    return None


def _with_new_header(cell: CellResult, header: CellHeader) -> CellResult:
    """Updates what changes no score, such as the task's description."""
    notes = [note for note in cell.info["notes"] if note not in cell.info["standing_notes"]]
    info = cell.info.copy()
    info.pop("stale", None)
    info.pop("prior_from", None)
    info.pop("explain", None)
    info.pop("selector_digest", None)
    return cell.with_info({**info, **header, "notes": header["standing_notes"] + notes})


def _methods_to_run(job: Job, asked: Sequence[Method], earlier: CellResult) -> list[Method]:
    """Those that are new, those that have been fixed since, and those whose results lack a part."""
    info = earlier.info
    outdated = provenance.outdated_methods(job, info, asked)
    incomplete = migration.incomplete_methods(info) + info.get("edited_methods", [])
    if job.settings.ensemble and job.task.classes:
        kept = next(earlier.stream()).get("calibrated", {})
        incomplete += [name for name in info["metrics"] if name not in kept]
    methods = {name: BUILT_IN[name] for name in [*incomplete, *outdated] if name in BUILT_IN}
    methods |= {method.name: method for method in asked}
    for fault in dict.fromkeys(outdated.values()):
        redone = ", ".join(name for name in methods if outdated.get(name) == fault) or "nothing"
        _log.warning("%s: in an earlier release %s. Redoing %s.", describe(info), fault, redone)
    # A user's or a study's method can be redone only by a run that is given it.
    if absent := outdated.keys() - methods.keys():
        _log.warning("%s: run %s again too.", describe(info), ", ".join(sorted(absent)))
    finished = info["consumes"].keys() - {*outdated, *incomplete}
    # A user's function has no version that tare could look up, so it always runs.
    return [m for m in methods.values() if m.traits.is_users or m.name not in finished]
