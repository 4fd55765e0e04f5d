"""Divides a node's GPUs among the processes that see them, whichever launcher started those.

Left to itself, JAX gives a process one GPU under Slurm and Open MPI, and every GPU otherwise.
"""

import json
import os
import socket
import subprocess
from collections import Counter

_EXCHANGE_MILLISECONDS = 120_000


def take_share() -> None:
    """Limits this process to its GPUs. Every process calls it, after joining and before JAX starts.

    The processes compare what they see, because a launcher's variables do not say whether it has
    already given each its own GPUs.
    """
    import jax
    from jax._src.distributed import global_state  # public exchanges would start the devices

    client, rank, (view, count) = global_state.client, global_state.process_id, _visible_gpus()
    assert client is not None
    client.key_value_set(f"tare/gpus/{rank}", view)
    views = [
        client.blocking_key_value_get(f"tare/gpus/{other}", _EXCHANGE_MILLISECONDS)
        for other in range(global_state.num_processes)
    ]
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return
    sharers = max(Counter(views).values())  # JAX needs as many devices in every process
    size, place = max(count // sharers, 1), views[:rank].count(view)
    share = ",".join(str(place * size + number) for number in range(size))
    jax.config.update("jax_cuda_visible_devices", "all" if sharers == 1 else share)


def _visible_gpus() -> tuple[str, int]:
    """Returns a text that is equal in processes that see the same GPUs, and how many those are."""
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        # It lists what the process's control group allows, and ignores CUDA_VISIBLE_DEVICES.
        allowed = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        allowed = []
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(allowed if chosen is None else chosen.split(","))
    return json.dumps([socket.gethostname(), allowed, chosen]), count
