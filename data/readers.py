"""One function a file layout; each yields (line number, columns as text)."""

import csv
import functools
import io
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from data.errors import DataError
from data.task import Task
from data.text import read_lines, read_text

Rows = Iterator[tuple[int, dict[str, str]]]

_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl"}


def files_of(task: Task, name: str) -> list[str]:
    """Every file that reading `name` takes; `read_rows` wants them in this order."""
    folder = PurePosixPath(name).parent
    if task.reader == "atis-slots":
        dictionaries = [str(folder / f"atis.dict.{kind}.csv") for kind in ("vocab", "slots")]
        return [name, name.replace(".query.", ".slots."), *dictionaries]
    if task.reader == "lama":
        return [name, str(folder.parent.parent / "relations.jsonl")]
    return [name]


def read_rows(task: Task, paths: list[Path]) -> Rows:
    reader = task.reader or _BY_SUFFIX.get(paths[0].suffix.lower())
    if reader is None:
        raise DataError(
            f"{task.path}: the layout of {paths[0].name} is unknown. "
            "Use a .csv, .tsv or .jsonl file, or set reader."
        )
    return _READERS[reader](task, *paths)


def _csv(task: Task, path: Path) -> Rows:
    header: list[str] = []
    for line, cells in _table_rows(path):
        if not any(cell.strip() for cell in cells):
            continue
        if not header:
            header = _respelt(cells, task)
            for name in (*task.columns, task.answer):
                if header.count(name) != 1:
                    raise DataError(
                        f"{path}, line {line}: the header has {header.count(name)} columns called "
                        f"{name!r}, among {', '.join(map(repr, cells))[:200]}. Correct it or "
                        f"{task.path.name}."
                    )
        elif any(cell.strip() for cell in cells[len(header) :]):
            raise DataError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} column names. "
                "Put text that holds the delimiter in double quotes."
            )
        else:
            yield line, dict(zip(header, cells, strict=False))


def _table_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    text = read_text(path)
    first_line = text.lstrip().partition("\n")[0]
    delimiter = max(",\t;|", key=first_line.count)
    tab_counts = {line.count("\t") for line in text.split("\n") if line.strip()}
    if delimiter == "\t" and len(tab_counts) == 1:
        # Such files are often unquoted, and a quotation mark must not swallow the rows after it.
        for number, line in enumerate(text.split("\n"), start=1):
            yield number, [_unquoted(cell) for cell in line.split("\t")]
        return
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    rows, number = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), 1
    try:
        for cells in rows:
            yield number, cells
            number = rows.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {number}: {error}. Check its double quotes.") from None


def _unquoted(cell: str) -> str:
    """Undoes a spreadsheet's quoting, and leaves any other quotation marks."""
    inner = cell[1:-1].replace('""', '"')
    return inner if cell == '"' + inner.replace('"', '""') + '"' else cell


def _respelt(names: Sequence[str], task: Task) -> list[str]:
    """With the task's own spelling of names that differ from it only in case or spaces."""
    absent = [name for name in (*task.columns, task.answer) if name not in names]
    spelling = {name.casefold(): name for name in absent}
    return [spelling.get(name.strip().casefold(), name) for name in names]


def _jsonl(task: Task, path: Path) -> Rows:
    respelt = functools.cache(lambda names: _respelt(names, task))
    for number, line in read_lines(path):
        try:
            row = json.loads(line, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise DataError(f"{path}, line {number}: not a JSON object. Write one object a line.")
        pairs = zip(respelt(tuple(row)), row.values(), strict=True)
        scalars = {key: value for key, value in pairs if isinstance(value, str | bool)}
        yield number, {k: v if isinstance(v, str) else json.dumps(v) for k, v in scalars.items()}


def _label_first(task: Task, path: Path) -> Rows:
    """`label text`; TREC's `COARSE:fine` counts as `COARSE`."""
    for number, line in read_lines(path):
        label, _, text = line.partition(" ")
        yield number, {"label": label.partition(":")[0], "text": text.strip()}


def _mit_slots(task: Task, path: Path) -> Rows:
    """`word:TAG … <=> <NULL>`; only sentences that have the slot."""
    for number, line in read_lines(path):
        tagged = [token.rpartition(":") for token in line.partition(" <=> ")[0].split()]
        answer = [word for word, _, tag in tagged if tag[2:] == task.slot]
        if answer:
            yield (
                number,
                {"text": " ".join(word for word, _, _ in tagged), "label": " ".join(answer)},
            )


def _atis_slots(task: Task, queries: Path, slots: Path, vocabulary: Path, tag_names: Path) -> Rows:
    """Parallel files of word and tag ids; only sentences in which the slot begins exactly once."""
    word_rows, tag_rows = _look_up(queries, vocabulary), _look_up(slots, tag_names)
    if list(map(len, word_rows)) != list(map(len, tag_rows)):
        raise DataError(f"{queries} and {slots} do not line up. Download both again.")
    for number, (words, tags) in enumerate(zip(word_rows, tag_rows, strict=True), start=1):
        if tags.count(f"B-{task.slot}") == 1:
            answer = [word for word, tag in zip(words, tags, strict=True) if tag[2:] == task.slot]
            yield number, {"text": " ".join(words[1:-1]), "label": " ".join(answer)}


def _look_up(path: Path, dictionary: Path) -> list[list[str]]:
    names = {str(number - 1): line.strip() for number, line in read_lines(dictionary)}
    try:
        return [[names[key] for key in line.split()] for _, line in read_lines(path)]
    except KeyError as error:
        raise DataError(
            f"{path}: id {error} is not in {dictionary}. Download both again."
        ) from None


def _lama(task: Task, path: Path, relations: Path) -> Rows:
    """Facts, with the relation's words before the subject (`lead`) and the object (`link`)."""
    sentences = {row.get("relation"): row.get("template", "") for _, row in _jsonl(task, relations)}
    sentence = sentences.get(path.parent.name, "")
    lead, subject, link = sentence.partition("[Y]")[0].partition("[X]")
    if not subject:
        raise DataError(f"{relations} has no template for {path.parent.name}. Download it again.")
    for number, row in _jsonl(task, path):
        yield number, {**row, "lead": lead, "link": link.rstrip()}


_READERS: dict[str, Callable[..., Rows]] = {
    "csv": _csv,
    "jsonl": _jsonl,
    "label-first": _label_first,
    "mit-slots": _mit_slots,
    "atis-slots": _atis_slots,
    "lama": _lama,
}
