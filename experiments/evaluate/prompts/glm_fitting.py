"""Fits the items of GLM-130B's evaluation files, which are whole prompts and may be token ids."""

from collections.abc import Sequence

from data.prompting.prompts import Item
from data.schema.dataset import Example, Ids
from experiments.backends import Backend
from experiments.errors import RunError
from experiments.evaluate.prompts.fitting import FittedPrompt, PromptFitter, Shots, T
from gpt.text.prompts import Prompt

_SPECIAL_TOKENS = 2  # the mask and sop


def prefers_ids(backend: Backend) -> bool:
    """The files' ids are GLM-130B's, so a model with another tokenizer reads their text."""
    return backend.model.is_glm_130b or not backend.model.has_tokenizer


def as_text(backend: Backend, tokens: Sequence[int]) -> str:
    """Decodes all but end tokens. Without a tokenizer, the ids are written as numbers."""
    kept = [token for token in tokens if token not in backend.model.end_tokens]
    return (
        backend.tokenizer.decode(kept) if backend.model.has_tokenizer else " ".join(map(str, kept))
    )


def answer_ids(backend: Backend, example: Example) -> tuple[Ids, ...]:
    """The tokens of each option or target, tokenised without the prompt."""
    texts = example.options or example.accepted
    if example.answer_ids and (prefers_ids(backend) or not texts):
        return example.answer_ids
    return tuple(backend.tokenizer.encode(text) for text in texts)


class GlmPromptFitter(PromptFitter[T]):
    def prompt(self, item: Item, shots: Shots) -> Prompt:
        return Prompt(item.input)

    def answer_cue(self) -> Prompt:
        return Prompt("" if self.job.model.has_tokenizer else ())

    def notes(self) -> list[str]:
        note = "Some rows have only token ids, which were taken to be this model's."
        examples = (self.job.dataset.test[row] for row in self.job.cell.test_indices)
        has_only_ids = any(each.input_ids is not None and not each.fields for each in examples)
        return [note] if has_only_ids and not prefers_ids(self.job.backend) else []

    def fit_test_row(self, row: int, shots: Shots) -> FittedPrompt[T]:
        """Keeps the last tokens that GLM-130B's code would keep, or fewer if the model needs it."""
        backend, task, example = self.job.backend, self.job.task, self.job.dataset.test[row]
        assert task.glm is not None
        start: Ids
        if example.input_ids is not None and (prefers_ids(backend) or not example.fields):
            start, ids = (), example.input_ids
        else:
            start, ids = backend.tokenizer.start, backend.tokenizer.encode(example.fields["text"])
        answers = answer_ids(backend, example)
        if task.generation:
            reserved = task.generation.max_tokens
        else:  # options of one token each are all read at the same position
            total = sum(map(len, answers))
            reserved = 1 if total == len(answers) else total
        cut = max(len(ids) - (task.glm.max_length - reserved - _SPECIAL_TOKENS), 0)
        while cut < max(len(ids), 1):
            tokenised, length = self._tokenise(Prompt(start + ids[cut:]), answers)
            if length <= self._window:
                break
            cut += length - self._window
        else:
            raise RunError(
                f"The answers of test row {row} (from 0) of {task.name} leave no room for its "
                f"input in {min(task.glm.max_length, self._window)} tokens. Shorten them, or lower "
                "max_gen_length."
            )
        if cut and self.job.overflow != "truncate":
            raise RunError(
                f"Test row {row} (from 0) of {task.name} is {cut} tokens too long. "
                "Use --overflow truncate."
            )
        texts = example.options or example.accepted or tuple(as_text(backend, a) for a in answers)
        answer = texts[example.answer if isinstance(example.answer, int) else 0]
        is_whole = example.fields and not cut
        shown = example.fields["text"] if is_whole else as_text(backend, ids[cut:])
        return FittedPrompt(tokenised, Item(shown, answer, options=texts), (), cut)
