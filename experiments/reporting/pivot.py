"""The table for a paper: for each task, methods by shots, with the best in bold."""

from collections.abc import Sequence

import numpy as np

from experiments.reporting.accuracy import Block, blocks, title
from experiments.reporting.table import Spread, Table, Value
from experiments.results.cell_result import WAYS, shortened, way_name
from experiments.results.consumes import is_oracle
from experiments.results.series import Series, alike_but_for, has_one_prompt, methods_in_any

_ROW_AXES = ("attention", *WAYS)
_SHOWN_IN_TITLES_AS = {"probe_set": "probes", "verbalizer": "told_apart_by"}


def pivot_tables(series: Sequence[Series]) -> list[Table]:
    """Makes a table for each task, model and format. Masks and ways of prompting share one."""
    return [
        _table(blocks(same))
        for same in alike_but_for(series, "shots", "attention_digest", *_ROW_AXES)
    ]


def _table(by_way: Sequence[Block]) -> Table:
    every = [series for block in by_way for series in block]
    axes = [key for key in _ROW_AXES if len({_name(one, key) for one in every}) > 1]
    counts = sorted({one.info["shots"] for one in every})
    oracles = [method for method, use in methods_in_any(every).items() if is_oracle(method, use)]
    best = {
        count: _best([s for s in every if s.info["shots"] == count], oracles) for count in counts
    }
    rows: list[list[Value]] = []
    for block in by_way:
        by_shots = {one.info["shots"]: one for one in block}
        names = [shortened(_name(block[0], key)) for key in axes]
        for method in methods_in_any(block):
            values = [_spread(by_shots.get(count), method, best[count]) for count in counts]
            if method in oracles:
                values = [value and value._replace(is_best=False) for value in values]
            rows.append([*names, method, *values])
    seeds = sorted({len(one.seeds()) for one in every})
    over = f"{seeds[0]} seeds" if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} seeds"
    caption = "Accuracy in %" + (f", as mean ± sd over {over}." if seeds[-1] > 1 else ".")
    caption += " The best of each column is bold"
    caption += f", leaving out {', '.join(oracles)}, which saw the test labels." if oracles else "."
    name = title(every[0], *(_SHOWN_IN_TITLES_AS.get(key, key) for key in axes))
    columns = [*(key.replace("_", " ") for key in axes), "method", *(f"{n}-shot" for n in counts)]
    return Table(f"Results for {name}", columns, rows, [caption])


def _name(series: Series, axis: str) -> str:
    return way_name(series.info, axis) if axis in WAYS else series.info["attention"]


def _best(series: Sequence[Series], oracles: Sequence[str]) -> float:
    usable = ((one, m) for one in series for m in methods_in_any([one]) if m not in oracles)
    return max(_mean(one, method) for one, method in usable)


def _mean(series: Series, method: str) -> float:
    """It is rounded as it is shown, so that values which look the same are all bold."""
    return round(100 * float(series.values(method).mean()), 1)


def _spread(series: Series | None, method: str, best: float) -> Spread | None:
    if series is None or not series.seeds(method):
        return None
    values = 100 * series.values(method)
    is_fixed = has_one_prompt(series) and not np.ptp(values)
    sd = None if is_fixed else float(values.std())
    return Spread(float(values.mean()), sd, _mean(series, method) == best)
