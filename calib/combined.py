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
from calib.shares import LEAST_SPREAD, as_shares, spread_of, with_shares

_VOTE_TEMPERATURE = 0.5  # in units of the items' spread
_HALF_TRUST = 0.3  # the disagreement at which the votes get half of the weight
_PSEUDO_SHOTS = 2
_RARE = 0.05  # of an even share; a class with this mean probability has its share halved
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
    """Calibrates with a diagonal W, using no labels beyond the shots'.

    Args:
        logprobs: [items, classes]. Fewer than ten items get domain-context calibration.
        probes: [probes, classes], the scores of content-free inputs.
        domain_probes: the same for random words from the items.
        shots, shot_answers: as for `leave_one_out`.
        prior: the classes' shares among the items, if known; it replaces the vote.
        label_lengths: each label's number of tokens. Give it where they differ, or a long label's
            low probability is taken to mean that its class is rare.

    Returns:
        Calibrated log-probabilities [items, classes].
    """
    scores = normalise(as_scores(logprobs))
    known = None if prior is None else as_shares(prior, scores.shape[1])
    lengths = np.ones(scores.shape[1]) if label_lengths is None else np.asarray(label_lengths)
    if lengths.shape != scores.shape[1:]:
        raise ValueError(f"label_lengths must hold {scores.shape[1]} numbers, one a class")
    spread = spread_of(scores)
    by_domain = contextual(scores, domain_probes)
    if len(scores) < _LEAST_ITEMS or spread < LEAST_SPREAD:
        return by_domain if known is None else normalise(by_domain + np.log(known))
    if known is not None:
        return with_shares(scores, known)
    voters = [by_domain]
    answers = as_answers(shot_answers, np.reshape(shots, (-1, scores.shape[1])))
    if len(set(answers)) > 1:  # shots of one class would pass that class's signal off as bias
        voters.append(leave_one_out(scores, shots, answers))
    shares = _estimate_shares(scores, voters, contextual(scores, probes), answers, spread)
    if np.ptp(lengths) == 0:  # a longer label is less likely, however common its class is
        shares *= _commonness(scores)
    return with_shares(scores, as_shares(shares / shares.sum() + _LEAST_SHARE, len(shares)))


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
    return trust * voted + (1 - trust) * counts / counts.sum()


def _commonness(scores: np.ndarray) -> np.ndarray:
    """A factor for each class: one that the model all but rules out is more often rare than not."""
    relative = scores.shape[1] * np.exp(log_mean(scores))
    return relative / (relative + _RARE)
