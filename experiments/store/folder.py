"""Writes a run folder; `docs/run-folder.md` describes what is in it."""

import collections
import contextlib
import errno
import functools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import filelock
import yaml

from data.files.atomic import TEMPORARY_FILES
from data.files.buckets import is_remote
from data.values import counted
from experiments.errors import RunError
from experiments.files import digest, read_versioned, write_atomically, write_versioned
from experiments.results.aggregates import aggregates
from experiments.results.cell_result import WAYS, CellResult, describe, identity
from experiments.results.entry import CellHeader, CellInfo
from experiments.results.merging import differing_settings, read_cell, read_studies
from experiments.results.names import with_quoted_names
from experiments.results.run import FinishedRun
from experiments.results.staleness import marked
from experiments.results.stored_keys import is_set

_log = logging.getLogger("tare")


class RunFolder:
    """Holds the folder's lock while open, and brings `results.json` up to date on closing."""

    def __init__(self, path: Path, shown: str = "") -> None:
        """`shown` names the output in messages, if the user gave something other than `path`."""
        self.path, self._shown = path, shown or path
        self._held = contextlib.ExitStack()
        self._cells: dict[str, CellResult] = {}
        self._checked: set[str] = set()
        self._earlier_files: set[str] = set()

    def __enter__(self) -> Self:
        index = self.path / "results.json"
        if self.path.exists() and not self.path.is_dir():
            raise RunError(f"--out {self.path} is a file. Give a folder.")
        if index.exists() and read_versioned(index) is None and not (self.path / "scores").exists():
            raise RunError(f"{index} was not written by tare. Choose another --out.")
        try:
            if not is_remote(self.path):  # a bucket has no locks
                self.path.mkdir(parents=True, exist_ok=True)
                self._held.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
        except filelock.Timeout:
            raise RunError(
                f"Another run is writing to {self._shown}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            raise RunError(f"Cannot write to --out {self.path}: {error.strerror}.") from None
        try:
            for path in () if is_remote(self.path) else self._temporary_files():
                path.unlink()
            self._read_cells()
            self._read_sweeps()
        except BaseException:
            self._held.close()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            if cells := self.results().cells:
                content = {"cells": [cell.info for cell in cells], "aggregates": aggregates(cells)}
                write_versioned(self.path / "results.json", content)
            stale = (name for cell in cells for name in cell.info.get("stale_metrics", ()))
            for name, count in collections.Counter(stale).items():
                _log.warning(
                    "%s has changed since it ran on %s of %s. Tables leave those results out "
                    "until it runs there again.",
                    *(name, counted(count, "cell"), self._shown),
                )
        finally:
            self._held.close()

    def results(self) -> FinishedRun:
        cells = sorted(self._cells.values(), key=lambda cell: cell.info["position"])
        return FinishedRun(cells, read_studies(self.path))

    def current(self, info: CellHeader) -> CellResult | None:
        """The folder's result of this cell, whatever its settings."""
        return self._cells.get(_name(info))

    def unchecked(self) -> list[CellResult]:
        """The cells that this run has neither stored nor compared with its users' functions."""
        return [cell for name, cell in self._cells.items() if name not in self._checked]

    def has_run_on(self, files: Sequence[str]) -> bool:
        """Whether an earlier command may have read these files. Old cells do not record theirs."""
        paths = {os.path.abspath(file.partition("#")[0]) for file in files}
        return not self._earlier_files or paths <= self._earlier_files

    def earlier(self, info: CellHeader) -> CellResult | None:
        """An earlier result of this cell with the same settings, even a superseded one."""
        current = self.current(info)
        if current is not None and current.info["fingerprint"] == info["fingerprint"]:
            return current
        path = self._superseded_path(info)
        return read_cell(self.path, path) if path.exists() else None

    def name_ways(self, latest: Sequence[CellHeader]) -> None:
        """Renames the cells that an earlier release made with one of these prompts.

        Their names did not say what --balanced, --labels and --probe gave, so they would otherwise
        stay beside the same cells under today's names.
        """
        same = ("task", "format", "data_digest", "probes")
        for header in latest:
            ways: Any = {key: header.get(key) for key in WAYS if is_set(header, key)}
            for cell in list(self._cells.values()) if ways else ():
                if "select" in cell.info or any(cell.info.get(k) != header.get(k) for k in same):
                    continue
                self.amend(cell, cell.info | ways | {"select": header["select"]})

    def mark_stale(self, latest: Sequence[CellHeader]) -> None:
        """Marks the cells whose data, prompt or weights differ from those in `latest` entries."""
        for cell in list(self._cells.values()):
            self.amend(cell, functools.reduce(marked, latest, cell.info))

    def amend(self, cell: CellResult, info: CellInfo, is_checked: bool = False) -> None:
        """Replaces a stored cell's entry, and keeps its records."""
        if is_checked:
            self._checked.add(_name(info))
        if info == cell.info:
            return
        name, old_name = _name(info), _name(cell.info)
        _write_entry(self.path / "cells" / f"{name}.json", info)
        self._cells[name] = cell.with_info(info)
        if name != old_name:
            (self.path / "cells" / f"{old_name}.json").unlink()
            del self._cells[old_name]

    def put(self, cell: CellResult) -> CellResult:
        name = _name(cell.info)
        current = self._cells.get(name)
        self._checked.add(name)
        if current is cell:
            return cell
        stem = f"{name}-{cell.info['fingerprint'][:8]}"
        records = f"cells/{stem}-{cell.digest}.jsonl"
        write_atomically(self.path / records, cell.lines())
        if current is not None and current.info["fingerprint"] != cell.info["fingerprint"]:
            kept_at = self._superseded_path(current.info)
            _write_entry(kept_at, current.info)
            _log.warning(
                "%s: the folder's result had other settings (%s). It is kept as %s.",
                *(describe(cell.info), differing_settings(current.info, cell.info), kept_at),
            )
        position = len(self._cells) if current is None else current.info["position"]
        cell = cell.with_info(cell.info | {"records": records, "position": position})
        _write_entry(self.path / "cells" / f"{name}.json", cell.info)
        self._cells[name] = cell
        # Old files go last, so that every entry on disk always has its records.
        if current and current.info["fingerprint"] != cell.info["fingerprint"]:
            self._superseded_path(cell.info).unlink(missing_ok=True)
        elif current and current.info["records"] != records:
            (self.path / current.info["records"]).unlink(missing_ok=True)
        return cell

    def note_study(self, name: str, facts: dict[str, Any]) -> None:
        earlier = read_studies(self.path).get(name, {})
        write_versioned(self.path / "studies" / f"{name}.json", {"facts": earlier | facts})

    def _temporary_files(self) -> list[Path]:
        """Left by a killed run. Others in the top folder may belong to a running `predict`."""
        folders = ("cells", "scores/*", "superseded", "studies", "report", "report/*")
        patterns = [
            TEMPORARY_FILES.replace("*", "results.json.*"),
            *(f"{f}/{TEMPORARY_FILES}" for f in folders),
        ]
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _read_cells(self) -> None:
        for path in self.path.glob("cells/*.json"):
            if (cell := read_cell(self.path, path)) is None:
                _log.warning("%s or its records are damaged; its run will restore them.", path)
            else:
                self._cells[path.stem] = cell
        for cell in list(self._cells.values()):
            self.amend(cell, with_quoted_names(cell.info, cell.info["labels"] or ()))

    def _read_sweeps(self) -> None:
        if all("source" in cell.info for cell in self._cells.values()):
            return
        for path in self.path.glob("sweep*.yaml"):
            with contextlib.suppress(yaml.YAMLError, AttributeError):  # a user may have edited it
                flags = yaml.load(path.read_bytes(), yaml.BaseLoader)
                for value in filter(None, map(flags.get, ("task", "train", "test"))):
                    names = [value] if isinstance(value, str) else value
                    files = (os.path.expanduser(name.partition("#")[0]) for name in names)
                    self._earlier_files.update(map(os.path.abspath, files))

    def _superseded_path(self, info: CellHeader) -> Path:
        return self.path / "superseded" / f"{_name(info)}-{info['fingerprint'][:8]}.json"


def _write_entry(path: Path, info: CellInfo) -> None:
    write_versioned(path, {**info, "checksum": digest(info)})


def _name(info: CellHeader) -> str:
    task = re.sub(r"[^A-Za-z0-9]+", "-", info["task"])[:40]
    return f"{task}-{info['shots']}shot-seed{info['seed']}-{digest(identity(info))[:10]}"
