"""Infers which columns of a table hold the text and the label."""

import re
from collections.abc import Collection, Sequence
from statistics import fmean

from data.errors import DataError
from data.files.text import UNSPACED
from data.schema import labels
from data.tables import annotations
from data.tables.header import KNOWN_NAMES, LABEL_NAMES, PAIR_NAMES, TEXT_NAMES
from data.tables.table import SAMPLE_ROWS, DataTable
from data.values import folded, listing

_MOST_LABELS = 100
_LONGEST_LABEL = 60
_UNNAMED = re.compile(r"(column|unnamed:) \d+")
_MODEL_OUTPUT = re.compile(r"^(prediction|predicted|confidence$|accepted$|p_)|\.suggestion")
"""The columns that `tare predict` and Argilla fill in, which must not pass for gold labels."""
_PROSE = re.compile(rf"[^\W\d]\W* \W*\w|[{UNSPACED}]{{2}}")


def find_named(table: DataTable, names: Sequence[str], remedy: str) -> list[int]:
    return [_find_one(table, name, remedy) for name in names]


def _find_one(table: DataTable, name: str, remedy: str) -> int:
    found = table.find(name)
    if len(found) != 1:
        if table.header_number and not _with_name(table, KNOWN_NAMES):
            remedy += f". If {table.unit} {table.header_number} is data, {table.naming_remedy()}"
        cause = f"has {len(found)} columns called {name!r}, among {_listed(table)}"
        raise DataError(f"{table.source} {cause}. {remedy}.")
    return found[0]


def label_by_name(table: DataTable, taken: Collection[int] = ()) -> list[int]:
    """The column called `label`, or else all the columns that have a common name for labels."""
    if suggested := annotations.prodigy_label(table):
        return suggested
    common = [n for n in _with_name(table, LABEL_NAMES) if n not in taken and table.texts(n)]
    return [n for n in common if folded(table.names[n]) == "label"] or common


def infer_label(table: DataTable, text: Collection[int], by_content: bool = True) -> int:
    filled = [n for n in range(len(table.names)) if n not in text and table.texts(n)]
    filled = [n for n in filled if not _MODEL_OUTPUT.search(folded(table.names[n]))]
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
            f"{table.source} has no header, and no column that clearly holds labels. If one does, "
            f"{table.naming_remedy(is_labelled=True)}."
        )
    if not found:
        raise DataError(
            f"{table.source}: no column holds labels, among {_listed(table)}. Give "
            "--label-column, or to label this file, pass it as --test to `tare predict`."
        )
    return _single_match(table, found, "label", "--label-column")


def infer_text(table: DataTable, taken: Collection[int]) -> list[int]:
    """Returns one column, or two that have the common names of a pair, such as `premise`."""
    for pair in PAIR_NAMES:
        if all(len(table.find(name)) == 1 for name in pair):
            return [table.find(name)[0] for name in pair]
    samples = {n: table.texts(n, SAMPLE_ROWS) for n in _candidates(table) if n not in taken}
    common = [n for n in _with_name(table, TEXT_NAMES) if n in samples]
    if len(plain := [n for n in common if folded(table.names[n]) == "text"]) == 1:
        return plain
    found = [
        n for n, texts in samples.items() if _is_prose(texts) or (n in common and _varies(texts))
    ]
    if not found and (with_words := [n for n, texts in samples.items() if _has_words(texts)]):
        found = [max(with_words, key=lambda n: fmean(map(len, samples[n])))]
    if not found:
        cause = f"no column holds text, among {_listed(table)}"
        raise DataError(f"{table.source}: {cause}. Give --text-column.")
    if common == [max(found, key=lambda n: fmean(map(len, samples[n])))]:
        return common
    return [_single_match(table, found, "text", "--text-column (several, for a pair)")]


def assign_fields(table: DataTable, fields: Sequence[str], found: Sequence[int]) -> dict[str, int]:
    """Gives each field the `found` column of the same name, and assigns the rest in order."""
    chosen = {field: n for field in fields for n in table.find(field) if n in found}
    rest = [field for field in fields if field not in chosen]
    rest = next(([*pair] for pair in PAIR_NAMES if {*pair} == {*rest}), rest)
    return chosen | dict(zip(rest, (n for n in found if n not in chosen.values()), strict=False))


def check_is_named(table: DataTable, column: int) -> None:
    """Refuses a table of one column whose first text might be mistaken for its name."""
    if not has_common_names(table, [column]):
        raise DataError(
            f"{table.source} starts with {_listed(table, [column])}. If that is its column's name, "
            f"give it as --text-column. If it is data, {table.naming_remedy()}."
        )


def has_common_names(table: DataTable, columns: Sequence[int]) -> bool:
    return set(columns) <= set(_with_name(table, KNOWN_NAMES))


def stray_columns(table: DataTable) -> list[int]:
    """The unnamed and mostly empty columns, which arise when unquoted commas split some texts."""
    unnamed = (n for n, name in enumerate(table.names) if _UNNAMED.fullmatch(folded(name)))
    return [n for n in unnamed if 2 * len(table.texts(n)) < len(table.rows)]


def _candidates(table: DataTable) -> list[int]:
    return sorted(set(range(len(table.names))) - set(stray_columns(table)))


def _with_name(table: DataTable, names: Collection[str]) -> list[int]:
    return [index for index, name in enumerate(table.names) if folded(name) in names]


def _single_match(table: DataTable, found: Sequence[int], role: str, flag: str) -> int:
    if len(found) > 1:
        cause = f"the {role} could be in {_listed(table, found)}"
        raise DataError(f"{table.source}: {cause}. Choose with {flag}.")
    return found[0]


def _is_categorical(texts: Sequence[str]) -> bool:
    count = len(labels.count_spellings(texts))
    is_short = max(map(len, texts)) <= _LONGEST_LABEL
    return is_short and 2 <= count <= min(_MOST_LABELS, len(texts) - 1)


def _may_be_distinct_labels(texts: Sequence[str]) -> bool:
    """Whether values may be labels and not ids: all equal, few and without digits, or 0 and 1."""
    has_digits = any(re.search(r"\d", text) for text in texts)
    return len(set(texts)) == 1 or (len(texts) <= 20 and not has_digits) or {*texts} == {"0", "1"}


def _varies(texts: Sequence[str]) -> bool:
    return len(set(texts)) > 1 or len(texts) == 1


def _has_words(texts: Sequence[str]) -> bool:
    with_words = sum(bool(re.search(r"[^\W\d]{2}", text)) for text in texts)
    return with_words > len(texts) / 2 and _varies(texts)


def _is_prose(texts: Sequence[str]) -> bool:
    return len({text for text in texts if _PROSE.search(text)}) > len(texts) / 2


def _listed(table: DataTable, columns: Sequence[int] = ()) -> str:
    """The quoted names of `columns`, or of all the columns."""
    return listing([repr(table.names[n][:40]) for n in columns or range(len(table.names))], 15)
