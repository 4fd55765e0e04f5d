"""Without shots: whether answers that are common in a corpus are predicted too often."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from data.errors import warn_unused
from data.files.text import read_text
from experiments.cells.cell import Cell
from experiments.cells.grid import PathLike, listed
from experiments.errors import RunError
from experiments.reporting import plots
from experiments.reporting.accuracy import method_notes, title
from experiments.reporting.section import Plot, Section
from experiments.results.series import Series
from experiments.studies.study import Facts, StudyRequest, applicable
from experiments.table import Number, Table, Value, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COMMONEST_ANSWERS = 15
_UNCLIPPED = "whole-words"


def frequencies(request: StudyRequest) -> Facts:
    """For each task and format run without shots, how often the corpus has each answer."""
    paths: list[PathLike] = [] if request.corpus is None else listed(request.corpus, "--corpus")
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
    """The inputs, and free answers too, since the inputs rarely hold them."""
    for example in cell.dataset.train:
        yield from example.fields.values()
        if isinstance(example.answer, str):
            yield example.answer


def _key(task: str, format: str) -> str:
    return f"{task} {format}"


def _as_words(texts: Iterable[str]) -> str:
    """Lower-case words, each between spaces of its own, so that phrases are found whole."""
    return (
        "".join(f" {word} " for text in texts for word in re.findall(r"\w+", text.lower())) or "\n"
    )


def _answers(cell: Cell) -> dict[str, str]:
    """Each answer, and the word to count for it: `Athlete` and not the clipped `Ath`."""
    task = cell.dataset.task
    labels = task.format(cell.format).labels
    if labels is None:
        common = Counter(str(cell.dataset.test[row].answer) for row in cell.test_indices)
        return {answer: answer for answer, _ in common.most_common(_COMMONEST_ANSWERS)}
    whole = task.formats.get(_UNCLIPPED, task.format(cell.format)).labels or labels
    pairs = ((shown[0], full[0]) for shown, full in zip(labels, whole, strict=True))
    return {shown: full if full.startswith(shown) else shown for shown, full in pairs}


def _shares(
    series: Series, method: str, answers: Sequence[str | None]
) -> tuple[np.ndarray, np.ndarray]:
    """How often each of `answers` is predicted, and how often it is right."""
    pairs = [(record["predictions"][method], record["answer"]) for record in series.records(method)]
    predicted, right = (Counter(column) for column in zip(*pairs, strict=True))
    shares = np.array([[predicted[answer], right[answer]] for answer in answers]) / len(pairs)
    return shares[:, 0], shares[:, 1]


def _favourite(series: Series, method: str) -> list[Value]:
    """The prediction most in excess of its due. A free one need not be anyone's answer."""
    texts = list(dict.fromkeys(record["predictions"][method] for record in series.records(method)))
    predicted, right = _shares(series, method, texts)
    top = int(np.argmax(predicted - right))
    return [texts[top], percent(predicted[top]), percent(right[top])]


def _correlation(first: np.ndarray, second: np.ndarray) -> Number | None:
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
        return None
    return Number(np.corrcoef(first, second)[0, 1], "+z.2f")


def _table(series: Series, corpus: str, counts: dict[str, int]) -> Table:
    answers, logs = list(counts), np.log1p(list(counts.values()))
    rows: list[list[Value]] = []
    for method, consumes in applicable([series]).items():
        predicted, right = _shares(series, method, answers)
        correlations = [_correlation(logs, values) for values in (predicted, predicted - right)]
        rows.append([method, consumes, *correlations, *_favourite(series, method)])
    note = (
        f"Pearson's r, over {len(answers)} answers, between the log of an answer's count in "
        f"{corpus} and how often it is predicted (rate), or that less how often it is right "
        "(excess). It is blank for two answers, or where one side does not vary."
    )
    columns = ["method", "uses", "r, rate", "r, excess", "most favoured", "% predicted", "% right"]
    return Table(f"Common tokens: {title(series)}", columns, rows, [note, *method_notes([series])])


def _plot(found: Sequence[tuple[Series, Facts]]) -> Plot:
    def draw(figure: "Figure") -> None:
        for axes, (series, facts) in zip(
            plots.panels(figure, len(found), 2, (5, 3.3)), found, strict=True
        ):
            answers = list(facts["counts"])
            logs = [math.log10(1 + count) for count in facts["counts"].values()]
            for method, ink in plots.colours(plots.plotted_methods([series])).items():
                predicted = 100 * _shares(series, method, answers)[0]
                axes.scatter(logs, predicted, 16, ink, label=method, alpha=0.8)
            predicted = 100 * _shares(series, "none", answers)[0]
            for place in (place for place in np.argsort(-predicted)[:3] if predicted[place]):
                at = (logs[place], predicted[place])
                axes.annotate(answers[place], at, (4, 2), textcoords="offset points", fontsize=8)
            axes.set(xlabel=f"log10(1 + count in {facts['corpus']})", ylabel="Predicted (%)")
            axes.set_title(title(series))
        plots.shared_legend(figure)

    return Plot("Common tokens", "Each dot is an answer, with no shots in the prompt.", draw)


def add_to(section: Section, series: Sequence[Series], facts: Facts) -> None:
    keyed = [(one, _key(one.task, one.info["format"])) for one in series if not one.info["shots"]]
    found = [(one, facts[key]) for one, key in keyed if key in facts]
    section.tables += [_table(one, own["corpus"], own["counts"]) for one, own in found]
    section.plots += [_plot(found)] if found else []
