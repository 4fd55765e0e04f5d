"""`tare study bias`: the majority-label, recency and common-token biases of Zhao et al. 2021."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import calib
from calib.sweeps import count_right, sweep
from data.errors import warn_unused
from data.files.text import read_text
from experiments.errors import RunError
from experiments.reporting.figures import plotted_methods
from experiments.reporting.plots import Axes, Plot, colours
from experiments.reporting.section import Section
from experiments.reporting.table import Table, Value, percent, points
from experiments.results.cell_result import CellResult
from experiments.results.grouping import Frame, first, grouped, split
from experiments.results.subsets import alike_but_for, without_variants
from experiments.results.titles import describe, title
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.studies import measures, patterns
from experiments.studies.common import correlation, items_of, method_table
from experiments.studies.study import Facts, Pairs, Study, StudyPlan

_MOST_ANSWERS = 15
_WHOLE_WORD_FORMAT = "whole-words"


def plan(spec: Spec, cells: list[Cell]) -> StudyPlan:
    facts = _frequencies(spec.corpus or (), cells)
    return StudyPlan(cells, lambda usual: [*usual, *patterns.cells(usual)], facts=facts)


def _frequencies(files: Sequence[str], cells: Sequence[Cell]) -> Facts:
    """Counts each answer in the corpus, for each task and format, under all its verbalizers."""
    paths = [Path(file).expanduser() for file in files]
    corpus, name = _as_words(map(read_text, paths)), ", ".join(path.name for path in paths)
    if paths and not corpus.strip():
        raise RunError(f"--corpus {files[0]} has no words. Give a text file.")
    if paths and all(cell.demo_indices for cell in cells):
        warn_unused("--corpus", "common tokens are studied without shots; add 0 to --shots")
    facts = {}
    for key, same in grouped(cells, lambda cell: f"{cell.dataset.task.name} {cell.format}").items():
        words = corpus if paths else _as_words(_training_text(same[0]))
        by_labels = {cell.verbalizer: cell for cell in same}
        answers = {a: word for cell in by_labels.values() for a, word in _answers(cell).items()}
        facts[key] = {
            "corpus": name or f"the training rows of {same[0].dataset.task.name}",
            "counts": {answer: words.count(_as_words([word])) for answer, word in answers.items()},
        }
    return facts


def _training_text(cell: Cell) -> Iterator[str]:
    """Yields the inputs and any answers that are text, as the inputs rarely contain those."""
    for example in cell.dataset.train:
        yield from example.fields.values()
        if isinstance(example.answer, str):
            yield example.answer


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


def _rates(items: Frame, texts: Iterable[str]) -> Frame:
    """Returns how often each text is `predicted`, how often it is `right`, and the `excess`."""
    counts = items[["prediction", "answer"]].apply(lambda column: column.value_counts())
    rates = counts.reindex(list(texts)).fillna(0).set_axis(["predicted", "right"], axis=1)
    return (rates / len(items)).assign(excess=lambda rate: rate.predicted - rate.right)


def _common_token_table(scores: Frame, corpus: str, counts: dict[str, int]) -> Table:
    logs = np.log1p(list(counts.values()))

    def measure(same: Frame) -> dict[str, Value]:
        items = items_of(first(same))
        # Generated predictions need not be among the counted answers.
        counted, said = _rates(items, counts), _rates(items, items.prediction.unique())
        top = said.excess.idxmax()
        return {
            "r, rate": correlation(logs, counted.predicted.to_numpy(), "+z.2f"),
            "r, excess": correlation(logs, counted.excess.to_numpy(), "+z.2f"),
            "most favoured": top,
            "% predicted": percent(said.predicted[top]),
            "% right": percent(said.right[top]),
        }

    note = (
        "Rate is how often an answer is predicted, and excess is that minus how often it is right. "
        f"Each r is Pearson's correlation, over {len(counts)} answers, with the log of their "
        f"counts in {corpus}; it is blank for two answers or constant values. The most favoured "
        "answer has the largest excess."
    )
    return method_table(f"Common tokens: {title(first(scores))}", scores, measure, note)


def _draw_common_tokens(scores: Frame, corpus: str, counts: dict[str, int], axes: Axes) -> None:
    answers, logs = list(counts), np.log10(1 + np.array(list(counts.values())))
    heights = {}
    for method, colour in colours(plotted_methods(scores)).items():
        items = items_of(first(scores[scores.method == method]))
        heights[method] = 100 * _rates(items, answers).predicted.to_numpy()
        axes.scatter(logs, heights[method], 16, colour, label=method, alpha=0.8)
    for index in np.argsort(-heights["none"])[:3]:
        if height := heights["none"][index]:
            at = (logs[index], height)
            axes.annotate(answers[index], at, (4, 2), textcoords="offset points", fontsize=8)
    axes.set_title(title(first(scores)))
    axes.set(xlabel=f"log10(1 + count in {corpus})", ylabel="Predicted (%)")


def _repeats_table(scores: Frame) -> Table:
    task = first(scores)
    shots_by_seed = {cell.info["seed"]: cell.info["demo_answers"] for cell in task.cells}

    def measure(same: Frame) -> dict[str, Value]:
        items = items_of(first(same))
        shown = np.array([shots_by_seed[seed] for seed in items.seed], object)  # [items, shots]
        # A prompt that is too long loses its first shots.
        is_kept = np.arange(task.shots) >= task.shots - items[["shots_kept"]].to_numpy()
        said = is_kept & (shown == items[["prediction"]].to_numpy())
        right = is_kept & (shown == items[["answer"]].to_numpy())
        excess = said.mean(0) - right.mean(0)
        return {
            "predictions": percent(said.any(1).mean()),
            "answers": percent(right.any(1).mean()),
            **{f"shot {n}": points(value) for n, value in enumerate(excess, 1)},
        }

    note = (
        "The % of predictions, and of true answers, that equal the answer of some shot. Each "
        "shot's column shows how many points more often predictions repeat it than true answers do."
    )
    name = f"Repeated answers: {title(task)}, {task.shots}-shot"
    return method_table(name, scores, measure, note)


def _threshold_plot(cell: CellResult, labels: tuple[str, str]) -> Plot:
    """Shows how far the best threshold between two classes is from 0.5 (the paper's figure 5)."""

    def draw(axes: Axes) -> None:
        scores, answers = calib.normalise(cell.logprobs), cell.answers
        jitter = np.random.RandomState(0).uniform(-0.25, 0.25, len(answers))
        shades = np.array(["#cc6677", "#44aa99"])[answers]
        axes.scatter(np.exp(scores[:, 1]), answers + jitter, 9, shades, alpha=0.7, linewidths=0)
        lines = [
            (np.zeros(2), "default", "-"),
            (sweep(scores, answers), "best on these labels", ":"),
        ]
        for offsets, name, style in lines:
            threshold = np.exp(calib.normalise(offsets)[0])
            accuracy = count_right(scores + offsets, answers) / len(answers)
            label = f"{name}: {threshold:.2f}, {accuracy:.0%} right"
            axes.axvline(threshold, color="black", linestyle=style, linewidth=1, label=label)
        axes.set_yticks([0, 1], labels)
        axes.set(xlabel=f"Probability of {labels[1]}", ylabel="Answer", xlim=(0, 1))

    caption = "Each dot is an item, before calibration. The lines are decision thresholds."
    return Plot(f"Threshold: {describe(cell.info)}", caption, [draw], (8, 2.4))


def section(scores: Frame, facts: Facts, compare: Pairs) -> Section:
    result = Section("Majority-label, recency and common-token bias")
    result.tables += patterns.tables(scores, compare)
    for same in map(patterns.in_order, alike_but_for(patterns.patterned(scores), "variant")):
        name = f"{title(first(same), 'variant')}, {first(same).shots}-shot"
        if patterns.is_measurable(same):
            result.tables.append(patterns.effect_table(name, same))
        result.plots.append(patterns.plot(name, same))
    tasks = without_variants(scores[~scores.is_group])
    for same in split(tasks[tasks.shots > 0], "condition"):
        labels, cell = first(same).labels, first(same).cells[0]
        if cell.info["demo_answers"]:  # it is empty if each item has its own shots
            result.tables.append(_repeats_table(same))
        if len(labels) == 2 and not cell.info.get("items_with_unlisted_labels"):
            result.plots.append(_threshold_plot(cell, labels))
    panels = []
    for same in split(tasks[tasks.shots == 0], "condition"):
        task = first(same)
        found = facts.get(f"{task.task} {task.format}", {"counts": {}})
        answers = task.labels or found["counts"]
        if counts := {answer: n for answer, n in found["counts"].items() if answer in answers}:
            result.tables.append(_common_token_table(same, found["corpus"], counts))
            panels.append(partial(_draw_common_tokens, same, found["corpus"], counts))
    if panels:
        caption = "Each dot is an answer. The prompts have no shots."
        result.plots.append(Plot("Common tokens", caption, panels, (5, 3.3), most_columns=2))
    return result


STUDY = Study(
    defaults={
        "task": ("sst2", "dbpedia", "lama/P19", "lama/P20", "lama/P159"),
        "shots": (0, 4),
        "seeds": range(3),
        "limit": 200,
    },
    options=("corpus",),
    needs_shared_answers=True,
    plan=plan,
    section=section,
    targets=lambda scores, compare: measures.targets(patterns.biases(scores), compare),
)
