"""Evaluates a cell of whole texts: bits per byte, and perplexity per word."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gpt
from data.loaders import documents
from data.schema.dataset import Dataset
from experiments.cells.cell import Cell, Settings
from experiments.errors import RunError
from experiments.evaluators.outcome import Outcome
from experiments.methods.method import Recipe
from experiments.prompts.glm_window import reads_ids
from experiments.results.cell_result import document_totals
from experiments.results.series import grouped
from experiments.scoring.scorer import Scorer
from experiments.scoring.store import Store
from gpt.text.documents import Windows, batches, stream_tokens, usual_windows
from gpt.text.requests import Request

Record = dict[str, Any]


def windows_of(cell: Cell, settings: Settings, lm: gpt.LanguageModel) -> Windows:
    task = cell.dataset.task
    assert task.documents is not None
    start = lm.tokenizer.start if lm.has_tokenizer else ()
    size = settings.window or (min(lm.config.window, task.glm.max_length) if task.glm else None)
    own = task.documents.stride
    windows = usual_windows(lm.config, cell.layout, start, size, settings.stride, own)
    if task.glm is None:
        return windows
    # GLM-130B's files name their stride, and it holds under every layout.
    stride = own if settings.stride is None and own <= windows.most_stride else windows.stride
    recounts = task.glm.recounts and cell.layout == "causal" and windows.is_glm
    return dataclasses.replace(windows, stride=stride, recounts=recounts)


def score_documents(
    cell: Cell, recipes: Sequence[Recipe], settings: Settings, lm: gpt.LanguageModel, store: Store
) -> Outcome:
    windows, dataset = windows_of(cell, settings, lm), cell.dataset
    by_row: dict[int, Record] = {}

    def requests() -> Iterator[tuple[Record, Request]]:
        for row, document in documents.read(dataset, cell.test_indices, cell.limit):
            record: Record = {"index": row, "answer": None, "logprobs": [0.0], "predictions": {}}
            record |= {"shots_kept": 0, "subset": document.subset or None, "tokens": 0}
            for request in windows.requests(_tokens(document, lm)):
                record["tokens"] += len(request.answer)
                yield record, request
            record.update(bytes=document.bytes, words=document.words)
            by_row[row] = record

    for owners, batch in batches(requests(), lm.engine.data_shards):
        scorer = Scorer(lm, store)
        scores = scorer.scores([scorer.keep([request]) for request in batch])
        for record, (logprob,) in zip(owners, scores, strict=True):
            record["logprobs"][0] += logprob
    records = [by_row[row] for row in cell.test_indices]
    outcome = _outcome(dataset, records)
    if windows.recounts:
        outcome.notes.append(
            "As in GLM-130B's code, unidirectional scores every window whole, so tokens count "
            "several times. To count each once, drop it and pass --attention causal."
        )
    return outcome


def _tokens(document: documents.Document, lm: gpt.LanguageModel) -> Iterable[int]:
    if document.ids is None or not reads_ids(lm):
        return stream_tokens(lm.tokenizer, document.pieces)
    for _ in document.pieces:  # which counts the bytes
        pass
    return document.ids


def _outcome(dataset: Dataset, records: list[Record]) -> Outcome:
    assert dataset.task.documents is not None
    scored = [record for record in records if record["tokens"]]
    if not scored:
        raise RunError(f"The drawn documents of {dataset.task.name} are empty. Raise --limit.")
    named = grouped((record for record in scored if record["subset"]), lambda r: r["subset"])
    subsets = {
        name: document_totals(own)
        | {"size": len(own), "bytes": sum(record["bytes"] for record in own)}
        for name, own in sorted(named.items())
    }
    size = sum(record["bytes"] for record in scored)
    facts: dict[str, Any] = {"labels": None, "demo_answers": [], "bytes": size, "subsets": subsets}
    outcome = Outcome(records, facts, {"none": document_totals(scored)})
    weights = dataset.task.documents.weights
    if present := {name: weight for name, weight in weights.items() if name in subsets}:
        weighted = sum(weight * subsets[name]["bits_per_byte"] for name, weight in present.items())
        outcome.metrics["none"]["weighted_bits_per_byte"] = weighted / sum(present.values())
        facts["weighted_subsets"] = [len(present), len(weights)]
    if size < dataset.bytes and len(dataset.test) == 1:
        outcome.shortfall = f"{size:,} of {dataset.bytes:,} bytes"
    if empty := len(records) - len(scored):
        outcome.notes.append(f"Documents with no token are left out, with their bytes: {empty}.")
    return outcome
