"""Takes the models in turn, and adds seeds to their arms until none wants more or time is up."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from calib.stopping import FEWEST_SEEDS, next_look
from data.values import counted
from experiments.commands import runner
from experiments.commands.precision.arms import Arm, judge
from experiments.commands.precision.limits import choose_limit
from experiments.commands.precision.status import Status, log_outcome
from experiments.evaluate.methods.method import Method
from experiments.results.cell_result import CellResult
from experiments.results.grouping import Frame, grouped
from experiments.results.scores import score_frame
from experiments.results.targets import Target
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.store.folder import RunFolder
from experiments.store.keys import name_of
from experiments.studies.study import StudyPlan
from gpt.devices import hosts

_PILOT_SHARE_OF_BUDGET = 0.25
_CELLS_A_SHARD, _ITEMS_A_SHARD = 2, 128
"""Either is enough to keep a data shard busy. Any more might go unused when the run stops."""
_log = logging.getLogger("tare")


@dataclass
class PrecisionRun:
    spec: Spec
    folder: RunFolder
    plan: StudyPlan
    """It has a cell for each arm of a model."""
    methods: Sequence[Method]
    targets: Callable[[Frame], Iterable[Target]]

    def __post_init__(self) -> None:
        self._precision = (self.spec.precision or 0) / 100
        self._recorder = runner.Recorder(self.spec, self.folder, self.plan.cells)
        self._arms = [Arm(n, cell) for n in range(len(self.spec.model)) for cell in self.plan.cells]
        self._has_limits = self.spec.limit is not None

    def run(self) -> list[CellResult]:
        """Returns each arm's results, the last of which says why it stopped."""
        end = time.monotonic() + (self.spec.budget or math.inf)
        status = Status(self._precision, end, len(self.spec.model))
        with status.progress:
            while due := sorted({arm.model for arm in self._arms if arm.seeds < arm.wanted}):
                for done, number in enumerate(due):
                    self._advance(number, _after_share(1 / (len(due) - done), end), status)
                if hosts.on_any(time.monotonic() > end):
                    break
        log_outcome(self._arms, self._precision)
        for arm in self._arms:
            if reason := arm.why_stopped(self._precision):
                for place, result in enumerate(arm.results):
                    if result.info["seed"] == arm.seeds - 1:  # a study may have several there
                        arm.results[place] = self.folder.note_stopped(result, reason)
        return list({name_of(r.info): r for arm in self._arms for r in arm.results}.values())

    def _advance(self, number: int, end: float, status: Status) -> None:
        """The model lives only as long as this call, so two are never in memory together."""
        model = runner.OpenModel(self.spec.model[number], self.spec, self.folder)
        if not self._has_limits:
            self._choose_limits(model, _after_share(_PILOT_SHARE_OF_BUDGET, end))
        arms = [arm for arm in self._arms if arm.model == number]
        while due := [arm for arm in arms if arm.seeds < arm.wanted]:
            looks = {arm: next_look(arm.seeds, arm.cell.has_one_prompt) for arm in due}
            for arm, result in self._evaluate(model, _turns(looks, model), end):
                arm.ahead.append(result)
                self._keep(arm, looks[arm])
                if model.has_computed:
                    status.show(arms)
            for arm, look in looks.items():
                self._keep(arm, look)
            results = [result for arm in self._arms for result in arm.results]
            judge(self._arms, self.targets(score_frame(results)), self._precision)
            if _is_late(model, end) and not any(a.ahead and a.seeds < a.wanted for a in arms):
                return

    def _keep(self, arm: Arm, look: int) -> None:
        """Later seeds do not count yet, so a run stops at the same seed on any mesh."""
        while arm.ahead and arm.ahead[0].info["seed"] < look:
            arm.results.append(self._recorder.keep(arm.ahead.pop(0)))

    def _evaluate(
        self, model: runner.OpenModel, turns: Sequence[tuple[Arm, int]], end: float
    ) -> Iterator[tuple[Arm, CellResult]]:
        """Goes seed by seed, so that a budget leaves the arms level, with an interval each."""

        def in_time() -> Iterator[tuple[Arm, Cell]]:
            for arm, seed in sorted(turns, key=lambda turn: turn[1]):
                if seed >= (1 if arm.cell.has_one_prompt else 2) and _is_late(model, end):
                    return
                for cell in self.plan.cells_for([arm.cell.at(seed, arm.cell.limit)]):
                    yield arm, cell

        to_evaluate, to_name = itertools.tee(in_time())
        results = model.evaluate((cell for _, cell in to_evaluate), self.methods)
        return ((arm, result) for (result, _), (arm, _) in zip(results, to_name, strict=True))

    def _choose_limits(self, model: runner.OpenModel, end: float) -> None:
        """The pilot's scores are stored, but not its results, whose limit may be given up."""

        def pilot(cell: Cell) -> list[CellResult]:
            found = self._evaluate(model, _turns({Arm(0, cell): FEWEST_SEEDS}, model), end)
            return [result for _, result in found if result.info["seed"] < FEWEST_SEEDS]

        for name, arms in grouped(self._arms, lambda arm: arm.cell.family).items():
            cells, earlier = [arm.cell for arm in arms], self.folder.contents.limits[name]
            limit = choose_limit(cells, self.methods, self.spec, model.backend, earlier, pilot)
            self.folder.note_limit(name, limit)
            _log.info("%s: each seed gets %s.", name, counted(limit, "item"))
            for arm in arms:
                arm.cell = arm.cell.at(0, limit)
        self._has_limits = True


def _turns(looks: Mapping[Arm, int], model: runner.OpenModel) -> list[tuple[Arm, int]]:
    """The seeds to score now: those up to each arm's look, and more if data shards would idle."""
    short = {arm: look - arm.scored_seeds for arm, look in looks.items() if arm.scored_seeds < look}
    together = 1
    # Asking for the data shards loads the weights, which a stored run never needs.
    if short and (model.backend.devices or model.scorer.store.is_empty):
        shards = model.backend.data_shards
        items = fmean(len(arm.cell.test_indices) for arm in short)
        cells = min(_CELLS_A_SHARD, _ITEMS_A_SHARD / items) * shards if shards > 1 else 1
        together = math.ceil(cells / len(short))
    return [
        (arm, arm.scored_seeds + number)
        for arm, count in short.items()
        for number in range(math.ceil(count / together) * together)
    ]


def _after_share(share: float, end: float) -> float:
    now = time.monotonic()
    return now + share * (end - now)


def _is_late(model: runner.OpenModel, end: float) -> bool:
    """Stored results are free, so a budget cuts only a run that has computed something."""
    return end < math.inf and hosts.on_any(model.has_computed and time.monotonic() > end)
