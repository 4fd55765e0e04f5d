"""Splits frames into groups, and reads their rows.

Groups keep the order in which their rows appear, so tables follow the order of the run.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:  # pandas is slow to import, and only finished runs need it.
    import pandas

Frame: TypeAlias = "pandas.DataFrame"
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Row(dict[str, Any]):
    """A row of a frame, whose columns are also attributes."""

    def __getattr__(self, column: str) -> Any:
        if column not in self:
            raise AttributeError(column)
        return self[column]


def frame_of(records: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> Frame:
    """Builds a frame that keeps None and whole numbers, which pandas would turn into floats."""
    import pandas

    return pandas.DataFrame(records, columns=columns, dtype=object)


def joined(frames: Sequence[Frame]) -> Frame:
    import pandas

    return pandas.concat(frames, ignore_index=True)


def rows(frame: Frame) -> list[Row]:
    """Returns the rows. On a small, wide frame this is far quicker than `itertuples`."""
    columns = frame.columns.tolist()
    return [Row(zip(columns, values, strict=True)) for values in frame.to_numpy(object).tolist()]


def first(frame: Frame) -> Row:
    return rows(frame.iloc[:1])[0]


def split(frame: Frame, *keys: str) -> list[Frame]:
    """Groups the rows by these columns. None is a value like any other."""
    names = list(map(itemgetter(*keys), rows(frame)))  # `groupby` is slow on so many columns
    return [frame.take(places) for places in grouped(range(len(names)), names.__getitem__).values()]


def distinct(frame: Frame, column: str) -> list[Any]:
    return list(dict.fromkeys(frame[column].tolist()))


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups values that are not in a frame."""
    groups: dict[K, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups
