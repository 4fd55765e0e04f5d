"""`auto`: the label-free methods vote on the classes' shares, and W is set to produce those shares.

A bias estimate can be off by any amount, but a share cannot leave [0, 1], so averaging shares
limits the harm that one bad estimate does. The constants were chosen once, on training rows
(`docs/methods.md`), and are the same for every task and model.
"""

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, log_mean, normalise
from calib.content_free import contextual
from calib.label_free import leave_one_out

_VOTE_TEMPERATURE = 0.5  # temperatures are in units of the items' spread
_MATCH_TEMPERATURE = 0.75
_HALF_TRUST = 0.3  # the disagreement at which the votes get half of the weight
_PSEUDO_SHOTS = 2
_RARE = 0.05  # of an even share; a class with this mean probability has its share halved
_LEAST_SHARE = 1e-4
_LEAST_ITEMS = 10
_LEAST_SPREAD = 1e-9
_MATCH_STEPS = 200


def auto(
    logprobs: ArrayLike,
    *,
    probes: ArrayLike,
    domain_probes: ArrayLike,
    shots: ArrayLike = (),
    shot_answers: ArrayLike = (),
    prior: ArrayLike | None = None,
) -> np.ndarray:
    """Calibrates with a diagonal W, using no labels beyond the shots'.

    Args:
        logprobs: [items, classes]. Fewer than ten items get domain-context calibration.
        probes: [probes, classes], the scores of content-free inputs.
        domain_probes: the same for random words from the items.
        shots, shot_answers: as for `leave_one_out`.
        prior: the classes' shares among the items, if known; it replaces the vote.
    """
    scores = normalise(as_scores(logprobs))
    known = None if prior is None else _as_shares(prior, scores.shape[1])
    centred = scores - scores.mean(0)
    spread = float((centred - centred.mean(1, keepdims=True)).std())
    by_domain = contextual(scores, domain_probes)
    if len(scores) < _LEAST_ITEMS or spread < _LEAST_SPREAD:
        return by_domain if known is None else normalise(by_domain + np.log(known))
    if known is not None:
        return _with_shares(centred, known, spread)
    voters = [by_domain]
    answers = as_answers(shot_answers, np.reshape(shots, (-1, scores.shape[1])))
    if len(set(answers)) > 1:  # shots of one class would pass that class's signal off as bias
        voters.append(leave_one_out(scores, shots, answers))
    shares = _estimate_shares(scores, voters, contextual(scores, probes), answers, spread)
    return _with_shares(centred, shares, spread)


def _estimate_shares(
    scores: np.ndarray,
    voters: list[np.ndarray],
    witness: np.ndarray,
    shot_answers: np.ndarray,
    spread: float,
) -> np.ndarray:
    """The voters' mean, shrunk toward the shots' own shares as far as all estimates disagree."""
    classes = scores.shape[1]
    votes = np.exp(normalise(np.array([*voters, witness]) / (_VOTE_TEMPERATURE * spread))).mean(1)
    voted = votes[:-1].mean(0)
    disagreement = np.abs(votes - voted).sum(-1).mean() / 2
    trust = _HALF_TRUST / (_HALF_TRUST + disagreement)
    counts = np.bincount(shot_answers, minlength=classes) + _PSEUDO_SHOTS
    shares = trust * voted + (1 - trust) * counts / counts.sum()
    # A class to which the model gives almost nothing is more often rare than suppressed.
    relative = classes * np.exp(log_mean(scores))
    shares *= relative / (relative + _RARE)
    return _as_shares(shares / shares.sum() + _LEAST_SHARE, classes)


def _with_shares(centred: np.ndarray, shares: np.ndarray, spread: float) -> np.ndarray:
    """Sinkhorn's iteration for the offsets at which the mean softened prediction is `shares`."""
    temperature = _MATCH_TEMPERATURE * spread
    offsets = np.zeros(len(shares))
    for _ in range(_MATCH_STEPS):
        offsets += np.log(shares) - log_mean(normalise(centred / temperature + offsets))
    return normalise(centred + temperature * offsets)


def _as_shares(weights: ArrayLike, classes: int) -> np.ndarray:
    shares = np.asarray(weights, np.float64)
    if shares.shape != (classes,) or not (np.isfinite(shares) & (shares > 0)).all():
        raise ValueError(f"prior must hold {classes} positive numbers, one a class")
    return shares / shares.sum()
