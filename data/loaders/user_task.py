"""Infers a task from a user's files and flags, or applies them to an existing task."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data import limits
from data.errors import DataError
from data.loaders import columns
from data.loaders.user_data import UserData
from data.schema import labels, templates
from data.schema.task import Task, validate
from data.tables import annotations
from data.tables.reading import file_of
from data.tables.table import DataTable
from data.values import folded, is_blank, is_number, listing

_DEFAULT_SHOT_COUNT = 4
_PUBLISHED_SET_KEYS = ("size", "benchmark", "released", "glm_130b_mix", "fallback", "credit")


def inferred_task(user_data: UserData, labelled_test: bool = True) -> Task:
    """Infers a classification task from the user's files.

    If `labelled_test` is false and there is no `--train`, the classes come from `--labels`.
    """
    source = user_data.train or user_data.test
    if source is None:
        raise DataError("There is nothing to run. Give --task, or your data as --train and --test.")
    in_template = _template_columns(user_data.template)
    wanted = [*(user_data.text_column or in_template), *user_data.label_columns]
    table = user_data.table(source, wanted)
    is_labelled = bool(user_data.train) or labelled_test
    label = None
    if is_labelled and (names := user_data.columns_for(table, user_data.label_columns)):
        (label,) = columns.find_named(table, names, "Correct --label-column")
    given = user_data.columns_for(table, user_data.text_column) or in_template
    text = columns.find_named(table, given, "Correct --text-column or --template")
    if not text:
        text = columns.infer_text(table, columns.label_by_name(table) if label is None else [label])
    if label is None and is_labelled:
        label = columns.infer_label(table, text)
    if label in text:
        raise DataError(f"{table.names[label]!r} cannot be both the text and the label column.")
    if not given and label is None and len(table.names) == 1:
        columns.check_is_named(table, text[0])
    if label is not None:
        table = table.without_rows(annotations.unaccepted_rows(table, label))
    words = _infer_verbalizer(table, label, user_data.labels)
    shot_count = 0 if label is None else _count_labelled(table, text, label)
    if labelled_test and user_data.test in (None, source):
        shot_count -= 1  # one row must remain as a test item
    fields = [re.sub("[{}]", "", folded(table.names[column])) for column in text]
    answer = "label" if label is None else folded(table.names[label])
    if table.is_headerless:  # column numbers would not carry over to the other file
        fields = ["text"] if len(fields) == 1 else fields
        answer = "label"
    content = {
        "name": _name(user_data.test or source),
        "path": file_of(source) or Path.cwd() / "tfds",
        "is_inferred": True,
        "train": source,
        "test": user_data.test or source,
        "answer": answer,
        "classes": list(words),
        "defaults": {"shots": max(min(_DEFAULT_SHOT_COUNT, shot_count), 0)},
        "shots_from": "balanced" if user_data.balanced else "random",
        "probe_replaces": fields if len(fields) > 1 else "input",
        "formats": {"default": _default_format(fields) | {"labels": list(words.values())}},
    }
    return _with_prompt_flags(content, user_data)


def apply_flags(task: Task, user_data: UserData) -> Task:
    if not user_data.flags:
        return task
    if task.glm or task.reader == "bigbench" or (task.documents and user_data.flags != ["--test"]):
        raise DataError(f"{user_data.flags[-1]} does not apply to {task.name}. Leave it out.")
    if (user_data.labels or user_data.balanced) and not task.classes:
        raise DataError(f"{task.name} has no classes. Leave out --labels and --balanced.")
    content = task.model_dump()
    if user_data.train:
        content |= {"train": user_data.train, "shot_pool": None}
    if user_data.test:
        content = {key: value for key, value in content.items() if key not in _PUBLISHED_SET_KEYS}
        content["test"] = user_data.test
        content["description"] = f"The task's prompt, evaluated on {_name(user_data.test)}"
        if task.documents:
            content["documents"]["bytes"] = None
    if user_data.balanced:
        content["shots_from"] = "balanced"
    if user_data.labels:
        content |= _relabelled(task, user_data.labels)
    return _with_prompt_flags(content, user_data)


def _count_labelled(table: DataTable, text: Sequence[int], label: int) -> int:
    rows = (row for row in table.rows if not is_blank(table.text(row[label])))
    return sum(not all(is_blank(row[column]) for column in text) for row in rows)


def _infer_verbalizer(
    table: DataTable, column: int | None, given: Sequence[labels.LabelEntry]
) -> dict[str, tuple[str, ...]]:
    if column is None and not given:
        raise DataError("There are no labels to learn from. Give --train, or --labels.")
    found: Sequence[str] = ()
    if column is not None:
        found = table.class_names.get(table.header[column], ())
        found = found or labels.classes_of(table.texts(column))
        where = f"{table.source}, column {table.names[column]!r}"
        limits.check(where, len(found), limits.CLASSES, "labels", "Check --label-column")
        if not given and len(found) < 2:
            raise DataError(
                f"{where} has {'only the label ' + repr(found[0]) if found else 'no labels'}. "
                "Label some rows of each class, or list the classes with --labels."
            )
        if not given and all(is_number(_word_for(name)) for name in found):
            raise DataError(
                f"{where} holds the numbers {listing(found)}, which mean nothing to a model. "
                f"Give a word for each: --labels '{labels.example_entries(found)}'."
            )
    return labels.verbalizer(found, given) if given else {n: (_word_for(n),) for n in found}


def _word_for(label: str) -> str:
    return label.removeprefix(annotations.FASTTEXT_PREFIX)


def _relabelled(task: Task, given: Sequence[labels.LabelEntry]) -> dict[str, Any]:
    """Applies `--labels`. Entries that match no class or label word replace the classes."""
    classes, task_words = task.classes or (), task.formats["default"].labels or ()
    class_of = labels.Matcher(classes, task_words)
    numbers = [class_of(words[0] if label is None else label) for label, words in given]
    known_as: list[Sequence[str]] = []
    known = [number for number in numbers if number is not None]
    if is_known := len(known) == len(given):
        given = [(classes[n], words) for n, (_, words) in zip(known, given, strict=True)]
        known_as = [task_words[number] for number in known]
    is_foreign = not is_known and all(label for label, _ in given)
    words = labels.verbalizer(() if is_foreign else classes, given)
    formats = {n: f.model_dump() | {"labels": [*words.values()]} for n, f in task.formats.items()}
    return {"classes": list(words), "formats": formats, "known_as": known_as}


def _default_format(fields: Sequence[str]) -> dict[str, Any]:
    """One field is introduced by `Text:`, and several by their names."""
    titles = [name.replace("_", " ").capitalize() for name in fields] if fields[1:] else ["Text"]
    parts = [f"{title}: {{{name}}}" for title, name in zip(titles, fields, strict=True)]
    input = "\n".join(parts).removeprefix(f"{titles[0]}: ")
    return {"input": input, "template": titles[0] + ": {input}\nLabel: {answer}"}


def _with_prompt_flags(content: dict[str, Any], user_data: UserData) -> Task:
    changes = {} if user_data.instruction is None else {"instruction": user_data.instruction}
    if user_data.template is not None:
        changes |= _parse_template(user_data.template)
        if slots := _template_columns(user_data.template):
            content["probe_replaces"] = slots if len(slots) > 1 else "input"
            content["strip"] = [name for name in content.get("strip", ()) if name in slots]
    formats = {name: keys | changes for name, keys in content["formats"].items()}
    return validate(Task, content | {"formats": formats}, listing(user_data.flags))


def _template_columns(template: str | None) -> tuple[str, ...]:
    """The columns that `--template` names before its answer."""
    input = _parse_template(template).get("input", "") if template else ""
    return tuple(dict.fromkeys(templates.fields(input)))


def _parse_template(template: str) -> dict[str, str]:
    """Returns format keys. Columns may replace `{input}`, and `{label}` may replace `{answer}`."""
    try:
        slots = templates.fields(template)
    except ValueError as error:
        raise DataError(f"--template: {error}.") from None
    if len(slots) < 2 or slots[-1] not in {"answer", "label"} - set(slots[:-1]):
        raise DataError(
            "--template needs the text and then the answer, once, as in "
            "'Review: {input}\\nSentiment: {answer}'. Columns may replace {input}."
        )
    question, after = templates.partition(template, slots[-1])
    if slots[:-1] == ["input"]:
        return {"template": question + "{answer}" + after}
    before, input, cue = templates.span(question, folded)
    return {"input": input, "template": f"{before}{{input}}{cue}{{answer}}{after}"}


def _name(source: str) -> str:
    path = file_of(source)
    return source if path is None else path.name.partition(".")[0] or path.name
