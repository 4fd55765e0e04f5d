"""Finds the words that a task's template puts around the rows' own texts.

The harness gives only whole questions, but a content-free question needs to know which parts to
replace. So one row is written with a marker in place of each text, which works for Python too.
"""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from data.schema.templates import literal

_MARKER = "\ue000"  # a private-use character, which no template holds or changes


class Outline(NamedTuple):
    """A question is `opening`, then fields with one of `between` after each, and then `cue`."""

    opening: str = ""
    between: tuple[str, ...] = ("",)
    cue: str = ""

    @property
    def columns(self) -> list[str]:
        return [f"text{number}" for number in range(1, len(self.between) + 1)]

    @property
    def input(self) -> str:
        pairs = zip(self.columns, self.between, strict=True)
        return "".join(f"{{{column}}}{literal(words)}" for column, words in pairs)

    def fields(self, question: str) -> dict[str, str] | None:
        """None if the question does not have this outline."""
        ending, texts = self.between[-1] + self.cue, []
        rest = question.removeprefix(self.opening).removesuffix(ending)
        if self.opening + rest + ending != question:
            return None
        for words in self.between[:-1]:
            text, found, rest = rest.partition(words)
            if not found:
                return None
            texts.append(text)
        return dict(zip(self.columns, [*texts, rest], strict=True))

    def lettered(self, labels: Sequence[str]) -> list[str] | None:
        """The column that follows each label, as in `A. {text2}`, if every label has one."""
        before = zip((self.opening, *self.between), self.columns, strict=False)
        marks = {re.split(r"[\s(]", words.rstrip(" .):"))[-1]: column for words, column in before}
        found = [marks.get(label.strip(" .():")) for label in labels]
        return [column for column in found if column] if all(found) else None


def outline_of(questions: Sequence[str], doc: Any, write: Callable[[Any], str]) -> Outline:
    """The most detailed outline that all the `questions` have. `write` made one from `doc`."""
    marked = _MARKER
    with contextlib.suppress(Exception):  # a task's code may need a field's real value
        marked = write(_with_markers(doc))
    if _MARKER not in marked:
        return Outline()
    opening, *between, ending = re.split(f"{_MARKER}+", marked)
    # The cue starts on a line of its own if it can, so that a question keeps its question mark.
    cue_start = max(ending.rstrip().rfind("\n"), 0)
    closing, cue = ending[:cue_start], ending[cue_start:]
    candidates = [Outline(opening, (*between, closing), cue), Outline(opening, (closing,), cue)]
    candidates += [Outline(cue=cue), Outline()]
    return next(each for each in candidates if all(map(each.fields, questions)))


def _with_markers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_markers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_markers(each) for each in value]
    return _MARKER if isinstance(value, str) else value
