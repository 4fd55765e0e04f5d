"""What the loader of the harness's tasks reads, downloads and refuses."""

import json
import random
import subprocess
import sys

import datasets
import pandas
import pytest
from harness_tasks import row, write_task

from data import DataError
from data.loaders.loading import load_with_flags
from data.loaders.user_data import UserData
from data.prompting.prompts import Prompter

ON_THE_HUB = {"custom_dataset": None, "dataset_path": "someone/quiz"}
GENERATION = {"output_type": "generate_until", "doc_to_choice": None, "doc_to_target": "q"}


def load(path, **flags):
    (dataset,) = load_with_flags([f"harness:{path}"], None, UserData(**flags))
    return dataset


@pytest.fixture
def downloads(monkeypatch):
    """Stands in for the hub, and lists what was asked of it."""
    asked = []

    def load_dataset(path, **_):
        asked.append(path)
        return dict.fromkeys(["train", "test"], datasets.Dataset.from_list([row(20), row(21)]))

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    return asked


@pytest.mark.parametrize(
    ("files", "shots", "sizes", "downloaded"),
    [
        (["test"], (0,), (0, 6), False),
        (["test"], (0, 1), (2, 6), True),
        (["test", "train"], (1,), (4, 6), False),
        (["train"], (), (4, 2), True),
    ],
)
def test_only_missing_splits_are_downloaded(files, shots, sizes, downloaded, downloads, tmp_path):
    path = write_task(tmp_path, **ON_THE_HUB)
    dataset = load(path, shots=shots, **{name: f"{tmp_path}/{name}.jsonl" for name in files})
    assert (len(dataset.train), len(dataset.test)) == sizes
    assert downloads == ["someone/quiz"] * downloaded


def test_a_task_without_a_gold_text_runs_only_without_shots(tmp_path):
    path = write_task(tmp_path, **GENERATION | {"doc_to_target": 0})
    assert len(load(path).test) == 6
    with pytest.raises(DataError, match="training row 0"):
        load(path, shots=(1,))


def test_a_failed_download_says_how_to_work_offline(tmp_path, monkeypatch):
    def fail(**_):
        raise ConnectionError("no route")

    monkeypatch.setattr(datasets, "load_dataset", fail)
    with pytest.raises(DataError, match=r"someone/quiz: no route\. Give local rows with --test"):
        load(write_task(tmp_path, **ON_THE_HUB))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_local_rows_keep_their_numbers(suffix, tmp_path):
    frame = pandas.DataFrame({"q": ["one thing", "another"], "label": [1, 0]})
    getattr(frame, f"to_{suffix}")(file := tmp_path / f"rows.{suffix}", index=False)
    dataset = load(write_task(tmp_path, doc_to_choice=["1", "0"]), test=str(file))
    assert [example.answer for example in dataset.test] == [1, 0]


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_csv_file_keeps_its_lists_and_truth_values(write, tmp_path):
    rows = [["q", "of", "is_so"], ["[a] b", write(["it's", "x"]), False], [""] * 3]
    rows += [["[c]", write(["y", "z"]), True]]
    file = tmp_path / "rows.csv"
    pandas.DataFrame(rows).to_csv(file, header=False, index=False, encoding="utf-8-sig")
    keys = {"doc_to_choice": "of", "doc_to_target": "{{1 if is_so else 0}}"}
    dataset = load(write_task(tmp_path, **keys), test=str(file))
    assert [(*e.fields.values(), e.options, e.answer) for e in dataset.test] == [
        ("[a] b", ("it's", "x"), 0),
        ("[c]", ("y", "z"), 1),
    ]


def test_lists_that_numpy_wrote_are_refused(tmp_path):
    (file := tmp_path / "rows.csv").write_text("q,of,label\na,['x' 'y'],0\n")
    with pytest.raises(DataError, match=r"'of' holds \['x' 'y'\].*JSON Lines"):
        load(write_task(tmp_path, doc_to_choice="of"), test=str(file))


def test_faulty_training_rows_are_refused_even_without_shots(tmp_path):
    (file := tmp_path / "rows.jsonl").write_text(json.dumps(row(0) | {"label": 9}))
    with pytest.raises(DataError, match="training row 0"):
        load(write_task(tmp_path), train=str(file))


@pytest.mark.parametrize("generator", ["random", "random.Random(42)"])
def test_shuffled_choices_are_the_same_in_every_run_and_among_the_shots(generator, tmp_path):
    (tmp_path / "shuffling.py").write_text(
        f"import random\ngenerator = {generator}\n"
        "def apply(rows):\n"
        "    return rows.map(lambda row: {'q': ''.join(generator.sample('abcdef', 6))})\n"
    )
    path = write_task(tmp_path, fewshot_split="test", process_docs="!function shuffling.apply")
    state, first, second = random.getstate(), load(path), load(path)
    assert first.digest == second.digest and first.shares_rows
    assert random.getstate() == state


