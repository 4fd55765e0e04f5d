"""`TaskFile` is what a task file may say, and `Task` adds what the loader finds out."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, Field, PositiveInt, ValidationError, model_validator

from data import limits
from data.errors import DataError
from data.schema import task_parts as parts
from data.schema import templates
from data.schema.task_parts import Format, Strict, Word, Words

FORMAT_VERSION = 1
BUILT_IN_TASKS = Path(__file__).absolute().parents[1] / "tasks"
HARNESS_PREFIX = "harness:"
LETTERED_OPTIONS = "lettered_options"
"""The slot of a format's input that stands for the row's options, each after a letter."""
PLAIN_FORMAT = {"template": "{input} {answer}"}

Kind = Literal["classes", "options", "generation", "greedy_match", "documents"]
GeneralReader = Literal["csv", "quoted-csv", "jsonl", "label-first", "last-word", "squad"]
BuiltInReader = Literal[
    "mit-slots", "atis-slots", "lama", "mmlu", "clue", "c3", "chid", "wikitext", "bigbench"
]
_Model = TypeVar("_Model", bound=BaseModel)
_PLAIN_CAUSES = {
    "extra_forbidden": "unknown key",
    "missing": "this key is required",
    "string_pattern_mismatch": "it must not be empty",
    "tuple_type": "it must be a list, such as [a, b]",
}


class TaskFile(Strict):
    """The keys of a task file, or of one member of a group. `docs/tasks.md` describes each."""

    # What the task is.
    name: Word
    description: str = ""
    credit: str = ""
    released: parts.Date | None = None
    glm_130b_mix: str = ""
    """The data set in GLM-130B's multi-task training that contains these rows."""
    benchmark: bool = False
    explain: bool = False
    """Whether a run also prints one prompt, with the predicted shares before and after."""
    size: PositiveInt | None = None
    """The number of items in the published set."""
    # Where its rows come from.
    reader: Literal[GeneralReader, BuiltInReader] | None = None
    slot: str = ""
    train: Word | None = None
    test: Word | None = None
    fallback: Word | None = None
    answer: Word = "label"
    answer_gives: Literal["column", "text", "number", "letter"] | None = None
    """How the answer column identifies the correct option, if the file is ambiguous."""
    numbered_from: Annotated[int, Field(ge=0, le=1)] | None = None
    """The number of the first option, if the answer column holds numbers."""
    option_names: Word | None = None
    """A column with a list of the names by which the answer column refers to the row's options."""
    blank: Word | None = None
    """The mark at which `{COLUMN.before}` and `{COLUMN.after}` divide a text."""
    unlabelled: Word | None = None
    # What kind of answer it has. Exactly one of the first five keys is given.
    classes: tuple[Word, ...] | None = None
    options: Words | None = None
    generation: parts.Generation | None = None
    greedy_match: bool = False
    documents: parts.Documents | None = None
    lettered: Words | None = None
    length_normalised: bool = False
    shared_continuation: bool = False
    """Whether each option ends a context, after which only the rest of the template is scored."""
    # How its prompts are built.
    verbatim: bool = False
    strip: tuple[str, ...] = ()
    replace: tuple[tuple[Annotated[str, Field(min_length=1)], str], ...] = ()
    probe_replaces: Words = ("input",)
    shots_from: Literal["random", "balanced", "first", "others"] = "random"
    shot_pool: parts.ShotPool | None = None
    defaults: parts.Defaults = parts.Defaults()
    formats: dict[str, Format] = Field(default={"default": Format.model_validate(PLAIN_FORMAT)})
    # How it is averaged within its group.
    category: Word | None = None
    average: Literal["members", "items", "normalised"] = "members"

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if len(self._given_kinds()) != 1 and self.reader != "bigbench":
            raise ValueError(
                "give exactly one of classes, options, generation, greedy_match and documents"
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
        if self.numbered_from is not None and not self.options:
            raise ValueError("numbered_from needs options")
        if self.option_names and not self.options:
            raise ValueError("option_names needs options")
        if self.numbered_from is not None and self.answer_gives not in (None, "number"):
            raise ValueError(f"numbered_from contradicts answer_gives: {self.answer_gives}")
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
                    f"{len(self.classes or ())} classes; give one for each class"
                )
            columns = [*templates.fields(format.input), *templates.fields(format.after)]
            if self.answer in format.shown:
                raise ValueError(f"format {name} shows the answer column {self.answer!r}")
            if self.probe_replaces != ("input",) and set(self.probe_replaces) - set(columns):
                raise ValueError(f"probe_replaces must be input, or among {', '.join(columns)}")
            if self.shared_continuation and not (self.options and format.continues_its_answer):
                raise ValueError(
                    "shared_continuation needs options, and templates such as "
                    "'{input} {answer}{after}', with only spaces between the first two"
                )
            is_in_template = LETTERED_OPTIONS in templates.fields(format.template)
            is_in_input = LETTERED_OPTIONS in templates.fields(format.input)
            if is_in_template or (self.shows_letters and not (self.options and is_in_input)):
                raise ValueError(
                    "{lettered_options} needs options, and goes in each input, not in a template"
                )
            if hidden := set(self.lettered or ()) - set(columns):
                raise ValueError(f"lettered names {hidden.pop()!r}, which format {name} leaves out")
        if unknown := set(self.strip) - set(self.columns):
            raise ValueError(f"strip names {unknown.pop()!r}, which no format uses")
        return self

    def _given_kinds(self) -> list[Kind]:
        return [kind for kind in get_args(Kind) if getattr(self, kind) not in (None, False)]

    @property
    def kind(self) -> Kind:
        """A BIG-bench task counts as `options` until its file has been read."""
        return next(iter(self._given_kinds()), "options")

    @property
    def keeps_spaces(self) -> bool:
        """Whether fields stay unstripped. A field next to the answer holds the gap between them."""
        formats = self.formats.values()
        return self.verbatim or any(
            "{input}{answer}" in f.template or templates.fields(f.after) for f in formats
        )

    @property
    def shows_letters(self) -> bool:
        return any(LETTERED_OPTIONS in format.shown for format in self.formats.values())

    @property
    def columns(self) -> list[str]:
        """The columns that the prompts use."""
        used = [(*f.shown, *templates.fields(f.shot_ending)) for f in self.formats.values()]
        names = dict.fromkeys(column for columns in used for column in columns)
        return [name for name in names if name != LETTERED_OPTIONS]

    def format(self, name: str) -> Format:
        if name not in self.formats:
            raise DataError(
                f"Task {self.name} has no format {name!r}; choose from {', '.join(self.formats)}."
            )
        return self.formats[name]


