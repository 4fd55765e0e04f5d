"""Saves and restores weights and training states. No other module calls Orbax."""

import contextlib
import gc
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from gpt import paths
from gpt.errors import ModelError

_CHUNK_BYTES = 16 << 20
"""Devices read whole chunks, so with small chunks each reads little more than its own shard."""
T = TypeVar("T")
Arrays = dict[str, Any]


def save(path: Path, arrays: Any) -> None:
    """Writes NumPy arrays, without the copy that Orbax would make first."""
    kinds = ocp.type_handlers
    registry = kinds.create_type_handler_registry(
        (np.ndarray, kinds.NumpyHandler(deepcopy_host_arrays=False)),
        (jax.Array, kinds.get_type_handler(jax.Array)),  # unused, but Orbax warns without it
    )
    handler = ocp.PyTreeCheckpointHandler(
        type_handler_registry=registry,
        use_ocdbt=True,
        use_zarr3=False,
        use_compression=False,  # weights barely compress, and would load at half the speed
        multiprocessing_options=_single_host(),
    )
    chunks = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES), arrays)
    with (
        paths.plainly_named(path.parent) as folder,
        ocp.Checkpointer(handler, multiprocessing_options=_single_host()) as checkpointer,
    ):
        checkpointer.save(folder / path.name, args=ocp.args.PyTreeSave(arrays, save_args=chunks))
    if sum(array.nbytes for array in jax.tree.leaves(arrays)) > _CHUNK_BYTES:
        gc.collect()  # Orbax leaves the arrays in reference cycles


def restore(path: Path, like: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Reads arrays of these `shapes` into the shards, dtypes and zero-padded shapes of `like`."""
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=_single_host())
    is_padded = any(array.shape != shapes[name] for name, array in like.items())
    with paths.plainly_named(path.parent) as folder:
        place = epath.Path(folder / path.name)
        # When Orbax may pad an array, it may also cut one.
        for name, stored in handler.metadata(place).items() if is_padded else ():
            if stored.shape != shapes[name]:
                raise ValueError(f"{name} has the shape {stored.shape}, not {shapes[name]}")
        return dict(
            handler.restore(place, args=ocp.args.StandardRestore(like, strict=not is_padded))
        )


def save_state(folder: Path, step: int, state: Any, facts: dict[str, Any]) -> None:
    """Saves a training state with its JSON `facts` and removes older ones. All hosts call it."""
    with paths.writing_to(folder.parent), _state_manager(folder) as manager:
        arrays = ocp.args.StandardSave(jax.tree.leaves(state))
        manager.save(step, args=ocp.args.Composite(state=arrays, facts=ocp.args.JsonSave(facts)))


def latest_step(folder: Path) -> int | None:
    """Returns the step of the latest completely saved training state."""
    return max(ocp.utils.checkpoint_steps(folder), default=None) if folder.is_dir() else None


def restore_state(folder: Path, like: T, item: str = "state") -> tuple[T, dict[str, Any]]:
    """Restores the latest state, sharded and padded as `like` is, whichever mesh saved it."""
    with _state_manager(folder) as manager:
        step = manager.latest_step()
        leaves, structure = jax.tree.flatten(like)
        arrays = ocp.args.StandardRestore(leaves, strict=False)
        try:
            saved = manager.restore(
                step, args=ocp.args.Composite(**{item: arrays}, facts=ocp.args.JsonRestore())
            )
        except Exception:  # Orbax wraps TensorStore's errors in plain Exception
            raise ModelError(
                f"The saved state {folder / str(step)} is damaged. Remove it to start again."
            ) from None
        return jax.tree.unflatten(structure, saved[item]), dict(saved["facts"])


def _single_host() -> Any:
    """Options under which this host waits for no other, since each may have its own copy."""
    rank = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=rank, active_processes={rank})


@contextlib.contextmanager
def _state_manager(folder: Path) -> Iterator[Any]:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
    )
    with (
        paths.plainly_named(folder) as plain,
        ocp.CheckpointManager(plain, options=options) as manager,
    ):
        yield manager
