"""Flags, keywords and sweep files give one spec. None of this needs data or a model."""

import inspect
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml

import experiments
from experiments import RunError
from experiments.cli import flags
from experiments.cli.main import app
from experiments.commands.sweep_file import sweep_text, with_config
from experiments.spec import roles
from experiments.spec.options import Spec
from experiments.spec.other_commands import OPTIONS_OF

ROOT = Path(__file__).parents[3]
COMMANDS = typer.main.get_command(app).commands


def from_flags(line):
    name, *arguments = shlex.split(line)
    given = COMMANDS[name].make_context(name, arguments).params
    return OPTIONS_OF[name].of(name, **flags.keywords(name, given))


@pytest.fixture
def from_file(tmp_path):
    def call(text, **keywords):
        (tmp_path / "sweep.yaml").write_text(text)
        return Spec.of("run", **with_config("run", keywords | {"config": tmp_path / "sweep.yaml"}))

    return call


def test_flags_keywords_and_a_file_agree(from_file):
    expected = {
        "model": ("a", "b"),
        "shots": (0, 2),
        "seeds": (0, 1, 2, 7),
        "limit": 5,
        "select": ("random", "nearest"),
        "probes": ("no", "", "a,b"),
        "prior": (0.25, 0.75),
        "template": "{input}\nSo: {answer}",
        "labels": ["sad=007", "glad=yes|ok"],
        "report": False,
    }
    specs = [
        from_flags(
            "run --model a,b --shots 0,2 --seeds 0-2,7 --limit 5 --select random,nearest --probe no"
            r" --probe '' --probe a,b --prior 0.25,0.75 --template '{input}\nSo: {answer}'"
            " --labels 'sad=007,glad=yes|ok' --no-report"
        ),
        from_file(
            "model: a, b\nshots: [0, 2]\nseed: [0-2, 7]\nlimit: 5\nselect: random,nearest\n"
            "probe: [no, '', 'a,b']\nprior: [0.25, 0.75]\ntemplate: '{input}\\nSo: {answer}'\n"
            "--labels: sad=007,glad=yes|ok\nreport: no\n"
        ),
        Spec.of("run", **expected),
    ]
    assert [spec.model_dump(exclude_defaults=True) for spec in specs] == [expected] * 3


def test_whatever_stands_for_a_list_or_a_number_does():
    given = {"task": Path("a,b"), "shots": np.arange(2), "seeds": iter([1, 1]), "limit": np.int8(3)}
    spec = Spec.of("run", **given, prior=np.array([1, 2]), probes={"x"}, report=0, format=None)
    assert spec.model_dump(exclude_defaults=True) == {
        **{"task": ("a,b",), "shots": (0, 1), "seeds": (1,), "limit": 3},
        **{"prior": (1.0, 2.0), "probes": ("x",), "report": False},
    }


@pytest.mark.parametrize("given", [{"limit": True}, {"labelled": False}, {"window": np.True_}])
def test_a_switch_s_value_is_no_number(given):
    with pytest.raises(RunError, match="takes"):
        Spec.of("run", **given)


def test_a_repeated_list_grows():
    spec = from_flags(
        "run --task a --task b --shots 0,1 --shots=2 --seeds 0 --seeds 0 --out r --out r"
    )
    assert (spec.task, spec.shots, spec.seeds, spec.out) == (("a", "b"), (0, 1, 2), (0,), "r")
    assert from_flags("run --labels a=x,y --labels b=z").labels == ["a=x,y", "b=z"]
    assert from_flags("report r --compare a,b --compare c,d").compare == (("a", "b"), ("c", "d"))


def test_a_predictor_takes_one_value_of_each_axis():
    spec = from_flags("predict --model a,b --seed 3 --method batch")
    assert (spec.model, spec.seeds, spec.methods) == (("a,b",), (3,), ("batch",))
    with pytest.raises(RunError, match="--shots takes one value"):
        Spec.of("predict", shots=[0, 4])
    assert Spec.of("predict", shots=[2]).shots == (2,)
    with pytest.raises(TypeError, match="seeds"):
        Spec.of("predict", seeds=3)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (None, False)),
        ({"chat": True}, ("chat", False)),
        ({"chat": True, "chat_prefill": True}, ("chat-prefill", False)),
        ({"chat": False, "chat_prefill": True}, ("chat-prefill", False)),
        ({"chat": False}, (None, True)),
        ({"no_chat": True}, (None, True)),
    ],
)
def test_the_chat_switches_make_one_setting(given, expected):
    spec = Spec.of("run", **given)
    assert (spec.chat, spec.no_chat) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --shots -1", "--shots takes"),
        ("run --shots 1,,2", "empty entry"),
        ("run --seeds 4-0", "rising ranges"),
        ("run --seeds 9999999999", "--seeds takes whole numbers"),
        ("run --seeds 0-999999999", "over 100,000"),
        ("run --limit 0", "--limit takes"),
        ("run --limit some", "--limit takes"),
        ("run --labelled 5001", "--labelled takes"),
        ("run --overflow spill", "drop-shots, truncate or error"),
        ("run --prior 1,0", "positive number"),
        ("run --prior 1,inf", "positive number"),
        ("run --scoring noisy", "direct or channel"),
        ("run --ensemble models", "seeds or formats"),
        ("run --verbalizer sad,glad --labels sad,glad", "Give only one"),
        ("run --probe a --probe-set b", "Give only one"),
        ("run --no-chat --chat-prefill", "contradicts"),
        ("run --tokenizer gpt2", "Give --endpoint"),
        ("run --endpoint http://127.0.0.1/v1 --dtype bfloat16", "Leave out --dtype"),
        ("run --limit 2 --limit 3", "--limit takes one value, but was given as '2' and as '3'"),
        ("run --report --no-report", "contradicts"),
        ("run --labels sad=a,glad=b --labels sad=c,glad=d", "repeat --verbalizer"),
        ("predict --model a --model b", "--model takes one value"),
        ("predict --seed 0-4", "--seed takes one value"),
        ("predict --shots 0,4", "--shots takes one value"),
        ("predict --method ''", "--method is empty"),
        ("predict --max-error 10", "between 0 and 1"),
        ("report r --compare a,b,c", "two names"),
        ("plan --model gpt2", "--topology is missing"),
    ],
)
def test_a_bad_flag_is_named(line, message):
    with pytest.raises(RunError, match=message):
        from_flags(line)


