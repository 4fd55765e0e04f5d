"""`tare study oracle`: how near content-free calibration comes to the best W (figure 8)."""

from collections.abc import Sequence

import numpy as np

from experiments.cells.grid import Grid
from experiments.errors import RunError
from experiments.methods.builtin import resolve
from experiments.reporting import accuracy
from experiments.reporting.section import Section
from experiments.results.series import Series
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest, applicable, plain
from experiments.table import Number, Table, Value, percent

_CEILING = "oracle-heldout"


def plan(request: StudyRequest) -> StudyPlan:
    if free := [c.dataset.task.name for c in request.cells if c.dataset.task.generation]:
        raise RunError(f"The oracle weights classes, but {free[0]} has free answers. Drop it.")
    return StudyPlan(request.cells, resolve([_CEILING, "oracle"]))


def _table(block: Sequence[Series]) -> Table:
    rows: list[list[Value]] = []
    for series in block:
        infos = [cell.info for cell in series.cells]
        kept = Number(float(np.mean([info["mean_shots_kept"] for info in infos])))
        overflowing = sum(info["items_with_dropped_shots"] for info in infos)
        share = percent(overflowing / sum(info["size"] for info in infos))
        base = series.values("none").mean()
        gain = series.gain(_CEILING)
        gap = gain.mean if gain and gain.low > 0 else None
        for method, consumes in applicable([series]).items():
            values = series.values(method)
            closed = Number(100 * (values.mean() - base) / gap, "z.0f") if gap else None
            spread = accuracy.spread_cells(values)
            rows.append([series.info["shots"], kept, share, method, consumes, *spread, closed])
    columns = ["shots", "kept", "% overflow", "method", "uses", "mean", "sd", "worst", "% of gap"]
    notes = [
        "Kept is the mean number of shots that fit the window. The gap runs from none to "
        f"{_CEILING}; shares of it are shown only where its 95% interval lies above zero.",
        *accuracy.method_notes(block),
    ]
    return Table(f"Oracle: {accuracy.title(block[0])}", columns, rows, notes)


def section(series: Sequence[Series], facts: Facts) -> Section:
    blocks = accuracy.blocks(one for one in plain(series) if one.seeds("oracle"))
    return Section("Content-free calibration and the oracle", tables=list(map(_table, blocks)))


STUDY = Study(grid=Grid(task="agnews", shots=(0, 1, 4, 8, 16)), plan=plan, section=section)
