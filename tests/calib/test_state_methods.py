"""`hidden` and `cluster` on simulated states, whose classes and true probabilities are known."""

import ml_dtypes
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import cohen_kappa_score

import calib
from calib import clustering, hidden_states
from calib.readout import features_of


def world(seed, rows, classes=3, in_states=1.0, in_scores=1.0, shares=None):
    """Biased, noisy label scores and noisy states, each knowing the class as well as is asked."""
    random = np.random.default_rng(seed)
    means, bias = random.normal(size=(classes, 6, 8)), 2 * random.normal(size=classes)
    answers = random.choice(classes, rows, p=shares)
    scores = in_scores * np.eye(classes)[answers] + random.normal(size=(rows, classes)) + bias
    return scores, in_states * means[answers] + random.normal(size=(rows, 6, 8)), answers


def accuracy(logprobs, answers):
    return np.mean(logprobs.argmax(1) == answers)


def hidden_on(scores, states, answers, rows, **options):
    labelled = scores[:rows], states[:rows], answers[:rows]
    return calib.hidden(scores[rows:], states[rows:], *labelled, **options), answers[rows:]


def test_out_of_fold_scores_are_those_of_refitting_without_each_row(monkeypatch):
    monkeypatch.setattr(hidden_states, "_PENALTIES", (3.0,))
    scores, states, answers = world(0, 30, in_states=0.3)
    fit = calib.fit_hidden(scores, states, answers)
    features = features_of(states, fit.readout.centre, fit.readout.scale)
    targets = np.eye(3)[answers]
    left_out = [
        Ridge(3.0).fit(np.delete(features, n, 0), np.delete(targets, n, 0)).predict(features[[n]])
        for n in range(30)
    ]
    read = fit.out_of_fold - (scores - scores.mean(0)) @ fit.readout.score_weights
    found, expected = (a - a.mean(1, keepdims=True) for a in (read, np.concatenate(left_out)))
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99999


@pytest.mark.parametrize("seed", range(3))
def test_hidden_beats_the_oracle_and_its_confidence_is_its_accuracy(seed):
    scores, states, answers = world(seed, 2300, in_states=0.3)
    logprobs, gold = hidden_on(scores, states, answers, 300)
    assert accuracy(logprobs, gold) > accuracy(scores - scores.mean(0), answers) + 0.15
    assert calib.evaluate(logprobs, gold)["ece"] < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_hidden_leans_on_the_label_scores_where_classes_have_no_rows(seed):
    scores, states, answers = world(seed, 1016, classes=20, in_states=0, in_scores=5)
    logprobs, gold = hidden_on(scores, states, answers, 16)
    is_unseen = ~np.isin(gold, answers[:16])
    assert accuracy(logprobs[is_unseen], gold[is_unseen]) > 0.85


def test_hidden_moves_to_a_prior_that_differs_from_the_labelled_rows():
    scores, states, answers = world(0, 4000, classes=2, in_states=0.1)
    kept = (np.arange(4000) < 300) | (answers == 0) | (np.arange(4000) % 9 == 0)
    rows = scores[kept], states[kept], answers[kept], 300
    assert accuracy(*hidden_on(*rows, prior=[0.9, 0.1])) > accuracy(*hidden_on(*rows)) + 0.1


@pytest.mark.parametrize("seed", range(3))
def test_cluster_finds_classes_that_the_states_fall_into(seed):
    scores, states, answers = world(seed, 300, classes=4)
    fit = calib.fit_cluster(scores, states)
    assert fit.trust == 1 and accuracy(calib.batch(scores), answers) < 0.65
    assert accuracy(fit.readout.apply(scores, states), answers) > 0.95


@pytest.mark.parametrize("prior", [None, [0.5, 0.3, 0.2]])
def test_cluster_is_batch_where_the_views_tell_different_stories(prior):
    (one, first, _), (other, second, _) = world(1, 300), world(2, 300)
    scores, states = one + other, np.concatenate([first[:, :3], second[:, :3]], axis=1)
    assert calib.fit_cluster(scores, states, prior=prior).trust == 0
    expected = calib.batch(scores, prior=prior)
    np.testing.assert_allclose(calib.cluster(scores, states, prior=prior), expected)


def test_cluster_follows_a_prior_and_fits_a_sample_of_many_items(monkeypatch):
    monkeypatch.setattr(clustering, "MOST_ITEMS", 300)
    scores, states, answers = world(0, 900, in_scores=2, shares=[0.8, 0.1, 0.1])
    logprobs = calib.cluster(scores, states.astype(ml_dtypes.bfloat16), prior=[8, 1, 1])
    np.testing.assert_allclose(np.exp(logprobs).mean(0), [0.8, 0.1, 0.1], atol=0.05)
    assert accuracy(logprobs, answers) > 0.95


def test_the_steps_of_cluster_against_plain_computations():
    random = np.random.default_rng(0)
    points, memberships = random.normal(size=(9, 4)), softmax(random.normal(size=(9, 3)), 1)
    sums, sizes = memberships.T @ points, memberships.sum(0) + 1
    found = clustering._left_out_likelihoods(points, memberships, sums, sizes)
    for n, point in enumerate(points):
        others = np.delete(memberships, n, 0)
        means = others.T @ np.delete(points, n, 0) / (others.sum(0) + 1)[:, None]
        np.testing.assert_allclose(found[n], 0.5 * (point @ point - ((point - means) ** 2).sum(1)))
    first, second = random.integers(3, size=(2, 50))
    assert clustering._kappa(first, second, 3) == pytest.approx(cohen_kappa_score(first, second))


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_rows_and_of_classes_does_not_matter(seed):
    scores, states, answers = world(seed, 80, in_states=0.5)
    rows, classes = np.random.default_rng(seed).permutation(80), np.array([2, 0, 1])
    moved = scores[rows][:, classes], states[rows]
    expected = calib.cluster(scores, states)[rows][:, classes]
    np.testing.assert_allclose(calib.cluster(*moved), expected, atol=1e-6)
    expected = calib.hidden(scores, states, scores, states, answers)[rows][:, classes]
    found = calib.hidden(*moved, *moved, np.argsort(classes)[answers[rows]])
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("constant", ["scores", "states", "answers", "all but one"])
def test_inputs_that_do_not_vary_give_probabilities(rows, constant):
    scores, states, answers = world(0, rows)
    scores, answers = scores * (constant != "scores"), answers * (constant != "answers")
    states[constant == "all but one" :] *= constant not in ("states", "all but one")
    fitted = calib.hidden(scores, states, scores, states, answers)
    for logprobs in (fitted, calib.cluster(scores, states)):
        np.testing.assert_allclose(np.exp(logprobs).sum(1), 1)


def test_states_of_another_shape_are_refused():
    scores, states, answers = world(0, 20)
    with pytest.raises(ValueError, match=r"must have shape \[20, views, width\]"):
        calib.cluster(scores, states[1:])
    with pytest.raises(ValueError, match="views and width that were fitted"):
        calib.hidden(scores, states[:, :3], scores, states, answers)
