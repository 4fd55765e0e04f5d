"""Checks a spec against its cells and methods, before any model is opened."""

import logging
from collections.abc import Sequence

import numpy as np

from calib.choice import is_skewed
from data.errors import warn_unused
from data.schema.dataset import Dataset
from data.values import listing
from experiments.errors import RunError
from experiments.evaluate.methods.method import Method
from experiments.results.consumes import LABELS
from experiments.spec.cell import Cell
from experiments.spec.declaring import Usage
from experiments.spec.options import Spec
from experiments.spec.options.calibration import MOST_LABELLED_ROWS, ONLY_SOME_USE_A_PRIOR

_log = logging.getLogger("tare")


def check_cells(spec: Spec, cells: Sequence[Cell]) -> None:
    """Refuses the settings that the data cannot support."""
    datasets = list(dict.fromkeys(cell.dataset for cell in cells))
    for dataset in datasets:
        _check_training_rows(spec, dataset)
    for cell in cells:
        if cell.is_graded:
            _check_rows_remain(spec, cell)
    if spec.rotate:
        _check_rotation(spec, datasets)
    if (spec.window or spec.stride) and not any(d.task.documents for d in datasets):
        raise RunError(
            "--window and --stride are for tasks of documents, such as pile. Leave them out."
        )


def warn_of_options(spec: Spec, cells: Sequence[Cell], methods: Sequence[Method]) -> None:
    """Warns of options that have no effect, and of methods that will probably do harm.

    Unless the user chose the `methods`, it goes without saying that some of them do not apply.
    """
    tasks = [dataset.task for dataset in dict.fromkeys(cell.dataset for cell in cells)]
    suited = [method for method in methods if not all(map(method.why_unsuited, tasks))]
    learners = (method.traits for method in suited if method.consumes == LABELS)
    usage = Usage(cells, suited, any(each.can_be_saved or each.is_users for each in learners))
    for name, option in Spec.declared().items():
        is_given = getattr(spec, name) != Spec.model_fields[name].default
        if is_given and option.why_unused and (reason := option.why_unused(usage)):
            warn_unused(option.flag, reason)
    if spec.methods is None:
        return
    for method in methods:
        if method not in suited:
            warn_unused(f"The method {method.name}", str(method.why_unsuited(tasks[0])))
    ignore_prior = [m.name for m in suited if not m.traits.reads_prior and m.name != "none"]
    if spec.prior and ignore_prior and any(method.traits.reads_prior for method in suited):
        warn_unused(f"For {listing(ignore_prior)}, --prior", ONLY_SOME_USE_A_PRIOR)
    balancing = [method.name for method in methods if method.traits.balances_classes]
    if balancing and not spec.prior:
        _warn_of_skew(cells, balancing)


def _warn_of_skew(cells: Sequence[Cell], balancing: Sequence[str]) -> None:
    for dataset, cell in {cell.dataset: cell for cell in cells}.items():
        if is_skewed(counts := np.array(cell.class_counts)):
            _log.warning(
                "%s: the training rows are skewed, with %.0f%% in the largest of %d classes and "
                "%.0f%% in the smallest. Without a prior, %s will push the predictions towards "
                "equal shares. If the test rows are skewed alike, give --prior train.",
                *(dataset.task.name, 100 * counts.max() / counts.sum(), len(counts)),
                *(100 * counts.min() / counts.sum(), listing(balancing)),
            )


def _check_rotation(spec: Spec, datasets: Sequence[Dataset]) -> None:
    if documents := [dataset.task.name for dataset in datasets if dataset.task.documents]:
        raise RunError(
            f"--rotate is for accuracy, and {documents[0]} has documents, which no seed changes. "
            "Run it on its own, with --limit."
        )
    if "seeds" in spec.ensemble:
        raise RunError(
            "--ensemble seeds needs the same items at every seed, and --rotate gives each seed its "
            "own. Give only one of the two."
        )


def _check_training_rows(spec: Spec, dataset: Dataset) -> None:
    task = dataset.task
    if spec.labelled == "all" and len(dataset.train) > MOST_LABELLED_ROWS:
        raise RunError(
            f"--labelled all: {task.name} has {len(dataset.train):,} training rows, and the "
            f"limit is {MOST_LABELLED_ROWS:,}. Give a number."
        )
    if spec.prior == "train":
        if not (task.classes and dataset.train):
            raise RunError(
                f"--prior train counts the classes of training rows, and {task.name} has none. "
                "Give --train, or leave out --prior."
            )
    elif spec.prior and len(spec.prior) != len(task.classes or ()):
        raise RunError(
            f"--prior has {len(spec.prior)} shares, but {task.name} has "
            f"{len(task.classes or ())} classes. Give one for each class, in the task's order."
        )


def _check_rows_remain(spec: Spec, cell: Cell) -> None:
    """Nothing may read an evaluated label, so one file must have rows besides shots and items."""
    dataset = cell.dataset
    if len(dataset.train) > len(cell.test_indices) + len(cell.demo_indices):
        return
    if spec.prior == "train" and dataset.shares_rows:
        flag = "--prior train"
    elif cell.has_own_shots and dataset.has_one_file:
        flag = f"--select {cell.select}"
    else:
        return
    raise RunError(
        f"{flag} reads the labels of rows that are not evaluated, and the one file of "
        f"{dataset.task.name} has too few of them. Lower --limit or --shots, or give a second file "
        "as --test."
    )
