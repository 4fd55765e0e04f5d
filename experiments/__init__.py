"""Runs, studies and reports: whatever the `tare` command does, one call here does too."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from experiments.adaptation import adapt
    from experiments.api import contamination, report, run, study
    from experiments.errors import NotApplicable, RunError
    from experiments.evidence import Evidence
    from experiments.merging import load
    from experiments.methods import Method
    from experiments.planning import plan
    from experiments.predicting.prediction import predict
    from experiments.results import CellResult, Results

__all__ = [
    "CellResult",
    "Evidence",
    "Method",
    "NotApplicable",
    "Results",
    "RunError",
    "adapt",
    "contamination",
    "load",
    "plan",
    "predict",
    "report",
    "run",
    "study",
]
_MODULES = (
    *("errors", "results", "merging", "methods", "evidence", "api"),
    *("predicting.prediction", "adaptation", "planning"),
)


def __getattr__(name: str) -> Any:
    """The names load at first use, since `tare --help` passes through this file."""
    for module in _MODULES if name in __all__ else ():
        found = getattr(importlib.import_module(f"experiments.{module}"), name, None)
        if getattr(found, "__module__", None) == f"experiments.{module}":
            return found
    raise AttributeError(f"module 'experiments' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
