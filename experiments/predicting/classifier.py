"""`experiments.Classifier`: `predict` for texts in memory, as a scikit-learn estimator."""

import dataclasses
import logging
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

import calib
from data.files.buckets import as_path
from data.loaders.in_memory import labelled_dataset, unlabelled_dataset
from data.loaders.user_data import Labels, UserDataFlags
from experiments.backends import Backend, MeshLike
from experiments.commands import runner
from experiments.commands.skew import warn_of_skew
from experiments.errors import RunError
from experiments.evaluate.job import Job
from experiments.evaluate.labelled_rows import labelled_rows
from experiments.evaluate.methods.builtin import MethodLike
from experiments.evaluate.methods.method import Method
from experiments.evaluate.scoring.scorer import Scorer
from experiments.evaluate.scoring.store import ScoreStore
from experiments.predicting.classifying import (
    Classified,
    check_can_be_kept,
    classify,
    one_method,
)
from experiments.predicting.confidence import accept, check_max_error, with_temperature
from experiments.predicting.outputs import check_target
from experiments.predicting.saved_calibration import SavedCalibration
from experiments.spec.cell import Cell, draw_cell
from experiments.spec.grid import PathLike, log_data_notes, whole_numbers
from experiments.spec.settings import (
    DEFAULT_MODEL,
    USUAL_LABELLED_ROWS,
    Labelled,
    Prior,
    Settings,
    chat_from_flags,
    endpoint_from_flags,
    settings_from_flags,
)
from gpt.text.layouts import LayoutLike, as_layout

