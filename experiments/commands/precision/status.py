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

    def __init__(self, precision: float, end: float) -> None:
        self.progress = progress_bar(BarColumn(20), TextColumn("{task.description}", markup=False))
        self._bar = self.progress.add_task("The first seeds", total=None)
        self._precision, self._end, self._logged_at = precision, end, -math.inf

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
            text += f", about {datetime.timedelta(seconds=math.ceil(seconds))} left"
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
            _log.warning("%s, when the budget ran out. The same command continues.", text)
        elif widest.half_width > precision:
            _log.warning(
                "%s. Its %s allow about %s at best, so a much narrower one needs more rows.",
                *(text, counted(widest.test_size, "test row"), _points(widest.floor)),
            )
        else:
            _log.info("%s. No accuracy or gain there is less precise.", text)


def _widest(arms: Sequence[Arm]) -> tuple[str, Standing]:
    """The arms' widest interval, and a phrase that says whose it is and how wide."""
    pairs = ((arm, standing) for arm in arms for standing in arm.standings)
    arm, widest = max(pairs, key=lambda pair: pair[1].half_width)
    name = describe({**arm.results[0].info, "task": arm.cell.family, "variant": ""}, seed=False)
    return f"{name}: {_points(widest.half_width)} at {counted(widest.seeds, 'seed')}", widest


def _points(half_width: float) -> str:
    return f"±{100 * half_width:.1f}"
