"""Shows the widest interval as it shrinks, the time left, and where a run fell short."""

import datetime
import logging
import math
import time
from collections.abc import Sequence

from rich.markup import escape
from rich.progress import Progress

from calib.stopping import Standing
from data.values import counted
from experiments.commands.precision.arms import Arm
from experiments.results.grouping import grouped
from experiments.results.titles import describe

_SECONDS_PER_LINE = 10
_log = logging.getLogger("tare")


class Status:
    """A bar on a terminal, and otherwise a line every few seconds."""

    def __init__(self, progress: Progress, precision: float, end: float) -> None:
        self._progress, self._precision, self._end = progress, precision, end
        self._bar, self._logged_at = progress.add_task("Seeds"), -math.inf

    def show(self, arms: Sequence[Arm]) -> None:
        """The arms are those of the model that is running."""
        done, total = sum(a.seeds for a in arms), sum(max(a.seeds, a.expected) for a in arms)
        self._progress.update(self._bar, completed=done, total=total)
        running = [arm for arm in arms if arm.standings and arm.seeds < arm.wanted]
        if not running:
            return
        arm, widest = _widest(running)
        text = f"{_name(arm)}: {_points(widest.half_width)} at {counted(widest.seeds, 'seed')}"
        if self._precision and widest.floor > self._precision:
            text += f" (the test set allows about {_points(widest.floor)})"
        self._progress.update(self._bar, description=escape(text))
        left, now = self._progress.tasks[0].time_remaining, time.monotonic()
        if self._progress.disable and left and now - self._logged_at > _SECONDS_PER_LINE:
            seconds = round(min(left, max(self._end - now, 0)))
            _log.info("%s, about %s left", text, datetime.timedelta(seconds=seconds))
            self._logged_at = now


def log_outcome(arms: Sequence[Arm], precision: float) -> None:
    """Has a line for each task, about its widest interval."""
    judged = (arm for arm in arms if arm.standings)
    for same in grouped(judged, lambda arm: arm.cell.family).values():
        cut = [arm for arm in same if arm.why_stopped(precision) == "budget"]
        arm, widest = _widest(cut or same)
        text = f"{_name(arm)}: {_points(widest.half_width)} at {counted(widest.seeds, 'seed')}"
        if cut:
            _log.warning("%s, when the budget ran out. The same command continues.", text)
        elif widest.half_width > precision:
            _log.warning(
                "%s. Its %s allow about %s at best, so only a larger test set would narrow it.",
                *(text, counted(widest.test_size, "test row"), _points(widest.floor)),
            )
        else:
            _log.info("%s. No interval of this task is wider.", text)


def _widest(arms: Sequence[Arm]) -> tuple[Arm, Standing]:
    pairs = ((arm, standing) for arm in arms for standing in arm.standings)
    return max(pairs, key=lambda pair: pair[1].half_width)


def _name(arm: Arm) -> str:
    return describe({**arm.results[0].info, "task": arm.cell.family, "variant": ""}, seed=False)


def _points(half_width: float) -> str:
    return f"±{100 * half_width:.1f}"
