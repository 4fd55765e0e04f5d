"""The paper's general calibration, softmax(W p + b), as a value that can be applied and saved."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_scores, normalise
from calib.weights import ClassWeights


@dataclass(frozen=True, eq=False)
class AffineMap:
    """The fit of a method that maps the classes' normalised probabilities p to W p + b.

    Attributes:
        matrix: W [classes, classes].
        bias: b [classes].

    >>> AffineMap(np.eye(2), np.array([0, 0.5])).apply(np.log([[0.6, 0.4]])).argmax(-1)
    array([1])
    """

    matrix: np.ndarray
    bias: np.ndarray

    def apply(self, logprobs: ArrayLike) -> np.ndarray:
        """Returns the calibrated log-probabilities [items, classes]."""
        probabilities = np.exp(normalise(as_scores(logprobs, classes=len(self.bias))))
        return normalise(probabilities @ self.matrix.T + self.bias)


LabelFit = ClassWeights | AffineMap
"""A fit that reads only the label scores."""
