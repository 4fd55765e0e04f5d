"""Digests of a task's rows and rules, under which results and generated answers are stored.

A digest must stay the same when tasks gain a field, or nothing stored would be found again. So a
field counts only when it is not at its default, apart from `_ALWAYS_DIGESTED`, which is frozen.
"""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

from data.schema.dataset import Dataset
from data.schema.task import Task
from data.schema.task_parts import Beams, Documents, Format, Generation, GlmRules, ShotPool
from experiments.files import digest

_SHAPES_THE_PROMPT = {
    *("replace", "probe_replaces", "generation", "documents", "glm"),
    *("lettered", "length_normalised", "greedy_match", "size", "shots_from", "shot_pool"),
    *("shared_continuation", "harness"),
}
_ALWAYS_DIGESTED = {
    Task: "replace probe_replaces generation documents glm lettered length_normalised "
    "greedy_match size shots_from shot_pool",
    Format: "instruction after_instruction input template separator labels shot_ending",
    Generation: "max_tokens extract stop pattern match beams released_top_tokens released_probes",
    Beams: "count length_penalty no_repeat_ngram min_tokens",
    Documents: "stride bytes weights",
    GlmRules: "patterns max_length multitask recounts",
    ShotPool: "size first",
}


def keyed_fields(part: BaseModel, names: Collection[str] | None = None) -> dict[str, Any]:
    """Returns the fields to digest of a task or of a part of one, among `names` if given."""
    always = next((v.split() for kind, v in _ALWAYS_DIGESTED.items() if isinstance(part, kind)), [])
    fields = {}
    for name, field in type(part).model_fields.items():
        if names is not None and name not in names:
            continue
        value = getattr(part, name)
        if name in always or value != field.get_default(call_default_factory=True):
            fields[name] = keyed_fields(value) if isinstance(value, BaseModel) else value
    return fields


def data_digest(dataset: Dataset, format: str) -> str:
    """A digest of the rows, and of all that decides how they are written as prompts."""
    task = dataset.task
    rules = keyed_fields(task, _SHAPES_THE_PROMPT), keyed_fields(task.format(format))
    return digest(dataset.digest, rules)


def template_digest(dataset: Dataset, format: str) -> str:
    """The same without the rows, the way of drawing shots, and the label words."""
    task, unlabelled = dataset.task, dataset.task.format(format).model_copy(update={"labels": None})
    return digest(keyed_fields(task, _SHAPES_THE_PROMPT - {"shots_from"}), keyed_fields(unlabelled))
