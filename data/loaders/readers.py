"""Reads the published files that are not ordinary tables. `READERS` lists their formats."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

from data.errors import DataError
from data.files.json_files import read_text_rows
from data.files.text import read_lines, read_text
from data.loaders import clue
from data.schema.task import Task
from data.tables.delimited import parse_rows
from data.values import Rows


@dataclass(frozen=True)
class Reader:
    read: Callable[..., Rows]
    """Takes the task, the path of the file, and the paths of its companions."""
    companions: Callable[[PurePath], list[PurePath]] = lambda path: []
    """The other files that are needed to read a given one."""
    unit: str = "line"
    """What the numbers of its rows count."""
    is_plain_text: bool = False
    """If so, a user's CSV or JSON file cannot be in this format, and is read as a table."""


def _label_first(task: Task, path: Path) -> Rows:
    """Reads lines of `label text`. TREC's `COARSE:fine` counts as `COARSE`."""
    for number, line in read_lines(path):
        label, _, text = line.partition(" ")
        yield number, {"label": label.partition(":")[0], "text": text.strip()}


def _mit_slots(task: Task, path: Path) -> Rows:
    """Reads lines of `word:TAG … <=> <NULL>`, and keeps the sentences that have the slot."""
    for number, line in read_lines(path):
        tagged = [token.rpartition(":") for token in line.partition(" <=> ")[0].split()]
        answer = [word for word, _, tag in tagged if tag[2:] == task.slot]
        if answer:
            text = " ".join(word for word, _, _ in tagged)
            yield number, {"text": text, "label": " ".join(answer)}


def _atis_slots(task: Task, queries: Path, slots: Path, vocabulary: Path, tag_names: Path) -> Rows:
    """Reads parallel files of word and tag ids, and keeps sentences that have the slot once."""
    word_rows, tag_rows = _look_up(queries, vocabulary), _look_up(slots, tag_names)
    if list(map(len, word_rows)) != list(map(len, tag_rows)):
        raise DataError(f"{queries} and {slots} do not line up. Download both again.")
    for number, (words, tags) in enumerate(zip(word_rows, tag_rows, strict=True), start=1):
        if tags.count(f"B-{task.slot}") == 1:
            answer = [word for word, tag in zip(words, tags, strict=True) if tag[2:] == task.slot]
            yield number, {"text": " ".join(words[1:-1]), "label": " ".join(answer)}


def _atis_companions(queries: PurePath) -> list[PurePath]:
    slots = queries.name.replace(".query.", ".slots.")
    return [queries.parent / name for name in (slots, "atis.dict.vocab.csv", "atis.dict.slots.csv")]


def _look_up(path: Path, dictionary: Path) -> list[list[str]]:
    names = {str(number - 1): line.strip() for number, line in read_lines(dictionary)}
    try:
        return [[names[key] for key in line.split()] for _, line in read_lines(path)]
    except KeyError as error:
        raise DataError(
            f"{path}: id {error} is not in {dictionary}. Download both again."
        ) from None


def _lama(task: Task, path: Path, relations: Path) -> Rows:
    """Adds to each fact the words before its subject (`lead`) and before its object (`link`)."""
    by_name = {row.get("relation"): row for _, row in read_text_rows(relations)}
    sentence = by_name.get(path.parent.name, {}).get("template", "")
    lead, subject, link = sentence.partition("[Y]")[0].partition("[X]")
    if not subject:
        raise DataError(f"{relations} has no template for {path.parent.name}. Download it again.")
    for number, row in read_text_rows(path):
        yield number, {**row, "lead": lead, "link": link.rstrip()}


def _last_word(task: Task, path: Path) -> Rows:
    """Splits each passage at its last space. A passage is a line, or the `text` of a JSON line."""
    is_json = path.suffix.lower() == ".jsonl"
    lines = ((number, {"text": line.strip()}) for number, line in read_lines(path))
    for number, row in read_text_rows(path) if is_json else lines:
        text, _, word = str(row.get("text") or "").rstrip().rpartition(" ")
        yield number, {"text": text, "label": word}


def _mmlu(task: Task, path: Path) -> Rows:
    """Reads CSV without a header: the question, four options and the answer's letter."""
    for line, cells in parse_rows(read_text(path), path, ","):
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) != 6:
            raise DataError(
                f"{path}, line {line}: {len(cells)} cells, not a question, four options and a "
                "letter. Put text that holds a comma in double quotes."
            )
        row = dict(zip(("question", "A", "B", "C", "D", "label"), cells, strict=True))
        yield line, row | {"answer_text": row.get(row["label"].strip().upper(), "")}


READERS: dict[str | None, Reader] = {
    "label-first": Reader(_label_first, is_plain_text=True),
    "mit-slots": Reader(_mit_slots, is_plain_text=True),
    "atis-slots": Reader(_atis_slots, _atis_companions, is_plain_text=True),
    "lama": Reader(_lama, lambda path: [path.parent.parent.parent / "relations.jsonl"]),
    "last-word": Reader(_last_word),
    "mmlu": Reader(_mmlu),
    "clue": Reader(clue.json_lines),
    "c3": Reader(clue.c3, clue.c3_companions, unit="question"),
    "chid": Reader(clue.chid, clue.chid_companions),
    "squad": Reader(clue.squad, unit="question"),
}
