"""Scans a corpus for the test items of some tasks."""

import logging
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from data.contamination import corpus
from data.contamination.overlap import BREAK, Overlaps
from data.errors import DataError
from data.loaders import documents
from data.schema import templates
from data.schema.dataset import Dataset, Example

_PROGRESS_CHARACTERS = 10**9
_INDEX_BYTES_PER_BYTE = 25
_log = logging.getLogger("tare")


class Findings(NamedTuple):
    """The test rows of one task that were found, and those that were too short to look for."""

    contaminated: list[int]
    too_short: list[int]


def scan(datasets: Sequence[Dataset], sources: Sequence[str | os.PathLike[str]]) -> list[Findings]:
    """Reads the corpus once for all the tasks. Memory use depends only on the tasks."""
    for dataset in datasets:
        if not all(example.fields for example in dataset.test):
            raise DataError(
                f"{dataset.task.name} has token ids but no text to look for. Add "
                "inputs_pretokenized."
            )
    streams = [(source, corpus.documents([source])) for source in sources]
    _check_memory(datasets)
    overlaps = Overlaps(*(_parts(dataset, range(len(dataset.test))) for dataset in datasets))
    read = 0
    for source, texts in streams:
        between, before = BREAK if corpus.has_rows(source) else "", read
        for text in texts:
            overlaps.feed(text + between)
            if (read + len(text)) // _PROGRESS_CHARACTERS > read // _PROGRESS_CHARACTERS:
                _log.info("Read %.0f billion characters", (read + len(text)) / 1e9)
            read += len(text)
        if read == before:
            raise DataError(f"--corpus {os.fspath(source)} holds no text. Check the file.")
        overlaps.feed(BREAK)
    numbers = overlaps.found(), overlaps.too_short
    findings, start = [], 0
    for dataset in datasets:
        indices = range(start, start + len(dataset.test))
        findings.append(Findings(*([n - start for n in each if n in indices] for each in numbers)))
        start = indices.stop
    return findings


def item_texts(dataset: Dataset, rows: Sequence[int]) -> Iterator[str]:
    """The text of each item, without the words of the template."""
    return (" ".join(parts) for parts in _parts(dataset, rows))


def _check_memory(datasets: Sequence[Dataset]) -> None:
    """Only tasks of documents can be large enough to matter."""
    largest = max(datasets, key=lambda dataset: dataset.bytes).task.name
    needed = _INDEX_BYTES_PER_BYTE * sum(dataset.bytes for dataset in datasets)
    if needed < 10**9:
        return
    about = f"The index of {largest} takes about {needed / 1e9:.0f} GB of memory"
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise DataError(f"{about}, more than this machine has. Scan a part of its documents.")
    _log.info("%s.", about)


def _parts(dataset: Dataset, rows: Sequence[int]) -> Iterator[list[str]]:
    """Splits each item into passages, since a corpus may have other text between its fields."""
    task, format = dataset.task, dataset.task.formats["default"]
    if task.documents:
        return (["".join(document.parse().pieces)] for document in documents.read(dataset, rows))
    before = ["text"] if task.reader == "bigbench" else templates.fields(format.input)
    after = templates.fields(format.after)
    is_cloze = bool(after) or task.reader == "last-word"
    return (_passages(dataset.test[row], before, after, is_cloze) for row in rows)


def _passages(
    example: Example, before: Sequence[str], after: Sequence[str], is_cloze: bool
) -> list[str]:
    """Each column, option and answer is a passage. A cloze answer is joined with its two sides."""
    first, last = ([example.fields.get(name, "") for name in names] for names in (before, after))
    answers = [example.answer] if isinstance(example.answer, str) else list(example.options)
    if not (is_cloze and answers):
        return [*first, *answers, *last]
    right = answers[example.answer if isinstance(example.answer, int) else 0]
    return [*first[:-1], " ".join([first[-1], right, *last[:1]]), *last[1:]]
