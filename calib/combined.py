"""`auto`: the label-free methods vote on the classes' shares, and W is set to produce those shares.

A bias estimate can be off by any amount, but a share cannot leave [0, 1], so averaging shares
limits the harm that one bad estimate does. The constants were chosen once, on training rows
(`docs/methods.md`), and are the same for every task and model.
"""

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, log_mean, normalise
from calib.content_free import contextual, fit_contextual
from calib.label_free import leave_one_out
from calib.weights import LEAST_SPREAD, ClassWeights, as_shares, fit_shares, spread_of

_VOTE_TEMPERATURE = 0.5  # in units of the items' spread
_HALF_TRUST = 0.3  # the disagreement at which the votes get half of the weight
_PSEUDO_SHOTS = 2
_RARE = 0.05  # a class whose mean probability is _RARE / classes has its share halved
_LEAST_SHARE = 1e-4
_LEAST_ITEMS = 10


def auto(
    logprobs: ArrayLike,
    *,
    probes: ArrayLike,
    domain_probes: ArrayLike,
    shots: ArrayLike = (),
    shot_answers: ArrayLike = (),
    prior: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
) -> np.ndarray:
    """Estimates the classes' shares, and weights the classes so that predictions have them.

    It uses no labels beyond the shots'. `docs/methods.md` gives the steps.

    Args:
        logprobs: the items' log-probabilities [items, classes]. Fewer than ten items get
            domain-context calibration.
        probes: the log-probabilities [probes, classes] of content-free inputs.
        domain_probes: the same for strings of random words from the items.
        shots, shot_answers: as for `leave_one_out`.
        prior: the classes' shares among the items, if known; it replaces the estimate.
        label_lengths: each label's number of tokens. Give it where they differ, or a long label's
            low probability is taken to mean that its class is rare.

    Returns:
        Calibrated log-probabilities [items, classes].

    >>> logprobs, probes = np.log([[0.9, 0.1], [0.6, 0.4]] * 5), np.log([[0.75, 0.25]])
    >>> auto(logprobs, probes=probes, domain_probes=probes).argmax(-1)
    array([0, 1, 0, 1, 0, 1, 0, 1, 0, 1])
    """
    weights = fit_auto(logprobs, probes, domain_probes, shots, shot_answers, prior, label_lengths)
    return weights.apply(logprobs)


def fit_auto(
    logprobs: ArrayLike,
    probes: ArrayLike,
    domain_probes: ArrayLike,
    shots: ArrayLike,
    shot_answers: ArrayLike,
    prior: ArrayLike | None,
    label_lengths: ArrayLike | None,
) -> ClassWeights:
    scores = normalise(as_scores(logprobs))
    classes, spread = scores.shape[1], spread_of(scores)
    known = None if prior is None else as_shares(prior, classes)
    lengths = np.ones(classes) if label_lengths is None else np.asarray(label_lengths)
    if lengths.shape != (classes,):
        raise ValueError(f"label_lengths must hold {classes} numbers, one for each class")
    by_domain = fit_contextual(as_scores(domain_probes, "probes", classes))
    if len(scores) < _LEAST_ITEMS or spread < LEAST_SPREAD:
        return by_domain if known is None else ClassWeights(by_domain.log_weights + np.log(known))
    if known is not None:
        return fit_shares(scores, known)
    voters = [by_domain.apply(scores)]
    answers = as_answers(shot_answers, np.reshape(shots, (-1, classes)))
    if len(set(answers)) > 1:  # with shots of one class, right predictions would look like bias
        voters.append(leave_one_out(scores, shots, answers))
    shares = _estimate_shares(scores, voters, contextual(scores, probes), answers, spread)
    if np.ptp(lengths) == 0:  # a longer label is less likely, however common its class is
        shares *= _commonness(scores)
    return fit_shares(scores, as_shares(shares / shares.sum() + _LEAST_SHARE, classes))


def _estimate_shares(
    scores: np.ndarray,
    voters: list[np.ndarray],
    by_contextual: np.ndarray,
    shot_answers: np.ndarray,
    spread: float,
) -> np.ndarray:
    """Averages the voters' class shares. The more they disagree, the more the shots' shares count.

    Contextual calibration has no vote, but counts when the disagreement is measured.
    """
    classes = scores.shape[1]
    softened = np.array([*voters, by_contextual]) / (_VOTE_TEMPERATURE * spread)
    votes = np.exp(normalise(softened)).mean(1)
    voted = votes[:-1].mean(0)
    disagreement = np.abs(votes - voted).sum(-1).mean() / 2
    trust = _HALF_TRUST / (_HALF_TRUST + disagreement)
    counts = np.bincount(shot_answers, minlength=classes) + _PSEUDO_SHOTS
    return trust * voted + (1 - trust) * counts / counts.sum()


def _commonness(scores: np.ndarray) -> np.ndarray:
    """A factor below one for each class that the model nearly rules out, which is usually rare."""
    relative = scores.shape[1] * np.exp(log_mean(scores))
    return relative / (relative + _RARE)
