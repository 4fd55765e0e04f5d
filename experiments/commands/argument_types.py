"""Checks the arguments of the public functions against their annotations."""

import functools
import inspect
import os
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from experiments.errors import RunError

P = ParamSpec("P")
T = TypeVar("T")

_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)
_CHECKED_ELSEWHERE = ("mesh", "method", "methods", "shots", "seed", "seeds", "attention", "select")
_MOST_CHECKED = 1000
_LISTED = {float: "numbers", Sequence[str]: "pairs"}


def type_checked(function: Callable[P, T]) -> Callable[P, T]:
    """Makes an argument of the wrong type a `RunError` that names it. Nothing is converted."""

    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        signature = inspect.signature(function)
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            hint, kind = signature.parameters[name].annotation, signature.parameters[name].kind
            if kind == inspect.Parameter.VAR_KEYWORD:
                hints = typing.get_args(hint)[0].__annotations__
                for keyword in value.keys() & hints.keys():
                    _check(keyword, value[keyword], hints[keyword])
            else:
                for each in value if kind == inspect.Parameter.VAR_POSITIONAL else [value]:
                    _check(name, each, hint)
        return function(*arguments, **keywords)

    return checked


def _check(name: str, value: Any, hint: Any) -> None:
    if name in _CHECKED_ELSEWHERE or hint is bool or isinstance(value, Iterator):
        return
    try:
        # A prior may hold numbers as text.
        TypeAdapter(hint, config=_ANY_CLASS).validate_python(_plain(value), strict=name != "prior")
    except ValidationError:
        kinds = " or ".join(dict.fromkeys(_in_words(hint)))
        raise RunError(f"{name} takes {kinds}, not {value!r:.60}.") from None


def _plain(value: Any) -> Any:
    """Turns paths, arrays and other collections into strings and lists, which pydantic knows."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # the arrays of NumPy, JAX and pandas
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return [_plain(each) for each, _ in zip(value, range(_MOST_CHECKED), strict=False)]
    return value


def _in_words(hint: Any) -> Iterator[str]:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Callable:
        yield "a function"
    elif origin is os.PathLike:
        yield "a path"
    elif origin is typing.Literal:
        yield from map(repr, parts)
    elif isinstance(origin, type) and issubclass(origin, Collection):
        entries = _LISTED.get(parts[0], "strings")
        yield "a dictionary" if issubclass(origin, Mapping) else f"a list of {entries}"
    elif parts:
        yield from (words for part in parts for words in _in_words(part))
    elif hint is not type(None):
        yield {str: "a string", int: "a whole number", float: "a number"}.get(hint, str(hint))
