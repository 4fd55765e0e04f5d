"""Warns of each flag that a run's tasks and methods give nothing to act on.

`data.loaders.loading` does the same for the flags that describe files.
"""

from collections.abc import Sequence

from data.errors import warn_unused
from data.values import listing
from experiments.cells.cell import Cell, Settings
from experiments.methods.method import Recipe


def warn_of_unused_flags(
    cells: Sequence[Cell], recipes: Sequence[Recipe], settings: Settings, methods_given: bool
) -> None:
    """`methods_given` says that the user chose `recipes`, which are otherwise defaults."""
    tasks = [dataset.task for dataset in dict.fromkeys(cell.dataset for cell in cells)]
    suited = [r for r in recipes if not all(r.unsuited(task) for task in tasks)]
    for recipe in recipes if methods_given else ():
        if recipe not in suited:
            warn_unused(f"The method {recipe.name}", str(recipe.unsuited(tasks[0])))
    if settings.probes and not any(recipe.reads_probes for recipe in suited):
        warn_unused("--probe", "no method here uses content-free inputs, as contextual does")
    if settings.prior and not any(recipe.reads_prior for recipe in suited):
        warn_unused("--prior", "only the methods auto and batch use it")
    elif settings.prior and (others := _without_prior(suited)):
        warn_unused(f"For {listing(others)}, --prior", "only the methods auto and batch use it")
    if settings.overflow and all(task.documents for task in tasks):
        warn_unused("--overflow", "documents are scored in windows; see --window and --stride")


def _without_prior(recipes: Sequence[Recipe]) -> list[str]:
    return [recipe.name for recipe in recipes if not recipe.reads_prior and recipe.name != "none"]
