"""Makes a data set whose prompts are, character for character, those of a harness task."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from lm_eval.models.utils import normalize_gen_kwargs

from data.errors import DataError
from data.loaders.harness.definitions import Config, Definition
from data.loaders.harness.grading import HarnessGrader
from data.loaders.harness.outline import Outline, outline_of
from data.loaders.harness.refusals import METHOD_OF_METRIC, mean_metrics, refusal
from data.loaders.harness.source import Doc, Row, Source, reproducibly
from data.loaders.user_data import UserData
from data.prompting.prompts import Prompter
from data.schema.dataset import Dataset, Example, digest_of
from data.schema.task import HARNESS_PREFIX, Task, validate
from data.schema.templates import literal

T = TypeVar("T")
FIELDS_NEEDED = (
    'the fields of the task\'s own data set, with their types (a CSV file cannot tell "1" from 1)'
)


@reproducibly()
def convert(definition: Definition, group_size: int, user_data: UserData) -> Dataset:
    config = definition.config()
    source = Source(config, user_data)
    docs = list(source.task_docs)
    items = _each(docs, "test", lambda doc: source.row(doc, source.config))
    shot_docs, shots, as_shots = _shots(source, source.wants_shots or bool(user_data.train))
    make = _contexts if source.multiple_input else _questions
    keys, format, examples = make(source, items, shots)
    test, shares_rows = examples[: len(items)], shot_docs == docs
    train = test if shares_rows else examples[len(items) :]

    grader = HarnessGrader(source, config, docs, items[0].target) if "generation" in keys else None
    shots_from = "others" if shares_rows else "random"
    keys |= {
        "name": HARNESS_PREFIX + source.task_name,
        "description": f"The task {source.task_name} of lm-evaluation-harness",
        "path": definition.path,
        "train": user_data.train,
        "test": user_data.test,
        "benchmark": definition.group is not None,  # for the table of its members
        "group": definition.group,
        "group_size": group_size,
        "average": definition.average,
        "shots_from": "first" if source.fewshot_cfg.sampler == "first_n" else shots_from,
        "defaults": {"shots": source.config.num_fewshot or 0, "seeds": 0},
        "formats": {"default": format | _around_examples(source, docs)},
        "harness": _rules(source, config, grader),
    }
    task = validate(Task, keys, definition.path, "Correct the task or its rows")
    # A shot keeps the harness's own text only where the format would write it differently.
    prompter = Prompter(Dataset(task, train, test, ""))
    for row, written in enumerate(as_shots):
        usual = "".join(text for text, _ in prompter.shot_pieces(prompter.shot(train[row])))
        if usual != "".join(written):
            train[row] = dataclasses.replace(train[row], as_shot=written)
    return Dataset(task, train, test, digest_of(train, test), grader=grader)


def _shots(
    source: Source, are_needed: bool
) -> tuple[list[Doc], list[Row], list[tuple[str, str, str]]]:
    """The training rows: as they are, as items, and as shots."""
    docs = list(source.sampler.df)
    # Fixed shots need not have the fields that an item's templates use.
    templates = source.config if source.shot_split else source.fewshot_cfg
    try:
        rows = _each(docs, "training", lambda doc: source.row(doc, templates))
        return docs, rows, _each(docs, "training", source.shot)
    except DataError:
        if are_needed:
            raise
        return [], [], []  # some tasks, such as those with no gold text, run only without shots


def _each(docs: Sequence[Doc], split: str, function: Callable[[Doc], T]) -> list[T]:
    results = []
    for number, doc in enumerate(docs):
        try:
            results.append(function(doc))
        except Exception as error:
            raise DataError(
                f"The harness cannot use {split} row {number} (from 0): {error}. Correct the row, "
                f"which needs {FIELDS_NEEDED}."
            ) from error
    return results


def _questions(
    source: Source, items: list[Row], shots: list[Row]
) -> tuple[Config, Config, list[Example]]:
    """Returns the keys of the task and of its format, and the items followed by the shots."""
    config, rows, kind = source.config, items + shots, source.OUTPUT_TYPE
    questions = [row.question for row in items]
    outline = outline_of(questions, source.task_docs[0], lambda doc: source.question(doc, config))
    gap = "" if kind == "loglikelihood" else config.target_delimiter
    if kind == "generate_until":  # the prompt must end just as the question does
        gap = "" if gap.strip(" ") else gap
        if outline.cue.endswith(" "):
            *between, closing = outline.between
            outline = Outline(outline.opening, (*between, closing + outline.cue))
    keys: Config = {"probe_replaces": outline.columns}
    template = f"{literal(outline.opening)}{{input}}{literal(outline.cue)}{gap}{{answer}}"
    format: Config = {"input": outline.input, "template": template}
    if kind == "generate_until":
        settings = normalize_gen_kwargs(config.generation_kwargs)
        most, stops = settings["max_gen_toks"], [stop for stop in settings["until"] if stop]
        keys["generation"] = {"max_tokens": most, "extract": "all", "until": stops}
    elif kind == "loglikelihood":
        keys["greedy_match"] = True
    elif _are_classes(rows, is_list=isinstance(config.doc_to_choice, list | dict)):
        labels = rows[0].choices
        keys |= {"classes": labels, "lettered": outline.lettered(labels)}
        format["labels"] = labels
    else:
        keys["options"] = "choices"

    def example(row: Row) -> Example:
        blank = dict.fromkeys(outline.columns, "")
        fields = outline.fields(row.question) or blank | {outline.columns[0]: row.question}
        if "options" in keys:
            return _with_options(fields, row.choices, row.right)
        return Example(fields, row.right[0] if "classes" in keys else row.target)

    return keys, format, list(map(example, rows))


def _contexts(
    source: Source, items: list[Row], shots: list[Row]
) -> tuple[Config, Config, list[Example]]:
    """Like `_questions`. The words with which all of a row's contexts start are its input."""
    if source.config.gen_prefix:
        raise refusal(source.task_name, "its choices are contexts, and it has a gen_prefix")
    rows, examples = items + shots, []
    starts = [_common_words(row.choices) for row in rows]
    gap = " " if all(starts) else ""
    for row, start in zip(rows, starts, strict=True):
        after = source.config.target_delimiter + row.target
        options = tuple(context.removeprefix(start) for context in row.choices)
        fields = {"text": start.removesuffix(gap), "after": after}
        examples.append(_with_options(fields, options, row.right))
    keys = {"options": "choices", "shared_continuation": True}
    return keys, {"template": f"{{input}}{gap}{{answer}}{{after}}"}, examples


