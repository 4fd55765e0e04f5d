"""Real and tiny models against Hugging Face's implementations. No data set is needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from families import Llama
from scipy.special import log_softmax

import experiments
import gpt
from gpt.devices.shapes import ACCELERATOR, CPU

pytestmark = pytest.mark.real_models

GOLDEN = json.loads((Path(__file__).parent / "transformers.json").read_text())


@pytest.mark.parametrize(
    ("model", "shapes", "mesh"),
    [
        ("distilbert/distilgpt2", CPU, None),
        pytest.param("distilbert/distilgpt2", ACCELERATOR, None, marks=pytest.mark.slow),
        pytest.param("openai-community/gpt2", CPU, None, marks=pytest.mark.slow),
        pytest.param("HuggingFaceTB/SmolLM2-135M", CPU, "data=2,model=2", marks=pytest.mark.slow),
    ],
)
def test_scores_and_greedy_text(model, shapes, mesh):
    lm, cases = gpt.load(model, mesh=mesh), GOLDEN["models"][model]
    lm.engine.shapes = shapes
    contexts = [case["context"] for case in cases]
    for case, scores in zip(cases, lm.score(contexts, [c["options"] for c in cases]), strict=True):
        np.testing.assert_allclose(scores, case["logprobs"], atol=1e-3, rtol=0)
    assert lm.generate(contexts, max_tokens=4) == [case["greedy"] for case in cases]


@pytest.mark.slow
def test_a_real_model_on_every_one_of_four_virtual_devices(tmp_path):
    """With a thread for each device and no more, XLA can deadlock here, and aborts."""
    options = {"model": "gpt2", "task": "demo-reviews", "shots": 1, "seeds": [0, 1, 2]}
    options |= {"methods": "contextual", "report": False}
    options |= {"mesh": "data=2,model=2", "out": str(tmp_path)}
    environment = {name: value for name, value in os.environ.items() if name != "PJRT_NPROC"}
    environment["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    code = f"import experiments; experiments.run(**{options!r})"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert [cell.info["devices"] for cell in experiments.load(tmp_path).cells] == ["4 x cpu"] * 3


def test_a_llama_with_grouped_keys(tmp_path):
    config, tokens, expected = GOLDEN["tiny_llama"].values()
    lm = gpt.load(Llama(**config).save(tmp_path), mesh="data=2,model=2")
    logprobs = log_softmax(lm.logits(tokens, range(len(tokens)), np.tri(len(tokens))), -1)
    np.testing.assert_allclose(logprobs[range(len(expected)), tokens[1:]], expected, atol=1e-4)
