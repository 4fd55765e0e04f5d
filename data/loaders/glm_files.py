"""Loads GLM-130B's task files and data. `docs/tasks.md` lists where tare differs."""

import glob
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

from data.errors import DataError, MissingFilesError
from data.files import sources
from data.files.json_files import PLAIN, read_objects
from data.files.sources import DataDir
from data.loaders import documents
from data.schema.dataset import Dataset, Example, check_encodable, digest_of, one_hot
from data.schema.task import Task, validate
from data.schema.task_parts import Word

_LAMBADA, _PILE = "tasks.lambada.task.LAMBADA", "tasks.language-modeling.pile.Pile"
_MODULES = {_LAMBADA: "gen", _PILE: "lm", "tasks.mmlu.task.MMLU": "mul"}
# Averaged over all items, precision, recall and their F1 all equal the accuracy.
_METRICS = {
    "mul": ("Accuracy", "Precision", "Recall", "F1_mul"),
    "gen": ("EM", "F1"),
    "lm": ("PPL", "BPB"),
}
_IN_TRAINING_MIX = re.compile(
    r"ag.?news|dbpedia|\btrec\b|imdb|rotten.?tomatoes|openbook.?qa|super.?glue(?!.ax)",
    re.IGNORECASE,
)
_log = logging.getLogger("tare")


class _GlmTaskFile(BaseModel, extra="allow"):
    name: Word
    type: Literal["mul", "gen", "lm"]
    path: str
    module: str | None = None
    metrics: list[str] = []
    use_task_mask: bool = False
    use_multitask_encoding: bool = False
    unidirectional: bool = False
    max_seq_length: PositiveInt = 2048
    file_pattern: Word | dict[Word, Word] = "**/*.json*"
    micro_batch_size: PositiveInt = 1
    sampling_strategy: Literal["BaseStrategy", "BeamSearchStrategy"] = "BaseStrategy"
    num_beams: PositiveInt = 4
    length_penalty: FiniteFloat = 1.0
    no_repeat_ngram_size: NonNegativeInt = 3
    min_gen_length: NonNegativeInt = 0
    max_gen_length: PositiveInt = 128
    generation_length: PositiveInt = 256

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.module is not None and _MODULES.get(self.module) != self.type:
            raise ValueError(
                f"tare cannot run the module {self.module} for type {self.type}; it implements "
                f"only {', '.join(f'{name} ({kind})' for name, kind in _MODULES.items())}"
            )
        if unknown := set(self.metrics) - set(_METRICS[self.type]):
            raise ValueError(
                f"unknown metric {unknown.pop()}; choose from {', '.join(_METRICS[self.type])}"
            )
        if self.unidirectional and not self.use_task_mask:
            raise ValueError("unidirectional needs use_task_mask")
        return self


def is_glm_task(content: dict[str, Any]) -> bool:
    return "type" in content and "test" not in content


def read_task(content: dict[str, Any], path: Path, pile_weights: dict[str, float]) -> Task:
    """Translates a task file into one `Task`. `load` makes a copy of it for each data file."""
    underscored = {key.replace("-", "_"): value for key, value in content.items()}
    config = validate(_GlmTaskFile, underscored, path, "See docs/tasks.md")
    if config.model_extra:
        _log.warning("%s: these keys have no effect: %s.", path, ", ".join(config.model_extra))
    left_to_right = config.unidirectional and config.type != "mul"
    if config.unidirectional and not left_to_right:
        _log.warning(
            "%s: as in GLM-130B's code, unidirectional has no effect on type mul. "
            "Pass --attention causal to get it.",
            path,
        )
    layout = "causal" if left_to_right else "gmask" if config.use_task_mask else "infill"
    pattern = config.file_pattern
    keys = {
        "name": config.name,
        "path": path.absolute(),
        "test": config.path or ".",
        "benchmark": True,
        "average": "items",
        "glm_130b_mix": config.name if _IN_TRAINING_MIX.search(config.name) else "",
        "defaults": {"shots": 0, "seeds": 0, "overflow": "truncate", "attention": layout},
        "formats": {"default": {"template": "{input}{answer}"}},
        "glm": {
            "patterns": pattern if isinstance(pattern, dict) else {"all": pattern},
            "max_length": config.max_seq_length,
            "multitask": config.use_multitask_encoding and not config.use_task_mask,
            "recounts": left_to_right,
        },
    }
    return validate(Task, keys | _kind(config, pile_weights), path)


