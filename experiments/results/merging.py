"""Reads cells back from run folders, and merges those that belong together."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from experiments.errors import RunError
from experiments.files import digest, read_versioned
from experiments.results.cell_result import SETTINGS, CellResult, describe, identity, model_label
from experiments.results.entry import CellHeader, CellInfo, ItemRecord
from experiments.results.names import with_distinct_task
from experiments.results.run import FinishedRun
from gpt.text.user_code import is_other_code

_INFO_BY_METHOD = (
    *("metrics", "consumes", "not_applicable", "corrections", "calibrations"),
    *("stale_metrics", "chosen"),
)
_RECORD_BY_METHOD = ("predictions", "confidence", "calibrated", "first_token", "credit", "f1")
_ROUNDING = 1e-4
"""Scores that were computed twice, perhaps on other hardware, may differ by this much."""


def differing_settings(first: CellHeader, second: CellHeader) -> str:
    """Names the settings that give two cells different fingerprints."""
    keys = (*SETTINGS, "data_digest", "demo_indices")
    names = [key.removesuffix("_digest") for key in keys if first.get(key) != second.get(key)]
    return ", ".join(names) or "items"


def differing_methods(first: CellResult, second: CellResult, methods: Sequence[str]) -> list[str]:
    """Returns the methods whose results differ between two evaluations of the same items."""

    def numbers(record: ItemRecord, method: str) -> list[float]:
        scores = [*(record["logprobs"] or ()), record.get("confidence", {}).get(method)]
        return [score or 0 for score in scores]

    def agree(a: ItemRecord, b: ItemRecord, method: str) -> bool:
        pairs = zip(numbers(a, method), numbers(b, method), strict=True)
        are_close = all(math.isclose(*pair, rel_tol=1e-6, abs_tol=_ROUNDING) for pair in pairs)
        return are_close and a["predictions"].get(method) == b["predictions"].get(method)

    pairs = zip(first.stream(), second.stream(), strict=True)
    differing = {method for a, b in pairs for method in methods if not agree(a, b, method)}
    return [method for method in methods if method in differing]


def combine(old: CellResult, new: CellResult) -> CellResult:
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
    return CellResult.of(info, (union(*pair, _RECORD_BY_METHOD) for pair in pairs))


def read_cell(folder: Path, path: Path) -> CellResult | None:
    """Reads the cell whose entry is at `path`. Returns None if either of its files is damaged."""
    content = read_versioned(path)
    if content is None or content.pop("checksum", None) != digest(content):
        return None
    info = cast(CellInfo, content)
    try:
        with (folder / info["records"]).open("rb") as file:
            cell = CellResult.of_lines(info, file)
    except FileNotFoundError:
        return None
    return cell if info["records"].endswith(f"-{cell.digest}.jsonl") else None


def read_runs(folders: Iterable[Path]) -> FinishedRun:
    """Merges run folders. Cells of the same name must agree on settings and predictions."""
    found: dict[tuple[Any, ...], list[tuple[Path, CellResult]]] = {}
    studies: dict[str, dict[str, Any]] = {}
    by_folder: dict[Path, list[CellInfo]] = {}
    for folder in dict.fromkeys(folders):
        cells = []
        for path in folder.glob("cells/*.json"):
            if (cell := read_cell(folder, path)) is None:
                raise RunError(
                    f"{path} or its records are damaged. Repeat the run to restore them."
                )
            cells.append(cell)
        if not cells:
            raise RunError(f"{folder} holds no finished cell. Give the --out folder of a run.")
        earlier = {info["task"]: info for infos in by_folder.values() for info in infos}
        by_folder[folder] = []
        for cell in sorted(cells, key=lambda cell: cell.info["position"]):
            if len(by_folder) > 1:
                cell = cell.with_info(with_distinct_task(cell.info, earlier.values()))
                earlier.setdefault(cell.info["task"], cell.info)
            by_folder[folder].append(cell.info)
            found.setdefault(identity(cell.info), []).append((folder, cell))
        for name, facts in read_studies(folder).items():
            studies[name] = studies.get(name, {}) | facts
    for first, second in itertools.combinations(by_folder.items(), 2):
        _check_same_functions(first, second)
    return FinishedRun([functools.reduce(_merge, copies)[1] for copies in found.values()], studies)


def read_studies(folder: Path) -> dict[str, dict[str, Any]]:
    paths = sorted(folder.glob("studies/*.json"))
    return {path.stem: (read_versioned(path) or {}).get("facts", {}) for path in paths}


def _check_same_functions(*folders: tuple[Path, list[CellInfo]]) -> None:
    """Where two folders have no cell in common, only its code can vouch for a user's function."""
    (first, ours), (second, theirs) = folders
    if not set(map(identity, ours)).isdisjoint(map(identity, theirs)):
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
    return folder, combine(old, new)
