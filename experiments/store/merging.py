"""Joins the results of several methods on one cell, and the cells of several run folders."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from experiments.errors import RunError
from experiments.results.cell_result import CellResult
from experiments.results.entry import CellInfo
from experiments.results.run import FinishedRun
from experiments.results.scans import marked_like
from experiments.results.titles import describe, model_label
from experiments.store.contents import Contents
from experiments.store.keys import differing_settings, name_of
from experiments.store.names import with_distinct_task
from gpt.text.user_code import is_other_code

_INFO_BY_METHOD = (
    *("metrics", "consumes", "not_applicable", "method_versions", "corrections"),
    *("calibrations", "stale_metrics", "chosen"),
)
_RECORD_BY_METHOD = (
    *("predictions", "confidence", "right_probability", "calibrated"),
    *("first_token", "credit", "f1"),
)


def joined(old: CellResult, new: CellResult) -> CellResult:
    """Returns one cell with the methods of both. Where both have a method, `new` wins."""
    replaced = new.info["consumes"]

    def union(first: Mapping[str, Any], second: Mapping[str, Any], keys: Iterable[str]) -> Any:
        merged = dict(second)
        for key in keys:
            if key in first:
                # Only runs with `--ensemble` write these, and other runs must not lose them.
                dropped = () if key == "calibrated" and key not in second else replaced
                kept = {name: value for name, value in first[key].items() if name not in dropped}
                merged[key] = kept | second.get(key, {})
        return merged

    by_key = union(old.info, new.info, _INFO_BY_METHOD)
    order = [*old.info["consumes"], *replaced]
    for key in by_key.keys() & _INFO_BY_METHOD:
        by_key[key] = {name: by_key[key][name] for name in order if name in by_key[key]}
    info: CellInfo = by_key
    if not info.get("stale_metrics"):
        info.pop("stale_metrics", None)
    if edited := [name for name in old.info.get("edited_methods", ()) if name not in replaced]:
        info["edited_methods"] = edited
    if codes := old.info.get("code_digests", {}) | new.info.get("code_digests", {}):
        info["code_digests"] = codes
    if old.info["consumes"].keys() - replaced.keys():
        info["notes"] = list(dict.fromkeys(old.info["notes"] + new.info["notes"]))
    if asked := old.info.get("ensemble"):
        info["ensemble"] = sorted({*asked, *info.get("ensemble", ())}, reverse=True)
    if shares := old.info.get("last_token_attention"):
        info.setdefault("last_token_attention", shares)
    info["score_seconds"] = old.info["score_seconds"] + new.info["score_seconds"]
    pairs = zip(old.stream(), new.stream(), strict=True)
    both = CellResult.of(info, (union(*pair, _RECORD_BY_METHOD) for pair in pairs))
    scanned = [cell for cell in (new, old) if "contamination" in cell.info]
    return marked_like(both, scanned[0]) if scanned else both


def read_runs(folders: Iterable[Path]) -> FinishedRun:
    """Merges run folders. Cells of the same name must agree on settings and predictions."""
    found: dict[str, list[tuple[Path, CellResult]]] = {}
    studies: dict[str, dict[str, Any]] = {}
    by_folder: dict[Path, list[CellInfo]] = {}
    for folder in dict.fromkeys(folders):
        run = _read_whole(folder)
        earlier = {info["task"]: info for infos in by_folder.values() for info in infos}
        by_folder[folder] = []
        for cell in run.cells:
            if len(by_folder) > 1:
                cell = cell.with_info(with_distinct_task(cell.info, earlier.values()))
                earlier.setdefault(cell.info["task"], cell.info)
            by_folder[folder].append(cell.info)
            found.setdefault(name_of(cell.info), []).append((folder, cell))
        for name, facts in run.studies.items():
            studies[name] = studies.get(name, {}) | facts
    for first, second in itertools.combinations(by_folder.items(), 2):
        _check_same_functions(first, second)
    return FinishedRun([functools.reduce(_merge, copies)[1] for copies in found.values()], studies)


def _read_whole(folder: Path) -> FinishedRun:
    contents = Contents(folder)
    for file in contents.damaged:
        raise RunError(
            f"{file} or its records are damaged. Repeat the run to restore them, or delete it."
        )
    if not contents.cells:
        raise RunError(f"{folder} holds no finished cell. Give the --out folder of a run.")
    return contents.results()


def _check_same_functions(*folders: tuple[Path, list[CellInfo]]) -> None:
    """Where two folders have no cell in common, only its code can vouch for a user's function."""
    (first, ours), (second, theirs) = folders
    if not set(map(name_of, ours)).isdisjoint(map(name_of, theirs)):
        return
    versions, other_versions = _code_versions(ours), _code_versions(theirs)
    for key in (key for key in versions if key in other_versions):
        if all(is_other_code(a, b) for a in versions[key] for b in other_versions[key]):
            function, task, _ = key
            raise RunError(
                f"{first} and {second} ran {task} with different versions of the {function}. "
                "Report them separately, or repeat one run with the other's version."
            )


def _code_versions(infos: Iterable[CellInfo]) -> dict[tuple[str, str, str], set[str]]:
    """The digests of each function's code, for each task and model, leaving out stale results."""
    versions: dict[tuple[str, str, str], set[str]] = {}
    for info in (info for info in infos if "stale" not in info):
        for function, code in info.get("code_digests", {}).items():
            if function.removeprefix("method ") not in info.get("stale_metrics", ()):
                key = function, info["group"] or info["task"], model_label(info)
                versions.setdefault(key, set()).add(code)
    return versions


def _merge(
    first: tuple[Path, CellResult], second: tuple[Path, CellResult]
) -> tuple[Path, CellResult]:
    (folder, old), (other_folder, new) = first, second
    conflict = f"{folder} and {other_folder} conflict on {describe(old.info)}"
    remedy = "Report them separately, or repeat one run with the other's settings."
    if old.info["fingerprint"] != new.info["fingerprint"]:
        raise RunError(
            f"{conflict}: they differ in {differing_settings(old.info, new.info)}. {remedy}"
        )
    for method in old.info["metrics"].keys() & new.info["metrics"].keys():
        pairs = zip(old.stream(), new.stream(), strict=True)
        if any(a["predictions"].get(method) != b["predictions"].get(method) for a, b in pairs):
            raise RunError(f"{conflict}: their predictions for {method} differ. {remedy}")
    return folder, joined(old, new)
