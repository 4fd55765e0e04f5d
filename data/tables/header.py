"""Finds the row of column names, which may stand below a title."""

from collections.abc import Collection, Sequence
from typing import Any

from data.values import folded, is_blank, places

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
]
LABEL_NAMES = frozenset(
    [
        *("label", "labels", "class", "category", "target", "sentiment", "answer", "topic"),
        *("intent", "tag", "gold_label", "标签", "类别", "分类"),
    ]
)
KNOWN_NAMES = TEXT_NAMES.union(LABEL_NAMES, *PAIR_NAMES)
SAMPLE_ROWS = 60

Cells = Sequence[Any]


def familiar(row: Cells, wanted: Collection[str]) -> int:
    """How many cells look like column names. A `wanted` name counts twice."""
    names = {folded(cell) for cell in row if isinstance(cell, str) and len(cell) < 200}
    return len(names & (KNOWN_NAMES - set(wanted))) + 2 * len(names.intersection(wanted))


def find_header(rows: Sequence[Cells], wanted: Collection[str]) -> int | None:
    """The header's place among a file's first rows; `wanted` are folded names."""
    filled = [[n for n, cell in enumerate(row) if not is_blank(cell)] for row in rows]
    used = [place for place, own in enumerate(filled) if own]
    if not used:
        return None
    width = max(map(len, filled))
    first_full = next(place for place in used if len(filled[place]) == width)
    left = min(own[0] for own in filled if own)
    gap = max((place for place in range(min(first_full, 10)) if not filled[place]), default=-1)
    # A title is one cell at the left edge, or anything narrow above an empty row.
    shaped = next(p for p in used if p > gap and (width == 1 or filled[p] != [left]))
    named = [p for p in used if familiar(rows[p], wanted) >= (1 if p <= shaped else 2)]
    if familiar(rows[shaped], wanted) and len(filled[shaped]) > 1:
        named = [p for p in named if p <= shaped or len(filled[p]) > len(filled[shaped])]
    return max(named, key=lambda p: (familiar(rows[p], wanted), len(filled[p])), default=shaped)


def title_notes(name: str, above: Sequence[tuple[int, Cells]], unit: str) -> tuple[str, ...]:
    numbers = [number for number, cells in above if not all(map(is_blank, cells))]
    note = f"{name}: took {places(unit, numbers)} for a title above the column names."
    return (note,) * bool(numbers)
