"""Several hosts that run one program. With one, nothing here does any work or loads JAX."""

import hashlib
import ipaddress
import json
import sys
from typing import Any

import numpy as np

from gpt.devices.virtual_devices import reserve_threads
from gpt.errors import ModelError

_CHUNK_BYTES = 1 << 22
_JOIN_SECONDS = 600
_HEARTBEAT_SECONDS = 60


def join(coordinator: str | None, count: int | None, rank: int | None, detect: bool) -> None:
    """Only with `detect` does JAX ask the cluster, or a cloud's metadata server, for the rest."""
    import jax

    host, _, port = (coordinator or "").rpartition(":")
    if not detect and None in (coordinator, count, rank):
        raise ModelError("Give all of --coordinator, --hosts and --rank, or --detect-cluster.")
    if coordinator is not None and not (host and port.isdigit() and 0 < int(port) < 2**16):
        raise ModelError(f"--coordinator takes the first host's HOST:PORT, not {coordinator!r}.")
    if count is not None and (rank or 0) not in range(count):
        raise ModelError(f"--rank counts from 0 and must be less than --hosts ({count}).")
    reserve_threads()
    # That service would swallow the signal of `kill` or `scancel`.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            rank,
            cluster_detection_method=None if detect else "deactivate",
            # JAX would listen on every interface, which hosts on one machine do not need.
            coordinator_bind_address=coordinator if _is_loopback(host) else None,
            initialization_timeout=_JOIN_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise ModelError(
            f"--detect-cluster found no cluster ({error}). Give --coordinator, --hosts and --rank."
        ) from None
    wait_for_all()  # the first exchange has a short time limit, so it comes before any slow work


def are_several() -> bool:
    jax = sys.modules.get("jax")  # nobody can have joined without it
    return jax is not None and jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    """The first host is the one that writes."""
    return not are_several() or sys.modules["jax"].process_index() == 0


def wait_for_all() -> None:
    check_same("state", None)


def check_same(what: str, facts: Any) -> None:
    """Hosts that differ would ask for different shapes, and hang or mix up their scores."""
    if are_several():
        import jax
        from jax.experimental import multihost_utils

        # Programs would otherwise record their callers, so the same one, reached by another route
        # on the first host, would not find its partners. This check precedes all other exchanges.
        jax.config.update("jax_traceback_in_locations_limit", 0)
        own = hashlib.sha256(json.dumps([what, facts], sort_keys=True).encode()).digest()
        every = multihost_utils.process_allgather(np.frombuffer(own, np.uint8))
        if others := [rank for rank, theirs in enumerate(every) if (theirs != every[0]).any()]:
            raise ModelError(
                f"Hosts 0 and {others[0]} differ in their {what}. Run the same command, with the "
                "same version of tare and the same files, on each."
            )


def from_first(content: bytes) -> bytes:
    """The first host's `content`, on every host."""
    if not are_several():
        return content
    from jax.experimental import multihost_utils

    def send(part: bytes, size: int) -> bytes:
        array = np.frombuffer(part.ljust(size, b"\0"), np.int32)
        return np.asarray(multihost_utils.broadcast_one_to_all(array)).tobytes()

    size = int.from_bytes(send(len(content).to_bytes(8), 8))
    starts = range(0, size, _CHUNK_BYTES)
    return b"".join(send(content[s : s + _CHUNK_BYTES], _CHUNK_BYTES) for s in starts)[:size]


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