@pytest.mark.parametrize(
    "given",
    [
        {"instruction": "A\\n, b:\n'c'", "seeds": iter([1]), "shots": np.array([1, 2])},
        {"prior": (0.25, 0.75), "verbalizer": {"sad": "a,b", "glad": "c"}, "probes": ""},
        {"task": " a,b.yaml", "text_column": ["x,y"], "probe_set": ["a,b", ["c,d"]], "chat": False},
        {"instruction": "", "labels": "sad=a, b", "report": False, "limit": "all"},
        *(
            {"instruction": text, "probes": text, "labels": {"sad": f"x{text}y", "glad": "z"}}
            for text in ["a\x85b", "a\u2028 b\r\n", "\ufeff\xa0\\n", " a\t\x1b "]
        ),
    ],
)
def test_keywords_survive_the_sweep_file(from_file, given, caplog):
    given = with_config("run", given)
    expected, found = Spec.of("run", **given), from_file(sweep_text(given))
    if given.get("labels") == "sad=a, b":  # both forms are split at the commas
        expected = Spec.of("run", **given | {"labels": ["sad=a", "b"]})
    assert dict(found) == dict(expected) and not caplog.text


def test_the_sweep_file_is_as_a_person_would_write_it():
    def halved(evidence):
        return evidence.logprobs / 2

    text = sweep_text({"shots": [0, 2], "seeds": [1], "methods": ["batch", halved], "report": True})
    assert "It also had 'halved'" in text and "shots: [0, 2]\n" in text
    keys = {"format_version": 1, "model": "gpt2", "shots": [0, 2], "seeds": 1, "methods": "batch"}
    assert yaml.safe_load(text) == keys


def test_a_keyword_overrides_the_file_unless_it_is_none(from_file):
    spec = from_file("shots: 1\nseeds: 2\nreport: false", shots=8, seeds=None, report=True)
    assert (spec.shots, spec.seeds, spec.report) == ((8,), (2,), True)


@pytest.mark.parametrize(
    ("content", "given"),
    [
        ("chat: true\nchat_prefill: true", {"no_chat": True}),
        ("no_chat: true", {"chat": True}),
        ("labels: a,b", {"verbalizer": "c,d"}),
        ("probe_set: a,b", {"probes": "c"}),
    ],
)
def test_a_keyword_overrides_the_keys_that_contradict_it(from_file, content, given):
    assert dict(from_file(content, **given)) == dict(Spec.of("run", **given))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("shot: 4", "'shot' is not a key of a sweep file. Did you mean shots?"),
        ("shots: many", "shots takes whole numbers"),
        ("shots:", "shots is empty"),
        ("seed: 1\nseeds: 2", "gives seeds twice"),
        ("chat: perhaps", "chat takes true or false"),
        ("template: {input}", "in quotes"),
        ("- shots", "must hold flags as keys"),
        ("format_version: 2", "Upgrade tare"),
        ("shots: [1", "line 1"),
    ],
)
def test_a_bad_file_is_named(from_file, content, message):
    with pytest.raises(ValueError, match=r"sweep\.yaml") as refusal:
        from_file(content)
    assert message in str(refusal.value)


def test_what_an_absent_key_stands_for_never_changes():
    """Stored cells are keyed by their differences from these."""
    unset = "model task attention shots seed verbalizer probe_set limit overflow probes prior"
    released = dict.fromkeys(f"{unset} labelled window stride chat endpoint".split())
    released |= {"format": "default", "select": "random", "scoring": "direct", "dtype": "float32"}
    assert roles.DEFAULTS.items() >= released.items()


def test_help_shows_real_signatures_and_arguments():
    assert inspect.signature(experiments.run).parameters["model"].default == "gpt2"
    assert "\n    max_error: Mark the most" in inspect.getdoc(experiments.predict)
    assert list(inspect.signature(experiments.study).parameters)[:2] == ["name", "model"]


def test_the_generated_files_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "docs/reference.py"))["generated"]().items():
        assert path.read_text() == text, "Run `python docs/reference.py`."
