"""Makes a task of a user's files and flags, or lays those over a task that exists."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data import limits
from data.errors import DataError
from data.loaders import columns
from data.loaders.user_data import UserData, file_of
from data.schema import labels, templates
from data.schema.task import Task, validate
from data.tables.table import DataTable
from data.values import folded, is_blank, is_number, listing

_USUAL_SHOTS = 4
_PUBLISHED = ("size", "benchmark", "released", "glm_130b_mix", "fallback", "credit")


def inferred_task(own: UserData, labelled_test: bool = True) -> Task:
    """Only for predictions may there be no labelled file: `--labels` then names the classes."""
    source = own.train or own.test
    if source is None:
        raise DataError("There is nothing to run. Give --task, or your own --train and --test.")
    wanted = [*(own.text_column or _slots(own.template)), *filter(None, [own.label_column])]
    table = own.table(source, wanted)
    label = None
    is_labelled = bool(own.train) or labelled_test
    if own.label_column and is_labelled and own.meant_for(table, [own.label_column]):
        label = columns.named(table, own.label_column, "Correct --label-column")
    given = own.meant_for(table, own.text_column) or _slots(own.template)
    text = [columns.named(table, name, "Correct --text-column or --template") for name in given]
    text = text or columns.infer_text(
        table, columns.label_by_name(table) if label is None else [label]
    )
    if label is None and is_labelled:
        label = columns.infer_label(table, text)
    if label in text:
        raise DataError(f"{table.names[label]!r} cannot be both the text and the label column.")
    if not given and label is None and len(table.names) == 1:
        columns.check_is_named(table, text[0])
    words = _words(table, label, own.labels)
    usable = sum(
        not is_blank(table.text(row[label])) and not all(is_blank(row[place]) for place in text)
        for row in table.rows
        if label is not None
    ) - (labelled_test and own.test in (None, source))
    fields = [re.sub("[{}]", "", folded(table.names[place])) for place in text]
    answer = "label" if label is None else folded(table.names[label])
    if table.is_headerless:  # a column's number says nothing of the other file
        fields = ["text"] if len(fields) == 1 else fields
        answer = "label"
    content = {
        "name": _name(own.test or source),
        "path": file_of(source) or Path.cwd() / "tfds",
        "is_inferred": True,
        "train": source,
        "test": own.test or source,
        "answer": answer,
        "classes": list(words),
        "defaults": {"shots": max(min(_USUAL_SHOTS, usable), 0)},
        "shots_from": "balanced" if own.balanced else "random",
        "probe_replaces": fields if len(fields) > 1 else "input",
        "formats": {"default": _usual_format(fields) | {"labels": list(words.values())}},
    }
    return _reworded(content, own)


def overlaid_task(task: Task, own: UserData) -> Task:
    if not own.flags:
        return task
    if task.glm or task.reader == "bigbench" or (task.documents and own.flags != ["--test"]):
        raise DataError(f"{own.flags[-1]} does not apply to {task.name}. Leave it out.")
    if (own.labels or own.balanced) and not task.classes:
        raise DataError(f"{task.name} has no classes. Leave out --labels and --balanced.")
    content = task.model_dump()
    if own.train:
        content |= {"train": own.train, "shot_pool": None}
    if own.test:
        content = {key: value for key, value in content.items() if key not in _PUBLISHED}
        content |= {"test": own.test, "description": f"Its prompt, on {_name(own.test)}"}
        if task.documents:
            content["documents"]["bytes"] = None
    if own.balanced:
        content["shots_from"] = "balanced"
    if own.labels:
        content |= _relabelled(task, own.labels)
    return _reworded(content, own)


def _words(
    table: DataTable, column: int | None, given: Sequence[labels.Wording]
) -> dict[str, tuple[str, ...]]:
    if column is None and not given:
        raise DataError("There are no labels to learn from. Give --train, or --labels.")
    found: Sequence[str] = ()
    if column is not None:
        found = table.class_names.get(table.header[column], ())
        found = found or labels.classes_of(table.texts(column))
        place = f"{table.source}, column {table.names[column]!r}"
        limits.check(place, len(found), limits.CLASSES, "labels", "Check --label-column")
        if not given and len(found) < 2:
            raise DataError(
                f"{place} has {'only the label ' + repr(found[0]) if found else 'no labels'}. "
                "Label some rows of each class, or list the classes with --labels."
            )
        if not given and all(map(is_number, found)):
            raise DataError(
                f"{place} holds the numbers {listing(found)}, which mean nothing to a model. "
                f"Give a word for each: --labels '{labels.example_wording(found)}'."
            )
    return labels.worded(found, given) if given else {name: (name,) for name in found}


def _relabelled(task: Task, given: Sequence[labels.Wording]) -> dict[str, Any]:
    """A label may be named by the task's word for it. Unknown ones replace the task's classes."""
    classes, usual = task.classes or (), task.formats["default"].labels or ()
    class_of = labels.Matcher(classes, usual)
    numbers = [class_of(words[0] if label is None else label) for label, words in given]
    known_as: list[Sequence[str]] = []
    if known := [number for number in numbers if number is not None] * (None not in numbers):
        given = [(classes[n], words) for n, (_, words) in zip(known, given, strict=True)]
        known_as = [usual[number] for number in known]
    is_foreign = not known and all(label for label, _ in given)
    words = labels.worded(() if is_foreign else classes, given)
    formats = {n: f.model_dump() | {"labels": [*words.values()]} for n, f in task.formats.items()}
    return {"classes": list(words), "formats": formats, "known_as": known_as}


def _usual_format(fields: Sequence[str]) -> dict[str, Any]:
    if len(fields) == 1:
        return {"input": f"{{{fields[0]}}}", "template": "Text: {input}\nLabel: {answer}"}
    first, *others = (f"{name.replace('_', ' ').capitalize()}: " for name in fields)
    parts = [f"\n{title}{{{name}}}" for title, name in zip(others, fields[1:], strict=True)]
    return {
        "input": f"{{{fields[0]}}}" + "".join(parts),
        "template": first + "{input}\nLabel: {answer}",
    }


def _reworded(content: dict[str, Any], own: UserData) -> Task:
    changes: dict[str, Any] = {} if own.instruction is None else {"instruction": own.instruction}
    if own.template is not None:
        changes |= _format_of(own.template)
        if slots := _slots(own.template):
            content["probe_replaces"] = slots if len(slots) > 1 else "input"
            content["strip"] = [name for name in content.get("strip", ()) if name in slots]
    formats = {name: keys | changes for name, keys in content["formats"].items()}
    return validate(content | {"formats": formats}, listing(own.flags))


def _slots(template: str | None) -> tuple[str, ...]:
    """The columns that `--template` names before its answer."""
    input = _format_of(template).get("input", "") if template else ""
    return tuple(dict.fromkeys(templates.fields(input)))


def _format_of(template: str) -> dict[str, str]:
    """Columns may stand in the place of `{input}`, and `{label}` in that of `{answer}`."""
    try:
        slots = templates.fields(template)
    except ValueError as error:
        raise DataError(f"--template: {error}.") from None
    if len(slots) < 2 or slots[-1] not in {"answer", "label"} - set(slots[:-1]):
        raise DataError(
            "--template needs the text and then the answer, once, as in "
            "'Review: {input}\\nSentiment: {answer}'. Columns may stand for {input}."
        )
    question, after = templates.partition(template, slots[-1])
    if slots[:-1] == ["input"]:
        return {"template": question + "{answer}" + after}
    before, input, cue = templates.span(question, folded)
    return {"input": input, "template": f"{before}{{input}}{cue}{{answer}}{after}"}


def _name(source: str) -> str:
    path = file_of(source)
    return source if path is None else path.name.partition(".")[0] or path.name
