"""`tare study bias`: the majority-label, recency and common-token biases of Zhao et al. 2021."""

from collections.abc import Sequence

from experiments.reporting.section import Section
from experiments.results.series import Series, without_variants
from experiments.studies.bias import common_tokens, patterns, repeats, threshold
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest


def plan(request: StudyRequest) -> StudyPlan:
    cells = [*request.cells, *patterns.cells(request.cells)]
    return StudyPlan(cells, facts=common_tokens.frequencies(request))


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Majority-label, recency and common-token bias")
    tasks = [one for one in without_variants(series) if not one.is_group]
    patterns.add_to(result, series)
    threshold.add_to(result, tasks)
    repeats.add_to(result, tasks)
    common_tokens.add_to(result, tasks, facts)
    return result


STUDY = Study(
    defaults={
        "task": ("sst2", "dbpedia", "lama/P19", "lama/P20", "lama/P159"),
        "shots": (0, 4),
        "seeds": range(3),
        "limit": 200,
    },
    plan=plan,
    section=section,
)
