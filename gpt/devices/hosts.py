"""Coordinates several hosts that run one program. Without `join`, nothing here imports JAX."""

import hashlib
import ipaddress
import json
import sys
from typing import Any

import numpy as np

from gpt.devices.gpu_shares import take_share
from gpt.devices.shapes import bucket
from gpt.devices.virtual_devices import reserve_threads
from gpt.errors import ModelError

_CHUNK_BYTES = 1 << 22
_JOIN_SECONDS = 600
_HEARTBEAT_SECONDS = 60


def join(coordinator: str | None, count: int | None, rank: int | None, detect: bool) -> None:
    """Joins the other hosts. Only with `detect` does JAX ask a cluster or a metadata server."""
    import jax

    host, _, port = (coordinator or "").rpartition(":")
    if not detect and None in (coordinator, count, rank):
        raise ModelError("Give all of --coordinator, --hosts and --rank, or --detect-cluster.")
    if coordinator is not None and not (host and port.isdigit() and 0 < int(port) < 2**16):
        raise ModelError(f"--coordinator takes the first host's HOST:PORT, not {coordinator!r}.")
    if count is not None and (rank or 0) not in range(count):
        raise ModelError(f"--rank counts from 0 and must be less than --hosts ({count}).")
    reserve_threads()
    # The preemption service would swallow the signal that `kill` or `scancel` sends.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            rank,
            cluster_detection_method=None if detect else "deactivate",
            # By default JAX listens on every interface. Hosts on one machine need only loopback.
            coordinator_bind_address=coordinator if _is_loopback(host) else None,
            initialization_timeout=_JOIN_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise ModelError(
            f"--detect-cluster found no cluster ({error}). Give --coordinator, --hosts and --rank."
        ) from None
    take_share()
    wait_for_all()  # the first exchange has a short time limit, so it comes before any slow work


def are_several() -> bool:
    jax = sys.modules.get("jax")  # if JAX is not imported, no hosts were joined
    return jax is not None and jax.distributed.is_initialized() and jax.process_count() > 1


def count() -> int:
    return sys.modules["jax"].process_count() if are_several() else 1


def own_rank() -> int:
    """This host's --rank. A TPU slice assigns `jax.process_index()` itself, anew at each start."""
    if not are_several():
        return 0
    from jax._src import distributed  # JAX has no public name for it

    return int(distributed.global_state.process_id)


def is_first() -> bool:
    """Whether this is host 0, which is the only one that writes files."""
    return own_rank() == 0


def wait_for_all() -> None:
    check_same("state", None)


def check_same(what: str, facts: Any) -> None:
    """Raises if `facts` differ between hosts, which would hang or mix up their scores."""
    every = digests_by_rank([what, facts])
    if others := [rank for rank, theirs in enumerate(every) if theirs != every[0]]:
        raise ModelError(
            f"Hosts 0 and {others[0]} differ in their {what}. Run the same command, with the "
            "same version of tare and the same files, on each."
        )


def share_among_equals(facts: Any) -> slice:
    """Divides work among the hosts that have the same `facts`, and returns this host's part."""
    every, rank = digests_by_rank(facts), own_rank()
    return slice(every[:rank].count(every[rank]), None, every.count(every[rank]))


def on_any(is_true: bool) -> bool:
    return is_true | (len(set(digests_by_rank(is_true))) > 1)


def digests_by_rank(facts: Any) -> list[bytes]:
    """Returns a digest of each host's `facts`. Every host must call it."""
    if not are_several():
        return [b""]
    import jax
    from jax.experimental import multihost_utils

    # Compiled programs record their call stacks, and hosts whose stacks differ would not match
    # up their collectives. This is always the first exchange, so recording is turned off here.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).digest()
    own = np.frombuffer(own_rank().to_bytes(4) + digest, np.uint8)
    return [row[4:] for row in sorted(map(bytes, multihost_utils.process_allgather(own)))]


def from_first(content: bytes) -> bytes:
    """Broadcasts the first host's `content` to every host."""
    if not are_several():
        return content
    from jax.experimental import multihost_utils

    def send(part: bytes, size: int) -> bytes:
        array = np.frombuffer(part.ljust(size, b"\0"), np.int32)
        return np.asarray(multihost_utils.broadcast_one_to_all(array, is_first())).tobytes()

    size = int.from_bytes(send(len(content).to_bytes(8), 8))
    starts = range(0, size, _CHUNK_BYTES)
    return b"".join(send(content[s : s + _CHUNK_BYTES], _CHUNK_BYTES) for s in starts)[:size]


def from_all(content: bytes) -> list[bytes]:
    """Returns each host's `content`, by rank. Every host must call it."""
    from jax.experimental import multihost_utils

    ranks, sizes = multihost_utils.process_allgather(np.array([own_rank(), len(content)])).T
    # Few sizes mean few compiled programs, and every device gets a chunk of each host at once.
    size = min(bucket(int(sizes.max()), [1 << 14]), _CHUNK_BYTES // 8)
    chunks = (content[start : start + size] for start in range(0, sizes.max(), size))
    padded = (np.frombuffer(chunk.ljust(size, b"\0"), np.int32) for chunk in chunks)
    gathered = np.hstack([multihost_utils.process_allgather(chunk) for chunk in padded])
    return [gathered[host].tobytes()[: sizes[host]] for host in np.argsort(ranks)]


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
