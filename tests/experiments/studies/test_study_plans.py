"""Which cells each study runs, and what it counts beforehand. No model is loaded."""

import itertools
from types import SimpleNamespace

import pytest

from experiments import studies
from experiments.spec.grid import cells_of
from experiments.spec.options import Spec
from experiments.studies.order import orders_of


@pytest.fixture
def plan(make_task):
    def call(name, task=None, **options):
        spec = Spec.of("study", task=task or make_task(), **{"seeds": 1, "limit": 12} | options)
        found = studies.find(name).plan(spec, cells_of(spec))
        return SimpleNamespace(cells=found.cells_for(found.cells), facts=found.facts)

    return call


def test_order_runs_every_permutation_of_the_drawn_shots(plan):
    (drawn,) = plan("paper", shots=3).cells
    orders = [cell.demo_indices for cell in plan("order", shots=3).cells]
    assert orders == list(itertools.permutations(drawn.demo_indices))


def test_too_many_orders_are_sampled():
    orders = orders_of(8, 24)
    assert len(set(orders)) == 24 and all(sorted(order) == [*range(8)] for order in orders)
    assert orders[:5] == orders_of(8, 5)


def test_bias_runs_every_pattern_of_labels_on_balanced_items(plan):
    _, *cells = plan("bias", shots=3).cells
    assert len({cell.variant for cell in cells}) == 8
    for cell in cells:
        labels = "".join(str(cell.dataset.train[row].answer) for row in cell.demo_indices)
        assert cell.variant == f"labels {labels}"
        answers = sorted(cell.dataset.test[row].answer for row in cell.test_indices)
        assert answers == [0] * 6 + [1] * 6


def test_rotating_patterns_get_a_few_new_items_at_each_seed(plan):
    cells = [
        cell for cell in plan("bias", shots=1, seeds=[0, 1], rotate=True).cells if cell.variant
    ]
    first, second = (set(items) for items in dict.fromkeys(cell.test_indices for cell in cells))
    assert len(first) == len(second) == 4 and not first & second


def test_bias_skips_too_many_patterns(plan, caplog):
    assert [cell.variant for cell in plan("bias", shots=7).cells] == [""]
    assert "above 6 shots" in caplog.text


def test_bias_counts_whole_words_of_every_verbalizer_in_the_corpus(plan, make_task, tmp_path):
    (tmp_path / "corpus.txt").write_text("Sad, sad\nSAD saddle. Not bad; not bad! glad")
    task = make_task(classes=["glad", "not bad", "sad"])
    words = ["default", "glad=fine,not bad=saddle,sad=sad"]
    facts = plan("bias", task, shots=0, corpus=tmp_path / "corpus.txt", verbalizer=words).facts
    counts = {"glad": 1, "not bad": 2, "sad": 3, "fine": 0, "saddle": 1}
    assert facts == {"moods default": {"corpus": "corpus.txt", "counts": counts}}


def test_bias_counts_free_answers_in_the_training_rows(plan, make_task):
    task = make_task(train_rows=10, classes=None, generation={"max_tokens": 1})
    assert plan("bias", task, shots=0).facts["moods default"]["counts"] == {"sad": 5, "glad": 5}


def test_attention_crosses_the_models_layouts_with_orders_and_patterns(plan, tiny_folder):
    cells = plan("attention", model=tiny_folder, shots=2, orders=2).cells
    layouts = ["causal", "prefix", "block", "prefix-sink", "parallel"]
    variants = ["", "order 1-2", "order 2-1", *(f"labels {p}" for p in ("00", "01", "10", "11"))]
    found = sorted((cell.attention.name, cell.variant) for cell in cells)
    assert found == sorted(itertools.product(layouts, variants))
