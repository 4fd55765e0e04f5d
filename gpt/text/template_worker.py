"""The process in which chat templates run. `sandbox.py` starts it, and both exchange JSON lines.

It imports nothing of tare, so that it starts quickly.
"""

import contextlib
import datetime
import faulthandler
import functools
import json
import sys
from typing import Any, NoReturn

import jinja2.ext
from jinja2.sandbox import ImmutableSandboxedEnvironment

# Templates that print today's date get this one, so that results do not change with the day. It is
# the date that Llama 3's templates print when they are given no clock.
_DATE = datetime.datetime(2024, 7, 26)
_MOST_BYTES = 2 << 30


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class _GenerationTag(jinja2.ext.Extension):
    """Accepts `{% generation %}`, with which templates mark the text that training predicts."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@functools.cache
def _compiled(source: str) -> jinja2.Template:
    """Uses the settings and helpers that Hugging Face documents for template authors."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": _raise_exception, "strftime_now": _DATE.strftime}
    return environment.from_string(source)


def _render(source: str, variables: dict[str, Any], most_characters: int) -> dict[str, str]:
    pieces, length = [], 0
    try:
        for piece in _compiled(source).generate(variables):
            pieces.append(piece)
            if (length := length + len(piece)) > most_characters:
                return {"error": f"it wrote more than {most_characters:,} characters"}
    except Exception as error:  # a template can raise whatever Python's operators do
        return {"error": str(error) or type(error).__name__}
    return {"text": "".join(pieces)}


def main() -> None:
    with contextlib.suppress(ImportError, ValueError):  # only Linux can limit a process's memory
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    for line in sys.stdin:
        seconds, *request = json.loads(line)
        # This watchdog ends the process even inside a long operation on strings or numbers.
        faulthandler.dump_traceback_later(seconds, exit=True)
        reply = _render(*request)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
