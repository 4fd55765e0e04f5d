"""Each method against a direct statement of its formula, and on a planted bias."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from scipy.stats import multivariate_normal

import calib

seeds = st.integers(0, 10**6)


def shares(rows):
    return rows / rows.sum(-1, keepdims=True)


def raw(random, rows, classes=3):
    """Probabilities that leave some of the vocabulary's mass elsewhere."""
    return random.dirichlet(np.ones(classes + 1), rows)[:, :classes]


def assert_probabilities(logprobs, expected, tolerance=1e-9):
    np.testing.assert_allclose(np.exp(logprobs), expected, atol=tolerance)


@given(seeds)
def test_content_free_methods(seed):
    random = np.random.default_rng(seed)
    p, probes = raw(random, 9), raw(random, 3)
    logs = np.log(p), np.log(probes)
    assert_probabilities(calib.normalise(logs[0]), shares(p))
    w = np.linalg.inv(np.diag(shares(probes).mean(0)))
    assert_probabilities(calib.contextual(*logs), shares(shares(p) @ w))
    assert_probabilities(calib.contextual(*logs, softmax=True), softmax(shares(p) @ w, -1))
    assert_probabilities(calib.contextual_released(*logs), shares(p / shares(probes.mean(0))))


@pytest.mark.parametrize("method", [calib.contextual, calib.contextual_released])
def test_probabilities_too_small_for_floats(method):
    assert_probabilities(method([[-2000, -3000 + np.log(3)]], [[-1000, -2000]]), [[0.25, 0.75]])
    assert_probabilities(calib.contextual([[-1, -2]], [[-1, -2000]], softmax=True), [[0, 1]])


@given(seeds)
def test_first_tokens(seed):
    random = np.random.default_rng(seed)
    p, probes = random.dirichlet(np.ones(30), 8), random.dirichlet(np.ones(30), 3)
    logs = np.log(p), np.log(probes)
    assert list(calib.first_token(*logs)) == list((p - probes.mean(0)).argmax(-1))
    for row, chosen in zip(p, calib.first_token_released(*logs, top=6), strict=True):
        kept = row >= np.sort(row)[-6]
        difference = shares(row * kept) - shares(probes.min(0) * kept)
        assert chosen == np.where(kept, difference, -1).argmax()


@given(seeds)
def test_batch(seed):
    p = raw(np.random.default_rng(seed), 9)
    geometric_mean = shares(p).prod(0) ** (1 / 9)
    assert_probabilities(calib.batch(np.log(p)), shares(p / geometric_mean))
    expected = softmax(shares(p) - shares(p).mean(0), -1)
    assert_probabilities(calib.batch(np.log(p), probabilities=True), expected)


@given(seeds)
def test_leave_one_out(seed):
    random = np.random.default_rng(seed)
    p, shots = raw(random, 9), raw(random, 4)
    bias = (shares(shots)[[0, 1, 3]].mean(0) + shares(shots)[2]) / 2
    calibrated = calib.leave_one_out(np.log(p), np.log(shots), [2, 2, 0, 2])
    assert_probabilities(calibrated, shares(p / bias))


def planted(seed=0, items=300, signal=1.5, class_shares=(1 / 3,) * 3):
    """Scores with a bias that sends every item to class 0, and all that the methods take."""
    random = np.random.default_rng(seed)
    bias = np.array([3.0, 0.0, 0.6])

    def scores(answers):
        return bias + signal * np.eye(3)[answers] + random.normal(0, 0.15, (len(answers), 3)) - 9

    answers = np.repeat(range(3), np.round(items * np.array(class_shares)).astype(int))
    extras = {
        "probes": bias + random.normal(0, 0.05, (3, 3)) - 9,
        "domain_probes": bias + random.normal(0, 0.1, (20, 3)) - 9,
        "shots": scores([0, 1, 2, 1]),
        "shot_answers": [0, 1, 2, 1],
    }
    return scores(answers), answers, extras, bias


def accuracy(scores, answers):
    return np.mean(calib.predict(scores) == answers)


@pytest.mark.parametrize(
    "method",
    [
        lambda s, y, e: calib.contextual(s, e["probes"]),
        lambda s, y, e: calib.contextual_released(s, e["probes"]),
        lambda s, y, e: calib.batch(s),
        lambda s, y, e: calib.leave_one_out(s, e["shots"], e["shot_answers"]),
        lambda s, y, e: calib.prototypical(s),
        lambda s, y, e: calib.auto(s, **e),
        lambda s, y, e: calib.linear(s, s[::3], y[::3]),
        lambda s, y, e: calib.oracle(s, y),
        lambda s, y, e: calib.oracle_heldout(s, y),
    ],
)
@pytest.mark.slow
def test_a_planted_bias_is_removed(method):
    scores, answers, extras, _ = planted()
    assert accuracy(scores, answers) == pytest.approx(1 / 3)
    assert accuracy(method(scores, answers, extras), answers) > 0.95


@pytest.mark.slow
def test_the_planted_weights_are_recovered():
    scores, answers, extras, bias = planted(signal=0.5)
    for calibrated in (
        calib.batch(scores),
        calib.contextual(scores, extras["probes"]),
        # Without a prior, auto keeps part of so strong a bias: it takes those classes to be rare.
        calib.auto(scores, **extras, prior=[1, 1, 1]),
        calib.oracle(scores, answers),
    ):
        removed = (scores - calibrated).mean(0)
        np.testing.assert_allclose(removed - removed[1], bias, atol=0.15)


