"""Calibration as plain functions on arrays, wherever the scores came from.

A method takes log-probabilities [items, classes] and returns calibrated, normalised ones.
"""

from calib.arrays import normalise, predict
from calib.clustering import cluster
from calib.combined import auto
from calib.content_free import contextual, contextual_released, first_token, first_token_released
from calib.hidden_states import hidden
from calib.intervals import paired_interval
from calib.label_free import batch, leave_one_out, pride, prototypical
from calib.metrics import evaluate, label_mass
from calib.supervised import linear, oracle, oracle_heldout

__all__ = [
    "auto",
    "batch",
    "cluster",
    "contextual",
    "contextual_released",
    "evaluate",
    "first_token",
    "first_token_released",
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
