"""Lets several threads use one engine."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def in_turn(function: Function) -> Function:
    """Makes a function whose first argument is an engine wait until no other thread uses it.

    Calls reuse one cache, and all the devices of a mesh must get their programs in the same order.
    """

    @functools.wraps(function)
    def locked(engine: Any, *args: Any, **kwargs: Any) -> Any:
        with engine.turn():
            return function(engine, *args, **kwargs)

    return cast(Function, locked)
