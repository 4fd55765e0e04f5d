"""An arm is a model and a cell without its seed. Each arm gets as many seeds as it needs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from calib.stopping import FEWEST_SEEDS, Standing
from experiments.results.cell_result import CellResult
from experiments.results.targets import Target, standing_of
from experiments.spec.cell import Cell


@dataclass(eq=False)
class Arm:
    model: int
    """Its place in --model."""
    cell: Cell
    results: list[CellResult] = field(default_factory=list)
    ahead: list[CellResult] = field(default_factory=list)
    """The results of further seeds, which were scored early to fill the data shards."""
    standings: dict[Standing, str] = field(default_factory=dict)
    """The intervals that it has a part in, and what each estimates."""
    wanted: int = FEWEST_SEEDS
    """It goes on while it has fewer seeds than this, which is 0 once its intervals are done."""
    expected: int = FEWEST_SEEDS
    """The seeds that it will probably end with."""

    @property
    def seeds(self) -> int:
        return self.results[-1].info["seed"] + 1 if self.results else 0

    @property
    def scored_seeds(self) -> int:
        return self.ahead[-1].info["seed"] + 1 if self.ahead else self.seeds

    @property
    def seconds_left(self) -> float:
        """Going by the seeds whose scores were not stored already."""
        timed = [result.info for result in self.results if result.info["score_seconds"]]
        seconds, seeds = sum(info["score_seconds"] for info in timed), {i["seed"] for i in timed}
        return seconds / max(len(seeds), 1) * max(self.expected - self.seeds, 0)

    def why_stopped(self, precision: float) -> str | None:
        if any(each.seeds < each.seeds_needed(precision) for each in self.standings):
            return "budget"
        if any(each.half_width > precision for each in self.standings):
            return "test set"
        return "precision" if self.standings else None


def judge(arms: Sequence[Arm], targets: Iterable[Target], precision: float) -> None:
    """Gives each arm its intervals, and the seeds that they want of it."""
    owners = {result: arm for arm in arms for result in arm.results}
    for arm in arms:
        arm.standings, arm.wanted, arm.expected = {}, 0, 0
    for target in targets:
        involved = {owners[cell] for row in target.rows for cell in row.cells}
        standing = standing_of(target, min(arm.seeds for arm in involved), precision)
        seeds, needed = standing.seeds, standing.seeds_needed(precision)
        # Changing models is costly, so each runs ahead to where their comparison should end.
        spans_models = len({arm.model for arm in involved}) > 1
        ahead = min(math.ceil(1.1 * needed), 3 * seeds) if spans_models else seeds + 1
        for arm in involved:
            arm.standings[standing] = target.name
            if seeds < needed:
                arm.wanted, arm.expected = max(arm.wanted, ahead), max(arm.expected, needed)
    for arm in arms:
        if not arm.standings:
            arm.wanted = arm.expected = FEWEST_SEEDS
