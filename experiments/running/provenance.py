"""What a cell records about where its numbers came from."""

import functools
import importlib.metadata
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import gpt
from data.schema.dataset import Dataset
from experiments.cells.cell import Cell, Settings
from experiments.evaluators.documents import windows_of
from experiments.files import digest
from experiments.methods.builtin import METHODS_VERSION
from experiments.results.cell_result import SETTINGS
from experiments.results.stored_keys import keyed_entries, keyed_fields

_ROOT = Path(__file__).parents[2]
_SHAPES_THE_PROMPT = {
    *("replace", "probe_replaces", "generation", "documents", "glm"),
    *("lettered", "length_normalised", "greedy_match", "size", "shots_from", "shot_pool"),
}


def cell_header(
    cell: Cell, settings: Settings, model: str | os.PathLike[str], lm: gpt.LanguageModel
) -> dict[str, Any]:
    """The part of a cell's entry that is known before it is evaluated."""
    task = cell.dataset.task
    windows = windows_of(cell, settings, lm) if task.documents else None
    header = {
        "model": os.fspath(model),
        "task": task.name,
        "format": cell.format,
        "attention": cell.layout,
        "trained_for_attention": lm.config.is_trained_for(cell.layout),
        "shots": len(cell.demo_indices),
        "seed": cell.seed,
        "variant": cell.variant,
        "group": task.group,
        "group_size": task.group_size,
        "category": task.category,
        "category_size": task.category_size,
        "average": "files" if task.glm else task.average,
        "description": task.description,
        "credit": task.credit,
        "kind": task.kind,
        "benchmark": task.benchmark,
        "metric": task.metric,
        "chance": cell.dataset.chance,
        "released": task.released,
        "not_zero_shot": bool(task.glm_130b_mix) and lm.config.family == "glm-130b",
        "size": len(cell.test_indices),
        "demo_indices": list(cell.demo_indices),
        "limit": cell.limit or "all",
        "dtype": lm.dtype,
        "overflow": settings.overflow or task.defaults.overflow,
        "window": windows and windows.size,
        "stride": windows and windows.stride,
        "probes": list(settings.probe_texts),
        "prior": settings.prior and list(settings.prior),
        "weights_digest": lm.weights_digest,
        "model_digest": lm.digest,
        "tokenizer_digest": lm.tokenizer.digest if lm.has_tokenizer else None,
        "rows_digest": cell.dataset.digest,
        "data_digest": data_digest(cell.dataset, cell.format),
        "methods_version": METHODS_VERSION,
        "standing_notes": _standing_notes(cell, lm),
    }
    deciding = keyed_entries(header, (*SETTINGS, "data_digest", "demo_indices"))
    return header | {"fingerprint": digest(deciding, cell.test_indices, settings.probes)}


def data_digest(dataset: Dataset, format: str) -> str:
    """Of the rows, and of all that decides how they are written as prompts."""
    task = dataset.task
    rules = keyed_fields(task, _SHAPES_THE_PROMPT), keyed_fields(task.format(format))
    return digest(dataset.digest, rules)


def machine(lm: gpt.LanguageModel, earlier: dict[str, Any]) -> dict[str, Any]:
    """A model that was never loaded computed nothing, so the `earlier` devices stand."""
    if not lm.is_loaded:
        return {"devices": earlier.get("devices", "stored scores"), **software()}
    devices = lm.engine.mesh.devices
    return {"devices": f"{devices.size} x {devices.flat[0].device_kind}", **software()}


def coverage(cell: Cell, shortfall: str) -> dict[str, Any]:
    """Whether the cell's score is on only part of its task, and in what way."""
    drawn, rows = len(cell.test_indices), len(cell.dataset.test)
    limited = f"{drawn:,} of {rows:,} items" if drawn < rows else ""
    reasons = [reason for reason in (limited, shortfall, cell.dataset.shortfall) if reason]
    return {"partial": bool(reasons), "partial_because": reasons}


def _standing_notes(cell: Cell, lm: gpt.LanguageModel) -> list[str]:
    """What a reader must know of this data and model, whatever the scores."""
    dataset, task = cell.dataset, cell.dataset.task
    notes = [*dataset.notes]
    if task.fallback and task.fallback in dataset.shortfall:
        notes.append(f"{dataset.shortfall}.")
    if lm.config.family == "glm-130b" and task.glm_130b_mix:
        notes.append(f"Not zero-shot: GLM-130B's multi-task training holds {task.glm_130b_mix}.")
    if lm.config.family == "glm-130b" and cell.demo_indices:
        notes.append(
            "GLM-130B's multi-task training has no shots, so it favours zero-shot use; shots may "
            "add less than they do for other models."
        )
    return notes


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
    """Only for a checkout: an installed copy may lie inside someone else's repository."""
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
    return commit[1] + "-dirty" * is_dirty if commit else None
