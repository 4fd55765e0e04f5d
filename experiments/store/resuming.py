"""Works out what is left to do of each cell, given what the run folder already holds."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from data.schema.dataset import Dataset
from experiments.backends import VocabularyBackend
from experiments.evaluate.evaluators.evaluator import Outcome
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.evaluate.methods.method import Method
from experiments.results.cell_result import WAYS, CellResult, describe, identity
from experiments.results.entry import CellHeader
from experiments.results.merging import combine, differing_methods
from experiments.results.names import with_distinct_task
from experiments.results.series import grouped
from experiments.results.staleness import marked
from experiments.spec.cell import CHANNEL
from experiments.store import corrections, provenance
from experiments.store.folder import RunFolder
from gpt.devices import hosts

_log = logging.getLogger("tare")


@dataclass(frozen=True)
class Work:
    """A job, the methods that it still needs, and what an earlier run left of it."""

    job: Job
    header: CellHeader
    methods: Sequence[Method]
    earlier: CellResult | None
    folder: RunFolder

    @property
    def is_done(self) -> bool:
        return self.earlier is not None and not self.methods

    @property
    def unsuited(self) -> dict[str, str]:
        """The methods that cannot apply to this task and model, each with the reason."""
        has_vocabulary = isinstance(self.job.backend, VocabularyBackend)
        reasons = {m.name: m.why_unsuited(self.job.task, has_vocabulary) for m in self.methods}
        return {name: reason for name, reason in reasons.items() if reason}

    @property
    def applicable_methods(self) -> list[Method]:
        return [method for method in self.methods if method.name not in self.unsuited]

    def result(self, outcome: Outcome, seconds: float) -> CellResult:
        """The cell with the new methods' results added to the earlier ones."""
        outcome.not_applicable = self.unsuited | outcome.not_applicable
        info = provenance.cell_entry(self.job, self.header, self.methods, outcome, seconds)
        if self.earlier and self.job.backend.devices is None:  # the model computed nothing now
            info["devices"] = self.earlier.info["devices"]
        result = CellResult.of(info, outcome.records)
        if self.earlier is None:
            return result
        rerun = [name for name in self.earlier.info["metrics"] if name in BUILT_IN]
        if self.job.layout.behaviour and differing_methods(self.earlier, result, rerun):
            # The function was edited in a way that its digest missed, so nothing earlier holds.
            for name in self.earlier.info["consumes"].keys() - info["consumes"].keys():
                _log.warning("%s: the mask has changed, so run %s again.", describe(info), name)
            return result
        return combine(self.earlier, result)


def remaining_work(
    jobs: Iterable[tuple[Job, Sequence[Method]]], folder: RunFolder
) -> Iterator[Work]:
    """Also marks the folder's cells as stale where their data, prompt or weights have changed."""
    checked: set[tuple[object, ...]] = set()
    named: dict[Dataset, CellHeader] = {}
    for job, methods in jobs:
        header = provenance.cell_header(job)
        if job.dataset not in named:
            stored = (cell.info for cell in folder.results().cells)
            is_known = folder.has_run_on(provenance.users_files(job.task))
            named[job.dataset] = with_distinct_task(header, stored, is_known)
        header = with_distinct_task(header, [named[job.dataset]])
        # Hosts may know the model by different paths, so its name is left out.
        deciding = [identity(header)[1:], header["fingerprint"], [m.name for m in methods]]
        hosts.check_same(f"data or flags for {header['task']}", deciding)
        if (way := (job.dataset, *map(header.get, WAYS))) not in checked:
            checked.add(way)
            latest = [_in_format(header, job, name) for name in job.task.formats]
            if not (job.cell.selector.similarity or job.cell.scoring == CHANNEL):
                folder.name_ways(latest)
            folder.mark_stale(latest)
        if earlier := folder.earlier(header):
            if asked := earlier.info.get("ensemble"):  # like a method, it stays once it has run
                header["ensemble"] = sorted({*asked, *job.settings.ensemble}, reverse=True)
                job.settings = dataclasses.replace(job.settings, ensemble=tuple(header["ensemble"]))
            earlier = _with_new_header(earlier, header)
            methods = _methods_to_run(job, methods, earlier)
        yield Work(job, header, methods, earlier, folder)


def _in_format(header: CellHeader, job: Job, name: str) -> CellHeader:
    return header | {
        "format": name,
        "data_digest": provenance.data_digest(job.dataset, name),
        "template_digest": provenance.template_digest(job.dataset, name),
    }


def _with_new_header(cell: CellResult, header: CellHeader) -> CellResult:
    """Updates what changes no score, such as the task's description."""
    notes = [note for note in cell.info["notes"] if note not in cell.info["standing_notes"]]
    info = cell.info.copy()
    info.pop("prior_from", None)
    info.pop("explain", None)
    info.pop("selector_digest", None)
    info = {**info, **header, "notes": header["standing_notes"] + notes}
    return cell.with_info(marked(info, header))


def _methods_to_run(job: Job, asked: Sequence[Method], earlier: CellResult) -> list[Method]:
    """Those that are new, and those whose results a fault of an earlier release may have hit."""
    info = earlier.info
    made = provenance.corrections_made(info)
    faults = corrections.outdated(made, job, info)
    # Results from before fits were kept have no balanced accuracy either. Stored scores give both.
    by_method = info["metrics"] if job.task.classes else {}
    incomplete = [name for name, found in by_method.items() if "balanced_accuracy" not in found]
    if job.settings.ensemble:
        incomplete += by_method.keys() - next(earlier.stream()).get("calibrated", {}).keys()
    methods = {name: BUILT_IN[name] for name in [*incomplete, *faults] if name in BUILT_IN}
    methods |= {method.name: method for method in asked}
    for fault, names in grouped(faults, faults.__getitem__).items():
        redone = ", ".join(name for name in names if name in methods) or "nothing"
        _log.warning("%s: in an earlier release %s. Redoing %s.", describe(info), fault, redone)
    # A user's or a study's method can be redone only by a run that is given it.
    if absent := faults.keys() - methods.keys():
        _log.warning("%s: run %s again too.", describe(info), ", ".join(sorted(absent)))
    if job.layout.behaviour:
        # An edit to a mask function can escape the cell's digest, but never the stored scores'.
        return list(
            ({name: BUILT_IN[name] for name in made if name in BUILT_IN} | methods).values()
        )
    # A user's function may have changed under the same name, so it always runs.
    finished = made.keys() - faults.keys() - set(incomplete)
    return [m for m in methods.values() if m.traits.is_users or m.name not in finished]
