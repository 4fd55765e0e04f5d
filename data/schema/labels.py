"""Maps a file's labels to classes, and classes to their label words (the verbalizer)."""

import collections
import re
from collections.abc import Iterable, Sequence

from data.errors import DataError
from data.values import folded, is_number, listing, tidy

LabelEntry = tuple[str | None, tuple[str, ...]]
"""One entry of `--labels`: the label as the file has it, if given, and its label words."""


def key(label: str) -> str:
    """A key under which `Yes`, ` yes` and `yes.` are equal, and so are `1` and `1.0`."""
    text = folded(label)
    return re.sub(r"\.0+$" if is_number(text) else r"(?<=\w)\.$", "", text)


def count_spellings(labels: Iterable[str]) -> dict[str, collections.Counter[str]]:
    """Groups the labels by `key`, and counts each spelling."""
    found: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for label, count in collections.Counter(labels).items():
        found[key(label)][label] = count
    return found


def classes_of(labels: Iterable[str]) -> list[str]:
    """The commonest spelling of each label, sorted so that the order of the rows has no effect."""
    names = [
        min(counts, key=lambda label: (-counts[label], label != plain, label))
        for plain, counts in sorted(count_spellings(labels).items())
    ]
    return sorted(names, key=float) if all(map(is_number, names)) else names


def parse_entry(entry: str) -> LabelEntry:
    """Parses `word`, `label=word` or `label=word|synonym`."""
    label, equals, words = entry.rpartition("=")
    parts = tuple(map(tidy, words.split("|")))
    if not all(parts) or (equals and not tidy(label)):
        raise DataError(f"--labels has the entry {entry!r}. Write each as label=word, or word.")
    return (tidy(label) if equals else None, parts)


def verbalizer(classes: Sequence[str], given: Sequence[LabelEntry]) -> dict[str, tuple[str, ...]]:
    """Maps each class to its label words, in the order of `given`.

    If the classes are numbers and no entry names one, the words are assigned in rising order.
    """
    known = {key(name): name for name in classes}
    names_no_class = all(label is None and key(words[0]) not in known for label, words in given)
    if names_no_class and len(given) == len(classes) and all(map(is_number, classes)):
        return {name: words for name, (_, words) in zip(classes, given, strict=True)}
    result = {
        words[0] if label is None else known.get(key(label), label): words for label, words in given
    }
    covered = {key(name) for name in result}
    if len(covered) < len(given):
        raise DataError("--labels names a label twice. Give each once, with | between synonyms.")
    if len({words[0] for words in result.values()}) < len(result):
        raise DataError("--labels gives two labels one word. To merge them, change the file.")
    if missing := [repr(name) for plain, name in known.items() if plain not in covered]:
        raise DataError(
            f"--labels leaves out {listing(missing)}. Name every label, as in "
            f"--labels '{example_entries(classes)}'."
        )
    return result


def example_entries(classes: Sequence[str]) -> str:
    example = ",".join(f"{name}=WORD" for name in classes[:4])
    return f"{example},…" if len(classes) > 4 else example


class Matcher:
    """Finds the index of a label's class, by the class's name or else by one of its label words.

    Later verbalizers take precedence. A word that two classes share matches neither.
    """

    def __init__(self, classes: Sequence[str], *verbalizers: Sequence[Sequence[str]]) -> None:
        self._exact = {name: index for index, name in enumerate(classes)}
        self._by_key: dict[str, int | None] = {}
        for words_by_class in (*verbalizers, [[name] for name in classes]):
            indices = collections.defaultdict(set)
            for index, words in enumerate(words_by_class):
                for word in words:
                    indices[key(word)].add(index)
            self._by_key |= {k: min(n) if len(n) == 1 else None for k, n in indices.items()}

    def __call__(self, label: str) -> int | None:
        if label not in self._exact and (index := self._by_key.get(key(label))) is not None:
            self._exact[label] = index
        return self._exact.get(label)
