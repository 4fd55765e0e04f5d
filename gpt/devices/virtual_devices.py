"""Keeps a mesh of virtual CPU devices from deadlocking on a machine with few cores."""

import os
import re
import sys

_THREADS_PER_DEVICE = 2


def reserve_threads() -> None:
    """Sizes XLA's pool of CPU threads. It has no effect once JAX has initialised its devices.

    By default the pool has one thread per core, or per device if there are more devices. A device
    that waits in a collective holds its thread, which can leave the others none to compute on.
    """
    flag = re.search(r"host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    jax, asked = sys.modules.get("jax"), os.environ.get("JAX_NUM_CPU_DEVICES") or 1
    configured = jax.config.values["jax_num_cpu_devices"] if jax else int(asked)
    devices = max(configured, int(flag[1]) if flag else 1)
    if devices > 1:
        threads = max(_THREADS_PER_DEVICE * devices, os.cpu_count() or 1)
        os.environ.setdefault("PJRT_NPROC", str(threads))
