"""`tare study bias`: the majority-label, recency and common-token biases (figures 4 and 5)."""

from collections.abc import Sequence

from experiments.cells.grid import Grid
from experiments.reporting.section import Section
from experiments.results.series import Series
from experiments.studies.bias import common_tokens, patterns, repeats, threshold
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest, plain


def plan(request: StudyRequest) -> StudyPlan:
    cells = [*request.cells, *patterns.cells(request.cells)]
    return StudyPlan(cells, facts=common_tokens.frequencies(request))


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Majority-label, recency and common-token bias")
    single = [one for one in plain(series) if len(one.members) == 1]
    patterns.add_to(result, series)
    threshold.add_to(result, single)
    repeats.add_to(result, single)
    common_tokens.add_to(result, single, facts)
    return result


STUDY = Study(
    grid=Grid(
        task=("sst2", "dbpedia", "lama/P19", "lama/P20", "lama/P159"),
        shots=(0, 4),
        seeds=range(3),
        limit=200,
    ),
    plan=plan,
    section=section,
)
