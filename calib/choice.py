"""Chooses among methods by their results on labelled rows that they were not fitted on."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

_MOST_MOVED_SHARE = 0.1
_RISK = 0.01  # of taking chance for skew, which costs far more than the opposite mistake
_STANDARD_ERRORS = 1.96


def is_skewed(counts: ArrayLike) -> bool:
    """Whether equal shares would move over a tenth of the rows, and chance does not explain it."""
    found = np.asarray(counts, np.float64)
    excess = found - found.sum() / max(len(found), 1)
    if np.abs(excess).sum() / 2 <= _MOST_MOVED_SHARE * found.sum():
        return False
    from scipy.special import chdtrc  # SciPy is slow to load

    return bool(chdtrc(len(found) - 1, excess @ excess / found.mean()) < _RISK)


def choose(correct: Mapping[str, np.ndarray], balance: np.ndarray | None = None) -> str:
    """Keeps the first method, unless others clearly beat it. Then it takes the best of those.

    A few rows say less about a method than its record on other data sets does, so a lead counts
    only if it passes McNemar's test.

    Args:
        correct: for each method, in order of preference, its credit [rows] from 0 to 1.
        balance: the rows' classes [rows], to judge by balanced accuracy instead of accuracy.

    Returns:
        The name of the chosen method.

    >>> choose({"batch": np.array([1, 1, 0, 0]), "none": np.array([1, 1, 1, 0])})
    'batch'
    """
    first = next(iter(correct))
    weights = 1.0 if balance is None else 1 / np.bincount(balance)[balance]
    leads = {name: weights * (1.0 * each - correct[first]) for name, each in correct.items()}
    clear = [n for n, lead in leads.items() if lead.sum() > _STANDARD_ERRORS * np.linalg.norm(lead)]
    return max(clear, key=lambda name: leads[name].sum(), default=first)
