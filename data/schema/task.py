"""What a task file may say; `docs/tasks.md` describes each key."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator

from data import limits
from data.errors import DataError
from data.schema import templates
from data.schema.task_parts import (
    Date,
    Defaults,
    Documents,
    Format,
    Generation,
    GlmRules,
    ShotPool,
    Strict,
    Word,
    Words,
)

FORMAT_VERSION = 1
BUILT_IN_TASKS = Path(__file__).absolute().parents[1] / "tasks"
PLAIN_FORMAT = {"template": "{input} {answer}"}

Kind = Literal["classes", "options", "generation", "greedy_match", "documents"]
Reader = Literal[
    "csv",
    "jsonl",
    "label-first",
    "last-word",
    "mit-slots",
    "atis-slots",
    "lama",
    "mmlu",
    "clue",
    "c3",
    "chid",
    "squad",
    "wikitext",
    "bigbench",
]
_KINDS: tuple[Kind, ...] = ("classes", "options", "generation", "greedy_match", "documents")
_PLAIN_CAUSES = {
    "extra_forbidden": "unknown key",
    "missing": "this key is required",
    "string_pattern_mismatch": "it must not be empty",
    "tuple_type": "it must be a list, such as [a, b]",
}


class Task(Strict):
    """A task, or one member of a group of tasks."""

    name: Word
    description: str = ""
    credit: str = ""
    released: Date | None = None
    glm_130b_mix: str = ""
    """The set in GLM-130B's multi-task training that holds these rows."""
    benchmark: bool = False
    size: PositiveInt | None = None
    """The items of the published set."""
    reader: Reader | None = None
    slot: str = ""
    train: Word | None = None
    test: Word | None = None
    fallback: Word | None = None
    answer: Word = "label"
    answer_gives: Literal["column", "text", "number"] | None = None
    """What the answer column gives of the right option, where the file leaves that unclear."""
    unlabelled: Word | None = None
    classes: tuple[Word, ...] | None = None
    options: Words | None = None
    generation: Generation | None = None
    greedy_match: bool = False
    documents: Documents | None = None
    lettered: Words | None = None
    length_normalised: bool = False
    verbatim: bool = False
    strip: tuple[str, ...] = ()
    replace: tuple[tuple[Annotated[str, Field(min_length=1)], str], ...] = ()
    probe_replaces: Words = ("input",)
    shots_from: Literal["random", "balanced", "first", "others"] = "random"
    shot_pool: ShotPool | None = None
    defaults: Defaults = Defaults()
    formats: dict[str, Format] = Field(default={"default": Format.model_validate(PLAIN_FORMAT)})
    category: Word | None = None
    average: Literal["members", "items", "normalised"] = "members"
    # The rest is filled in by the loader.
    path: Path
    group: str | None = None
    group_description: str = ""
    group_size: int = 1
    category_size: int = 1
    is_inferred: bool = False
    """From a user's files, with no task file."""
    known_as: tuple[Words, ...] = ()
    """Each class's label words before flags changed them; a file may still use them."""
    glm: GlmRules | None = None
    metric: str = "accuracy"
    """What the benchmark itself calls its score."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        given = [kind for kind in _KINDS if getattr(self, kind) not in (None, False)]
        if len(given) != 1 and self.reader != "bigbench":
            raise ValueError(
                "give either classes (classification) or generation (free answers), or one of "
                "options, greedy_match and documents"
            )
        classes = self.classes or ()
        if self.classes is not None and len(set(classes)) != max(len(classes), 2):
            raise ValueError("classes needs two or more different values")
        if len(classes) > limits.CLASSES:
            raise ValueError(f"classes is over the limit of {limits.CLASSES:,}")
        if self.shots_from == "balanced" and not classes:
            raise ValueError("balanced shots need classes")
        if self.lettered and len(self.lettered) != len(classes):
            raise ValueError("lettered needs one column for each of the classes")
        if self.documents and self.average == "normalised":
            raise ValueError("documents have no chance level to normalise by")
        if self.reader == "wikitext" and not self.documents:
            raise ValueError("the reader wikitext needs documents")
        return self

    @model_validator(mode="after")
    def _check_formats(self) -> Self:
        if "default" not in self.formats:
            raise ValueError("formats needs one called default")
        for name, format in self.formats.items():
            if len(format.labels or ()) != len(self.classes or ()):
                raise ValueError(
                    f"format {name} has {len(format.labels or ())} labels for "
                    f"{len(self.classes or ())} classes; give one a class"
                )
            columns = [*templates.fields(format.input), *templates.fields(format.after)]
            if self.answer in format.shown:
                raise ValueError(f"format {name} shows the answer column {self.answer!r}")
            if self.probe_replaces != ("input",) and set(self.probe_replaces) - set(columns):
                raise ValueError(f"probe_replaces must be input, or among {', '.join(columns)}")
            if hidden := set(self.lettered or ()) - set(columns):
                raise ValueError(f"lettered names {hidden.pop()!r}, which format {name} leaves out")
        if unknown := set(self.strip) - set(self.columns):
            raise ValueError(f"strip names {unknown.pop()!r}, which no format uses")
        return self

    @property
    def kind(self) -> Kind:
        return next((kind for kind in _KINDS if getattr(self, kind)), "options")

    @property
    def takes_shots(self) -> bool:
        """GLM-130B's files hold finished prompts, and a document is no answer to anything."""
        return not (self.documents or self.glm)

    @property
    def has_published_rules(self) -> bool:
        """Whether free answers are cut and matched as a published benchmark does it."""
        return self.reader == "bigbench" or self.path.parent == BUILT_IN_TASKS

    @property
    def keeps_spaces(self) -> bool:
        """A column that touches the answer brings the space between them itself."""
        formats = self.formats.values()
        return self.verbatim or any(
            "{input}{answer}" in f.template or templates.fields(f.after) for f in formats
        )

    @property
    def columns(self) -> list[str]:
        """The columns that prompts are made of."""
        used = [(*f.shown, *templates.fields(f.shot_ending)) for f in self.formats.values()]
        return list(dict.fromkeys(column for columns in used for column in columns))

    def format(self, name: str) -> Format:
        if name not in self.formats:
            raise DataError(
                f"Task {self.name} has no format {name!r}; choose from {', '.join(self.formats)}."
            )
        return self.formats[name]


def validate(content: dict[str, Any], origin: object) -> Task:
    try:
        return Task.model_validate(content)
    except ValidationError as error:
        raise DataError(f"{origin}: {first_fault(error)}. See docs/tasks.md.") from None


def first_fault(error: ValidationError) -> str:
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place = ".".join(map(str, first["loc"]))
    cause = _PLAIN_CAUSES.get(first["type"], first["msg"].removeprefix("Value error, "))
    return f"{place}: {cause}" if place else cause
