"""A measured figure beside its target, and the machine that it was measured on."""

import operator
import os
import platform
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

_RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


class DisagreementError(Exception):
    """A peer failed or computed different results, so its time cannot be compared."""


@dataclass(frozen=True)
class Figure:
    """A result and its target. `value` is None if this machine cannot measure it."""

    name: str
    value: float | None
    relation: str
    target: float
    form: str

    @property
    def is_missed(self) -> bool:
        return self.value is not None and not _RELATIONS[self.relation](self.value, self.target)

    def __str__(self) -> str:
        verdict = "not judged" if self.value is None else "MISSED" if self.is_missed else "met"
        value = "-" if self.value is None else self.form.format(self.value)
        target = f"target {self.relation} {self.form.format(self.target)}"
        return f"{self.name:<40}{value:>10}   {target:<20}{verdict}"


Lines = Iterator[Figure | str]
"""A benchmark's output: figures, and text with the measurements behind them."""


def each_round(seconds: Iterable[float]) -> str:
    return ", ".join(f"{each:.2f}" for each in seconds) + " s"


def machine() -> str:
    name = re.search(r"model name\s*: (.*)", _processor_facts())
    return (
        f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, jax {version('jax')}"
    )


def processor_has_bfloat16() -> bool:
    return bool(re.search(r"\b(avx512_|amx_)?bf16\b", _processor_facts()))


def _processor_facts() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
