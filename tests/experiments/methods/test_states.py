"""Hidden states from the scoring pass, and the methods that read them."""

import json

import ml_dtypes
import numpy as np
import pytest
from tiny import Tiny

import calib
import experiments
import gpt
from experiments.evaluate.methods import calibrating
from experiments.evaluate.scoring import scorer
from experiments.evaluate.scoring.state_store import StateStore
from gpt.inference.engine import Engine

ONE_CELL = {"shots": 2, "seeds": 0}


@pytest.fixture(scope="module")
def deep():
    return Tiny(layers=5, width=16)


@pytest.fixture(scope="module")
def deep_folder(deep, tmp_path_factory):
    return deep.save(tmp_path_factory.mktemp("deep"))


def spy_on(run, task=None, consumes="unlabelled inputs", read=lambda e: e.states, **options):
    seen = []

    def spy(evidence):
        seen.append((evidence, read(evidence)))
        return evidence.logprobs

    methods = [experiments.Method("spy", spy, consumes=consumes), *options.pop("methods", [])]
    (cell,) = run(task, methods=methods, **ONE_CELL | options).cells
    return cell, seen


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attention": "prefix"},
        pytest.param({"mesh": "data=4,model=2"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_states_equal_numpy(run, make_task, deep, deep_folder, options):
    """Inputs share openings, repeat, and cross the rows of the token tree."""
    random = np.random.default_rng(0)
    words = (random.choice(["very", "good", "qz" * 9], random.integers(1, 7)) for _ in range(30))
    rows = [("t " + " ".join(each), "sad") for each in words]
    task = make_task(test_rows=[*rows, rows[0]])
    _, ((evidence, states),) = spy_on(run, task, model=deep_folder, methods=["cluster"], **options)
    encode = gpt.load(deep_folder).tokenizer.encode
    shots = "".join(f"{text}\nMood: {answer}\n\n" for text, answer in evidence.shots)
    assert states.shape == (31, 6, 16) and states.dtype == np.float32
    for text, found in zip(evidence.inputs, states, strict=True):
        tokens, seen = encode(f"{shots}{text}\nMood:"), []
        attend = np.ones((len(tokens),) * 2, bool) if options.get("attention") else None
        deep.logits(tokens, attend=attend, seen=seen)
        kept = np.array(seen[::2])[[2, 3, 4]]
        own = len(encode(shots))
        own -= encode(f"{shots}\nMood:")[:own] != tokens[:own]
        expected = np.concatenate([kept[:, -1], kept[:, own:].mean(1)])
        np.testing.assert_allclose(found, expected, rtol=2**-8, atol=1e-3)


def test_states_come_with_the_scores_and_are_stored(run, make_task, lm, tmp_path, monkeypatch):
    task, forward, tokens = make_task(test_rows=40), Engine.forward, []

    def counting(self, rows, *rest):
        tokens.extend(len(row.tokens) for row in rows)
        return forward(self, rows, *rest)

    monkeypatch.setattr(Engine, "forward", counting)
    (plain,) = run(task, methods="batch", out=tmp_path / "plain", **ONE_CELL).cells
    without_states = sum(tokens)
    assert not list(tmp_path.glob("plain/scores/*/*.safetensors"))
    (cell,) = run(task, methods="cluster", **ONE_CELL).cells
    assert sum(tokens) < 2.1 * without_states
    np.testing.assert_allclose(cell.logprobs, plain.logprobs, atol=1e-5)
    (file,) = tmp_path.glob("run/scores/*/*.safetensors")
    assert file.stat().st_size < 40 * (12 * lm.config.hidden_size + 50) + 200

    tokens.clear()
    _, ((_, states),) = spy_on(run, task)
    assert not tokens
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    later, ((_, again),) = spy_on(run, task)
    assert tokens and (later.logprobs == cell.logprobs).all()
    np.testing.assert_allclose(again, states, rtol=float(ml_dtypes.finfo(ml_dtypes.bfloat16).eps))


def test_hidden_and_cluster_are_the_functions_of_calib(run):
    cell, ((evidence, (states, rows)),) = spy_on(
        run,
        consumes="labels",
        read=lambda e: (e.states, e.labelled),
        methods=["hidden", "cluster"],
        labelled=50,
    )
    assert len(rows.classes) == cell.info["metrics"]["hidden"]["labelled_rows"] == 50
    for name, expected in [
        ("hidden", calib.hidden(evidence.logprobs, states, *rows)),
        ("cluster", calib.cluster(evidence.logprobs, states)),
    ]:
        found = [record["confidence"][name] for record in cell.records]
        np.testing.assert_allclose(found, np.exp(expected.max(-1)), atol=1e-6)


def test_hidden_learns_what_label_words_cannot_say(run, make_task):
    def rows(start, stop):
        return [
            (f"{n} {'xxx' if n % 2 else 'qqq'}", "sad" if n % 2 else "glad")
            for n in range(start, stop)
        ]

    (cell,) = run(
        make_task(train_rows=rows(0, 60), test_rows=rows(60, 100)), methods="hidden", **ONE_CELL
    ).cells
    assert cell.info["metrics"]["hidden"]["accuracy"] > 0.95
    assert cell.info["metrics"]["hidden"]["ece"] < 0.1


@pytest.mark.parametrize("one_file", [False, True])
def test_hidden_never_sees_a_shot_or_an_evaluated_row(run, make_task, tmp_path, one_file):
    rows = [(f"t{n}", ["sad", "glad"][n % 2]) for n in range(30)]
    task = make_task(train_rows=[*rows, ("T3 ", "sad")], test_rows=rows[:10])
    files = {"test": tmp_path / "moods-train.jsonl", "train": tmp_path / "moods-train.jsonl"}
    options = files | {"limit": 10} if one_file else {}
    _, seen = spy_on(run, task, "labels", lambda e: e.labelled, **options)
    (evidence, labelled), items = seen[0], [text for each, _ in seen for text in each.inputs]
    taken = {text.lower() for text in [*items, *(shot.input for shot in evidence.shots)]}
    allowed = [text for text, _ in rows if text not in taken]
    assert len(labelled.classes) == len(allowed)
    found = evidence.score([*allowed, "T3"])
    assert all(np.abs(found - row).max(-1).min() < 1e-5 for row in labelled.logprobs)


def test_hidden_says_why_it_does_not_apply(run, make_task):
    (cell,) = run(make_task(train_rows=2), methods="hidden", **ONE_CELL).cells
    assert "neither shots nor test items" in cell.info["not_applicable"]["hidden"]
    with pytest.raises(experiments.RunError, match="consumes='labels'"):
        spy_on(run, read=lambda evidence: evidence.labelled)
    with pytest.raises(experiments.RunError, match="--labelled takes"):
        run(labelled=5001)


def test_items_that_lose_shots_share_one_read_out(run, make_task):
    rows = [(f"{n}" + "x" * (5 + 180 * (n % 2)), "sad" if n % 3 else "glad") for n in range(20)]
    task = make_task(test_rows=rows)
    (cell,) = run(task, shots=8, seeds=0, methods=["hidden", "cluster"], labelled=20).cells
    assert len({record["shots_kept"] for record in cell.records}) > 1
    assert not cell.info["not_applicable"] and "uncalibrated" not in str(cell.info["notes"])


def test_prior_train_is_the_training_files_shares(run, make_task, tmp_path, caplog):
    task = make_task(train_rows=[(f"t{n}", "sad" if n % 10 else "glad") for n in range(100)])
    options = {"methods": ["batch", "cluster", "auto"], **ONE_CELL}
    run(task, **options)
    assert "90% in the largest" in caplog.text and "--prior train" in caplog.text
    caplog.clear()
    results = run(task, **options, prior="train", out=tmp_path / "train")
    (given,) = run(task, **options, prior=[0.9, 0.1], out=tmp_path / "given").cells
    assert results.cells[0].records == given.records and "skewed" not in caplog.text
    assert "prior train" in str(results)
    stored = json.loads((tmp_path / "train/results.json").read_text())["cells"][0]
    assert stored["prior"] == [0.9, 0.1]


def test_a_read_out_takes_the_states_a_block_at_a_time(run, make_task, monkeypatch):
    """The items' states lie in several files, and some items repeat."""
    rows = [(f"t {'very ' * (n % 19)}good", ["sad", "glad"][n % 2]) for n in range(23)]
    task, sizes, read = make_task(test_rows=rows), [], StateStore.read
    monkeypatch.setattr(scorer, "PROMPTS_AT_ONCE", 3)
    monkeypatch.setattr(calibrating, "_STATES_AT_ONCE", 5)
    cell, ((evidence, labelled),) = spy_on(
        run, task, "labels", lambda e: e.labelled, methods=["hidden"]
    )
    states = np.concatenate([evidence.stored_states(slice(n, n + 1)) for n in range(23)])
    expected = calib.hidden(evidence.logprobs, states, *labelled)
    found = [record["confidence"]["hidden"] for record in cell.records]
    np.testing.assert_allclose(found, np.exp(expected).max(1), atol=1e-4)

    def counting(self, keys):
        sizes.append(len(keys))
        return read(self, keys)

    monkeypatch.setattr(StateStore, "read", counting)
    run(task, methods=["hidden"], labelled=4, **ONE_CELL)
    assert max(sizes) == 5
