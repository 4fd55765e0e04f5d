"""Renders a Jinja template that came with a model, and so is a stranger's code.

Jinja's sandbox keeps a template away from files and from Python's internals, but it does not limit
time or memory. So the template also runs in a process of its own, which ends if it takes too much.
"""

import json
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

MOST_SECONDS = 5
_MOST_ADDED_CHARACTERS = 1_000_000
_WORKER = Path(__file__).with_name("template_worker.py")


class TemplateFailure(Exception):
    """The template raised an error, or exceeded a limit. The message says which."""


class SandboxedTemplate:
    """Starts its process at the first rendering. Several threads may use it, and take turns."""

    def __init__(self, source: str) -> None:
        self._source, self._lock = source, threading.Lock()
        self._idle_worker: subprocess.Popen[str] | None = None
        self._has_timed_out = False

    def render(self, variables: Mapping[str, Any]) -> str:
        most_characters = 2 * len(repr(variables)) + _MOST_ADDED_CHARACTERS
        request = json.dumps([MOST_SECONDS, self._source, variables, most_characters])
        with self._lock:
            line = "" if self._has_timed_out else self._ask(request)
            self._has_timed_out = not line
        if not line:
            raise TemplateFailure(f"it did not finish within {MOST_SECONDS} seconds")
        reply: dict[str, str] = json.loads(line)
        if "error" in reply:
            raise TemplateFailure(reply["error"])
        return reply["text"]

    def _ask(self, request: str) -> str:
        # After an interruption the worker is not used again, since its next reply would be stale.
        worker, self._idle_worker = self._idle_worker or self._start(), None
        assert worker.stdin and worker.stdout
        print(request, file=worker.stdin, flush=True)
        line: str = worker.stdout.readline()
        self._idle_worker = worker
        return line

    def _start(self) -> subprocess.Popen[str]:
        worker = subprocess.Popen(
            [sys.executable, "-P", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        weakref.finalize(self, _stop, worker)
        return worker


def _stop(worker: subprocess.Popen[str]) -> None:
    worker.kill()
    worker.communicate()
