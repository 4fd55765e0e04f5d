"""Connects the hosts of a multi-host run, and exits promptly on Ctrl-C or a failed host."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from experiments.cli.errors import RESUMES, message_and_status
from experiments.spec.other_commands import Cluster


@contextlib.contextmanager
def joined(flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Connects to the other hosts if the flags ask for that, and yields the remaining flags."""
    names = Cluster.model_fields
    rest = {name: value for name, value in flags.items() if name not in names}
    cluster = Cluster.of("tare", **{name: flags.get(name) for name in names})
    if not cluster.model_fields_set:
        try:
            yield rest
        except KeyboardInterrupt:
            print(f"Stopped. {RESUMES}", file=sys.stderr)
            sys.exit(130)
        return

    import jax  # imported here because it takes seconds

    from gpt.devices import hosts

    hosts.join(cluster.coordinator, cluster.hosts, cluster.rank, cluster.detect_cluster)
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
