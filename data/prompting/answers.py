"""Free answers: which part of the generated text is the answer, and what it earns."""

import collections
import re
import string
import unicodedata
from collections.abc import Sequence

from data.files.text import UNSPACED
from data.schema.task_parts import Generation

FIRST_CLAUSE = r"[^\.\?\!\;\n]+"
"""BIG-bench's pattern for a task that gives neither a pattern nor a stop string."""

_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_DASH = re.compile("[\N{HYPHEN}-\N{HORIZONTAL BAR}\N{MINUS SIGN}]")
_MARK_OF_A_NUMBER = re.compile(
    r"""
      (?<=\d) [.:/-] (?=\d)              # 7.5, 3:30, 1/2, 1-2
    | (?<=\d) , (?=\d) (?!\d{3}(?!\d))   # 7,5, but not the comma of 1,000
    | (?<!\w) - (?=[$¢-¥₠-₿]?\.?\d)      # -7, but not the hyphen of F-16
    | (?<![A-Za-z\d.]) \. (?=\d)         # .5
    """,
    re.VERBOSE,
)
_QUANTIFIED_GROUP = re.compile(r"(?<!\\)\((?!\?[^P])(?:[^()\\]|\\.)*\)[?*+{]")


def extract(texts: Sequence[str], rules: Generation, published: bool = False) -> str:
    """The answer within the generated `texts`, which are the beams, best first, or just one.

    Under a `published` benchmark's rules, which are BIG-bench's, the stop string is part of it.
    """
    if rules.extract == "first-word":
        return _first_word(texts)
    text = texts[0].strip().partition("\n")[0] if rules.extract == "first-line" else texts[0]
    text = text.lstrip(" ")
    while not published and rules.stop and text.startswith(rules.stop):
        text = text.removeprefix(rules.stop)
    if _has_stopped(text, rules):
        text = text[: text.index(rules.stop) + len(rules.stop)]
    if rules.pattern:  # it sees the stop string, so that it can be anchored there
        text = next(iter(re.findall(rules.pattern, text)), "")
    return (text if published else text.removesuffix(rules.stop)).strip()


def pattern_notes(rules: Generation) -> list[str]:
    """A group that is optional or repeated was probably not meant to be the answer."""
    note = (
        f"The answer is what the group of the pattern {rules.pattern} matches, and that group is "
        "optional or repeated. To take the whole match, start the group with (?: instead."
    )
    return [note] if _QUANTIFIED_GROUP.search(rules.pattern) else []


def before_ending(answer: str, ending: str) -> str:
    """Without the template's `ending`, or as much of it as there were tokens left to write."""
    if not ending.strip():
        return answer
    answer, found, _ = answer.partition(ending.rstrip())
    starts = (ending[:size] for size in range(0 if found else len(ending), 0, -1))
    return answer.removesuffix(next(filter(answer.endswith, starts), "")).strip()


def is_complete(text: str, rules: Generation) -> bool:
    """Whether no further token could change the answer."""
    if rules.extract == "first-line" and "\n" in text.lstrip():
        return True
    text = text.lstrip(" ")
    clause = re.search(FIRST_CLAUSE, text) if rules.pattern == FIRST_CLAUSE else None
    return _has_stopped(text, rules) or (clause is not None and clause.end() < len(text))


def grade(
    answer: str, accepted: Sequence[str], rules: Generation, published: bool = False
) -> dict[str, float]:
    """`accuracy` and, for the normalised matches, `f1`; each against its best accepted answer.

    Under a `published` benchmark's rules, `normalised` drops the punctuation of numbers too.
    """
    if not published:
        accepted = [gold.removesuffix(rules.stop) for gold in accepted]
    if rules.match == "rouge-l":
        return {"accuracy": max(_rouge_l(answer, gold) for gold in accepted)}
    if rules.match in ("exact", "caseless"):
        fold = str.lower if rules.match == "caseless" else str
        return {"accuracy": float(any(fold(answer) == fold(gold.strip()) for gold in accepted))}
    normalised = _normalised_words if published else _words_and_numbers
    words = _squad_words if rules.match == "squad" else normalised
    ours, golds = words(answer), [words(gold) for gold in accepted]
    shared = [(collections.Counter(ours) & collections.Counter(gold)).total() for gold in golds]
    scores = [_f_measure(count, ours, gold) for count, gold in zip(shared, golds, strict=True)]
    return {"accuracy": float(ours in golds), "f1": max(scores)}


def _has_stopped(text: str, rules: Generation) -> bool:
    """As in BIG-bench, text that begins with the stop string is not cut."""
    return bool(rules.stop) and text.find(rules.stop) > 0


def _first_word(texts: Sequence[str]) -> str:
    """Of the best beam whose second word is punctuation: GLM-130B's rule for LAMBADA."""
    beams = [text.strip().split(" ") for text in texts]
    closed = (words for words in beams if len(words) > 1 and words[1] in string.punctuation)
    return next(closed, beams[0])[0]


def _squad_words(text: str) -> list[str]:
    bare = "".join(c for c in text.lower() if c not in string.punctuation)
    return _ARTICLES.sub(" ", bare).split()


def _normalised_words(text: str) -> list[str]:
    """As for SQuAD, but without any script's punctuation, and a Chinese character is a word."""
    folded = unicodedata.normalize("NFKC", text)
    bare = "".join(c for c in folded if not unicodedata.category(c).startswith("P"))
    return _squad_words(" ".join(_WORD.findall(bare)))


def _words_and_numbers(text: str) -> list[str]:
    """As `_normalised_words`, but a number keeps its sign, its point and what parts its digits."""
    folded = unicodedata.normalize("NFKC", text)
    # Written as letters, those marks survive the removal of punctuation.
    spelt = _MARK_OF_A_NUMBER.sub(lambda mark: f"mark{ord(mark[0])}x", _DASH.sub("-", folded))
    return _normalised_words(spelt)


def _f_measure(shared: int, ours: Sequence[str], gold: Sequence[str]) -> float:
    return 2 * shared / (len(ours) + len(gold)) if shared else 0.0


def _rouge_l(answer: str, gold: str) -> float:
    """The F-measure of the longest common subsequence of ASCII words."""
    ours, theirs = (re.findall(r"[a-z0-9]+", text.lower()) for text in (answer, gold))
    lengths = [0] * (len(theirs) + 1)
    for word in ours:
        above = lengths.copy()
        for place, other in enumerate(theirs):
            longest = max(above[place + 1], lengths[place])
            lengths[place + 1] = above[place] + 1 if word == other else longest
    return _f_measure(lengths[-1], ours, theirs)
