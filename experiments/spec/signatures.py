"""Gives a function that takes `**keywords` the signature and the Args of its options."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from experiments.spec.declaring import Option
from experiments.spec.other_commands import OPTIONS_OF

F = TypeVar("F", bound=Callable[..., Any])


def taking_options_of(command: str) -> Callable[[F], F]:
    """The options take the place of the line `**keywords: ...` in the function's docstring."""
    options = OPTIONS_OF[command].taken_by(command).values()

    def described(function: F) -> F:
        signature = inspect.signature(function)
        *leading, _ = signature.parameters.values()
        parameters = [*leading, *map(_parameter, options)]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        arguments = "\n".join(map(_documented, options))
        text = inspect.getdoc(function) or ""
        function.__doc__ = re.sub(r" *\*\*keywords: .*", lambda _: arguments, text)
        return function

    return described


def _parameter(option: Option) -> inspect.Parameter:
    default = inspect.Parameter.empty if option.is_required else option.default
    return inspect.Parameter(
        option.keyword, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=option.hint
    )


def _documented(option: Option) -> str:
    help = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", option.help)
    line = f"{option.keyword}: {help}"
    return textwrap.fill(line, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
