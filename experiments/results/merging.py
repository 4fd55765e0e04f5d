"""Reads cells back from run folders, and merges those that belong together."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from experiments.errors import RunError
from experiments.files import digest, read_versioned
from experiments.results.cell_result import SETTINGS, CellResult, describe, identity
from experiments.results.entry import CellHeader, CellInfo
from experiments.results.run import FinishedRun

_INFO_BY_METHOD = ("metrics", "consumes", "not_applicable", "corrections", "calibrations")
_RECORD_BY_METHOD = ("predictions", "confidence", "calibrated", "first_token", "credit", "f1")


def differing_settings(first: CellHeader, second: CellHeader) -> str:
    """Names the settings that give two cells different fingerprints."""
    keys = (*SETTINGS, "data_digest", "demo_indices")
    names = [key.removesuffix("_digest") for key in keys if first.get(key) != second.get(key)]
    return ", ".join(names) or "items"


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
        for cell in sorted(cells, key=lambda cell: cell.info["position"]):
            found.setdefault(identity(cell.info), []).append((folder, cell))
        for name, facts in read_studies(folder).items():
            studies[name] = studies.get(name, {}) | facts
    return FinishedRun([functools.reduce(_merge, copies)[1] for copies in found.values()], studies)


def read_studies(folder: Path) -> dict[str, dict[str, Any]]:
    paths = sorted(folder.glob("studies/*.json"))
    return {path.stem: (read_versioned(path) or {}).get("facts", {}) for path in paths}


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
