"""Writes a cell's entry: its settings, its results, and where its numbers came from."""

import functools
import importlib.metadata
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data.contamination.scanning import item_texts
from data.schema.dataset import Dataset
from data.schema.labels import classes_of
from data.schema.task import BUILT_IN_TASKS, Task
from experiments.evaluate.evaluators.documents import document_windows
from experiments.evaluate.evaluators.evaluator import Outcome
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import METHODS_VERSION
from experiments.evaluate.methods.method import Method
from experiments.files import digest
from experiments.results.cell_result import SETTINGS
from experiments.results.entry import CellHeader, CellInfo
from experiments.results.stored_keys import keyed_entries, keyed_fields
from experiments.spec.names import probe_set_name
from experiments.store.corrections import CORRECTIONS
from gpt.text.user_code import code_digest

_ROOT = Path(__file__).parents[2]
_SHAPES_THE_PROMPT = {
    *("replace", "probe_replaces", "generation", "documents", "glm"),
    *("lettered", "length_normalised", "greedy_match", "size", "shots_from", "shot_pool"),
}
_MOST_COMPARED_CHARACTERS = 200_000


def cell_header(job: Job) -> CellHeader:
    """The part of a cell's entry that is known before it is evaluated."""
    cell, task, settings, model = job.cell, job.task, job.settings, job.model
    windows = document_windows(job) if task.documents else None
    header = CellHeader(
        model=model.name,
        task=task.name,
        format=cell.format,
        attention=job.layout.name,
        trained_for_attention=job.layout.training_key in model.trained_layouts,
        shots=len(cell.demo_indices),
        seed=cell.seed,
        variant=cell.variant,
        select=cell.select,
        scoring=cell.scoring,
        group=task.group,
        group_size=task.group_size,
        category=task.category,
        category_size=task.category_size,
        average="files" if task.glm else task.average,
        description=task.description,
        credit=task.credit,
        kind=task.kind,
        benchmark=task.benchmark,
        metric=task.metric,
        chance=job.dataset.chance,
        released=task.released,
        not_zero_shot=bool(task.glm_130b_mix) and model.is_glm_130b,
        size=len(cell.test_indices),
        demo_indices=[] if cell.has_own_shots else list(cell.demo_indices),
        limit=cell.limit or "all",
        dtype=model.dtype,
        overflow=job.overflow,
        window=windows.size if windows else None,
        stride=windows.stride if windows else None,
        probes=list(settings.probe_texts),
        prior=None if job.prior is None else list(job.prior),
        weights_digest=model.weights_digest,
        model_digest=model.digest,
        tokenizer_digest=model.tokenizer_digest,
        rows_digest=job.dataset.digest,
        data_digest=data_digest(job.dataset, cell.format),
        template_digest=template_digest(job.dataset, cell.format),
        methods_version=METHODS_VERSION,
        standing_notes=_standing_notes(job),
        fingerprint="",
    )
    files, choices = users_files(task), _users_choices(task)
    header["source"] = ["/".join(Path(file).parts[-2:]) for file in files] + choices
    header["source_digest"] = digest(files, choices)
    if cell.verbalizer is not None:
        header["verbalizer"] = cell.verbalizer
    if settings.probes:
        header["probe_set"] = probe_set_name(settings.probes)
    if cell.has_own_shots:
        header["shots_digest"] = digest(list(job.own_shots.values()))
    if source := cell.selector.users_source:
        header["selector_digest"] = digest(source)
    if settings.ensemble and task.classes:
        header["ensemble"] = sorted(settings.ensemble, reverse=True)
    if job.layout.behaviour:
        header["attention_digest"] = job.layout.behaviour
    if settings.chat and job.chat_digest:
        header["chat"], header["chat_digest"] = settings.chat, job.chat_digest
    if task.explain:
        header["explain"] = True
    if settings.prior == "train":
        header["prior_from"] = "train"
    if settings.labelled is not None:
        header["labelled"] = settings.labelled
    if model.endpoint:
        header["endpoint"] = model.endpoint
    if model.revision:
        header["revision"] = model.revision
    deciding = keyed_entries(header, (*SETTINGS, "data_digest", "demo_indices"))
    header["fingerprint"] = digest(deciding, cell.test_indices, settings.probes)
    return header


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
        "corrections": {method.name: len(CORRECTIONS) for method in methods},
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
        functions[f"mask {job.layout.name}"] = job.layout.visible
    if job.cell.selector.is_users:
        functions[f"selector {job.cell.select}"] = job.cell.selector.similarity
    return {name: code_digest(function) for name, function in functions.items()}


def corrections_made(info: CellInfo) -> dict[str, int]:
    """For each of a cell's methods, how many of `CORRECTIONS` had been made when it ran."""
    return {name: info.get("corrections", {}).get(name, 0) for name in info["consumes"]}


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


def data_digest(dataset: Dataset, format: str) -> str:
    """A digest of the rows, and of all that decides how they are written as prompts."""
    task = dataset.task
    rules = keyed_fields(task, _SHAPES_THE_PROMPT), keyed_fields(task.format(format))
    return digest(dataset.digest, rules)


def template_digest(dataset: Dataset, format: str) -> str:
    """The same without the rows, the way of drawing shots, and the label words."""
    task, unlabelled = dataset.task, dataset.task.format(format).model_copy(update={"labels": None})
    return digest(keyed_fields(task, _SHAPES_THE_PROMPT - {"shots_from"}), keyed_fields(unlabelled))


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
