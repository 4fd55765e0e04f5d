"""The flags that describe a user's data, either instead of a task file or on top of one."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from data.errors import DataError, warn_unused
from data.files.buckets import as_path
from data.files.sources import local_path
from data.schema.labels import LabelEntry, parse_entry
from data.tables.reading import FILE_TYPES, FORMATS, file_of, format_of, read_table, split_sheet
from data.tables.stray_quotes import TRUSTED
from data.tables.table import DataTable
from data.values import folded, tidy

Labels = str | Sequence[str | int] | Mapping[Any, str | Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class UserData:
    """The flags after checking, with absolute paths. It also caches the tables it reads."""

    train: str | None = None
    test: str | None = None
    text_column: tuple[str, ...] = ()
    label_column: str | None = None
    train_columns: tuple[str, ...] = ()
    test_columns: tuple[str, ...] = ()
    file_type: str | None = None
    labels: tuple[LabelEntry, ...] = ()
    instruction: str | None = None
    template: str | None = None
    encoding: str | None = None
    balanced: bool = False
    shots: tuple[int, ...] = field(default=(), compare=False)
    """The numbers of shots that were asked for, which tell whether training rows are needed."""
    in_memory: DataTable | None = field(default=None, compare=False)
    """The rows of `train`, if they come from no file."""
    _tables: dict[str, DataTable] = field(default_factory=dict, init=False, compare=False)
    _sources_read: set[str] = field(default_factory=set, init=False, compare=False)

    @property
    def files(self) -> list[str]:
        return [source for source in (self.train, self.test) if source]

    @property
    def label_columns(self) -> list[str]:
        return [self.label_column] if self.label_column else []

    @property
    def flags(self) -> list[str]:
        """The names of the flags that were given."""
        fields = (f for f in dataclasses.fields(self) if f.compare)
        given = (f.name for f in fields if getattr(self, f.name) != f.default)
        return ["--" + name.replace("_", "-") for name in given]

    def table(self, source: str, wanted: Sequence[str], fallback: str | None = None) -> DataTable:
        """Reads a table, or returns it from the cache. `fallback` is the default file type."""
        if self.in_memory and source == self.train:
            self._sources_read.add(source)
            return self.in_memory
        if source not in self._tables:
            flag = {self.test: "--test-columns", self.train: "--train-columns"}.get(source)
            file_type = (flag and self.file_type) or fallback
            self._tables[source] = read_table(
                source, wanted, self.encoding, file_type, self._column_names(source), flag
            )
            self._sources_read.add(source)
        return self._tables[source]

    def is_declared_table(self, source: str) -> bool:
        """Whether flags say that the file is a table, whatever its name or the task's reader."""
        has_type = bool(self.file_type or self.in_memory) and source in self.files
        return has_type or bool(self._column_names(source))

    def columns_for(self, table: DataTable, names: Sequence[str]) -> Sequence[str]:
        """Returns a flag's column `names`, or nothing if only the user's other file has them."""
        if all(map(table.find, names)):
            return names
        given = (s for s in self.files if format_of(s) or self.file_type)
        tables = (self.table(source, names) for source in given)
        return () if any(all(map(other.find, names)) for other in tables) else names

    def clear_cache(self) -> None:
        self._tables.clear()

    def warn_of_unused_flags(self) -> None:
        """Call this after the files have been read."""
        declared = FORMATS.get(f".{self.file_type}")
        formats = {format_of(source) or declared for source in self._sources_read}
        if not formats:
            for flag in set(self.flags) & {"--text-column", "--label-column"}:
                warn_unused(flag, "no file was read as a table")
        if self.encoding and formats.isdisjoint(["csv", "jsonl"]):
            warn_unused("--encoding", "it applies only to tables in CSV, TSV, text or JSON files")
        if self.file_type not in (None, TRUSTED) and all(map(format_of, self.files)):
            warn_unused("--file-type", "it is for a --train or --test file with an unknown suffix")

    def _column_names(self, source: str) -> tuple[str, ...]:
        of_train = self.train_columns if source == self.train else ()
        return of_train or (self.test_columns if source == self.test else ())


def user_data_from_flags(flags: Mapping[str, Any]) -> UserData:
    """Reads the keys of `flags` that are fields of `UserData`, and ignores the others."""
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
        labels=label_entries(flags.get("labels") or ()),
        instruction=flags.get("instruction"),
        template=flags.get("template"),
        encoding=flags.get("encoding"),
        balanced=bool(flags.get("balanced")),
        shots=tuple(flags.get("shots") or ()),
    )


def _source(given: str | os.PathLike[str] | None, flag: str) -> str | None:
    if given is None:
        return None
    if file_of(os.fspath(given)) is None:  # a TFDS data set
        return os.fspath(given)
    name, sheet = split_sheet(os.fspath(given))
    if not (path := local_path(as_path(name))).is_file():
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


def label_entries(given: Labels) -> tuple[LabelEntry, ...]:
    if isinstance(given, Mapping):
        return tuple(
            (str(label), (words,) if isinstance(words, str) else tuple(words))
            for label, words in given.items()
        )
    entries = given.split(",") if isinstance(given, str) else given
    return tuple(parse_entry(str(entry)) for entry in entries)
