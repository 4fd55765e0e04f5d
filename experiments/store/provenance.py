"""Writes a cell's entry: its settings, its results, and where its numbers came from."""

import functools
import importlib.metadata
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from data.contamination.scanning import item_texts
from data.schema.labels import classes_of
from data.schema.task import BUILT_IN_TASKS, Task
from experiments.evaluate.evaluators import EVALUATORS
from experiments.evaluate.evaluators.evaluator import Outcome
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.evaluate.methods.method import Method
from experiments.evaluate.task_digests import data_digest, template_digest
from experiments.files import digest
from experiments.results.entry import CellHeader, CellInfo
from experiments.results.titles import step_of
from experiments.store import migration
from experiments.store.keys import fingerprint
from gpt.text.user_code import code_digest

_ROOT = Path(__file__).parents[2]
_NULL_IF_UNSET = ("prior", "window", "stride")
"""Other options that have no value are left out of an entry."""
_TASK_FACTS = (
    *("kind", "group", "group_size", "category", "category_size"),
    *("description", "credit", "benchmark", "metric", "released"),
)
_MOST_COMPARED_CHARACTERS = 200_000


def cell_header(job: Job) -> CellHeader:
    """The part of a cell's entry that is known before it is evaluated."""
    cell, task, settings, model = job.cell, job.task, job.settings, job.model
    options = job.options().items()
    files, choices = users_files(task), _users_choices(task)
    always = {
        **{key: value for key, value in options if value is not None or key in _NULL_IF_UNSET},
        "variant": cell.variant,
        "trained_for_attention": job.layout.training_key in model.trained_layouts,
        **{key: getattr(task, key) for key in _TASK_FACTS},
        "average": "files" if task.glm else task.average,
        "chance": job.dataset.chance,
        "not_zero_shot": bool(task.glm_130b_mix) and model.is_glm_130b,
        "size": len(cell.test_indices),
        "test_rows": len(job.dataset.test),
        "demo_indices": [] if cell.has_own_shots else list(cell.demo_indices),
        "source": ["/".join(Path(file).parts[-2:]) for file in files] + choices,
        "source_digest": digest(files, choices),
        "weights_digest": model.weights_digest,
        "model_digest": model.digest,
        "tokenizer_digest": model.tokenizer_digest,
        "rows_digest": job.dataset.digest,
        "standing_notes": _standing_notes(job),
    }
    where_they_apply = {
        "shots_digest": cell.has_own_shots and digest(list(job.own_shots.values())),
        "selector_digest": cell.selector.users_source and digest(cell.selector.users_source),
        "attention_digest": job.layout.behaviour,
        "chat_digest": job.chat_digest,
        "ensemble": task.classes and sorted(settings.ensemble, reverse=True),
        "explain": task.explain,
        "prior_from": settings.prior == "train" and "train",
        "revision": model.revision,
        "parameters": model.parameters,
    }
    if (step := step_of({"model": model.name, "step": model.step})) is not None:
        always["step"] = step
    always |= {key: value for key, value in where_they_apply.items() if value}
    header = in_format(cast(CellHeader, always), job, cell.format)
    header["fingerprint"] = fingerprint(header, cell.test_indices)
    return header


def in_format(header: CellHeader, job: Job, name: str) -> CellHeader:
    """The header with the name and the digests of one of the task's formats."""
    return header | {
        "format": name,
        "data_digest": data_digest(job.dataset, name),
        "template_digest": template_digest(job.dataset, name),
    }


def cell_entry(
    job: Job, header: CellHeader, methods: Sequence[Method], outcome: Outcome, seconds: float
) -> CellInfo:
    drawn, rows, chance = len(job.cell.test_indices), len(job.dataset.test), job.dataset.chance
    limited = f"{drawn:,} of {rows:,} items" if drawn < rows else ""
    shortfalls = [text for text in (limited, outcome.shortfall, job.dataset.shortfall) if text]
    if job.task.average == "normalised":  # as BIG-bench reports it: 0 at chance and 100 at best
        for metrics in outcome.metrics.values():
            metrics[job.task.metric] = accuracy = metrics["accuracy"]
            metrics["normalised_score"] = 100 * (accuracy - chance) / (1 - chance)
    entry: CellInfo = {
        **header,
        "devices": job.backend.devices or "stored scores",
        "versions": software()["versions"],
        "commit": software()["commit"],
        **outcome.facts,
        "partial": bool(shortfalls),
        "partial_because": shortfalls,
        "metrics": outcome.metrics,
        "consumes": {method.name: method.consumes for method in methods},
        "methods_version": EVALUATORS[job.task.kind].version,
        "method_versions": {method.name: _version_of(method, job) for method in methods},
        "corrections": {method.name: len(migration.CORRECTIONS) for method in methods},
        "not_applicable": outcome.not_applicable,
        "notes": [*header["standing_notes"], *outcome.notes, *_training_overlap_notes(job)],
        "score_seconds": round(seconds, 3),
    }
    if codes := code_digests(job, methods):
        entry["code_digests"] = codes
    return entry


