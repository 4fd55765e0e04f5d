"""`tare predict`: labels for the rows of a user's table."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

import calib
from data.errors import warn_unused
from data.files.buckets import as_path
from data.files.sources import private_cache
from data.loaders.loading import load_for_prediction
from data.loaders.splits import load_unlabelled
from data.loaders.user_data import UserData, UserDataFlags, user_data_from_flags
from data.tables import writing
from data.tables.reading import file_of
from data.tables.table import DataTable
from data.values import counted
from experiments.backends import MeshLike
from experiments.commands import pods, runner
from experiments.commands.argument_types import type_checked
from experiments.commands.preview import preview
from experiments.commands.skew import warn_of_skew
from experiments.commands.unused_flags import warn_of_unused_flags
from experiments.commands.warn_once import warning_once
from experiments.errors import RunError
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import MethodLike
from experiments.evaluate.scoring.scorer import Scorer
from experiments.evaluate.scoring.store import ScoreStore
from experiments.files import digest
from experiments.predicting.classifying import check_can_be_kept, classify, one_method
from experiments.predicting.confidence import HeldOut, accept, check_max_error, with_temperature
from experiments.predicting.outputs import check_target, write_predictions
from experiments.predicting.saved_calibration import SavedCalibration
from experiments.reporting.table import Number, Table, Value, percent
from experiments.spec.cell import Cell, draw_cell
from experiments.spec.grid import PathLike, log_data_notes, whole_numbers
from experiments.spec.settings import (
    DEFAULT_MODEL,
    Labelled,
    Prior,
    chat_from_flags,
    endpoint_from_flags,
    settings_from_flags,
)
from gpt.devices import hosts
from gpt.text.layouts import LayoutLike, as_layout

_TEST_FILE_FLAGS = ("--test", "--test-columns", "--text-column", "--file-type", "--encoding")
_log = logging.getLogger("tare")


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """What `predict` returns. Printing it shows how many rows each class got.

    Attributes:
        classes: the classes, as the training file spells them.
        labels: one for each row of the file; None where it has no text.
        probabilities: [rows, classes]; NaN where it has no text.
        accepted: with `max_error`, whether each row's prediction is confident enough; else None.
    """

    classes: list[str]
    labels: list[str | None]
    probabilities: np.ndarray
    _summary: str
    accepted: np.ndarray | None = None

    def __repr__(self) -> str:
        return self._summary


@warning_once
@type_checked
def predict(
    *,
    out: PathLike | None = None,
    model: PathLike | None = None,
    task: PathLike | None = None,
    shots: int | None = None,
    seed: int | None = None,
    method: MethodLike | None = None,
    format: str | None = None,
    attention: LayoutLike | None = None,
    data_dir: PathLike | None = None,
    dtype: str | None = None,
    overflow: str | None = None,
    probes: str | Sequence[str] | None = None,
    prior: Prior | None = None,
    labelled: Labelled | None = None,
    max_error: float | None = None,
    calibration: PathLike | None = None,
    save_calibration: PathLike | None = None,
    dry_run: bool = False,
    mesh: MeshLike = None,
    chat: bool | None = None,
    chat_prefill: bool = False,
    no_chat: bool = False,
    endpoint: str | None = None,
    tokenizer: PathLike | None = None,
    concurrency: int | None = None,
    **user_data: Unpack[UserDataFlags],
) -> Predictions:
    """Labels every row of the table `test`, with calibrated probabilities.

    Arguments that are not listed here are those of `run`, but take a single value.

    Args:
        out: the table to write: the rows of `test` with their predictions. None writes nothing.
        task: a task whose prompt and shots to use, in place of `train`.
        shots, seed: how many labelled rows to show in the prompt, and the seed that draws them.
        method: by default `recommended`, which chooses by the results on labelled rows.
        labelled: how many labelled rows to fit `hidden` and the temperature on, or "all".
        max_error: marks as accepted the rows among which the error rate is at most this.
        calibration: a file from `save_calibration`, in place of `train`.
        save_calibration: a JSON file in which to keep the prompt and the fit.
        **user_data: `train`, `test`, `labels` and the other flags of `docs/your-data.md`.

    Returns:
        The classes, and each row's label and probabilities.
    """
    flags = user_data_from_flags(user_data)
    check_max_error(max_error)
    if not (flags.test or flags.train):
        raise RunError("There is nothing to label. Give the file as --test.")
    target, keep_at = (None if name is None else as_path(name) for name in (out, save_calibration))
    inputs = [path for name in (flags.train, flags.test) if name and (path := file_of(name))]
    _check_targets(target, keep_at, [*inputs, *(as_path(n) for n in (task, calibration) if n)])
    saved, turns = None, chat_from_flags(chat, chat_prefill, no_chat)
    if calibration is None:
        dataset, table, classes, inputs = load_for_prediction(task, format, data_dir, flags)
        _check_targets(target, keep_at, inputs)
        shots = max(dataset.task.defaults.shots) if shots is None else shots
    else:
        fixed: dict[str, object] = {"task": task, "shots": shots, "seed": seed, "method": method}
        fixed |= {"format": format, "probe": probes, "prior": prior, "labelled": labelled}
        fixed |= {"chat": chat or None, "chat-prefill": chat_prefill or None}
        fixed |= {"no-chat": no_chat or None}
        _refuse_beside_calibration(flags, fixed | {"save-calibration": keep_at})
        saved = SavedCalibration.read(as_path(calibration))
        attention = saved.choose_attention(attention)
        dataset, table, *_ = load_unlabelled(saved.as_task(Path()), None, flags, saved.examples)
        flags.warn_of_unused_flags()
        if data_dir:
            warn_unused("--data-dir", "--calibration holds the shots")
        model, dtype = model or saved.model, dtype or saved.choose_dtype(endpoint)
        overflow, probes, turns = overflow or saved.overflow, saved.probes, saved.chat or "plain"
        classes = saved.spellings
    server = endpoint_from_flags(endpoint, tokenizer, concurrency)
    scoring = (dtype or "float32", overflow, probes, prior, mesh)
    settings = settings_from_flags(*scoring, turns, server, labelled)
    settings.check_against(dataset)
    layout = None if attention is None else as_layout(attention)
    if saved and layout:
        cell, chosen = saved.cell_for(dataset, layout), saved.as_method()
    else:
        (shots,), (seed,) = whole_numbers(shots or 0, "--shots"), whole_numbers(seed or 0, "--seed")
        cell = draw_cell(dataset, shots=shots, seed=seed, limit=None, attention=layout)
        cell = dataclasses.replace(cell, is_graded=False)
        chosen = one_method(method)
        for flag, value in [("--save-calibration", keep_at), ("--max-error", max_error)]:
            if value is not None:
                check_can_be_kept(chosen, flag)
        warn_of_unused_flags([cell], [chosen], settings, methods_given=True)
        warn_of_skew([cell], [chosen], settings)
    if flags.balanced and not shots:
        warn_unused("--balanced", "there are no shots")
    log_data_notes([dataset])
    if target:
        writing.check_fits(table, target)
    model = model or DEFAULT_MODEL
    runner.check_models([model], [cell], settings)
    if dry_run:
        shown = preview([model], [cell], settings, [chosen])
        return Predictions([*classes], [], np.zeros((0, len(classes))), shown)

    job = Job(cell, settings, runner.open_model(model, settings))
    if saved and calibration:
        saved.check(job, as_path(calibration), bounds_error=max_error is not None)
    hosts.check_same("data or flags", [dataset.digest, repr(cell.demo_indices), repr(settings)])
    name = os.fspath(target or table.source)
    with pods.open_folder(work_folder(name), name) as folder:
        scorer = Scorer(job.backend, ScoreStore(folder.path, job.model.digest))
        result = classify(job, chosen, scorer, needs_held_out=max_error is not None)
        for note in result.row_notes + result.notes:
            _log.warning("%s", note)
        if keep_at and hosts.is_first():
            SavedCalibration.of(job, classes, result).write(keep_at)
        logprobs, held_out = result.logprobs, result.held_out
        if saved:
            logprobs, held_out = with_temperature(logprobs, saved.held_out), saved.held_out
        used = str(result.choice)
        return _predictions(cell, table, [*classes], used, logprobs, held_out, max_error, target)


def work_folder(out: PathLike) -> Path:
    """The folder that locks `out` and stores its scores, so that the same command resumes."""
    return private_cache("predictions") / digest(os.path.realpath(out))


def _refuse_beside_calibration(flags: UserData, others: Mapping[str, object]) -> None:
    given = [flag for flag in flags.flags if flag not in _TEST_FILE_FLAGS]
    given += [f"--{name}" for name, value in others.items() if value is not None]
    if given:
        raise RunError(f"--calibration holds the prompt and its weights. Leave out {given[0]}.")


def _check_targets(out: Path | None, keep_at: Path | None, inputs: Sequence[Path]) -> None:
    if out:
        check_target(out, "--out", inputs)
        writing.check_suffix(out)
    if keep_at:
        check_target(keep_at, "--save-calibration", [*inputs, out] if out else inputs)


def _predictions(
    cell: Cell,
    table: DataTable,
    classes: list[str],
    method: str,
    logprobs: np.ndarray,
    held_out: HeldOut | None,
    max_error: float | None,
    out: Path | None,
) -> Predictions:
    """Puts the scores back among the table's rows, of which some may have had no text."""
    with_text = np.searchsorted(table.numbers, [example.line for example in cell.dataset.test])
    chosen = np.full(len(table.rows), -1)
    probabilities = np.full((len(table.rows), len(classes)), np.nan)
    chosen[with_text], probabilities[with_text] = calib.predict(logprobs), np.exp(logprobs)
    accepted, guarantee = None, ""
    if max_error is not None:
        accepted, guarantee = accept(probabilities.max(-1), held_out, max_error)
    if out and hosts.is_first():
        write_predictions(out, table, classes, chosen, probabilities, accepted)
    rows: list[list[Value]] = []
    for number, name in enumerate(classes):
        confidences = probabilities[chosen == number, number]
        mean = Number(confidences.mean(), ".2f") if len(confidences) else None
        rows.append([name, len(confidences), percent(len(confidences) / len(logprobs)), mean])
    shown = {cell.dataset.train[row].answer for row in cell.demo_indices}
    notes = [f"Calibration: {method}. Shots: {len(cell.demo_indices)}."]
    if shown and len(shown) < len(classes):
        notes[0] += f" They show {len(shown)} of the {len(classes)} classes{_more_classes(cell)}."
    notes += filter(None, [str(held_out or ""), guarantee])
    if out:
        notes.append(f"Wrote {counted(len(table.rows), 'row')} to {out}.")
    summary = Table("Predictions", ["class", "rows", "%", "confidence"], rows, notes)
    labels = [classes[number] if number >= 0 else None for number in chosen]
    return Predictions(classes, labels, probabilities, summary.text().rstrip(), accepted)


def _more_classes(cell: Cell) -> str:
    """Advises the flags that would put every labelled class among the shots."""
    if len(cell.dataset.train) == len(cell.demo_indices):  # as in a saved calibration
        return ""
    labelled = {example.answer for example in cell.dataset.train}
    if {cell.dataset.train[row].answer for row in cell.demo_indices} == labelled:
        return ", as no other has a labelled row"
    flags = [f"--shots {len(labelled)}"] if len(cell.demo_indices) < len(labelled) else []
    if cell.dataset.task.shots_from != "balanced":
        flags.append("--balanced")
    return f"; for more, give {' '.join(flags)}" if flags else ""
