"""Reads a run folder, and writes nothing.

`cells/NAME.N-HASH.json` is the Nth entry of the cell NAME. The last is current, and the others are
superseded. `journal/` has the notes that commands left, from which staleness is derived.
"""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict, cast

from experiments.errors import RunError
from experiments.files import digest, read_versioned
from experiments.results.cell_result import CellResult
from experiments.results.entry import CellInfo
from experiments.results.run import FinishedRun
from experiments.store import migration
from experiments.store.keys import name_of
from experiments.store.staleness import Seen, with_staleness

FOLDER_VERSION = 2
Finding = dict[str, Any]
"""Values that replace those of a stored entry when it is read. None removes a key."""

_ENTRY_FILE = re.compile(r"[\w-]+\.(\d+)-\w+\.json")


class Note(TypedDict, total=False):
    """One file of `journal/`. Later notes overrule earlier ones."""

    seen: Seen
    findings: dict[str, Finding]  # by the name of an entry's file
    studies: dict[str, dict[str, Any]]  # what each study's report needs besides the cells
    limits: dict[str, int]  # the items for each seed that --precision chose for a task or group


class Contents:
    """What a run folder holds.

    Attributes:
        cells: each cell's current result by its name, before staleness is derived.
        files: the files of each cell's entries, the oldest first.
        limits: for each task or group, every limit that --precision has chosen, the oldest first.
        damaged: the current entries that cannot be read, or whose records cannot.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.last_note = path, 0
        self.seen: Seen = {}
        self.studies = migration.study_facts(path)
        self._findings: dict[str, Finding] = {}
        self.limits: dict[str, list[int]] = collections.defaultdict(list)
        for file in sorted(path.glob(f"journal/{'[0-9]' * 6}-*.json")):
            self.take_in(int(file.name[:6]), self._read_note(file))
        self.cells: dict[str, CellResult] = {}
        self.files: dict[str, list[Path]] = collections.defaultdict(list)
        self.damaged: list[Path] = []
        self._read_cells()

    def results(self) -> FinishedRun:
        cells = sorted(self.cells.values(), key=lambda cell: cell.info["position"])
        return FinishedRun([self.judged(cell) for cell in cells], dict(self.studies))

    def judged(self, cell: CellResult) -> CellResult:
        return cell.with_info(with_staleness(cell.info, self.seen))

    def history(self, name: str) -> Iterator[CellResult]:
        """Every intact result that a cell has had, the latest first."""
        return filter(None, map(self._read_cell, reversed(self.files.get(name, ()))))

    def take_in(self, number: int, note: Note) -> None:
        self.last_note = number
        self.seen |= note.get("seen", {})
        for file, finding in note.get("findings", {}).items():
            self._findings[file] = self._findings.get(file, {}) | finding
        for study, facts in note.get("studies", {}).items():
            self.studies[study] = self.studies.get(study, {}) | facts
        for task, limit in note.get("limits", {}).items():
            self.limits[task].append(limit)

    def _read_note(self, file: Path) -> Note:
        """Nothing can stand in for a lost note, which may have said that any result is stale."""
        note, follows_gap = _read_checked(file), int(file.name[:6]) > self.last_note + 1
        if note is None or follows_gap:
            fault = f"The file before {file} is missing" if follows_gap else f"{file} is damaged"
            raise RunError(
                f"{fault}, so tare cannot tell which results are stale. Restore it, or delete "
                "journal/ and cells/ and repeat the commands, which reuse the stored scores."
            )
        return cast(Note, note)

    def _read_cells(self) -> None:
        """Opens only the current entries, so that a long history costs nothing."""
        found = sorted(self.path.glob("cells/[!.]*.json"))  # macOS adds hidden files to copies
        released = {file: self._read_entry(file) for file in found if not entry_number(file)}
        for file in migration.superseded_files(self.path):
            if info := self._read_entry(file):
                self.files[name_of(info)].append(file)
        readable = sorted((i["position"], name_of(i), file) for file, i in released.items() if i)
        named = [(name, file) for _, name, file in readable]
        numbered = sorted(filter(entry_number, found), key=entry_number)
        named += [(file.name.partition(".")[0], file) for file in numbered]
        for name, file in named:
            self.files[name].append(file)
        for name, file in dict(named).items():
            if cell := self._read_cell(file, released.get(file)):
                self.cells[name] = cell
            else:
                self.damaged.append(file)
        unreadable = [file for file, info in released.items() if info is None]
        self.damaged += migration.not_restored(unreadable, self.cells.values())

    def _read_entry(self, file: Path) -> CellInfo | None:
        if (info := cast(CellInfo | None, _read_checked(file))) is None:
            return None
        info = info if entry_number(file) else migration.upgraded_entry(info)
        return with_finding(info, self._findings.get(file.name, {}))

    def _read_cell(self, file: Path, entry: CellInfo | None = None) -> CellResult | None:
        if (info := entry or self._read_entry(file)) is None:
            return None
        try:
            with (self.path / info["records"]).open("rb") as lines:
                cell = CellResult.of_lines(info, lines)
        except FileNotFoundError:
            return None
        if not has_its_records(info, cell.digest):
            return None
        return cell if entry_number(file) else migration.with_fingerprint(cell)


def entry_number(file: Path) -> int:
    """N for `NAME.N-HASH.json`, and 0 for the entries of earlier releases."""
    match = _ENTRY_FILE.fullmatch(file.name)
    return int(match[1]) if match else 0


def has_its_records(info: CellInfo, records_digest: str) -> bool:
    return info.get("records", "").endswith(f"-{records_digest}.jsonl")


def with_finding(info: CellInfo, finding: Finding) -> CellInfo:
    removed = {key for key, value in finding.items() if value is None}
    return cast(CellInfo, {k: v for k, v in {**info, **finding}.items() if k not in removed})


def _read_checked(file: Path) -> dict[str, Any] | None:
    content = read_versioned(file, FOLDER_VERSION)
    return content if content and content.pop("checksum", None) == digest(content) else None
