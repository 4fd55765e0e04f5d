"""How an option is declared, and how its value is read from a keyword, a flag or a sweep file."""

import dataclasses
import enum
import itertools
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from experiments.errors import RunError
from experiments.spec.parsers import COUNTS, MOST_VALUES, PROMPT_TEXT, Parser, plain

SWEEPS = ("run", "study")
ON_FILES = ("run", "study", "predict")
PREDICTORS = ("predict", "Classifier")
"""These commands have a single cell, so they take one value where a run takes a list."""


class Role(enum.Enum):
    AXIS = "axis"
    """A run has a cell for each value. Tables group and compare cells by it."""
    SETTING = "setting"
    """It changes a cell's numbers, and has one value in a run."""
    RUNTIME = "runtime"
    """Cells do not record it: it changes no number, or it acts through their data."""


AXIS, SETTING = Role.AXIS, Role.SETTING


class Form(enum.Enum):
    """What commas in a flag mean, and what repeating the flag does."""

    ONE = enum.auto()
    """One value. A second, different one is refused."""
    LIST = enum.auto()
    """A comma-separated list, to which each repeat adds."""
    REPEATED = enum.auto()
    """A list whose values may hold commas, so each needs a flag of its own."""
    PARTS = enum.auto()
    """One value of several parts: either comma-separated, or each in a flag of its own."""


class Usage(NamedTuple):
    """What a run is about to do, from which `Option.why_unused` judges."""

    cells: Sequence[Any]
    """Its `Cell`s."""
    methods: Sequence[Any]
    """The `Method`s that suit at least one of its tasks."""
    fits_on_labelled_rows: bool


@dataclass(frozen=True)
class Option:
    """All that tare knows of an option, apart from its effect."""

    help: str
    parser: Parser
    role: Role = Role.RUNTIME
    default: Any = None
    form: Form = Form.ONE
    commands: tuple[str, ...] | None = None
    """The commands that take it, if not all that take its group."""
    help_in: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Another help text, for the commands where `help` would mislead."""
    singular: str = ""
    """The name of one value, if the option's own is a plural, such as `seed`."""
    flag_name: str = ""
    """The flag without its dashes, if that is not the option's name."""
    absent: Any = ...
    """What a stored cell that lacks this key had, if not `default`.

    Stored cells are keyed by it, so set it to the old default if you ever change that.
    """
    why_unused: Callable[[Usage], str | None] | None = None
    """Gives the reason if the option can have no effect on a run."""
    excludes: tuple[str, ...] = ()
    """The options that cannot be given with it. On the command line, either overrides a file's."""
    is_required: bool = False
    may_be_empty: bool = False
    is_python_only: bool = False
    name: str = ""
    """The name of its field."""
    is_single: bool = False
    """Whether the command takes only one value of this list."""

    @property
    def key(self) -> str:
        """The key under which a cell records it."""
        return self.singular or self.name

    @property
    def keyword(self) -> str:
        return self.key if self.is_single else self.name

    @property
    def flag(self) -> str:
        if self.is_python_only:
            return f"{self.keyword}="
        return "--" + (self.flag_name or self.keyword).replace("_", "-")

    @property
    def is_list(self) -> bool:
        return self.form in (Form.LIST, Form.REPEATED) and not self.is_single

    @property
    def hint(self) -> str:
        """The keyword's type, as signatures show it."""
        one = self.parser.hint
        hint = f"{one} | Iterable[{one}]" if self.is_list else one
        return f"{hint} | None" if self.default is None and not self.is_required else hint

    def in_command(self, command: str) -> "Option":
        is_single = command in PREDICTORS and self.form is Form.LIST
        help = self.help_in.get(command, self.help)
        return dataclasses.replace(self, help=help, is_single=is_single)

    def parse(self, value: Any) -> Any:
        """Checks a keyword's value. That of a list becomes a tuple without repeats."""
        value = plain(value)
        if self.form not in (Form.LIST, Form.REPEATED):
            return self._converted(value)
        are_several = isinstance(value, list) and not self.parser.is_one_value(value)
        entries = value if are_several else [value]
        spans = (v if isinstance(v, range) else [v] for v in map(self._converted, entries))
        values = list(itertools.islice(itertools.chain.from_iterable(spans), MOST_VALUES + 1))
        if len(values) > MOST_VALUES:
            raise RunError(f"{self.flag} has over {MOST_VALUES:,} values. Give fewer.")
        if not values and self.default != ():
            raise RunError(f"{self.flag} is empty; give at least one value.")
        values = list({v if isinstance(v, Hashable) else repr(v): v for v in values}.values())
        if self.is_single and len(values) > 1:
            raise RunError(f"{self.flag} takes one value here, not {len(values):,}. Choose one.")
        return tuple(values)

    def read(self, texts: Sequence[str]) -> Any:
        """Turns the text of each occurrence of the flag into the keyword's value."""
        if "" in texts and not self.may_be_empty:
            raise RunError(f"{self.flag} is empty. Give it a value, or leave it out.")
        if self.form is Form.REPEATED or (self.form is Form.PARTS and len(texts) > 1):
            return list(texts)
        if self.is_list or self.form is Form.PARTS or self.parser is COUNTS:
            return split(",".join(texts), self.flag)
        first, *others = dict.fromkeys(texts)
        if others:
            raise RunError(
                f"{self.flag} takes one value, but was given as {first!r} and as {others[0]!r}. "
                "Leave one out."
            )
        if self.parser is PROMPT_TEXT:
            return re.sub(r"\\([nt\\])", lambda m: {"n": "\n", "t": "\t"}.get(m[1], m[1]), first)
        return first

    def _converted(self, value: Any) -> Any:
        try:
            return self.parser.convert(value)
        except ValueError:
            raise RunError(f"{self.flag} takes {self.parser.takes}, not {value!r:.60}.") from None


