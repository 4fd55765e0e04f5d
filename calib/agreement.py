"""Intervals for how far one calibration agrees with another: in its gain, and in its weights."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from calib.intervals import Interval, mean_interval
from calib.spread import Scores, student

_NEARLY_ONE = 1 - 1e-12


def share_interval(
    before: Sequence[Scores], after: Sequence[Scores], best: Sequence[Scores], weights: ArrayLike
) -> Interval | None:
    """Fieller's interval for (after - before) ÷ (best - before), the share of a gap that is closed.

    It holds each share s for which the interval of the gain less s times the gap includes zero.

    Args:
        before: each task's scores without calibration.
        after: those of a method, on the same seeds and items.
        best: those at the far end of the gap.
        weights: each task's share of the means.

    Returns:
        The interval, or None unless the gap is clearly above zero.
    """
    from scipy.optimize import brentq  # slow to import

    def mixed(of_gain: float, of_gap: float) -> Interval:
        parts = (
            a._replace(values=of_gain * (b.values - a.values) + of_gap * (c.values - a.values))
            for a, b, c in zip(before, after, best, strict=True)
        )
        return mean_interval(*parts, weights=weights)

    if mixed(0, 1).low <= 0:
        return None
    share = mixed(1, 0).mean / mixed(0, 1).mean

    def end(side: int) -> float:
        # Searching over the angle whose tangent is s brings every share into a finite range.
        def clearance(angle: float) -> float:
            return mixed(-side * math.cos(angle), side * math.sin(angle)).low

        centre, far = math.atan(share), side * math.pi / 2
        return math.tan(brentq(clearance, centre, far)) if clearance(centre) < 0 else share

    return Interval(share, end(-1), end(1))


def correlation_interval(x: np.ndarray, y: np.ndarray) -> Interval | None:
    """Pearson's r, with Student's t on Fisher's z and the jackknife's standard error over seeds.

    Args:
        x: values [seeds] or [seeds, classes].
        y: values of the same shape.

    Returns:
        The interval, or None if there are under four seeds, or too few in which the values vary.
    """
    seeds = len(x)
    samples = [(np.delete(x, seed, 0), np.delete(y, seed, 0)) for seed in range(seeds)]
    if seeds < 4 or not all(np.ptp(values) for sample in samples for values in sample):
        return None
    found = [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in [(x, y), *samples]]
    z = np.arctanh(np.clip(found, -_NEARLY_ONE, _NEARLY_ONE))
    reach = student(seeds - 1, 0.95) * math.sqrt((seeds - 1) * z[1:].var())
    return Interval(*np.tanh([z[0], z[0] - reach, z[0] + reach]).tolist())
