import pytest
from stand_ins import OpenAI

from experiments.backends.endpoint import client


@pytest.fixture(autouse=True)
def no_key_and_short_waits(monkeypatch):
    for name in ("TARE_API_KEY", "TARE_TIMEOUT", "TARE_TRUSTED_HOSTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(client, "BACKOFF_SECONDS", 0)


@pytest.fixture
def start(tiny, request):
    """Starts a stand-in, which lasts as long as the test."""

    def call(kind, **options):
        server = kind(tiny, **options)
        request.addfinalizer(server.close)
        return server

    return call


@pytest.fixture
def through(run, make_task, tiny_folder):
    """`run` with one seed and a few items, through a stand-in."""

    def call(server, task=None, **options):
        tokenizer = tiny_folder if isinstance(server, OpenAI) else None
        usual = {"model": "tiny", "endpoint": server.url, "tokenizer": tokenizer, "seeds": 0}
        usual["methods"] = "none"  # the others ask for many more prompts
        return run(task or make_task(test_rows=4), **usual | options)

    return call


@pytest.fixture
def command(make_task, tmp_path):
    """The arguments of a small `tare run` at an address."""
    task = make_task(test_rows=4)
    flags = ["--model", "tiny", "--task", task, "--seeds", 0, "--out", tmp_path / "run"]
    flags += ["--methods", "contextual"]
    return lambda url, *more: ["run", *flags, "--no-report", "--endpoint", url, *more]
