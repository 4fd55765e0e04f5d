"""Writes NumPy arrays in PyTorch's two file formats, without PyTorch."""

import io
import pickle
import struct
import zipfile
from dataclasses import dataclass

import numpy as np

KINDS = {"float32": "Float", "float16": "Half", "bfloat16": "BFloat16", "int8": "Char"}


@dataclass(frozen=True)
class Name:
    """Pickled as a reference to `module.name`."""

    module: str
    name: str


@dataclass(frozen=True)
class Call:
    function: Name
    arguments: tuple


@dataclass(frozen=True)
class View:
    """A tensor with its own say on how it lies in `storage`."""

    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


class Pickler(pickle._Pickler):
    def __init__(self, file):
        super().__init__(file, protocol=2)
        self.storages = []

    def save(self, value, save_persistent_id=True):
        if isinstance(value, np.ndarray):
            flat = np.ascontiguousarray(value)
            strides = tuple(stride // flat.itemsize for stride in flat.strides)
            value = View(flat.ravel(), 0, flat.shape, strides)
        if isinstance(value, View):
            kind = Name("torch", KINDS[value.storage.dtype.name] + "Storage")
            self.save(Name("torch._utils", "_rebuild_tensor_v2"))
            self.write(pickle.MARK)
            self.save(("storage", kind, str(len(self.storages)), "cpu", value.storage.size))
            self.write(pickle.BINPERSID)
            for argument in (value.offset, value.shape, value.strides, False, {}):
                self.save(argument)
            self.write(pickle.TUPLE + pickle.REDUCE)
            self.storages.append(value.storage)
        elif isinstance(value, Call):
            self.save(value.function)
            self.save(value.arguments)
            self.write(pickle.REDUCE)
        elif isinstance(value, Name):
            self.write(pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode())
        else:
            super().save(value, save_persistent_id)


def save(content, path, legacy=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    pickled = io.BytesIO()
    pickler = Pickler(pickled)
    pickler.dump(content)
    if legacy:
        header = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
        parts = [*map(pickle.dumps, header), pickled.getvalue()]
        parts.append(pickle.dumps([str(key) for key in range(len(pickler.storages))]))
        parts += [struct.pack("<Q", array.size) + array.tobytes() for array in pickler.storages]
        path.write_bytes(b"".join(parts))
        return path
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickled.getvalue())
        for key, array in enumerate(pickler.storages):
            archive.writestr(f"archive/data/{key}", array.tobytes())
    return path
