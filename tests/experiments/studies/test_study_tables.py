"""The studies' tables, from cells that are made by hand and have known effects."""

import itertools

import numpy as np
import pytest
from hand_made import LABELS, cell, results
from matplotlib.figure import Figure
from scipy.special import expit, log_softmax
from scipy.stats import pearsonr, ttest_1samp

from experiments import CellResult, studies
from experiments.results.scores import score_frame


def section(name, cells, facts=None, compare=()):
    return studies.find(name).section(score_frame(cells), facts or {}, compare)


def table(found, title):
    """Returns the table's unrounded values. Of two columns with one name, the last is kept."""
    (match,) = (each for each in found.tables + found.details if each.title.startswith(title))
    plain = [[getattr(value, "value", value) for value in row] for row in match.rows]
    return [dict(zip(match.columns, row, strict=True)) for row in plain]


def values(rows, columns, **wanted):
    (found,) = (each for each in rows if each.items() >= wanted.items())
    return pytest.approx([found[column] for column in columns.split(", ")], abs=1e-9)


def with_records(base, changes):
    records = [record | change for record, change in zip(base.records, changes, strict=True)]
    return CellResult.of(base.info, records)


def generated(answers, predictions, kept=None, **entry):
    """A cell of free answers, in which each letter is an item's answer or prediction."""
    right = "".join(str(int(a == p)) for a, p in zip(answers, predictions, strict=True))
    base = cell(right, labels=None, kind="generation", **entry)
    items = zip(answers, predictions, kept or [base.info["shots"]] * len(right), strict=True)
    changes = [{"answer": a, "predictions": {"none": p}, "shots_kept": n} for a, p, n in items]
    return with_records(base, changes)


def pattern_cells(shots, **entry):
    """In these, `none` repeats the last shot's label for four of eight items, and else says sad."""
    for labels in map("".join, itertools.product("01", repeat=shots)):
        right = "00111100" if labels[-1] == "1" else "11001100"
        yield cell(right, "00110011", shots=shots, variant=f"labels {labels}", **entry)


def test_paper_sets_the_published_values_beside_ours():
    cells = [cell("1100", task="sst2", shots=0, seed=seed) for seed in (0, 1)]
    cells += [cell(right, task="sst2", shots=4, seed=n) for n, right in enumerate(["1000", "1110"])]
    ours, _, published = section("paper", cells).tables[0].rows
    assert (ours[3].value, ours[5], ours[6].value) == (50, None, 50)
    assert ours[4].value == pytest.approx(43.24, abs=0.01)  # Clopper and Pearson's, for 2 of 4
    assert published[1] == "GPT-2 XL, published: contextual"
    assert (published[3].value, published[6].value) == (82.0, 73.8)


def test_paper_counts_only_clear_wins_and_losses():
    calibrated = {"better": "11" * 40, "worse": "00" * 40, "unclear": "11" + "10" * 39}
    cells = [cell({"none": "10" * 40, "batch": calibrated[t]}, task=t) for t in calibrated]
    found = table(section("paper", cells), "Wins and losses")
    columns = "settings, gain, helps, hurts, worst"
    assert values(found, columns, where="worse, 2-shot") == [3, 1.25 / 3, 1, 1, -50]


def test_order_spreads_over_the_orders_of_each_seed():
    right = {(0, "1-2"): "1111", (0, "2-1"): "1100", (1, "1-2"): "1000", (1, "2-1"): "1000"}
    cells = [cell(right[seed, name], seed=seed, variant=f"order {name}") for seed, name in right]
    whole = section("order", [*cells, cell("0000")])
    assert values(table(whole, "Effect of order"), "sd, accuracy, % changed") == [12.5, 50, 25]
    found, columns = table(whole, "Order"), "sd, worst, best"
    assert values(found, columns, seed="0") == [25, 50, 100]
    assert values(found, columns, seed="1") == [0, 25, 25]
    assert values(found, columns, seed="all") == [np.std([100, 50, 25, 25]), 25, 100]


def test_comparing_layouts_over_orders_adds_no_luck_of_the_orders():
    right = {"causal": ["1100" * 9] * 2, "block": ["1111" * 9, "1100" * 9]}
    orders = ("order 1-2", "order 2-1")
    cells = [cell(right[a][n], attention=a, variant=orders[n]) for a in right for n in (0, 1)]
    (found,) = results(*cells).compare("causal", "block").itertuples()
    assert 0.1 < found.low < found.difference == 0.25


