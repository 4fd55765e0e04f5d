"""Prompts under `--scoring channel`, which scores the input given each label (Min et al. 2022)."""

from data.prompting.prompts import Item
from data.schema import templates
from experiments.evaluate.job import Job
from experiments.evaluate.prompts.fitting import Merge, PromptFitter, Shots, T, Tokenise
from gpt.text.prompts import Input, Label, Prompt

_MARKS: dict[str | None, type[str]] = {"input": Input, "answer": Label}


class ChannelFitter(PromptFitter[T]):
    """Each class has a context of its own, and `merge` makes one value of all the classes'."""

    def __init__(self, job: Job, tokenise: Tokenise[T], merge: Merge[T]) -> None:
        super().__init__(job, tokenise, merge)
        self._template = job.prompter.format.channel_template
        before_input, _ = templates.partition(self._template, "input")
        self._question = before_input.rstrip(" ")
        self._gap = before_input[len(self._question) :]

    def prompt(self, item: Item, shots: Shots) -> Prompt:
        """The first class's context, followed by the text that is scored."""
        context = self._context(self._prompter.labels[0], shots)
        return Prompt(*context.parts, self._scored_text(item), shots=context.shots)

    def _measure(self, item: Item, shots: Shots) -> tuple[T, int]:
        contexts = (self._context(label, shots) for label in self._prompter.labels)
        return self._measure_each(contexts, self._scored_text(item))

    def _context(self, label: str, shots: Shots) -> Prompt:
        prompter = self._prompter
        by_shot = [
            [*self._parts(self._template, shot.answer, shot.input), prompter.format.separator]
            for shot in shots
        ]
        return Prompt(
            *self._parts(self._question, label, ""), shots=by_shot, instruction=prompter.opening
        )

    def _parts(self, template: str, answer: str, input: str) -> list[str]:
        values = self._prompter.constants | {"answer": answer, "input": input}
        return [_MARKS.get(slot, str)(text) for text, slot in templates.pieces(template, values)]

    def _scored_text(self, item: Item) -> str:
        """An empty probe has no token to score, so it scores the end of the line."""
        return self._gap + item.input if item.input else "\n"
