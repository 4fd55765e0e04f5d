"""The sentences that open a report, and the warnings about harmful methods."""

import pytest
from hand_made import cell, results

from experiments.reporting.advice import advice, harm_warnings

HALF = "1100" * 25


def better_by(count):
    return HALF.replace("0", "1", count)


def test_the_best_usable_method_is_named_with_its_certainty():
    right = {"none": HALF, "contextual": better_by(5), "hidden": better_by(45), "oracle": "1" * 100}
    text, _ = advice(results(cell(right)).scores)
    assert "use hidden (2 shots), which gets 95.0% right" in text and "oracle" not in text
    assert "the gain is real" in text and "contextual, gets 55.0% and is clearly behind" in text
    assert "Without labelled rows, the best is contextual" in text


def test_the_advice_admits_when_nothing_is_known():
    right = {"none": "100", "constant": "111"}
    overall, on_task, *_ = advice(results(cell(right, "000"), cell("10", task="other")).scores)
    assert "Over the 2 settings here, constant gains most: 33.3 points" in overall
    assert "commonest class would do as well" in on_task and "only 3 items" in on_task
    assert "Only one set of shots" in on_task


@pytest.mark.parametrize(("counts", "verdict"), [([7], "is real"), (range(8), "could be chance")])
def test_a_verdict_allows_for_the_number_of_comparisons(counts, verdict):
    run = results(cell({"none": HALF} | {f"plus-{n}": better_by(n) for n in counts}))
    assert f"gain {verdict}" in advice(run.scores)[0] and run.estimates().gain_low.max() > 0
    assert (" helps" in str(run)) == (verdict == "is real")


def test_skewed_classes_are_judged_by_balanced_accuracy():
    right = {"none": "1" * 180 + "0" * 20, "eager": "110" * 60 + "1" * 20}
    run = results(cell(right, "0" * 180 + "1" * 20))
    assert "use eager (2 shots), which has a balanced accuracy of 83.3%" in advice(run.scores)[0]
    assert "+33.3" in str(run) and not harm_warnings(run.scores)


@pytest.mark.parametrize(("lead", "name"), [(1, "the default of tare predict"), (40, "batch")])
def test_only_a_clear_lead_overrules_what_predict_would_use(lead, name):
    right = {"none": HALF, "recommended": better_by(5), "batch": better_by(5 + lead)}
    text, _ = advice(results(cell(right, chosen={"recommended": "contextual"})).scores)
    assert f"use {name}" in text


def test_stale_results_are_not_advised():
    old = cell({"none": HALF, "batch": "1" * 100}, shots=4, stale=["data"])
    assert "the accuracy is 50.0%" in advice(results(old, cell(HALF)).scores)[0]


def test_only_a_clear_harm_is_warned_of():
    right = {"none": better_by(30), "batch": HALF, "pmi": better_by(29)}
    (warning,) = harm_warnings(results(cell(right)).scores)
    assert "batch loses 30.0 points on small, moods, 2 shots" in warning
