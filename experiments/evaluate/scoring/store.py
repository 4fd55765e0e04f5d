"""The score store: the model's outputs, each under a digest of the prompt that produced it.

Each model has a folder of files that never change. A file is named after a digest of its content,
so damage can be detected, and the stores of two runs can be merged by copying.
"""

import contextlib
import json
import logging
import sqlite3
import time
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from data.files.buckets import is_remote
from data.files.sources import private_cache
from experiments.evaluate.scoring.state_store import StateStore
from experiments.files import digest, read_versioned, write_atomically, write_versioned

SECONDS_PER_WRITE = 20.0
"""A killed run loses at most this much work, plus one step of the model."""
_log = logging.getLogger("tare")


class ScoreStore:
    def __init__(self, run_folder: Path, model_digest: str) -> None:
        self._folder = run_folder / "scores" / model_digest[:24]
        self.states = StateStore(self._folder)
        """Written whenever the scores are."""
        self.written: list[Path] = []
        """The files that this process has added, in order."""
        self._unwritten: dict[str, Any] = {}
        self._exchanged: dict[str, Any] = {}
        """What a pod's hosts have sent each other. It arrives too fast for the index."""
        self._written_at = time.monotonic()
        # This takes a third of a dictionary's memory. Any thread may collect and so close it.
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._index.close)
        self._index.execute("CREATE TABLE entries (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
        for path in sorted(self._folder.glob("*.json")):
            entries = (read_versioned(path) or {}).get("entries", {})
            if digest(entries) == path.stem:
                self._remember(entries)
            else:
                _log.warning("%s is damaged; its scores will be computed again.", path)
                path.unlink()

    @property
    def replies_path(self) -> Path:
        """Where a server's replies wait until they are stored. A bucket's files cannot grow."""
        if is_remote(self._folder):
            return private_cache("replies") / f"{digest(str(self._folder))}.jsonl"
        return self._folder / "replies.jsonl"

    @property
    def is_empty(self) -> bool:
        return not (self._exchanged or self._index.execute("SELECT 1 FROM entries").fetchone())

    def __contains__(self, key: str) -> bool:
        return key in self._exchanged or self._find(key) is not None

    def __getitem__(self, key: str) -> Any:
        return self._exchanged[key] if key in self._exchanged else json.loads(self._find(key)[0])

    def add(self, key: str, value: Any) -> None:
        """Call this inside `writing`. The value can be read once that block has ended."""
        self._unwritten[key] = value
        if time.monotonic() - self._written_at > SECONDS_PER_WRITE:
            self._write()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """What was added is written at the end, even after Ctrl-C or an error."""
        self._written_at = time.monotonic()
        try:
            yield
        finally:
            self._write()

    def take_in(self, files: Mapping[str, bytes]) -> None:
        """Adds the files that all hosts have just written. The others' scores go into one file.

        This host's own files are read again, so that all agree on what two of them have computed.
        """
        own, news = {path.name for path in self.written}, dict[str, Any]()
        for name, content in files.items():
            if name.endswith(".json"):
                self._exchanged |= (entries := json.loads(content)["entries"])
                news |= {} if name in own else entries
            else:
                if name not in own:
                    write_atomically(self._folder / name, content)
                self.states.take_in(self._folder / name, content)
        self._save(news)

    def _write(self) -> None:
        self.written += filter(None, [self.states.write(), self._save(self._unwritten)])
        self._remember(self._unwritten)
        self._unwritten, self._written_at = {}, time.monotonic()

    def _save(self, entries: dict[str, Any]) -> Path | None:
        if not entries:
            return None
        write_versioned(path := self._folder / f"{digest(entries)}.json", {"entries": entries})
        return path

    def _find(self, key: str) -> Any:
        return self._index.execute("SELECT value FROM entries WHERE key = ?", [key]).fetchone()

    def _remember(self, entries: dict[str, Any]) -> None:
        pairs = ((key, json.dumps(value)) for key, value in entries.items())
        with self._index:
            self._index.executemany("REPLACE INTO entries VALUES (?, ?)", pairs)
