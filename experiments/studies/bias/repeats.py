"""For any task: how often a prediction repeats a shot's answer, beyond how often it should."""

from collections.abc import Sequence

import numpy as np

from experiments.reporting.accuracy import method_notes, title
from experiments.reporting.section import Section
from experiments.results.series import Series
from experiments.studies.study import applicable
from experiments.table import Table, Value, percent, points


def _rates(series: Series, method: str) -> tuple[np.ndarray, np.ndarray]:
    """The shares of predictions and of answers that equal any shown shot's, then each shot's."""
    shots = series.info["shots"]
    matches = []
    for seed in series.seeds(method):
        cell = series.members[0][seed]
        for record in cell.records:
            dropped = shots - record["shots_kept"]
            shown = [None] * dropped + cell.info["demo_answers"][dropped:]
            texts = record["predictions"][method], record["answer"]
            matches.append([[text in shown, *(text == one for one in shown)] for text in texts])
    predicted, right = np.mean(matches, axis=0)
    return predicted, right


def add_to(section: Section, series: Sequence[Series]) -> None:
    for one in (one for one in series if one.info["shots"]):
        rows: list[list[Value]] = []
        for method, consumes in applicable([one]).items():
            predicted, right = _rates(one, method)
            excess = map(points, (predicted - right)[1:])
            rows.append([method, consumes, percent(predicted[0]), percent(right[0]), *excess])
        places = [f"shot {place + 1}" for place in range(one.info["shots"])]
        note = (
            "The % of predictions, and of right answers, that repeat a shot's answer; then the "
            "excess of the first over the second for each shot, in points."
        )
        columns = ["method", "uses", "predictions", "answers", *places]
        name = f"Repeated answers: {title(one)}, {one.info['shots']}-shot"
        section.tables.append(Table(name, columns, rows, [note, *method_notes([one])]))
