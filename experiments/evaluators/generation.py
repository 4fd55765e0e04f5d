"""Evaluates a cell whose answers are generated. Methods differ only in the first token."""

import dataclasses
import functools
import string
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

import gpt
from data.prompting import answers
from data.prompting.prompts import Prompter
from data.schema.dataset import Example
from data.schema.task import Task
from data.schema.task_parts import Generation
from experiments.cells.cell import Cell, Settings
from experiments.evaluators.outcome import Items, Outcome, cut_note
from experiments.files import digest
from experiments.methods.builtin import METHODS_VERSION
from experiments.methods.method import FirstToken, Recipe
from experiments.prompts.glm_window import answer_ids, as_text, window_for
from experiments.results.stored_keys import keyed_fields
from experiments.scoring.scorer import PROMPTS_AT_ONCE
from experiments.scoring.store import Store
from gpt.inference import beams, generation
from gpt.text.layouts import Context
from gpt.text.prompts import Text

# What GLM-130B's LAMBADA code bans by id, besides ASCII punctuation.
_BANNED_IDS = (20068, 146010, 146337)
_BANNED_FIRST_IDS = (46010, 146337)

Candidates = list[list[int]]
"""The beams' tokens, best first; or those of the one greedy answer."""


@dataclass(frozen=True)
class _Choice:
    """A method's first-token rule, bound to the probes of one group of items."""

    name: str
    rule: FirstToken
    probes: tuple[Context, ...]


def generate_answers(
    cell: Cell, recipes: Sequence[Recipe], settings: Settings, lm: gpt.LanguageModel, store: Store
) -> Outcome:
    prompter, task = Prompter(cell.dataset, cell.format), cell.dataset.task
    rules, published = task.generation or Generation(), task.has_published_rules
    generator = _Generator(lm, store, cell.layout, rules)
    window = window_for(prompter, lm, cell.layout, generator.encode)
    items = Items(cell, window, settings.overflow)
    records = list(items.records())
    outcome = items.outcome(records)
    methods = {recipe.name: recipe.first_token for recipe in recipes if recipe.first_token}
    grades: dict[str, list[dict[str, float]]] = {name: [] for name in methods}
    ending = "" if cell.layout == "infill" else prompter.ending  # a blank has it already
    cut_probes = set()
    for shots, places in items.groups().items():
        choices = []
        for name, rule in methods.items():
            texts = rule.probes(settings.probes or (), rules)
            fitted = {text: window.truncate_input(prompter.probe(text), shots) for text in texts}
            cut_probes |= {text for text, fit in fitted.items() if fit.cut}
            choices.append(_Choice(name, rule, tuple(fitted[text].encoded for text in texts)))
        contexts = [items.fitted[place].encoded for place in places]
        for place, by_method in zip(places, generator.answers(contexts, choices), strict=True):
            record = records[place]
            accepted = _accepted(lm, task, cell.dataset.test[record["index"]])
            record.update(first_token={}, credit={})
            for name, candidates in by_method.items():
                written = [as_text(lm, tokens) for tokens in candidates]
                answer = answers.extract(written, rules, published)
                answer = answers.before_ending(answer, ending)
                answer = _respelt(lm, answer) if rules.extract == "first-word" else answer
                grades[name].append(grade := answers.grade(answer, accepted, rules, published))
                record["predictions"][name], record["credit"][name] = answer, grade["accuracy"]
                record["first_token"][name] = next(iter(candidates[0]), None)
                if "f1" in grade:
                    record.setdefault("f1", {})[name] = grade["f1"]
    for name, own in grades.items():
        outcome.metrics[name] = {metric: fmean(each[metric] for each in own) for metric in own[0]}
    outcome.notes += cut_note(len(cut_probes)) + answers.pattern_notes(rules) * (not published)
    return outcome


def _accepted(lm: gpt.LanguageModel, task: Task, example: Example) -> Sequence[str]:
    """GLM-130B's code compares with the targets as its tokenizer would write them."""
    if task.glm:
        return [as_text(lm, ids) for ids in answer_ids(lm, example)]
    texts = example.accepted or (str(example.answer),)
    is_first_word = task.generation and task.generation.extract == "first-word"
    return [_respelt(lm, text) for text in texts] if is_first_word else texts


