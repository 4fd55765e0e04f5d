"""A task as the harness builds it, on the user's rows or on those that it downloads."""

import contextlib
import functools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import datasets
import jinja2.meta
import lm_eval.utils
import numpy as np
from lm_eval.api.task import ConfigurableTask
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED

from data.errors import DataError
from data.loaders.harness.definitions import Config
from data.loaders.harness.local_rows import read_rows
from data.loaders.user_data import UserData

Doc = dict[str, Any]
"""The harness's word for a row with all its fields."""

_TRAIN = "--train"
"""The name of the split that holds that file's rows."""
_LISTING_KEYS = ("tag", "group", "task_list")

# The harness would compile a template again for every row, which takes longer than scoring it.
lm_eval.utils.env.from_string = functools.cache(lm_eval.utils.env.from_string)
datasets.disable_progress_bars()
datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or even local files are reported to a server


@contextlib.contextmanager
def reproducibly() -> Iterator[None]:
    """Makes what a task's Python gives depend only on its present code and its rows.

    Some tasks, such as GPQA, shuffle their choices, so the generators get the harness's seeds. The
    cache of `Dataset.map` is turned off, because it overlooks edits to a function.
    """
    state, numpy_state = random.getstate(), np.random.get_state()
    was_caching = datasets.is_caching_enabled()
    random.seed(DEFAULT_RANDOM_SEED)
    np.random.seed(DEFAULT_OTHER_SEED)
    datasets.disable_caching()
    try:
        yield
    finally:
        random.setstate(state)
        np.random.set_state(numpy_state)
        if was_caching:
            datasets.enable_caching()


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
        super().__init__(config={k: v for k, v in config.items() if k not in _LISTING_KEYS})

    def download(self, dataset_kwargs: Config | None = None) -> None:
        """The harness calls this while it builds the task."""
        config, shots, flags = self.config, self.fewshot_cfg, self._user_data
        evaluated = config.test_split or config.validation_split
        usual = config.training_split or config.validation_split or evaluated
        self.shot_split = shots.split or (usual if shots.samples is None else None)
        fields = _fields_in(config.doc_to_text, config.doc_to_choice, config.doc_to_target)
        files = {_TRAIN: flags.train, evaluated: flags.test}
        local = {split: read_rows(file, fields, flags) for split, file in files.items() if file}
        is_one_file = bool(flags.train) and flags.train == flags.test
        self._shots_are_items = is_one_file or self.shot_split == evaluated
        self.wants_shots = any(flags.shots or [config.num_fewshot])
        self.dataset: dict[str, datasets.Dataset] = {}
        lacks_shots = self.wants_shots and self.shot_split not in (None, *local)
        if lacks_shots or not flags.test:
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

    @functools.cached_property
    def eval_docs(self) -> Any:
        return super().eval_docs

    def fewshot_docs(self) -> Any:
        """`process_docs` may shuffle choices, so items come first and no split is processed twice.

        Otherwise the items would depend on the shots, and would not be recognised among them.
        """
        items = self.eval_docs
        if self._shots_are_items and self.fewshot_cfg.process_docs is self.config.process_docs:
            return items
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
        if not templates.doc_to_choice:
            return []
        choices = self.doc_to_choice(doc, templates.doc_to_choice)
        if isinstance(choices, str):
            raise ValueError(f"its choices are the text {choices[:60]!r}, and not a list")
        return choices

    def _target(self, doc: Doc, templates: Any) -> Any:
        return self.doc_to_target(doc, templates.doc_to_target)


def _fields_in(*templates: object) -> list[str]:
    """A template is a field's name or Jinja text. The fields that a function reads are unknown."""
    texts = [each for each in templates if isinstance(each, str)]
    parsed = map(lm_eval.utils.env.parse, texts)
    return sorted(set(texts).union(*map(jinja2.meta.find_undeclared_variables, parsed)))
