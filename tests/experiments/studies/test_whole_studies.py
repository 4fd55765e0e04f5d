"""One run of each study with the tiny model. The other files check plans and tables without one."""

import itertools
from functools import partial

import numpy as np
import pytest
from masks_by_hand import Example
from matplotlib.figure import Figure

import calib
import experiments
from experiments import RunError, studies

FORMATS = {
    "default": {"template": "{input}\nMood: {answer}"},
    "other": {"template": "{input} is {answer}.", "labels": ["bad", "good"]},
}
DIGITS = {"instruction": "#", "after_instruction": "!", "separator": ";"}
DIGITS |= {"template": "<{input}> {answer}"}


@pytest.fixture
def study(run, make_task):
    def call(name, task=None, **options):
        usual = {"shots": 2, "seeds": [0, 1], "limit": 6}
        task = task or make_task(formats=FORMATS)
        return run(task, partial(experiments.study, name), **usual | options)

    return call


def drawn_titles(results):
    """Draws the study's figures without rendering them, which is the slow part."""
    ((name, facts),) = results.studies.items()
    plots = studies.find(name).section(results.scores, facts, ()).plots
    for plot in plots:
        plot.draw(Figure())
    return [plot.title.partition(":")[0] for plot in plots]


def mine(evidence):
    return calib.batch(evidence.logprobs)


@pytest.mark.parametrize(
    ("name", "options", "figures"),
    [
        ("paper", {}, []),
        ("order", {}, ["Order"]),
        ("format", {}, ["Formats", "Accuracy across formats"]),
        (
            "bias",
            {"shots": [0, 2], "seeds": 0},
            ["Patterns of labels", "Threshold", "Common tokens"],
        ),
        pytest.param("oracle", {}, ["moods on"] * 2, marks=pytest.mark.slow),
    ],
)
def test_a_study_takes_a_users_method_and_can_be_loaded(study, name, options, figures, tmp_path):
    results = study(name, methods=mine, **options)
    assert "mine" in str(results).split()
    assert str(experiments.load(tmp_path / "run")) == str(results)
    titles = drawn_titles(results)
    assert all(title.startswith(start) for title, start in zip(titles, figures, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["paper", "order", "format", "bias", "content-free", "oracle", "attention"]
)
def test_every_study_runs_to_a_precision_and_compares(study, name):
    layouts = ["causal", "prefix"]
    options = {"seeds": None, "limit": 4, "attention": layouts, "methods": "none"}
    results = study(name, precision=45, compare=["causal,prefix"], **options)
    assert {c.info.get("stopped") for c in results.cells} & {"precision", "test set"}
    assert len({tuple(cell.rows) for cell in results.cells}) > 2
    assert len(results.compare(*layouts)) == results.estimates().method.nunique()


def test_content_free_equals_a_run_with_one_probe(study, run):
    results = study("content-free", seeds=0)
    assert drawn_titles(results) == ["Gain by probe"]
    alone = run(probes="the man.", seeds=0, limit=6).cells[-1]
    ours = [record["confidence"]['probe "the man."'] for record in results.cells[0].records]
    assert ours == pytest.approx([r["confidence"]["contextual"] for r in alone.records], abs=1e-4)


def test_attention_records_what_the_last_token_attends_to(study, run, make_task, tiny):
    train = [("12", "sad"), ("345", "glad"), ("6", "good")]
    rows = {"train_rows": train, "test_rows": [("78", "sad")], "classes": ["sad", "glad", "good"]}
    task = make_task(formats={"default": DIGITS}, **rows)
    options = {"attention": ["causal", "parallel"], "shots": 3, "seeds": 0, "limit": 1}
    results = study("attention", task, methods="none", **options)
    cells = results.cells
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
    assert drawn_titles(results)[1:] == [
        "What the last token attends to",
        "Attention by a shot's place",
    ]
    later = run(task, methods="contextual", **options).cells
    assert [c.info["last_token_attention"] for c in later] == [
        c.info["last_token_attention"] for c in cells
    ]


def test_a_dry_run_counts_the_patterns_by_their_own_few_items(study):
    text = str(study("attention", attention="causal", shots=2, seeds=0, limit=16, dry_run=True))
    rows = [line.split()[-4:-1] for line in text.splitlines() if ", causal " in line]
    (_, prompts, tokens), (_, pattern_prompts, pattern_tokens) = np.array(rows, int)
    assert (prompts, pattern_prompts) == (16, 4 * 2)
    assert pattern_tokens / pattern_prompts == pytest.approx(tokens / prompts, rel=0.2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("colour", {}, "Unknown study"),
        ("order", {"shots": 1}, "at least 2"),
        ("format", {"format": "other"}, "two or more formats"),
        ("paper", {"orders": 3}, "belongs to the study order"),
        ("bias", {"limit": 1}, "a test row of each class"),
    ],
)
def test_a_study_that_does_not_fit_is_refused(study, name, options, message):
    with pytest.raises(RunError, match=message):
        study(name, **options)
