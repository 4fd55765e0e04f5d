"""What the loader of the harness's tasks reads, downloads and refuses."""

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


def test_a_missing_harness_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    with pytest.raises(DataError, match=r"no PyTorch\. Install the extra `harness`"):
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