def _kind(config: _GlmTaskFile, pile_weights: dict[str, float]) -> dict[str, Any]:
    if config.type == "mul":
        return {"options": "choices"}
    if config.type == "lm":
        is_pile = config.module == _PILE
        weights = pile_weights if is_pile else {}
        rules = {"stride": config.generation_length, "weights": weights}
        return {"documents": rules, "reader": "jsonl" if is_pile else None}
    beams = {
        "count": config.num_beams,
        "length_penalty": config.length_penalty,
        "no_repeat_ngram": config.no_repeat_ngram_size,
        "min_tokens": config.min_gen_length,
    }
    is_lambada = config.module == _LAMBADA
    generation = {
        "max_tokens": config.max_gen_length,
        "extract": "first-word" if is_lambada else "all",
        "match": "exact" if is_lambada else "squad",
        "beams": beams if config.sampling_strategy == "BeamSearchStrategy" else None,
    }
    return {"generation": generation}


def load(task: Task, data_dir: DataDir) -> list[Dataset]:
    """Returns a data set for each file. The files that match one pattern form a category."""
    assert task.glm is not None
    folders = (sources.data_folder(data_dir), task.path.parent)
    roots = [folder / (task.test or "") for folder in folders if folder]
    root = next((sources.local_path(each) for each in roots if each.is_dir()), roots[0])
    found = {group: _matching_files(root, pattern) for group, pattern in task.glm.patterns.items()}
    absent = ", ".join(str(root / task.glm.patterns[g]) for g, names in found.items() if not names)
    if not any(found.values()):
        raise MissingFilesError(
            f"Missing data files: nothing matches {absent}. Give the root of GLM-130B's "
            "evaluation data as --data-dir.",
            [absent],
        )
    if absent:
        _log.warning("%s: nothing matches %s, so its mean is partial.", task.name, absent)
    read = documents.index_file if task.documents else _read
    datasets = []
    for group, names in found.items():
        for name in names:
            grouping = {
                "name": f"{task.name}/{group}/{name}",
                "group": task.name,
                "group_size": sum(max(len(each), 1) for each in found.values()),
                "category": group,
                "category_size": len(names),
            }
            datasets.append(read(task.model_copy(update=grouping), root / name))
    return datasets


def _matching_files(root: Path, pattern: str) -> list[str]:
    names = sorted(glob.glob(pattern, root_dir=root, recursive=True))
    return [name for name in names if (root / name).is_file()]


def _read(task: Task, path: Path) -> Dataset:
    examples = [_example(task, row, f"{path}, line {n}") for n, row in read_objects(path, PLAIN)]
    if not examples:
        raise DataError(f"{path} has no examples. Check the file.")
    return Dataset(task, examples, examples, digest_of(examples))


def _example(task: Task, row: dict[str, Any], where: str) -> Example:
    key = "choices" if task.options else "targets"
    text, texts = row.get("inputs_pretokenized"), row.get(f"{key}_pretokenized")
    ids, answer_ids = row.get("inputs"), row.get(key)
    if not task.options and isinstance(texts, str):
        texts = [texts]
    faults = {
        "inputs_pretokenized must be text": text is not None and not isinstance(text, str),
        "inputs must be a list of token ids": ids is not None and not documents.is_ids(ids),
        "it needs inputs or inputs_pretokenized": text is None and ids is None,
        f"it needs {key} or {key}_pretokenized": not texts and not answer_ids,
        f"{key}_pretokenized must be a list of texts, none empty": not _all(texts, _is_text),
        f"{key} must be lists of token ids, none empty": not _all(answer_ids, documents.is_ids),
    }
    if fault := next((message for message, holds in faults.items() if holds), None):
        raise DataError(f"{where}: {fault}. Correct the row.")
    check_encodable([text or "", *(texts or ())], where)
    count = len(answer_ids or texts or ())
    if task.options and texts and len(texts) != count:
        raise DataError(f"{where}: choices and choices_pretokenized differ in length. Correct one.")
    fields = {} if text is None else {"text": text}
    given: dict[str, Any] = {
        "input_ids": None if ids is None else tuple(ids),
        "answer_ids": tuple(map(tuple, answer_ids)) if answer_ids else None,
    }
    if not task.options:
        return Example(fields, texts[0] if texts else "", accepted=tuple(texts or ()), **given)
    label = row.get("label")
    if type(label) is not int or not 0 <= label < count:
        raise DataError(f"{where}: label must be a number from 0 to {count - 1}. Correct the row.")
    return Example(fields, label, tuple(texts or ()), one_hot(label, count), **given)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _all(values: Any, test: Callable[[Any], bool]) -> bool:
    """Whether `values` is absent, or a list of non-empty values that pass `test`."""
    return values is None or (isinstance(values, list) and all(v and test(v) for v in values))
