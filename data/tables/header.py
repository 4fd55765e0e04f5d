"""Finds the row of column names, which may be below a title."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

from data.values import as_text, cite_rows, folded, is_blank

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
HEADER_SEARCH_ROWS = 60
_MOST_TITLE_ROWS = 10
_NOT_A_NAME = re.compile(r"[-+]?\d[\d\s.,:/-]*|.*:")
"""A number, a date, or a caption such as `Exported:`."""

Cells = Sequence[Any]


def name_score(row: Cells, wanted: Collection[str]) -> int:
    """Counts the cells that are common column names. A `wanted` name counts twice."""
    names = _names(row)
    return len(names & (KNOWN_NAMES - set(wanted))) + 2 * len(names.intersection(wanted))


def find_header(rows: Sequence[Cells], wanted: Collection[str]) -> int | None:
    """The index of the header among a file's first rows. `wanted` are folded column names.

    The shape of the rows gives a first guess. A row with common column names overrules that
    guess, but only if the row could not be data.
    """
    cells = [{n: str(as_text(c)).strip() for n, c in enumerate(r) if not is_blank(c)} for r in rows]
    if not any(cells):
        return None
    scores = [name_score(row, wanted) for row in rows]
    by_shape = _header_by_shape(cells, scores)

    def overrules(index: int) -> bool:
        names = _names(rows[index])
        if index < by_shape:  # a title may be a common name too, such as "Feedback"
            is_column = len(cells[index]) > 1 or names & {"text", *wanted}
            is_attached = all(cells[index:by_shape]) or min(scores[index], len(cells[index])) > 1
            return bool(is_column and is_attached) or _shares_a_value(cells, by_shape)
        is_pair = names & TEXT_NAMES and names & LABEL_NAMES
        is_wider = scores[index] > 1 and len(cells[index]) > len(cells[by_shape])
        return is_wider or (not scores[by_shape] and bool(is_pair or names.intersection(wanted)))

    named = [p for p, score in enumerate(scores) if score and (p == by_shape or overrules(p))]
    return max(named, key=lambda p: (scores[p], len(cells[p])), default=by_shape)


def _names(row: Cells) -> set[str]:
    return {folded(cell) for cell in row if isinstance(cell, str) and len(cell) < 200}


def _header_by_shape(cells: Sequence[dict[int, str]], scores: Sequence[int]) -> int:
    """The first row that is not a title. A title is one cell at the left, or above an empty row."""
    used = [index for index, row in enumerate(cells) if row]
    left = min(min(cells[index]) for index in used)
    wide = [index for index in used if [*cells[index]] != [left]] or used

    def could_be_names(index: int) -> bool:
        is_value = any(map(_NOT_A_NAME.fullmatch, cells[index].values()))
        return not is_value and not _shares_a_value(cells, index)

    best = wide[0]
    for index, after in itertools.pairwise(wide[:_MOST_TITLE_ROWS]):
        if scores[index] > 1 or _shares_a_value(cells, index) or wide is used:
            break
        is_apart = not all(cells[index:after])
        if could_be_names(after) and (is_apart or not could_be_names(best)):
            best = after
    return best


def _shares_a_value(cells: Sequence[dict[int, str]], index: int) -> bool:
    """Whether a later row has one of this row's values. Labels repeat, and column names do not."""
    others = (row for row in cells[index + 1 :] if row != cells[index])
    return any(row.items() & cells[index].items() for row in others)


def title_notes(name: str, above: Sequence[tuple[int, Cells]], unit: str) -> tuple[str, ...]:
    numbers = [number for number, cells in above if not all(map(is_blank, cells))]
    note = f"{name}: skipped {cite_rows(unit, numbers)} as a title above the column names."
    return (note,) if numbers else ()
