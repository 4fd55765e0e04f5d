"""Tells apart answers of which one is the start of another, such as `good` and `good for nothing`.

The shorter is always at least as likely, unless every answer is scored together with its end.
"""

import itertools
from collections.abc import Sequence

from experiments.evaluate.job import Job
from experiments.evaluate.prompts.conversations import single_turn
from gpt.text.contexts import Tokens
from gpt.text.prompts import Text
from gpt.text.tokenizer import Tokenizer


def answer_tokens(job: Job, answers: Sequence[Text]) -> list[Tokens]:
    """Tokenises answers as they would follow the first test item."""
    text = job.prompter.query(job.prompter.input(job.dataset.test[0].fields))
    query = single_turn(job, text) if job.chat_template else text
    return [request.answer for request in job.backend.prepare(query, answers, job.layout)]


def nested_pairs(tokens: Sequence[Tokens]) -> list[tuple[int, int]]:
    """The indices (short, long) of answers where the short one's tokens begin the long one's."""
    return [
        (short, long)
        for (short, start), (long, whole) in itertools.permutations(enumerate(tokens), 2)
        if whole[: len(start)] == start and (whole != start or short < long)
    ]


def with_ends(job: Job, answers: Sequence[str]) -> list[Text]:
    """Adds to each answer what ends one: a blank's end token, or what follows a shot's answer."""
    if job.layout.has_blank:
        end_of_piece = job.model.end_tokens[:2][-1]
        return [(*tokens, end_of_piece) for tokens in answer_tokens(job, answers)]
    prompter = job.prompter
    if job.chat_template:
        following = job.chat_template.after_answer + "A"
    else:
        following = prompter.ending + prompter.format.separator + prompter.query("A")
    end = _first_token(job.backend.tokenizer, following)
    return [answer + end for answer in answers]


def _first_token(tokenizer: Tokenizer, text: str) -> str:
    """The text of the first token after a word. GPT-2 splits "\\n\\n" if more text follows it."""
    word, whole = tokenizer.encode("a"), tokenizer.encode("a" + text)
    for length in range(1, len(text)):
        tokens = tokenizer.encode("a" + text[:length])
        if text[:length].strip(" ") and tokens != word and tokens == whole[: len(tokens)]:
            return text[:length]
    return text


def options_to_score(job: Job, options: Sequence[str]) -> Sequence[Text]:
    """An item's options as they follow the prompt."""
    spaced = [job.spaced(option) for option in options]
    return with_ends(job, spaced) if options_need_ends(job, options) else spaced


def options_need_ends(job: Job, options: Sequence[str]) -> bool:
    """A benchmark's options are scored as it publishes them, and means per token do not nest."""
    if job.task.has_published_rules or job.task.glm or job.task.length_normalised:
        return False
    distinct = sorted(set(map(job.spaced, options)))
    may_nest = any(long.startswith(short) for short, long in itertools.pairwise(distinct))
    return may_nest and bool(nested_pairs(answer_tokens(job, distinct)))
