"""`tare study oracle`: how close calibration comes to weights fitted on the test labels."""

from collections.abc import Sequence

from experiments.errors import RunError
from experiments.evaluate.methods.builtin import resolve
from experiments.reporting import accuracy
from experiments.reporting.accuracy import Block
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.series import (
    Series,
    methods_in_all,
    without_variants,
)
from experiments.studies.oracle import weights
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest

_HELD_OUT = "oracle-heldout"


def plan(request: StudyRequest) -> StudyPlan:
    if generated := [c.dataset.task.name for c in request.cells if c.dataset.task.generation]:
        raise RunError(f"The oracle needs classes, but {generated[0]} has none. Leave it out.")
    return StudyPlan(request.cells, resolve(["contextual", _HELD_OUT, "oracle"]))


def _table(block: Block) -> Table:
    rows: list[list[Value]] = []
    for series in block:
        infos = [cell.info for cell in series.cells]
        kept = Number(series.mean("mean_shots_kept"))
        overflowing = sum(info["items_with_dropped_shots"] for info in infos)
        share = percent(overflowing / sum(info["size"] for info in infos))
        base = series.values("none").mean()
        gain = series.gain(_HELD_OUT)
        gap = gain.mean if gain and gain.low > 0 else None
        for method, uses in methods_in_all([series]).items():
            values = series.values(method)
            closed = Number(100 * (values.mean() - base) / gap, "z.0f") if gap else None
            spread = accuracy.spread_values(values)
            rows.append([series.info["shots"], kept, share, method, uses, *spread, closed])
    columns = ["shots", "kept", "% overflow", "method", "uses", "mean", "sd", "worst", "% of gap"]
    notes = [
        "Accuracy is in %, over seeds. Kept is the mean number of shots that fit the context "
        "window, and '% overflow' is the share of prompts that lost some.",
        "'% of gap' is the method's gain over no calibration, as a share of the gain of "
        f"{_HELD_OUT}. It is blank unless the 95% interval of that gain lies above zero.",
        *accuracy.method_notes(block),
    ]
    return Table(f"Oracle: {accuracy.title(block[0])}", columns, rows, notes)


def section(series: Sequence[Series], facts: Facts) -> Section:
    blocks = accuracy.blocks(one for one in without_variants(series) if one.seeds("oracle"))
    found = Section("Content-free calibration and the oracle")
    for block in blocks:
        found.tables.append(_table(block))
        weights.add_to(found, block)
    return found


STUDY = Study(defaults={"task": "agnews", "shots": (0, 1, 4, 8, 16)}, plan=plan, section=section)
