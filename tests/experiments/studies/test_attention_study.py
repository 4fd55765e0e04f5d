"""`tare study attention`: its tables against counts made by hand, and its shares against NumPy."""

import itertools
from functools import partial

import numpy as np
import pytest
from masks_by_hand import Example

import experiments
from experiments.reporting.comparisons import comparison_tables

STUDY = partial(experiments.study, "attention")
DIGITS = {"instruction": "#", "after_instruction": "!", "separator": ";"}
DIGITS |= {"template": "<{input}> {answer}"}


def test_the_tables(run, tiny_folder):
    results = run(function=STUDY, shots=2, seeds=[0, 1], methods="none", orders=2)
    rows = [line.split() for line in str(results).splitlines() if line.startswith(str(tiny_folder))]
    marked = {row[1]: "never" in row for row in rows}
    assert marked == {"causal": False} | dict.fromkeys(
        ["prefix", "block", "prefix-sink", "parallel"], True
    )

    def says_glad(layout, variant):
        cells = (c for c in results.cells if c.info["attention"] == layout)
        chosen = [cell for cell in cells if cell.info["variant"] == variant]
        return np.array([r["predictions"]["none"] == "glad" for c in chosen for r in c.records])

    def accuracy(layout):
        return 100 * np.mean(says_glad(layout, "") == np.tile([False, True], 20))

    def numbers(layout):
        own = (row for row in rows if row[1] == layout)
        return [[float(value) for value in row[row.index("none") + 1 :]] for row in own]

    (*_, change, _, _), (_, changed, low, high), (_, majority, _, _, recency, _, _) = numbers(
        "block"
    )
    assert change == pytest.approx(accuracy("block") - accuracy("causal"), abs=0.06)
    differs = says_glad("block", "order 1-2") != says_glad("block", "order 2-1")
    assert low < changed == pytest.approx(100 * differs.mean(), abs=0.06) and changed < high
    assert numbers("parallel")[1][:3] == [0, 0, 0]
    glad = {p: 100 * says_glad("block", f"labels {p}").mean() for p in ("00", "01", "10", "11")}
    expected = [(glad["11"] - glad["00"]) / 2, glad["01"] - glad["10"]]
    assert [majority, recency] == pytest.approx(expected, abs=0.06)

    # Each pair of layouts has one row. Its 2 orders and 4 patterns of labels are shown on request.
    assert [len(table.rows) for table in comparison_tables(results.scores, [])] == [1] * 10
    assert len(comparison_tables(results.scores, [("causal", "block")])[0].rows) == 1 + 2 + 4


def test_what_the_last_token_attends_to(run, make_task, tiny, tmp_path):
    train = [("12", "sad"), ("345", "glad"), ("6", "good")]
    rows = {"train_rows": train, "test_rows": [("78", "sad")], "classes": ["sad", "glad", "good"]}
    task = make_task(formats={"default": DIGITS}, **rows)
    options = {"attention": ["causal", "parallel"], "shots": 3, "seeds": 0, "methods": "none"}
    options["limit"] = 1
    cells = run(task, STUDY, report=True, **options).cells
    for cell in cells:
        texts, labels = zip(*(train[row] for row in cell.info["demo_indices"]), strict=True)
        example, seen = Example(texts, "78", labels=[f" {word}" for word in labels]), []
        example.logits(tiny, cell.info["attention"], seen=seen)
        weights, tokens = np.mean(seen[1::2], axis=1)[:, -1], example.tokens()

        def share(condition, weights=weights, tokens=tokens):
            return pytest.approx(weights @ list(map(condition, tokens)), abs=1e-4)

        shares = cell.info["last_token_attention"]
        assert shares["by_part"]["first token"] == share(lambda t: t.index == 0)
        assert shares["by_part"]["shots' inputs"] == share(lambda t: t.is_input and t.shot < 3)
        assert shares["by_part"]["shots' labels"] == share(lambda t: t.is_label)
        assert shares["by_part"]["item"] == share(lambda t: t.shot == 3)
        assert np.sum([*shares["by_part"].values()], axis=0) == pytest.approx(1, abs=1e-4)
        for (key, only_labels), n in itertools.product([("by_shot", 0), ("by_label", 1)], range(3)):
            found = np.array(shares[key])[:, n]
            assert found == share(lambda t, n=n, o=only_labels: t.shot == n and t.is_label >= o)
    page = (tmp_path / "run/report/index.html").read_text()
    assert "What the last token attends to" in page and "Attention by a shot" in page
    later = run(task, **options | {"methods": "contextual"}).cells
    assert [c.info["last_token_attention"] for c in later] == [
        c.info["last_token_attention"] for c in cells
    ]


def test_a_dry_run_counts_the_patterns_by_their_own_few_items(run):
    text = str(run(function=STUDY, attention="causal", shots=2, seeds=0, limit=16, dry_run=True))
    rows = [line.split()[-4:-1] for line in text.splitlines() if ", causal " in line]
    (_, prompts, tokens), (_, pattern_prompts, pattern_tokens) = np.array(rows, int)
    assert (prompts, pattern_prompts) == (16, 4 * 2)
    assert pattern_tokens / pattern_prompts == pytest.approx(tokens / prompts, rel=0.2)
