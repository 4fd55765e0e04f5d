"""Writes a checkpoint in a hidden folder beside its own, so that a failure leaves no model."""

import contextlib
import glob
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from gpt import paths
from gpt.errors import ModelError

_SUFFIX = ".tare-draft"
_CONTENT = "checkpoint"


@contextlib.contextmanager
def draft_of(folder: Path, last: str) -> Iterator[Path]:
    """A folder whose entries move to `folder` on success, `last` after all the others.

    A bucket cannot rename, so there the draft is `folder` itself.
    """
    if paths.is_remote(folder):
        paths.remove_tree(folder / "weights")
        try:
            yield folder
        except BaseException:
            paths.remove_tree(folder / "weights")
            raise
        return
    folder = folder.absolute()
    _remove_abandoned(folder)
    scratch = folder.with_name(f".{folder.name}{_SUFFIX}")
    scratch.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        if not _lock(scratch, held):
            raise ModelError(f"Another run is writing to {folder}. Choose another --out.")
        held.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield (draft := scratch / _CONTENT)
        if not folder.exists():
            draft.rename(folder)
            return
        paths.remove_tree(folder / "weights")
        for entry in sorted(draft.iterdir(), key=lambda path: path.name == last):
            shutil.move(entry, folder / entry.name)


def _remove_abandoned(folder: Path) -> None:
    """Removes the drafts that killed processes left beside `folder`, whichever model they were of.

    A writer holds its draft's lock before it writes anything, and loses the lock when it dies.
    """
    # The first release named its drafts after the folder, with eight random characters.
    for name in (f".*{_SUFFIX}", f".{glob.escape(folder.name)}.{'[a-z0-9_]' * 8}"):
        for weights in list(folder.parent.glob(f"{name}/{_CONTENT}/weights")):
            # A draft of another user may be out of reach, which is no reason to stop.
            with contextlib.suppress(OSError), contextlib.ExitStack() as held:
                if _lock(weights.parents[1], held):
                    shutil.rmtree(weights.parents[1])


def _lock(scratch: Path, held: contextlib.ExitStack) -> bool:
    try:
        held.enter_context(filelock.FileLock(scratch / ".lock", timeout=0))
    except filelock.Timeout:
        return False
    return True
