"""The two frames of a run: a row for each cell and method, and a row for each item too.

Both have a column for every axis of the spec, and the first also for every setting.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from experiments.results.cell_result import CellResult
from experiments.results.grouping import Frame
from experiments.results.right_probability import RIGHT_PROBABILITY, right_probability
from experiments.results.titles import Named, option, step_of
from experiments.spec.roles import AXES, SETTINGS

_BY_METHOD = ("confidence", "f1", "first_token")
_OF_ITEM = (
    *("shots_kept", "demo_indices", "logprobs", "options", "tokens", "bytes", "words"),
    *("subset", "contaminated"),
)
_FACTS = (
    *("chance", "majority", "label_mass", "mean_shots_kept", "partial"),
    *("group", "limit", "labelled", "dtype", "parameters", "revision", "score_seconds"),
)


def cell_frame(cells: Iterable[CellResult]) -> Frame:
    """Returns a row for each cell and method that has a result, as `Results.to_pandas` does."""
    import pandas

    return pandas.DataFrame([row for cell in cells for row in cell_rows(cell)])


def cell_rows(cell: CellResult) -> Iterator[dict[str, Any]]:
    """Yields one cell's rows of `cell_frame`."""
    info = cell.info
    names = axis_values(info)
    facts = {key: option(info, key) for key in (*_FACTS, *SETTINGS) if key not in names}
    facts["stale"] = bool(info.get("stale"))
    for method, metrics in cell.metrics.items():
        about = {"items": info["size"], "method": method, "uses": info["consumes"][method]}
        yield names | about | metrics | facts


def item_frame(cells: Iterable[CellResult], methods: Collection[str] | None = None) -> Frame:
    """Returns a row for each cell, item and method, as `Results.items_to_pandas` does.

    It unpacks the cells' records, so ask only for the cells and methods that you need.
    """
    import pandas

    names, counts, items = [], [], list[dict[str, Any]]()
    for cell in cells:
        found = list(_item_rows(cell, methods))
        names.append(axis_values(cell.info))
        counts.append(len(found))
        items += found
    by_cell = pandas.DataFrame(names)
    repeated = by_cell.loc[by_cell.index.repeat(counts)].reset_index(drop=True)
    return repeated.join(pandas.DataFrame(items))


def _item_rows(cell: CellResult, methods: Collection[str] | None) -> Iterator[dict[str, Any]]:
    metrics = cell.info["metrics"]
    chosen = [method for method in metrics if methods is None or method in methods]
    record: Any
    for record in cell.stream():
        shared = {key: record[key] for key in _OF_ITEM if key in record}
        for method in chosen:
            row = {"method": method, "index": record["index"], "answer": record["answer"]}
            if "accuracy" in metrics[method]:
                prediction = record["predictions"].get(method)
                credit = record.get("credit", {}).get(method, prediction == record["answer"])
                row |= {"prediction": prediction, "correct": float(credit)}
                row[RIGHT_PROBABILITY] = right_probability(record, method, cell.info)
            row |= {key: record[key].get(method) for key in _BY_METHOD if key in record}
            yield row | shared


def axis_values(info: Named) -> dict[str, Any]:
    """An absent name is "", because `groupby` would drop the rows where it is None."""
    values = {key: option(info, key) for key in (*AXES, "variant", "chat", "endpoint")}
    names = {key: "" if value is None else value for key, value in values.items()}
    return names | {"step": step_of(info)}
