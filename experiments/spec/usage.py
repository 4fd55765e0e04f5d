"""The reasons why an option may have no effect on a run, for `Option.why_unused`.

`data.loaders` warns in the same way of the flags that describe files.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

ONLY_SOME_USE_A_PRIOR = "only the methods auto, batch, cluster and hidden use it"


class Usage(NamedTuple):
    """What a run is about to do."""

    cells: Sequence[Any]
    """Its `Cell`s."""
    methods: Sequence[Any]
    """The `Method`s that suit at least one of its tasks."""
    fits_on_labelled_rows: bool


def without_probes(run: Usage) -> str | None:
    if any(method.traits.reads_probes for method in run.methods):
        return None
    return "no method here uses content-free inputs, as contextual does"


def without_prior(run: Usage) -> str | None:
    is_used = any(method.traits.reads_prior for method in run.methods)
    return None if is_used else ONLY_SOME_USE_A_PRIOR


def without_labelled_rows(run: Usage) -> str | None:
    compares_states = any(cell.selector.name == "nearest-states" for cell in run.cells)
    fits_a_temperature = not run.cells[0].is_graded
    if run.fits_on_labelled_rows or compares_states or fits_a_temperature:
        return None
    return "of the built-in methods, only hidden and recommended use it"


def without_shots(run: Usage) -> str | None:
    return None if any(cell.demo_indices for cell in run.cells) else "there are no shots"


def with_only_documents(run: Usage) -> str | None:
    if all(cell.dataset.task.documents for cell in run.cells):
        return "documents are scored in windows; see --window and --stride"
    return None


def with_single_documents(run: Usage) -> str | None:
    """WikiText is a single document too, but there the limit counts its articles."""
    for cell in run.cells:
        task, documents = cell.dataset.task, len(cell.dataset.test)
        if not (cell.limit and task.documents and documents == 1 and task.reader != "wikitext"):
            return None
    return "it counts documents, and the file is a single one"
