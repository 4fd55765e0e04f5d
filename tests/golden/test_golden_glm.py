"""Tiny GLM and GLM-130B checkpoints in the released layouts, against the official code's output."""

import dataclasses

import jax
import numpy as np
import pytest
from golden_glm import FOLDERS, GOLDEN, layout, open_golden
from scipy.linalg import block_diag

from gpt.inference import generation
from gpt.text.contexts import arrange
from gpt.text.layouts import CAUSAL, INFILL
from gpt.text.requests import Request
from gpt.training.objectives import fill_spans


@pytest.fixture(scope="module", params=FOLDERS)
def golden(request):
    return open_golden(GOLDEN / request.param)


def hub_layout(golden, context):
    return "gmask" if golden.lm.config.gmask_token in context else "infill"


def assert_arranged(golden, sequence, name, own=slice(None)):
    """`own` picks the tokens of the official sequence that ours stands for."""
    arrays, positions = golden.arrays, sequence.positions.T
    assert sequence.tokens.tolist() == arrays[f"{name}.tokens"][own].tolist()
    expected = arrays[f"{name}.position_ids"][..., own]
    assert (positions if golden.is_hub else positions[0]).tolist() == expected.tolist()
    attend = np.arange(len(sequence)) <= sequence.reach[:, None]
    assert attend.tolist() == arrays[f"{name}.attend"][own][:, own].tolist()


def largest_error(golden, suffix="", names=None):
    """The cases stand side by side in one sequence, blind to each other: one program serves all."""
    names = names or [case["name"] for case in golden.cases["forward"]]
    tokens, positions, attend, expected = (
        [golden.arrays[f"{name}.{key}"] for name in names]
        for key in ("tokens", "position_ids", "attend", f"logits{suffix}")
    )
    logits = golden.lm.logits(np.hstack(tokens), np.hstack(positions), block_diag(*attend))
    return np.abs(logits - np.vstack(expected)).max()


def test_logits(golden):
    assert largest_error(golden) < 1e-4


def test_the_training_code_s_gelu_and_exact_angles():
    tanh = open_golden(GOLDEN / "hf-glm", activation="gelu_tanh")
    assert largest_error(tanh, "_tanh_gelu") < 1e-4
    exact = open_golden(GOLDEN / "glm130b-tp2", positions="rotary")
    assert largest_error(exact, "_exact_rope") < 5e-4


def test_our_layouts_build_the_official_sequences(golden):
    lm, checked = golden.lm, 0
    for case in golden.cases["forward"]:
        if "spans_in_generation_order" in case:
            spans = [(first - 1, end - 1) for first, end in case["spans_in_generation_order"]]
            sequence, targets = fill_spans(lm.config, tuple(case["text"][1:-1]), spans)
            assert list(targets) == case["labels"][case["sep"] :]
        elif case["name"] == "smask_middle":
            config = dataclasses.replace(lm.config, mask_token=case["context"][4])
            context = INFILL.frame(config, tuple(case["context"][1:-1]))
            sequence = arrange(context, case["continuation"])
        elif case["name"] == "causal_sep0":
            config = dataclasses.replace(lm.config, unidirectional=False)
            sequence = arrange(CAUSAL.frame(config, tuple(case["tokens"][1:])))
        elif case["name"] == "far_positions":  # positions that no text has
            continue
        elif golden.is_hub:
            context = lm.context(case["context"], hub_layout(golden, case["context"]))
            sequence = arrange(context, case["continuation"])
        else:
            sequence = arrange(lm.context(case["text"], layout(case)), case["continuation"])
        assert_arranged(golden, sequence, case["name"])
        checked += 1
    assert checked == (8 if golden.is_hub else 4)


def choice_cases(golden):
    """The name in the arrays, the context, the choices, and whether they share one `sop`."""
    for case in golden.cases["multichoice"]:
        if golden.is_hub:
            context = golden.lm.context(case["context"][1:-1], "infill")
            yield case["name"], context, case["choices"], False
        for number, item in enumerate(case.get("items", ())):
            task = case["task"] | {"unidirectional": False}  # the official code ignores it here
            answers = sum(map(len, item["choices"]))
            room = task.get("max_seq_length", 2048) - answers - 2
            context = golden.lm.context(item["inputs"][-room:], layout(task))
            if task.get("use_multitask_encoding"):
                context = dataclasses.replace(context, counting=True)
            yield f"{case['name']}.{number}", context, item["choices"], case["is_single_token"]


def test_multiple_choice(golden):
    cases = list(choice_cases(golden))
    assert len(cases) == (3 if golden.is_hub else 17)
    for name, context, choices, share_sop in cases:
        start = sep = len(context.tokens) - 1
        for choice in choices:
            own = [*range(sep), *range(start, start + len(choice))]
            assert_arranged(golden, arrange(context, choice[:-1]), name, own)
            start += 0 if share_sop else len(choice)
        before = golden.lm.engine.tokens
        scores = golden.lm.score_requests([Request(context, tuple(c)) for c in choices])
        np.testing.assert_allclose(scores, golden.arrays[f"{name}.scores"], atol=1e-4, rtol=0)
        assert golden.lm.engine.tokens - before <= len(golden.arrays[f"{name}.tokens"])


def test_greedy_generation(golden):
    lm, ends = golden.lm, golden.lm.config.end_tokens
    cases = [case for case in golden.cases["generation"] if case["name"].startswith("greedy")]
    assert len(cases) == (2 if golden.is_hub else 3)
    for case in cases:
        items = case.get("items", [case])
        if golden.is_hub:
            contexts = [lm.context(case["context"], hub_layout(golden, case["context"]))]
        else:
            contexts = [lm.context(item["inputs"], layout(case["task"])) for item in items]
        most = case.get("task", case)["max_gen_length"]
        decoding = generation.Decoding(most, lambda tokens: tokens[-1] in ends)
        answers = generation.generate(lm.engine, contexts, decoding)
        outputs = [[token for token in tokens if token not in ends] for (tokens,) in answers]
        assert outputs == [item["output"] for item in items]


def test_quantised_weights_stay_quantised_on_the_device(golden):
    config, layers = golden.lm.config, golden.lm.engine.decoder.layers
    bits = golden.cases.get("config", {}).get("quantization_bit_width") or 32
    matrices = [w for path, w in jax.tree.leaves_with_path(layers) if "weight" in str(path)]
    weights = config.hidden_size * (
        4 * config.hidden_size + (2 + config.gated_mlp) * config.mlp_size
    )
    assert sum(matrix.nbytes for matrix in matrices) == config.num_layers * weights * bits // 8
