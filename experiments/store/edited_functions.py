"""Keeps results from before and after an edit to a mask, a selector or a method out of one row.

A function is known by what it does on a cell's own inputs. So before a command evaluates a task, it
tries its functions on that task's cells in the folder, with stored scores alone. Those that come
out differently are stale. A cell that it cannot rebuild, such as another task's, is judged by a
digest of the function's code.

Here a function is named by its kind and its name, as in `method mine` or `selector nearest`.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence

from experiments.evaluate.evaluators import EVALUATORS
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.evaluate.methods.method import SINGLE_PROBE, Method
from experiments.evaluate.scoring.scorer import Scorer
from experiments.evaluate.task_digests import data_digest
from experiments.files import digest
from experiments.results.cell_result import CellResult
from experiments.results.entry import CellHeader, CellInfo, ItemRecord
from experiments.store import provenance
from experiments.store.contents import Finding
from experiments.store.folder import RunFolder
from experiments.store.keys import DECIDING, IDENTITY, given
from gpt.text.user_code import is_other_code

_VERSION_KEYS = {"mask": "attention_digest", "selector": "selector_digest"}
_REBUILT = (
    *("format", "shots", "seed", "demo_indices"),
    *("data_digest", "shots_digest", "attention_digest"),
)
_SHARED = [key for key in (*IDENTITY, *DECIDING, "rows_digest") if key not in _REBUILT]
_ROUNDING = 1e-4
"""Scores that were computed twice, perhaps on other hardware, may differ by this much."""

Verdicts = dict[str, bool]
"""For each function that could be judged on a cell, whether it still gives the stored result."""


class FunctionCheck:
    """Tries one command's functions on a folder's cells, and notes there what it finds."""

    def __init__(self, folder: RunFolder, scorer: Scorer) -> None:
        self._folder, self._scorer = folder, dataclasses.replace(scorer, may_compute=False)
        self._done: set[tuple[object, ...]] = set()

    def check(self, job: Job, header: CellHeader, methods: Sequence[Method]) -> None:
        """Checks the job's task at every seed, format and number of shots, unless it has been."""
        users = [method for method in methods if method.traits.is_users]
        functions = _functions(header, [method.name for method in users])
        task = job.dataset, digest(given(header, _SHARED)), *sorted(functions)
        if task in self._done:
            return
        self._done.add(task)
        self._set_aside_fixed_results(job, header)
        if not functions:
            return
        folder, codes = self._folder, provenance.code_digests(job, users)
        cells = {n: c for n, c in folder.contents.cells.items() if _used_by(c.info) & functions}
        # Cells that go stale together get a version of their own, and so a row of their own.
        version = digest([cell.info["records"] for cell in cells.values()])
        findings: dict[str, Finding] = {}
        changed_code: dict[str, str | None] = {}  # of each function that was just seen to change
        for name, cell in cells.items():
            if rebuilt := _rebuilt(cell, job, header):
                now = provenance.cell_header(rebuilt)
                if verdicts := self._try(cell, rebuilt, now, users):
                    folder.checked.add(name)
                    findings[name] = _finding(cell.info, verdicts, now, codes, version)
                for function, is_same in verdicts.items():
                    if not (is_same or _is_set_apart(cell.info, function, now)):
                        changed_code[function] = _code(cell.info, function)
        for name in sorted(cells.keys() - folder.checked):
            if verdicts := _judged_by_code(cells[name].info, header, codes, changed_code):
                findings[name] = _finding(cells[name].info, verdicts, header, codes, version)
        folder.note_findings(findings)

    def _set_aside_fixed_results(self, job: Job, header: CellHeader) -> None:
        """Results that a fault touched must not be averaged with a new seed's correct ones."""
        findings: dict[str, Finding] = {}
        for name, cell in self._folder.contents.cells.items():
            is_earlier = cell.info["task"] == header["task"] and provenance.predates(cell.info, job)
            if is_earlier and (rebuilt := _rebuilt(cell, job, header)):
                fixed = provenance.outdated_methods(rebuilt, cell.info, ()).keys()
                if wrong := fixed & cell.info["metrics"].keys():
                    edited = sorted(wrong.union(cell.info.get("edited_methods", ())))
                    findings[name] = {"edited_methods": edited}
        self._folder.note_findings(findings)

    def _try(
        self, stored: CellResult, job: Job, header: CellHeader, users: Sequence[Method]
    ) -> Verdicts:
        """Leaves out the methods whose results may differ because tare itself has changed."""
        info, verdicts = stored.info, {}
        if "shots_digest" in header:
            verdicts[f"selector {info['select']}"] = info["shots_digest"] == header["shots_digest"]
        if not all(verdicts.values()):
            return verdicts
        comparable = info["metrics"].keys() - provenance.outdated_methods(job, info, users).keys()
        built_in = [method for name, method in BUILT_IN.items() if name in comparable]
        if job.layout.behaviour and built_in:
            verdicts[f"mask {info['attention']}"] = self._repeats(stored, job, built_in)
        for method in users if all(verdicts.values()) else ():
            if method.name in comparable:
                verdicts[f"method {method.name}"] = self._repeats(stored, job, [method])
        return verdicts

    def _repeats(self, stored: CellResult, job: Job, methods: Sequence[Method]) -> bool:
        evaluator = EVALUATORS[job.task.kind]
        try:
            outcome = evaluator.carry_out(evaluator.plan(job, methods), self._scorer)
        except ValueError:  # the functions now ask for other prompts, or fail on this cell
            return False
        pairs = zip(stored.stream(), outcome.records, strict=True)
        return all(_agree(old, new, method.name) for old, new in pairs for method in methods)


