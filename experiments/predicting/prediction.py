"""`tare predict`: labels for the rows of a user's table."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

import calib
from data.errors import warn_unused
from data.files.buckets import as_path
from data.files.sources import private_cache
from data.loaders.loading import load_for_prediction
from data.loaders.splits import load_unlabelled
from data.loaders.user_data import user_data_from_flags
from data.tables import writing
from data.tables.reading import file_of
from data.tables.table import DataTable
from data.values import counted
from experiments.commands import pods
from experiments.commands.preview import preview
from experiments.commands.warn_once import warning_once
from experiments.errors import RunError
from experiments.files import digest
from experiments.predicting.classifying import Classified
from experiments.predicting.confidence import accept
from experiments.predicting.outputs import check_target, write_predictions
from experiments.predicting.predictor import Predictor
from experiments.predicting.saved_calibration import LEFT_OPEN, SavedCalibration
from experiments.reporting.table import Number, Table, Value, percent
from experiments.spec.cell import Cell
from experiments.spec.grid import PathLike
from experiments.spec.options import Spec
from experiments.spec.signatures import taking_options_of
from gpt.devices import hosts

if TYPE_CHECKING:
    from experiments.commands import keywords as types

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
@taking_options_of("predict")
def predict(**keywords: Unpack["types.Predict"]) -> Predictions:
    """Labels every row of the table `test`, with calibrated probabilities.

    Without `out`, nothing is written.

    Args:
        **keywords: the flags of `tare predict`.

    Returns:
        The classes, and each row's label and probabilities.
    """
    spec = Spec.of("predict", **keywords)
    if not (spec.test or spec.train):
        raise RunError("There is nothing to label. Give the file as --test.")
    predictor, table, classes = _applying(spec, keywords) if spec.calibration else _fitting(spec)
    spec, cell = predictor.spec, predictor.cell
    out = None if spec.out is None else as_path(spec.out)
    if out:
        writing.check_fits(table, out)
    predictor.check_model()
    if spec.dry_run:
        shown = preview(spec, [cell], [predictor.method])
        return Predictions([*classes], [], np.zeros((0, len(classes))), shown)

    backend = predictor.open_model()
    options = predictor.job(backend).options() | {"model": None}  # hosts may spell its path apart
    hosts.check_same("data or flags", [cell.dataset.digest, repr(cell.demo_indices), repr(options)])
    name = os.fspath(out or table.source)
    with pods.open_folder(work_folder(name), name) as folder:
        result = predictor.label(backend, folder.path)
        for note in result.row_notes + result.notes:
            _log.warning("%s", note)
        if spec.save_calibration and hosts.is_first():
            predictor.calibration(backend, classes, result).write(as_path(spec.save_calibration))
        return _predictions(cell, table, [*classes], result, spec.max_error, out)


def work_folder(out: PathLike) -> Path:
    """The folder that locks `out` and stores its scores, so that the same command resumes."""
    return private_cache("predictions") / digest(os.path.realpath(out))


def _fitting(spec: Spec) -> tuple[Predictor, DataTable, Sequence[str]]:
    (task,), (format,) = spec.task or [None], spec.format or [None]
    user_data = user_data_from_flags(dict(spec))
    _check_targets(spec, [*map(file_of, user_data.files), as_path(task) if task else None])
    dataset, table, classes, files = load_for_prediction(task, format, spec.data_dir, user_data)
    _check_targets(spec, files)
    needs = {"--save-calibration": spec.save_calibration, "--max-error": spec.max_error}
    kept_for = next((flag for flag, value in needs.items() if value), None)
    return Predictor.to_fit(spec, dataset, kept_for), table, classes


def _applying(
    spec: Spec, keywords: Mapping[str, Any]
) -> tuple[Predictor, DataTable, Sequence[str]]:
    for keyword, option in Spec.taken_by("predict").items():
        is_given = keywords.get(keyword) is not None and keywords[keyword] is not False
        if is_given and keyword not in LEFT_OPEN:
            raise RunError(
                f"--calibration holds the prompt and its weights. Leave out {option.flag}."
            )
    path, user_data = as_path(str(spec.calibration)), user_data_from_flags(dict(spec))
    _check_targets(spec, [*map(file_of, user_data.files), path])
    saved = SavedCalibration.read(path)
    given = {keyword: keywords.get(keyword) for keyword in LEFT_OPEN}
    spec = Spec.of("predict", **saved.keywords(given))
    dataset, table, *_ = load_unlabelled(saved.as_task(Path()), None, user_data, saved.examples)
    user_data.warn_of_unused_flags()
    if spec.data_dir:
        warn_unused("--data-dir", "--calibration holds the shots")
    return Predictor.to_apply(spec, dataset, saved), table, saved.spellings


def _check_targets(spec: Spec, inputs: Sequence[Path | None]) -> None:
    taken = [path for path in inputs if path]
    if spec.out is not None:
        check_target(out := as_path(spec.out), "--out", taken)
        writing.check_suffix(out)
        taken.append(out)
    if spec.save_calibration is not None:
        check_target(as_path(spec.save_calibration), "--save-calibration", taken)


def _predictions(
    cell: Cell,
    table: DataTable,
    classes: list[str],
    result: Classified,
    max_error: float | None,
    out: Path | None,
) -> Predictions:
    """Puts the scores back among the table's rows, of which some may have had no text."""
    logprobs, held_out = result.logprobs, result.held_out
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
    notes = [f"Calibration: {result.choice}. Shots: {len(cell.demo_indices)}."]
    if shown and not cell.has_own_shots and len(shown) < len(classes):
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
