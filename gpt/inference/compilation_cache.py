"""JAX's cache of compiled programs, with checksums: JAX would run an entry whose bits changed."""

import atexit
import contextlib
import warnings
from pathlib import Path

import jax

from gpt import paths


def enable() -> None:
    """A cache that the user has chosen is left as it is."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = paths.cache_folder() / "compiled"
        _drop_damaged(folder)
        atexit.register(_seal_new, folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # By default, programs that compile in under a second are not kept.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # Of an entry that a killed process left half written. JAX then compiles it again.
        warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")


def _drop_damaged(folder: Path) -> None:
    """An entry's seal is an empty file beside it, named ENTRY.CHECKSUM."""
    for seal in folder.glob("*-cache.*"):
        entry = seal.with_suffix("")
        with contextlib.suppress(OSError):  # another process may be at the same work
            if not entry.exists() or seal != _seal_of(entry):
                entry.unlink(missing_ok=True)
                seal.unlink()


def _seal_new(folder: Path) -> None:
    sealed = {seal.with_suffix("") for seal in folder.glob("*-cache.*")}
    for entry in set(folder.glob("*-cache")) - sealed:
        with contextlib.suppress(OSError):
            _seal_of(entry).touch()


def _seal_of(entry: Path) -> Path:
    return entry.with_suffix(f".{paths.checksum(entry):08x}")
