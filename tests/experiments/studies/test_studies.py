import functools
import itertools

import numpy as np
import pytest
from tiny import Tiny

import calib
import experiments
from experiments import Method, RunError, studies
from experiments.results.series import series_of
from experiments.studies.order import orders_of

pytestmark = pytest.mark.slow

FORMATS = {
    "default": {"template": "{input}\nMood: {answer}"},
    "other": {"template": "{input} is {answer}.", "labels": ["bad", "good"]},
}


@pytest.fixture
def study(run, make_task):
    def call(name, task=None, **options):
        function = functools.partial(experiments.study, name)
        usual = {"shots": 2, "seeds": [0, 1], "limit": 12}
        return run(task or make_task(formats=FORMATS), function, **usual | options)

    return call


def table(results, title):
    ((name, facts),) = results.studies.items()
    section = studies.find(name).section(series_of(results.cells), facts)
    (found,) = (each for each in section.tables if each.title.startswith(title))
    plain = [[getattr(value, "value", value) for value in row] for row in found.rows]
    return [dict(zip(found.columns, row, strict=True)) for row in plain]


def row(rows, **wanted):
    (found,) = (each for each in rows if each.items() >= wanted.items())
    return found


def always(choose):
    """A method that predicts the class `choose(evidence)` for every item."""
    return Method("planted", lambda e: np.tile(np.eye(2)[choose(e)], (len(e.inputs), 1)))


last_shot = always(lambda evidence: evidence.labels.index(evidence.shots[-1].answer))


@pytest.mark.parametrize("name", studies.STUDIES)
def test_every_study_takes_a_users_method_resumes_and_reports(
    study, name, tmp_path, load_once, tiny_folder
):
    def mine(evidence):
        return calib.batch(evidence.logprobs)

    first = study(name, methods=mine, report=True)
    assert "mine" in str(first).split()
    assert "<td>mine</td>" in (tmp_path / "run/report/index.html").read_text()
    assert list(tmp_path.glob("run/report/figures/*.pdf"))
    fed = load_once(tiny_folder).engine.tokens
    assert str(study(name, methods=mine)) == str(first) == str(experiments.load(tmp_path / "run"))
    assert load_once(tiny_folder).engine.tokens == fed


@pytest.mark.parametrize("name", ["paper", "order", "format", "bias", "content-free"])
def test_studies_run_on_free_answers(study, make_task, name):
    formats = FORMATS | {"other": {"template": "{input} is {answer}."}}
    task = make_task(classes=None, generation={"max_tokens": 2}, formats=formats)
    results = study(name, task, shots=[0, 2] if name == "bias" else 2, report=True)
    assert "contextual" in str(results).split() and "auto" not in str(results)


def test_order_runs_every_permutation_of_each_set(study, run, tmp_path):
    results = study("order", shots=3, methods="contextual")
    (drawn,) = run(shots=3, seeds=1, out=tmp_path / "plain").cells
    cells = [cell for cell in results.cells if cell.info["seed"] == 1]
    orders = [tuple(cell.info["demo_indices"]) for cell in cells]
    assert orders == list(itertools.permutations(drawn.info["demo_indices"]))
    scores = [100 * cell.correct("none").mean() for cell in cells]
    found = row(table(results, "Order"), method="none", seed="1")
    assert [found[key] for key in ("sd", "worst", "best")] == pytest.approx(
        [np.std(scores), min(scores), max(scores)]
    )


def test_too_many_orders_are_sampled():
    orders = orders_of(8, 24)
    assert len(set(orders)) == 24 and all(sorted(order) == [*range(8)] for order in orders)
    assert orders[:5] == orders_of(8, 5)


def test_format_shows_a_gain_that_exists_on_one_template_only(study, make_task):
    task = make_task(formats=FORMATS, test_rows=[(f"t{n}", "glad") for n in range(12)])
    planted = always(lambda evidence: int(evidence.labels[0] == "sad"))
    results = study("format", task, methods=planted)
    found = row(table(results, "Across formats"), method="planted")
    assert [found[key] for key in ("formats", "mean", "worst", "best")] == [2, 50, 0, 100]
    assert {cell.info["first_prompt"][-3:] for cell in results.cells} == {"od:", " is"}


