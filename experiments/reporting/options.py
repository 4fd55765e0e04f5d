"""What the user may choose about a report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from experiments.errors import RunError
from experiments.results.cell_result import CellResult
from experiments.results.run import FinishedRun

Run = TypeVar("Run", bound=FinishedRun)

_LEAST_INCHES, _MOST_INCHES = (2.5, 1.2), 30


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    compare: Sequence[tuple[str, str]] = ()
    methods: Sequence[str] | None = None
    """The methods to show beside `none`, or None for all."""
    figure_size: tuple[float, float] | None = None
    """In inches, the width of every figure and the height of each row of its panels."""
    figure_formats: Sequence[str] = ("png", "pdf")

    def shown(self, results: Run) -> Run:
        """Returns the results with only the chosen methods."""
        if self.methods is None:
            return results
        known = dict.fromkeys(name for cell in results.cells for name in cell.info["consumes"])
        if missing := [name for name in self.methods if name not in known]:
            raise RunError(
                f"--methods: the runs have no {missing[0]}. They have {', '.join(known)}."
            )
        return replace(results, cells=list(map(self._with_methods, results.cells)))

    def _with_methods(self, cell: CellResult) -> CellResult:
        info, kept = cell.info.copy(), ["none", *(self.methods or ())]
        info["metrics"] = {name: info["metrics"][name] for name in kept if name in info["metrics"]}
        info["consumes"] = {n: info["consumes"][n] for n in kept if n in info["consumes"]}
        if "calibrations" in info:
            info["calibrations"] = {n: w for n, w in info["calibrations"].items() if n in kept}
        return cell.with_info(info)


def as_figure_size(given: str | Sequence[float] | None) -> tuple[float, float] | None:
    """Takes a text such as `6.5x2.4`, or two numbers."""
    if given is None:
        return None
    try:
        parts = re.split("[x,]", given.lower()) if isinstance(given, str) else given
        width, height = map(float, parts)
    except ValueError:
        width = height = 0
    if not (_LEAST_INCHES[0] <= width <= _MOST_INCHES >= height >= _LEAST_INCHES[1]):
        raise RunError(
            f"--figure-size takes a width and a height in inches, from 2.5x1.2 to 30x30, not "
            f"{given!r}."
        )
    return width, height
