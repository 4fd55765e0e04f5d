"""The score store: what the model said, under a digest of all that decided it.

Each model digest has a folder of files that never change. A file is named after its content, so
damage shows, and the stores of two runs are merged by copying.
"""

import logging
from pathlib import Path
from typing import Any

from experiments.files import digest, read_versioned, write_versioned

_log = logging.getLogger("tare")


class Store:
    def __init__(self, run_folder: Path, model_digest: str) -> None:
        self._folder = run_folder / "scores" / model_digest[:24]
        self._entries: dict[str, Any] = {}
        for path in sorted(self._folder.glob("*.json")):
            entries = (read_versioned(path) or {}).get("entries", {})
            if digest(entries) == path.stem:
                self._entries.update(entries)
            else:
                _log.warning("%s is damaged; its scores will be computed again.", path)
                path.unlink()

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def add(self, entries: dict[str, Any]) -> None:
        write_versioned(self._folder / f"{digest(entries)}.json", {"entries": entries})
        self._entries.update(entries)
