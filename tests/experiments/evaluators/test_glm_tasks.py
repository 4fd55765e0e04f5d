"""GLM-130B's task files, beam search and windows, against the official code's output."""

import numpy as np
import pytest
import yaml
from benchmark_tools import FEW_SHAPES, results_file, runner_for, write_lines
from golden_glm import GOLDEN, layout, open_golden

import data
from data.loaders.catalog import find_tasks
from data.prompting.answers import extract
from data.schema.task_parts import Generation
from experiments import RunError
from experiments.backends.local import LocalBackend
from experiments.evaluate.scoring.generating import beam_search
from gpt.inference import beams
from gpt.text.documents import Windows

pytestmark = pytest.mark.slow

pytest_plugins = ["benchmark_tools"]


@pytest.fixture(scope="module", params=["glm130b-tp2", "glm130b-tp2-int8", "glm130b-tp2-int4"])
def golden(request):
    found = open_golden(GOLDEN / request.param)
    found.folder, found.lm.engine.shapes = GOLDEN / request.param, FEW_SHAPES
    return found


@pytest.fixture
def task_file(tmp_path):
    def write(rows=None, **keys):
        if rows is not None:
            write_lines(tmp_path / "set/a/test.jsonl", rows)
        (tmp_path / "task.yaml").write_text(yaml.safe_dump({"name": "T", "path": "set"} | keys))
        return tmp_path / "task.yaml"

    return write


def named(golden, kind, name):
    return next(case for case in golden.cases[kind] if case["name"] == name)


@pytest.mark.parametrize("name", ["lm_bidirectional", "lm_unidirectional"])
def test_windows(golden, name):
    case = named(golden, "lm", name)
    recounts = "unidirectional" in case["task"]
    windows = Windows(golden.lm.config, layout(case["task"]), 16, 6, recounts=recounts)
    requests = list(windows.requests(case["document"]))
    for request, window in zip(requests, case["windows"], strict=True):
        assert request.arranged().tokens.tolist() == window["tokens"]
        assert request.context.blocks == (window["sep"],)
    losses = -golden.lm.score_requests(requests)
    np.testing.assert_allclose(losses, golden.arrays[f"{name}.window_nll"], atol=1e-4, rtol=0)
    expected = np.log(golden.arrays[f"{name}.ppl"])
    assert losses.sum() / case["num_words"] == pytest.approx(expected, abs=1e-4)


def test_language_modelling_files(golden, run, monkeypatch, task_file):
    run = runner_for(golden.folder, golden.lm, run, monkeypatch)
    pile = {"type": "lm", "module": "tasks.language-modeling.pile.Pile"}
    case = named(golden, "lm", "pile")
    (cell,) = run(task_file(case["records"], **pile, **case["task"])).cells
    bits = [cell.info["subsets"][name]["bits_per_byte"] for name in case["subsets"]]
    np.testing.assert_allclose(bits, golden.arrays["pile.bpb"], atol=1e-4, rtol=0)
    for name in ("lm_bidirectional", "lm_unidirectional"):
        case = named(golden, "lm", name)
        rows = [{"text": case["document"], "text_pretokenized": "w " * case["num_words"]}]
        (cell,) = run(task_file(rows, **pile, **case["task"])).cells
        ours = cell.info["metrics"]["none"]["perplexity"]
        assert np.log(ours) == pytest.approx(np.log(golden.arrays[f"{name}.ppl"]), abs=1e-4)
        assert ("several times" in str(cell.info["notes"])) == (name == "lm_unidirectional")


@pytest.mark.parametrize("name", ["beam_gmask", "beam_lambada"])
def test_beams(golden, name):
    case = named(golden, "generation", name)
    rules = beams.Search(
        beams=case["task"]["num_beams"],
        max_tokens=case["task"]["max_gen_length"],
        banned=tuple(case.get("invalid_slices", ())),
        banned_starts=tuple(map(tuple, case.get("banned_prefix", ()))),
    )
    contexts = [golden.lm.context(item["inputs"], "gmask") for item in case["items"]]
    for item, pool in zip(
        case["items"], beams.search(golden.lm.engine, contexts, rules), strict=True
    ):
        assert [beam.score for beam in pool] == pytest.approx(item["beam_scores"], abs=1e-4)
        expected = dict(zip(map(tuple, item["beams"]), item["beam_scores"], strict=True))
        assert {tuple(beam.tokens): beam.score for beam in pool} == pytest.approx(
            expected, abs=1e-4
        )


def test_choice_and_generation_files(golden, run, monkeypatch, task_file):
    run = runner_for(golden.folder, golden.lm, run, monkeypatch)
    for case in golden.cases["multichoice"]:
        (cell,) = run(task_file(case["items"], type="mul", **case["task"])).cells
        for number, (item, record) in enumerate(zip(case["items"], cell.records, strict=True)):
            expected = golden.arrays[f"{case['name']}.{number}.scores"]
            np.testing.assert_allclose(record["logprobs"], expected, atol=1e-4, rtol=0)
            assert record["credit"]["none"] == (item["prediction"] == item["label"])
        assert ("tokens_cut" in cell.records[0]) == (case["name"] == "truncated")
    for case in (case for case in golden.cases["generation"] if "banned_prefix" not in case):
        outputs = [
            item["beams"][0] if "beams" in item else item["output"] for item in case["items"]
        ]
        pairs = zip(case["items"], outputs, strict=True)
        rows = [{"inputs": item["inputs"], "targets": [[7], own or [7]]} for item, own in pairs]
        (cell,) = run(task_file(rows, type="gen", **case["task"])).cells
        texts = [record["predictions"]["none"] for record in cell.records]
        assert [list(map(int, text.split())) for text in texts] == outputs
        assert cell.correct("none").tolist() == list(map(bool, outputs))