class Task(TaskFile):
    """A loaded task. The loader sets the fields below, and a task file may not."""

    path: Path
    group: str | None = None
    group_description: str = ""
    group_size: int = 1
    category_size: int = 1
    is_inferred: bool = False
    """Whether it was inferred from the user's data, without a task file."""
    known_as: tuple[Words, ...] = ()
    """Each class's label words before flags changed them. A data file may still use these."""
    glm: parts.GlmRules | None = None
    harness: parts.HarnessRules | None = None
    metric: str = "accuracy"
    """The benchmark's own name for its score."""

    @property
    def takes_shots(self) -> bool:
        """Documents have no prompt, and GLM-130B's files hold prompts that are complete."""
        return not (self.documents or self.glm)

    @property
    def has_published_rules(self) -> bool:
        """Whether generated answers are extracted and graded by a published benchmark's rules."""
        return bool(self.harness) or self.reader == "bigbench" or self.path.parent == BUILT_IN_TASKS


def validate(
    model: type[_Model], content: Any, where: object, remedy: str = "See docs/tasks.md"
) -> _Model:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise DataError(f"{where}: {first_error(error)}. {remedy}.") from None


def first_error(error: ValidationError) -> str:
    # A misspelt key is reported both as unknown and as missing, and the former is the cause.
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = ".".join(map(str, first["loc"]))
    cause = _PLAIN_CAUSES.get(first["type"], first["msg"].removeprefix("Value error, "))
    return f"{key}: {cause}" if key else cause
