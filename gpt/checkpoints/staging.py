"""Writes a checkpoint in a hidden folder next to its target, so that a failure leaves no model."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from gpt import paths
from gpt.errors import ModelError

_SUFFIX = ".tare-draft"
_CONTENT = "checkpoint"


@contextlib.contextmanager
def staging_folder(folder: Path, last: str) -> Iterator[Path]:
    """Yields a temporary folder. On success its entries move to `folder`, with `last` at the end.

    A bucket cannot rename, so there it yields `folder` itself.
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
    with paths.sole_writer(scratch, shown_as=folder):
        try:
            yield (staged := scratch / _CONTENT)
            if not folder.exists():
                staged.rename(folder)
                return
            paths.remove_tree(folder / "weights")
            for entry in sorted(staged.iterdir(), key=lambda path: path.name == last):
                shutil.move(entry, folder / entry.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    """Removes the temporary folders that killed processes left next to `folder`, for any model."""
    for weights in list(folder.parent.glob(f".*{_SUFFIX}/{_CONTENT}/weights")):
        # Skip a folder that a live writer has locked, or that belongs to another user.
        with contextlib.suppress(ModelError, OSError), paths.sole_writer(weights.parents[1]):
            shutil.rmtree(weights.parents[1])
