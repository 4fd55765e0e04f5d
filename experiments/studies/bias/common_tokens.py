"""Common-token bias: whether answers that are common in a corpus are predicted too often."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from data.errors import warn_unused
from data.files.text import read_text
from experiments.errors import RunError
from experiments.reporting import plots
from experiments.reporting.accuracy import title
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.series import (
    Series,
)
from experiments.spec.cell import Cell
from experiments.spec.grid import PathLike
from experiments.studies.common import method_table
from experiments.studies.study import Facts, StudyRequest

_MOST_ANSWERS = 15
_WHOLE_WORD_FORMAT = "whole-words"


def frequencies(request: StudyRequest) -> Facts:
    """Counts each answer in the corpus, for each task and format."""
    paths: list[PathLike] = list(request.corpus or ())
    corpus = _as_words(read_text(Path(path).expanduser()) for path in paths)
    if paths and not corpus.strip():
        raise RunError(f"--corpus {paths[0]} has no words. Give a text file.")
    if paths and all(cell.demo_indices for cell in request.cells):
        warn_unused("--corpus", "common tokens are studied without shots; add 0 to --shots")
    facts = {}
    for key, cell in {_key(c.dataset.task.name, c.format): c for c in request.cells}.items():
        words = corpus if paths else _as_words(_training_text(cell))
        name = ", ".join(Path(path).name for path in paths)
        facts[key] = {
            "corpus": name or f"the training rows of {cell.dataset.task.name}",
            "counts": {a: words.count(_as_words([w])) for a, w in _answers(cell).items()},
        }
    return facts


def _training_text(cell: Cell) -> Iterator[str]:
    """Yields the inputs and any answers that are text, as the inputs rarely contain those."""
    for example in cell.dataset.train:
        yield from example.fields.values()
        if isinstance(example.answer, str):
            yield example.answer


def _key(task: str, format: str) -> str:
    return f"{task} {format}"


def _as_words(texts: Iterable[str]) -> str:
    """Pads each lower-cased word with spaces, so that `str.count` finds only whole words."""
    words = (word for text in texts for word in re.findall(r"\w+", text.lower()))
    return "".join(f" {word} " for word in words) or "\n"  # an empty string would match anywhere


def _answers(cell: Cell) -> dict[str, str]:
    """Maps each answer to the word to count, such as `Athlete` for the label word `Ath`."""
    task = cell.dataset.task
    labels = task.format(cell.format).labels
    if labels is None:
        common = Counter(str(cell.dataset.test[row].answer) for row in cell.test_indices)
        return {answer: answer for answer, _ in common.most_common(_MOST_ANSWERS)}
    whole = task.formats.get(_WHOLE_WORD_FORMAT, task.format(cell.format)).labels or labels
    pairs = ((shown[0], full[0]) for shown, full in zip(labels, whole, strict=True))
    return {shown: full if full.startswith(shown) else shown for shown, full in pairs}


def _shares(
    series: Series, method: str, answers: Sequence[str | None]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns how often each of `answers` is predicted, and how often it is the true answer."""
    pairs = [(record["predictions"][method], record["answer"]) for record in series.records(method)]
    predicted, right = (Counter(column) for column in zip(*pairs, strict=True))
    shares = np.array([[predicted[answer], right[answer]] for answer in answers]) / len(pairs)
    return shares[:, 0], shares[:, 1]


def _correlation(first: np.ndarray, second: np.ndarray) -> Number | None:
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
        return None
    return Number(np.corrcoef(first, second)[0, 1], "+z.2f")


def _table(series: Series, corpus: str, counts: dict[str, int]) -> Table:
    answers, logs = list(counts), np.log1p(list(counts.values()))

    def measure(method: str) -> dict[str, Value]:
        rates, true_rates = _shares(series, method, answers)
        # Generated predictions need not be among the answers.
        texts = list(dict.fromkeys(r["predictions"][method] for r in series.records(method)))
        predicted, right = _shares(series, method, texts)
        top = int(np.argmax(predicted - right))
        return {
            "r, rate": _correlation(logs, rates),
            "r, excess": _correlation(logs, rates - true_rates),
            "most favoured": texts[top],
            "% predicted": percent(predicted[top]),
            "% right": percent(right[top]),
        }

    note = (
        "Rate is how often an answer is predicted, and excess is that minus how often it is right. "
        f"Each r is Pearson's correlation, over {len(answers)} answers, with the log of their "
        f"counts in {corpus}; it is blank for two answers or constant values. The most favoured "
        "answer has the largest excess."
    )
    return method_table(f"Common tokens: {title(series)}", [series], measure, note)


def _draw(series: Series, corpus: str, counts: dict[str, int], axes: Axes) -> None:
    answers, logs = list(counts), [math.log10(1 + count) for count in counts.values()]
    for method, colour in plots.colours(plots.plotted_methods([series])).items():
        predicted = 100 * _shares(series, method, answers)[0]
        axes.scatter(logs, predicted, 16, colour, label=method, alpha=0.8)
    predicted = 100 * _shares(series, "none", answers)[0]
    for index in np.argsort(-predicted)[:3]:
        if predicted[index]:
            at = (logs[index], predicted[index])
            axes.annotate(answers[index], at, (4, 2), textcoords="offset points", fontsize=8)
    axes.set(title=title(series), xlabel=f"log10(1 + count in {corpus})", ylabel="Predicted (%)")


def add_to(section: Section, series: Sequence[Series], facts: Facts) -> None:
    panels = []
    for one in series:
        if not one.info["shots"] and (found := facts.get(_key(one.task, one.info["format"]))):
            section.tables.append(_table(one, found["corpus"], found["counts"]))
            panels.append(partial(_draw, one, found["corpus"], found["counts"]))
    if panels:
        caption = "Each dot is an answer. The prompts have no shots."
        section.plots.append(Plot("Common tokens", caption, panels, (5, 3.3), most_columns=2))
