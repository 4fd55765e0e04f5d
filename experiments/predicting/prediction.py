"""`tare predict`: labels for the rows of a user's table."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

import calib
from data.errors import warn_unused
from data.files.buckets import as_path
from data.files.sources import cache_folder
from data.loaders.loading import load_for_prediction
from data.loaders.splits import load_unlabelled
from data.loaders.user_data import UserData, UserDataFlags, file_of, user_data_from_flags
from data.schema.dataset import Dataset
from data.tables import writing
from data.tables.table import DataTable
from data.values import counted
from experiments.cells.cell import USUAL_MODEL, Cell, draw_cell, settings_of
from experiments.cells.grid import PathLike, warn_of, whole_numbers
from experiments.commands.argument_types import type_checked
from experiments.commands.preview import preview
from experiments.commands.unused_flags import warn_of_unused_flags
from experiments.errors import NotApplicable, RunError
from experiments.evaluators.classification import Scored
from experiments.files import digest, versioned
from experiments.methods.builtin import MethodLike, resolve
from experiments.methods.method import Recipe
from experiments.predicting.outputs import check_target, replace_and_keep, write_predictions
from experiments.predicting.saved_calibration import SavedCalibration, fitted
from experiments.running import pods, runner
from experiments.running.corrections import Case
from experiments.scoring.store import Store
from experiments.table import Number, Table, Value, percent
from gpt.devices import hosts
from gpt.devices.meshes import MeshLike

_FEWEST_FOR_AUTO = 10
_OF_THE_TEST_FILE = ("--test", "--test-columns", "--text-column", "--file-type", "--encoding")
_log = logging.getLogger("tare")


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """Printing it shows how many rows each class got.

    Attributes:
        labels: one for each row of the file; None where it has no text.
        probabilities: [rows, classes]; NaN where it has no text.
    """

    classes: list[str]
    labels: list[str | None]
    probabilities: np.ndarray
    _summary: str

    def __repr__(self) -> str:
        return self._summary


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
    attention: str | None = None,
    data_dir: PathLike | None = None,
    dtype: str | None = None,
    overflow: str | None = None,
    probes: str | Sequence[str] | None = None,
    prior: Sequence[float] | None = None,
    calibration: PathLike | None = None,
    save_calibration: PathLike | None = None,
    dry_run: bool = False,
    mesh: MeshLike = None,
    **flags: Unpack[UserDataFlags],
) -> Predictions:
    """Labels every row of `test`. The arguments are `tare predict`'s flags; `out` may be None."""
    own = user_data_from_flags(flags)
    if not (own.test or own.train):
        raise RunError("There is nothing to label. Give the file as --test.")
    target, keep_at = (None if name is None else as_path(name) for name in (out, save_calibration))
    inputs = [path for name in (own.train, own.test) if name and (path := file_of(name))]
    _check_targets(target, keep_at, [*inputs, *(as_path(n) for n in (task, calibration) if n)])
    saved, notes = None, list[str]()
    if calibration is None:
        dataset, sheet, classes, inputs = load_for_prediction(task, format, data_dir, own)
        _check_targets(target, keep_at, inputs)
        count = max(dataset.task.defaults.shots) if shots is None else shots
        recipe = _recipe(method, dataset, prior is not None, is_saved=keep_at is not None)
    else:
        fixed = {"task": task, "shots": shots, "seed": seed, "method": method, "format": format}
        _check_unused(
            own, **fixed, attention=attention, probe=probes, prior=prior, save_calibration=keep_at
        )
        saved = SavedCalibration.read(as_path(calibration))
        dataset, sheet, *_ = load_unlabelled(saved.as_task(Path()), None, own, saved.examples)
        classes = saved.spellings
        own.warn_of_unused_flags()
        if data_dir:
            warn_unused("--data-dir", "--calibration holds the shots")
        model, dtype = model or saved.model, dtype or saved.dtype
        overflow, probes, attention = overflow or saved.overflow, saved.probes, saved.attention
        count, recipe = 0, saved.recipe(notes)
    settings = settings_of(dtype or "float32", overflow, probes, prior, mesh)
    settings.check_prior(dataset.task)
    (count,), (seed,) = whole_numbers(count, "--shots"), whole_numbers(seed or 0, "--seed")
    cell = draw_cell(dataset, shots=count, seed=seed, limit=None, attention=attention)
    if saved:
        cell = dataclasses.replace(cell, demo_indices=tuple(range(len(saved.shots))))
    else:
        warn_of_unused_flags([cell], [recipe], settings, methods_given=True)
    if own.balanced and not count:
        warn_unused("--balanced", "there are no shots")
    warn_of([dataset])
    if target:
        writing.check_fits(sheet, target)
    model = model or USUAL_MODEL
    runner.check_models([model], [(cell, [recipe])], settings)
    if dry_run:
        shown = preview([model], [cell], settings)
        return Predictions([*classes], [], np.zeros((0, len(classes))), shown)

    lm = runner.open_model(model, settings)
    cell = runner.on_model(cell, lm)
    if saved and calibration:
        saved.check(Case(cell, settings, lm), as_path(calibration))
    hosts.check_same("data or flags", [dataset.digest, repr(cell.demo_indices), repr(settings)])
    name = os.fspath(target or sheet.source)
    with pods.open_folder(work_folder(name), name) as folder:
        scored = Scored(cell, [recipe], settings, lm, Store(folder.path, lm.digest))
        try:
            calibrated = scored.calibrated(recipe, np.zeros(len(dataset.test), int), notes)
        except NotApplicable as reason:
            raise RunError(f"--method {recipe.name} does not apply: {reason}.") from None
        for note in [*scored.items.outcome(()).notes, *notes, *scored.notes()]:
            _log.warning("%s", note)
        if keep_at and hosts.is_first():
            fit = fitted(model, lm, cell, settings, recipe.name, classes, scored, calibrated)
            replace_and_keep(keep_at, versioned(fit.model_dump(mode="json"), indent=1).encode())
        del scored
        return _finish(cell, sheet, [*classes], recipe, calibrated, target)


