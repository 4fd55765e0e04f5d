"""Loads BIG-bench's JSON tasks, by the rules of its `bigbench/api/json_task.py`."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, FiniteFloat

from data.errors import DataError
from data.files import sources
from data.files.json_files import read_document
from data.files.sources import DataDir
from data.loaders.locating import locate_files
from data.prompting.answers import FIRST_CLAUSE
from data.schema import templates
from data.schema.dataset import Dataset, Example, check_encodable, digest_of, fewer_than_published
from data.schema.task import Task, validate
from data.schema.task_parts import Words

_CHOICE = "multiple_choice_grade"
_MATCHES = {
    "exact_str_match": "exact",
    "case_insensitive_str_match": "caseless",
    "rouge": "rouge-l",
    "rougeLsum": "rouge-l",
}
_ORDER_SEED = 42
_MAX_TOKENS = 128  # GLM-130B's value, since BIG-bench leaves it to the model


class _ExampleJson(BaseModel, coerce_numbers_to_str=True):
    input: str
    target: Words | None = None
    target_scores: dict[str, FiniteFloat] = {}


class _TaskJson(BaseModel):
    """The contents of a `task.json`. A subtask inherits nothing from its parent."""

    description: str = ""
    preferred_score: str
    task_prefix: str = ""
    example_input_prefix: str = "\nQ: "
    example_output_prefix: str = "\nA: "
    choice_prefix: str = "\n  choice: "
    # BIG-bench uses truthiness, so logic_grid_puzzle's string "false" counts as true.
    append_choices_to_input: Annotated[bool, BeforeValidator(bool)] = True
    few_shot_example_separator: str = "\n"
    stop_string: str | None = None
    output_regex: str | None = None
    examples: list[_ExampleJson]


def load(task: Task, data_dir: DataDir) -> list[Dataset]:
    """Returns a data set for the task, or one for each of its subtasks."""
    name, located = str(task.test), locate_files(task, data_dir).test[0]
    above = task.name.rpartition("/")[0]
    parent = above if above == f"{task.group}/{task.category}" else task.name
    path, folder = Path(located), sources.data_folder(data_dir)
    if folder and not (task.path.parent / name).is_file():  # a bucket's subtasks must be copied too
        path = sources.local_path((folder / name).parent) / path.name
    files = _find_subtasks(path, parent)
    shortfall = fewer_than_published(sum(len(c["examples"]) for _, c in files.values()), task.size)
    if shortfall and len(files) > 1:  # the published sizes are those of whole tasks
        shortfall = f"over all subtasks, {shortfall}"
    chosen = files if task.name == parent else {n: f for n, f in files.items() if n == task.name}
    if not chosen:
        raise DataError(f"Unknown task {task.name!r}; choose from {', '.join(files)}.")
    grouping = {
        "group": task.group or task.name,
        "category": parent.rpartition("/")[2],
        "category_size": len(files),
    }
    return [
        _dataset(task.model_copy(update=grouping | {"name": name}), *file, shortfall)
        for name, file in chosen.items()
    ]


def _find_subtasks(path: Path, name: str) -> dict[str, tuple[Path, dict[str, Any]]]:
    content = read_document(path)
    if isinstance(content, dict) and isinstance(content.get("examples"), list):
        return {name: (path, content)}
    below = sorted(path.parent.glob("*/task.json"))
    if not below:
        raise DataError(
            f"{path} has no list of examples, and no subtask has a folder beside it. "
            "Give a task in BIG-bench's JSON format."
        )
    subtasks = (_find_subtasks(file, f"{name}/{file.parent.name}") for file in below)
    return {name: file for found in subtasks for name, file in found.items()}


def _dataset(task: Task, path: Path, content: dict[str, Any], shortfall: str) -> Dataset:
    distinct = list({json.dumps(example): example for example in content["examples"]}.values())
    file = validate(_TaskJson, content | {"examples": distinct}, path, "Correct the file")
    if file.preferred_score not in (_CHOICE, *_MATCHES):
        raise DataError(
            f"{path} prefers the metric {file.preferred_score!r}, but tare has only "
            f"{', '.join([_CHOICE, *_MATCHES])}. Set preferred_score to one of them."
        )
    examples = [_example(file, e, f"{path}, example {n}") for n, e in enumerate(file.examples, 1)]
    if not examples:
        raise DataError(f"{path} has no examples. Check the file.")
    classes = _shared_options(examples)
    if classes:
        examples = [
            Example(e.fields, classes.index(e.options[int(e.answer)]), accepted=e.accepted)
            for e in examples
        ]
    keys = task.model_dump() | _kind(file, classes)
    keys |= {"description": file.description, "metric": file.preferred_score}
    task = validate(Task, keys | {"formats": {"default": _format(file, classes)}}, path)
    repeats = len(content["examples"]) - len(distinct)
    notes = (f"As in BIG-bench, repeated examples are left out: {repeats}.",) if repeats else ()
    return Dataset(task, examples, examples, digest_of(examples), shortfall, notes)


def _example(file: _TaskJson, example: _ExampleJson, where: str) -> Example:
    scores, targets = example.target_scores, example.target or ()
    check_encodable([example.input, *scores, *targets], where)
    choices = ""
    if scores and file.append_choices_to_input:
        order = np.random.RandomState(_ORDER_SEED).permutation(len(scores))
        choices = "".join(file.choice_prefix + sorted(scores)[number] for number in order)
    fields = {"text": example.input, "choices": choices}
    if file.preferred_score != _CHOICE:
        if not targets:
            raise DataError(f"{where} has no target. Give one, or remove the example.")
        return Example(fields, targets[0], accepted=targets)
    if not all(scores) or not 0 <= min(scores.values(), default=1) < 1 >= max(scores.values()):
        raise DataError(
            f"{where}: target_scores needs non-empty choices and scores from 0 to 1, and at least "
            "one score must be below 1."
        )
    credits = tuple(scores.values())
    return Example(fields, credits.index(max(credits)), tuple(scores), credits, accepted=targets)


def _shared_options(examples: list[Example]) -> tuple[str, ...]:
    """The options, if they can be classes: all examples share them, and exactly one is correct."""
    options = examples[0].options
    one_right = [*[0.0] * (len(options) - 1), 1.0]
    same = all(set(e.options) == set(options) and sorted(e.credits) == one_right for e in examples)
    return options if same and all(text.strip() for text in options) else ()


def _kind(file: _TaskJson, classes: tuple[str, ...]) -> dict[str, Any]:
    if file.preferred_score == _CHOICE:
        return {"classes": classes} if classes else {"options": "target_scores"}
    is_plain = file.output_regex is None and file.stop_string is None
    generation = {
        "max_tokens": _MAX_TOKENS,
        "extract": "all",
        "stop": file.stop_string or "",
        "pattern": FIRST_CLAUSE if is_plain else file.output_regex or "",
        "match": _MATCHES[file.preferred_score],
    }
    return {"generation": generation}


def _format(file: _TaskJson, classes: tuple[str, ...]) -> dict[str, Any]:
    """Builds the format. Choices shared by all examples go in the template, so probes show them."""
    before, after = map(templates.literal, (file.example_input_prefix, file.example_output_prefix))
    return {
        "instruction": file.task_prefix,
        "after_instruction": "",
        "input": "{text}" if classes else "{text}{choices}",
        "template": before + ("{input}{choices}" if classes else "{input}") + after + "{answer}",
        "separator": file.few_shot_example_separator,
        "labels": classes or None,
    }
