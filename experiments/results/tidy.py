"""Results as tidy rows, which pandas and the report's `cells.csv` share."""

from collections.abc import Iterator
from typing import Any

from experiments.results.cell_result import IDENTITY, MODEL_USE, CellResult
from experiments.results.entry import CellInfo

Row = dict[str, Any]

_NAMES = (*IDENTITY, *MODEL_USE)
_ABSENT = {"select": "random", "scoring": "direct"}
_FACTS = (
    *("chance", "majority", "label_mass", "mean_shots_kept", "partial"),
    *("group", "limit", "labelled", "dtype", "revision", "score_seconds"),
)
_BY_METHOD = ("confidence", "f1", "first_token")
_OF_ITEM = ("shots_kept", "demo_indices", "logprobs", "options", "tokens", "bytes", "words")


def cell_rows(cell: CellResult) -> Iterator[Row]:
    """Yields a row for each method that has a result."""
    info = cell.info
    facts = {key: info.get(key) for key in _FACTS} | {"stale": "stale" in info}
    for method, metrics in info["metrics"].items():
        about = {"items": info["size"], "method": method, "uses": info["consumes"][method]}
        yield _names(info) | about | metrics | facts


def item_rows(cell: CellResult) -> Iterator[Row]:
    """Yields a row for each item and method. `correct` is a fraction if credit can be partial."""
    names = _names(cell.info)
    for record in cell.stream():
        found: Any = record
        shared = {key: found[key] for key in (*_OF_ITEM, "subset", "contaminated") if key in found}
        for method in cell.info["metrics"]:
            prediction = record["predictions"].get(method)
            row = names | {"method": method, "index": record["index"], "answer": record["answer"]}
            if "accuracy" in cell.info["metrics"][method]:
                credit = record.get("credit", {}).get(method, prediction == record["answer"])
                row |= {"prediction": prediction, "correct": float(credit)}
            yield row | {key: found[key].get(method) for key in _BY_METHOD if key in found} | shared


def _names(info: CellInfo) -> Row:
    return {key: info.get(key, _ABSENT.get(key, "")) for key in _NAMES}
