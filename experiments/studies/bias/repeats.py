"""Measures how much more often predictions repeat a shot's answer than the true answers do."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from experiments.reporting.accuracy import title
from experiments.reporting.section import Section
from experiments.reporting.table import Value, percent, points
from experiments.results.series import (
    Series,
)
from experiments.studies.common import method_table


def _measure(series: Series, method: str) -> dict[str, Value]:
    matches = []  # [items, 2, 1 + shots]: the prediction and the answer against any and each shot
    for seed in series.seeds(method):
        cell = series.members[0][seed]
        for record in cell.records:
            dropped = series.info["shots"] - record["shots_kept"]
            shown = [None] * dropped + cell.info["demo_answers"][dropped:]
            texts = record["predictions"][method], record["answer"]
            matches.append([[text in shown, *(text == one for one in shown)] for text in texts])
    predicted, right = np.mean(matches, axis=0)
    by_shot = {f"shot {n}": points(predicted[n] - right[n]) for n in range(1, len(right))}
    return {"predictions": percent(predicted[0]), "answers": percent(right[0]), **by_shot}


def add_to(section: Section, series: Sequence[Series]) -> None:
    note = (
        "The % of predictions, and of true answers, that equal the answer of some shot. Each "
        "shot's column shows how many points more often predictions repeat it than true answers do."
    )
    for one in series:
        if one.info["shots"]:
            name = f"Repeated answers: {title(one)}, {one.info['shots']}-shot"
            section.tables.append(method_table(name, [one], partial(_measure, one), note))
