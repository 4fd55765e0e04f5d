"""Shows the widest interval as it shrinks, the time left, and where a run fell short."""

import datetime
import logging
import math
import time
from collections.abc import Sequence

from rich.progress import BarColumn, TextColumn

from calib.stopping import Standing
from data.values import counted
from experiments.commands.precision.arms import Arm
from experiments.commands.runner import progress_bar
from experiments.results.grouping import grouped
from experiments.results.titles import describe

_SECONDS_PER_LINE = 10
_log = logging.getLogger("tare")


class Status:
    """A bar on a terminal, and otherwise a line every few seconds."""

    def __init__(self, precision: float, end: float, models: int) -> None:
        self.progress = progress_bar(BarColumn(20), TextColumn("{task.description}", markup=False))
        self._bar = self.progress.add_task("The first seeds", total=None)
        self._precision, self._end, self._logged_at = precision, end, -math.inf
        self._left = "left" if models == 1 else "left on this model"

    def show(self, arms: Sequence[Arm]) -> None:
        """The arms are those of the model that is running."""
        done, total = sum(a.seeds for a in arms), sum(max(a.seeds, a.expected) for a in arms)
        self.progress.update(self._bar, completed=done, total=total)
        running = [arm for arm in arms if arm.standings and arm.wanted]
        if not running:
            return
        text, widest = _widest(running)
        if self._precision and widest.floor > self._precision:
            text += f" (the test set allows about {_points(widest.floor)})"
        now = time.monotonic()
        if seconds := min(sum(arm.seconds_left for arm in running), max(self._end - now, 0)):
            text += f", about {datetime.timedelta(seconds=math.ceil(seconds))} {self._left}"
        self.progress.update(self._bar, description=text)
        if self.progress.disable and seconds and now - self._logged_at > _SECONDS_PER_LINE:
            _log.info("%s", text)
            self._logged_at = now


def log_outcome(arms: Sequence[Arm], precision: float) -> None:
    """Has a line for each task, about its widest interval."""
    judged = (arm for arm in arms if arm.standings)
    for same in grouped(judged, lambda arm: arm.cell.family).values():
        cut = [arm for arm in same if arm.why_stopped(precision) == "budget"]
        text, widest = _widest(cut or same)
        if cut:
            _log.warning("%s, when the budget ran out. Repeat the command to go on.", text)
        elif widest.half_width > precision:
            rows = sum({a.cell.dataset.task.name: len(a.cell.dataset.test) for a in same}.values())
            best = widest.half_width if widest.has_one_prompt else widest.floor
            _log.warning(
                "%s. Its %s allow about %s at best, so a narrower interval needs more rows.",
                *(text, counted(rows, "test row"), _points(best)),
            )
        else:
            _log.info("%s, the widest interval of this task.", text)


def _widest(arms: Sequence[Arm]) -> tuple[str, Standing]:
    """The arms' widest interval, and a phrase that says whose it is and how wide."""
    pairs = ((arm, standing) for arm in arms for standing in arm.standings)
    arm, widest = max(pairs, key=lambda pair: pair[1].half_width)
    name = describe({**arm.results[0].info, "task": arm.cell.family, "variant": ""}, seed=False)
    width = f"{_points(widest.half_width)} at {counted(widest.seeds, 'seed')}"
    return f"{name}, {arm.standings[widest]}: {width}", widest


def _points(half_width: float) -> str:
    return f"±{100 * half_width:.1f}"
