"""Draws a prompt's attention masks as text, for `--dry-run`."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from data.values import counted
from experiments.reporting.table import spelt_out
from experiments.results.grouping import grouped
from gpt.text.contexts import Arranged, Context, arrange
from gpt.text.roles import BEFORE_SHOTS, TokenRoles, role_table

_USUAL_SIDE, _LONGEST_SIDE = 40, 100
_MOST_PICTURES = 3
_LETTERS = {"input": "i", "label": "L", "answer": "A"}
_LEGEND = (
    "A row's tokens see all (#), some (+) or none (.) of a column's. Columns are in the order of "
    "the rows: i is an input, L a label, A the answer, and - any other text."
)


def mask_picture(heading: str, context: Context) -> str:
    """Draws each different mask among the layers and heads, with one token of the answer."""
    sequence = arrange(context, answer_so_far=[0])
    roles = _role_names(context)
    starts = _group_starts(roles)
    symbols = _symbols(sequence, starts)
    places = itertools.product(*map(range, symbols.shape[:2]))
    alike = list(grouped(places, lambda place: symbols[place].tobytes()).values())
    lines = [f"{spelt_out(heading)} ({counted(len(context.tokens), 'token')}):", _LEGEND]
    letters = "".join(_LETTERS.get(roles[start].split()[-1], "-") for start in starts)
    for same in alike[:_MOST_PICTURES]:
        lines += ["", _describe(same, *symbols.shape[:2])] if len(alike) > 1 else [""]
        lines.append(f"{'':20}{letters}")
        for start, row in zip(starts, symbols[same[0]], strict=True):
            lines.append(f"{start:5} {roles[start]:14}{''.join(row)}")
    if len(alike) > _MOST_PICTURES:
        lines.append(f"Other layers or heads have {len(alike) - _MOST_PICTURES} more masks.")
    return "\n".join([*lines, ""])


def _role_names(context: Context) -> list[str]:
    names = []
    for token in map(TokenRoles.of, role_table(context.spans, answer_tokens=1)):
        owner = "opening" if token.shot == BEFORE_SHOTS else f"shot {token.shot}"
        part = " input" if token.is_input else " label" if token.is_label else ""
        names.append("answer" if token.is_answer else ("item" if token.is_item else owner) + part)
    return names


def _group_starts(roles: Sequence[str]) -> list[int]:
    """Groups the tokens into rows. A row has only one role, unless there are too many for that."""
    runs = [len(list(run)) for _, run in itertools.groupby(roles)]
    if len(runs) > _LONGEST_SIDE:
        return np.linspace(0, len(roles), _LONGEST_SIDE, endpoint=False, dtype=int).tolist()
    most = max(_USUAL_SIDE, len(runs))
    size = next(n for n in itertools.count(1) if sum(math.ceil(run / n) for run in runs) <= most)
    bounds = itertools.pairwise(itertools.accumulate(runs, initial=0))
    return [start for first, end in bounds for start in range(first, end, size)]


def _symbols(sequence: Arranged, starts: Sequence[int]) -> np.ndarray:
    """Returns characters [layers or 1, heads or 1, rows, columns]."""
    rows = []
    for start, end in itertools.pairwise([*starts, len(sequence)]):
        masks = sequence.masks(slice(start, end))
        sees_all = np.logical_and.reduceat(masks.all(2), starts, axis=-1)
        sees_some = np.logical_or.reduceat(masks.any(2), starts, axis=-1)
        rows.append(np.select([sees_all, sees_some], ["#", "+"], "."))
    return np.stack(np.broadcast_arrays(*rows), axis=2)


def _describe(places: Sequence[tuple[int, ...]], layers: int, heads: int) -> str:
    """Names the layers and heads that share a mask, such as `In layers 0-2, all heads:`."""
    by_layer = grouped(places, lambda place: place[0])
    by_heads = grouped(by_layer, lambda n: _named("head", [h for _, h in by_layer[n]], heads))
    phrases = (f"{_named('layer', same, layers)}, {which}" for which, same in by_heads.items())
    return f"In {'; '.join(phrases)}:"


def _named(noun: str, numbers: Sequence[int], count: int) -> str:
    if len(numbers) == count:
        return f"all {noun}s"
    runs = grouped(numbers, lambda number: number - numbers.index(number)).values()
    ranges = " and ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun}s {ranges}" if len(numbers) > 1 else f"{noun} {ranges}"
