"""Finds the row of column names, which may stand below a title."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

from data.values import as_text, folded, is_blank, places

TEXT_NAMES = frozenset(
    [
        *("text", "sentence", "review", "content", "body", "message", "comment", "tweet", "input"),
        *("document", "question", "description", "utterance", "passage", "post", "query", "title"),
        *("headline", "abstract", "feedback", "文本", "内容", "评论", "句子"),
    ]
)
PAIR_NAMES = [
    *[("premise", "hypothesis"), ("sentence1", "sentence2"), ("sentence_a", "sentence_b")],
    *[("text1", "text2"), ("text_a", "text_b"), ("question1", "question2")],
    ("text", "text_pair"),
]
LABEL_NAMES = frozenset(
    [
        *("label", "labels", "class", "category", "target", "sentiment", "answer", "topic"),
        *("intent", "tag", "gold_label", "标签", "类别", "分类"),
    ]
)
KNOWN_NAMES = TEXT_NAMES.union(LABEL_NAMES, *PAIR_NAMES)
SAMPLE_ROWS = 60
_MOST_TITLE_ROWS = 10
_NO_NAME = re.compile(r"[-+]?\d[\d\s.,:/-]*|.*:")
"""A number, a date, or a caption such as `Exported:`."""

Cells = Sequence[Any]


def familiar(row: Cells, wanted: Collection[str]) -> int:
    """How many cells look like column names. A `wanted` name counts twice."""
    names = _names(row)
    return len(names & (KNOWN_NAMES - set(wanted))) + 2 * len(names.intersection(wanted))


def find_header(rows: Sequence[Cells], wanted: Collection[str]) -> int | None:
    """The header's place among a file's first rows; `wanted` are folded names.

    The rows' shape gives a first answer. Names overrule it only where they could not be data.
    """
    cells = [{n: str(as_text(c)).strip() for n, c in enumerate(r) if not is_blank(c)} for r in rows]
    if not any(cells):
        return None
    scores = [familiar(row, wanted) for row in rows]
    shaped = _by_shape(cells, scores)

    def overrules(place: int) -> bool:
        names = _names(rows[place])
        if place < shaped:  # a title may well be one word such as Feedback
            is_column = len(cells[place]) > 1 or names & {"text", *wanted}
            is_attached = all(cells[place:shaped]) or min(scores[place], len(cells[place])) > 1
            return bool(is_column and is_attached) or _recurs(cells, shaped)
        is_pair = names & TEXT_NAMES and names & LABEL_NAMES
        is_wider = scores[place] > 1 and len(cells[place]) > len(cells[shaped])
        return is_wider or (not scores[shaped] and bool(is_pair or names.intersection(wanted)))

    named = [p for p, score in enumerate(scores) if score and (p == shaped or overrules(p))]
    return max(named, key=lambda p: (scores[p], len(cells[p])), default=shaped)


def _names(row: Cells) -> set[str]:
    return {folded(cell) for cell in row if isinstance(cell, str) and len(cell) < 200}


def _by_shape(cells: Sequence[dict[int, str]], scores: Sequence[int]) -> int:
    """The first row that is no title: neither one cell at the left edge, nor above an empty row."""
    used = [place for place, own in enumerate(cells) if own]
    left = min(min(cells[place]) for place in used)
    wide = [place for place in used if [*cells[place]] != [left]] or used

    def could_be_names(place: int) -> bool:
        return not _recurs(cells, place) and not any(map(_NO_NAME.fullmatch, cells[place].values()))

    best = wide[0]
    for place, after in itertools.pairwise(wide[:_MOST_TITLE_ROWS]):
        if scores[place] > 1 or _recurs(cells, place) or wide is used:
            break
        is_apart = not all(cells[place:after])
        if could_be_names(after) and (is_apart or not could_be_names(best)):
            best = after
    return best


def _recurs(cells: Sequence[dict[int, str]], place: int) -> bool:
    """Whether the row shares a value with a later one, as labels do and names do not."""
    others = (own for own in cells[place + 1 :] if own != cells[place])
    return any(own.items() & cells[place].items() for own in others)


def title_notes(name: str, above: Sequence[tuple[int, Cells]], unit: str) -> tuple[str, ...]:
    numbers = [number for number, cells in above if not all(map(is_blank, cells))]
    note = f"{name}: took {places(unit, numbers)} for a title above the column names."
    return (note,) * bool(numbers)
