"""Warns when the user names a method that would balance classes which are far from equal."""

import logging
from collections.abc import Sequence

import numpy as np

from calib.choice import is_skewed
from data.values import listing
from experiments.evaluate.methods.method import Method
from experiments.spec.cell import Cell
from experiments.spec.settings import Settings

_log = logging.getLogger("tare")


def warn_of_skew(cells: Sequence[Cell], methods: Sequence[Method], settings: Settings) -> None:
    balancing = [method.name for method in methods if method.traits.balances_classes]
    if settings.prior or not balancing:
        return
    for dataset, cell in {cell.dataset: cell for cell in cells}.items():
        if is_skewed(counts := np.array(cell.class_counts)):
            _log.warning(
                "%s: the training rows are skewed, with %.0f%% in the largest of %d classes and "
                "%.0f%% in the smallest. Without a prior, %s will push the predictions towards "
                "equal shares. If the test rows are skewed alike, give --prior train.",
                *(dataset.task.name, 100 * counts.max() / counts.sum(), len(counts)),
                *(100 * counts.min() / counts.sum(), listing(balancing)),
            )
