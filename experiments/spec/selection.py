"""The values of --select, which say how shots are chosen, and the search for the nearest shots."""

import dataclasses
import functools
import inspect
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from data.files.text import UNSPACED
from data.schema.dataset import Dataset
from data.values import folded
from experiments.errors import RunError
from gpt.text.user_code import located, read_from_file

Similarity = Callable[[Sequence[str], Sequence[str]], ArrayLike]
"""Maps the items' inputs and the candidates' to similarities [items, candidates]."""
SelectorLike = str | Similarity

_ITEMS_AT_ONCE = 256
# Scripts that have no spaces between words, each with the lengths of the n-grams that suit it.
_UNSPACED_SCRIPTS = {
    # Han and kana, in which a word has one or two characters.
    re.compile(f"[{UNSPACED}\u3005\uff66-\uff9f]+"): (1, 2),
    # Thai, Lao, Tibetan, Burmese and Khmer, in which a character is a single sound.
    re.compile("[\u0e00-\u109f\u1780-\u17ff]+"): (2, 3, 4),
}


@dataclass(frozen=True)
class Selector:
    """A way to choose shots. With a `similarity`, each item gets shots of its own."""

    name: str
    similarity: Similarity | None = None
    users_source: str = ""
    """The text of a user's function."""

    @property
    def is_users(self) -> bool:
        return self.name not in _BUILT_IN


def lexical_similarity(items: Sequence[str], candidates: Sequence[str]) -> np.ndarray:
    """The cosine of TF-IDF vectors of character n-grams, whose lengths suit each script."""
    if not any(map(_ngrams, candidates)):
        return np.zeros((len(items), len(candidates)))
    vectoriser, vectors = _lexical_index(tuple(candidates))
    return np.asarray((vectoriser.transform(items) @ vectors.T).toarray())


@functools.lru_cache(1)
def _lexical_index(candidates: tuple[str, ...]) -> tuple[Any, Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to load

    vectoriser = TfidfVectorizer(analyzer=_ngrams, sublinear_tf=True, dtype=np.float32)
    return vectoriser, vectoriser.fit_transform(candidates)


def _ngrams(text: str) -> list[str]:
    """Elsewhere than in unspaced scripts, these are 3- to 5-grams of each word between spaces."""
    pieces = []
    for script, lengths in _UNSPACED_SCRIPTS.items():
        pieces += [(run, lengths) for run in script.findall(text)]
        text = script.sub(" ", text)
    pieces += [(f" {word} ", (3, 4, 5)) for word in text.lower().split()]
    return [
        piece[start : start + length]
        for piece, lengths in pieces
        for length in lengths
        for start in range(len(piece) - length + 1)
    ]


RANDOM, BALANCED = Selector("random"), Selector("balanced")
NEAREST = Selector("nearest", lexical_similarity)
NEAREST_STATES = Selector("nearest-states", lexical_similarity)
"""A run puts the model's own similarity in its place. A dry run, which has no weights, does not."""
_BUILT_IN = {each.name: each for each in (RANDOM, BALANCED, NEAREST, NEAREST_STATES)}


def as_selectors(given: Sequence[SelectorLike]) -> list[Selector]:
    by_name: dict[str, Selector] = {}
    for selector in map(_as_selector, given):
        if by_name.setdefault(selector.name, selector) != selector:
            raise RunError(f"Two values of --select are called {selector.name}. Rename one.")
    return list(by_name.values())


def _as_selector(given: SelectorLike) -> Selector:
    if callable(given):
        name = getattr(given, "__name__", "function")
        return _users_selector(f"function {name}" if name in _BUILT_IN else name, given)
    if given in _BUILT_IN:
        return _BUILT_IN[given]
    path, _, name = str(given).rpartition(":")
    if path.endswith(".py") and callable(found := read_from_file(path, name, "--select")):
        return _users_selector(given, found)
    raise RunError(
        f"Unknown --select {given!r}; choose from {', '.join(_BUILT_IN)} or FILE.py:FUNCTION."
    )


def _users_selector(name: str, function: Similarity) -> Selector:
    """No two of these are equal, so a run never gets the shots that were cached for another."""
    return Selector(name, functools.partial(_call_users, function), _source(function))


def _call_users(function: Similarity, items: Sequence[str], rows: Sequence[str]) -> np.ndarray:
    try:
        return np.asarray(function(items, rows))
    except Exception as error:
        raise RunError(
            f"{located('selector', function, error)}. It is called with two lists of texts, and "
            "must return similarities [items, candidates]."
        ) from error


def _source(function: Similarity) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # it was typed at a prompt, or is no plain function
        return ""


def drawing(dataset: Dataset, selector: Selector) -> Dataset:
    """The data set whose task draws shots as `selector` asks."""
    rule = dataset.task.shots_from
    if selector is BALANCED and not dataset.task.classes:
        raise RunError(f"{dataset.task.name} has no classes, which --select balanced needs.")
    if selector is BALANCED or (selector is RANDOM and rule == "balanced"):
        task = dataset.task.model_copy(update={"shots_from": selector.name})
        return dataclasses.replace(dataset, task=task)
    return dataset


@functools.lru_cache(4)  # seeds differ in nothing that it depends on
def nearest_shots(
    selector: Selector,
    items: tuple[str, ...],
    candidates: tuple[str, ...],
    count: int,
    classes: tuple[int | str, ...] | None,
) -> list[list[int]]:
    """Returns each item's `count` most similar candidates, the nearest last (Liu et al. 2022).

    A candidate with the item's own text is never chosen. Given the candidates' `classes`, the
    nearest one of every class comes before the second nearest of any. An item that shares no
    n-gram with any candidate gets random ones, which its text seeds.
    """
    numbers: dict[str, int] = {}
    text_numbers = np.array([numbers.setdefault(folded(text), len(numbers)) for text in candidates])
    class_numbers = np.unique(classes or [0] * len(candidates), return_inverse=True)[1]
    chosen = []
    for item, similarities in zip(items, _similarities(selector, items, candidates), strict=True):
        ranked = np.argsort(-similarities, kind="stable")
        ranked = ranked[text_numbers[ranked] != numbers.get(folded(item), -1)]
        if len(ranked) < count:
            raise RunError(
                f"--select {selector.name} has only {len(ranked)} training rows that differ from "
                f"the item {item!r:.60}. Lower --shots."
            )
        if selector.similarity is lexical_similarity and not similarities[ranked].any():
            seed = zlib.crc32(item.encode(errors="surrogatepass"))
            ranked = np.random.RandomState(seed).permutation(ranked)
        places = np.argsort(_occurrences(class_numbers[ranked]), kind="stable")[:count]
        chosen.append(ranked[np.sort(places)[::-1]].tolist())
    return chosen


def _occurrences(values: np.ndarray) -> np.ndarray:
    """For each value, how often it has occurred before."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), int)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


def _similarities(
    selector: Selector, items: Sequence[str], candidates: Sequence[str]
) -> Iterator[np.ndarray]:
    assert selector.similarity is not None
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        some = list(items[start : start + _ITEMS_AT_ONCE])
        found = np.asarray(selector.similarity(some, list(candidates)))
        shape = len(some), len(candidates)
        if found.shape != shape or found.dtype.kind not in "biuf" or not np.isfinite(found).all():
            raise RunError(
                f"--select {selector.name} must return finite numbers of shape {shape}, which is "
                f"[items, candidates]. It returned {found.dtype} of shape {found.shape}."
            )
        yield from found.astype(np.float64)