def _common_words(texts: Sequence[str]) -> str:
    """The words with which all the texts start, each with the space after it."""
    by_position = zip(*(text.split(" ")[:-1] for text in texts), strict=False)
    shared = itertools.takewhile(lambda words: len(set(words)) == 1, by_position)
    return "".join(f"{words[0]} " for words in shared)


def _with_options(
    fields: dict[str, str], options: tuple[str, ...], right: Sequence[int]
) -> Example:
    credits = tuple(float(option in right) for option in range(len(options)))
    return Example(fields, right[0], options, credits)


def _are_classes(rows: Sequence[Row], is_list: bool) -> bool:
    """Whether every row has the same choices, which make usable labels, and one right answer."""
    labels = rows[0].choices
    are_usable = len(set(labels)) == len(labels) > 1 and all(map(str.strip, labels))
    are_shared = all(row.choices == labels and len(row.right) == 1 for row in rows)
    return are_usable and are_shared and (is_list or len(rows) > 1)


def _around_examples(source: Source, docs: Sequence[Doc]) -> Config:
    description, *others = {source.resolve_field(d, source.config.description) or "" for d in docs}
    if others:
        raise refusal(source.task_name, "its description differs between rows")
    separator = source.fewshot_cfg.fewshot_delimiter
    return {"instruction": description, "after_instruction": "", "separator": separator}


def _rules(source: Source, config: Config, grader: HarnessGrader | None) -> Config:
    if grader:
        return {"metrics": {"none": grader.accuracy_name}, "grading": grader.digest()}
    is_ranked = source.OUTPUT_TYPE == "multiple_choice" and not source.multiple_input
    names = {"acc", "acc_norm"} if is_ranked else {"acc"}
    if not (found := sorted(names.intersection(mean_metrics(config)))):
        raise refusal(source.task_name, "it does not report acc")
    return {"metrics": {METHOD_OF_METRIC[name]: name for name in found}}
