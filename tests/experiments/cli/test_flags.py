"""No flag is ignored in silence, and no argument of the wrong type gives a traceback."""

import shlex
from pathlib import Path

import pytest
from public_interface import parameters
from table_files import save

import data
import experiments
import gpt

OURS = (experiments.RunError, data.DataError, gpt.ModelError)


@pytest.fixture
def files(tmp_path, monkeypatch, tiny_folder):
    monkeypatch.chdir(tmp_path)
    Path("gpt2").symlink_to(tiny_folder)  # the default model, so that the flags stay short
    rows = [["text", "label"], *([f"é {n}", ["sad", "glad"][n % 2]] for n in range(6))]
    for name in ("a.csv", "a.xlsx"):
        save(tmp_path / name, rows)
    save(tmp_path / "lines.txt", "sad one\nglad two\n")
    save(tmp_path / "lines.yaml", "test: lines.txt\nreader: label-first\nclasses: [sad, glad]")
    save(tmp_path / "text.yaml", "test: lines.txt\ndocuments: {}")


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ("run --train a.csv --methods contextual --prior 1,2", "--prior has no effect"),
        (
            "run --train a.csv --prior 1,2 --methods contextual,batch",
            "For contextual, --prior has no effect",
        ),
        ("predict --train a.csv --method domain --prior 1,2", "--prior has no effect"),
        ("run --train a.csv --methods batch --probe x", "--probe has no effect"),
        ("predict --train a.csv --method batch --probe x", "--probe has no effect"),
        ("run --train a.csv --shots 0 --balanced", "--balanced has no effect"),
        ("predict --test a.csv --labels x,y --balanced", "--balanced has no effect"),
        ("predict --test a.csv --labels x,y --label-column label", "--label-column has no effect"),
        ("run --train a.csv --data-dir .", "--data-dir has no effect"),
        ("predict --train a.csv --data-dir .", "--data-dir has no effect"),
        ("run --train a.xlsx --encoding cp1250", "--encoding has no effect"),
        ("run --train a.csv --encoding cp1250", "--encoding was not applied"),
        ("run --train a.csv --file-type tsv", "--file-type has no effect"),
        ("run --task lines.yaml --shots 0 --text-column x", "--text-column has no effect"),
        ("run --task text.yaml --overflow error", "--overflow has no effect"),
        ("run --task text.yaml --limit 1", "--limit has no effect"),
        ("run --task text.yaml --seeds 0-3", "runs once"),
        ("run --task text.yaml --methods batch", "The method batch has no effect"),
        ("study bias --train a.csv --shots 1 --corpus lines.txt", "--corpus has no effect"),
    ],
)
def test_a_flag_that_does_nothing_says_so(files, tare, command, warning):
    status, _, errors = tare(*shlex.split(command), "--dry-run")
    assert status == 0 and warning in errors


@pytest.mark.parametrize(
    "command",
    [
        "run --train a.csv --methods auto,batch --prior 1,2 --balanced --probe x --probe y",
        "predict --train a.csv --prior 1,2 --label-column label --overflow error",
        "run --task text.yaml --window 8",
        "run --train a.csv --labels sad=no,never --labels glad=yes,always",
        "study content-free --train a.csv --methods none --probe x",
    ],
)
def test_flags_that_count_draw_no_warning(files, tare, command):
    status, _, errors = tare(*command.split(), "--dry-run")
    assert status == 0 and "Warning" not in errors


def test_a_bad_verbalizer_is_named_by_its_own_flag(files):
    with pytest.raises(data.DataError, match="--verbalizer leaves out"):
        experiments.run(train="a.csv", verbalizer="x,y")


def test_a_plan_takes_a_mesh_as_a_run_does():
    given = {"model": "gpt2-xl", "topology": "v4-8"}
    as_text = experiments.plan(**given, mesh="data=2,model=2")
    assert experiments.plan(**given, mesh={"data": 2, "model": 2}) == as_text


def test_an_empty_instruction_removes_the_task_s_own(run, make_task):
    task = make_task(formats={"default": {"instruction": "Say", "template": "{input} {answer}"}})
    assert "Say" in str(run(task, dry_run=True))
    assert "Say" not in str(run(task, instruction="", dry_run=True))


@pytest.mark.parametrize("wrong", [3.5, [None], {"a": None}, b"x", object(), [["a"]]])
def test_every_keyword_refuses_a_value_of_the_wrong_type(files, wrong):
    calls = {
        experiments.run: {"train": "a.csv", "dry_run": True},
        experiments.predict: {"train": "a.csv", "dry_run": True},
        experiments.study: {"name": "order", "train": "a.csv", "dry_run": True},
        experiments.plan: {"model": "gpt2-xl", "topology": "v4-8"},
        experiments.contamination: {"task": "demo", "crawl_date": "2020"},
        experiments.adapt: {"model": "gpt2", "attention": "prefix", "text": "a.csv", "out": "x"},
    }
    any_value = (
        {"learning_rate", "weight_decay", "clip", "precision", "budget"} if wrong == 3.5 else set()
    )
    any_value |= {"probe_set", "verbalizer"} if wrong == [["a"]] else set()
    for function, usual in calls.items():
        for keyword in parameters(function).keys() - any_value:
            with pytest.raises(OURS):
                function(**usual | {keyword: wrong})
                pytest.fail(f"{function.__name__} took {keyword}={wrong!r}")


def test_texts_in_place_of_a_file_are_refused_by_name(files):
    with pytest.raises(experiments.RunError, match=r"test takes a string or a path, not \['a text"):
        experiments.predict(train="a.csv", test=["a text"])


@pytest.mark.parametrize("keyword", ["probes", "instruction", "labels", "template"])
def test_half_a_surrogate_pair_in_a_flag(files, keyword):
    text = {"labels": "sad=\ud83d,glad", "template": "{input}\ud83d{answer}"}.get(keyword, "\ud83d")
    with pytest.raises(OURS):
        experiments.predict(train="a.csv", **{keyword: text})


@pytest.mark.parametrize(
    "call",
    [
        lambda lm: lm.score(["a \ud83d"], [["b"]]),
        lambda lm: lm.score(["a"], [["\ud83d"]]),
        lambda lm: lm.generate(["\ud83d"]),
        lambda lm: lm.score(None, None),
        lambda lm: lm.score(["a"], [None]),
        lambda lm: lm.score([None], [["b"]]),
        lambda lm: lm.generate(["a"], stop=5),
        lambda lm: lm.generate(["a"], attention=["causal"]),
        lambda lm: lm.logits([1], "x", [[1]]),
        lambda lm: gpt.load(None),
        lambda lm: gpt.convert("gpt2", None),
    ],
)
def test_the_model_refuses_what_is_no_text(lm, call):
    with pytest.raises(gpt.ModelError):
        call(lm)
