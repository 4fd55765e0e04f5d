"""Chooses --limit, the number of items that each seed gets."""

from collections.abc import Callable, Sequence
from statistics import fmean

from calib.stopping import FEWEST_SEEDS, items_a_seed
from experiments.backends import Backend
from experiments.commands import runner
from experiments.commands.preview import count_tokens
from experiments.evaluate.evaluators import EVALUATORS
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.evaluate.methods.recommending import methods_for
from experiments.evaluate.prompts.label_words import LabelWords
from experiments.results.cell_result import CellResult
from experiments.results.grouping import grouped
from experiments.results.scores import score_frame
from experiments.results.targets import accuracies_and_gains, standing_of
from experiments.spec.cell import Cell
from experiments.spec.options import Spec

_COUNTED_ITEMS = _WITH_ONE_PROMPT = 32
_ITEMS_FOR_EACH_CLASS = 4
_TOKENS_OF_BOOKKEEPING = 20
"""Planning and storing a cell take about as long as this many tokens of a small model."""


def choose_limit(
    cells: Sequence[Cell],
    methods: Sequence[Method],
    spec: Spec,
    backend: Backend,
    earlier: Sequence[int] = (),
    pilot: Callable[[Cell], list[CellResult]] = lambda cell: [],
) -> int:
    """Returns how many items each seed gets, in all the cells of one task or group.

    One of the folder's `earlier` choices is kept if it suits the methods, so that the folder's runs
    can be paired. Otherwise the choice is the cheapest for the cell with the most shots, and
    `pilot` runs that cell's first seeds to check it. It never exceeds the cells' own limit.
    """
    cell = max(cells, key=lambda cell: (not cell.has_one_prompt, len(cell.demo_indices)))
    task, most = cell.dataset.task, max(len(cell.test_indices) for cell in cells)
    given = methods_for(Job(cells[0], spec, backend), methods)
    suited = [method for method in given if not method.why_unsuited(task)]
    if fewest := max(method.fewest_items for method in suited):
        fewest = max(fewest, _ITEMS_FOR_EACH_CLASS * len(task.classes or ()))
    for limit in earlier:
        if min(fewest, most) <= limit <= most:
            return limit
    if cell.has_one_prompt:  # then the limit says only how often to look
        return min(max(fewest, _WITH_ONE_PROMPT), most)
    cost = _seed_cost(Job(cell.at(0, min(_COUNTED_ITEMS, most)), spec, backend), suited)
    limit = min(items_a_seed(cost, fewest), most)
    results = [] if task.group else pilot(cell.at(0, limit))
    if len({result.info["seed"] for result in results}) < FEWEST_SEEDS:
        return limit
    targets = accuracies_and_gains(score_frame(results))
    standings = [standing_of(target, FEWEST_SEEDS)._replace(items=limit) for target in targets]
    return min(items_a_seed(cost, fewest, standings), most)


def first_seeds(cells: Sequence[Cell], methods: Sequence[Method], spec: Spec) -> list[Cell]:
    """For a dry run, the cells that any precision takes, with the limit that costs suggest."""
    backend, found = runner.open_model(spec.model[0], spec), []
    for same in grouped(cells, lambda cell: cell.family).values():
        chosen = None if spec.limit else choose_limit(same, methods, spec, backend)
        for cell in same:
            seeds = range(1 if cell.has_one_prompt else FEWEST_SEEDS)
            found += [cell.at(seed, chosen or cell.limit) for seed in seeds]
    return found


def _seed_cost(job: Job, methods: Sequence[Method]) -> float:
    """The tokens of the shots and of the methods' own prompts, over those of one item."""
    first, *others = (each.unshared for each in count_tokens(job, LabelWords(job)).tokenised)
    item = max(fmean(others or [first]), 1)
    prompts = {prompt.key for prompt in EVALUATORS[job.task.kind].plan(job, methods).to_score}
    # Options are scored after the probes item by item, so that is no cost of a seed.
    of_methods = 0 if job.task.options else max(len(prompts) - len(job.cell.test_indices), 0)
    return (max(first - item, 0) + _TOKENS_OF_BOOKKEEPING) / item + of_methods
