"""Reads the file formats of CLUE and FewCLUE."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from data.errors import DataError
from data.files.json_files import NUMBERS_AS_TEXT, read_document, read_objects, read_text_rows
from data.schema.task import Task
from data.values import Rows

_BLANK = re.compile(r"#idiom\d*#")
_OTHER_BLANK = "____"


@contextlib.contextmanager
def _expecting(layout: str, where: object) -> Iterator[None]:
    """Reports the errors that an unexpected JSON structure causes as a `DataError`."""
    try:
        yield
    except DataError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DataError(f"{where}: not laid out like {layout} ({cause}). Check the file.") from None


def json_lines(task: Task, path: Path) -> Rows:
    """Flattens nested values into columns: CSL's keywords, WSC's spans, FewCLUE's idiom blank."""
    for number, row in read_text_rows(path):
        with _expecting("CLUE", f"{path}, line {number}"):
            if "keyword" in row:
                row["keyword_list"] = "、".join(row["keyword"])
            if "target" in row:
                row |= _spans(row["text"], row["target"])
            if "candidates" in row:
                (blank,) = _BLANK.finditer(row["content"])
                row |= _around(blank, row["candidates"])
        yield number, row


def _spans(text: str, target: dict[str, str]) -> dict[str, str]:
    """`marked` brackets the pronoun, since a sentence may hold it twice."""
    start, pronoun = int(target["span2_index"]), target["span2_text"]
    if not text.startswith(pronoun, start):
        found = [match.start() for match in re.finditer(re.escape(pronoun), text)]
        start = min(found, key=lambda position: abs(position - start))
    marked = f"{text[:start]}【{pronoun}】{text[start + len(pronoun) :]}"
    return {"marked": marked, "noun": target["span1_text"], "pronoun": pronoun}


def _around(blank: re.Match[str], candidates: list[str]) -> dict[str, Any]:
    before, after = blank.string[: blank.start()], blank.string[blank.end() :]
    return {
        "before": _BLANK.sub(_OTHER_BLANK, before),
        "after": _BLANK.sub(_OTHER_BLANK, after),
        "candidates": candidates,
        "candidate_list": "、".join(candidates),
    }


def chid(task: Task, path: Path, answers_path: Path) -> Rows:
    """Yields a row for each blank. The passage's other blanks stay unfilled."""
    answers = read_document(answers_path, NUMBERS_AS_TEXT)
    for number, row in read_objects(path):
        with _expecting(f"ChID with {answers_path.name}", f"{path}, line {number}"):
            blanks = [blank for text in row["content"] for blank in _BLANK.finditer(text)]
            rows = [_around(b, row["candidates"]) | {"answer": answers[b[0]]} for b in blanks]
        yield from ((number, each) for each in rows)


def chid_companions(path: PurePath) -> list[PurePath]:
    return [path.parent / (path.name.removesuffix(".json") + "_answer.json")]


def c3(task: Task, *paths: Path) -> Rows:
    """Yields a row for each question, first of the dialogues and then of the mixed texts."""
    rows = []
    for path in dict.fromkeys(paths):
        with _expecting("C3", path):
            rows += [
                question
                | {"passage": "\n".join(lines), "choice_list": "；".join(question["choice"])}
                for lines, questions, *_ in read_document(path)
                for question in questions
            ]
    return enumerate(rows, start=1)


def c3_companions(path: PurePath) -> list[PurePath]:
    return [path.parent / path.name.replace("d-", "m-", 1)]


def squad(task: Task, path: Path) -> Rows:
    with _expecting("SQuAD", path):
        rows = [
            {
                "passage": paragraph["context"],
                "question": question["question"],
                "label": [answer["text"] for answer in question["answers"]],
            }
            for article in read_document(path, NUMBERS_AS_TEXT)["data"]
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    return enumerate(rows, start=1)
