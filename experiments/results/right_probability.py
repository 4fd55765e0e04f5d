"""The calibrated probability of the right answer, which moves smoothly where accuracy is flat."""

import math

import numpy as np

from calib.affine import AffineMap
from calib.arrays import normalise
from experiments.results.entry import CellInfo, ItemRecord

RIGHT_PROBABILITY = "right_probability"


def right_probability(record: ItemRecord, method: str, info: CellInfo) -> float:
    """Returns one item's, or NaN. Where a record lacks it, it mostly follows from the rest."""
    if method in record.get("right_probability", {}):
        return record["right_probability"][method]
    logprobs, confidence = record.get("logprobs"), record.get("confidence", {}).get(method)
    if logprobs and "greedy" in record:
        return math.exp(logprobs[0])
    if not logprobs or confidence is None or None in logprobs:
        return math.nan
    if len(logprobs) == 2:
        return confidence if record["predictions"][method] == record["answer"] else 1 - confidence
    scores = np.divide([logprobs], record.get("tokens", 1))
    is_right = [name == record["answer"] for name in record.get("options") or info["labels"] or ()]
    # The confidence tells which of the method's fits was this item's, if any of them was.
    for fit in info.get("calibrations", {}).get(method) or [{"shots_kept": 0}]:
        if "matrix" in fit:
            calibrated = AffineMap(np.array(fit["matrix"]), np.array(fit["bias"])).apply(scores)
        else:
            calibrated = normalise(scores + fit.get("log_weights", 0))
        if math.isclose(math.exp(calibrated.max()), confidence):
            return float(np.exp(calibrated[0]) @ is_right)
    return math.nan
