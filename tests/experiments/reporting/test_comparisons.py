"""Paired differences: which conditions meet, and which are refused."""

import pytest
from hand_made import cell, lines, results

from experiments import RunError
from experiments.reporting.comparisons import comparison_tables


def compared(cells, *pairs):
    return comparison_tables(results(*cells).scores, pairs)


def test_models_are_paired_on_the_seeds_and_methods_that_both_have():
    cells = [
        cell({"none": "1111", "batch": "1111"}),
        cell({"none": "1000", "batch": "1100", "pmi": "1111"}, seed=1),
        cell({"none": "1110", "batch": "1000"}, model="large", seed=1),
        cell({"none": "0000", "batch": "0000"}, model="large", seed=2),
    ]
    (table,) = compared(cells)
    found = {line["method"]: line["difference"] for line in lines(table)}
    assert (table.title, found) == ("large minus small", {"none": "+50.0", "batch": "-25.0"})


@pytest.mark.parametrize(
    ("entry", "pair"),
    [
        ({"attention": "block", "attention_digest": "mask"}, ("causal", "block")),
        ({"format": "terse", "data_digest": "d", "template_digest": "t"}, ("default", "terse")),
        ({"select": "nearest", "demo_indices": []}, ("random", "nearest")),
        ({"scoring": "channel"}, ("direct", "channel")),
        ({"verbalizer": "no/yes", "data_digest": "d"}, ("default", "no/yes")),
        ({"probe_set": "x", "probes": ["x"]}, ("default", "x")),
        ({"chat": "chat"}, ("small", "small (chat)")),
        ({"shots": 4}, ("2", "4")),
    ],
)
def test_each_axis_can_be_compared(entry, pair):
    (table,) = compared([cell("1000"), cell("1110", **entry)], pair)
    assert [line["difference"] for line in lines(table)] == ["+50.0"]


def test_methods_are_compared_within_each_condition():
    cells = [
        cell({"none": "0000", "batch": "1000", "pmi": "1110"}),
        cell({"none": "0000", "batch": "1100", "pmi": "1000"}, attention="block"),
    ]
    (table,) = compared(cells, ("batch", "pmi"))
    found = {line["attention"]: line["difference"] for line in lines(table)}
    assert found == {"causal": "+50.0", "block": "-25.0"}
    with pytest.raises(RunError, match="two of one kind"):
        compared(cells, ("block", "batch"))


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"verbalizer": "no/yes", "data_digest": "other"}, "their prompt"),
        ({"data_digest": "other"}, "their prompt"),
        ({"rows_digest": "other"}, "their data"),
        ({"select": "balanced"}, "their shots"),
        ({"demo_indices": [8, 9]}, "their shots"),
        ({"scoring": "channel"}, "scoring"),
        ({"limit": 4}, "limit"),
    ],
)
def test_runs_that_differ_in_more_than_the_model_are_not_paired(entry, reason):
    for pairs in ([], [("small", "large")]):
        (table,) = compared([cell("1000"), cell("1110", model="large", **entry)], *pairs)
        (note,) = table.notes
        assert not table.rows and note.startswith(
            f"Not paired, because the runs differ in {reason}"
        )


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(RunError, match="never run on the same"):
        compared([cell("10"), cell("10", model="large", shots=4)], ("small", "large"))


def test_models_under_their_own_layouts_are_paired():
    cells = [
        cell("1000"),
        cell("1110", model="adapted", attention="prefix"),
        cell("0000", model="adapted", trained_for_attention=False),
    ]
    (table,) = compared(cells, ("small", "adapted"))
    found = {line["attention"]: line["difference"] for line in lines(table)}
    assert found == {"causal": "-25.0", "causal / prefix": "+50.0"}


def test_identical_weights_are_named():
    for weights, is_named in [("small", True), ("other", False)]:
        (table,) = compared([cell("10"), cell("10", model="copy", weights_digest=weights)])
        assert ("small and copy have identical weights" in table.text()) == is_named


def test_a_study_s_variants_are_compared_only_on_request():
    cells = [cell("10", attention=a, variant=v) for a in ("causal", "block") for v in ("", "order")]
    assert len(compared(cells)[0].rows) == 1
    assert len(compared(cells, ("causal", "block"))[0].rows) == 2
