"""`Results.estimates` and `Results.compare`."""

import numpy as np
import pytest
from hand_made import cell, results
from scipy import stats

import calib
from experiments import RunError


def marks(right):
    return "".join(map(str, right.astype(int)))


def rotating(right, **entry):
    """Cells whose seeds take the next items, given which they get right, [seeds, items]."""
    size, entry = right.shape[1], {"rotate": True, "test_rows": 10**6} | entry
    return [
        cell(marks(each), rows=range(seed * size, (seed + 1) * size), seed=seed, **entry)
        for seed, each in enumerate(right)
    ]


def test_estimates_have_each_accuracy_and_gain_with_its_interval():
    none, batch = np.random.default_rng(0).random((2, 3, 50)) < [[[0.5]], [[0.8]]]
    cells = [cell({"none": marks(none[s]), "batch": marks(batch[s])}, seed=s) for s in range(3)]
    cells[-1].info["stopped"] = "budget"
    frame = results(*cells, cell("10", shots=0)).estimates()
    assert frame[["shots", "method", "seeds", "items"]].to_numpy().tolist() == [
        [2, "none", 3, 150],
        [2, "batch", 3, 150],
        [0, "none", 1, 2],
    ]
    assert frame.stopped[0] == "budget" and frame.stopped.isna()[2] and frame.gain.isna()[0]
    assert frame.accuracy.tolist() == pytest.approx([none.mean(), batch.mean(), 0.5])
    assert (frame.low < frame.accuracy).all() and (frame.accuracy < frame.high).all()
    gain = frame.loc[1, ["gain", "gain_low", "gain_high"]].tolist()
    assert gain == pytest.approx(calib.paired_interval(1.0 * batch - none))


def test_only_the_intervals_that_were_narrowed_say_that_they_are_precise():
    group = {"group": "both", "group_size": 2, "stopped": "precision"}
    frame = results(cell("10", task="a", **group), cell("11", task="b", **group)).estimates()
    assert frame.task[frame.stopped.notna()].tolist() == ["both"]
    cells = cell({"none": "10", "batch": "11"}), cell("10", seed=1, stopped="precision")
    frame = results(*cells).estimates()
    assert frame.method[frame.stopped.notna()].tolist() == ["none"]


def test_a_group_whose_tasks_have_their_own_shots_has_one_mean():
    group = {"group": "both", "group_size": 2}
    cells = [cell("10", task="a", shots=0, **group), cell("11", task="b", shots=5, **group)]
    (mean,) = results(*cells).estimates().query("task not in ('a', 'b')").itertuples()
    assert (mean.task, mean.shots, mean.accuracy) == ("both (0 to 5 shots)", 5, 0.75)
    (mean,) = (
        results(*cells, cell("00", task="a", shots=5, **group))
        .scores.query("is_group")
        .itertuples()
    )
    assert (mean.task, mean.accuracy) == ("both", 0.5)


def test_seeds_with_one_prompt_count_each_item_once():
    right = np.arange(30) % 3 > 0
    turns = [np.arange(start, start + 20) % 30 for start in (0, 20)]
    cells = [
        cell(
            marks(right[rows]),
            "0" * 20,
            rows.tolist(),
            shots=0,
            seed=seed,
            rotate=True,
            test_rows=30,
        )
        for seed, rows in enumerate(turns)
    ]
    row = results(*cells).estimates().iloc[0]
    assert (row.low, row.high) == pytest.approx(tuple(stats.binomtest(20, 30).proportion_ci()))


def test_the_mean_over_tasks_uses_all_the_seeds_of_each():
    random, cells, by_seed = np.random.default_rng(0), [], []
    for task, seeds in [("moods", 20), ("tones", 40)]:
        small, large = random.random((2, seeds, 20)) < [[[0.5]], [[0.7]]]
        cells += rotating(small, task=task) + rotating(large, task=task, model="large")
        by_seed.append((1.0 * large - small).mean(1))
    frame = results(*cells).compare("small", "large").set_index("task")
    assert list(frame.index) == ["moods", "tones", "mean"] and set(frame.verdict) == {"better"}
    assert frame.difference["mean"] == pytest.approx(np.mean([each.mean() for each in by_seed]))
    error = np.hypot(*map(stats.sem, by_seed)) / 2
    assert (frame.high - frame.low)["mean"] == pytest.approx(2 * 2.05 * error, rel=0.2)


@pytest.mark.parametrize(("leads", "verdict"), [([40, 40, 40], "better"), ([130, 0, -10], "")])
def test_formats_are_a_further_source_of_luck(leads, verdict):
    cells = [
        cell(marks(np.arange(400) < 200 + more), model=model, format=f"format {number}")
        for number, lead in enumerate(leads)
        for model, more in [("small", 0), ("large", lead)]
    ]
    (row,) = results(*cells).compare("small", "large").itertuples()
    assert (row.format, row.difference, row.verdict) == ("all", pytest.approx(0.1), verdict)
    assert row.high - row.difference > stats.t.ppf(0.975, 2) * stats.sem(leads) / 400


def test_a_lead_in_one_of_many_tasks_gets_no_verdict():
    def compared(tasks):
        cells = [
            cell(marks(np.arange(100) < 50 + lead * (task == 0)), model=model, task=f"task {task}")
            for task in range(tasks)
            for model, lead in [("small", 0), ("large", 7)]
        ]
        return results(*cells).compare("small", "large").iloc[0]

    alone, among_many = compared(1), compared(6)
    assert alone.low == among_many.low > 0 and (alone.verdict, among_many.verdict) == ("better", "")


def test_what_cannot_be_paired_is_refused_with_the_reason():
    with pytest.raises(RunError, match="differ in limit"):
        results(cell("10"), cell("11", model="large", limit=2)).compare("small", "large")


def test_a_prompt_that_a_rotation_repeats_counts_once():
    entry = {"shots": 0, "rotate": True, "test_rows": 6}
    first = cell("1100", rows=[0, 1, 2, 3], **entry)
    found = results(first, cell("0011", rows=[4, 5, 0, 1], seed=1, **entry))
    assert found.estimates().accuracy.item() == pytest.approx(2 / 6)
    assert found.scores.accuracy.item() == pytest.approx(2 / 6)


def test_a_comparison_rests_on_the_seeds_that_both_sides_have():
    ours = [cell("1000" if seed < 2 else "1100", model="a", seed=seed) for seed in range(4)]
    theirs = [cell("1110", model="b", seed=seed) for seed in range(2, 5)]
    row = results(*ours, *theirs).compare("a", "b").iloc[0]
    assert (row.difference, row["items"]) == (0.25, 8)
