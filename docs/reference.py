"""Writes what is generated from the options: `python docs/reference.py`.

That is this manual's reference page, and the keywords' types for editors and type checkers.
"""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from experiments.cli import flags
from experiments.spec.declaring import Form, Option, Role
from experiments.spec.options import Spec
from experiments.spec.other_commands import ON_SEVERAL_HOSTS, OPTIONS_OF, Cluster
from experiments.spec.parsers import SWITCH

ROOT = Path(__file__).parents[1]
_OF_A_SPEC = [command for command, options in OPTIONS_OF.items() if options is Spec]
_USAGE = {"report": "report RUN...", "convert": "convert SOURCE"}
_OPENING = """\
# Reference

<!-- `python docs/reference.py` writes this page from the fields in experiments/spec/. -->

Each flag is also a keyword of the Python function of the same name, with `_` for `-`. For `run` and
`study` it is also a key of a sweep file. A `LIST` is comma-separated, and repeating its flag adds
to it; in Python, give one value or a list. Two different values for any other flag are refused.

## `run`, `study`, `predict` and `Classifier`

A run has a cell for each combination of the values of its *axes*, by which tables group and
compare. A *setting* has one value in a run, and cells record it too. `predict` and `Classifier`
take one value where a run takes a `LIST`.
"""
_IMPORTS = """\
# `python docs/reference.py` writes this file from the fields in experiments/spec/.

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Required, TypedDict

from data.loaders.user_data import Labels
from experiments.backends import MeshLike, ModelLike
from experiments.evaluate.methods.builtin import MethodLike
from experiments.results.cell_result import CellResult
from experiments.spec.grid import PathLike
from experiments.spec.selection import SelectorLike
from gpt.text.layouts import LayoutLike
"""


def generated() -> dict[Path, str]:
    return {
        ROOT / "docs/reference.md": "\n".join(_page()),
        ROOT / "experiments/commands/keywords.pyi": "\n".join(_types()),
    }


def _page() -> Iterator[str]:
    yield _OPENING
    declared = Spec.declared()
    for group in Spec.__bases__:
        yield f"### {inspect.getdoc(group)}\n"
        options = (declared[name] for name in group.model_fields)  # type: ignore[attr-defined]
        yield _table(["Flag", "Meaning", "Role", "Taken by"], map(_spec_row, options))
    for command, options_class in OPTIONS_OF.items():
        if options_class is not Spec:
            yield f"## `tare {_USAGE.get(command, command)}`\n"
            yield _table(["Flag", "Meaning"], map(_row, options_class.declared().values()))
    yield f"## {inspect.getdoc(Cluster)}\n"
    yield f"On the command line, {_listing(ON_SEVERAL_HOSTS)} also take these.\n"
    yield _table(["Flag", "Meaning"], map(_row, Cluster.declared().values()))


def _row(option: Option) -> list[str]:
    return [_spelling(option), flags.full_help(option)]


def _spec_row(option: Option) -> list[str]:
    commands = [command for command in _OF_A_SPEC if command in (option.commands or _OF_A_SPEC)]
    spelling, meaning = _row(option)
    for help in dict.fromkeys(option.help_in.values()):
        where = [command for command in commands if option.help_in.get(command) == help]
        if (there := option.in_command(where[0])).flag != option.flag:
            spelling += f", {_spelling(there)}"
        meaning += f"<br>For {_listing(where)}: {help}"
    role = "" if option.role is Role.RUNTIME else option.role.value
    return [spelling, meaning, role, "all" if commands == _OF_A_SPEC else _listing(commands)]


def _spelling(option: Option) -> str:
    if option.is_python_only:
        return f"`{option.flag}` (Python only)"
    if option.parser is SWITCH:
        return (
            f"`{option.flag}`, `{flags.negated(option)}`" if option.default else f"`{option.flag}`"
        )
    value = " LIST" if option.is_list and option.form is Form.LIST else ""
    return f"`{option.flag}{value}`" + (f" (`{option.keyword}=`)" if option.flag_name else "")


def _listing(commands: Iterable[str]) -> str:
    return ", ".join(f"`{command}`" for command in commands)


def _table(columns: list[str], rows: Iterable[list[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *([_marked_up(c) for c in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _marked_up(text: str) -> str:
    """Sets flags and quoted examples as code."""
    text = re.sub(r"(?<![`\w])(--[a-z-]+)", r"`\1`", text)
    return re.sub(r"as in '(.*?)'", r"as in `\1`", text).replace("|", r"\|")


def _types() -> Iterator[str]:
    yield _IMPORTS
    for command, options_class in OPTIONS_OF.items():
        if command == "convert":  # `gpt.convert` has a signature of its own
            continue
        lines = [f"class {command.capitalize()}(TypedDict, total=False):"]
        for keyword, option in options_class.taken_by(command).items():
            hint = f"Required[{option.hint}]" if option.is_required else option.hint
            lines.append(f"    {keyword}: {hint}")
        yield "\n".join([*lines, ""])


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
