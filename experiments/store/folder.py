"""Adds results to a run folder. Only `results.json`, which is derived, is ever replaced."""

import collections
import contextlib
import errno
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import filelock

from data.files.atomic import TEMPORARY_FILES
from data.files.buckets import is_remote
from data.values import counted
from experiments.errors import RunError
from experiments.files import digest, read_versioned, write_atomically, write_versioned
from experiments.results.aggregates import aggregates
from experiments.results.cell_result import CellResult
from experiments.results.entry import CellHeader
from experiments.results.run import FinishedRun
from experiments.results.titles import describe
from experiments.store import migration
from experiments.store.contents import (
    FOLDER_VERSION,
    Contents,
    Finding,
    Note,
    entry_number,
    has_its_records,
    with_finding,
)
from experiments.store.keys import differing_settings, name_of
from experiments.store.staleness import seen_in

DECIDING_FILES = ("cells/*", "journal/*", "scores/*/*", *migration.DECIDING_FILES)
"""The files that decide what a command has left to do."""
_log = logging.getLogger("tare")


class RunFolder:
    """Holds the folder's lock while open, and brings `results.json` up to date on closing."""

    def __init__(self, path: Path, shown: str = "") -> None:
        """`shown` names the output in messages, if the user gave something other than `path`."""
        self.path, self._shown = path, shown or path
        self.checked: set[str] = set()
        """The names of the cells that this command has stored, or tried its functions on."""
        self._unwritten: dict[str, Finding] = {}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as held:
            self._refuse_other_files()
            if not is_remote(self.path):  # a bucket has no locks and no partial files
                self._lock(held)
                self._remove_temporary_files()
            self.contents = Contents(self.path)
            self.released_sources = migration.ReleasedSources(self.path)
            self._held = held.pop_all()
        for file in self.contents.damaged:
            _log.warning("%s or its records are damaged; its run will restore them.", file)
        return self

    def __exit__(self, *error: object) -> None:
        with self._held:
            if self._unwritten:
                self.contents = Contents(self.path)
            if cells := self.results().cells:
                content = {"cells": [cell.info for cell in cells], "aggregates": aggregates(cells)}
                write_versioned(self.path / "results.json", content, FOLDER_VERSION)
        stale = (name for cell in cells for name in cell.info.get("stale_metrics", ()))
        for name, count in collections.Counter(stale).items():
            _log.warning(
                "%s has changed since it ran on %s of %s. Tables leave those results out until it "
                "runs there again.",
                *(name, counted(count, "cell"), self._shown),
            )

    def results(self) -> FinishedRun:
        return self.contents.results()

    def put(self, cell: CellResult) -> CellResult:
        """Makes this the cell's current result, unless it is already. Returns it as it loads."""
        name = name_of(cell.info)
        self.checked.add(name)
        self._write_findings()
        if cell is not self.contents.cells.get(name):
            self._add(name, cell)
        return self.contents.judged(self.contents.cells[name])

    def note_study(self, name: str, facts: dict[str, Any]) -> None:
        known = self.contents.studies.get(name)
        if known is None or digest(known | facts) != digest(known):
            self._note({"studies": {name: facts}})

    def note_limit(self, task: str, limit: int) -> None:
        if limit not in self.contents.limits[task]:
            self._note({"limits": {task: limit}})

    def note_stopped(self, cell: CellResult, reason: str) -> CellResult:
        """Records in a stored cell why no further seed followed it. Returns it as it loads."""
        stored = self.contents.cells[name_of(cell.info)]
        return self.put(stored.with_info(stored.info | {"stopped": reason}))

    def note_seen(self, headers: Sequence[CellHeader]) -> None:
        """Makes stale the cells whose data, prompt, weights or functions differ from these."""
        seen = {thing: digests for header in headers for thing, digests in seen_in(header).items()}
        if news := {
            thing: now for thing, now in seen.items() if self.contents.seen.get(thing) != now
        }:
            self._note({"seen": news})

    def note_findings(self, findings: Mapping[str, Finding]) -> None:
        """Notes what has been found out about current cells, which are given by name.

        It is written just before the next result, so a function that only fails outdates nothing.
        """
        cells, is_renamed = self.contents.cells, False
        for name, finding in findings.items():
            if (info := with_finding(cells[name].info, finding)) != cells[name].info:
                file = self.contents.files[name][-1].name
                self._unwritten[file] = self._unwritten.get(file, {}) | finding
                cells[name] = cells[name].with_info(info)
                is_renamed |= name_of(info) != name
        if is_renamed:
            self._write_findings()
            self.contents = Contents(self.path)

    def _write_findings(self) -> None:
        if self._unwritten:
            self._note({"findings": self._unwritten})
        self._unwritten = {}

    def _add(self, name: str, cell: CellResult) -> None:
        """Records go first, so that an entry on disk always has them."""
        cells, files = self.contents.cells, self.contents.files[name]
        current, info, checksum = cells.get(name), cell.info.copy(), cell.digest
        info["position"] = current.info["position"] if current else len(cells)
        if current and has_its_records(current.info, checksum):
            info["records"] = current.info["records"]
        elif not has_its_records(info, checksum):
            info["records"] = f"cells/{name}-{checksum}.jsonl"
            write_atomically(self.path / info["records"], cell.lines())
        if current and info == current.info:
            return
        # Findings refer to this name, so it must not recur if the user deletes a cell's files.
        number = entry_number(files[-1]) + 1 if files else 1
        unique = digest(info, self.contents.last_note)[:8]
        file = self.path / "cells" / f"{name}.{number}-{unique}.json"
        _write_checked(file, info)
        if current and current.info["fingerprint"] != info["fingerprint"]:
            _log.warning(
                "%s: the folder's result had other settings (%s). It is kept as %s.",
                *(describe(info), differing_settings(current.info, info), files[-1]),
            )
        files.append(file)
        cells[name] = cell.with_info(info)

    def _note(self, note: Note) -> None:
        number = self.contents.last_note + 1
        _write_checked(self.path / f"journal/{number:06}-{digest(note)[:8]}.json", note)
        self.contents.take_in(number, note)

    def _refuse_other_files(self) -> None:
        index = self.path / "results.json"
        if self.path.exists() and not self.path.is_dir():
            raise RunError(f"--out {self.path} is a file. Give a folder.")
        is_foreign = index.exists() and read_versioned(index, FOLDER_VERSION) is None
        if is_foreign and not (self.path / "scores").exists():
            raise RunError(f"{index} was not written by tare. Choose another --out.")

    def _lock(self, held: contextlib.ExitStack) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
        except filelock.Timeout:
            raise RunError(
                f"Another run is writing to {self._shown}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            raise RunError(f"Cannot write to --out {self.path}: {error.strerror}.") from None

    def _remove_temporary_files(self) -> None:
        """A killed run leaves them. Others in the top folder may belong to a running `predict`."""
        folders = ("cells", "journal", "scores/*", "report", "report/*")
        patterns = [f"{folder}/{TEMPORARY_FILES}" for folder in folders]
        for pattern in [*patterns, TEMPORARY_FILES.replace("*", "results.json.*")]:
            for file in list(self.path.glob(pattern)):
                file.unlink()


def _write_checked(file: Path, content: Mapping[str, Any]) -> None:
    write_versioned(file, {**content, "checksum": digest(content)}, FOLDER_VERSION)
