"""Checks a spec against its cells and methods, before any model is opened."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from calib.choice import is_skewed
from data.errors import warn_unused
from data.schema.dataset import Dataset
from data.values import listing
from experiments.errors import RunError
from experiments.evaluate.methods.method import Method
from experiments.evaluate.methods.recommending import methods_given
from experiments.results.consumes import LABELS
from experiments.results.titles import value_name
from experiments.spec.cell import OTHER_AXES, Cell
from experiments.spec.declaring import Usage
from experiments.spec.names import probe_set_name
from experiments.spec.options import Spec
from experiments.spec.options.calibration import MOST_LABELLED_ROWS, ONLY_SOME_USE_A_PRIOR

_NAMED_AXES = ("format", "select", "scoring", "verbalizer")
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
        _check_rotation(spec, cells)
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


def check_compared(spec: Spec, cells: Sequence[Cell], methods: Sequence[Method]) -> None:
    """Refuses a --compare whose two names this run will not have on one axis."""
    if not spec.compare:
        return
    # Whether a model shows its hidden states is not known until it is opened.
    possible = [methods_given(c, spec, methods, states) for c in cells for states in (True, False)]
    values: dict[str, list[Any]] = {
        "model": [getattr(model, "name", model) for model in spec.model],
        "method": [method.name for each in possible for method in each],
        "attention": [cell.attention.name for cell in cells if cell.attention],
        "shots": [len(cell.demo_indices) for cell in cells],
        "probe_set": [probe_set_name(cell.probes) for cell in cells if cell.probes],
        **{key: [cell.axes[key] for cell in cells] for key in OTHER_AXES},
        **{key: [getattr(cell, key) for cell in cells] for key in _NAMED_AXES},
    }
    names = {axis: list(dict.fromkeys(map(value_name, each))) for axis, each in values.items()}
    # A model's label may add a step, a server or a chat mode to its name.
    labels = tuple(name + mark for name in names["model"] for mark in ("@step", " "))
    for first, second in spec.compare:
        are_models = all(f"{name} ".startswith(labels) for name in (first, second))
        if first == second or not (
            are_models or any({first, second} <= {*n} for n in names.values())
        ):
            choices = "; ".join(f"{axis}: {', '.join(n)}" for axis, n in names.items() if n[1:])
            raise RunError(
                f"--compare {first},{second} needs two of one kind, such as two models or two "
                f"methods. This run has {choices or 'only one of each'}."
            )


def _check_rotation(spec: Spec, cells: Sequence[Cell]) -> None:
    flag = "--precision" if spec.precision else "--budget" if spec.budget else "--rotate"
    if documents := [cell.family for cell in cells if cell.dataset.task.documents]:
        raise RunError(
            f"{flag} is for accuracy, and {documents[0]} has documents, which no seed changes. Run "
            "it on its own, with --limit."
        )
    if "seeds" in spec.ensemble:
        raise RunError(
            f"--ensemble seeds needs the same items at every seed, and {flag} gives each seed its "
            "own. Give only one of the two."
        )
    if not (spec.adds_seeds or any(c.limit and c.limit < len(c.dataset.test) for c in cells)):
        warn_unused("--rotate", "every seed evaluates all the test rows; give a smaller --limit")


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
