"""Paired differences: which conditions meet, and which are refused."""

import pytest
from hand_made import cell, lines, results

from experiments import RunError
from experiments.reporting.advice import advice
from experiments.reporting.comparisons import comparison_tables, model_tables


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
        ({"model": "tuned", "chat": "chat"}, ("small", "tuned")),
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


def test_a_study_s_variants_are_compared_only_without_the_usual_prompts():
    cells = [cell("10", attention=a, variant=v) for a in ("causal", "block") for v in ("", "order")]
    assert [line["variant"] for line in lines(compared(cells)[0])] == [""]
    assert len(compared(cells[1::2])[0].rows) == 1


def right(count):
    return "1" * count + "0" * (200 - count)


def test_the_summary_opens_with_the_leading_model_against_each_other_one():
    counts = {"small": 100, "large": 150, "twin": 148}
    tasks = {"moods": 0, "tones": 20}
    run = results(
        *(
            cell(right(n + more), model=m, task=t)
            for m, n in counts.items()
            for t, more in tasks.items()
        )
    )
    clear, unclear, *_ = advice(run.scores)
    assert str(run).startswith(clear) and clear.startswith("large is better than small.")
    assert "+25.0 points on average over 2 tasks" in clear
    assert unclear.startswith("These results cannot tell whether large is better than twin.")
    assert [table.title for table in compared(run.cells)] == [
        "large minus small",
        "large minus twin",
    ]
    header, *shown = model_tables(run.scores)[0].shown(bold="*%s")
    assert header[2:] == ["model", "moods", "tones", "mean"]
    assert [line[-1].split()[0] for line in shown] == ["55.0", "*80.0", "79.0"]


def test_an_accuracy_over_two_unlike_formats_stays_within_its_range():
    cells = [cell(right(40)), cell(right(160), format="terse"), cell(right(100), model="large")]
    assert lines(*model_tables(results(*cells).scores))[0]["moods"] == "50.0 ± 50.0"


def test_models_that_cannot_be_paired_get_no_winner():
    opening = advice(results(cell(right(50)), cell(right(150), model="large", limit=4)).scores)[0]
    assert "cannot be compared" in opening and "differ in limit" in opening
