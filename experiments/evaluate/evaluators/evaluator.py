"""What a kind of task must provide. `commands/cell_steps.py` takes a cell through its steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.evaluate.prompts.items import ItemPrompts
from experiments.evaluate.prompts.spool import PreparedPrompt
from experiments.evaluate.scoring.scorer import Scorer
from experiments.results.entry import CellFacts, ItemRecord, Metrics


@dataclass(frozen=True)
class Plan:
    """The result of step 1. Each kind of task extends it with what its later steps need."""

    job: Job
    methods: Sequence[Method]
    to_score: Sequence[PreparedPrompt] = ()
    """The prompts that are known in advance, which may be scored together with other cells'."""


@dataclass
class Outcome:
    """The result of step 4: a record for each item, and the cell's entries for `results.json`."""

    records: Iterable[ItemRecord]
    facts: CellFacts
    metrics: Metrics = field(default_factory=dict)
    not_applicable: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    shortfall: str = ""
    """Says so if only a part of an item was evaluated."""


P = TypeVar("P", bound=Plan)


@dataclass(frozen=True, kw_only=True)
class Evaluator(Generic[P]):
    """Each step takes the plan and the previous step's result."""

    plan: Callable[[Job, Sequence[Method]], P]
    score: Callable[[P, Scorer], Any]
    calibrate: Callable[[P, Any], Any] = lambda plan, scores: scores
    record: Callable[[P, Any], Outcome]
    version: int = 1
    """Raise it with a fix that changes this kind's results. Reruns then redo every method."""

    def carry_out(self, plan: P, scorer: Scorer) -> Outcome:
        """Takes a plan through steps 2 to 4."""
        return self.record(plan, self.calibrate(plan, self.score(plan, scorer)))


def blank_records(items: ItemPrompts[Any]) -> Iterator[ItemRecord]:
    """Each item's record, without scores and predictions."""
    cell = items.job.cell
    for row, fit in zip(cell.test_indices, items.fitted, strict=True):
        record = ItemRecord(
            index=row,
            answer=fit.item.answer,
            logprobs=None,
            predictions={},
            shots_kept=len(fit.shots),
        )
        if fit.cut:
            record["tokens_cut" if cell.dataset.task.glm else "characters_cut"] = fit.cut
        shown = items.job.shot_rows_for(row)
        if cell.has_own_shots or shown != cell.demo_indices:
            record["demo_indices"] = list(shown)
        if not cell.has_own_shots and (spares := [n for n in shown if n not in cell.demo_indices]):
            record["spare_shot"] = spares[0]
        yield record


def start_outcome(items: ItemPrompts[Any], records: Iterable[ItemRecord]) -> Outcome:
    """An outcome with the facts and notes about the prompts, and no metrics yet."""
    first = items.fitted[0]
    facts = CellFacts(
        labels=items.job.prompter.labels or None,
        demo_answers=[shot.answer for shot in items.shots],
        first_prompt=str(items.fitter.prompt(first.item, first.shots)),
        mean_shots_kept=sum(len(fit.shots) for fit in items.fitted) / len(items.fitted),
        items_with_dropped_shots=items.dropped_count,
    )
    if harness := items.job.task.harness:
        facts["harness_metrics"] = harness.metrics
    return Outcome(records, facts, notes=items.notes())
