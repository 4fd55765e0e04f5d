"""Fits a calibration and labels rows. `predict` and `Classifier` are thin fronts of this."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from data.schema.dataset import Dataset
from experiments.backends import Backend
from experiments.commands import runner
from experiments.commands.checks import check_cells, warn_of_options
from experiments.errors import RunError
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import RECOMMENDED, resolve
from experiments.evaluate.methods.method import Method
from experiments.evaluate.scoring.scorer import Scorer
from experiments.evaluate.scoring.state_similarity import StateSimilarity
from experiments.evaluate.scoring.store import ScoreStore
from experiments.predicting.classifying import Classified, classify
from experiments.predicting.confidence import with_temperature
from experiments.predicting.saved_calibration import SavedCalibration
from experiments.spec.cell import Cell
from experiments.spec.grid import cell_to_label, log_data_notes
from experiments.spec.options import Spec


@dataclass(frozen=True)
class Predictor:
    """A prompt, a method and the rows to label. Making one checks them, and opens no model."""

    spec: Spec
    cell: Cell
    method: Method
    saved: SavedCalibration | None = None
    """The calibration to apply, if none is to be fitted."""

    @classmethod
    def to_fit(cls, spec: Spec, dataset: Dataset, kept_for: str | None = None) -> Self:
        """One that learns from the data set. `kept_for` names what needs the fit for other rows."""
        *others, method = resolve(spec.methods or [RECOMMENDED])
        if len(others) > 1 or method.traits.reads_answers:
            raise RunError(
                "--method takes one method that needs no labels of these rows, such as batch."
            )
        cell = cell_to_label(spec, dataset)
        check_cells(spec, [cell])
        if kept_for:
            _check_can_be_kept(cell, method, kept_for)
        warn_of_options(spec, [cell], [method])
        log_data_notes([dataset])
        return cls(spec, cell, method)

    @classmethod
    def to_apply(cls, spec: Spec, dataset: Dataset, saved: SavedCalibration) -> Self:
        """One that learns nothing. It takes `saved.keywords` as a spec, and the shots as rows."""
        spec = spec.model_copy(update={"shots": (0,)})
        shots = tuple(range(len(saved.shots)))
        cell = dataclasses.replace(cell_to_label(spec, dataset), demo_indices=shots)
        log_data_notes([dataset])
        return cls(spec, cell, saved.as_method(), saved)

    def check_model(self) -> None:
        runner.check_models(self.spec.model, [self.cell], self.spec)

    def open_model(self) -> Backend:
        return runner.open_model(self.spec.model[0], self.spec)

    def job(self, backend: Backend) -> Job:
        return Job(self.cell, self.spec, backend)

    def label(self, backend: Backend, scores: Path) -> Classified:
        """Labels the rows, with the model's scores stored in the folder `scores`."""
        if self.saved:
            name = self.spec.calibration or "This classifier"
            self.saved.check(self.job(backend), name, bounds_error=self.spec.max_error is not None)
        scorer = Scorer(backend, ScoreStore(scores, backend.model.digest))
        job = Job(StateSimilarity(scorer).given_to(self.cell), self.spec, backend)
        result = classify(job, self.method, scorer, needs_held_out=self.spec.max_error is not None)
        if self.saved is None:
            return result
        held_out = self.saved.held_out
        logprobs = with_temperature(result.logprobs, held_out)
        return result._replace(logprobs=logprobs, held_out=held_out)

    def calibration(
        self, backend: Backend, classes: Sequence[str], result: Classified
    ) -> SavedCalibration:
        return SavedCalibration.of(self.job(backend), classes, result)


def _check_can_be_kept(cell: Cell, method: Method, kept_for: str) -> None:
    if not method.traits.can_be_saved:
        raise RunError(
            f"{kept_for} applies a fit to other rows, and {method.name} does not give one. Choose "
            "a --method such as hidden, cluster, batch or contextual."
        )
    if cell.has_own_shots:
        raise RunError(
            f"{kept_for} applies one prompt to other rows, but --select {cell.selector.name} gives "
            "each row shots of its own. Choose random or balanced."
        )
