"""Extracts the answer from generated text, and grades it."""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from data.files.text import UNSPACED
from data.schema.task_parts import Generation
from data.values import is_number

FIRST_CLAUSE = r"[^\.\?\!\;\n]+"
"""BIG-bench's pattern for a task that gives neither a pattern nor a stop string."""

_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_DASH = re.compile("[\N{HYPHEN}-\N{HORIZONTAL BAR}\N{MINUS SIGN}]")
_NUMBER_PUNCTUATION = re.compile(
    r"""
      (?<=\d) [.:/-] (?=\d)              # 7.5, 3:30, 1/2, 1-2
    | (?<=\d) , (?=\d) (?!\d{3}(?!\d))   # 7,5, but not the comma of 1,000
    | (?<!\w) - (?=[$¢-¥₠-₿]?\.?\d)      # -7, but not the hyphen of F-16
    | (?<![A-Za-z\d.]) \. (?=\d)         # .5
    """,
    re.VERBOSE,
)
_JOINED_BEFORE = re.compile(r"(?:[A-Za-z\d.\-\N{MINUS SIGN}]|\d[,/:])\Z")
_JOINED_AFTER = re.compile(r"[A-Za-z\d]|[.,/:]\d")
_ESCAPE_OR_SET = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_BRACKET = re.compile(r"\(|\)(?P<quantifier>[?*+{])?")
_CAPTURING_BRACKET = re.compile(r"\((?:\?P<\w+>|(?!\?))")


def extract(texts: Sequence[str], rules: Generation, published: bool = False) -> str:
    """Extracts the answer from `texts`: one generated text, or the beams with the best first.

    With `published`, BIG-bench's rules apply, under which the answer includes the stop string.
    """
    texts = [cut_at_stops(text, rules) for text in texts]
    if rules.extract == "first-word":
        return _first_word(texts)
    text = texts[0].strip().partition("\n")[0] if rules.extract == "first-line" else texts[0]
    text = text.lstrip(" ")
    while not published and rules.stop and text.startswith(rules.stop):
        text = text.removeprefix(rules.stop)
    if _has_stopped(text, rules):
        text = text[: text.index(rules.stop) + len(rules.stop)]
    if rules.pattern and published:
        text = next(iter(re.findall(rules.pattern, text)), "")
    elif rules.pattern:  # the stop string is still there, so a pattern can anchor on it
        match = re.search(rules.pattern, text)
        text = match[_answer_group(match)] if match else ""
    return (text if published else text.removesuffix(rules.stop)).strip()


def cut_at_stops(text: str, rules: Generation) -> str:
    for stop in rules.until:
        text = text.partition(stop)[0]
    return text


def gold_answer(gold: str, rules: Generation) -> str:
    """Applies the pattern to a gold text as to an output, so that `… #### 7` becomes `7`.

    The text stays whole unless the pattern finds exactly one answer in it, which is no part of a
    longer word or number, and is itself a number or follows a cue. Otherwise `\\d+` would make
    `-5` equal to `5`, and `yes|no` would make `not yes` equal to `yes`.
    """
    gold = gold.removesuffix(rules.stop)
    if not rules.pattern or rules.extract == "first-word":
        return gold
    text, found = gold.strip() + rules.stop, set()
    for match in re.finditer(rules.pattern, text):
        start, end = match.span(_answer_group(match))
        if answer := text[start:end].removesuffix(rules.stop).strip():
            is_part = _JOINED_BEFORE.search(text[:start]) or _JOINED_AFTER.match(text, end)
            is_marked = match.span() != (start, end) or text[:start].rstrip().endswith(("#", ":"))
            found.add(answer if (is_marked or is_number(answer)) and not is_part else gold)
    return found.pop() if len(found) == 1 else gold


def why_unmatchable(accepted: Sequence[str], rules: Generation) -> str | None:
    """The cause and the remedy, if a model that wrote a gold text exactly would score nothing."""
    text = accepted[0].strip().removesuffix(rules.stop) + rules.stop
    if rules.pattern and not re.search(rules.pattern, text):
        return _why_unmatched_by_pattern(accepted[0].strip(), rules)
    answer = extract([text], rules)
    if any(grade(answer, accepted, rules).values()) or answer == gold_answer(text, rules):
        return None
    return (
        f"From that text, tare would extract {answer[:60]!r}. Under generation, correct pattern "
        "or stop, or for answers of several lines set `extract: all`"
    )


def _why_unmatched_by_pattern(gold: str, rules: Generation) -> str | None:
    """A pattern need not match a gold text that its group matches, as `is (\\d+)` and `7` show."""
    if has_optional_group(rules.pattern):
        return (
            "The pattern's group is optional or repeated, so the answer is the whole match. If the "
            "group is the answer, make it occur exactly once"
        )
    group, _ = _capturing_group(rules.pattern)
    # A looser match, an alternative to the group or a lookaround in it may still give the gold.
    outside = rules.pattern.replace(group, "")
    if not group or rules.match != "exact" or "|" in outside or re.search(r"\(\?<?[=!]", group):
        return None
    if re.fullmatch(group, gold.removesuffix(rules.stop), re.compile(rules.pattern).flags):
        return None
    return "Neither the pattern nor its group matches that text. Give one that finds its answer"


