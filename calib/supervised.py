"""Methods that are fitted on labels: the oracles, and linear probe calibration.

Axes: c cells, f folds, i items, k classes. `counted` marks the items whose answers a fit may use.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from einops import rearrange, repeat
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, normalise
from calib.label_free import batch
from calib.sweeps import count_right, sweep

Form = Literal["diagonal", "bias", "full"]

_ORACLE_PENALTY = 0.01  # just enough to keep the weights finite if the classes are separable
_LINEAR_PENALTY = 1.0
_LEAST_SCALE = 1e-3
_LEAST_SPREAD = 1e-12


def oracle(
    logprobs: ArrayLike,
    answers: ArrayLike,
    *,
    form: Form = "diagonal",
    starts: Sequence[ArrayLike] = (),
) -> np.ndarray:
    """Calibrates with the most accurate W that it can find **on these very answers**.

    This is the oracle of Zhao et al. 2021: a ceiling, not a usable method. W is fitted by
    cross-entropy. An exact search for accuracy then starts from that fit, from no calibration, from
    `batch` and from each of `starts`, so the result is never less accurate than any of them.

    Args:
        logprobs: [items, classes], or [cells, items, classes] to fit several cells at once.
        answers: class numbers, shaped like `logprobs` without its last axis.
        form: `diagonal` is W p; `bias` is W p + b; `full` is that with a full matrix.
        starts: results, shaped like `logprobs`, of other methods that weight the classes.

    Returns:
        Calibrated log-probabilities, shaped like `logprobs`.

    >>> oracle(np.log([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4]]), answers=[0, 1, 1]).argmax(-1)
    array([0, 1, 1])
    """
    shape = np.shape(logprobs)
    scores, gold, weighted = _as_cells(logprobs, answers, starts)
    return _best_scores(scores, gold, np.ones(gold.shape, bool), weighted, form).reshape(shape)


def oracle_heldout(
    logprobs: ArrayLike,
    answers: ArrayLike,
    *,
    form: Form = "diagonal",
    starts: Sequence[ArrayLike] = (),
    folds: int = 5,
    seed: int = 0,
) -> np.ndarray:
    """Cross-validates `oracle`: each fold is calibrated with the answers of the other folds.

    Args:
        logprobs, answers, form, starts: as for `oracle`.
        folds: the number of folds.
        seed: decides which items fall in which fold.

    Returns:
        Calibrated log-probabilities, shaped like `logprobs`.

    >>> oracle_heldout(np.log([[0.9, 0.1], [0.6, 0.4]] * 5), answers=[0, 1] * 5).argmax(-1)
    array([0, 1, 0, 1, 0, 1, 0, 1, 0, 1])
    """
    if folds < 2:
        raise ValueError("cross-fitting needs at least 2 folds")
    scores, gold, weighted = _as_cells(logprobs, answers, starts)
    cells, items = gold.shape
    fold_of = np.random.RandomState(seed).permutation(items) % folds
    counted = repeat(fold_of != np.arange(folds)[:, None], "f i -> (c f) i", c=cells)
    scores, gold, weighted = (np.repeat(a, folds, axis=0) for a in (scores, gold, weighted))
    fitted = _best_scores(scores, gold, counted, weighted, form)
    by_fold = rearrange(fitted, "(c f) i k -> c f i k", f=folds)
    return by_fold[:, fold_of, np.arange(items)].reshape(np.shape(logprobs))


def linear(logprobs: ArrayLike, labelled: ArrayLike, answers: ArrayLike) -> np.ndarray:
    """Linear probe calibration: log softmax(A p + b) with a full matrix A (Abbas et al. 2024).

    The paper's few epochs of SGD need a rate tuned for each task. Here the cross-entropy is
    minimised, on probabilities standardised over `labelled`, with a unit L2 penalty.

    Args:
        logprobs: the items' log-probabilities [items, classes].
        labelled: the same [rows, classes] for labelled rows, on which A and b are fitted.
        answers: those rows' class numbers [rows].

    Returns:
        Calibrated log-probabilities [items, classes].

    >>> linear(np.log([[0.65, 0.35]]), np.log([[0.9, 0.1], [0.6, 0.4]]), answers=[0, 1]).argmax(-1)
    array([1])
    """
    scores = as_scores(logprobs)
    known = as_scores(labelled, "labelled", scores.shape[1])
    gold = np.pad(as_answers(answers, known), (0, len(scores)))
    together = normalise(np.concatenate([known, scores]))
    counted = np.arange(len(together)) < len(known)
    fitted = _affine(together[None], gold[None], counted[None], "full", _LINEAR_PENALTY)
    return normalise(fitted[0, len(known) :])


def _as_cells(
    logprobs: ArrayLike, answers: ArrayLike, starts: Sequence[ArrayLike]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scores [c, i, k], answers [c, i] and each start's log-weights [c, starts, k]."""
    given = np.asarray(logprobs)
    gold = np.atleast_2d(as_answers(answers, given))
    scores = normalise([as_scores(cell) for cell in (given if given.ndim == 3 else [given])])
    results = [scores, np.array([batch(cell) for cell in scores])]
    results += [np.reshape(start, scores.shape) for start in starts]
    return scores, gold, np.stack([(result - scores).mean(1) for result in results], axis=1)


