"""`--task harness:FILE.yaml` against the real harness, which runs the same model in NumPy."""

import contextlib
import json

import numpy as np
import pytest
from chat_models import IDS, TURNS, write_tokenizer
from harness_tasks import CODE, in_the_harness, row, write_task
from stand_ins import VLLM
from tiny import Tiny

import gpt
from data import DataError

CONTEXTS = {"doc_to_text": "!function utils.right", "doc_to_target": "{{'at last.'}}"}
WRITTEN = {"doc_to_choice": None, "doc_to_target": "{{choices.text[label]}}"}
GENERATION = WRITTEN | {
    "output_type": "generate_until",
    "generation_kwargs": {"until": ["Q:", "a"], "max_gen_toks": 4},
}
SCORED = {
    "options": {},
    "classes that nest": {"doc_to_choice": ["good", "good enough", "x"]},
    "description and delimiters": {
        "description": "Say {{'{it}'}}.\n",
        "target_delimiter": "\n",
        "fewshot_delimiter": " | ",
    },
    "white space before the answer": {"doc_to_text": "{{q}}{{' \n' if label else ' '}}"},
    "a token across the join": {
        "doc_to_text": "{{q}}foot",
        "target_delimiter": "",
        "doc_to_choice": ["ball x", "y"],
    },
    "no question": {"doc_to_text": ""},
    "prefix": {"gen_prefix": "I am"},
    "processed rows": {"process_docs": "!function utils.shouted"},
    "answers as text": {"doc_to_target": "{{choices.text[label]}}"},
    "repeated choices": {"doc_to_choice": "{{[q, q, 'x']}}"},
    "fixed shots in another form": {
        "fewshot_split": None,
        "fewshot_config": {
            "sampler": "first_n",
            "samples": [row(7) | {"why": "so"}, row(8) | {"why": "thus"}],
            "doc_to_text": "{{q}}, {{why}}",
            "target_delimiter": ": ",
        },
    },
    "contexts": CONTEXTS | {"doc_to_choice": "!function utils.contexts"},
    "contexts with nothing in common": CONTEXTS
    | {"doc_to_choice": "!function utils.whole_contexts"},
    "log-likelihood": WRITTEN | {"output_type": "loglikelihood"},
}
QUICK = ("options", "white space before the answer", "contexts")
CASES = [
    pytest.param(keys, shots, id=f"{name}-{shots}", marks=[] if is_quick else pytest.mark.slow)
    for name, keys in SCORED.items()
    for shots in (0, 2)
    for is_quick in [name in QUICK and shots]
]
CASES += [pytest.param({"doc_to_target": "{{[0, number % 2]}}"}, 0, id="several right answers")]


@pytest.mark.parametrize(("keys", "shots"), CASES)
def test_scores_and_metrics_are_the_harnesses(keys, shots, run, tiny, lm, tmp_path):
    path = write_task(tmp_path, **keys)
    metrics, samples = in_the_harness(path, shots, tiny, lm.tokenizer)
    (cell,) = run(f"harness:{path}", shots=shots).cells
    for record, sample in zip(cell.records, samples, strict=True):
        expected = [logprob for logprob, _ in sample["filtered_resps"]]
        np.testing.assert_allclose(record["logprobs"], expected, atol=1e-3)
    assert cell.info["harness_metrics"]["none"] == "acc"
    for method, metric in cell.info["harness_metrics"].items():
        assert cell.correct(method).tolist() == [sample[metric] for sample in samples]
    if "perplexity,none" in metrics:
        expected = pytest.approx(metrics["perplexity,none"], rel=1e-3)
        assert cell.info["metrics"]["none"]["perplexity"] == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"doc_to_text": "Q: {{q}}\nMood: ", "fewshot_delimiter": "\n"},
        pytest.param({"target_delimiter": "\n", "gen_prefix": "So"}, marks=pytest.mark.slow),
    ],
)
def test_generated_text_is_the_harnesses(keys, run, tiny, lm, tmp_path):
    metric = {"metric": "length", "aggregation": "mean", "higher_is_better": True}
    grading = {"process_results": "!function utils.length", "metric_list": [metric]}
    path = write_task(tmp_path, **GENERATION | grading | keys)
    metrics, samples = in_the_harness(path, 2, tiny, lm.tokenizer)
    (cell,) = run(f"harness:{path}", shots=2, methods="none").cells
    assert cell.info["first_prompt"] == samples[0]["arguments"][0][0]
    assert [r["generated"]["none"] for r in cell.records] == [s["resps"][0][0] for s in samples]
    assert cell.correct("none").tolist() == [sample["length"] for sample in samples]
    assert cell.info["metrics"]["none"]["accuracy"] == metrics["length,none"]


def test_the_rows_that_are_the_harnesses_metrics_say_so(run, tmp_path):
    table = str(run(f"harness:{write_task(tmp_path)}"))
    assert "none (acc) " in table and "per-character (acc_norm) " in table
    assert "per-token " in table and "per-token (" not in table


