"""From the labels in a file to classes, and from classes to the words that a prompt shows."""

import collections
import re
from collections.abc import Iterable, Sequence

from data.errors import DataError
from data.values import folded, is_number, listing, tidy

Wording = tuple[str | None, tuple[str, ...]]
"""One entry of `--labels`: the file's label, if it is given, and its words."""


def key(label: str) -> str:
    """Equal for `Yes`, ` yes` and `yes.`, and for `1` and `1.0`."""
    text = folded(label)
    return re.sub(r"\.0+$" if is_number(text) else r"(?<=\w)\.$", "", text)


def spellings(labels: Iterable[str]) -> dict[str, collections.Counter[str]]:
    """How often each spelling occurs, by key."""
    found: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for label, count in collections.Counter(labels).items():
        found[key(label)][label] = count
    return found


def classes_of(labels: Iterable[str]) -> list[str]:
    """Each in its commonest spelling, sorted, so that the order of the rows does not matter."""
    found = spellings(labels)
    names = [
        min(counts, key=lambda label: (-counts[label], label != own, label))
        for own, counts in sorted(found.items())
    ]
    return sorted(names, key=float) if all(map(is_number, names)) else names


def parse_wording(entry: str) -> Wording:
    """`word`, `label=word` or `label=word|synonym`."""
    label, equals, words = entry.rpartition("=")
    parts = tuple(map(tidy, words.split("|")))
    if not all(parts) or (equals and not tidy(label)):
        raise DataError(f"--labels has the entry {entry!r}. Write each as label=word, or word.")
    return (tidy(label) if equals else None, parts)


def worded(classes: Sequence[str], given: Sequence[Wording]) -> dict[str, tuple[str, ...]]:
    """Each class's words, in the order of `given`. Bare words stand for numbers in rising order."""
    known = {key(name): name for name in classes}
    is_bare = all(label is None and key(words[0]) not in known for label, words in given)
    if is_bare and len(given) == len(classes) and all(map(is_number, classes)):
        return {name: words for name, (_, words) in zip(classes, given, strict=True)}
    result = {
        words[0] if label is None else known.get(key(label), label): words for label, words in given
    }
    if len({key(name) for name in result}) < len(given):
        raise DataError("--labels names a label twice. Give each once, with | between synonyms.")
    if len({words[0] for words in result.values()}) < len(result):
        raise DataError("--labels gives two labels one word. To merge them, change the file.")
    if missing := [name for own, name in known.items() if own not in map(key, result)]:
        raise DataError(
            f"--labels leaves out {listing([*map(repr, missing)])}. Name every label, as in "
            f"--labels '{example_wording(classes)}'."
        )
    return result


def example_wording(classes: Sequence[str]) -> str:
    return ",".join(f"{name}=WORD" for name in classes[:4]) + ",…" * (len(classes) > 4)


class Matcher:
    """Finds a label's class: by its value, or else by one of its words; later ones win."""

    def __init__(self, classes: Sequence[str], *words: Sequence[Sequence[str]]) -> None:
        self._exact = {name: number for number, name in enumerate(classes)}
        self._by_key: dict[str, int | None] = {}
        for names in (*words, [[name] for name in classes]):
            owners = collections.defaultdict(set)
            for number, own in enumerate(names):
                for name in own:
                    owners[key(name)].add(number)
            self._by_key |= {k: min(n) if len(n) == 1 else None for k, n in owners.items()}

    def __call__(self, label: str) -> int | None:
        if label not in self._exact and (number := self._by_key.get(key(label))) is not None:
            self._exact[label] = number
        return self._exact.get(label)
