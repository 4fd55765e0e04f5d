"""Keeps each reply on disk from its arrival until the score store has it."""

import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from experiments.files import digest

T = TypeVar("T")


class Journal:
    """A file with a line for each request. Without a path, it keeps nothing."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._earlier: dict[str, Any] = {}
        self.is_closed = False
        """Once it is set, threads that are still at work send nothing more."""
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            try:
                key, value, checksum = json.loads(line)
            except (ValueError, TypeError):
                continue  # a kill may have cut it short
            if checksum == digest(key, value):
                self._earlier[key] = value

    def once(self, request: object, send: Callable[[], T]) -> T:
        """Returns what `send` returned for this request in an interrupted run, or else calls it."""
        key = digest(request)
        if key in self._earlier:
            found: T = self._earlier[key]
            return found
        if self.is_closed:
            raise InterruptedError
        value = send()
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, self._path.open("a") as file:
                file.write("\n" + json.dumps([key, value, digest(key, value)]))
        return value