def test_prototypical_gives_each_class_its_clusters_density():
    scores, answers, _, _ = planted(signal=4, class_shares=(0.6, 0.3, 0.1))
    points = log_softmax(scores, -1)
    densities = [
        multivariate_normal(own.mean(0), np.cov(own.T, bias=True) + 1e-6 * np.eye(3)).logpdf(points)
        for own in (points[answers == answer] for answer in range(3))
    ]
    expected = log_softmax(np.transpose(densities), -1)
    np.testing.assert_allclose(calib.prototypical(scores), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_linear_minimises_the_penalised_cross_entropy():
    scores, answers, _, _ = planted(signal=0.2)
    p = softmax(scores, -1)
    features = np.column_stack([(p - p[::3].mean(0)) / p[::3].std(0), np.ones(len(p))])

    def loss(flat):
        fitted = log_softmax(features[::3] @ flat.reshape(4, 3), -1)
        return -fitted[range(100), answers[::3]].sum() + flat @ flat / 2

    expected = softmax(features @ minimize(loss, np.zeros(12)).x.reshape(4, 3), -1)
    assert_probabilities(calib.linear(scores, scores[::3], answers[::3]), expected, 5e-3)


def softened_shares(scores, reference, temperature):
    centred = reference - reference.mean(0) - reference.mean(1, keepdims=True) + reference.mean()
    return softmax(scores / (temperature * centred.std()), -1).mean(0)


@pytest.mark.parametrize("seed", range(3))
def test_auto_produces_the_shares_that_its_formula_gives(seed):
    random = np.random.default_rng(seed)
    p, probes, domain, shots = (shares(raw(random, rows)) for rows in (60, 3, 20, 3))
    left_out = (shots[:2].mean(0) + shots[2]) / 2
    by_domain, by_shots, by_probes = (
        softened_shares(np.log(p / bias), np.log(p), 0.5)
        for bias in (domain.mean(0), left_out, probes.mean(0))
    )
    voted = (by_domain + by_shots) / 2
    distance = np.mean([abs(vote - voted).sum() / 2 for vote in (by_domain, by_shots, by_probes)])
    trust = 0.3 / (0.3 + distance)
    expected = trust * voted + (1 - trust) * np.array([4, 2, 3]) / 9
    expected = shares(expected * 3 * p.mean(0) / (3 * p.mean(0) + 0.05))
    calibrated = calib.auto(
        np.log(p),
        probes=np.log(probes),
        domain_probes=np.log(domain),
        shots=np.log(shots),
        shot_answers=[0, 0, 2],
    )
    np.testing.assert_allclose(softened_shares(calibrated, np.log(p), 0.75), expected, atol=3e-4)


def test_auto_survives_skew_and_follows_a_known_prior():
    scores, answers, extras, _ = planted(signal=0.6, class_shares=(0.1, 0.8, 0.1))
    assert accuracy(calib.batch(scores), answers) < 0.8
    assert accuracy(calib.auto(scores, **extras), answers) > 0.9
    told = calib.auto(scores, **extras, prior=[1, 8, 1])
    np.testing.assert_allclose(softened_shares(told, scores, 0.75), [0.1, 0.8, 0.1], atol=1e-4)


def test_batch_follows_a_known_prior():
    scores, answers, _, _ = planted(signal=0.6, class_shares=(0.1, 0.8, 0.1))
    told = calib.batch(scores, prior=[1, 8, 1])
    np.testing.assert_allclose(np.exp(told).mean(0), [0.1, 0.8, 0.1], atol=1e-4)
    assert accuracy(told, answers) >= np.mean(answers == 1)
    sharp = 20 * scores
    told = calib.batch(sharp, prior=[1, 8, 1])
    np.testing.assert_allclose(softened_shares(told, sharp, 0.75), [0.1, 0.8, 0.1], atol=1e-4)
    assert accuracy(told, answers) > 0.95


def test_a_label_s_length_does_not_decide_under_auto():
    random, lengths = np.random.default_rng(0), np.repeat([2, 1], [3, 21])
    answers = np.arange(480) % 24

    def calibrated(cost):
        random = np.random.default_rng(1)
        probes = random.normal(0, 0.1, (2, 20, 24)) - cost * lengths
        evidence = {"probes": probes[0], "domain_probes": probes[1], "label_lengths": lengths}
        return calib.predict(calib.auto(signal - cost * lengths, **evidence))

    signal = 3 * np.eye(24)[answers] + random.normal(size=(480, 24))
    assert np.mean(calibrated(8) == calibrated(0)) > 0.98
    assert np.mean(calibrated(8) < 3) == pytest.approx(3 / 24, abs=0.03)


def test_auto_takes_one_item():
    scores, _, extras, _ = planted()
    expected = np.exp(calib.contextual(scores[:1], extras["domain_probes"]))
    assert_probabilities(calib.auto(scores[:1], **extras), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calib.batch([1, 2]), "shape"),
        (lambda: calib.batch([[0, np.nan]]), "NaN"),
        (lambda: calib.contextual([[0, 0]], [[0, 0, 0]]), r"probes must have shape \[rows, 2\]"),
        (lambda: calib.first_token([[0, 0]], [0, 0]), "rows, vocabulary"),
        (lambda: calib.evaluate([[0, 0]], [2]), "class numbers below 2"),
        (lambda: calib.oracle([[0, 0]], [0], form="round"), "form must be"),
        (lambda: calib.prototypical([[0, 0, 0]]), "at least 3 items"),
    ],
)
def test_bad_arrays_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
