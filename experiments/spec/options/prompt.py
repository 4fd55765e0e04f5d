"""How shots are chosen, and how prompts are written and scored."""

from typing import Any, Literal

from pydantic import model_validator

from experiments.spec import parsers
from experiments.spec.declaring import (
    AXIS,
    PREDICTORS,
    SETTING,
    SWEEPS,
    Form,
    Options,
    Usage,
    option,
)
from experiments.spec.parsers import SWITCH, TEXT

Chat = Literal["chat", "chat-prefill"]


def _without_shots(run: Usage) -> str | None:
    return None if any(cell.demo_indices for cell in run.cells) else "there are no shots"


def _with_only_documents(run: Usage) -> str | None:
    if all(cell.dataset.task.documents for cell in run.cells):
        return "documents are scored in windows; see --window and --stride"
    return None


class PromptOptions(Options):
    """The prompt"""

    format: tuple[str, ...] | None = option(
        "Choose among the task's prompt formats by name, or take all.",
        TEXT,
        AXIS,
        absent="default",
        help_in=dict.fromkeys(PREDICTORS, "Choose one of the task's prompt formats by name."),
    )
    attention: tuple[Any, ...] | None = option(
        "The attention mask: causal, prefix, prefix-sink, block, parallel, window:W, window:W+S, "
        "infill, gmask, or your own mask function or gpt.Layout as FILE.py:NAME. The default is "
        "the one that the model was trained with.",
        parsers.LAYOUT,
        AXIS,
    )
    shots: tuple[int, ...] | None = option(
        "Put this many labelled examples in the prompt. The task sets the default, usually 4.",
        parsers.COUNTS,
        AXIS,
    )
    seeds: tuple[int, ...] | None = option(
        "Draw one set of shots with each of these seeds, as in 0-4. The task sets the default.",
        parsers.COUNTS,
        AXIS,
        singular="seed",
        help_in=dict.fromkeys(PREDICTORS, "Seed the draw of shots. The default is 0."),
    )
    select: tuple[Any, ...] | None = option(
        "How the shots are chosen: random, balanced, nearest, nearest-states, or by your own "
        "similarity as FILE.py:NAME.",
        parsers.name_or_object("a name or a function", "SelectorLike"),
        AXIS,
        absent="random",
        help_in={"Classifier": "How the shots are drawn: random or balanced."},
    )
    balanced: bool = option(
        "Draw the shots evenly from the classes.",
        SWITCH,
        default=False,
        why_unused=_without_shots,
    )
    scoring: tuple[str, ...] = option(
        "Score each label given the input (direct), or the input given each label (channel).",
        parsers.one_of("direct", "channel"),
        AXIS,
        default="direct",
    )
    labels: Any = option(
        "Set the label words (the verbalizer), as in '0=bad,1=good|great'.",
        parsers.LABELS,
        form=Form.PARTS,
    )
    verbalizer: tuple[Any, ...] | None = option(
        "Compare sets of label words. Each is a value of --labels, such as bad,good, or default "
        "for the task's own.",
        parsers.LABELS,
        AXIS,
        form=Form.REPEATED,
        commands=SWEEPS,
        excludes=("labels",),
    )
    instruction: str | None = option(
        "Start every prompt with this text.", parsers.PROMPT_TEXT, may_be_empty=True
    )
    template: str | None = option(
        r"Set how an example is written, as in 'Review: {input}\nMood: {answer}'.",
        parsers.PROMPT_TEXT,
    )
    chat: Chat | None = option(
        "Write prompts as conversations, in the model's chat template.", SWITCH, SETTING
    )
    chat_prefill: bool = option(
        "Do as --chat, but open the assistant's turn with each example's last line. For a task "
        "with classes, an instruction-tuned model gets this by default.",
        SWITCH,
        default=False,
    )
    no_chat: bool = option(
        "Write plain prompts, even for an instruction-tuned model.",
        SWITCH,
        default=False,
        excludes=("chat", "chat_prefill"),
    )
    overflow: str | None = option(
        "What to do with a prompt that is too long: drop-shots, truncate or error. The task sets "
        "the default.",
        parsers.one_of("drop-shots", "truncate", "error"),
        SETTING,
        why_unused=_with_only_documents,
    )
    window: int | None = option(
        "Score long documents in windows of this many tokens. The default is the model's context "
        "window, up to 2048.",
        parsers.POSITIVE,
        SETTING,
        commands=("run",),
    )
    stride: int | None = option(
        "Move the window over a document by this many tokens at a time.",
        parsers.POSITIVE,
        SETTING,
        commands=("run",),
    )

    @model_validator(mode="before")
    @classmethod
    def _merge_chat_switches(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Afterwards `chat` names the kind of conversation, and `no_chat` rules out any."""
        kind = "chat-prefill" if given.get("chat_prefill") else given.get("chat") and "chat"
        return given | {
            "chat": kind or None,
            "no_chat": kind is False or bool(given.get("no_chat")),
        }
