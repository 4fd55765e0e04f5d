"""Renders a Jinja template that came with a model, and so is a stranger's code.

Jinja's sandbox keeps a template away from files and from Python's internals, but it does not limit
time or memory. So the template also runs in a process of its own, which ends if it takes too much.
"""

import json
import subprocess
import sys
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
    def __init__(self, source: str) -> None:
        self._source = source
        self._worker = subprocess.Popen(
            [sys.executable, "-P", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        weakref.finalize(self, _stop, self._worker)
        self._has_timed_out = False

    def render(self, variables: Mapping[str, Any]) -> str:
        assert self._worker.stdin and self._worker.stdout
        if not self._has_timed_out:
            most_characters = 2 * len(repr(variables)) + _MOST_ADDED_CHARACTERS
            request = [MOST_SECONDS, self._source, variables, most_characters]
            print(json.dumps(request), file=self._worker.stdin, flush=True)
            self._has_timed_out = not (line := self._worker.stdout.readline())
        if self._has_timed_out:
            raise TemplateFailure(f"it did not finish within {MOST_SECONDS} seconds")
        reply: dict[str, str] = json.loads(line)
        if "error" in reply:
            raise TemplateFailure(reply["error"])
        return reply["text"]


def _stop(worker: subprocess.Popen[str]) -> None:
    worker.kill()
    worker.communicate()