_log = logging.getLogger("tare")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, BaseEstimator):
    """A few-shot text classifier with calibrated probabilities and scikit-learn's interface.

    Its arguments are those of `predict`. All fitting happens in `fit`, so a text's prediction never
    depends on the other texts. A method for unlabelled inputs, such as `batch`, is fitted on the
    training texts.

    Attributes:
        classes_: the labels that `fit` saw, sorted. They name the columns of `predict_proba`.
        method_: the name of the method that was fitted.

    >>> Classifier(model="gpt2", shots=8).set_params(method="hidden")
    Classifier(method='hidden', shots=8)
    """

    model: PathLike = DEFAULT_MODEL
    shots: int | None = None
    method: MethodLike | None = None
    seed: int = 0
    labels: Labels | None = None
    instruction: str | None = None
    template: str | None = None
    balanced: bool = False
    task: PathLike | None = None
    format: str | None = None
    attention: LayoutLike | None = None
    dtype: str = "float32"
    overflow: str | None = None
    probes: str | Sequence[str] | None = None
    prior: Prior | None = None
    labelled: Labelled | None = None
    max_error: float | None = None
    mesh: MeshLike = None
    chat: bool | None = None
    chat_prefill: bool = False
    no_chat: bool = False
    endpoint: str | None = None
    tokenizer: PathLike | None = None
    concurrency: int | None = None

    def fit(self, X: Iterable[str], y: Iterable[Any]) -> Self:
        """Draws the shots from labelled texts, and fits the method on the others.

        Args:
            X: the texts, as a list, array or series of strings.
            y: each text's class, as a string or a number.

        Returns:
            This classifier.
        """
        # The weights may have been replaced under the same name.
        self._opened: tuple[object, Backend] | None = None
        check_max_error(self.max_error)
        flags = UserDataFlags(
            labels=self.labels,
            instruction=self.instruction,
            template=self.template,
            balanced=self.balanced,
        )
        dataset, classes = labelled_dataset(X, y, flags, self.task, self.format)
        settings = self._settings()
        settings.check_against(dataset)
        log_data_notes([dataset])
        shots = max(dataset.task.defaults.shots) if self.shots is None else self.shots
        (shots,), (seed,) = whole_numbers(shots, "shots"), whole_numbers(self.seed, "seed")
        layout = None if self.attention is None else as_layout(self.attention)
        cell = draw_cell(dataset, shots=shots, seed=seed, limit=None, attention=layout)
        cell = dataclasses.replace(cell, is_graded=False)
        # The labelled rows serve as the items too, so that each text is scored once.
        rows = labelled_rows(cell, settings) or cell.test_indices[:USUAL_LABELLED_ROWS]
        cell = dataclasses.replace(cell, test_indices=tuple(rows))
        method = one_method(self.method)
        check_can_be_kept(method, "Classifier")
        warn_of_skew([cell], [method], settings)
        job = Job(cell, settings, self._open(cell, settings))
        # As in `predict`, a long labelled text is truncated, whatever holds for the texts to label.
        fitting = Job(cell, dataclasses.replace(settings, overflow="truncate"), job.backend)
        result = _classify(fitting, method, needs_held_out=self.max_error is not None)
        saved = SavedCalibration.of(job, list(map(str, classes)), result)
        return self._fitted(saved.model_copy(update={"values": tuple(classes)}))

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Labels texts.

        Args:
            X: the texts, as a list, array or series of strings.

        Returns:
            Each text's likeliest class [texts], as an entry of `classes_`.
        """
        chosen = calib.predict(self._logprobs(X))
        return np.array(self._saved.class_values)[chosen]

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """Gives each text's calibrated probabilities.

        Args:
            X: the texts, as a list, array or series of strings.

        Returns:
            Probabilities [texts, classes], with the classes in the order of `classes_`.
        """
        logprobs = self._logprobs(X)
        return np.exp(logprobs[:, np.argsort(self._saved.class_values)])

    def accepted(self, X: Iterable[str]) -> np.ndarray:
        """Tells which predictions are confident enough for an error rate of `max_error`.

        Args:
            X: the texts, as a list, array or series of strings.

        Returns:
            Booleans [texts]. `docs/your-data.md` states the guarantee.
        """
        if self.max_error is None:
            raise RunError("accepted needs a limit. Give the classifier max_error, such as 0.1.")
        check_max_error(self.max_error)
        confidence = np.exp(self._logprobs(X, bounds_error=True)).max(-1)
        return accept(confidence, self._saved.held_out, self.max_error)[0]

    def save(self, path: PathLike) -> None:
        """Writes the prompt and the fit, for `Classifier.load` or `tare predict --calibration`.

        Args:
            path: a JSON file. Another file of that name is kept under a numbered name.
        """
        self._check_fitted()
        check_target(as_path(path), "save", ())
        self._saved.write(as_path(path))

    @classmethod
    def load(cls, path: PathLike, **options: Any) -> Self:
        """Reads a file from `save` or from `tare predict --save-calibration`.

        Args:
            path: the file.
            **options: what a file does not hold: `max_error`, `mesh`, `endpoint`, a mask function
                as `attention`, or the `model` if its folder has moved.

        Returns:
            A fitted classifier.
        """
        saved = SavedCalibration.read(as_path(path))
        stored: dict[str, Any] = {
            "model": saved.model,
            "shots": len(saved.shots),
            "method": saved.method,
            "dtype": saved.choose_dtype(options.get("endpoint")) or "float32",
            "overflow": saved.overflow,
            "probes": saved.probes,
            "chat": saved.chat == "chat",
            "chat_prefill": saved.chat == "chat-prefill",
        }
        prompt = saved.as_task(Path()).formats["default"]
        stored["labels"] = dict(zip(saved.class_values, prompt.labels or (), strict=True))
        stored["instruction"], stored["template"] = prompt.instruction, prompt.template
        options["attention"] = saved.choose_attention(options.get("attention"))
        return cls(**stored | options)._fitted(saved)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled classifier opens its model again."""
        return {key: value for key, value in super().__getstate__().items() if key != "_opened"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _fitted(self, saved: SavedCalibration) -> Self:
        self._saved, self.method_ = saved, saved.method
        self.classes_ = np.sort(saved.class_values)
        return self

    def _check_fitted(self) -> None:
        if not hasattr(self, "classes_"):
            raise NotFittedError("This Classifier has no labelled texts yet. Call fit first.")

    def _logprobs(self, texts: Iterable[str], bounds_error: bool = False) -> np.ndarray:
        self._check_fitted()
        saved, settings = self._saved, dataclasses.replace(self._settings(), prior=None)
        dataset = unlabelled_dataset(saved.as_task(Path()), texts, saved.examples)
        if not dataset.test:
            return np.zeros((0, len(self.classes_)))
        cell = saved.cell_for(dataset, as_layout(self.attention or saved.attention))
        job = Job(cell, settings, self._open(cell, settings))
        saved.check(job, "This classifier", bounds_error)
        result = _classify(job, saved.as_method(), warns_of_rows=True)
        return with_temperature(result.logprobs, saved.held_out)

    def _settings(self) -> Settings:
        turns = chat_from_flags(self.chat, self.chat_prefill, self.no_chat)
        server = endpoint_from_flags(self.endpoint, self.tokenizer, self.concurrency)
        scoring = (self.dtype, self.overflow, self.probes, self.prior, self.mesh)
        return settings_from_flags(*scoring, turns, server, self.labelled)

    def _open(self, cell: Cell, settings: Settings) -> Backend:
        """The model stays in memory until the next `fit`, or a change in how it is opened."""
        key = (self.model, settings.dtype, settings.mesh, settings.endpoint, settings.chat)
        opened: tuple[object, Backend] | None = vars(self).get("_opened")
        if opened is None or opened[0] != key:
            runner.check_models([self.model], [cell], settings)
            self._opened = opened = key, runner.open_model(self.model, settings)
        return opened[1]


def _classify(
    job: Job, method: Method, needs_held_out: bool = False, warns_of_rows: bool = False
) -> Classified:
    with tempfile.TemporaryDirectory(prefix="tare-") as folder:
        scorer = Scorer(job.backend, ScoreStore(Path(folder), job.model.digest))
        result = classify(job, method, scorer, needs_held_out)
    for note in result.row_notes if warns_of_rows else result.notes:
        _log.warning("%s", note)
    return result
