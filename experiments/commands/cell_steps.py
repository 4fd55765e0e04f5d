"""The life of a cell, from its rows to its result.

A cell is one model evaluated on one task, with one prompt format, one attention layout, and the
shots that one seed draws. It arrives here as `Work`: the cell, any result that an earlier run left,
and the calibration methods that it still lacks. Four steps each turn one value into the next:

1. Plan (`prompts/`). Write each test item as a prompt that fits the context window, add the prompts
   that the calibration methods need, and tokenise them all. The model computes nothing yet.
2. Score (`scoring/`). Look each prompt up in the run folder's score store. The back end computes
   those that are missing, and they are stored as they arrive.
3. Calibrate (`methods/`). Give the scores to each method, which returns new ones. This is cheap, so
   a method can be added to a finished run without running the model.
4. Record (`evaluators/`). Compare the predictions with the true answers, and make a record for each
   item and metrics for each method. The runner then writes them to the run folder.

What a step does depends on the kind of task, so an `Evaluator` provides the four functions.
`evaluators/classification.py` is the usual one.
"""

import collections
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from experiments.backends import VocabularyBackend
from experiments.evaluate.evaluators import EVALUATORS
from experiments.evaluate.evaluators.evaluator import Plan
from experiments.evaluate.prompts.spool import PreparedPrompt
from experiments.evaluate.scoring.attention_shares import attention_shares
from experiments.evaluate.scoring.scorer import Scorer
from experiments.results.cell_result import CellResult
from experiments.spec.cell import CHANNEL
from experiments.store.keys import name_of
from experiments.store.resuming import Work
from gpt.devices import dividing, hosts

_POOLED_PROMPTS = 256  # for each data shard
_MOST_POOLED_CELLS = 1024

Finished = tuple[CellResult, float]
"""A cell's result, with the seconds that the model spent on it."""


class _Planned(NamedTuple):
    work: Work
    plan: Plan | None
    """None if the run folder has all that was asked for."""
    unscored: Sequence[PreparedPrompt] = ()


def evaluate(works: Iterable[Work], scorer: Scorer) -> Iterator[Finished]:
    """Yields each cell's result, in order."""
    return (_on_several_hosts if hosts.are_several() else _in_pools)(works, scorer)


def _in_pools(works: Iterable[Work], scorer: Scorer) -> Iterator[Finished]:
    planned = (_plan(work, scorer) for work in works)
    while pool := _next_pool(planned, scorer):
        yield from _finish_together(pool, scorer)


def _on_several_hosts(works: Iterable[Work], scorer: Scorer) -> Iterator[Finished]:
    """A host takes its own cells through all four steps, if there are enough to go round."""
    count = scorer.backend.parallel_hosts
    enough = _POOLED_PROMPTS * scorer.backend.data_shards // count

    def finish(share: list[tuple[int, Work]]) -> Iterator[tuple[int, Finished]]:
        numbers = (number for number, _ in share)
        pool = collections.deque(_plan(work, scorer) for _, work in share)
        return zip(numbers, _finish_together(pool, scorer, count), strict=True)

    for shares in dividing.rounds(enumerate(works), lambda pair: _weight(pair[1]), count, enough):
        by_number = dict(sorted(itertools.chain(*shares)))
        _check_same_cells(by_number.values())
        if len(shares) == 1:
            yield from _in_pools(by_number.values(), scorer)
            continue
        for number, (result, seconds) in sorted(scorer.divide(finish, shares)):
            # Another host may know the model or the task's files by other paths.
            yield result.with_info(result.info | by_number[number].header), seconds


def _weight(work: Work) -> float:
    """About how many prompts a cell has left. All hosts take part in a cell of documents."""
    if work.is_finished:
        return 0
    return math.inf if work.job.task.documents else len(work.job.cell.test_indices)


def _check_same_cells(works: Collection[Work]) -> None:
    """Hosts may know the model by different paths, so its name is left out."""
    facts = [
        [name_of({**header, "model": ""}), header["fingerprint"], [m.name for m in methods]]
        for _, header, methods, _ in works
    ]
    tasks = dict.fromkeys(work.job.cell.family for work in works)
    hosts.check_same(f"data or flags for {', '.join(tasks)}", facts)


def _plan(work: Work, scorer: Scorer) -> _Planned:
    if work.is_finished:
        return _Planned(work, None)
    unsuited = _unsuited(work)
    methods = [method for method in work.methods if method.name not in unsuited]
    plan = EVALUATORS[work.job.task.kind].plan(work.job, methods)
    task, unscored = work.job.task, scorer.missing(plan.to_score)
    if task.documents or (unscored and (not task.classes or work.job.cell.scoring == CHANNEL)):
        scorer.check_exact()
    return _Planned(work, plan, unscored)


def _unsuited(work: Work) -> dict[str, str]:
    """The methods that cannot apply to this task and model, each with the reason."""
    has_vocabulary = isinstance(work.job.backend, VocabularyBackend)
    reasons = {m.name: m.why_unsuited(work.job.task, has_vocabulary) for m in work.methods}
    return {name: reason for name, reason in reasons.items() if reason}


def _finish(planned: _Planned, scorer: Scorer, seconds: float) -> Finished:
    work, plan, _ = planned
    result, before = work.earlier, scorer.backend.seconds
    if plan is not None:
        outcome = EVALUATORS[work.job.task.kind].carry_out(plan, scorer)
        outcome.not_applicable = _unsuited(work) | outcome.not_applicable
        result = work.result(outcome, seconds + scorer.backend.seconds - before)
    assert result is not None
    if shares := attention_shares(work.job, scorer.store):
        result = result.with_info(result.info | {"last_token_attention": shares})
    return result, seconds + scorer.backend.seconds - before


def _next_pool(planned: Iterator[_Planned], scorer: Scorer) -> collections.deque[_Planned]:
    """Takes enough cells to fill the rows of every data shard, however small each cell is."""
    pool, prompt_count = collections.deque[_Planned](), 0
    for cell in planned:
        pool.append(cell)
        prompt_count += len(cell.unscored)
        # A stored cell need not wait, and asking for `data_shards` would load the weights.
        if not prompt_count:
            break
        wanted = _POOLED_PROMPTS * scorer.backend.data_shards
        if prompt_count >= wanted or len(pool) == _MOST_POOLED_CELLS:
            break
    return pool


def _finish_together(
    pool: collections.deque[_Planned], scorer: Scorer, pools: int = 1
) -> Iterator[Finished]:
    """Frees each cell's prompts as it goes. Hosts that score `pools` at once share the time."""
    for seconds in _score_together(pool, scorer):
        yield _finish(pool.popleft(), scorer, seconds / pools)


def _score_together(pool: Sequence[_Planned], scorer: Scorer) -> list[float]:
    """Fills the store for all the cells. Returns each one's share of the time, by its tokens."""
    before = scorer.backend.seconds
    scorer.compute(prompt for cell in pool for prompt in cell.unscored)
    # A prompt that several cells have is computed once, and counts for the first.
    first_cell = {prompt.key: cell for cell in reversed(pool) for prompt in cell.unscored}
    tokens = [
        sum(prompt.token_count for prompt in cell.unscored if first_cell[prompt.key] is cell)
        for cell in pool
    ]
    seconds_per_token = (scorer.backend.seconds - before) / max(sum(tokens), 1)
    return [count * seconds_per_token for count in tokens]
