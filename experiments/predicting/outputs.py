"""Writes the files of `predict`, and keeps a copy of any that it would overwrite."""

import io
import itertools
import logging
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data.files.atomic import remove_temporary_files
from data.files.buckets import is_remote
from data.tables.table import DataTable
from data.tables.writing import unused_name, write_table
from data.values import folded
from experiments.errors import RunError
from experiments.files import write_atomically

_DIGITS = 6
_log = logging.getLogger("tare")


def check_target(path: Path, flag: str, inputs: Iterable[Path]) -> None:
    for other in inputs:
        if os.fspath(other) == os.fspath(path) or _is_same_file(path, other):
            raise RunError(f"{flag} {path} would overwrite {other}. Give another name.")
    if is_remote(path):
        return
    if path.is_dir():
        raise RunError(f"{flag} {path} is a folder. Give a file's name.")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise RunError(
            f"Cannot write {flag} {path}: {nearest} is not a folder that you may write to."
        )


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
    """A file with other content is first copied to the next free name, such as `out.1.csv`."""
    if not is_remote(path):
        remove_temporary_files(path)
    if path.exists():
        old = path.read_bytes()
        if _are_same(old, content, path.suffix):
            return
        names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
        kept = next(
            name
            for name in names
            if not name.exists() or _are_same(name.read_bytes(), old, path.suffix)
        )
        write_atomically(kept, old)
        _log.warning("%s had other content, which is kept as %s.", path, kept)
    write_atomically(path, content)


def _are_same(first: bytes, second: bytes, suffix: str) -> bool:
    if suffix.lower() != ".xlsx":
        return first == second
    from data.tables import workbook  # its library is slow to load

    return first == second or workbook.have_same_content(first, second)


def _is_same_file(first: Path, second: Path) -> bool:
    if is_remote(first) or is_remote(second):
        return False
    both_exist = first.exists() and second.exists()
    return first.samefile(second) if both_exist else first.resolve() == second.resolve()