def _respelt(lm: gpt.LanguageModel, text: str) -> str:
    return lm.decode(lm.tokenizer.encode(text)).strip() if lm.has_tokenizer else text


def search_rules(lm: gpt.LanguageModel, rules: Generation) -> beams.Search:
    """Under the first-word rule, an answer holds no bare punctuation and begins with none."""
    assert rules.beams is not None
    search = beams.Search(
        beams=rules.beams.count,
        max_tokens=rules.max_tokens,
        **rules.beams.model_dump(exclude={"count"}),
    )
    if rules.extract != "first-word":
        return search
    marks = [lm.tokenizer.encode(mark) for mark in string.punctuation]
    spaced = [lm.tokenizer.encode(f" {mark}") for mark in string.punctuation]
    banned, starts = [mark[0] for mark in marks if len(mark) == 1], [*filter(None, marks + spaced)]
    if lm.config.family == "glm-130b":
        banned += _BANNED_IDS
        starts += [(token,) for token in _BANNED_FIRST_IDS]
    return dataclasses.replace(search, banned=tuple(banned), banned_starts=tuple(starts))


class _Generator:
    """Stores each answer's tokens; vocabulary-sized vectors live for one chunk only."""

    def __init__(self, lm: gpt.LanguageModel, store: Store, attention: str, task: Generation):
        self._lm, self._store, self._attention, self._task = lm, store, attention, task

    def encode(self, prompt: gpt.Prompt, _: Sequence[Text]) -> tuple[Context, int]:
        context = self._lm.context(prompt, self._attention)
        return context, len(context.tokens) + self._task.max_tokens - 1

    def answers(
        self, contexts: Sequence[Context], choices: Sequence[_Choice]
    ) -> list[dict[str, Candidates]]:
        """For each context, each method's tokens."""
        names = {choice.name: self._digest(choice) for choice in choices}
        digests = (context.digest() for context in contexts)
        keys = {
            context: {name: digest(own, rule) for name, rule in names.items()}
            for context, own in zip(contexts, digests, strict=True)
        }
        open_choices = [
            choice
            for choice in choices
            if any(by_name[choice.name] not in self._store for by_name in keys.values())
        ]
        missing = [
            context
            for context, by_name in keys.items()
            if any(key not in self._store for key in by_name.values())
        ]
        if missing:
            self._generate(missing, open_choices, keys)
        return [{name: self._store[key] for name, key in keys[c].items()} for c in contexts]

    def _digest(self, choice: _Choice) -> str:
        probes = [probe.digest() for probe in choice.probes]
        banned = beams.never_written(self._lm.config) if self._task.beams else ()
        return digest(choice.name, probes, keyed_fields(self._task), METHODS_VERSION, *banned)

    def _generate(
        self,
        contexts: Sequence[Context],
        choices: Sequence[_Choice],
        keys: dict[Context, dict[str, str]],
    ) -> None:
        probes = list(dict.fromkeys(probe for choice in choices for probe in choice.probes))
        scored = self._lm.next_logprobs(probes) if probes else np.zeros((0, 0))

        def finished(tokens: Sequence[int]) -> bool:
            has_ended = tokens[-1] in self._lm.config.end_tokens
            return has_ended or answers.is_complete(as_text(self._lm, tokens), self._task)

        def choose(choice: _Choice, logprobs: np.ndarray) -> np.ndarray:
            own = scored[[probes.index(probe) for probe in choice.probes]]
            return choice.rule.choose(logprobs, own, self._task)

        rules = [functools.partial(choose, choice) for choice in choices]
        greedy = generation.Decoding(self._task.max_tokens, finished, rules)

        def keep(start: int, number: int, made: Sequence[Any]) -> None:
            """`made` is a search's beams, or each rule's one answer."""
            by_rule = [[beam.tokens for beam in made]] if self._task.beams else [[m] for m in made]
            for choice, candidates in zip(choices, by_rule, strict=True):
                self._store.add(keys[contexts[start + number]][choice.name], candidates)

        for start in range(0, len(contexts), PROMPTS_AT_ONCE):
            chunk, done = contexts[start : start + PROMPTS_AT_ONCE], functools.partial(keep, start)
            with self._store.writing():
                if self._task.beams:
                    beams.search(self._lm.engine, chunk, search_rules(self._lm, self._task), done)
                else:
                    generation.generate(self._lm.engine, chunk, greedy, done)