def test_files_are_prompts_and_other_models_read_the_text(run, tiny, lm, task_file, tmp_path):
    row = {"inputs_pretokenized": "[MASK] foot", "choices_pretokenized": ["ball", " sad"]}
    row |= {"inputs": [20001], "choices": [[20002], [20003]]}
    scores = [
        tiny.score(lm.tokenizer.encode("[MASK] foot"), lm.tokenizer.encode(choice))
        for choice in row["choices_pretokenized"]
    ]
    right, wrong = ({"label": int(pick(scores))} | row for pick in (np.argmax, np.argmin))
    for name, rows in {"a": [right], "b": [right, wrong], "c": [wrong] * 4 + [right]}.items():
        write_lines(tmp_path / f"set/{name}/dev.jsonl", rows)
    patterns = {"file-pattern": {"dev": "**/dev.jsonl", "test": "**/test.jsonl"}}
    results = run(task_file(type="mul", **patterns, **{"micro-batch-size": 8}))
    assert results.cells[0].records[0]["logprobs"] == pytest.approx(scores, abs=1e-4)
    entries = {(e["task"], e["format"]): e for e in results_file(tmp_path)["aggregates"]}
    spread = entries["T/dev", "all prompts"]
    assert spread["metrics"]["none"] == {"max": 1, "median": 0.5, "mean": pytest.approx(3 / 8)}
    assert entries["T", "default"]["partial"] and not spread["partial"]
    assert "100.0    50.0  37.5" in str(results)


def test_text_files_run_on_glm_130b(run_glm, task_file, tmp_path):
    lm, text = run_glm.lm, " Paris is in France now. \n" * 3
    (tmp_path / "set").mkdir()
    (tmp_path / "set/wiki.test.tokens").write_text(text)
    keys = {"file-pattern": {"test": "**/wiki.test.tokens"}, "generation-length": 256}
    (cell,) = run_glm(task_file(type="lm", use_task_mask=True, **keys)).cells
    ((logprob,),) = lm.score([()], [[lm.tokenizer.encode(text)]], attention="gmask")
    assert cell.info["metrics"]["none"]["perplexity"] == pytest.approx(np.exp(-logprob / 17), 1e-4)

    keys = {"module": "tasks.lambada.task.LAMBADA", "sampling_strategy": "BeamSearchStrategy"}
    keys |= {"type": "gen", "num_beams": 16, "max_gen_length": 5, "use_task_mask": True}
    rules = beam_search(LocalBackend(lm), Generation(extract="first-word", beams={"count": 16}))
    (pool,) = beams.search(lm.engine, [lm.context("Paris is in", "gmask")], rules)
    word = extract([lm.decode(beam.tokens) for beam in pool], Generation(extract="first-word"))
    rows = [
        {"inputs_pretokenized": "Paris is in", "targets_pretokenized": [t]} for t in (word, "x")
    ]
    (cell,) = run_glm(task_file(rows, **keys)).cells
    assert cell.correct("none").tolist() == [True, False]
    assert lm.tokenizer.encode(",") in rules.banned_starts and 146010 in rules.banned


@pytest.mark.parametrize(
    ("beams", "word"),
    [
        (["a b", " c , d", "e ."], "c"),
        (["a b", "c ...", "e ()"], "e"),
        (["a b", "c  d"], "c"),
        (["a b", "c", "d."], "a"),
    ],
)
def test_the_first_word_rule(beams, word):
    assert extract(beams, Generation(extract="first-word")) == word


def test_sets_in_the_training_mix_are_marked(run_glm, run, make_task):
    task = make_task(glm_130b_mix="TREC", test_rows=2)
    results = run_glm(task, shots=[0, 1], seeds=0, methods="none")
    assert "Not zero-shot" in str(results)
    assert [c.info["not_zero_shot"] for c in results.cells] == [True, True]
    assert ["favours zero-shot" in str(c.info["notes"]) for c in results.cells] == [False, True]
    assert "zero-shot" not in str(run(task, shots=1, seeds=0, methods="none"))
    marked = {name for name in data.task_names() if find_tasks(name)[0].glm_130b_mix}
    assert marked == {"agnews", "cb", "dbpedia", "rte", "sst2", "trec"}


ROW = {"inputs_pretokenized": "a", "choices_pretokenized": ["b", "c"], "label": 0}


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([ROW], {"module": "os.system"}, "cannot run"),
        ([ROW], {"metrics": ["Acuracy"]}, "unknown metric Acuracy"),
        ([ROW], {"type": "other"}, "type: Input should be"),
        ([ROW], {"unidirectional": True}, "needs use_task_mask"),
        ([ROW], {"file_pattern": "*.csv"}, r"nothing matches .*set/\*.csv"),
        ([ROW, ROW | {"label": 2}], {}, "line 2: label must be a number from 0 to 1"),
        ([ROW | {"choices_pretokenized": "bc"}], {}, "must be a list"),
        ([ROW | {"inputs": ["a"]}], {}, "list of token ids"),
        ([ROW], {"type": "gen"}, "needs targets"),
    ],
)
def test_a_bad_file_is_refused(task_file, rows, keys, message):
    with pytest.raises(data.DataError, match=message):
        data.load_datasets([task_file(rows, **{"type": "mul"} | keys)])


def test_choices_that_fill_the_window_are_an_error(run, task_file):
    rows = [ROW | {"choices_pretokenized": ["b" * 9, "c" * 9]}]
    with pytest.raises(RunError, match="leave no room"):
        run(task_file(rows, type="mul", max_seq_length=20))