def test_bias_measures_a_planted_recency(study):
    results = study("bias", shots=3, methods=last_shot)
    effects = row(table(results, "Majority and recency"), method="planted")
    keys = ("shot 1", "shot 2", "shot 3", "majority", "recency")
    assert [effects[key] for key in keys] == pytest.approx([0, 0, 100, 100 / 3, 100], abs=1e-9)
    assert row(table(results, "Repeated answers"), method="planted")["predictions"] == 100
    for cell in (cell for cell in results.cells if cell.info["variant"] == "labels 011"):
        assert cell.info["demo_answers"] == ["sad", "glad", "glad"]
        assert list(np.bincount(cell.answers)) == [6, 6]


def test_bias_counts_whole_words_in_the_named_corpus(study, make_task, tmp_path):
    (tmp_path / "corpus.txt").write_text("Sad, sad\nSAD saddle. Not bad; not bad! glad")
    task = make_task(classes=["glad", "not bad", "sad"])
    favour_sad = Method("planted", lambda e: np.tile([0, 0, 1], (len(e.inputs), 1)))
    results = study("bias", task, shots=0, corpus=tmp_path / "corpus.txt", methods=favour_sad)
    assert results.studies["bias"]["moods default"]["counts"] == {"glad": 1, "not bad": 2, "sad": 3}
    found = row(table(results, "Common tokens"), method="planted")
    assert found["r, rate"] == pytest.approx(np.corrcoef(np.log([2, 3, 4]), [0, 0, 1])[0, 1])
    assert (found["most favoured"], found["% predicted"]) == ("sad", 100)
    assert "corpus.txt" in str(results)


def test_bias_counts_free_answers_and_skips_too_many_patterns(study, make_task, caplog):
    task = make_task(train_rows=10, classes=None, generation={"max_tokens": 1})
    counts = study("bias", task, shots=0).studies["bias"]["moods default"]["counts"]
    assert counts == {"sad": 5, "glad": 5}
    assert {cell.info["variant"] for cell in study("bias", shots=7).cells} == {""}
    assert "above 6 shots" in caplog.text


def test_content_free_equals_runs_with_each_probe(study, run, tmp_path):
    cell = study("content-free").cells[0]
    alone = run(probes="the man.", limit=12, out=tmp_path / "alone").cells[0]
    ours = [record["confidence"]['probe "the man."'] for record in cell.records]
    assert ours == pytest.approx([r["confidence"]["contextual"] for r in alone.records], abs=1e-4)


def test_oracle_shows_the_shots_really_kept(study, tmp_path):
    results = study("oracle", model=Tiny(window=64).save(tmp_path / "narrow"), shots=[1, 16])
    kept = np.mean([r["shots_kept"] for cell in results.cells[2:] for r in cell.records])
    rows = table(results, "Oracle")
    many, few = (row(rows, shots=shots, method="oracle") for shots in (16, 1))
    assert (many["kept"], many["% overflow"]) == (pytest.approx(kept), 100) and kept < 8
    assert (few["kept"], few["% overflow"]) == (1, 0)


def test_oracle_claims_no_impossible_gain_and_no_share_of_noise(study, make_task):
    results = study("oracle", make_task(test_rows=40), shots=2, seeds=range(2), limit=40)
    (series,) = results.series
    assert series.gain("oracle-heldout").low < 0
    assert 0 <= series.gain("oracle").low < series.gain("oracle").high
    assert series.values("none").mean() + series.gain("oracle").high <= 1 + 1e-9
    table = studies.find("oracle").section(results.series, {}).tables[0]
    assert [row[-1] for row in table.rows] == [None] * len(table.rows)


def test_paper_sets_the_published_values_beside_ours(study, make_task):
    results = study("paper", make_task("sst2"), shots=[0, 4])
    published = row(table(results, "The paper's"), method="GPT-2 XL, published: contextual")
    assert (published["0-shot"], published["4-shot"]) == (82.0, 73.8)
    assert "draws other shots than the paper" in str(results)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("colour", {}, "Unknown study"),
        ("order", {"shots": 1}, "at least 2"),
        ("format", {"format": "other"}, "two or more formats"),
        ("paper", {"orders": 3}, "belongs to the study order"),
    ],
)
def test_a_study_that_does_not_fit_is_refused(study, name, options, message):
    with pytest.raises(RunError, match=message):
        study(name, **options)
