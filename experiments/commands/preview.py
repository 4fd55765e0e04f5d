"""`--dry-run`: the exact prompt, its label tokens, its mask and the work ahead, without weights."""

from collections.abc import Sequence
from typing import NamedTuple

from experiments.backends.backend import ServedBackend
from experiments.backends.endpoint import check_supported
from experiments.cells.cell import Cell
from experiments.cells.grid import PathLike
from experiments.cells.job import Job
from experiments.cells.settings import Settings
from experiments.commands.mask_picture import mask_picture
from experiments.prompts.contexts import contexts_with_roles, tokenise
from experiments.prompts.glm_fitting import as_text
from experiments.prompts.items import ItemPrompts
from experiments.prompts.label_words import LabelWords
from experiments.results.cell_result import shots_text
from experiments.results.series import grouped
from experiments.running import runner
from experiments.table import Table, Value, spelt_out
from gpt.text.contexts import Arranged, arrange, shared_length
from gpt.text.prompts import Prompt, Text

_RULE = "-" * 60
_REQUESTS_NOTE = (
    "A prompt takes at least one request. How many more depends on the server and the scores, and "
    "each request sends the whole prompt. No completion was requested."
)


class _TokenCounts(NamedTuple):
    total: int
    unshared: int
    """The tokens that a prompt does not share with the one before it."""
    most_requests: int
    most_sent: int
    """The tokens in those requests. Both are 0 unless the model is on a server."""


def preview(models: Sequence[PathLike], cells: Sequence[Cell], settings: Settings) -> str:
    """Shows one prompt of each task. The first seed's token counts stand for the other seeds'."""
    first_prompts: dict[tuple[str, str], str] = {}
    masks: dict[tuple[str, str], str] = {}
    rows: list[list[Value]] = []
    notes = []
    counted = ["tokens", "to compute"]
    if settings.endpoint:
        counted += ["most requests", "most tokens sent"]
    by_setting = grouped(
        cells,
        lambda c: (c.dataset, c.format, c.attention, len(c.demo_indices), len(c.test_indices)),
    )
    for model in models:
        backend = runner.open_model(model, settings)
        for seeds in sorted(by_setting.values(), key=lambda seeds: -len(seeds[0].demo_indices)):
            job = Job(seeds[0], settings, backend)
            name = f"{job.task.name}, {job.layout}" if job.cell.attention else job.task.name
            row: list[Value] = [job.model.name, name, len(job.cell.demo_indices)]
            row += [len(seeds), sum(len(cell.test_indices) for cell in seeds)]
            if job.task.documents:
                rows.append([*row, *[None] * len(counted)])
                notes.append(f"{job.task.name} holds {job.dataset.bytes:,} bytes of documents.")
                if settings.endpoint:
                    notes.append("Documents take a request a window, or without echo one a token.")
                continue
            words = LabelWords(job)
            items = _count_tokens(job, words)
            totals = list(map(sum, zip(*items.tokenised, strict=True)))[: len(counted)]
            rows.append([*row, *(len(seeds) * total for total in totals)])
            notes += [f"{job.task.name}: {note}" for note in items.notes() + words.warnings()]
            if (key := (job.model.name, job.task.group or job.task.name)) not in first_prompts:
                first_prompts[key] = _first_prompt(items, words)
            is_unusual = job.cell.attention or not job.layout.is_causal
            if is_unusual and (key := (job.model.name, job.layout.name)) not in masks:
                heading = f"The mask of {job.layout} on the first prompt of {job.task.name}"
                masks[key] = mask_picture(heading, contexts_with_roles(job, 1)[0])
    notes.append(
        "Tokens are counted on the first seed. Calibration adds about 25 prompts to each cell, and "
        "stored prompts are not scored again. Nothing was scored or written."
    )
    if settings.endpoint:
        notes.append(_REQUESTS_NOTE)
    columns = ["model", "task", "shots", "cells", "prompts", *counted]
    work = Table("The work ahead", columns, rows, list(dict.fromkeys(notes)))
    return "\n".join([*first_prompts.values(), *masks.values(), work.text()]).rstrip()


def _count_tokens(job: Job, words: LabelWords) -> ItemPrompts[_TokenCounts]:
    previous: Arranged | None = None

    def count(prompt: Prompt, options: Sequence[Text]) -> tuple[_TokenCounts, int]:
        nonlocal previous
        answers = words.answers or options
        context, lengths = tokenise(job, prompt, answers)
        sequence = arrange(context)
        shared = shared_length(previous, sequence) if previous else 0
        previous, total = sequence, len(sequence) + sum(lengths) - len(lengths)
        longest, requests = len(sequence) + max(lengths) - 1, _most_requests(job, prompt, answers)
        return _TokenCounts(total, total - shared, requests, requests * (longest + 1)), longest

    return ItemPrompts(job, count)


def _most_requests(job: Job, prompt: Prompt, answers: Sequence[Text]) -> int:
    if not isinstance(backend := job.backend, ServedBackend):
        return 0
    if rules := job.task.generation:
        check_supported(beams=rules.beams is not None)
        return rules.max_tokens
    return backend.most_requests([r.answer for r in backend.prepare(prompt, answers, job.layout)])


def _first_prompt(items: ItemPrompts[_TokenCounts], words: LabelWords) -> str:
    first, job = items.fitted[0], items.job
    prompt = spelt_out(str(items.fitter.prompt(first.item, first.shots)), keep="\n\t")
    setting = f"{job.task.name}, {shots_text(len(first.shots))}, seed {job.cell.seed}"
    text = "\n".join([f"The first prompt of {setting}:", _RULE, prompt, _RULE, ""])
    if not job.task.classes:
        return text
    rows: list[list[Value]] = []
    for number, word, ids in zip(words.classes, words.answers, words.tokens, strict=True):
        pieces = " ".join(repr(as_text(job.backend, [token])) for token in ids)
        rows.append([job.task.classes[number], repr(word), pieces, " ".join(map(str, ids))])
    notes = []
    if len(set(map(len, words.tokens))) > 1:
        notes = ["Each word is scored whole, so a word of more tokens starts at a disadvantage."]
    table = Table("Label tokens", ["label", "word", "tokens", "ids"], rows, notes)
    return f"{text}\n{table.text()}"
