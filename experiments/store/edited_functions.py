"""Keeps results from before and after an edit to a mask, a selector or a method out of one row.

A function is known by what it does on a cell's own inputs. So before a new or changed result joins
a folder, the task's other seeds, formats and numbers of shots are evaluated again from their stored
scores. Those that come out differently are stale. A cell that this run cannot rebuild, such as
another task's, is judged by a digest of the function's code instead.

Here a function is named by its kind and its name, as in `method mine` or `selector nearest`.
"""

import dataclasses
from collections.abc import Collection, Sequence
from typing import cast

from experiments.evaluate.evaluators import EVALUATORS
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.evaluate.methods.method import Method
from experiments.evaluate.scoring.scorer import Scorer
from experiments.files import digest
from experiments.results.cell_result import IDENTITY, SETTINGS, CellResult
from experiments.results.entry import CellHeader, CellInfo
from experiments.results.merging import differing_methods
from experiments.results.staleness import marked, with_stale_method
from experiments.results.stored_keys import keyed_entries
from experiments.store import corrections, provenance
from experiments.store.resuming import Work
from gpt.text.user_code import is_other_code

_VERSION_KEYS = {"mask": "attention_digest", "selector": "selector_digest"}
_REBUILT = ("format", "shots", "seed", "shots_digest", *_VERSION_KEYS.values())
_SHARED = [key for key in (*IDENTITY, *SETTINGS, "rows_digest") if key not in _REBUILT]


def mark_earlier_versions(work: Work, result: CellResult, scorer: Scorer) -> None:
    """Call this before `result` is stored, so that not even a killed run leaves a mixed row."""
    users = [method for method in work.methods if method.traits.is_users]
    functions = _functions(result.info, [method.name for method in users])
    if not functions:
        return
    folder, codes = work.folder, provenance.code_digests(work.job, users)
    earlier_code: dict[str, str | None] = {}  # of each user's function that was seen to change

    def note_edits(info: CellInfo, edited: Collection[str]) -> None:
        if "stale" not in info:
            earlier_code.update((name, _code(info, name)) for name in edited if name in codes)

    before = folder.current(work.header)
    if before and _can_rebuild(before.info, work) and _has_same_rows(before, work.job):
        edited = _edited(before, work.job, users, scorer, result)
        if edited == [] and functions <= _functions(before.info) and "stale" not in before.info:
            return  # the row stays as it was
        note_edits(before.info, edited or ())

    version, unknown = result.digest, []
    for cell in folder.unchecked():
        if cell is before or functions.isdisjoint(_functions(cell.info)):
            continue
        job = _rebuilt(cell, work.job) if _can_rebuild(cell.info, work) else None
        if job is None or (edited := _edited(cell, job, users, scorer)) is None:
            unknown.append(cell)
            continue
        note_edits(cell.info, edited)
        is_current = all(name.startswith("method ") for name in edited)
        info = (
            _confirmed(cell.info, provenance.cell_header(job), codes) if is_current else cell.info
        )
        folder.amend(cell, _outdated(info, edited, version), is_checked=True)

    for cell in unknown:
        info = cell.info
        is_averaged = info["group"] and all(info[k] == result.info[k] for k in ("group", "model"))
        edited = [
            name
            for name in sorted(codes.keys() & _functions(info))
            if (name in earlier_code and not is_other_code(_code(info, name), earlier_code[name]))
            or (is_averaged and is_other_code(_code(info, name), codes[name]))
        ]
        folder.amend(cell, _outdated(info, edited, version))


def _functions(info: CellInfo, methods: Sequence[str] | None = None) -> set[str]:
    """The functions behind a cell's results, with the given methods or else with all of its own."""
    found = {f"method {name}" for name in (info["metrics"] if methods is None else methods)}
    if "attention_digest" in info:
        found.add(f"mask {info['attention']}")
    if "shots_digest" in info:
        found.add(f"selector {info['select']}")
    return found


