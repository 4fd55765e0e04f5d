"""A layout is one object: nothing outside `gpt/text/layouts.py` needs to know of it."""

import dataclasses

import numpy as np
import pytest
from scipy.special import log_softmax
from tiny import END_ID, Tiny

import gpt
from gpt.text.contexts import Context
from gpt.text.layouts import LAYOUTS, Layout, as_layout

# The shots see each other both ways, the item is causal, and an end token closes the context.
SHOTS_ONLY = Layout(
    "shots-only",
    visible=None,
    is_built_in=True,
    framing=lambda config, tokens: Context((*tokens, config.end_token)),
    blocks=lambda length, shots_end: (shots_end,),
)


def test_a_new_layout_scores_as_the_numpy_model_does(tmp_path, monkeypatch):
    model, shots, item, answer = Tiny(), [5, 6, 7, 8], [9, 10, 11], [12, 13]
    lm, prompt = gpt.load(model.save(tmp_path)), gpt.Prompt(item, shots=shots)
    tokens = [*shots, *item, END_ID, *answer[:-1]]
    attend = np.tri(len(tokens), dtype=bool)
    attend[:, : len(shots)] = True
    expected = log_softmax(model.logits(tokens, attend=attend), -1)[[-2, -1], answer].sum()

    monkeypatch.setitem(LAYOUTS, SHOTS_ONLY.name, SHOTS_ONLY)
    for attention in (SHOTS_ONLY, "shots-only"):
        assert lm.score([prompt], [[answer]], attention=attention)[0] == pytest.approx(
            [expected], abs=1e-4
        )
    config = dataclasses.replace(lm.config, trained_attention="shots-only")
    assert config.is_trained_for("shots-only")


def test_what_each_layout_says_of_itself():
    def having(fact):
        return [name for name, layout in LAYOUTS.items() if getattr(layout, fact)]

    assert having("is_causal") == ["causal"]
    assert having("has_blank") == ["infill", "gmask"]
    assert having("shows_text_after_blank") == ["infill"]
    assert len({*LAYOUTS.values()}) == len(LAYOUTS)


@pytest.mark.parametrize("name", ["casual", ["causal"]])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(gpt.ModelError, match=r"Unknown attention .*; choose from causal, prefix"):
        as_layout(name)
