"""Prompts whose options are contexts for one shared continuation (Trinh and Le 2018)."""

from data.prompting.prompts import Item
from experiments.evaluate.prompts.fitting import PromptFitter, Shots, T
from gpt.text.prompts import Prompt


class ContinuationFitter(PromptFitter[T]):
    def prompt(self, item: Item, shots: Shots) -> Prompt:
        """The first option's context, followed by the text that is scored."""
        context = self._context(item, "".join(item.options[:1]), shots)
        return type(context)(*context.parts, self._scored_text(item), shots=context.shots)

    def _measure(self, item: Item, shots: Shots) -> tuple[T, int]:
        contexts = (self._context(item, option, shots) for option in item.options or [""])
        return self._measure_each(contexts, self._scored_text(item))

    def _context(self, item: Item, option: str, shots: Shots) -> Prompt:
        if self.job.chat_template:  # the assistant's turn is the continuation, in shots too
            shots = tuple(self._completed(shot, shot.answer) for shot in shots)
        return super().prompt(self._completed(item, option), shots)

    def _completed(self, item: Item, option: str) -> Item:
        gap = self._prompter.gap
        return Item(item.input + gap + option, answer=item.after.removeprefix(gap))

    def _scored_text(self, item: Item) -> str:
        """After a blank at the very end of a text, it is the end of the line that is scored."""
        text = item.after.lstrip(" ") if self.job.settings.chat == "chat" else item.after
        return text or "\n"