def doubting_functions(superseded: CellInfo) -> CellInfo:
    """Marks the results that rest on a user's function, since only current cells were checked."""
    info, doubted = superseded.copy(), sorted(superseded["metrics"])
    if "attention_digest" in info:
        info.pop("last_token_attention", None)
    else:
        doubted = [m for m in doubted if m not in BUILT_IN and not m.startswith(SINGLE_PROBE)]
    return info | {"edited_methods": doubted} if doubted else info


def _functions(info: CellHeader, methods: Iterable[str]) -> set[str]:
    found = {f"method {name}" for name in methods}
    if "attention_digest" in info:
        found.add(f"mask {info['attention']}")
    if "shots_digest" in info:
        found.add(f"selector {info['select']}")
    return found


def _used_by(info: CellInfo) -> set[str]:
    return _functions(info, info["metrics"])


def _code(info: CellInfo, function: str) -> str | None:
    return info.get("code_digests", {}).get(function)


def _rebuilt(stored: CellResult, like: Job, header: CellHeader) -> Job | None:
    """The job that gave a stored cell, if it differs from `like` only in seed, format or shots."""
    info = stored.info
    if (
        info["task"] != header["task"]
        or given(info, _SHARED) != given(header, _SHARED)
        or info["format"] not in like.task.formats
        or info["data_digest"] != data_digest(like.dataset, info["format"])
    ):
        return None
    cell = dataclasses.replace(
        like.cell,
        format=info["format"],
        seed=info["seed"],
        # Where each item has its own shots, only the number of the drawn ones counts.
        demo_indices=tuple(info["demo_indices"] or range(info["shots"])),
        test_indices=tuple(stored.rows.tolist()),
    )
    return Job(cell, like.settings, like.backend)


def _agree(old: ItemRecord, new: ItemRecord, method: str) -> bool:
    def numbers(record: ItemRecord) -> list[float]:
        scores = [*(record["logprobs"] or ()), record.get("confidence", {}).get(method)]
        return [score or 0 for score in scores]

    pairs = zip(numbers(old), numbers(new), strict=True)
    are_close = all(math.isclose(*pair, rel_tol=1e-6, abs_tol=_ROUNDING) for pair in pairs)
    return are_close and old["predictions"].get(method) == new["predictions"].get(method)


def _judged_by_code(
    info: CellInfo, latest: CellHeader, codes: dict[str, str], changed: dict[str, str | None]
) -> Verdicts:
    """A result is stale if its code has changed elsewhere, or a group would average two codes."""
    keys = "group", "model", "step"
    is_averaged = info["group"] and all(info.get(key) == latest.get(key) for key in keys)
    return {
        function: False
        for function in codes.keys() & _used_by(info)
        if (function in changed and not is_other_code(_code(info, function), changed[function]))
        or (is_averaged and is_other_code(_code(info, function), codes[function]))
    }


def _is_set_apart(info: CellInfo, function: str, latest: CellHeader) -> bool:
    """Whether a cell already counts as having run another version of the function."""
    kind, _, name = function.partition(" ")
    if kind == "method":
        return name in info.get("edited_methods", ())
    return info.get(_VERSION_KEYS[kind]) != latest.get(_VERSION_KEYS[kind])


def _finding(
    info: CellInfo, verdicts: Verdicts, latest: CellHeader, codes: dict[str, str], version: str
) -> Finding:
    """A cell that came out the same belongs to the latest version, even if it was stale before."""
    finding: Finding = {}
    edited = set(info.get("edited_methods", ()))
    for function, is_same in verdicts.items():
        kind, _, name = function.partition(" ")
        if kind == "method":
            edited = edited - {name} if is_same else edited | {name}
        elif is_same or not _is_set_apart(info, function, latest):
            # Only a mask's digest is part of the fingerprint, which has a selector's shots instead.
            for key in [_VERSION_KEYS[kind], *(["fingerprint"] if kind == "mask" else [])]:
                finding[key] = latest.get(key) if is_same else digest(info.get(key), version)
    if confirmed := {function: code for function, code in codes.items() if verdicts.get(function)}:
        finding["code_digests"] = info.get("code_digests", {}) | confirmed
    return finding | {"edited_methods": sorted(edited) or None}