def _recipe(method: MethodLike | None, dataset: Dataset, has_prior: bool, is_saved: bool) -> Recipe:
    """`auto` learns from the rows themselves, which takes more than a few, or else a prior."""
    usual = "auto" if has_prior or len(dataset.test) >= _FEWEST_FOR_AUTO else "contextual"
    *others, recipe = resolve([method or usual])
    if len(others) > 1 or recipe.reads_answers:
        raise RunError(
            "--method takes one method that needs no labels of these rows, such as auto."
        )
    if is_saved and not recipe.is_diagonal:
        raise RunError(
            f"--save-calibration keeps a weight for each class, and {recipe.name} needs more. "
            "Choose a --method such as auto, contextual or batch."
        )
    return recipe


def _check_unused(own: UserData, **others: object) -> None:
    given = [flag for flag in own.flags if flag not in _OF_THE_TEST_FILE]
    given += [f"--{name}".replace("_", "-") for name, value in others.items() if value is not None]
    if given:
        raise RunError(f"--calibration holds the prompt and its weights. Leave out {given[0]}.")


def _check_targets(out: Path | None, keep_at: Path | None, inputs: Sequence[Path]) -> None:
    if out:
        check_target(out, "--out", inputs)
        writing.check_suffix(out)
    if keep_at:
        check_target(keep_at, "--save-calibration", [*inputs, *filter(None, [out])])


def work_folder(out: PathLike) -> Path:
    """Holds the scores, so that the same command resumes, and the lock on `out`."""
    return cache_folder() / "predictions" / digest(os.path.realpath(out))


def _finish(
    cell: Cell,
    sheet: DataTable,
    classes: list[str],
    recipe: Recipe,
    calibrated: np.ndarray,
    out: Path | None,
) -> Predictions:
    best = calib.predict(calibrated)
    places = np.searchsorted(sheet.numbers, [example.line for example in cell.dataset.test])
    chosen = np.full(len(sheet.rows), -1)
    probabilities = np.full((len(sheet.rows), len(classes)), np.nan)
    chosen[places], probabilities[places] = best, np.exp(calibrated)
    if out and hosts.is_first():
        write_predictions(out, sheet, classes, chosen, probabilities)
    rows: list[list[Value]] = []
    for number, name in enumerate(classes):
        sure = probabilities[chosen == number, number]
        mean = Number(sure.mean(), ".2f") if len(sure) else None
        rows.append([name, len(sure), percent(len(sure) / len(best)), mean])
    shown = {cell.dataset.train[row].answer for row in cell.demo_indices}
    notes = [f"Calibration: {recipe.name}. Shots: {len(cell.demo_indices)}."]
    if shown and len(shown) < len(classes):
        notes[0] += f" They show {len(shown)} of the {len(classes)} classes{_more_classes(cell)}."
    notes += [f"Wrote {counted(len(sheet.rows), 'row')} to {out}."] * bool(out)
    table = Table("Predictions", ["class", "rows", "%", "confidence"], rows, notes)
    labels = [classes[number] if number >= 0 else None for number in chosen]
    return Predictions(classes, labels, probabilities, table.text().rstrip())


def _more_classes(cell: Cell) -> str:
    """The flags that would put every labelled class among the shots."""
    labelled = {example.answer for example in cell.dataset.train}
    if {cell.dataset.train[row].answer for row in cell.demo_indices} == labelled:
        return ", as no other has a labelled row"
    flags = [f"--shots {len(labelled)}"] * (len(cell.demo_indices) < len(labelled))
    flags += ["--balanced"] * (cell.dataset.task.shots_from != "balanced")
    return f"; for more, give {' '.join(flags)}" if flags else ""
