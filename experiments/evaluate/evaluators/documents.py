"""Evaluates a cell of whole texts: bits per byte, and perplexity per word.

A document may be larger than memory, so it is tokenised while it is scored, not in advance.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence

from data.loaders import documents
from experiments.backends import Backend
from experiments.errors import RunError
from experiments.evaluate.evaluators.evaluator import Evaluator, Outcome, Plan
from experiments.evaluate.prompts.glm_fitting import prefers_ids
from experiments.evaluate.prompts.spool import Spool
from experiments.evaluate.scoring.scorer import Scorer
from experiments.results.cell_result import document_totals
from experiments.results.entry import CellFacts, ItemRecord
from experiments.results.grouping import grouped
from gpt.devices import dividing
from gpt.text.documents import batches, stream_tokens
from gpt.text.requests import Request

_CHARACTERS_A_ROUND = 1 << 17  # for each data shard


def score(plan: Plan, scorer: Scorer) -> list[ItemRecord]:
    """Several hosts divide the documents, or the windows of a very long one."""
    cell, backend, count = plan.job.cell, scorer.backend, scorer.backend.parallel_hosts
    texts = documents.read(cell.dataset, cell.test_indices, cell.limit)
    enough = _CHARACTERS_A_ROUND * backend.data_shards // count
    records = {
        record["index"]: record
        for shares in dividing.rounds(texts, lambda text: text.length, count, enough)
        for record in scorer.divide(functools.partial(_scored, plan, scorer), shares)
    }
    return [records[row] for row in cell.test_indices]


def _scored(plan: Plan, scorer: Scorer, texts: Sequence[documents.Unparsed]) -> list[ItemRecord]:
    """Sums the log-probabilities of each document's windows."""
    windows, records = plan.job.windows, dict[int, ItemRecord]()
    assert windows is not None
    totals = {text.row: 0.0 for text in texts}

    def requests() -> Iterator[tuple[int, Request]]:
        for row, _, parse in texts:
            document, token_count = parse(), 0
            for request in windows.requests(_tokens(document, scorer.backend)):
                token_count += len(request.answer)
                yield row, request
            records[row] = ItemRecord(
                index=row,
                answer=None,
                logprobs=None,
                predictions={},
                shots_kept=0,
                subset=document.subset or None,
                tokens=token_count,
                bytes=document.bytes,
                words=document.words,
            )

    for rows, batch in batches(requests(), scorer.backend.data_shards):
        spool = Spool()
        scores = scorer.scores([spool.add([request]) for request in batch])
        for row, (logprob,) in zip(rows, scores, strict=True):
            totals[row] += logprob
    return [records[row] | {"logprobs": [total]} for row, total in totals.items()]


def _tokens(document: documents.Document, backend: Backend) -> Iterable[int]:
    if document.ids is None or not prefers_ids(backend):
        return stream_tokens(backend.tokenizer, document.pieces)
    for _ in document.pieces:  # reading them counts the document's bytes and words
        pass
    return document.ids


def record(plan: Plan, records: list[ItemRecord]) -> Outcome:
    dataset, task = plan.job.dataset, plan.job.task
    assert task.documents is not None
    scored = [record for record in records if record["tokens"]]
    if not scored:
        raise RunError(f"The drawn documents of {task.name} are empty. Raise --limit.")
    by_subset = grouped(scored, lambda record: record["subset"] or "")
    subsets = {
        name: document_totals(members) | {"size": len(members), "bytes": _bytes(members)}
        for name, members in sorted(by_subset.items())
        if name
    }
    facts = CellFacts(labels=None, demo_answers=[], bytes=_bytes(scored), subsets=subsets)
    outcome = Outcome(records, facts, {"none": document_totals(scored)})
    weights = task.documents.weights
    if present := {name: weight for name, weight in weights.items() if name in subsets}:
        weighted = sum(weight * subsets[name]["bits_per_byte"] for name, weight in present.items())
        outcome.metrics["none"]["weighted_bits_per_byte"] = weighted / sum(present.values())
        facts["weighted_subsets"] = [len(present), len(weights)]
    if facts["bytes"] < dataset.bytes and len(dataset.test) == 1:
        outcome.shortfall = f"{facts['bytes']:,} of {dataset.bytes:,} bytes"
    if empty := len(records) - len(scored):
        outcome.notes.append(f"Documents with no token are left out, with their bytes: {empty}.")
    if plan.job.windows and plan.job.windows.recounts:
        outcome.notes.append(
            "As in GLM-130B's code, unidirectional scores every window whole, so tokens count "
            "several times. To count each once, drop it and pass --attention causal."
        )
    return outcome


def _bytes(records: Iterable[ItemRecord]) -> int:
    return sum(record["bytes"] for record in records)


EVALUATOR = Evaluator(plan=Plan, score=score, record=record)