def _best_scores(
    scores: np.ndarray, gold: np.ndarray, counted: np.ndarray, starts: np.ndarray, form: Form
) -> np.ndarray:
    """Calibrated scores [c, i, k] for all items, chosen by the answers of the `counted` ones."""
    if form not in ("diagonal", "bias", "full"):
        raise ValueError(f"form must be diagonal, bias or full, not {form!r}")

    def finished(candidates: np.ndarray) -> np.ndarray:
        return np.array(list(map(_most_accurate, candidates, gold, counted)))

    offsets = np.concatenate([_log_weights(scores, gold, counted)[:, None], starts], axis=1)
    best = normalise(finished(scores[:, None] + offsets[:, :, None]))
    if form == "diagonal":
        return best
    # W p is a special case of the richer forms, so the best W p is one of their starting points.
    weights = np.exp(normalise((best - scores).mean(1, keepdims=True)))
    weighted = weights * np.exp(scores)
    weighted /= np.maximum(weighted.std(axis=(1, 2), keepdims=True), _LEAST_SPREAD)
    candidates = [_affine(scores, gold, counted, "bias", _ORACLE_PENALTY), weighted, best]
    if form == "full":
        candidates.insert(0, _affine(scores, gold, counted, "full", _ORACLE_PENALTY))
    # `best` stays a candidate in case `weighted`, its equivalent in probabilities, has underflowed.
    return normalise(finished(np.stack(candidates, axis=1)))


def _most_accurate(candidates: np.ndarray, gold: np.ndarray, counted: np.ndarray) -> np.ndarray:
    swept = [each + sweep(each[counted], gold[counted]) for each in candidates]
    return max(swept, key=lambda each: count_right(each[counted], gold[counted]))


def _log_weights(scores: np.ndarray, gold: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Fits log W [c, k] by cross-entropy, jointly with a temperature that is then divided out."""
    from calib.softmax_fit import fit  # JAX takes a second to load

    centre = scores.mean(1, keepdims=True)
    centred = scores - centre
    centred -= centred.mean(-1, keepdims=True)
    spread = np.maximum(centred.std(axis=(1, 2), keepdims=True), _LEAST_SPREAD)
    matrices, biases = fit(centred / spread, gold, counted, "scalar", _ORACLE_PENALTY)
    return biases * spread[:, 0] / np.maximum(matrices[:, :1, 0], _LEAST_SCALE) - centre[:, 0]


def _affine(
    scores: np.ndarray, gold: np.ndarray, counted: np.ndarray, form: Form, penalty: float
) -> np.ndarray:
    """Fits W p + b, and returns it [c, i, k]. p is standardised, which affects only the penalty."""
    from calib.softmax_fit import fit  # JAX takes a second to load

    probabilities = np.exp(scores)
    share = counted[..., None] / np.maximum(counted.sum(1), 1)[:, None, None]
    centred = probabilities - (share * probabilities).sum(1, keepdims=True)
    spread = np.sqrt((share * np.square(centred)).sum(1, keepdims=True))
    features = centred / np.where(spread > _LEAST_SPREAD, spread, 1)
    matrices, biases = fit(
        features, gold, counted, "full" if form == "full" else "diagonal", penalty
    )
    return features @ matrices + biases[:, None]
