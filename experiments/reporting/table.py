"""Renders a table as plain text, Markdown, CSV or LaTeX, and escapes users' text for each."""

import csv
import functools
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tabulate import SEPARATING_LINE, tabulate

from calib.intervals import Interval
from data.values import escape_formula


@dataclass(frozen=True)
class Number:
    """A number and the format in which it is shown. A CSV file gets six decimals instead."""

    value: float
    spec: str = ".1f"


class Estimate(NamedTuple):
    """An accuracy, shown in % with half its interval. The best of several is shown in bold."""

    interval: Interval
    is_best: bool

    @classmethod
    def of(cls, interval: Interval | None, rivals: Iterable[Interval | None]) -> Self | None:
        """Values are compared as they are shown, so those that look the same are all bold."""
        best = max((round(100 * rival.mean, 1) for rival in rivals if rival), default=None)
        return None if interval is None else cls(interval, round(100 * interval.mean, 1) == best)

    def __str__(self) -> str:
        return f"{100 * self.interval.mean:.1f} ± {100 * self.interval.half_width:.1f}"


Value = str | int | Number | Estimate | None

# Values arrive formatted, and a label such as "007" or " yes" must stay as it is.
_tabulate = functools.partial(tabulate, disable_numparse=True, preserve_whitespace=True)
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "…": r"\ldots{}",
    **{special: "\\" + special for special in "&%$#_{}"},
}


def percent(fraction: float) -> Number:
    return Number(100 * fraction)


def points(difference: float) -> Number:
    return Number(100 * difference, "+z.1f")


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Value]]
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, title: str, rows: Sequence[dict[str, Value]], notes: Sequence[str] = ()) -> Self:
        """Builds a table from one or more rows that have the same keys, which name the columns."""
        return cls(title, list(rows[0]), [list(row.values()) for row in rows], notes)

    @property
    def alignments(self) -> list[str]:
        """A column is aligned to the left if it holds any text, and otherwise to the right."""
        return [
            "left" if any(isinstance(row[index], str) for row in self.rows) else "right"
            for index in range(len(self.columns))
        ]

    def shown(self, escape: Callable[[str], str] = str, bold: str = "%s") -> list[list[str]]:
        """Returns the header and the rows as strings, with `bold` around each best value."""

        def show(value: Value) -> str:
            if isinstance(value, Number):
                return format(value.value, value.spec)
            text = "" if value is None else escape(spelt_out(str(value)))
            return bold % text if is_best(value) else text

        return [[show(value) for value in row] for row in (self.columns, *self.rows)]

    def text(self) -> str:
        header, *rows = self.shown()
        # The header goes in as a row, because tabulate would widen each column that has a header.
        grid = _tabulate([header, SEPARATING_LINE, *rows], colalign=self.alignments)
        _top_rule, *lines, _bottom_rule = grid.split("\n")
        return "\n".join([spelt_out(self.title), "", *lines, *map(spelt_out, self.notes)]) + "\n"

    def markdown(self) -> str:
        grid = _tabulate(
            self.shown(_markdown, "**%s**"), "firstrow", "pipe", colalign=self.alignments
        )
        paragraphs = [f"**{_markdown(self.title)}**", grid, *map(_markdown, self.notes)]
        return "\n\n".join(paragraphs) + "\n"

    def latex(self, label: str = "") -> str:
        """Returns a table for a document that loads the booktabs package."""
        shown = self.shown(_latex, r"{\boldmath\textbf{%s}}")
        header, *rows = (" & ".join(row) + r" \\" for row in shown)
        sides = "".join(side[0] for side in self.alignments)
        caption = _latex(" ".join([f"{self.title}.", *self.notes]))
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [rf"\label{{{label}}}"] if label else []
        lines += [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])

    def csv(self) -> str:
        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(_spreadsheet, row) for row in (self.columns, *self.rows))
        return buffer.getvalue()


def is_best(value: Value) -> bool:
    return isinstance(value, Estimate) and value.is_best


def spelt_out(text: str, keep: str = "") -> str:
    """Escapes control characters, so that they cannot break a row or control a terminal."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f]", lambda m: m[0] if m[0] in keep else repr(m[0])[1:-1], text
    )


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", spelt_out(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in spelt_out(text))


def _spreadsheet(value: Value) -> str | int | float | None:
    if isinstance(value, Number):
        return round(value.value, 6)
    return escape_formula(str(value)) if isinstance(value, str | Estimate) else value
