"""`--dry-run`: the exact prompt, its label tokens and the work ahead. No weights are loaded."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import gpt
from data.prompting.prompts import Prompter
from experiments.cells.cell import Cell, Settings
from experiments.cells.grid import PathLike
from experiments.evaluators.outcome import Items
from experiments.prompts.glm_window import as_text, window_for
from experiments.prompts.label_words import LabelWords
from experiments.results.cell_result import shots_text
from experiments.results.series import grouped
from experiments.running import runner
from experiments.table import Table, Value, spelt_out
from gpt.text.layouts import Tokens
from gpt.text.prompts import Text
from gpt.text.tokenizer import common_length

_RULE = "-" * 60


class _Size(NamedTuple):
    whole: int
    own: int
    """The tokens that it does not share with the prompt before it."""


def preview(models: Sequence[PathLike], cells: Sequence[Cell], settings: Settings) -> str:
    """Each setting's first seed stands for the others. One prompt is shown for each task."""
    parts: dict[tuple[str, str], str] = {}
    rows: list[list[Value]] = []
    notes = []
    for model in models:
        lm = runner.open_model(model, settings)
        alike = grouped(cells, lambda c: (c.dataset, c.format, c.attention, len(c.demo_indices)))
        for same in sorted(alike.values(), key=lambda same: -len(same[0].demo_indices)):
            cell, task = runner.on_model(same[0], lm), same[0].dataset.task
            row: list[Value] = [os.fspath(model), task.name, len(cell.demo_indices), len(same)]
            row.append(sum(len(each.test_indices) for each in same))
            if task.documents:
                rows.append([*row, None, None])
                notes.append(f"{task.name} holds {cell.dataset.bytes:,} bytes of documents.")
                continue
            prompter = Prompter(cell.dataset, cell.format)
            words = LabelWords(prompter, lm, cell.layout)
            items = _measured(cell, settings, lm, prompter, words)
            totals = map(sum, zip(*(fit.encoded for fit in items.fitted), strict=True))
            rows.append([*row, *(len(same) * total for total in totals)])
            found = items.outcome(()).notes
            found += words.warnings()
            notes += [f"{task.name}: {note}" for note in found]
            if (key := (os.fspath(model), task.group or task.name)) not in parts:
                parts[key] = _shown(items, cell, lm, words)
    notes += [
        "Tokens are counted on each first seed. Calibration adds some 25 prompts a cell, and what "
        "is stored is not scored again. Nothing was scored or written."
    ]
    columns = ["model", "task", "shots", "cells", "prompts", "tokens", "to compute"]
    work = Table("The work ahead", columns, rows, list(dict.fromkeys(notes)))
    return "\n".join([*parts.values(), work.text()]).rstrip()


def _measured(
    cell: Cell, settings: Settings, lm: gpt.LanguageModel, prompter: Prompter, words: LabelWords
) -> Items[_Size]:
    task = cell.dataset.task
    previous: Tokens = ()

    def encode(prompt: gpt.Prompt, options: Sequence[Text]) -> tuple[_Size, int]:
        nonlocal previous
        if task.generation:
            tokens, answers = lm.context(prompt, cell.layout).tokens, [task.generation.max_tokens]
        else:
            requests = lm.requests(prompt, words.answers or options, cell.layout)
            tokens, answers = requests[0].context.tokens, [len(r.answer) for r in requests]
        shared = common_length(previous, tokens) if cell.layout in ("causal", "block") else 0
        previous, whole = tokens, len(tokens) + sum(answers) - len(answers)
        return _Size(whole, whole - shared), len(tokens) + max(answers) - 1

    return Items(cell, window_for(prompter, lm, cell.layout, encode), settings.overflow)


def _shown(items: Items[_Size], cell: Cell, lm: gpt.LanguageModel, words: LabelWords) -> str:
    first, task = items.fitted[0], cell.dataset.task
    prompt = items.window.prompt(first.item, first.shots)
    title = f"The first prompt of {task.name}, {shots_text(len(first.shots))}, seed {cell.seed}:"
    text = "\n".join([title, _RULE, spelt_out(str(prompt), keep="\n\t"), _RULE, ""])
    if not task.classes:
        return text
    rows: list[list[Value]] = [
        [
            *(task.classes[owner], repr(word)),
            " ".join(repr(as_text(lm, [id])) for id in ids),
            " ".join(map(str, ids)),
        ]
        for owner, word, ids in zip(words.owners, words.answers, words.tokens, strict=True)
    ]
    note = "Each word is scored whole, so a word of more tokens starts at a disadvantage."
    notes = [note] * (len(set(map(len, words.tokens))) > 1)
    return (
        f"{text}\n{Table('Label tokens', ['label', 'word', 'tokens', 'ids'], rows, notes).text()}"
    )
