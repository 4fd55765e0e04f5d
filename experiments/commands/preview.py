"""`--dry-run`: the exact prompt, its label tokens, its mask and the work ahead, without weights."""

from collections.abc import Sequence
from typing import NamedTuple

from experiments.commands import runner
from experiments.commands.mask_picture import mask_picture
from experiments.commands.request_counts import request_counts
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.evaluate.prompts.contexts import contexts_with_roles, tokenise
from experiments.evaluate.prompts.glm_fitting import as_text
from experiments.evaluate.prompts.items import ItemPrompts
from experiments.evaluate.prompts.label_words import LabelWords
from experiments.reporting.table import Table, Value, spelt_out
from experiments.results.grouping import grouped
from experiments.results.titles import is_unusual, shortened, shots_text
from experiments.spec.cell import DIRECT, Cell
from experiments.spec.options import Spec
from experiments.spec.selection import NEAREST_STATES
from gpt.text.contexts import Arranged, arrange, shared_length
from gpt.text.prompts import Prompt, Text

_RULE = "-" * 60


class _TokenCounts(NamedTuple):
    total: int
    unshared: int
    """The tokens that a prompt does not share with the one before it."""


def preview(spec: Spec, cells: Sequence[Cell], methods: Sequence[Method]) -> str:
    """Shows one prompt of each task. The first seed's token counts stand for the other seeds'."""
    first_prompts: dict[tuple[str, ...], str] = {}
    masks: dict[tuple[str, ...], str] = {}
    rows: list[list[Value]] = []
    notes, requests = [], []
    by_setting = grouped(
        cells,
        lambda c: (
            *(c.dataset, c.format, c.attention, c.selector, c.scoring, *c.axes.values()),
            *(len(c.demo_indices), len(c.test_indices)),
        ),
    )
    for model in spec.model:
        backend = runner.open_model(model, spec)
        if spec.endpoint:
            requests += ["", request_counts(backend, cells, methods, spec).text().rstrip()]
        for seeds in sorted(by_setting.values(), key=lambda seeds: -len(seeds[0].demo_indices)):
            job = Job(seeds[0], spec, backend)
            ways = _ways(job.cell, cells)
            name = ", ".join([job.task.name, *ways, *[str(job.layout)] * bool(job.cell.attention)])
            row: list[Value] = [job.model.name, name, len(job.cell.demo_indices)]
            row += [len(seeds), sum(len(cell.test_indices) for cell in seeds)]
            if job.task.documents:
                rows.append([*row, None, None])
                notes.append(f"{job.task.name} holds {job.dataset.bytes:,} bytes of documents.")
                continue
            words = LabelWords(job)
            items = count_tokens(job, words)
            totals = map(sum, zip(*items.tokenised, strict=True))
            rows.append([*row, *(len(seeds) * total for total in totals)])
            notes += [f"{job.task.name}: {note}" for note in items.notes()]
            if (
                key := (job.model.name, job.task.group or job.task.name, *ways)
            ) not in first_prompts:
                first_prompts[key] = _first_prompt(items, words)
            is_unusual = job.cell.attention or not job.layout.is_causal
            if is_unusual and (key := (job.model.name, job.layout.name)) not in masks:
                heading = f"The mask of {job.layout} on the first prompt of {job.task.name}"
                masks[key] = mask_picture(heading, contexts_with_roles(job, 1)[0])
    if any(cell.selector is NEAREST_STATES for cell in cells):
        notes.append(
            "A dry run loads no weights, so for nearest-states it uses lexical neighbours."
        )
    notes.append(
        "Tokens are counted on the first seed. Calibration adds about 25 prompts to each cell, and "
        "hidden and recommended add the labelled rows. Options that differ by item are scored once "
        "more for pmi, and once for each probe. Stored prompts are not scored again. Nothing was "
        "scored or written."
    )
    if spec.adds_seeds:
        notes.append("These are the first seeds. The run adds more until it is precise enough.")
    columns = ["model", "task", "shots", "cells", "prompts", "tokens", "to compute"]
    work = Table("The work ahead", columns, rows, list(dict.fromkeys(notes)))
    return "\n".join([*first_prompts.values(), *masks.values(), work.text().rstrip(), *requests])


def _ways(cell: Cell, every: Sequence[Cell]) -> list[str]:
    """Names what is unusual about the way in which a cell is prompted."""
    named: dict[str, str | None] = {"select": cell.select, "scoring": cell.scoring}
    if any(other.verbalizer != cell.verbalizer for other in every):
        named["verbalizer"] = cell.verbalizer
    names = [shortened(name) for key, name in named.items() if name and is_unusual(named, key)]
    return names + [f"{key} {cell.axes[key]}" for key in cell.axes if is_unusual(cell.axes, key)]


def count_tokens(job: Job, words: LabelWords) -> ItemPrompts[_TokenCounts]:
    previous: Arranged | None = None
    answers = words.answers if job.cell.scoring == DIRECT else None

    def count(prompt: Prompt, options: Sequence[Text]) -> tuple[_TokenCounts, int]:
        nonlocal previous
        context, lengths = tokenise(job, prompt, options or answers or ())
        sequence = arrange(context)
        shared = shared_length(previous, sequence) if previous else 0
        previous, total = sequence, len(sequence) + sum(lengths) - len(lengths)
        return _TokenCounts(total, total - shared), len(sequence) + max(lengths) - 1

    def summed(by_class: Sequence[_TokenCounts]) -> _TokenCounts:
        return _TokenCounts(*map(sum, zip(*by_class, strict=True)))

    return ItemPrompts(job, count, summed, in_order=True)


def _first_prompt(items: ItemPrompts[_TokenCounts], words: LabelWords) -> str:
    first, job = items.fitted[0], items.job
    prompt = spelt_out(str(items.fitter.prompt(first.item, first.shots)), keep="\n\t")
    setting = f"{job.task.name}, {shots_text(len(first.shots))}, seed {job.cell.seed}"
    text = "\n".join([f"The first prompt of {setting}:", _RULE, prompt, _RULE, ""])
    if not job.task.classes or job.cell.scoring != DIRECT:
        return text
    rows: list[list[Value]] = []
    spaced = map(job.spaced, words.words)
    for number, word, ids in zip(words.classes, spaced, words.tokens, strict=True):
        pieces = " ".join(repr(as_text(job.backend, [token])) for token in ids)
        rows.append([job.task.classes[number], repr(word), pieces, " ".join(map(str, ids))])
    notes = []
    if len(set(map(len, words.tokens))) > 1:
        notes = ["Each word is scored whole, so a word of more tokens starts at a disadvantage."]
    table = Table("Label tokens", ["label", "word", "tokens", "ids"], rows, notes)
    return f"{text}\n{table.text()}"