def test_format_counts_the_formats_on_which_a_method_gains():
    batch = {"default": "1111", "other": "0000", "third": "1110", "fourth": "0011"}
    cells = [cell({"none": "1100", "batch": batch[f]}, format=f, data_digest=f) for f in batch]
    found = section("format", [*cells, cell("1111", shots=0)])
    columns = "shots, formats, mean, worst, best, gains on, loses on"
    summary, details = table(found, "Across formats"), table(found, "Each format")
    assert values(summary, columns, method="batch") == [2, 4, 56.25, 0, 100, 2, 1]
    assert values(details, "mean, gain", format="other", method="batch") == [0, -50]
    assert len(summary) == 2


def planted(effects, **entry):
    """Pattern cells whose log-odds add up the `effects` [seeds, shots]. Items rotate."""
    for seed, by_shot in enumerate(effects):
        for labels in itertools.product((0, 1), repeat=len(by_shot)):
            name, items = "labels " + "".join(map(str, labels)), [2 * seed, 2 * seed + 1]
            base = cell("11", rows=items, shots=len(labels), seed=seed, variant=name, **entry)
            odds = np.dot(labels, by_shot) + np.array([-2, 1]) + seed
            changes = [
                {"predictions": {"none": LABELS[int(x > 0)]}, "confidence": {"none": expit(abs(x))}}
                for x in odds
            ]
            yield with_records(base, changes)


def test_bias_measures_planted_effects_in_log_odds():
    effects = np.random.default_rng(0).normal([0.2, 0.5, 1], 0.3, (6, 3))
    found = section("bias", list(planted(effects)))
    assert values(table(found, "Effect of each"), "shot 1, shot 2, shot 3") == list(effects.mean(0))
    (line,), recency = table(found, "Majority and recency"), effects[:, 2] - effects[:, 0]
    assert values([line], "majority, recency") == [effects.mean(), recency.mean()]
    assert values([line], "95% low, 95% high") == list(
        ttest_1samp(recency, 0).confidence_interval()
    )


def test_biases_are_paired_between_models_on_the_seeds_that_both_have():
    effects = np.random.default_rng(0).normal(0, 2, (5, 2))
    cells = [*planted(effects), *planted(effects[:4] + np.array([0, 0.1]), model="large")]
    (usual,) = table(section("bias", cells), "Majority and recency: paired")
    assert values([usual], "majority, recency, 95% low") == [0.05, 0.1, 0.1]
    (asked,) = table(
        section("bias", cells, compare=[("large", "small")]), "Majority and recency: p"
    )
    assert values([asked], "recency", model="small", minus="large") == [-0.1]


def test_precision_takes_log_odds_as_points_at_even_odds():
    scores = score_frame(list(planted([[0, 1], [0, 2], [0, 3]])))
    _, recency = studies.find("bias").targets(scores, ())
    low, high = ttest_1samp([1, 2, 3], 0).confidence_interval()
    assert recency.interval == pytest.approx([2 / 4, low / 4, high / 4])


def test_bias_needs_every_pattern_and_both_labels_scores():
    for cells in (list(pattern_cells(2))[:3], list(pattern_cells(2, items_with_unlisted_labels=1))):
        assert not section("bias", cells).tables


def test_bias_counts_repeats_of_only_the_shots_that_were_kept():
    cells = [generated("cbcc", "aaba", kept=[2, 2, 2, 1], demo_answers=["a", "b"])]
    found = table(section("bias", cells), "Repeated answers")
    assert values(found, "predictions, answers, shot 1, shot 2") == [75, 25, 50, 0]


def test_bias_correlates_predictions_with_counts_in_the_corpus():
    facts = {"moods default": {"corpus": "news.txt", "counts": {"a": 1, "b": 2, "c": 30}}}
    found = table(section("bias", [generated("aaabbbcc", "cccczzzb", shots=0)], facts), "Common")
    logs, rates, true_rates = np.log([2, 3, 31]), np.array([0, 1, 4]), np.array([3, 3, 2])
    expected = [pearsonr(logs, rates)[0], pearsonr(logs, rates - true_rates)[0], 37.5, 0]
    columns = "r, rate", "r, excess", "% predicted", "% right"
    assert [found[0][column] for column in columns] == pytest.approx(expected)
    assert found[0]["most favoured"] == "z"


def test_bias_correlates_only_over_a_verbalizers_own_words():
    facts = {"moods default": {"corpus": "news.txt", "counts": {"sad": 1, "glad": 2, "bad": 30}}}
    (found,) = table(section("bias", [cell("1011", shots=0)], facts), "Common")
    assert found["r, rate"] is None  # two answers are too few


