"""A model that has only the `Backend` protocol, and no engine, gives the same cells."""

import numpy as np
import pytest

from experiments import backends
from experiments.backends import ModelFacts
from gpt.text.layouts import as_layout
from gpt.text.prompts import Encoder
from gpt.text.requests import Scores


class NumPyBackend:
    """Causal attention only, and no scores for the whole vocabulary."""

    data_shards, parallel_hosts, devices, seconds = 1, 1, "NumPy", 0.0

    def __init__(self, tiny, lm):
        encoder = Encoder(lm.config, lm.tokenizer)
        self.tiny, self.tokenizer = tiny, lm.tokenizer
        self.prepare, self.prepare_context = encoder.requests, encoder.context
        self.model = ModelFacts(
            name="numpy",
            digest="0" * 24,
            weights_digest="0",
            tokenizer_digest=lm.tokenizer.digest,
            dtype="float64",
            context_window=lm.config.window,
            trained_layouts=("causal",),
            end_tokens=lm.config.end_tokens,
        )

    def choose_layout(self, name):
        return as_layout("causal")

    def score(self, requests, on_score=None):
        logprobs = [self.tiny.score(r.context.tokens, list(r.answer)) for r in requests]
        for index, logprob in enumerate(logprobs):
            on_score(index, logprob, False)
        return Scores(np.array(logprobs), np.zeros(len(requests), bool))

    def generate(self, contexts, rules, on_answers):
        for index, context in enumerate(contexts):
            on_answers(index, [self.tiny.greedy(context.tokens, rules.max_tokens)])


@pytest.fixture
def on_both(run, tiny, lm, tmp_path, monkeypatch):
    def call(task, **options):
        (local,) = run(task, seeds=0, **options).cells
        monkeypatch.setattr(backends, "open_backend", lambda *_, **__: NumPyBackend(tiny, lm))
        (other,) = run(task, seeds=0, out=tmp_path / "other", **options).cells
        assert other.info["devices"] == "NumPy"
        return local, other

    return call


def predictions(cell, method):
    return [record["predictions"][method] for record in cell.records]


def test_classification(on_both, make_task):
    methods = ["contextual", "auto", "pmi", "batch"]
    local, other = on_both(make_task(), methods=methods)
    np.testing.assert_allclose(local.logprobs, other.logprobs, atol=1e-4)
    assert all(predictions(local, method) == predictions(other, method) for method in methods)


def test_a_method_that_needs_a_missing_ability_does_not_apply(on_both, make_task):
    task = make_task(classes=None, generation={"max_tokens": 2}, test_rows=5)
    local, other = on_both(task, methods="contextual")
    assert predictions(local, "none") == predictions(other, "none")
    assert local.info["not_applicable"] == {}
    assert "whole vocabulary" in other.info["not_applicable"]["contextual"]
