"""What the workloads print, and the machine that they ran on."""

import os
import platform
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

Lines = Iterator[str]
"""A workload's output. Each line is printed as soon as it is measured."""


class DisagreementError(Exception):
    """A peer failed or computed different results, so its time cannot be compared."""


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
