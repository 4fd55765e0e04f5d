"""The columns that many tables share: a spread over seeds, an interval, and a verdict."""

import math

import numpy as np

from calib.intervals import Interval
from experiments.reporting.table import Number, Value, percent, points

SPREAD_COLUMNS = ("mean", "sd", "worst")
INTERVAL_COLUMNS = ("95% low", "95% high")
HURTS, MAY_HURT = HARMS = ("HURTS", "may hurt")


def spread_values(accuracies: np.ndarray) -> list[Value]:
    return [percent(accuracies.mean()), percent(accuracies.std()), percent(accuracies.min())]


def interval_values(interval: Interval | None) -> list[Value]:
    return [None] * 3 if interval is None else [points(value) for value in interval]


def number(value: float, spec: str = ".1f") -> Number | None:
    """A mean of the scores, which is left blank if the cells lack it."""
    return None if math.isnan(value) else Number(value, spec)


def verdict(gain: Interval | None) -> str:
    if gain is None or abs(gain.mean) < 1e-12:
        return ""
    if gain.mean < 0:
        return HURTS if gain.high < 0 else MAY_HURT
    return "helps" if gain.low > 0 else "may help"
