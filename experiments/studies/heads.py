"""`tare study heads`: which attention heads cause majority-label and recency bias.

Gradients rank the heads on some shots, and knock-outs test the ranking on others. Each knock-out
is a layout, so its cells are stored, resumed and paired like any others.
"""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from experiments.errors import RunError
from experiments.evaluate.job import Job
from experiments.evaluate.scoring.scorer import Scorer
from experiments.files import digest, write_atomically
from experiments.results.grouping import grouped
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.studies import head_ranking, head_report, patterns
from experiments.studies.common import check_insides
from experiments.studies.head_report import BIASES, Heads, prompt_key
from experiments.studies.study import Study, StudyPlan
from gpt.text.knock_outs import without_heads
from gpt.text.layouts import CAUSAL

_TOP_HEADS, _SINGLE_HEADS, _RANDOM_DRAWS = 5, 3, 3
_log = logging.getLogger("tare")


def plan(spec: Spec, cells: list[Cell]) -> StudyPlan:
    check_insides("heads", spec)
    if len(spec.model) > 1:
        raise RunError("Each model has heads of its own, so run the study heads once for each.")
    for cell in cells:
        if cell.attention not in (None, CAUSAL):
            raise RunError("The study heads makes its own layouts. Leave out --attention.")
        task, shots = cell.dataset.task, len(cell.demo_indices)
        if len(task.classes or ()) != 2 or not 2 <= shots <= patterns.MOST_SHOTS:
            raise RunError(
                f"The study heads needs a task with two classes, and 2 to {patterns.MOST_SHOTS} "
                f"shots, not {task.name} with {shots}. Change --task or --shots."
            )
    whole = [dataclasses.replace(cell, attention=CAUSAL) for cell in cells]
    if spec.dry_run:
        _log.info("A dry run ranks no heads, so it leaves out the cells of each knock-out.")
    search = None if spec.dry_run else partial(_search, whole)
    return StudyPlan(whole, partial(_cells_for, [CAUSAL.name]), search=search)


def _search(whole: Sequence[Cell], spec: Spec, scorer: Scorer, folder: Path) -> StudyPlan:
    cells, facts, graded = list(whole), {}, {CAUSAL.name}
    for key, same in grouped(whole, lambda c: _key_of(Job(c, spec, scorer.backend))).items():
        _log.info("Ranking the heads on %s.", same[0].dataset.task.name)
        found = head_ranking.gradients(same[0], spec, scorer)
        # Knocking out a head takes about its gradient off a bias, whichever sign that has.
        ranks = {bias: _ranked(np.sign(found[bias][0]) * found[bias][1]) for bias in BIASES}
        groups = _groups(ranks, spec.heads)
        singles = {f"{b} no. {n + 1}": [ranks[b][n]] for b in BIASES for n in range(_SINGLE_HEADS)}
        knock_outs: dict[str, Heads] = {}
        for role, heads in (groups | singles).items():
            if role in groups or heads not in knock_outs.values():
                knock_outs[role], layout = heads, without_heads(heads)
                cells += [dataclasses.replace(cell, attention=layout) for cell in same]
        graded |= {without_heads(heads).name for heads in groups.values()}
        facts[digest(key, groups)] = {
            "prompt": key,
            "gradients": {name: each.round(6).tolist() for name, (_, each) in found.items()},
            "knock_outs": knock_outs,
            "file": _write_layouts(folder, same[0], scorer.backend.model.name, groups),
        }
    return StudyPlan(cells, partial(_cells_for, graded), facts=facts)


def _key_of(job: Job) -> str:
    return prompt_key(job.options() | {"model_digest": job.model.digest})


def _ranked(values: np.ndarray) -> Heads:
    """Returns each head's layer and number, from the largest value down."""
    order = np.argsort(-values.ravel(), kind="stable")
    return [divmod(place, values.shape[1]) for place in order.tolist()]


def _groups(ranks: dict[str, Heads], wanted: int | None) -> dict[str, Heads]:
    """The top heads of each bias, and several draws of as many from the other heads."""
    every = sorted(ranks[BIASES[0]])
    count = wanted or min(_TOP_HEADS, len(every) // 3)
    if not 0 < 3 * count <= len(every):
        raise RunError(f"--heads may be at most a third of the model's {len(every)} heads.")
    top = {f"top {bias}": ranks[bias][:count] for bias in BIASES}
    others = [head for head in every if not any(head in heads for heads in top.values())]
    draws = (np.random.RandomState(n).permutation(len(others)) for n in range(_RANDOM_DRAWS))
    return top | {f"random {n}": [others[i] for i in d[:count]] for n, d in enumerate(draws, 1)}


def _write_layouts(folder: Path, cell: Cell, model: str, groups: dict[str, Heads]) -> str:
    task, shots = cell.dataset.task.name, len(cell.demo_indices)
    about = f"The top (layer, head) pairs for each bias of {model!r} on {task!r}, {shots}-shot."
    lines = [f"{bias} = gpt.without_heads({groups[f'top {bias}']})" for bias in BIASES]
    name = f"knock-outs/{digest(about, lines)[:8]}.py"
    write_atomically(folder / name, "\n".join([f"# {about}", "import gpt", "", *lines, ""]))
    return name


def _cells_for(graded: Collection[str], cells: Sequence[Cell]) -> list[Cell]:
    """Single heads only check the gradient, so their accuracy is not measured."""
    usual = [cell for cell in cells if str(cell.attention) in graded]
    return [*usual, *head_ranking.pattern_cells(cells)]


STUDY = Study(
    defaults={"task": "sst2", "shots": 3, "seeds": range(8), "limit": 24, "rotate": True},
    options=("heads",),
    plan=plan,
    section=head_report.section,
    targets=head_report.targets,
)