def code_digests(job: Job, methods: Sequence[Method]) -> dict[str, str]:
    """A digest of each user's function, under its kind and name, such as `method mine`."""
    functions: dict[str, object] = {
        f"method {method.name}": method.function for method in methods if method.traits.is_users
    }
    if job.layout.behaviour:
        given = tuple(job.layout.functions.values())
        functions[f"mask {job.layout.name}"] = given[0] if len(given) == 1 else given
    if job.cell.selector.is_users:
        functions[f"selector {job.cell.select}"] = job.cell.selector.similarity
    return {name: code_digest(function) for name, function in functions.items()}


def outdated_methods(job: Job, info: CellInfo, asked: Sequence[Method]) -> dict[str, str]:
    """The methods of a stored cell that have been fixed since it ran, each with the fault."""
    known = BUILT_IN | {method.name: method for method in asked}
    raised = {
        name: "this was computed differently"
        for name, version in info["method_versions"].items()
        if version != _version_of(known.get(name), job)
    }
    return raised | migration.outdated(info["corrections"], job, info)


def predates(info: CellInfo, job: Job) -> bool:
    """Whether anything has been fixed since a stored cell ran. This is quick to tell."""
    versions = info["method_versions"].items()
    return any(count < len(migration.CORRECTIONS) for count in info["corrections"].values()) or any(
        version != _version_of(BUILT_IN.get(name), job) for name, version in versions
    )


def _version_of(method: Method | None, job: Job) -> str:
    """The version of the kind of task, and that of the method. Users' methods stay at 1."""
    return f"{EVALUATORS[job.task.kind].version}.{method.traits.version if method else 1}"


def users_files(task: Task) -> list[str]:
    """The whole paths of the user's task file, and of the tables that flags gave."""
    is_users_task = not task.is_inferred and task.path.parent != BUILT_IN_TASKS
    names = [str(task.path) if is_users_task else "", task.train or "", task.test or ""]
    paths = (os.path.normpath(name) for name in names if os.path.isabs(name))
    return [*dict.fromkeys(paths), *(name for name in names if name.startswith("tfds:"))]


def _users_choices(task: Task) -> list[str]:
    """One table holds several data sets, which differ in their columns or their classes' order."""
    if not task.is_inferred:
        return []
    classes = list(task.classes or ())
    order = [] if classes == classes_of(classes) else ["/".join(classes)]
    return [*task.columns, str(task.answer), *order]


def _standing_notes(job: Job) -> list[str]:
    """What a reader must know of this data and model, whatever the scores."""
    dataset, task = job.dataset, job.task
    notes = [*dataset.notes, *job.model.notes]
    if task.fallback and task.fallback in dataset.shortfall:
        notes.append(f"{dataset.shortfall}.")
    if job.model.is_glm_130b and task.glm_130b_mix:
        notes.append(f"Not zero-shot: GLM-130B's multi-task training includes {task.glm_130b_mix}.")
    if job.model.is_glm_130b and job.cell.demo_indices:
        notes.append(
            "GLM-130B's multi-task training has no shots, so it favours zero-shot use; shots may "
            "add less than they do for other models."
        )
    return notes


def _training_overlap_notes(job: Job) -> list[str]:
    """Warns if the model is evaluated on text that `tare adapt` fine-tuned it on."""
    if not job.model.adapted_on:
        return []
    texts, encode = item_texts(job.dataset, job.cell.test_indices), job.backend.tokenizer.encode
    seen = job.backend.seen_in_training(encode(text[:_MOST_COMPARED_CHARACTERS]) for text in texts)
    note = (
        f"{sum(seen)} of {len(seen)} items occur in the text that this model was adapted on "
        f"({', '.join(job.model.adapted_on)}), so their scores are too optimistic."
    )
    return [note] if any(seen) else []


@functools.cache
def software() -> dict[str, Any]:
    return {
        "versions": {name: _version(name) for name in ("tare-lm", "jax", "flax", "tokenizers")},
        "commit": _commit(),
    }


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _commit() -> str | None:
    """None unless this is a checkout: an installed copy may lie in someone else's repository."""
    if not (_ROOT / ".git").exists():
        return None
    # Unlike `git describe --dirty`, this never writes to the checkout, even on a full disk.
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.check_output(command, cwd=_ROOT, text=True, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return None
    commit = re.search(r"^# branch.oid (\w{12})", status, re.MULTILINE)
    is_dirty = any(not line.startswith("#") for line in status.splitlines())
    if commit is None:
        return None
    return f"{commit[1]}-dirty" if is_dirty else commit[1]
