"""Warns when a method would balance classes that the training file shows to be unequal."""

import logging
from collections.abc import Sequence

import numpy as np

from data.values import listing
from experiments.cells.cell import Cell
from experiments.cells.settings import Settings
from experiments.methods.method import Method

_MOST_MOVED_SHARE = 0.1
_log = logging.getLogger("tare")


def warn_of_skew(cells: Sequence[Cell], methods: Sequence[Method], settings: Settings) -> None:
    balancing = [method.name for method in methods if method.traits.balances_classes]
    if settings.prior or not balancing:
        return
    for dataset in dict.fromkeys(cell.dataset for cell in cells):
        if is_skewed(counts := np.array(dataset.class_counts)):
            _log.warning(
                "%s: the training rows are skewed, with %.0f%% in the largest of %d classes and "
                "%.0f%% in the smallest. Without a prior, %s will push the predictions towards "
                "equal shares. If the test rows are skewed alike, give --prior train.",
                *(dataset.task.name, 100 * counts.max() / counts.sum(), len(counts)),
                *(100 * counts.min() / counts.sum(), listing(balancing)),
            )


def is_skewed(counts: np.ndarray) -> bool:
    """Whether equal shares would move over a tenth of the rows, besides what chance would move."""
    if not counts.sum():
        return False
    moved = np.abs(counts / counts.sum() - 1 / len(counts)).sum() / 2
    by_chance = np.sqrt((len(counts) - 1) / (2 * np.pi * counts.sum()))
    return bool(moved > _MOST_MOVED_SHARE + by_chance)
