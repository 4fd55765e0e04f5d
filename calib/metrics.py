"""How good a method's scores are."""

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, count_ties, normalise, predict

BINS = 10


def evaluate(logprobs: ArrayLike, answers: ArrayLike) -> dict[str, float]:
    """Measures how accurate predictions are, and how well their confidence matches that.

    Args:
        logprobs: log-scores [items, classes].
        answers: the true class numbers [items].

    Returns:
        `accuracy`; `balanced_accuracy`, the mean recall of the classes that occur among the
        answers; `macro_f1`, over the classes that occur among answers or predictions; `ece`, the
        expected calibration error in ten equal bins of confidence; `brier`, summed over classes and
        so between 0 and 2; `right_probability`, the mean probability of the true class; and
        `ties`, the number of items whose best classes tie.

    >>> evaluate(np.log([[0.9, 0.1], [0.6, 0.4]]), answers=[0, 1])["accuracy"]
    0.5
    """
    scores = normalise(as_scores(logprobs))
    gold, predicted, probabilities = as_answers(answers, scores), predict(scores), np.exp(scores)
    classes = scores.shape[1]
    table = confusion(gold, predicted, classes)
    occurrences = table.sum(0) + table.sum(1)
    present, answered = occurrences > 0, table.any(1)
    counts, confidences, accuracies = reliability(probabilities.max(-1), predicted == gold)
    return {
        "accuracy": float(np.mean(predicted == gold)),
        "balanced_accuracy": float(np.mean(np.diag(table)[answered] / table.sum(1)[answered])),
        "macro_f1": float(np.mean(2 * np.diag(table)[present] / occurrences[present])),
        "ece": float(np.average(np.abs(confidences - accuracies), weights=counts)),
        "brier": float(np.square(probabilities - np.eye(classes)[gold]).sum(-1).mean()),
        "right_probability": float(probabilities[np.arange(len(gold)), gold].mean()),
        "ties": count_ties(scores),
    }


def label_mass(logprobs: ArrayLike) -> float:
    """Measures how much of its probability the model puts on any of the label words.

    Args:
        logprobs: the label words' log-probabilities [items, words], under the whole vocabulary.

    Returns:
        The mean over items of the words' summed probability.

    >>> round(label_mass(np.log([[0.3, 0.1], [0.1, 0.1]])), 2)
    0.3
    """
    return float(np.exp(as_scores(logprobs)).sum(-1).mean())


def perplexity(mean_logprob: float) -> float:
    """exp(-mean_logprob), capped because per-word perplexity overflows on text without spaces."""
    return float(np.exp(min(-mean_logprob, 709)))


def confusion(answers: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """The confusion matrix [true class, predicted class]."""
    table = np.zeros((classes, classes), int)
    np.add.at(table, (answers, predictions), 1)
    return table


def reliability(
    confidence: np.ndarray, correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Size, mean confidence and accuracy of each bin (low, high] that holds an item."""
    bins = np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    means = (np.bincount(bins, values)[used] / counts[used] for values in (confidence, correct))
    return counts[used], next(means), next(means)