def test_a_rerun_follows_the_grading_code(run, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    metric = {"metric": "length", "aggregation": "mean"}
    path = write_task(
        tmp_path, **GENERATION, process_results="!function utils.length", metric_list=[metric]
    )
    for score in (0.25, 0.75):
        (tmp_path / "utils.py").write_text(CODE.replace("len(results[0]) % 2", str(score)))
        (cell,) = run(f"harness:{path}", methods="none").cells
        assert cell.info["metrics"]["none"]["accuracy"] == score
    assert not (tmp_path / "__pycache__").exists()


def test_only_the_first_metric_must_be_given_to_every_item(run, tmp_path):
    (tmp_path / "some.py").write_text(
        "def grade(row, _):\n"
        "    return {'all': 0.5, 'accuracy': 0} | ({} if row['label'] else {'few': 7})\n"
    )

    def graded(*names):
        metrics = [{"metric": name, "aggregation": "mean"} for name in names]
        keys = {"process_results": "!function some.grade", "metric_list": metrics}
        return run(f"harness:{write_task(tmp_path, **GENERATION | keys)}", methods="none")

    results = graded("all", "accuracy", "few")
    assert results.cells[0].info["metrics"]["none"] == {"accuracy": 0.5, "all": 0.5, "few": 7}
    assert "none: few is 7." in str(results)
    with pytest.raises(DataError, match="first metric is not a score from 0 to 1 for every item"):
        graded("few", "all")


@pytest.mark.parametrize("sampler", ["default", "first_n"])
def test_shots_from_the_evaluated_split_never_include_the_item(sampler, run, tmp_path):
    path = write_task(tmp_path, fewshot_split="test", fewshot_config={"sampler": sampler})
    (cell,) = run(f"harness:{path}", shots=3, methods="none").cells
    assert [record["index"] for record in cell.records] == list(range(6))
    for record in cell.records:
        shots = record.get("demo_indices", cell.info["demo_indices"])
        assert len(set(shots) - {record["index"]}) == 3


@pytest.mark.parametrize(("by_size", "weights"), [(True, [6, 5]), (False, [1, 1])])
def test_a_group_is_averaged_as_it_asks(by_size, weights, run, tmp_path, monkeypatch):
    monkeypatch.setattr("data.loaders.harness.definitions._harness_index", dict)
    write_task(tmp_path, "whole")
    write_task(tmp_path, "fewer", tag="some", process_docs="!function utils.shouted")
    group = {"group": "both", "task": [{"task": "whole", "num_fewshot": 2}, "some"]}
    group |= {"num_fewshot": 1}
    group["aggregate_metric_list"] = [{"metric": "acc", "weight_by_size": by_size}]
    (tmp_path / "both.yaml").write_text(json.dumps(group))
    results = run(f"harness:{tmp_path}/both.yaml", methods="none")
    assert [(c.info["task"], c.info["shots"]) for c in results.cells] == [
        ("harness:whole", 2),
        ("harness:fewer", 1),
    ]
    (overall,) = json.loads((tmp_path / "run/results.json").read_text())["aggregates"]
    expected = np.average([cell.correct("none").mean() for cell in results.cells], weights=weights)
    assert overall["metrics"]["none"]["accuracy"] == pytest.approx(expected)


KINDS = {
    "options": {},
    "classes": {"doc_to_choice": ["sad", "glad"]},
    "contexts": SCORED["contexts"],
}


@pytest.mark.slow
@pytest.mark.parametrize("keys", KINDS.values(), ids=KINDS)
def test_servers_models_in_memory_and_masks_give_the_same_scores(
    keys, run, tiny, tiny_folder, lm, tmp_path
):
    def scores(out, **options):
        options |= {"shots": 1, "methods": "pmi", "out": tmp_path / out}
        (cell,) = run(f"harness:{write_task(tmp_path, **keys)}", **options).cells
        return [[*r["logprobs"], r["confidence"]["pmi"]][-3:] for r in cell.records]

    expected = scores("plain")
    with contextlib.closing(VLLM(tiny)) as server:
        served = scores("served", model="tiny", endpoint=server.url)
    in_memory = scores("memory", model=gpt.from_decoder(lm.decoder, tiny_folder, name="own"))
    masked = scores("masked", attention=gpt.Layout("own", lambda q, k, *_: k.index <= q.index))
    np.testing.assert_allclose([served, in_memory, masked], [expected] * 3, atol=1e-3)


def test_in_a_chat_each_context_is_a_users_turn(run, tmp_path):
    model, size = Tiny(layers=1), max(IDS.values()) + 1
    model.config["vocab_size"] = size
    model.tensors["wte.weight"] = np.resize(model.tensors["wte.weight"], (size, 32))
    folder = write_tokenizer(model.save(tmp_path / "chat"), TURNS)
    task = f"harness:{write_task(tmp_path, **KINDS['contexts'])}"
    preview = str(run(task, model=folder, shots=1, chat=True, dry_run=True))
    turn = "<|open|>user\n{}<|close|>\n<|open|>assistant\nat last."
    assert f"{turn.format('q222 is glad')}<|close|>\n{turn.format('q0 is sad')}" in preview
