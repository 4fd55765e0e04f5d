"""One table, as plain text, Markdown, CSV or LaTeX. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from data.values import inert


@dataclass(frozen=True)
class Number:
    """A value with its format specification; CSV gets more digits."""

    value: float
    spec: str = ".1f"


Value = str | int | Number | None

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

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold no text, and are set to the right."""
        return [
            not any(isinstance(row[place], str) for row in self.rows)
            for place in range(len(self.columns))
        ]

    def shown(self, escape: Callable[[str], str] = str) -> list[list[str]]:
        """The header and the rows as text."""

        def show(value: Value) -> str:
            if isinstance(value, Number):
                return format(value.value, value.spec)
            return "" if value is None else escape(spelt_out(str(value)))

        return [[show(value) for value in row] for row in (self.columns, *self.rows)]

    def text(self) -> str:
        header, *rows = self.shown()
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        sides = [str.rjust if numeric else str.ljust for numeric in self.numeric]
        lines = [
            "  ".join(pad(c, w) for c, w, pad in zip(row, widths, sides, strict=True)).rstrip()
            for row in (header, ["-" * width for width in widths], *rows)
        ]
        return "\n".join([spelt_out(self.title), "", *lines, *map(spelt_out, self.notes)]) + "\n"

    def markdown(self) -> str:
        header, *rows = self.shown(_markdown)
        rule = ["--:" if numeric else "---" for numeric in self.numeric]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return (
            "\n\n".join([f"**{_markdown(self.title)}**", grid, *map(_markdown, self.notes)]) + "\n"
        )

    def latex(self) -> str:
        """Needs the booktabs package."""
        header, *rows = (" & ".join(row) + r" \\" for row in self.shown(_latex))
        sides = "".join("r" if numeric else "l" for numeric in self.numeric)
        caption = _latex(" ".join([f"{self.title}.", *self.notes]))
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])

    def csv(self) -> str:
        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(_spreadsheet, row) for row in (self.columns, *self.rows))
        return buffer.getvalue()


def spelt_out(text: str, keep: str = "") -> str:
    """With escapes for control characters, so that none breaks a row or steers a terminal."""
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
    return inert(value) if isinstance(value, str) else value
