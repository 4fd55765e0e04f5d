"""The frames of cells, items and scores, and what is derived from them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hand_made import bits, cell, results

from calib.intervals import gain_interval
from experiments.results.aggregates import aggregates
from experiments.results.grouping import rows
from experiments.results.pairing import difference, gain
from experiments.results.subsets import alike_but_for, headline
from experiments.results.titles import title
from experiments.spec.roles import AXES, SETTINGS


def member(task, right, **entry):
    return cell(right, task=task, **{"group": "all", "group_size": 3} | entry)


def test_the_public_frames_can_be_grouped_by_every_axis_and_setting():
    run = results(
        cell({"none": "1000", "batch": "1110"}, refused=["pmi"]),
        cell("1100", seed=1, verbalizer="no/yes", prior=[0.7, 0.3]),
    )
    cells, items = run.to_pandas(), run.items_to_pandas()
    assert list(cells.method) == ["none", "batch", "none"]
    assert list(cells.accuracy) == [0.25, 0.75, 0.5]
    assert cells.groupby([*AXES, *SETTINGS], dropna=False).ngroups == 2
    means = items.groupby([*AXES, "method"], sort=False).correct.mean()
    assert list(means) == [0.25, 0.75, 0.5]


def test_only_seeds_are_averaged():
    others = [
        {"limit": 4},
        {"prior": [0.7, 0.3]},
        {"labelled": 30},
        {"chat": "chat"},
        {"attention_digest": "edited"},
        {"data_digest": "edited"},
    ]
    cells = [cell("1000"), cell("1110", seed=1), *(cell("1111", seed=2, **e) for e in others)]
    scores = results(*cells).scores
    assert list(scores.seeds) == [[0, 1], *[[2]] * len(others)]
    assert list(scores.accuracy) == [0.5, *[1] * len(others)]


def test_stale_cells_have_their_own_rows_and_come_last():
    scores = results(cell("0000", stale=["prompt"]), cell("1111", seed=1)).scores
    assert list(scores.accuracy) == [1, 0]
    assert list(map(title, rows(scores))) == [
        "moods on small",
        "moods on small, STALE (earlier prompt)",
    ]


@pytest.mark.parametrize(
    ("entry", "ending"),
    [
        ({"select": "first"}, "small"),
        ({"attention": "block", "scoring": "channel"}, "small, block attention, channel scoring"),
        ({"dtype": "bfloat16", "labelled": 30}, "small, dtype bfloat16, labelled 30"),
        ({"prior": [0.7, 0.3], "prior_from": "train"}, "small, prior train"),
        ({"endpoint": "http://127.0.0.1:80/v1", "dtype": "unknown"}, "small at 127.0.0.1:80"),
    ],
)
def test_a_title_names_what_is_unusual(entry, ending):
    assert title(rows(results(cell("10", **entry)).scores)[0]) == f"moods on {ending}"


def test_conditions_that_would_share_a_title_are_told_apart():
    scores = results(cell("10", limit=2), cell("101", seed=1, limit=3)).scores
    assert list(map(title, rows(scores))) == ["moods on small, limit 2", "moods on small, limit 3"]


def test_what_follows_from_an_axis_may_vary_with_it():
    cells = cell("10"), cell("10", model="large", chat="chat"), cell("10", model="big", limit=2)
    groups = alike_but_for(results(*cells).scores, "model")
    assert [list(same.model) for same in groups] == [["small", "large"], ["big"]]


@pytest.mark.parametrize(("average", "expected"), [("members", (1 + 1 / 6) / 2), ("items", 3 / 8)])
def test_a_group_averages_the_seeds_that_all_its_members_have(average, expected):
    cells = [
        member("a", {"none": "11", "batch": "00"}, average=average),
        member("a", "00", seed=1, average=average),
        member("b", "100000", average=average),
    ]
    none, batch = rows(headline(results(*cells).scores))
    assert (none.task, none.seeds, batch.has_result) == ("all (2 of 3)", [0], False)
    assert none.accuracy == pytest.approx(expected)
    (entry,) = aggregates(cells)
    assert (entry["members"], entry["size"], entry["partial"]) == (["a", "b"], 8, True)
    assert entry["metrics"] == {"none": {"accuracy": pytest.approx(expected)}}


def test_a_benchmark_is_summarised_over_its_formats():
    marks = {"a": "1000", "b": "1100", "c": "1111"}
    (entry,) = aggregates([cell(right, format=f, benchmark=True) for f, right in marks.items()])
    assert (entry["format"], entry["prompts"]) == ("all prompts", 3)
    assert entry["metrics"]["none"] == pytest.approx({"max": 1, "median": 0.5, "mean": 7 / 12})


def test_a_difference_lines_up_seeds_and_items():
    before, after = ["1001011010" * 3, "0101001100" * 3], ["1101011110" * 3, "1101101101" * 3]
    backwards = list(range(29, -1, -1))
    cells = [cell(marks, seed=seed) for seed, marks in enumerate([*before, "0" * 30])]
    for seed, marks in enumerate(after):
        cells.append(cell(marks[::-1] + "1", rows=[*backwards, 30], model="large", seed=seed))
    expected = gain_interval(*([np.array(list(map(bits, each)))] for each in (before, after)))
    assert difference(*rows(results(*cells).scores)) == expected


def test_seeds_with_one_prompt_count_once():
    right = {"none": "1000100010", "batch": "1110101110"}
    once, thrice = ([cell(right, shots=0, seed=seed) for seed in range(n)] for n in (1, 3))
    assert gain(rows(results(*thrice).scores)[1]) == gain(rows(results(*once).scores)[1])


def test_an_oracle_cannot_lose():
    right = {"none": "10101010", "oracle": "11101010", "batch": "11101010"}
    _, oracle, batch = rows(results(cell(right)).scores)
    assert gain(batch).low < gain(oracle).low == 0


def test_an_ensemble_is_the_vote_of_its_seeds_on_the_items_that_all_have():
    marks = ["11001", "10100", "0110"]
    run = results(*(cell(right, seed=s, ensemble=["seeds"]) for s, right in enumerate(marks)))
    items = run.items_to_pandas().query("variant == 'ensemble of 3 seeds'")
    votes = np.sum([bits(right[:4]) for right in marks], axis=0)
    assert list(items.correct) == list(votes >= 2)


NEW_OPTIONS = """
import sys
from experiments.spec import roles
roles.AXES += ("tone",)
roles.SETTINGS += ("stop_words",)
roles.DEFAULTS |= {"tone": "plain", "stop_words": None}
import hand_made
from experiments.reporting.comparisons import comparison_tables
assert "pandas" not in sys.modules

polite = {"tone": "polite", "data_digest": "other", "template_digest": "other"}
run = hand_made.results(
    hand_made.cell("1000"),
    hand_made.cell("1110", **polite),
    hand_made.cell("1111", stop_words=["a"], **polite),
)
print(run, *(table.text() for table in comparison_tables(run.scores, [("plain", "polite")])))
print(run.to_pandas()[["tone", "stop_words"]].values.tolist())
"""


def test_a_new_axis_and_a_new_setting_need_no_code_here():
    support = Path(__file__).parents[2] / "support"
    command = [sys.executable, "-c", NEW_OPTIONS]
    text = subprocess.run(command, cwd=support, capture_output=True, text=True, check=True).stdout
    titles = [line for line in text.splitlines() if line.startswith("moods on")]
    assert titles == [
        "moods on small",
        "moods on small, tone polite",
        "moods on small, tone polite, stop words ['a']",
    ]
    assert "polite minus plain" in text and "+50.0" in text and "differ in stop_words" in text
    assert "[['plain', None], ['polite', None], ['polite', ('a',)]]" in text
