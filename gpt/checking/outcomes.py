"""Runs one part of the check on every host, so that its failure stops no other part."""

import itertools
import json
import logging
import re
import socket
from collections.abc import Callable
from typing import Any

import jax
from jax._src import distributed  # JAX has no public name for its coordinator's store
from threadpoolctl import threadpool_limits

from gpt.devices import hosts

_PATIENCE_MS = 60_000
_attempts = itertools.count()
_log = logging.getLogger("tare")


def attempt(title: str, part: Callable[..., Any], *arguments: Any) -> tuple[list[Any], str]:
    """Returns each host's result, and why the part crashed, if it did on any host."""
    _log.info("Checking %s.", title)
    try:
        # The reference's products are small, and idle threads of BLAS would slow the compiler.
        with threadpool_limits(1, "blas"):
            own = part(*arguments), ""
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        _log.warning("It crashed with %s", cause)
        own = None, f"{title} crashed: {_anonymous(cause):.200}"
    results, crashes = zip(*_from_all(own), strict=True)
    return list(results), next(filter(None, crashes), "")


def _from_all(own: Any) -> list[Any]:
    """After a crash on one host, a collective could hang. The coordinator has a time limit."""
    if (store := distributed.global_state.client) is None:
        return [own]
    key, ranks = f"tare-check/{next(_attempts)}", range(jax.process_count())
    store.key_value_set(f"{key}/{hosts.own_rank()}", json.dumps(own))
    return [json.loads(store.blocking_key_value_get(f"{key}/{n}", _PATIENCE_MS)) for n in ranks]


def _anonymous(text: str) -> str:
    """Leaves out paths, addresses and this host's name, since the text goes into a bug report."""
    return re.sub(rf"\S*([/\\]|\S:\d|\b{re.escape(socket.gethostname())}\b)\S*", "...", text)
