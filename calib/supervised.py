"""Methods that are fitted on labels: the oracles, and linear probe calibration.

Axes: c cells, f folds, i items, k classes. `counted` marks the items whose answers a fit may use.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from einops import rearrange, repeat
from numpy.typing import ArrayLike

from calib.affine import AffineMap, LabelFit
from calib.arrays import as_answers, as_scores, normalise
from calib.label_free import batch
from calib.sweeps import count_right, sweep
from calib.weights import ClassWeights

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
    scores, gold, weighted = _as_cells(logprobs, answers, starts)
    fits = _best_fits(scores, gold, np.ones(gold.shape, bool), weighted, form)
    return _applied(fits, scores).reshape(np.shape(logprobs))


def fit_oracle(
    logprobs: ArrayLike,
    answers: ArrayLike,
    *,
    form: Form = "diagonal",
    starts: Sequence[ArrayLike] = (),
) -> LabelFit:
    """Finds the W and b that `oracle` applies to one cell.

    Args:
        logprobs: the items' log-probabilities [items, classes].
        answers, form, starts: as for `oracle`.

    Returns:
        `ClassWeights` if the best fit has a diagonal W and no b, and otherwise an `AffineMap`.

    >>> fit = fit_oracle(np.log([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4]]), answers=[0, 1, 1])
    >>> fit.apply(np.log([[0.7, 0.3]])).argmax(-1)
    array([1])
    """
    scores, gold, weighted = _as_cells(as_scores(logprobs), answers, starts)
    return _best_fits(scores, gold, np.ones(gold.shape, bool), weighted, form)[0]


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
    fitted = _applied(_best_fits(scores, gold, counted, weighted, form), scores)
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
    return fit_linear(as_scores(labelled, "labelled", scores.shape[1]), answers).apply(scores)


def fit_linear(labelled: ArrayLike, answers: ArrayLike) -> AffineMap:
    """Finds the A and b that `linear` applies.

    Args:
        labelled, answers: as for `linear`.

    Returns:
        The fit, with A as its `matrix`.

    >>> fit_linear(np.log([[0.9, 0.1], [0.6, 0.4]]), answers=[0, 1]).matrix.shape
    (2, 2)
    """
    scores = normalise(as_scores(labelled, "labelled"))
    gold = as_answers(answers, scores)[None]
    return _affine(scores[None], gold, np.ones(gold.shape, bool), "full", _LINEAR_PENALTY)[0]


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


def _applied(fits: Sequence[LabelFit], scores: np.ndarray) -> np.ndarray:
    return np.array([fit.apply(cell) for fit, cell in zip(fits, scores, strict=True)])


def _best_fits(
    scores: np.ndarray, gold: np.ndarray, counted: np.ndarray, starts: np.ndarray, form: Form
) -> list[LabelFit]:
    """Each cell's fit, chosen by the answers of its `counted` items."""
    if form not in ("diagonal", "bias", "full"):
        raise ValueError(f"form must be diagonal, bias or full, not {form!r}")
    offsets = np.concatenate([_log_weights(scores, gold, counted)[:, None], starts], axis=1)
    richer_forms: dict[Form, list[Form]] = {"bias": ["bias"], "full": ["full", "bias"]}
    richer = [
        _affine(scores, gold, counted, f, _ORACLE_PENALTY) for f in richer_forms.get(form, [])
    ]
    fits = []
    for cell, used in enumerate(counted):
        known = scores[cell][used], gold[cell][used]
        best = _most_accurate([ClassWeights(each) for each in offsets[cell]], *known)
        if richer and isinstance(best, ClassWeights):
            # W p is a special case of the richer forms, so it is one of their starting points.
            # `best` itself stays a candidate, in case that equivalent has underflowed.
            starting: list[LabelFit] = [
                *(by_cell[cell] for by_cell in richer),
                _as_affine(best, scores[cell]),
                best,
            ]
            best = _most_accurate(starting, *known)
        fits.append(best)
    return fits


def _as_affine(fit: ClassWeights, scores: np.ndarray) -> AffineMap:
    """The same predictions as W p, scaled so that its values have a unit spread."""
    weights = np.exp(normalise(fit.log_weights))
    weights /= max((weights * np.exp(scores)).std(), _LEAST_SPREAD)
    return AffineMap(np.diag(weights), np.zeros(len(weights)))


def _most_accurate(fits: Sequence[LabelFit], scores: np.ndarray, gold: np.ndarray) -> LabelFit:
    def swept(fit: LabelFit) -> LabelFit:
        offsets = sweep(fit.apply(scores), gold)
        if isinstance(fit, ClassWeights):
            return ClassWeights(fit.log_weights + offsets)
        return AffineMap(fit.matrix, fit.bias + offsets)

    if not len(scores):
        return fits[0]
    return max(map(swept, fits), key=lambda fit: count_right(fit.apply(scores), gold))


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
) -> list[AffineMap]:
    """Fits each cell's W p + b. p is standardised for the fit, which affects only the penalty."""
    from calib.softmax_fit import fit  # JAX takes a second to load

    probabilities = np.exp(scores)
    share = counted[..., None] / np.maximum(counted.sum(1), 1)[:, None, None]
    mean = (share * probabilities).sum(1, keepdims=True)
    spread = np.sqrt((share * np.square(probabilities - mean)).sum(1, keepdims=True))
    spread = np.where(spread > _LEAST_SPREAD, spread, 1)
    kind: Literal["full", "diagonal"] = "full" if form == "full" else "diagonal"
    matrices, biases = fit((probabilities - mean) / spread, gold, counted, kind, penalty)
    matrices = matrices / rearrange(spread, "c 1 k -> c k 1")
    biases = biases - (mean @ matrices)[:, 0]
    return [AffineMap(matrix.T, bias) for matrix, bias in zip(matrices, biases, strict=True)]