def has_optional_group(pattern: str) -> bool:
    return _capturing_group(pattern)[1]


@functools.cache
def _capturing_group(pattern: str) -> tuple[str, bool]:
    """The group's source, and whether a quantifier follows it or a group around it."""
    outline = _ESCAPE_OR_SET.sub(lambda match: "x" * len(match[0]), pattern)
    opening = _CAPTURING_BRACKET.search(outline)
    if opening is None or not re.compile(pattern).groups:
        return "", False
    depth, closings = 0, []
    for bracket in _BRACKET.finditer(outline, opening.end()):
        if bracket[0] == "(":
            depth += 1
        elif depth:
            depth -= 1
        else:
            closings.append(bracket)
    end = closings[0].start() + 1 if closings else opening.start()
    return pattern[opening.start() : end], any(closing["quantifier"] for closing in closings)


def _answer_group(match: re.Match[str]) -> int:
    """A group that need not occur exactly once, as in `\\d+(\\.\\d+)?`, is not the answer."""
    return int(match.lastindex is not None and not has_optional_group(match.re.pattern))


def before_ending(answer: str, ending: str) -> str:
    """Removes the template's `ending` from an answer, even if generation stopped inside it."""
    if not ending.strip():
        return answer
    answer, found, _ = answer.partition(ending.rstrip())
    starts = (ending[:size] for size in range(0 if found else len(ending), 0, -1))
    return answer.removesuffix(next(filter(answer.endswith, starts), "")).strip()


def is_complete(text: str, rules: Generation) -> bool:
    """Whether no further token could change the answer."""
    has_line = rules.extract == "first-line" and "\n" in text.lstrip()
    if has_line or cut_at_stops(text, rules) != text:
        return True
    text = text.lstrip(" ")
    clause = re.search(FIRST_CLAUSE, text) if rules.pattern == FIRST_CLAUSE else None
    return _has_stopped(text, rules) or (clause is not None and clause.end() < len(text))


def grade(
    answer: str, accepted: Sequence[str], rules: Generation, published: bool = False
) -> dict[str, float]:
    """Returns `accuracy`, and `f1` for normalised matches, against the closest accepted answer.

    With `published`, the match `normalised` also drops the punctuation inside numbers.
    """
    if not published:
        accepted = [gold_answer(gold, rules) for gold in accepted]
    if rules.match == "rouge-l":
        return {"accuracy": max(_rouge_l(answer, gold) for gold in accepted)}
    if rules.match in ("exact", "caseless"):
        fold = str.lower if rules.match == "caseless" else str
        return {"accuracy": float(any(fold(answer) == fold(gold.strip()) for gold in accepted))}
    normalised = _normalised_words if published else _words_and_numbers
    words = _squad_words if rules.match == "squad" else normalised
    predicted, golds = words(answer), [words(gold) for gold in accepted]
    shared = [(Counter(predicted) & Counter(gold)).total() for gold in golds]
    scores = [_f_measure(count, predicted, gold) for count, gold in zip(shared, golds, strict=True)]
    return {"accuracy": float(predicted in golds), "f1": max(scores)}


def _has_stopped(text: str, rules: Generation) -> bool:
    """As in BIG-bench, text that begins with the stop string is not cut."""
    return bool(rules.stop) and text.find(rules.stop) > 0


def _first_word(texts: Sequence[str]) -> str:
    """GLM-130B's rule for LAMBADA: use the best beam whose second word is punctuation."""
    beams = [text.strip().split(" ") for text in texts]
    closed = (words for words in beams if len(words) > 1 and words[1] in string.punctuation)
    return next(closed, beams[0])[0]


def _squad_words(text: str) -> list[str]:
    bare = "".join(c for c in text.lower() if c not in string.punctuation)
    return _ARTICLES.sub(" ", bare).split()


def _normalised_words(text: str) -> list[str]:
    """Like SQuAD's, but it drops all Unicode punctuation and splits Chinese into characters."""
    folded = unicodedata.normalize("NFKC", text)
    bare = "".join(c for c in folded if not unicodedata.category(c).startswith("P"))
    return _squad_words(" ".join(_WORD.findall(bare)))


def _words_and_numbers(text: str) -> list[str]:
    """Like `_normalised_words`, but numbers keep their signs, decimal points and separators."""
    folded = unicodedata.normalize("NFKC", text)
    # Spelt out as letters, these marks survive the removal of punctuation.
    spelt = _NUMBER_PUNCTUATION.sub(lambda mark: f"mark{ord(mark[0])}x", _DASH.sub("-", folded))
    return _normalised_words(spelt)


def _f_measure(shared: int, predicted: Sequence[str], gold: Sequence[str]) -> float:
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0


def _rouge_l(answer: str, gold: str) -> float:
    """The F-measure of the longest common subsequence of ASCII words."""
    predicted, reference = (re.findall(r"[a-z0-9]+", text.lower()) for text in (answer, gold))
    lengths = [0] * (len(reference) + 1)
    for word in predicted:
        above = lengths.copy()
        for index, other in enumerate(reference):
            longest = max(above[index + 1], lengths[index])
            lengths[index + 1] = above[index] + 1 if word == other else longest
    return _f_measure(lengths[-1], predicted, reference)
