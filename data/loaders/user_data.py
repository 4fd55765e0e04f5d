"""What a user says by flags, in place of a task file or on top of one."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from data.errors import DataError, warn_unused
from data.files import tfds
from data.files.buckets import as_path
from data.files.sources import on_this_host
from data.schema.labels import Wording, parse_wording
from data.tables.reading import FILE_TYPES, FORMATS, format_of, read_table, split_sheet
from data.tables.table import DataTable
from data.values import folded, tidy

Labels = str | Sequence[str | int] | Mapping[Any, str | Sequence[str]]


class UserDataFlags(TypedDict, total=False):
    """The keywords that `run`, `study` and `predict` share; `docs/your-data.md` describes them."""

    train: str | os.PathLike[str] | None
    test: str | os.PathLike[str] | None
    text_column: str | Sequence[str] | None
    label_column: str | None
    train_columns: str | Sequence[str] | None
    test_columns: str | Sequence[str] | None
    file_type: str | None
    labels: Labels | None
    instruction: str | None
    template: str | None
    encoding: str | None
    balanced: bool


@dataclass(frozen=True, kw_only=True)
class UserData:
    """`UserDataFlags`, checked. Files have absolute names."""

    train: str | None = None
    test: str | None = None
    text_column: tuple[str, ...] = ()
    label_column: str | None = None
    train_columns: tuple[str, ...] = ()
    test_columns: tuple[str, ...] = ()
    file_type: str | None = None
    labels: tuple[Wording, ...] = ()
    instruction: str | None = None
    template: str | None = None
    encoding: str | None = None
    balanced: bool = False

    @property
    def flags(self) -> list[str]:
        """Those that were given."""
        given = (f.name for f in dataclasses.fields(self) if getattr(self, f.name) != f.default)
        return ["--" + name.replace("_", "-") for name in given]

    def table(self, source: str, wanted: Sequence[str], fallback: str | None = None) -> DataTable:
        """Each file is read once, until `forget`."""
        if source not in self._tables:
            flag = {self.test: "--test-columns", self.train: "--train-columns"}.get(source)
            file_type = (flag and self.file_type) or fallback
            self._tables[source] = read_table(
                source, wanted, self.encoding, file_type, self._column_names(source), flag
            )
            self._read.add(source)
        return self._tables[source]

    def calls_a_table(self, source: str) -> bool:
        """Whether flags say that the file is a table, whatever its name or the task's reader."""
        has_type = self.file_type is not None and source in (self.train, self.test)
        return has_type or bool(self._column_names(source))

    def meant_for(self, table: DataTable, names: Sequence[str]) -> Sequence[str]:
        """The columns that a flag `names`, unless only the user's other file has them."""
        if all(map(table.find, names)):
            return names
        given = (s for s in (self.train, self.test) if s and (format_of(s) or self.file_type))
        tables = (self.table(source, names) for source in given)
        return () if any(all(map(other.find, names)) for other in tables) else names

    def forget(self) -> None:
        self._tables.clear()

    def warn_of_unused_flags(self) -> None:
        """To be called once the files are read."""
        formats = {format_of(source) or FORMATS.get(f".{self.file_type}") for source in self._read}
        if not formats:
            for flag in set(self.flags) & {"--text-column", "--label-column"}:
                warn_unused(flag, "no file was read as a table")
        if self.encoding and formats.isdisjoint(["csv", "jsonl"]):
            warn_unused("--encoding", "it applies only to tables in CSV, TSV, text or JSON files")
        if self.file_type and all(format_of(s) for s in (self.train, self.test) if s):
            warn_unused("--file-type", "it is for a --train or --test whose name tells no format")

    def _column_names(self, source: str) -> tuple[str, ...]:
        of_train = self.train_columns if source == self.train else ()
        return of_train or (self.test_columns if source == self.test else ())

    @functools.cached_property
    def _read(self) -> set[str]:
        return set()

    @functools.cached_property
    def _tables(self) -> dict[str, DataTable]:
        return {}


def user_data_from_flags(flags: UserDataFlags) -> UserData:
    if unknown := flags.keys() - UserDataFlags.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    try:
        b"text".decode(encoding := flags.get("encoding") or "utf-8", "ignore")
    except LookupError:
        raise DataError(f"Unknown --encoding {encoding!r}; try cp1252 or gb18030.") from None
    file_type = (flags.get("file_type") or "").lower().removeprefix(".") or None
    if file_type not in (None, *FILE_TYPES):
        raise DataError(f"Unknown --file-type {file_type!r}; choose from {', '.join(FILE_TYPES)}.")
    columns = flags.get("text_column") or ()
    return UserData(
        train=_source(flags.get("train"), "--train"),
        test=_source(flags.get("test"), "--test"),
        text_column=(columns,) if isinstance(columns, str) else tuple(columns),
        label_column=flags.get("label_column"),
        train_columns=_names(flags.get("train_columns"), flags.get("train"), "--train"),
        test_columns=_names(flags.get("test_columns"), flags.get("test"), "--test"),
        file_type=file_type,
        labels=_wordings(flags.get("labels") or ()),
        instruction=flags.get("instruction"),
        template=flags.get("template"),
        encoding=flags.get("encoding"),
        balanced=bool(flags.get("balanced")),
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


def _names(given: str | Sequence[str] | None, source: object, flag: str) -> tuple[str, ...]:
    if given and source is None:
        raise DataError(f"{flag}-columns names the columns of {flag}. Give that file too.")
    names = tuple(map(tidy, given.split(",") if isinstance(given, str) else given or ()))
    if not all(names) or len(set(map(folded, names))) < len(names):
        raise DataError(f"{flag}-columns needs a different name for each column, as in id,text.")
    return names


def _wordings(given: Labels) -> tuple[Wording, ...]:
    if isinstance(given, Mapping):
        return tuple(
            (str(label), (words,) if isinstance(words, str) else tuple(words))
            for label, words in given.items()
        )
    entries = given.split(",") if isinstance(given, str) else given
    return tuple(parse_wording(str(entry)) for entry in entries)
