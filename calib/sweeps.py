"""Exact search for per-class offsets that maximise accuracy, one class at a time."""

import numpy as np

from calib.arrays import predict

_LEAST_GAP = 1e-8  # a threshold between closer margins would make a tie


def count_right(scores: np.ndarray, answers: np.ndarray) -> int:
    return int((predict(scores) == answers).sum())


def sweep(scores: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Offsets [classes] for `scores` such that changing any one cannot get more answers right.

    They are never less accurate than zero offsets. With two classes they are optimal.
    """
    classes = scores.shape[1]
    offsets = np.zeros(classes)
    right, unchanged, column = count_right(scores, answers), 0, 0
    while unchanged < classes and len(scores):
        trial = offsets.copy()
        trial[column] += _best_shift(scores + offsets, answers, column)
        trial_right = count_right(scores + trial, answers)
        if trial_right > right:
            offsets, right, unchanged = trial, trial_right, 0
        unchanged += 1
        column = (column + 1) % classes
    return offsets


def _best_shift(scores: np.ndarray, answers: np.ndarray, column: int) -> float:
    """Finds the shift of class `column`'s scores that gets the most answers right.

    An item's margin is the shift at which its prediction becomes `column`. Accuracy changes only at
    margins, so it is enough to try one shift between each two neighbouring margins.
    """
    others = scores.copy()
    others[:, column] = -np.inf
    margins = others.max(-1) - scores[:, column]
    gains = (answers == column).astype(int) - (answers == predict(others))
    order = np.argsort(margins)
    edges = np.concatenate([[margins.min() - 2], margins[order], [margins.max() + 2]])
    totals = np.concatenate([[0], np.cumsum(gains[order])])
    usable = np.diff(edges) > _LEAST_GAP
    shifts = ((edges[:-1] + edges[1:]) / 2)[usable & (totals == totals[usable].max())]
    return float(shifts[np.abs(shifts).argmin()])
