"""One run folder for several hosts that share no disk.

The first host owns the folder. The others get a copy of its scores and cells in a temporary folder
and run the same code on that, so all of them find the same work left to do.
"""

import contextlib
import io
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from experiments.store.folder import DECIDING_FILES, RunFolder
from gpt.devices import hosts


@contextlib.contextmanager
def open_folder(path: Path, shown: str = "") -> Iterator[RunFolder]:
    if hosts.is_first():
        with RunFolder(path, shown) as folder:
            if hosts.are_several():
                hosts.from_first(_zipped(path))
            yield folder
        return
    with tempfile.TemporaryDirectory(prefix="tare-") as scratch:
        with zipfile.ZipFile(io.BytesIO(hosts.from_first(b""))) as archive:
            archive.extractall(scratch)
        with RunFolder(Path(scratch)) as folder:
            yield folder


def _zipped(folder: Path) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in (path for pattern in DECIDING_FILES for path in folder.glob(pattern)):
            if path.is_file():
                archive.writestr(path.relative_to(folder).as_posix(), path.read_bytes())
    return packed.getvalue()