def _code(info: CellInfo, function: str) -> str | None:
    return info.get("code_digests", {}).get(function)


def _can_rebuild(info: CellInfo, work: Work) -> bool:
    return (
        keyed_entries(info, _SHARED) == keyed_entries(work.header, _SHARED)
        and info["format"] in work.job.task.formats
        and info["data_digest"] == provenance.data_digest(work.job.dataset, info["format"])
    )


def _rebuilt(stored: CellResult, like: Job) -> Job:
    info = stored.info
    cell = dataclasses.replace(
        like.cell,
        format=info["format"],
        seed=info["seed"],
        # Where each item has its own shots, only the number of the drawn ones counts.
        demo_indices=tuple(info["demo_indices"] or range(info["shots"])),
        test_indices=tuple(stored.rows.tolist()),
    )
    return Job(cell, like.settings, like.backend)


def _has_same_rows(stored: CellResult, job: Job) -> bool:
    """Whether the seed drew the same shots and items for both."""
    drawn = [] if job.cell.has_own_shots else list(job.cell.demo_indices)
    items = list(job.cell.test_indices)
    return stored.info["demo_indices"] == drawn and stored.rows.tolist() == items


def _edited(
    stored: CellResult,
    job: Job,
    users: Sequence[Method],
    scorer: Scorer,
    result: CellResult | None = None,
) -> list[str] | None:
    """The functions that now do something else on a stored cell, or None if nothing can tell.

    `result` is the cell's new result, if this run has one.
    """
    info, header = stored.info, provenance.cell_header(job)
    if info.get("shots_digest") != header.get("shots_digest"):
        return [f"selector {info['select']}"]
    if corrections.outdated(provenance.corrections_made(info), job):
        return None  # its results may differ because tare has changed

    def differ(methods: Sequence[Method]) -> bool:
        again = result or _from_stored_scores(job, header, methods, scorer)
        return again is None or bool(differing_methods(stored, again, [m.name for m in methods]))

    if job.layout.behaviour and differ([BUILT_IN[n] for n in info["metrics"] if n in BUILT_IN]):
        return [f"mask {info['attention']}"]
    return [f"method {m.name}" for m in users if m.name in info["metrics"] and differ([m])]


def _from_stored_scores(
    job: Job, header: CellHeader, methods: Sequence[Method], scorer: Scorer
) -> CellResult | None:
    """None if the functions now ask for other prompts than they did, or fail on this cell."""
    evaluator = EVALUATORS[job.task.kind]
    try:
        plan = evaluator.plan(job, methods)
        scores = evaluator.score(plan, dataclasses.replace(scorer, may_compute=False))
        outcome = evaluator.record(plan, evaluator.calibrate(plan, scores))
    except ValueError:
        return None
    return CellResult.of(provenance.cell_entry(job, header, methods, outcome, 0), outcome.records)


def _confirmed(info: CellInfo, header: CellHeader, codes: dict[str, str]) -> CellInfo:
    """A cell that came out the same belongs to the latest version, even if it was stale before."""
    renewed = (*_VERSION_KEYS.values(), "fingerprint")
    entry = {key: value for key, value in info.items() if key not in renewed}
    entry |= {key: value for key, value in header.items() if key in renewed}
    if confirmed := {name: code for name, code in codes.items() if name in _functions(info)}:
        entry["code_digests"] = info.get("code_digests", {}) | confirmed
    return marked(cast(CellInfo, entry), header)


def _outdated(info: CellInfo, edited: Sequence[str], version: str) -> CellInfo:
    """Cells that go stale together get a digest of their own, and so a row of their own."""
    for kind, _, name in (function.partition(" ") for function in edited):
        if kind == "method":
            info = with_stale_method(info, name)
        elif kind not in (stale := info.get("stale", [])):
            key = _VERSION_KEYS[kind]
            changes = {key: digest(info.get(key), version), "stale": [*stale, kind]}
            info = cast(CellInfo, {**info, **changes})
    return info
