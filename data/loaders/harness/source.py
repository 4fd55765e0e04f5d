"""A task as the harness builds it, on the user's rows or on those that it downloads."""

import contextlib
import functools
import json
from typing import Any, NamedTuple

import datasets
import lm_eval.utils
from lm_eval.api.task import ConfigurableTask

from data.errors import DataError
from data.loaders.harness.definitions import Config
from data.loaders.user_data import UserData
from data.tables.reading import format_of
from data.values import Numeral, is_number

Doc = dict[str, Any]
"""The harness's word for a row with all its fields."""

_TRAIN = "--train"

# The harness would compile a template again for every row, which takes longer than scoring it.
lm_eval.utils.env.from_string = functools.cache(lm_eval.utils.env.from_string)
datasets.disable_progress_bars()
datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or even local files are reported to a server


class Row(NamedTuple):
    """What the harness makes of a row."""

    question: str
    """Empty if the choices are contexts."""
    choices: tuple[str, ...]
    right: tuple[int, ...]
    """The indices of the right choices."""
    target: str
    """The text to generate or to score, or that which follows each context."""


class Source(ConfigurableTask):
    """--train and --test replace its splits. It downloads only if another split is needed."""

    def __init__(self, config: Config, user_data: UserData) -> None:
        self._user_data = user_data
        if user_data.train:
            shots = (config.get("fewshot_config") or {}) | {"split": _TRAIN, "samples": None}
            config = config | {"fewshot_config": shots}
        super().__init__(config={k: v for k, v in config.items() if k not in ("tag", "task_list")})

    def download(self, dataset_kwargs: Config | None = None) -> None:
        config, shots, flags = self.config, self.fewshot_cfg, self._user_data
        evaluated = config.test_split or config.validation_split
        usual = config.training_split or config.validation_split or evaluated
        self.shot_split = shots.split or (usual if shots.samples is None else None)
        files = {_TRAIN: flags.train, evaluated: flags.test}
        local = {split: _read(file, flags) for split, file in files.items() if file}
        self.wants_shots = any(flags.shots or [config.num_fewshot])
        self.dataset: dict[str, datasets.Dataset] = {}
        if not flags.test or (self.wants_shots and self.shot_split not in (None, *local)):
            self._download(dataset_kwargs)
        self.dataset = {**self.dataset, **local}

    def _download(self, dataset_kwargs: Config | None) -> None:
        try:
            super().download(dataset_kwargs)
        except OSError as error:
            raise DataError(
                f"Cannot fetch the rows of {self.task_name} from {self.DATASET_PATH}: {error}. "
                "Give local rows with --test, and for shots with --train too."
            ) from error

    def fewshot_docs(self) -> Any:
        return super().fewshot_docs() if self.shot_split in (None, *self.dataset) else []

    def question(self, doc: Doc, templates: Any) -> str:
        """`templates` are the task's `config`, or its `fewshot_cfg`."""
        turns = self.build_qa_turn(
            q=self.doc_to_text(doc, templates.doc_to_text),
            gen_prefix=self.resolve_field(doc, templates.gen_prefix),
            tgt_delim=templates.target_delimiter,
        )
        return "".join(turn.to_text() for turn in turns)

    def row(self, doc: Doc, templates: Any) -> Row:
        """A template writes a missing value as `None`, which in a user's file is a mistake."""
        row, missing = self._row(doc, templates), [key for key in doc if doc[key] is None]
        if self._user_data.files and missing and "None" in repr(row):
            with contextlib.suppress(TypeError, AttributeError, LookupError):  # so it is not text
                if row != self._row(doc | dict.fromkeys(missing, ""), templates):
                    raise ValueError(f"it has no {' or '.join(missing)}")
        return row

    def _row(self, doc: Doc, templates: Any) -> Row:
        choices, target = self._choices(doc, templates), self._target(doc, templates)
        question = "" if self.multiple_input else self.question(doc, templates)
        gold = self.doc_to_text(doc, templates.doc_to_text) if self.multiple_input else target
        golds = gold if isinstance(gold, list) else [gold]
        if self.OUTPUT_TYPE != "multiple_choice":
            first = next(iter(golds), "")
            text = choices[first] if choices and isinstance(first, int) else first
            return Row(question, (), (), str(text))
        right = [choices.index(each) if each in choices else each for each in golds]
        if not (right and all(each in range(len(choices)) for each in right)):
            raise ValueError(f"the answer {gold!r} is none of its {len(choices)} choices")
        return Row(question, tuple(choices), tuple(map(int, right)), str(target))

    def shot(self, doc: Doc) -> tuple[str, str, str]:
        """A shot as the harness writes it: the text before the answer, the answer, and the rest."""
        templates = self.fewshot_cfg
        text, choices = self.doc_to_text(doc, templates.doc_to_text), self._choices(doc, templates)
        target = self._target(doc, templates)
        asked, *answered = self.build_qa_turn(
            q=choices[text] if self.multiple_input else text,
            c=None if self.multiple_input else choices,
            a=target[0] if isinstance(target, list) else target,
            gen_prefix=self.resolve_field(doc, templates.gen_prefix),
            tgt_delim=templates.target_delimiter,
            few_delim=templates.fewshot_delimiter,
        )
        answer, whole = "".join(t.content for t in answered), "".join(t.to_text() for t in answered)
        return asked.to_text(), answer, whole.removeprefix(answer)

    def _choices(self, doc: Doc, templates: Any) -> list[str]:
        return self.doc_to_choice(doc, templates.doc_to_choice) if templates.doc_to_choice else []

    def _target(self, doc: Doc, templates: Any) -> Any:
        return self.doc_to_target(doc, templates.doc_to_target)


def _read(file: str, user_data: UserData) -> datasets.Dataset:
    """Unlike tare's own tasks, the harness's tell numbers from text."""
    table, columns = user_data.table(file, ()), {}
    for name, cells in zip(table.names, zip(*table.rows, strict=True), strict=True):
        holds_numbers = format_of(file) == "csv" and all(is_number(str(cell)) for cell in cells)
        columns[name] = [_typed(Numeral(cell) if holds_numbers else cell) for cell in cells]
        if len({isinstance(cell, str) for cell in columns[name] if cell is not None}) > 1:
            raise DataError(f"{file}: {name!r} is text in only some rows. Write them all alike.")
    return datasets.Dataset.from_dict(columns)


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_typed(each) for each in value]
    return json.loads(value.removeprefix("+")) if isinstance(value, Numeral) else value
