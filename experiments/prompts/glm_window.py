"""Fits the items of GLM-130B's own files, which are finished prompts and may be token ids."""

from collections.abc import Sequence

import gpt
from data.prompting.prompts import Item, Prompter
from data.schema.dataset import Example, Ids
from experiments.errors import RunError
from experiments.prompts.window import Encode, Encoded, Fitted, Shots, Window

_MASK_AND_SOP = 2


def window_for(
    prompter: Prompter, lm: gpt.LanguageModel, attention: str, encode: Encode[Encoded]
) -> Window[Encoded]:
    return (GlmWindow if prompter.task.glm else Window)(prompter, lm, attention, encode)


def reads_ids(lm: gpt.LanguageModel) -> bool:
    """The files' ids are GLM-130B's, and mean nothing to another tokenizer."""
    return lm.config.family == "glm-130b" or not lm.has_tokenizer


def as_text(lm: gpt.LanguageModel, tokens: Sequence[int]) -> str:
    """Without a tokenizer, the ids stand for themselves."""
    if lm.has_tokenizer:
        return lm.decode(tokens)
    return " ".join(str(token) for token in tokens if token not in lm.config.end_tokens)


def answer_ids(lm: gpt.LanguageModel, example: Example) -> tuple[Ids, ...]:
    """Each option or target, tokenised alone."""
    texts = example.options or example.accepted
    if example.answer_ids and (reads_ids(lm) or not texts):
        return example.answer_ids
    return tuple(lm.tokenizer.encode(text) for text in texts)


class GlmWindow(Window[Encoded]):
    unit = "tokens"
    _took_foreign_ids = False

    def prompt(self, item: Item, shots: Shots) -> gpt.Prompt:
        return gpt.Prompt(item.input)

    def cue(self) -> gpt.Prompt:
        return gpt.Prompt("" if self._lm.has_tokenizer else ())

    def notes(self) -> list[str]:
        note = "Some rows have only token ids, which were taken to be this model's."
        return [note] * self._took_foreign_ids

    def fit_item(self, example: Example, shots: Shots, overflow: str, row: int) -> Fitted[Encoded]:
        """Keeps the last tokens that GLM-130B's code would, or fewer if the model needs it."""
        lm, task = self._lm, self.prompter.task
        assert task.glm is not None
        start: Ids
        if example.input_ids is not None and (reads_ids(lm) or not example.fields):
            start, ids = (), example.input_ids
            self._took_foreign_ids |= not reads_ids(lm)
        else:
            start, ids = lm.tokenizer.start, lm.tokenizer.encode(example.fields["text"])
        answers = answer_ids(lm, example)
        total = sum(map(len, answers))
        reserved = 1 if total == len(answers) else total
        reserved = task.generation.max_tokens if task.generation else reserved
        cut = max(len(ids) - (task.glm.max_length - reserved - _MASK_AND_SOP), 0)
        while cut < max(len(ids), 1):
            encoded, length = self._encode(gpt.Prompt(start + ids[cut:]), answers)
            if length <= self._size:
                break
            cut += length - self._size
        else:
            raise RunError(
                f"The answers of test row {row} (from 0) of {task.name} leave no room for its "
                f"input in {min(task.glm.max_length, self._size)} tokens. Shorten them, or lower "
                "max_gen_length."
            )
        if cut and overflow != "truncate":
            raise RunError(
                f"Test row {row} (from 0) of {task.name} is {cut} tokens too long. "
                "Use --overflow truncate."
            )
        texts = example.options or example.accepted or tuple(as_text(lm, a) for a in answers)
        answer = texts[example.answer if isinstance(example.answer, int) else 0]
        shown = example.fields["text"] if example.fields and not cut else as_text(lm, ids[cut:])
        return Fitted(encoded, Item(shown, answer, options=texts), (), cut)
