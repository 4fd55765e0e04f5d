"""Warns of each flag that has no effect on a run's tasks and methods.

`data.loaders.loading` does the same for the flags that describe files.
"""

from collections.abc import Sequence

from data.errors import warn_unused
from data.values import listing
from experiments.evaluate.methods.method import Method
from experiments.results.consumes import LABELS
from experiments.spec.cell import Cell
from experiments.spec.selection import NEAREST_STATES
from experiments.spec.settings import Settings


def warn_of_unused_flags(
    cells: Sequence[Cell], methods: Sequence[Method], settings: Settings, methods_given: bool
) -> None:
    """`methods_given` says that the user chose `methods`, which are otherwise defaults."""
    tasks = [dataset.task for dataset in dict.fromkeys(cell.dataset for cell in cells)]
    suited = [method for method in methods if not all(map(method.why_unsuited, tasks))]
    for method in methods:
        if methods_given and method not in suited:
            warn_unused(f"The method {method.name}", str(method.why_unsuited(tasks[0])))
    has_probes = settings.probes or any(cell.probes for cell in cells)
    if has_probes and not any(method.traits.reads_probes for method in suited):
        flag = "--probe" if settings.probes else "--probe-set"
        warn_unused(flag, "no method here uses content-free inputs, as contextual does")
    ignore_prior = [m.name for m in suited if not m.traits.reads_prior and m.name != "none"]
    only_some = "only the methods auto, batch, cluster and hidden use it"
    if settings.prior and not any(method.traits.reads_prior for method in suited):
        warn_unused("--prior", only_some)
    elif settings.prior and ignore_prior and methods_given:
        warn_unused(f"For {listing(ignore_prior)}, --prior", only_some)
    reads_rows = [
        m for m in suited if m.consumes == LABELS and (m.traits.can_be_saved or m.traits.is_users)
    ]
    is_used = reads_rows or any(cell.selector is NEAREST_STATES for cell in cells)
    if settings.labelled is not None and not is_used and cells[0].is_graded:
        warn_unused("--labelled", "of the built-in methods, only hidden and recommended use it")
    if settings.overflow and all(task.documents for task in tasks):
        warn_unused("--overflow", "documents are scored in windows; see --window and --stride")
