"""Which span of a long prompt each token belongs to."""

import itertools

import numpy as np
from tiny import tokenizer_json

from gpt.text.tokenizer import JsonTokenizer

PIECES = [" very", " good", "foot", "ball", " ", "\n", "Mood", ":", " gla", "d", "x"]


def test_counts_are_exact_and_take_work_in_proportion_to_the_text(monkeypatch):
    tokenizer = JsonTokenizer(tokenizer_json().encode(), "tokenizer.json")
    pieces = np.random.default_rng(0).choice(PIECES, 2000).tolist()
    text, ends = "".join(pieces), list(itertools.accumulate(map(len, pieces)))
    tokens, encoded = tokenizer.encode(text), []
    token_ends = np.cumsum([len(tokenizer.decode([token])) for token in tokens])
    token_ids = tokenizer._token_ids
    monkeypatch.setattr(tokenizer, "_token_ids", lambda t: encoded.append(t) or token_ids(t))
    counts = list(tokenizer.counts_within(text, tokens, ends))
    assert counts == np.searchsorted(token_ends, ends, side="right").tolist()
    assert sum(map(len, encoded)) < 500 * len(ends)
