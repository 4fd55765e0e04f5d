"""Connects the hosts of a multi-host run, and exits promptly on Ctrl-C or a failed host."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from experiments.cli.errors import RESUMES, message_and_status


@contextlib.contextmanager
def joined(flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Connects to the other hosts if the flags ask for that, and yields the remaining flags."""
    rest = dict(flags)
    coordinator, count, rank = (rest.pop(name, None) for name in ("coordinator", "hosts", "rank"))
    detect = rest.pop("detect", False)
    if not detect and coordinator is None and count is None and rank is None:
        try:
            yield rest
        except KeyboardInterrupt:
            print(f"Stopped. {RESUMES}", file=sys.stderr)
            sys.exit(130)
        return

    import jax  # imported here because it takes seconds

    from gpt.devices import hosts

    hosts.join(coordinator, count, rank, detect)
    try:
        yield rest
    except KeyboardInterrupt:
        _exit_at_once(f"Stopped. {RESUMES}", 130)
    except Exception as error:
        if isinstance(error, jax.errors.JaxRuntimeError) or "Gloo" in str(error):
            cause = str(error).partition("\n")[0][:300]
            remedy = "The same command on every host resumes"
            _exit_at_once(f"Error: another host or a device has stopped ({cause}). {remedy}.", 1)
        _exit_at_once(*message_and_status(error) or (traceback.format_exc(), 1))


def _exit_at_once(message: str, status: int) -> None:
    """Exits without JAX's shutdown, during which the hosts would wait minutes for each other."""
    print(message, file=sys.stderr, flush=True)
    os._exit(status)
