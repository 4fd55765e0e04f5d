"""Makes data sets of lists of text, by the same rules as for a user's files."""

import dataclasses
import json
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from data.errors import DataError
from data.loaders.loading import load_for_prediction
from data.loaders.user_data import UserDataFlags, user_data_from_flags
from data.schema.dataset import Dataset, Example, check_encodable, digest_of
from data.schema.task import Task
from data.values import is_blank, is_number, listing, tidy

Label = str | int | float | bool
_log = logging.getLogger("tare")


def labelled_dataset(
    texts: Iterable[str],
    labels: Iterable[Any],
    flags: UserDataFlags,
    task: str | os.PathLike[str] | None = None,
    format: str | None = None,
) -> tuple[Dataset, list[Label]]:
    """Returns a data set whose test rows copy its training rows, and each class's given label."""
    strings, values = _strings(texts), _labels(labels)
    if len(strings) != len(values):
        raise DataError(f"There are {len(strings)} texts but {len(values)} labels. Give one each.")
    names = sorted(set(map(str, values)))
    if not flags.get("labels") and task is None:
        if len(names) < 2:
            raise DataError("The labels show fewer than two classes. Give texts of each class.")
        if all(map(is_number, names)):
            _log.warning(
                "The labels %s mean little to a model. Name them in `labels`.", listing(names)
            )
            flags = flags | {"labels": {name: name for name in names}}
    with tempfile.TemporaryDirectory(prefix="tare-") as folder:
        path = Path(folder, "texts.jsonl")
        rows = ({"text": text, "label": str(v)} for text, v in zip(strings, values, strict=True))
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        flags = flags | {"train": path, "text_column": "text", "label_column": "label"}
        try:
            dataset, _, spellings, _ = load_for_prediction(
                task, format, None, user_data_from_flags(flags)
            )
        except DataError as error:
            raise DataError(str(error).replace(str(path), "The labelled texts")) from None
    given: dict[int | str, Label] = {}
    for example in dataset.train:
        if (first := given.setdefault(example.answer, values[example.line - 1])) != values[
            example.line - 1
        ]:
            raise DataError(
                f"The labels {first!r} and {values[example.line - 1]!r} name the same class. Spell "
                "them alike."
            )
    named = flags.get("labels")
    keys = {str(key): key for key in named} if isinstance(named, Mapping) else {}
    classes = [given.get(number, keys.get(text, text)) for number, text in enumerate(spellings)]
    return dataclasses.replace(dataset, test=list(dataset.train)), classes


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
