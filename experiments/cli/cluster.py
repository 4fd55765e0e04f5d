"""Joins several hosts, and leaves when the others are gone or the user stops."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from experiments.cli.errors import RESUMES, explained


@contextlib.contextmanager
def joined(flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Joins the other hosts, if the flags name any, and gives the remaining flags."""
    rest = dict(flags)
    *given, detect = (rest.pop(name, None) for name in ("coordinator", "hosts", "rank", "detect"))
    if not detect and given == [None] * 3:
        try:
            yield rest
        except KeyboardInterrupt:
            print(f"Stopped. {RESUMES}", file=sys.stderr)
            sys.exit(130)
        return

    import jax  # only now, since it takes seconds

    from gpt.devices import hosts

    hosts.join(given[0], given[1], given[2], detect)
    try:
        yield rest
    except KeyboardInterrupt:
        _leave(f"Stopped. {RESUMES}", 130)
    except Exception as error:
        if isinstance(error, jax.errors.JaxRuntimeError) or "Gloo" in str(error):
            cause = str(error).partition("\n")[0][:300]
            remedy = "The same command on every host resumes"
            _leave(f"Error: another host or a device has stopped ({cause}). {remedy}.", 1)
        _leave(*explained(error) or (traceback.format_exc(), 1))


def _leave(message: str, status: int) -> None:
    """At a normal exit JAX would wait minutes for the other hosts, and they for this one."""
    print(message, file=sys.stderr, flush=True)
    os._exit(status)
