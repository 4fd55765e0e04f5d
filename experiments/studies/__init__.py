"""The studies of Zhao et al. 2021, and two that look into attention."""

import importlib
from typing import TYPE_CHECKING

from experiments.errors import RunError

if TYPE_CHECKING:
    from experiments.studies.study import Study

NAMES = ("paper", "order", "format", "bias", "content-free", "oracle", "attention", "heads")
"""Each is the `STUDY` of its module, which is imported late because `tare --help` lists these."""


def find(name: str) -> "Study":
    if name not in NAMES:
        raise RunError(f"Unknown study {name!r}; choose from {', '.join(NAMES)}.")
    study: Study = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").STUDY
    return study
