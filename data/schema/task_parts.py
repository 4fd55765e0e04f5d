"""The nested parts of a task file; `docs/tasks.md` describes each key."""

import collections
import contextlib
import datetime
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from data.schema import templates


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _whole_numbers(value: Any) -> Any:
    values = _listed(value)
    if isinstance(values, list) and not all(str(each).isdigit() for each in values):
        raise ValueError("it must list whole numbers, such as [0, 1, 2]")
    return values


def check_date(text: str) -> str:
    """Accepts a year, a month or a day. Cut to one length, such dates compare as strings."""
    whole = text + "-01-01"[len(text) - 4 :]
    with contextlib.suppress(ValueError):
        if len(text) in (4, 7, 10) and datetime.date.fromisoformat(whole).isoformat() == whole:
            return text
    raise ValueError("it must be a date such as 2021, 2021-06 or 2021-06-30")


Date = Annotated[str, AfterValidator(check_date)]
# Text that is pasted from a web page may have a no-break space after each comma of a list.
Word = Annotated[str, Field(pattern=r"\S"), AfterValidator(lambda word: word.strip("\xa0"))]
Words = Annotated[tuple[Word, ...], BeforeValidator(_listed), Field(min_length=1)]
Counts = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_whole_numbers), Field(min_length=1)]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Format(Strict):
    """One way to write the task's examples as a prompt."""

    instruction: str = ""
    after_instruction: str | None = None
    """The text after the instruction. None means the separator."""
    input: str = "{text}"
    template: str
    separator: str = "\n\n"
    labels: tuple[Words, ...] | None = None
    """The verbalizer: for each class, its label word and any synonyms."""
    shot_ending: str = ""
    """Text that ends each shot but never the test item, so it may reveal the answer."""
    channel: str | None = None
    """The template for --scoring channel. None means `template` with its answer's line first."""

    @field_validator("input")
    @classmethod
    def _check_input(cls, template: str) -> str:
        if not templates.fields(template):
            raise ValueError("it must name at least one column, as in {text}")
        return template

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: str) -> str:
        slots = [name for name in templates.fields(template) if name in ("input", "answer")]
        if slots != ["input", "answer"]:
            raise ValueError("it must hold {input} once and then {answer} once")
        return template

    @model_validator(mode="after")
    def _check_channel(self) -> Self:
        slots = [n for n in templates.fields(self.channel_template) if n not in self.constants]
        if self.channel is not None and slots != ["answer", "input"]:
            raise ValueError("channel must hold {answer} once and then {input} once")
        return self

    @field_validator("shot_ending")
    @classmethod
    def _check_braces(cls, template: str) -> str:
        templates.fields(template)
        return template

    @field_validator("labels")
    @classmethod
    def _check_labels(cls, labels: tuple[Words, ...] | None) -> tuple[Words, ...] | None:
        counts = collections.Counter(word for synonyms in labels or () for word in synonyms)
        if repeated := [word for word, count in counts.items() if count > 1]:
            raise ValueError(f"{repeated[0]!r} appears twice; every label word must differ")
        return labels

    @property
    def constants(self) -> list[str]:
        """Columns that the template uses before the answer, outside the input."""
        question, _ = templates.partition(self.template, "answer")
        return [field for field in templates.fields(question) if field != "input"]

    @property
    def after(self) -> str:
        """The part of the template that follows the answer."""
        return templates.partition(self.template, "answer")[1]

    @property
    def continues_its_answer(self) -> bool:
        """Whether the input, the answer and a further column make one running text."""
        is_joined = "{input}{answer}" in self.template.replace(" ", "")
        return is_joined and bool(templates.fields(self.after))

    @property
    def channel_template(self) -> str:
        """In a template of one line, the words after the input move to the front."""
        if self.channel is not None:
            return self.channel
        opening, rest = templates.partition(self.template, "input")
        cue, after = templates.partition(rest, "answer")
        # If the answer has a line to itself, the line above it goes along.
        middle, newline, _ = cue.rstrip().rpartition("\n")
        if not newline:
            middle, newline, _ = cue.rpartition("\n")
        line = cue[len(middle) + len(newline) :]
        if not newline:  # marks such as a closing quote stay with the input
            middle, _, line = cue.partition(" ")
        ending = "" if templates.fields(after) else after
        return f"{line}{{answer}}{ending}{newline or ' '}{opening}{{input}}{middle.rstrip()}"

    @property
    def shown(self) -> list[str]:
        """The columns that a test item may show."""
        return [*templates.fields(self.input), *self.constants, *templates.fields(self.after)]


class Beams(Strict):
    """Settings of beam search. The defaults are GLM-130B's."""

    count: PositiveInt = 4
    length_penalty: FiniteFloat = 1.0
    no_repeat_ngram: NonNegativeInt = 3
    min_tokens: NonNegativeInt = 0


class Generation(Strict):
    """Settings of a task whose answers are generated."""

    max_tokens: PositiveInt = 5
    extract: Literal["first-line", "first-word", "all"] = "first-line"
    stop: str = ""
    until: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """The text is cut before any of these, wherever it stands."""
    pattern: str = ""
    match: Literal["exact", "caseless", "normalised", "squad", "rouge-l"] = "exact"
    beams: Beams | None = None
    released_top_tokens: PositiveInt = 100
    released_probes: tuple[str, ...] | None = None

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}") from None
        if groups > 1:
            raise ValueError("it has several groups; start all but one with (?:")
        return pattern


class Documents(Strict):
    """Settings of a task that scores whole texts."""

    stride: PositiveInt = 256
    """The step between windows. Under `causal`, windows overlap only if the user asks."""
    bytes: PositiveInt | None = None
    """The size of the published set."""
    weights: dict[str, Annotated[FiniteFloat, Field(gt=0)]] = {}


class GlmRules(Strict):
    """The settings in a GLM-130B task file for which tare's task files have no key."""

    patterns: dict[str, str]
    max_length: PositiveInt
    multitask: bool = False
    recounts: bool = False
    """Whether causal scoring counts every token of each window, so that overlaps count again."""


class HarnessRules(Strict):
    """What tare keeps of a task of lm-evaluation-harness, besides its prompts."""

    metrics: dict[str, str]
    """For each method whose accuracy is one of the harness's metrics, that metric's name."""
    grading: str = ""
    """A digest of all that decides how generated text is graded."""


class Defaults(Strict):
    shots: Counts = (4,)
    seeds: Counts = (0, 1, 2, 3, 4)
    limit: PositiveInt | Literal["all"] = "all"
    format: Word = "default"
    overflow: Literal["drop-shots", "truncate", "error"] = "drop-shots"
    attention: Literal["causal", "infill", "gmask"] | None = None
    """The attention mask for GLM models. Any other model gets the one that it was trained with."""


class ShotPool(Strict):
    """Shots come from `size` rows, drawn with seed 0 from the `first` training rows."""

    size: PositiveInt
    first: PositiveInt
