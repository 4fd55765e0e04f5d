"""No evaluated label reaches a prompt or a fit."""

import numpy as np
import pytest
from table_files import save

import experiments
from data.prompting import sampling
from experiments.evaluate.methods.builtin import BUILT_IN

pytestmark = pytest.mark.usefixtures("load_once")

HONEST = [name for name, method in BUILT_IN.items() if not method.traits.reads_answers]
SLOW = pytest.mark.slow


def ending(items, candidates):
    return np.equal.outer([text[-1] for text in items], [text[-1] for text in candidates])


def table(seed, size):
    """Its classes are skewed, and some of its texts occur twice."""
    random = np.random.default_rng(seed)
    texts = [f"{number:03}" for number in random.integers(5 * size, size=size)]
    return list(zip(texts, random.choice(["sad", "glad"], size, p=[0.75, 0.25]), strict=True))


@pytest.fixture
def cells_of(tiny_folder, tmp_path):
    def call(train, test=None, **options):
        files = {
            name: save(tmp_path / f"{name}.csv", [["text", "label"], *rows])
            for name, rows in [("train", train), ("test", test)]
            if rows
        }
        usual = {"shots": 2, "seeds": 0, "template": "{input}:{answer}", "report": False}
        out = tmp_path / "run"
        return experiments.run(model=tiny_folder, out=out, **files | usual | options).cells

    return call


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize(
    ("seed", "select", "rotate"),
    [
        (0, "nearest", False),
        pytest.param(1, "random", False, marks=SLOW),
        pytest.param(2, "balanced", False, marks=SLOW),
        pytest.param(3, "nearest-states", False, marks=SLOW),
        pytest.param(4, ending, False, marks=SLOW),
        pytest.param(5, "balanced", True, marks=SLOW),
        pytest.param(6, "nearest", True, marks=SLOW),
    ],
)
def test_shuffling_the_evaluated_labels_changes_no_prediction(
    cells_of, monkeypatch, seed, select, rotate, files
):
    # A rotation deals out the items by class, and here both runs must have the same items.
    monkeypatch.setattr(sampling, "rotation", lambda classes: np.arange(len(classes)))
    tables = [table(seed, 125), table(seed + 10, 20)][:files]
    methods = [name for name in HONEST if name != "prototypical" or select == "random"]
    options = {"select": select, "methods": methods, "prior": "train", "limit": 10, "seeds": seed}
    (before,) = cells_of(*tables, rotate=rotate, **options)
    evaluated, rows = tables[-1], before.rows
    labels = [evaluated[row][1] for row in np.roll(rows, 1)]
    assert labels != [evaluated[row][1] for row in rows]
    for row, label in zip(rows, labels, strict=True):
        evaluated[row] = evaluated[row][0], label
    (after,) = cells_of(*tables, rotate=rotate, **options)
    assert {"hidden", "linear", "recommended"} <= after.info["metrics"].keys()
    for ours, theirs in zip(before.records, after.records, strict=True):
        assert ours["predictions"] == theirs["predictions"]
        assert ours["confidence"] == pytest.approx(theirs["confidence"], abs=1e-6)


def test_with_two_files_the_limit_changes_no_fit(cells_of):
    train, test = table(0, 30), [(f"x{n}", "sad") for n in range(8)]
    few, every = (
        {r["index"]: r["confidence"]["hidden"] for r in cell.records}
        for limit in (3, "all")
        for cell in cells_of(train, test, select="nearest", methods="hidden", limit=limit)
    )
    assert few == pytest.approx({row: every[row] for row in few}, abs=1e-3)


def test_one_file_keeps_half_of_its_rows_to_learn_from(cells_of):
    rows = [(f"{number:02}", ["sad", "glad"][number % 4 == 0]) for number in range(41)]
    (cell,) = cells_of(rows, prior="train", methods=["batch", "hidden"])
    others = [label for number, (_, label) in enumerate(rows) if number not in cell.rows]
    assert len(others) == 21 and cell.info["metrics"]["hidden"]["labelled_rows"] == 19
    assert cell.info["prior"] == pytest.approx([others.count(n) / 21 for n in ("glad", "sad")])
    assert cells_of(rows, methods="batch")[0].info["size"] == 39


@pytest.mark.parametrize("limit", ["all", 19])
@pytest.mark.parametrize("option", [{"prior": "train"}, {"select": "nearest"}])
def test_what_would_read_evaluated_labels_is_refused(cells_of, option, limit):
    with pytest.raises(experiments.RunError, match=rf"--{next(iter(option))}.* Lower --limit"):
        cells_of(table(0, 20), limit=limit, **option)


@pytest.mark.parametrize(("spare", "kept"), [([("ee", "sad")], 2), ([], 1)])
def test_no_item_is_shown_its_own_text(cells_of, tiny, lm, spare, kept):
    train = [("aa", "sad"), ("bb", "glad"), *spare]
    test = [(text.upper(), label) for text, label in train]
    (cell,) = cells_of(train, test, methods="batch")
    for record, (text, _) in zip(cell.records, test, strict=True):
        shown = record.get("demo_indices", cell.info["demo_indices"])
        assert record["index"] not in shown and len(shown) == kept
        prompt = "".join(f"{train[row][0]}:{train[row][1]}\n\n" for row in shown) + f"{text}:"
        expected = tiny.score(lm.tokenizer.encode(prompt), lm.tokenizer.encode("sad"))
        assert record["logprobs"][1] == pytest.approx(expected, abs=1e-4)
    assert not cell.info["items_with_dropped_shots"]