@pytest.mark.parametrize(
    ("name", "key", "names"),
    [
        ("paper", "task", "xy"),
        ("order", "variant", ["order 1-2", "order 2-1"]),
        ("format", "format", "xy"),
        ("attention", "attention", ["causal", "prefix"]),
    ],
)
def test_studies_show_free_answers(name, key, names):
    found = section(name, [generated("abc", "abb", **{key: each}) for each in names])
    assert "66.7" in found.tables[0].text()
    for plot in found.plots:
        plot.draw(Figure())


def oracle_gaps(held_out, **entry):
    right = {"none": "10" * 40, "batch": "1110" * 20, "oracle-heldout": held_out}
    return table(section("oracle", [cell(right | {"oracle": "1" * 80}, **entry)]), "Oracle")


def test_oracle_shows_the_shots_kept_and_the_share_of_a_clear_gap_only():
    found = oracle_gaps("1" * 80, shots=16, mean_shots_kept=5.5, items_with_dropped_shots=20)
    assert values(found, "kept, % overflow, % of gap", method="batch") == [5.5, 25, 50]
    assert found[1]["95% low"] < 50 < found[1]["95% high"] < 100
    assert {row["% of gap"] for row in oracle_gaps("11" + "10" * 39)} == {None}


def test_oracle_compares_both_fits():
    random = np.random.default_rng(0)
    answers, free = np.arange(30) % 2, random.normal(size=(4, 2))
    oracle = free + random.normal(0, 0.5, (4, 2))
    logprobs = log_softmax(random.normal(size=(4, 30, 2)) + np.eye(2)[answers] - free[:, None], -1)
    cells = []
    for seed in range(4):
        fits = {"contextual": free[seed], "oracle": oracle[seed]}
        stored = {m: [{"shots_kept": 2, "log_weights": w.tolist()}] for m, w in fits.items()}
        base = cell(dict.fromkeys(["none", *fits], "1" * 30), seed=seed, calibrations=stored)
        cells.append(with_records(base, [{"logprobs": row} for row in logprobs[seed].tolist()]))

    def accuracy(seed, log_weights):
        return 100 * np.mean((logprobs[seed] + log_weights).argmax(1) == answers)

    centred = ((each - each.mean(1, keepdims=True)).ravel() for each in (free, oracle))
    transferred = np.mean([accuracy(a, oracle[b]) for a in range(4) for b in range(4) if a != b])
    curve = [np.mean([accuracy(s, n / 20 * free[s]) for s in range(4)]) for n in range(41)]
    found = table(section("oracle", cells), "Content-free and oracle W")
    columns = "correlation, transferred oracle, at that strength"
    assert values(found, columns) == [pearsonr(*centred)[0], transferred, max(curve)]
    assert curve[round(20 * found[0]["best strength"])] == pytest.approx(max(curve))


@pytest.fixture(scope="module")
def layouts():
    """Under `block`, accuracy is higher and the order matters. Seeds lack different items."""
    cells = []
    for layout, usual, swapped in [("causal", "1100", "1100"), ("block", "1110", "0110")]:
        entry = {"attention": layout, "trained_for_attention": layout == "causal"}
        variants = {"": usual, "order 1-2": usual, "order 2-1": swapped}
        for (variant, right), seed in itertools.product(variants.items(), (0, 1)):
            cells.append(cell(right, rows=[0, 1, 2, 3 + seed], seed=seed, variant=variant, **entry))
        cells += pattern_cells(2, **entry)
    return cells


def test_attention_compares_accuracy_order_and_bias(layouts):
    found = section("attention", layouts)
    causal, block = table(found, "Attention:")
    assert (causal[""], causal["change"]) == ("", None)
    assert (block[""], block["change"]) == ("never trained for", pytest.approx(25))
    causal, block = table(found, "Effect of order: moods")
    assert values([causal], "sd, % changed") == [0, 0]
    assert values([block], "sd, % changed") == [12.5, 25]
    assert block["95% low"] < 25 < block["95% high"]
    assert values(table(found, "Effect of order: paired"), "% changed") == [25]
    biases = table(found, "Majority and recency: moods")
    expected = [25, np.log(3) / 2, np.log(3)]
    assert values(biases, "% glad, majority, recency", attention="block") == expected


def test_attention_tells_ways_of_prompting_apart():
    found = section("attention", [cell("10", select=way) for way in ("random", "balanced")])
    assert len({each.title for each in found.tables}) == 2


@pytest.mark.parametrize("name", ["order", "format", "bias", "content-free", "oracle"])
def test_a_study_that_was_interrupted_before_its_own_cells_has_no_tables(name):
    assert not section(name, [cell("10", shots=0)]).tables
    assert not section(name, []).tables
