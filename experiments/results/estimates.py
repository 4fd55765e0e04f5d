"""The frames of estimates with their intervals, for `Results.estimates` and `Results.compare`."""

import logging
import math
from typing import Any

from calib.intervals import Interval
from experiments.errors import RunError
from experiments.results import comparing, pairing
from experiments.results.frames import axis_values
from experiments.results.grouping import Frame, Row, rows
from experiments.results.right_probability import RIGHT_PROBABILITY
from experiments.results.subsets import scored

_log = logging.getLogger("tare")


def estimate_frame(scores: Frame) -> Frame:
    import pandas

    frame = pandas.DataFrame(list(map(_estimate, rows(scored(scores)))))
    return frame.drop(columns="seed", errors="ignore")


def _estimate(row: Row) -> dict[str, Any]:
    smooth = Row(row, metric=RIGHT_PROBABILITY)
    return {
        **axis_values(row),
        **{key: row[key] for key in ("parameters", "method", "uses")},
        **dict(zip(("accuracy", "low", "high"), pairing.interval(row), strict=True)),
        **_columns("gain", pairing.gain(row)),
        **{"seeds": len(row.seeds), "items": row.prompts, "stopped": _stopped(row)},
        "shots_sd": pairing.shots_sd(row),
        **_columns(
            RIGHT_PROBABILITY,
            None if math.isnan(row.right_probability) else pairing.interval(smooth),
        ),
        **{"limit": row.limit, "rotate": bool(row.rotate), "stale": bool(row.stale)},
    }


def _stopped(row: Row) -> str | None:
    """--precision narrows a group's mean and a study's summaries, but not each of their parts."""
    is_part = row.part_of is not None or row.variant
    return None if is_part and row.stopped == "precision" else row.stopped


def _columns(name: str, interval: Interval | None) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval or [math.nan] * 3, strict=True))


def comparison_frame(scores: Frame, first: str, second: str) -> Frame:
    axis = comparing.axis_of(scores, first, second)
    found = comparing.differences(comparing.comparisons(scores, axis, first, second))
    notes = comparing.unpaired_notes(scores, axis, first, second)
    if found.empty:
        raise RunError(" ".join(notes) or comparing.never_paired(first, second))
    for note in notes:
        _log.warning("%s", note)
    found = found.drop(columns=["is_main", *{axis} - {"method"}])
    # An absent name is "", because `groupby` would drop the rows where it is None.
    return found.assign(stale=found.stale.map(bool)).fillna("").infer_objects()
