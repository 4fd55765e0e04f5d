"""What a task file may say; `docs/tasks.md` describes each key."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from data import templates
from data.errors import DataError

FORMAT_VERSION = 1


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _whole_numbers(value: Any) -> Any:
    values = _listed(value)
    if isinstance(values, list) and not all(str(each).isdigit() for each in values):
        raise ValueError("it must list whole numbers, such as [0, 1, 2]")
    return values


Word = Annotated[str, Field(pattern=r"\S")]
Words = Annotated[tuple[Word, ...], BeforeValidator(_listed), Field(min_length=1)]
Counts = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_whole_numbers), Field(min_length=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Format(_Strict):
    """One way to write the task's examples as a prompt."""

    instruction: str = ""
    input: str = "{text}"
    template: str
    separator: str = "\n\n"
    labels: tuple[Words, ...] | None = None

    @field_validator("input")
    @classmethod
    def _check_input(cls, template: str) -> str:
        if not templates.fields(template):
            raise ValueError("it must name at least one column, as in {text}")
        return template

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: str) -> str:
        if [f for f in templates.fields(template) if f in ("input", "answer")] != [
            "input",
            "answer",
        ]:
            raise ValueError("it must hold {input} once and then {answer} once")
        return template

    @field_validator("labels")
    @classmethod
    def _check_labels(cls, labels: tuple[Words, ...] | None) -> tuple[Words, ...] | None:
        words = [word for synonyms in labels or () for word in synonyms]
        if repeated := [word for word in words if words.count(word) > 1]:
            raise ValueError(f"{repeated[0]!r} stands twice; every label word must differ")
        return labels

    @property
    def constants(self) -> list[str]:
        """Columns that the template uses outside the input."""
        return [f for f in templates.fields(self.template) if f not in ("input", "answer")]


class Generation(_Strict):
    """Settings of a task whose answers are free text."""

    max_tokens: PositiveInt = 5
    released_top_tokens: PositiveInt = 100
    released_probes: tuple[str, ...] | None = None


class Defaults(_Strict):
    shots: Counts = (4,)
    seeds: Counts = (0, 1, 2, 3, 4)
    limit: PositiveInt | Literal["all"] = "all"


class ShotPool(_Strict):
    """Shots come from `size` rows, drawn with seed 0 from the `first` training rows."""

    size: PositiveInt
    first: PositiveInt


class Task(_Strict):
    """A task, or one member of a group of tasks."""

    name: Word
    description: str = ""
    credit: str = ""
    reader: Literal["csv", "jsonl", "label-first", "mit-slots", "atis-slots", "lama"] | None = None
    slot: str = ""
    train: Word | None = None
    test: Word
    answer: Word = "label"
    classes: tuple[Word, ...] | None = None
    generation: Generation | None = None
    strip: tuple[str, ...] = ()
    replace: tuple[tuple[Annotated[str, Field(min_length=1)], str], ...] = ()
    probe_replaces: Words = ("input",)
    shot_pool: ShotPool | None = None
    defaults: Defaults = Defaults()
    formats: dict[str, Format]
    # The rest is filled in by the loader.
    path: Path
    group: str | None = None
    group_size: int = 1

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        if (self.classes is None) == (self.generation is None):
            raise ValueError("give either classes (classification) or generation (free answers)")
        classes = self.classes or ()
        if self.classes is not None and len(set(classes)) != max(len(classes), 2):
            raise ValueError("classes needs two or more different values")
        if "default" not in self.formats:
            raise ValueError("formats needs one called default")
        for name, format in self.formats.items():
            if len(format.labels or ()) != len(classes):
                raise ValueError(
                    f"format {name} has {len(format.labels or ())} labels for "
                    f"{len(classes)} classes; give one a class"
                )
            columns = templates.fields(format.input)
            if self.answer in (*columns, *format.constants):
                raise ValueError(f"format {name} shows the answer column {self.answer!r}")
            if self.probe_replaces != ("input",) and set(self.probe_replaces) - set(columns):
                raise ValueError(f"probe_replaces must be input, or among {', '.join(columns)}")
        if unknown := set(self.strip) - set(self.columns):
            raise ValueError(f"strip names {unknown.pop()!r}, which no format uses")
        return self

    @property
    def columns(self) -> list[str]:
        """The columns that prompts are made of."""
        used = [(*templates.fields(f.input), *f.constants) for f in self.formats.values()]
        return list(dict.fromkeys(column for columns in used for column in columns))

    def format(self, name: str) -> Format:
        if name not in self.formats:
            raise DataError(
                f"Task {self.name} has no format {name!r}; choose from {', '.join(self.formats)}."
            )
        return self.formats[name]
