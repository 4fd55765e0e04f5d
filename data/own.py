"""What a user says by flags, in place of a task file or on top of one."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from data import tfds
from data.buckets import as_path
from data.errors import DataError
from data.labels import Wording, parse_wording
from data.sources import on_this_host
from data.tables.reading import read_table, split_sheet
from data.tables.table import Table


class OwnFlags(TypedDict, total=False):
    """The keywords that `run`, `study` and `predict` share; `docs/your-data.md` describes them."""

    train: str | os.PathLike[str] | None
    test: str | os.PathLike[str] | None
    text_column: str | Sequence[str] | None
    label_column: str | None
    labels: Sequence[str] | Mapping[Any, str | Sequence[str]] | None
    instruction: str | None
    template: str | None
    encoding: str | None
    balanced: bool


@dataclass(frozen=True, kw_only=True)
class OwnData:
    """`OwnFlags`, checked. Files have absolute names."""

    train: str | None = None
    test: str | None = None
    text_column: tuple[str, ...] = ()
    label_column: str | None = None
    labels: tuple[Wording, ...] = ()
    instruction: str | None = None
    template: str | None = None
    encoding: str | None = None
    balanced: bool = False

    @property
    def flags(self) -> list[str]:
        """Those that were given."""
        given = (name for name in OwnFlags.__annotations__ if getattr(self, name))
        return ["--" + name.replace("_", "-") for name in given]

    def table(self, source: str, wanted: Sequence[str], fallback: str | None = None) -> Table:
        """Each file is read once, until `forget`."""
        if source not in self._tables:
            self._tables[source] = read_table(source, wanted, self.encoding, fallback)
        return self._tables[source]

    def forget(self) -> None:
        self._tables.clear()

    @functools.cached_property
    def _tables(self) -> dict[str, Table]:
        return {}


def own_data(flags: OwnFlags) -> OwnData:
    if unknown := flags.keys() - OwnFlags.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    try:
        b"text".decode(encoding := flags.get("encoding") or "utf-8", "ignore")
    except LookupError:
        raise DataError(f"Unknown --encoding {encoding!r}; try cp1252 or gb18030.") from None
    columns = flags.get("text_column") or ()
    return OwnData(
        train=_source(flags.get("train"), "--train"),
        test=_source(flags.get("test"), "--test"),
        text_column=(columns,) if isinstance(columns, str) else tuple(columns),
        label_column=flags.get("label_column"),
        labels=_wordings(flags.get("labels") or ()),
        instruction=flags.get("instruction"),
        template=flags.get("template"),
        encoding=flags.get("encoding"),
        balanced=flags.get("balanced", False),
    )


def file_of(source: str) -> Path | None:
    return None if source.startswith(tfds.PREFIX) else Path(split_sheet(source)[0])


def _source(given: str | os.PathLike[str] | None, flag: str) -> str | None:
    if given is None:
        return None
    if os.fspath(given).startswith(tfds.PREFIX):
        return os.fspath(given)
    name, sheet = split_sheet(os.fspath(given))
    if not (path := on_this_host(as_path(name))).is_file():
        cause = "a folder, not a file" if name and path.is_dir() else "there is no such file"
        raise DataError(f"{flag} {name}: {cause}. Give a table, or tfds:NAME:SPLIT.")
    return str(path.absolute()) + (f"#{sheet}" if sheet else "")


def _wordings(
    given: Sequence[str] | Mapping[Any, str | Sequence[str]],
) -> tuple[Wording, ...]:
    if isinstance(given, Mapping):
        return tuple(
            (str(label), (words,) if isinstance(words, str) else tuple(words))
            for label, words in given.items()
        )
    entries = given.split(",") if isinstance(given, str) else given
    return tuple(parse_wording(str(entry)) for entry in entries)