def test_an_edit_to_the_code_that_processes_rows_takes_effect(tmp_path):
    files = {"data_files": {"test": f"{tmp_path}/test.jsonl"}, "cache_dir": f"{tmp_path}/cache"}
    keys = {"custom_dataset": None, "dataset_path": "json", "dataset_kwargs": files}
    path = write_task(tmp_path, **keys, process_docs="!function edited.apply")
    for text in ("before", "after"):
        (tmp_path / "edited.py").write_text(
            f"def each(row): return {{'q': '{text}'}}\ndef apply(rows): return rows.map(each)\n"
        )
        assert [*load(path).test[0].fields.values()] == [text]


def test_a_group_counts_each_task_once(tmp_path, monkeypatch):
    monkeypatch.setattr("data.loaders.harness.definitions._harness_index", dict)
    write_task(tmp_path, "one", tag="some")
    write_task(tmp_path, "two", num_fewshot=2)
    group = {
        "group": "g",
        "task": ["one", "some", "two"],
        "aggregate_metric_list": {"metric": "acc"},
    }
    (tmp_path / "g.yaml").write_text(json.dumps(group))
    loaded = load_with_flags([f"harness:{tmp_path}/g.yaml"], None, UserData())
    assert [dataset.task.group_size for dataset in loaded] == [2, 2]


def test_a_task_may_name_its_tags_under_group(tmp_path):
    assert load(write_task(tmp_path, group=["old"])).task.name == "harness:quiz"


def test_a_file_without_the_prefix_is_recognised(tmp_path):
    with pytest.raises(DataError, match=r"Give harness:.*quiz\.yaml"):
        load_with_flags([write_task(tmp_path)], None, UserData())


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"label": 0}', r"row 1 \(from 0\): it has no q"),
        ('{"q": 7, "label": 0}', "only some rows"),
    ],
)
def test_local_rows_that_would_be_misread_are_refused(second, message, tmp_path):
    (file := tmp_path / "rows.json").write_text('{"q": "a", "label": 1}\n' + second)
    with pytest.raises(DataError, match=message):
        load(write_task(tmp_path, doc_to_choice=["no", "yes"]), test=str(file))


def test_lettered_questions_are_classes_whose_probe_keeps_the_template(tmp_path):
    text = "Q: {{q}}?\n(A) {{choices.text[0]}}\n(B) {{choices.text[1]}}\nAnswer:"
    dataset = load(write_task(tmp_path, doc_to_text=text, doc_to_choice=["A", "B"]))
    prompter, first = Prompter(dataset), dataset.test[0].fields
    assert dataset.task.classes == ("A", "B")
    assert [first[column] for column in dataset.task.lettered] == row(0)["choices"]["text"]
    assert prompter.query(prompter.probe("N/A").input) == "Q: N/A?\n(A) N/A\n(B) N/A\nAnswer:"
    assert prompter.answer_cue == "Answer:"


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"output_type": "loglikelihood_rolling"}, "output type"),
        ({"process_results": "!function absent.module"}, "code of its own"),
        ({"metric_list": [{"metric": "mcc"}]}, "neither acc nor acc_norm"),
        ({"task": None}, "no key `task`"),
        ({"doc_to_choice": "q"}, "the text 'q0', and not a list"),
        ({"target_delimiter": ": "}, "target_delimiter"),
        ({"description": "{{q}}"}, "differs between rows"),
        ({"doc_to_target": "number"}, r"test row 2 \(from 0\): the answer 2 is none of its 2"),
        ({"doc_to_text": "{{absent}}"}, "'absent' is undefined"),
        (GENERATION | {"generation_kwargs": {"temperature": 0.7}}, "samples"),
        (GENERATION | {"generation_kwargs": {"num_beams": 4}}, "num_beams"),
        (GENERATION | {"metric_list": [{"metric": "bleu"}]}, "mean of the items"),
        (GENERATION | {"process_results": "!function utils.right"}, "cannot grade 'q0' for test"),
        (GENERATION | {"unsafe_code": True}, "runs the code"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(keys, reason, tmp_path):
    with pytest.raises(DataError, match=reason):
        load(write_task(tmp_path, **keys))


def test_flags_that_would_change_the_prompt_are_refused(tmp_path):
    with pytest.raises(DataError, match="--template does not apply"):
        load(write_task(tmp_path), template="{input} {answer}")


def test_a_missing_or_old_harness_is_explained(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("data.loaders.harness.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "lm_eval.tasks._index", None)
    with pytest.raises(DataError, match=r"missing or too old .* Install the extra `harness`"):
        load("piqa")


@pytest.mark.slow
def test_the_harness_is_imported_only_for_its_own_tasks(tmp_path):
    program = f"""
import sys, data, experiments.commands.api
data.load_datasets(["demo"])
assert "lm_eval" not in sys.modules
data.load_datasets(["harness:{write_task(tmp_path)}"])
assert "lm_eval" in sys.modules and not sys.modules.keys() & {{"torch", "jax"}}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
