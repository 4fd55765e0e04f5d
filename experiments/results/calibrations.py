"""Reads a cell's stored class weights back, to apply them in other ways."""

import numpy as np

from experiments.results.cell_result import CellResult


def has_weights(cell: CellResult, method: str) -> bool:
    """Whether the method's predictions are the argmax of `cell.logprobs` plus stored weights."""
    entries = cell.info.get("calibrations", {}).get(method, [])
    is_per_token = "tokens" in next(cell.stream())
    is_exact = not (is_per_token or cell.info.get("items_with_unlisted_labels"))
    return is_exact and bool(entries) and all("log_weights" in entry for entry in entries)


def main_log_weights(cell: CellResult, method: str) -> np.ndarray:
    """The log-weights [classes] of the largest group of items, centred, since only ratios count."""
    log_weights = np.array(cell.info["calibrations"][method][0]["log_weights"])
    return np.asarray(log_weights - log_weights.mean())


def item_log_weights(cell: CellResult, method: str) -> np.ndarray:
    """Each item's log-weights [items, classes]. They are zero where the method did not apply."""
    entries = cell.info["calibrations"][method]
    by_row = {row: entry for entry in entries for row in entry.get("rows", ())}
    by_shots = {entry["shots_kept"]: entry for entry in entries if "rows" not in entry}
    found = (by_row.get(r["index"]) or by_shots.get(r["shots_kept"]) for r in cell.stream())
    unweighted = [0.0] * len(entries[0]["log_weights"])
    return np.array([entry["log_weights"] if entry else unweighted for entry in found])
