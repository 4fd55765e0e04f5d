"""Calibration as plain functions on arrays, wherever the scores came from.

A method takes log-probabilities [items, classes] and returns calibrated, normalised ones. Its
`fit_` function, where it has one, returns the fit as a value that can be applied to other items.
"""

from calib.affine import AffineMap
from calib.arrays import normalise, predict
from calib.clustering import cluster, fit_cluster
from calib.combined import auto
from calib.confidence import acceptance_threshold, fit_temperature
from calib.content_free import (
    contextual,
    contextual_released,
    first_token,
    first_token_released,
    fit_contextual,
)
from calib.hidden_states import fit_hidden, hidden
from calib.intervals import paired_interval
from calib.label_free import batch, fit_batch, leave_one_out, pride, prototypical
from calib.metrics import evaluate, label_mass
from calib.readout import Readout
from calib.supervised import fit_linear, fit_oracle, linear, oracle, oracle_heldout
from calib.weights import ClassWeights

__all__ = [
    "AffineMap",
    "ClassWeights",
    "Readout",
    "acceptance_threshold",
    "auto",
    "batch",
    "cluster",
    "contextual",
    "contextual_released",
    "evaluate",
    "first_token",
    "first_token_released",
    "fit_batch",
    "fit_cluster",
    "fit_contextual",
    "fit_hidden",
    "fit_linear",
    "fit_oracle",
    "fit_temperature",
    "hidden",
    "label_mass",
    "leave_one_out",
    "linear",
    "normalise",
    "oracle",
    "oracle_heldout",
    "paired_interval",
    "predict",
    "pride",
    "prototypical",
]
