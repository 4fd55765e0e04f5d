"""Prompts under --chat: the instruction is the system message, and each example is an exchange."""

import re
from collections.abc import Sequence

from data.prompting.prompts import Item, Piece, Prompter
from experiments.errors import RunError
from experiments.evaluate.job import Job
from experiments.spec.cell import CHANNEL, Cell
from gpt.text.chat import Exchange
from gpt.text.prompts import Input, Label, Prompt

_MARKS = {"input": Input, "label": Label, "template": str}
_CHAT_MARKUP = re.compile(r"<([|\uff5c])[^\s<>]+\1>|\[/?INST\]|</?s>|<(start|end)_of_turn>")


def conversation(job: Job, item: Item, shots: Sequence[Item]) -> Prompt:
    prompter, exchanges = job.prompter, []
    for shot in shots:
        question, answer = marked(prompter.query_pieces(shot)), shot.shown_answer or shot.answer
        if shot.as_shot:
            question, answer = [Input(shot.as_shot[0])], shot.as_shot[1]
        user, prefill = _exchange(job, question)
        rest = [shot.after] if job.scores_text_after_blank else []
        exchanges.append(Exchange(user, [*prefill, Label(job.spaced(answer)), *rest]))
    exchanges.append(_exchange(job, marked(prompter.query_pieces(item))))
    assert job.chat_template is not None
    with_roles = job.layout.reads_roles or job.layout.has_blocks
    return job.chat_template.prompt(prompter.format.instruction, exchanges, with_roles)


def single_turn(job: Job, text: str) -> Prompt:
    """A conversation of `text` alone, with no instruction and no shots."""
    assert job.chat_template is not None
    return job.chat_template.prompt("", [_exchange(job, [text])])


def marked(pieces: Sequence[Piece]) -> list[str]:
    """Turns pieces into strings whose types tell mask functions their roles."""
    return [_MARKS[role](text) for text, role in pieces]


def sliced(parts: Sequence[str], start: int, end: int) -> list[str]:
    """Keeps the characters `start` to `end` of the joined parts, and the type of each part."""
    kept = []
    for part in parts:
        kept.append(type(part)(part[max(start, 0) : max(end, 0)]))
        start, end = start - len(part), end - len(part)
    return kept


def check_no_markup(job: Job) -> None:
    """Refuses a prompt format that spells one of the model's special tokens, as text cannot."""
    format = job.prompter.format
    written = " ".join([format.instruction, format.template, format.separator])
    for found in _CHAT_MARKUP.finditer(written):
        if job.model.has_tokenizer and job.backend.tokenizer.token_id(found[0]) is not None:
            raise RunError(
                f"The template, instruction or separator of {job.task.name} holds {found[0]}, "
                "which would be read as text and not as the model's special token. Remove it. "
                "--chat and --chat-prefill write the model's own chat markup."
            )


def check_chat(cells: Sequence[Cell], flag: str) -> None:
    """Refuses the tasks, formats and layouts whose prompts cannot be written as conversations."""
    if any(cell.scoring == CHANNEL for cell in cells):
        raise RunError(f"--scoring channel writes plain prompts. Leave it out, or --{flag}.")
    for dataset, name, layout in dict.fromkeys((c.dataset, c.format, c.attention) for c in cells):
        task = dataset.task
        if task.documents or task.glm:
            kind = "scores whole documents" if task.documents else "has finished prompts"
            raise RunError(f"{task.name} {kind}, which --{flag} cannot rewrite. Leave it out.")
        if layout and layout.has_blank:
            raise RunError(
                f"A conversation has no blank for {layout} attention. Leave out --{flag}."
            )
        if flag == "chat-prefill" and not Prompter(dataset, name).has_several_lines:
            raise RunError(
                f"--chat-prefill moves an example's last line to the assistant's turn, but format "
                f"{name} of {task.name} has only one line. Use --chat, or another template."
            )


def _exchange(job: Job, question: Sequence[str]) -> Exchange:
    """Divides the text before an answer between the user's turn and the assistant's."""
    text = "".join(question)
    if job.settings.chat != "chat-prefill":
        return Exchange(sliced(question, 0, len(text.rstrip())))
    last_line = text.rstrip().rfind("\n") + 1
    user = sliced(question, 0, len(text[:last_line].rstrip()))
    return Exchange(user, sliced(question, last_line, len(text.rstrip(" "))))
