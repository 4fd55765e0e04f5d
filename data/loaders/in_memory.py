"""Makes data sets of lists of text, by the same rules as for a user's files."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from data.errors import DataError
from data.loaders.loading import load_for_prediction
from data.loaders.user_data import Labels, label_entries, user_data_from_flags
from data.schema.dataset import Dataset, Example, check_encodable, digest_of
from data.schema.task import Task
from data.tables.table import build_table
from data.values import is_blank, is_number, listing, tidy

Label = str | int | float | bool

_SOURCE = "the labelled texts"


def labelled_dataset(
    texts: Iterable[str],
    labels: Iterable[Any],
    flags: Mapping[str, Any],
    task: str | os.PathLike[str] | None = None,
    format: str | None = None,
) -> tuple[Dataset, list[Label]]:
    """Returns a data set whose test rows copy its training rows, and each class's given label."""
    strings, values = _strings(texts), _labels(labels)
    if len(strings) != len(values):
        raise DataError(f"There are {len(strings)} texts but {len(values)} labels. Give one each.")
    if not values:
        raise DataError("There are no labelled texts. Give some of each class.")
    if not flags.get("labels") and task is None and len(set(map(str, values))) < 2:
        raise DataError("The labels show fewer than two classes. Give texts of each class.")
    words = flags.get("labels")
    if all(is_number(str(value)) for value in values):
        words = _words_for_numbers(values, words, task)
    rows = enumerate(zip(strings, map(str, values), strict=True), start=1)
    user_data = dataclasses.replace(
        user_data_from_flags({**flags, "labels": words}),
        train=_SOURCE,
        in_memory=build_table(_SOURCE, ["text", "label"], rows, "row"),
        text_column=("text",),
        label_column="label",
    )
    dataset, _, spellings, _ = load_for_prediction(task, format, None, user_data)
    given: dict[int | str, Label] = {}
    for example in dataset.train:
        value = values[example.line - 1]
        if (first := given.setdefault(example.answer, value)) != value:
            raise DataError(
                f"The labels {first!r} and {value!r} name the same class. Spell them alike."
            )
    classes = [
        given[number] if number in given else _typed_like(values[0], text)
        for number, text in enumerate(spellings)
    ]
    return dataclasses.replace(dataset, test=list(dataset.train)), classes


def _words_for_numbers(
    values: Sequence[Label], labels: Labels | None, task: str | os.PathLike[str] | None
) -> Labels | None:
    """Some of scikit-learn's tools replace each label by its rank among the sorted labels.

    Nothing shows whether they have, so `labels` must mean the same either way.
    """
    recoding = (
        "cross_val_predict and VotingClassifier replace the labels by their places in sorted order."
    )
    numbers, entries = sorted(set(values), key=float), label_entries(labels or ())
    if not entries and task is None:
        example = dict.fromkeys(numbers[:2], "WORD")
        raise DataError(
            f"The labels {listing(numbers)} mean nothing to a model. Give a word for each, as in "
            f"labels={example}. {recoding} With them, list the words in that order."
        )
    names = [words[0] if name is None else name for name, words in entries]
    may_be_ranks = all(type(n) is int for n in numbers) and numbers == [*range(len(numbers))]
    if not may_be_ranks or not entries:
        return labels
    ranked = sorted(names, key=float if all(map(is_number, names)) else str)
    is_listed, is_named = all(name is None for name, _ in entries), {*map(str, numbers)} <= {*names}
    if is_named and ranked[: len(numbers)] == [*map(str, numbers)]:
        return labels
    if is_named or (is_listed and names != ranked):
        raise DataError(
            f"It is unclear what the label 0 stands for, since {recoding} With those tools, give "
            f"labels={ranked}, in sorted order, and rows of every class. If your own labels are "
            "0, 1 and so on, give `labels` as a mapping from each of them to its word."
        )
    if len(numbers) != len(entries):
        return labels
    return {ranked.index(name): words for name, (_, words) in zip(names, entries, strict=True)}


def _typed_like(example: Label, name: str) -> Label:
    """A class without rows is known only by its name, which `labels` or the task gave as text."""
    if isinstance(example, str):
        return name
    if isinstance(example, bool) and name in ("True", "False"):
        return name == "True"
    if isinstance(example, bool) or not is_number(name):
        raise DataError(f"The class {name!r} is unlike the label {example!r}. Correct `labels`.")
    return float(name) if "." in name else type(example)(name)


def unlabelled_dataset(task: Task, texts: Iterable[str], shots: list[Example]) -> Dataset:
    """Unlike an empty cell of a file, an empty text is an item like any other."""
    column, *others = task.columns
    if others:
        raise DataError(f"The prompt takes the columns {listing(task.columns)}. Use `predict`.")
    strings = _strings(texts)
    tidied = strings if task.keeps_spaces else [str(tidy(text)) for text in strings]
    stripped = [text.strip() if column in task.strip else text for text in tidied]
    items = [Example({column: text}, "") for text in stripped]
    return Dataset(task, shots, items, digest_of(shots, items))


def _strings(texts: Iterable[str]) -> list[str]:
    strings = _flat(texts, "texts")
    for index, text in enumerate(strings):
        if not isinstance(text, str):
            raise DataError(f"texts[{index}] is {text!r:.60}, which is not a string. Correct it.")
        check_encodable([text], f"texts[{index}]")
    return list(map(str, strings))


def _labels(labels: Iterable[Any]) -> list[Label]:
    values = [v.item() if isinstance(v, np.generic) else v for v in _flat(labels, "labels")]
    for index, value in enumerate(values):
        if not isinstance(value, Label) or value != value or is_blank(str(value)):
            raise DataError(
                f"labels[{index}] is {value!r:.60}. Give every text a string or number."
            )
    return values


def _flat(values: Iterable[Any], name: str) -> list[Any]:
    """A table of one column counts as a list, since scikit-learn's transformers return those."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise DataError(f"{name} must be a list; put brackets around a single one.")
    if getattr(values, "ndim", 1) == 1:
        return list(values)
    if (array := np.asarray(values, object)).shape[1:] != (1,):
        raise DataError(f"{name} must have one column, not the shape {array.shape}. Select one.")
    return list(array[:, 0])
