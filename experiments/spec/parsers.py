"""The kinds of value that an option can take.

A parser accepts a value from Python, or its text from a flag or a sweep file.
"""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter

MOST_VALUES = 100_000
_MOST_COUNT = 2**32 - 1  # the largest seed of NumPy's legacy generator


class Parser(NamedTuple):
    takes: str
    """Completes the sentence "--flag takes ..."."""
    hint: str
    """The type that signatures show."""
    convert: Callable[[Any], Any]
    """Returns the value to use, or raises ValueError."""
    is_one_value: Callable[[list[Any]], bool] = lambda values: False
    """Whether a list, given to an option that takes several values, is only one."""


def plain(value: Any) -> Any:
    """Turns paths into strings, and arrays, iterators and other collections into lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # the arrays and scalars of NumPy, JAX and pandas
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [plain(each) for each in itertools.islice(value, MOST_VALUES + 1)]
    return value


def typed(takes: str, hint: str, kind: Any, strict: bool = False) -> Parser:
    """A parser that leaves the work to pydantic. Unless `strict`, it reads numbers from text."""

    def convert(value: Any) -> Any:
        if isinstance(value, bool) and kind is not bool:  # pydantic would read True as 1
            raise ValueError
        return TypeAdapter(kind).validate_python(value, strict=strict)

    return Parser(takes, hint, convert)


def one_of(*choices: str) -> Parser:
    takes = f"{', '.join(choices[:-1])} or {choices[-1]}"
    return typed(takes, "str", Literal[choices])


def count_or_all(takes: str, least: int, most: int | None = None) -> Parser:
    count: Any = Annotated[int, Field(ge=least, le=most)]
    return typed(f"{takes} or all", 'int | Literal["all"]', count | Literal["all"])


def name_or_object(takes: str, hint: str) -> Parser:
    """For what Python can also give as an object. The code that uses the value checks it."""

    def convert(value: Any) -> Any:
        if value is None or isinstance(value, list | dict | int | float | bytes):
            raise ValueError
        return value

    return Parser(takes, hint, convert)


def _counts(value: Any) -> int | range:
    found = re.fullmatch(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", str(value))
    if not found or not int(found[1]) <= int(found[2] or found[1]) <= _MOST_COUNT:
        raise ValueError
    return range(int(found[1]), int(found[2]) + 1) if found[2] else int(found[1])


def _prior(value: Any) -> tuple[float, ...] | str:
    if value == "train":
        return "train"
    share = Annotated[float, Field(gt=0, allow_inf_nan=False)]
    shares = value.split(",") if isinstance(value, str) else value
    return TypeAdapter(tuple[share, ...]).validate_python(shares)


def _seconds(value: Any) -> float:
    found = re.fullmatch(r"([0-9.e-]+) ?(s|m|min|h|)", str(value))
    if not found or not float(found[1]) > 0:
        raise ValueError
    return float(found[1]) * {"m": 60, "min": 60, "h": 3600}.get(found[2], 1)


def _probe_set(value: Any) -> tuple[str, ...]:
    texts = value.split(",") if isinstance(value, str) else value
    if not texts:
        raise ValueError
    return tuple(dict.fromkeys(TypeAdapter(list[str]).validate_python(texts, strict=True)))


def _labels(value: Any) -> Any:
    if not value:
        raise ValueError
    kind = str | list[str | int] | dict[Any, str | list[str]]
    return TypeAdapter(kind).validate_python(value, strict=True)


TEXT = typed("a string", "str", str, strict=True)
PROMPT_TEXT = typed("a string", "str", str, strict=True)
r"""In a flag or a sweep file, `\n` and `\t` stand for a line break and a tab."""
PATH = typed("a string or a path", "PathLike", str, strict=True)
COLUMNS = typed("a name or a list of names", "str | Sequence[str]", str | list[str], strict=True)
SWITCH = typed("true or false", "bool", bool)
NUMBER = typed("a number", "float", float)
WHOLE = typed("a whole number", "int", int)
POSITIVE = typed("a positive whole number", "int", Annotated[int, Field(gt=0)])
SHARE = typed("a share between 0 and 1, such as 0.1", "float", Annotated[float, Field(gt=0, lt=1)])
POINTS = typed("points of accuracy, such as 5", "float", Annotated[float, Field(gt=0, le=100)])
DURATION = Parser("a time such as 90s, 10m or 2h", "str | float", _seconds)
COUNTS = Parser(f"whole numbers up to {_MOST_COUNT}, and rising ranges such as 0-4", "int", _counts)
PRIOR = Parser(
    "a positive number for each class, such as 0.8,0.2, or train",
    'Sequence[float] | Literal["train"]',
    _prior,
)
PROBE_SET = Parser("at least one string", "str | Sequence[str]", _probe_set)
LABELS = Parser("label words as a string, a list or a dictionary", "Labels", _labels)
MODEL = name_or_object("a string or a path, or in Python a model", "ModelLike")
LAYOUT = name_or_object("the name of a mask, or a function", "LayoutLike")
MESH = Parser("a device mesh", "MeshLike", lambda mesh: mesh)  # `gpt` checks it against the devices
FUNCTION = typed("a function", "Callable[[CellResult], object]", Callable)
