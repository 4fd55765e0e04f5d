"""The layouts of published files that are not plain tables: one function each."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath

from data.errors import DataError
from data.files.json_files import text_rows
from data.files.text import read_lines, read_text
from data.loaders import clue
from data.schema.task import Task
from data.tables.delimited import records
from data.values import Rows


def files_of(task: Task, name: str) -> list[str]:
    """Every file that reading `name` takes; `read_rows` wants them in this order."""
    folder = PurePosixPath(name).parent
    if task.reader == "atis-slots":
        dictionaries = [str(folder / f"atis.dict.{kind}.csv") for kind in ("vocab", "slots")]
        return [name, name.replace(".query.", ".slots."), *dictionaries]
    if task.reader == "lama":
        return [name, str(folder.parent.parent / "relations.jsonl")]
    if task.reader == "c3":
        return [name, str(folder / PurePosixPath(name).name.replace("d-", "m-", 1))]
    if task.reader == "chid":
        return [name, name.removesuffix(".json") + "_answer.json"]
    return [name]


def read_rows(task: Task, paths: list[Path]) -> Rows:
    return _READERS[task.reader](task, *paths)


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
    sentences = {row.get("relation"): row.get("template", "") for _, row in text_rows(relations)}
    sentence = sentences.get(path.parent.name, "")
    lead, subject, link = sentence.partition("[Y]")[0].partition("[X]")
    if not subject:
        raise DataError(f"{relations} has no template for {path.parent.name}. Download it again.")
    for number, row in text_rows(path):
        yield number, {**row, "lead": lead, "link": link.rstrip()}


def _last_word(task: Task, path: Path) -> Rows:
    """Passages, as JSON lines with `text` or one a line, split at their last space."""
    is_json = path.suffix.lower() == ".jsonl"
    lines = ((number, {"text": line.strip()}) for number, line in read_lines(path))
    for number, row in text_rows(path) if is_json else lines:
        text, _, word = str(row.get("text") or "").rstrip().rpartition(" ")
        yield number, {"text": text, "label": word}


def _mmlu(task: Task, path: Path) -> Rows:
    """No header: the question, four options and the answer's letter."""
    for line, cells in records(read_text(path), path, ","):
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) != 6:
            raise DataError(
                f"{path}, line {line}: {len(cells)} cells, not a question, four options and a "
                "letter. Put text that holds a comma in double quotes."
            )
        row = dict(zip(("question", "A", "B", "C", "D", "label"), cells, strict=True))
        yield line, row | {"answer_text": row.get(row["label"].strip().upper(), "")}


_READERS: dict[str | None, Callable[..., Rows]] = {
    "label-first": _label_first,
    "mit-slots": _mit_slots,
    "atis-slots": _atis_slots,
    "lama": _lama,
    "last-word": _last_word,
    "mmlu": _mmlu,
    "clue": clue.json_lines,
    "c3": clue.c3,
    "chid": clue.chid,
    "squad": clue.squad,
}
