"""Warns when a model is evaluated on the text that `tare adapt` trained it on."""

from collections.abc import Iterable

import gpt
from gpt.training.text import seen_in_training

_MOST_CHARACTERS = 200_000


def notes(texts: Iterable[str], lm: gpt.LanguageModel) -> list[str]:
    """`texts` has one for each evaluated item; it is read only for an adapted model."""
    if not lm.source.adaptations:
        return []
    tokens = (lm.tokenizer.encode(text[:_MOST_CHARACTERS]) for text in texts)
    seen = seen_in_training(lm.source.folder, tokens)
    sources = dict.fromkeys(name for record in lm.source.adaptations for name in record["sources"])
    note = (
        f"{sum(seen)} of {len(seen)} items stand in the text that this model was adapted on "
        f"({', '.join(sources)}), so their scores flatter it."
    )
    return [note] if any(seen) else []