def split(text: str, flag: str) -> list[str]:
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise RunError(f"{flag} {text!r} has an empty entry. Separate names with single commas.")
    return parts


def option(help: str, parser: Parser, role: Role = Role.RUNTIME, **details: Any) -> Any:
    """Declares a field of `Options`. The `details` are the other attributes of `Option`.

    An axis takes a comma-separated list, unless it is given another form.
    """
    details.setdefault("form", Form.LIST if role is Role.AXIS else Form.ONE)
    declared = Option(help, parser, role, **details)
    is_listed = declared.is_list and declared.default is not None
    field = Field(declared.parse(declared.default) if is_listed else declared.default)
    field.metadata.append(declared)
    return field


class Options(BaseModel):
    """A group of options. The first line of a group's docstring heads it in the reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """Every option by the name of its field, in the order of the groups."""
        groups = [base for base in cls.__bases__ if base is not Options] or [cls]
        names = [name for group in [*groups, cls] for name in group.model_fields]  # type: ignore[attr-defined]
        return {n: dataclasses.replace(cls.model_fields[n].metadata[0], name=n) for n in names}

    @classmethod
    def taken_by(cls, command: str) -> dict[str, Option]:
        """The options of one command, by their keywords."""
        taken = (o for o in cls.declared().values() if o.commands is None or command in o.commands)
        return {each.keyword: each for each in (o.in_command(command) for o in taken)}

    @classmethod
    def of(cls, command: str, /, **keywords: Any) -> Self:
        """Checks the keywords of a call of `command`. None stands for an option's default."""
        options = cls.taken_by(command)
        if unknown := keywords.keys() - options.keys():
            raise TypeError(f"{command}() got an unexpected keyword argument {unknown.pop()!r}")
        given = {keyword: value for keyword, value in keywords.items() if value is not None}
        values = {options[keyword].name: options[keyword].parse(v) for keyword, v in given.items()}
        for each in options.values():
            if each.is_required and each.name not in values:
                purpose = each.help[0].lower() + each.help[1:]
                raise RunError(f"{each.flag} is missing. Add it to {purpose}")
            for other in each.excludes:
                if values.get(each.name) and values.get(other):
                    raise RunError(
                        f"{each.flag} contradicts {options[other].flag}. Give only one of the two."
                    )
        try:
            return cls(**values)
        except ValidationError as error:  # pydantic wraps what a group's own checks raise
            raise error.errors()[0].get("ctx", {}).get("error", error) from None
