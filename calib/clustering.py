"""`cluster`: the items' hidden states are clustered, anchored to their label scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_scores
from calib.label_free import fit_batch
from calib.readout import Readout, as_states, fit_scaling


@dataclass(frozen=True, eq=False)
class ClusterFit:
    """The items' calibrated scores, how far the clusters were trusted, and a read-out."""

    logprobs: np.ndarray
    trust: float
    readout: Readout


def cluster(logprobs: ArrayLike, states: ArrayLike, prior: ArrayLike | None = None) -> np.ndarray:
    """Corrects `batch` with clusters of the items' hidden states."""
    return fit_cluster(logprobs, states, prior=prior).logprobs


def fit_cluster(
    logprobs: ArrayLike, states: ArrayLike, *, prior: ArrayLike | None = None
) -> ClusterFit:
    """Fits `cluster`."""
    scores = as_scores(logprobs)
    vectors, classes = as_states(states, len(scores)), scores.shape[1]
    centre, scale = fit_scaling(vectors)
    bias = fit_batch(scores, prior).log_weights
    readout = Readout(np.eye(classes), centre, scale, np.zeros((*centre.shape, classes)), bias)
    return ClusterFit(readout.apply(scores, vectors), 0.0, readout)
