"""`experiments.Classifier`: `predict` for texts in memory, as a scikit-learn estimator."""

import dataclasses
import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

import calib
from data.files.buckets import as_path
from data.loaders.in_memory import labelled_dataset, unlabelled_dataset
from experiments.backends import Backend
from experiments.errors import RunError
from experiments.evaluate.labelled_rows import labelled_rows
from experiments.predicting.classifying import Classified
from experiments.predicting.confidence import accept
from experiments.predicting.outputs import check_target
from experiments.predicting.predictor import Predictor
from experiments.predicting.saved_calibration import LEFT_OPEN, SavedCalibration
from experiments.spec.grid import PathLike
from experiments.spec.options import Spec
from experiments.spec.options.calibration import USUAL_LABELLED_ROWS
from experiments.spec.options.model import ModelOptions
from experiments.spec.signatures import taking_options_of
from gpt.text import layouts

if TYPE_CHECKING:
    from experiments.commands import keywords as types

_DEFAULTS = {keyword: option.default for keyword, option in Spec.taken_by("Classifier").items()}
_log = logging.getLogger("tare")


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

    @taking_options_of("Classifier")
    def __init__(self, **keywords: Unpack["types.Classifier"]) -> None:
        """Keeps the arguments unchanged, as scikit-learn requires. `fit` checks them.

        Args:
            **keywords: the flags of `tare predict` that do not concern files.
        """
        if unknown := keywords.keys() - _DEFAULTS.keys():
            raise TypeError(f"Classifier() got an unexpected keyword argument {unknown.pop()!r}")
        for keyword, value in (_DEFAULTS | dict(keywords)).items():
            setattr(self, keyword, value)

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
        spec = Spec.of("Classifier", **self.get_params(deep=False))
        (task,), (format,) = spec.task or [None], spec.format or [None]
        dataset, classes = labelled_dataset(X, y, dict(spec), task, format)
        predictor = Predictor.to_fit(spec, dataset, kept_for="Classifier")
        # The labelled rows serve as the items too, so that each text is scored once. As in
        # `predict`, a long one is truncated, whatever holds for the texts to label.
        cell = predictor.cell
        rows = labelled_rows(cell, spec) or cell.test_indices[:USUAL_LABELLED_ROWS]
        fitting = dataclasses.replace(
            predictor,
            cell=dataclasses.replace(cell, test_indices=tuple(rows)),
            spec=spec.model_copy(update={"overflow": "truncate"}),
        )
        result = self._label(fitting)
        for note in result.notes:
            _log.warning("%s", note)
        saved = predictor.calibration(self._backend(predictor), list(map(str, classes)), result)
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
        max_error = Spec.of("Classifier", max_error=vars(self)["max_error"]).max_error
        if max_error is None:
            raise RunError("accepted needs a limit. Give the classifier max_error, such as 0.1.")
        confidence = np.exp(self._logprobs(X, max_error)).max(-1)
        return accept(confidence, self._saved.held_out, max_error)[0]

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
        prompt = saved.as_task(Path()).formats["default"]
        to_fit_again: dict[str, Any] = {
            "shots": len(saved.shots),
            "method": saved.method,
            "labels": dict(zip(saved.class_values, prompt.labels or (), strict=True)),
            "instruction": prompt.instruction,
            "template": prompt.template,
        }
        return cls(**to_fit_again | saved.keywords(options))._fitted(saved)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled classifier opens its model again."""
        return {key: value for key, value in super().__getstate__().items() if key != "_opened"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Whatever tare has gained since the classifier was pickled is at its default."""
        super().__setstate__(_DEFAULTS | state)
        if "_saved" in state:
            self._saved = SavedCalibration.model_construct(**vars(state["_saved"]))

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

    def _logprobs(self, texts: Iterable[str], max_error: float | None = None) -> np.ndarray:
        self._check_fitted()
        # Whatever `set_params` has changed in the prompt waits for the next `fit`.
        given = {keyword: getattr(self, keyword) for keyword in LEFT_OPEN & _DEFAULTS.keys()}
        if layouts.built_in(self._saved.attention):
            del given["attention"]
        keywords = self._saved.keywords(given | {"max_error": max_error})
        dataset = unlabelled_dataset(self._saved.as_task(Path()), texts, self._saved.examples)
        if not dataset.test:
            return np.zeros((0, len(self.classes_)))
        spec = Spec.of("Classifier", **keywords)
        result = self._label(Predictor.to_apply(spec, dataset, self._saved))
        for note in result.row_notes:
            _log.warning("%s", note)
        return result.logprobs

    def _label(self, predictor: Predictor) -> Classified:
        with tempfile.TemporaryDirectory(prefix="tare-") as scores:
            return predictor.label(self._backend(predictor), Path(scores))

    def _backend(self, predictor: Predictor) -> Backend:
        """The model stays in memory until the next `fit`, or a change in how it is opened."""
        key = [getattr(predictor.spec, name) for name in ModelOptions.model_fields]
        opened: tuple[object, Backend] | None = vars(self).get("_opened")
        # A model that is in memory already may have been trained since.
        if opened is None or opened[0] != key or not isinstance(predictor.spec.model[0], str):
            predictor.check_model()
            self._opened = opened = key, predictor.open_model()
        return opened[1]
