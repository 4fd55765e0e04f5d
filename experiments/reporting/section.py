"""The parts of a report, before any is drawn or written."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from experiments.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plot:
    """`draw` fills an empty figure; it runs only when the report is written."""

    title: str
    caption: str
    draw: Callable[["Figure"], None]


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    details: list[Table] = field(default_factory=list)
    """Tables that the page shows folded, and the terminal not at all."""
    prompts: dict[str, str] = field(default_factory=dict)
