"""The conventions of fastText and Prodigy, whose files would be misread as plain tables."""

import re
from collections.abc import Iterable

from data.tables.table import DataTable, NumberedRows
from data.values import folded

FASTTEXT_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(rf"(?<!\S){FASTTEXT_PREFIX}([^\s,]+)(?: ?,)?")
_VERDICTS = {"accept", "reject", "ignore"}


def has_fasttext_label(text: str) -> bool:
    """Whether the text begins or ends with a label, and does not just mention one."""
    words = text.split() if FASTTEXT_PREFIX in text else [""]
    return any(map(_FASTTEXT_LABEL.match, (words[0], words[-1])))


def is_fasttext(sample: str) -> bool:
    """A file with ids or other columns beside its texts is an ordinary table."""
    first = sample.lstrip().partition("\n")[0]
    return has_fasttext_label(first) and "\t" not in _FASTTEXT_LABEL.sub("", first).strip()


def fasttext_rows(lines: Iterable[str]) -> NumberedRows:
    """Yields each line's label, or the list of them if it has several, and its text."""
    for number, line in enumerate(lines, start=1):
        labels = _FASTTEXT_LABEL.findall(line)
        label = labels if len(labels) > 1 else "".join(labels)
        yield number, [label, _FASTTEXT_LABEL.sub("", line).strip()]


def prodigy_label(table: DataTable) -> list[int]:
    """The column of suggested or chosen labels, if `answer` holds Prodigy's verdicts on them."""
    verdicts = {folded(text) for column in table.find("answer") for text in table.texts(column)}
    if not verdicts or not verdicts <= _VERDICTS:
        return []
    return [n for name in ("accept", "label") for n in table.find(name) if table.texts(n)][:1]


def unaccepted_rows(table: DataTable, label: int) -> set[int]:
    """The numbers of the rows whose `label` the annotator rejected or skipped."""
    if label not in prodigy_label(table):
        return set()
    verdict = table.find("answer")[0]
    return set(table.numbers_where(lambda row: folded(str(row[verdict])) != "accept"))
