"""The real llama.cpp server, which `.ci/run` installs."""

import os
import shutil

import numpy as np
import pytest
from chat_models import IDS, TURNS, write_tokenizer
from llama_server import KEY, serving, write_gguf
from refusals import assert_refused
from served_cells import LONG_LABELS, ROWS, greedy_answers, label_scores, predictions
from tiny import Tiny

import experiments
from gpt.checkpoints import hub

ONE_CELL = {"seeds": 0, "methods": "none"}


@pytest.fixture(scope="module", autouse=True)
def installed():
    if not shutil.which("llama-server"):
        reason = "needs llama.cpp's llama-server on the PATH"
        (pytest.fail if os.environ.get("TARE_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def key(no_key_and_short_waits, monkeypatch):
    monkeypatch.setenv("TARE_API_KEY", KEY)


@pytest.fixture(scope="module")
def url(tiny_folder, tmp_path_factory):
    model = write_gguf(tiny_folder, tmp_path_factory.mktemp("gguf") / "tiny.gguf")
    with serving(model, "--ctx-size", 512, "--parallel", 2) as url:
        yield url


@pytest.mark.parametrize("is_tokenizer_given", [False, True])
def test_labels_of_several_tokens(is_tokenizer_given, url, run, make_task, tiny, tiny_folder):
    task = make_task(classes=LONG_LABELS, test_rows=ROWS)
    tokenizer = tiny_folder if is_tokenizer_given else None
    (cell,) = run(task, model="tiny", endpoint=url, tokenizer=tokenizer, **ONE_CELL).cells
    np.testing.assert_allclose(cell.logprobs, label_scores(tiny, cell), atol=0.02)


def test_generation(url, run, make_task, tiny):
    task = make_task(classes=None, generation={"max_tokens": 3}, test_rows=ROWS)
    (cell,) = run(task, model="tiny", endpoint=url, **ONE_CELL).cells
    assert predictions(cell) == greedy_answers(tiny, cell, 3)


def test_a_prompt_may_fill_the_server_s_window(url, run, make_task):
    task = make_task(classes=LONG_LABELS, test_rows=[("x" * 300, "sad")])
    options = {"overflow": "truncate", "shots": 0, **ONE_CELL}
    (cell,) = run(task, model="tiny", endpoint=url, **options).cells
    assert 240 < cell.info["first_prompt"].count("x") < 256


@pytest.mark.slow
def test_chat_agrees_with_tare_s_decoder(run, make_task, tmp_path):
    model, size = Tiny(), max(IDS.values()) + 1
    model.config["vocab_size"] = size
    model.tensors["wte.weight"] = np.resize(model.tensors["wte.weight"], (size, 32))
    folder = write_tokenizer(model.save(tmp_path / "chatty"), TURNS)
    options = {"task": make_task(test_rows=ROWS), "chat": True, **ONE_CELL}
    (local,) = run(model=folder, **options).cells
    with serving(write_gguf(folder, tmp_path / "chatty.gguf")) as url:
        (served,) = run(model="chatty", endpoint=url, tokenizer=folder, **options).cells
    np.testing.assert_allclose(served.logprobs, local.logprobs, atol=0.02)


@pytest.mark.slow
def test_a_router_s_model_has_its_own_window_and_is_scored_once(run, make_task, tmp_path):
    models = {"first": Tiny(seed=1), "second": Tiny(seed=2)}
    (tmp_path / "models").mkdir()
    for name, model in models.items():
        write_gguf(model.save(tmp_path / name), tmp_path / "models" / f"{name}.gguf")
    task = make_task(classes=LONG_LABELS, test_rows=ROWS)
    long = make_task("long", test_rows=[("x" * 300, "sad")])
    with serving(tmp_path / "models") as url:
        options = {"model": "second", "endpoint": url, **ONE_CELL}
        (cell,), (again,) = (run(task, **options).cells for _ in range(2))
        (cut,) = run(long, overflow="truncate", shots=0, **options).cells
        with pytest.raises(experiments.RunError, match=r"'third' not found.*Check --model"):
            run(task, **options | {"model": "third"})
    np.testing.assert_allclose(cell.logprobs, label_scores(models["second"], cell), atol=0.02)
    assert again.info["fingerprint"] == cell.info["fingerprint"]
    assert 240 < cut.info["first_prompt"].count("x") < 256


def test_a_wrong_key(url, tare, command, monkeypatch):
    monkeypatch.setenv("TARE_API_KEY", "another")
    assert_refused(tare(*command(url)), "Check the key in TARE_API_KEY")


@pytest.mark.slow
def test_trec_agrees_with_tare_s_decoder(shared, tmp_path):
    options = {"model": "distilgpt2", "task": "trec", "shots": 4, "seeds": 0, "limit": 30}
    options |= {"data_dir": shared / "data", "report": False}
    (local,) = experiments.run(out=tmp_path / "local", **options).cells
    model = write_gguf(hub.locate("distilgpt2"), tmp_path / "distilgpt2.gguf")
    with serving(model, "--ctx-size", 1024, "--parallel", 1) as url:
        (served,) = experiments.run(out=tmp_path / "served", endpoint=url, **options).cells
    np.testing.assert_allclose(served.logprobs, local.logprobs, atol=0.02)
    assert predictions(served, "contextual") == predictions(local, "contextual")
