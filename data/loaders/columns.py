"""Which of a table's columns hold the text and the label."""

import re
from collections.abc import Collection, Sequence
from statistics import fmean

from data.errors import DataError
from data.files.text import UNSPACED
from data.schema import labels
from data.tables.header import KNOWN_NAMES, LABEL_NAMES, PAIR_NAMES, TEXT_NAMES
from data.tables.table import SAMPLE_ROWS, DataTable
from data.values import folded, listing

_MOST_LABELS = 100
_LONGEST_LABEL = 60
_NO_NAME = re.compile(r"(column|unnamed:) \d+")
_PROSE = re.compile(rf"[^\W\d]\W* \W*\w|[{UNSPACED}]{{2}}")


def named(table: DataTable, name: str, remedy: str) -> int:
    found = table.find(name)
    if len(found) != 1:
        if table.header_number and not _with_name(table, KNOWN_NAMES):
            remedy += f". If {table.unit} {table.header_number} is data, {table.naming_remedy()}"
        raise DataError(
            f"{table.source} has {len(found)} columns called {name!r}, among "
            f"{_listed(table, range(len(table.names)))}. {remedy}."
        )
    return found[0]


def label_by_name(table: DataTable, taken: Collection[int] = ()) -> list[int]:
    """A column called `label`, or else all that have a usual name for one."""
    usual = [n for n in _with_name(table, LABEL_NAMES) if n not in taken and table.texts(n)]
    return [n for n in usual if folded(table.names[n]) == "label"] or usual


def infer_label(table: DataTable, text: Collection[int], by_content: bool = True) -> int:
    filled = [n for n in range(len(table.names)) if n not in text and table.texts(n)]
    candidates = _candidates(table)
    free = [n for n in filled if n in candidates]
    found = label_by_name(table, text)
    if not found and by_content and not set(_with_name(table, LABEL_NAMES)) - set(text):
        found = [n for n in free if _is_categorical(table.texts(n))]
        found = found or [n for n in filled if _is_categorical(table.texts(n))]  # partly labelled
        if not found and len(text) + 1 in (len(candidates), len(table.names)):
            # Perhaps there is one row of each class.
            found = [n for n in free or filled if _may_be_distinct_labels(table.texts(n))]
    if not found and table.is_headerless:
        raise DataError(
            f"{table.source} has no header, and no column that plainly holds labels. If one does, "
            f"{table.naming_remedy(is_labelled=True)}."
        )
    if not found:
        raise DataError(
            f"{table.source}: no column holds labels, among "
            f"{_listed(table, range(len(table.names)))}. Give --label-column, or to label this "
            "file, pass it as --test to `tare predict`."
        )
    return _only(table, found, "label", "--label-column")


def infer_text(table: DataTable, taken: Collection[int]) -> list[int]:
    """One column, or a pair that has a pair's usual names."""
    for pair in PAIR_NAMES:
        if all(len(table.find(name)) == 1 for name in pair):
            return [table.find(name)[0] for name in pair]
    samples = {n: table.texts(n, SAMPLE_ROWS) for n in _candidates(table) if n not in taken}
    usual = [n for n in _with_name(table, TEXT_NAMES) if n in samples]
    if len(plain := [n for n in usual if folded(table.names[n]) == "text"]) == 1:
        return plain
    found = [
        n for n, texts in samples.items() if _is_prose(texts) or (n in usual and _varies(texts))
    ]
    if not found and (worded := [n for n, texts in samples.items() if _has_words(texts)]):
        found = [max(worded, key=lambda n: fmean(map(len, samples[n])))]
    if not found:
        raise DataError(
            f"{table.source}: no column holds text, among "
            f"{_listed(table, range(len(table.names)))}. Give --text-column."
        )
    if usual == [max(found, key=lambda n: fmean(map(len, samples[n])))]:
        return usual
    return [_only(table, found, "text", "--text-column (several, for a pair)")]


def paired(table: DataTable, fields: Sequence[str], found: Sequence[int]) -> dict[str, int]:
    """Each field's column: the one of its name, or else the next, in a pair's usual order."""
    chosen = {field: n for field in fields for n in table.find(field) if n in found}
    rest = [field for field in fields if field not in chosen]
    rest = next(([*pair] for pair in PAIR_NAMES if {*pair} == {*rest}), rest)
    return chosen | dict(zip(rest, (n for n in found if n not in chosen.values()), strict=False))


def check_is_named(table: DataTable, column: int) -> None:
    """For a lone column, whose first text would otherwise pass for its name."""
    if not has_usual_names(table, [column]):
        raise DataError(
            f"{table.source} starts with {_listed(table, [column])}. If that is its column's name, "
            f"give it as --text-column. If it is data, {table.naming_remedy()}."
        )


def has_usual_names(table: DataTable, columns: Sequence[int]) -> bool:
    return set(columns) <= set(_with_name(table, KNOWN_NAMES))


def stray(table: DataTable) -> list[int]:
    """The columns that have no name and are mostly empty, as where a comma split a few texts."""
    unnamed = (n for n, name in enumerate(table.names) if _NO_NAME.fullmatch(folded(name)))
    return [n for n in unnamed if 2 * len(table.texts(n)) < len(table.rows)]


def _candidates(table: DataTable) -> list[int]:
    return sorted(set(range(len(table.names))) - set(stray(table)))


def _with_name(table: DataTable, names: Collection[str]) -> list[int]:
    return [place for place, name in enumerate(table.names) if folded(name) in names]


def _only(table: DataTable, found: Sequence[int], role: str, flag: str) -> int:
    if len(found) > 1:
        raise DataError(
            f"{table.source}: the {role} could be in {_listed(table, found)}. Choose with {flag}."
        )
    return found[0]


def _is_categorical(texts: Sequence[str]) -> bool:
    count = len(labels.spellings(texts))
    is_short = max(map(len, texts)) <= _LONGEST_LABEL
    return is_short and 2 <= count <= min(_MOST_LABELS, len(texts) - 1)


def _may_be_distinct_labels(texts: Sequence[str]) -> bool:
    """Unlike ids, such labels are few, and free of digits unless they are 0 and 1."""
    has_digits = any(re.search(r"\d", text) for text in texts)
    return len(set(texts)) == 1 or (len(texts) <= 20 and not has_digits) or {*texts} == {"0", "1"}


def _varies(texts: Sequence[str]) -> bool:
    return len(set(texts)) > 1 or len(texts) == 1


def _has_words(texts: Sequence[str]) -> bool:
    worded = sum(bool(re.search(r"[^\W\d]{2}", text)) for text in texts)
    return worded > len(texts) / 2 and _varies(texts)


def _is_prose(texts: Sequence[str]) -> bool:
    return len({text for text in texts if _PROSE.search(text)}) > len(texts) / 2


def _listed(table: DataTable, columns: Sequence[int]) -> str:
    return listing([repr(table.names[n][:40]) for n in columns], 15)
