"""Writes the files of `predict`, and keeps a copy of any that it would overwrite."""

import io
import logging
import math
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data.files.buckets import is_remote
from data.tables.table import DataTable
from data.tables.writing import unused_name, write_table
from data.values import folded
from experiments import files
from experiments.errors import RunError

_DIGITS = 6
_log = logging.getLogger("tare")


def check_target(path: Path, flag: str, inputs: Iterable[Path]) -> None:
    for other in inputs:
        if os.fspath(other) == os.fspath(path) or _is_same_file(path, other):
            raise RunError(f"{flag} {path} would overwrite {other}. Give another name.")
    if not is_remote(path) and path.is_dir():
        raise RunError(f"{flag} {path} is a folder. Give a file's name.")
    files.check_writable(path.parent, flag)


def write_predictions(
    path: Path,
    table: DataTable,
    classes: Sequence[str],
    chosen: np.ndarray,
    probabilities: np.ndarray,
    accepted: np.ndarray | None = None,
) -> None:
    """A row without a prediction has NaN for its probabilities."""

    def numbers(values: np.ndarray) -> list[Any]:
        return [None if math.isnan(v) else round(v, _DIGITS) for v in values.tolist()]

    has_text = ~np.isnan(probabilities[:, 0])
    columns: list[tuple[str, list[Any]]] = [
        ("prediction", [classes[n] if h else None for n, h in zip(chosen, has_text, strict=True)]),
        ("confidence", numbers(probabilities.max(-1))),
        *([] if accepted is None else [("accepted", accepted.tolist())]),
        *((f"p_{name}", numbers(p)) for name, p in zip(classes, probabilities.T, strict=True)),
    ]
    added: dict[str, list[Any]] = {}
    taken = {folded(name) for name in table.header}
    for name, values in columns:
        if (free := unused_name(name, taken)) != name:
            _log.warning("There is a column %r already, so the new one is %r.", name, free)
        added[free] = values
        taken.add(folded(free))
    content = io.BytesIO()
    write_table(content, path.suffix, table, added, classes)
    replace_and_keep(path, content.getvalue())


def replace_and_keep(path: Path, content: bytes) -> None:
    """Writes an output, and says where any other content of the file was copied to."""
    are_same: Callable[[bytes, bytes], bool] = operator.eq
    if path.suffix.lower() == ".xlsx":
        from data.tables import workbook  # its library is slow to load

        are_same = workbook.have_same_content
    if kept := files.replace_and_keep(path, content, are_same):
        _log.warning("%s had other content, which is kept as %s.", path, kept)


def _is_same_file(first: Path, second: Path) -> bool:
    if is_remote(first) or is_remote(second):
        return False
    both_exist = first.exists() and second.exists()
    return first.samefile(second) if both_exist else first.resolve() == second.resolve()
