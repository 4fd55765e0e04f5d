"""A section of a report, before it is drawn or written."""

from dataclasses import dataclass, field

from experiments.reporting.plots import Plot
from experiments.reporting.table import Table


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    details: list[Table] = field(default_factory=list)
    """Tables that are collapsed on the page and left out of the terminal."""
    prompts: dict[str, str] = field(default_factory=dict)
