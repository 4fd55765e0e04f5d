"""What each layout shows and hides, on each model family, and blanks from a user's side."""

import dataclasses

import numpy as np
import pytest
from families import Llama, save_glm, save_glm130b
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax

import experiments
import gpt
from gpt.inference.packing import Tree
from gpt.text.contexts import Arranged, arrange
from gpt.text.layouts import LAYOUTS

pytestmark = pytest.mark.slow

BLANK = gpt.BLANK
WIDTH = 48
MAKERS = {"glm": save_glm, "glm-130b": save_glm130b, "llama": Llama().save}
CASES = [(family, layout) for family in ("glm", "glm-130b") for layout in LAYOUTS]
CASES += [("llama", layout) for layout in ("causal", "prefix", "block")]


def ids(least, most):
    return st.lists(st.integers(3, 9), min_size=least, max_size=most)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {family: make(tmp_path_factory.mktemp(family)) for family, make in MAKERS.items()}


@pytest.fixture(scope="module")
def models(folders):
    return {family: gpt.load(folder) for family, folder in folders.items()}


def prompt(layout, shots, before, after):
    blank = (BLANK, after) if layout == "infill" else (after,)
    return gpt.Prompt(before, *blank, shots=shots)


def logits(lm, sequence: Arranged):
    """Of one sequence alone, padded so that one program serves all."""
    size = len(sequence)
    attend = np.eye(WIDTH, dtype=bool)
    attend[:size, :size] = sequence.masks()[0, 0]
    positions = np.pad(sequence.positions, [(0, WIDTH - size), (0, 0)]).T
    own = positions if lm.config.positions == "learned-2d" else positions[0]
    return lm.logits(np.pad(sequence.tokens, (0, WIDTH - size)), own, attend)[:size]


def should_see(layout, viewer, seen, is_first):
    """Each is (part, place), the parts being 0 for shots, 1 for the input and 2 for the answer."""
    is_sink = layout == "prefix-sink" and is_first
    if layout in ("causal", "parallel") or is_sink or 2 in (viewer[0], seen[0]):
        return seen <= viewer
    return layout != "block" or seen[0] <= viewer[0]


@pytest.mark.parametrize(("family", "layout"), CASES)
@settings(max_examples=8)
@given(sizes=st.tuples(*[st.integers(1, 3)] * 4))
def test_a_token_changes_exactly_the_tokens_that_should_see_it(models, family, layout, sizes):
    lm, numbers = models[family], iter(range(10, 30))
    shots, before, after, answer = ([next(numbers) for _ in range(size)] for size in sizes)
    sequence = arrange(lm.context(prompt(layout, shots, before, after), layout), answer)
    roles = {t: (part, t) for part, run in enumerate([shots, before + after, answer]) for t in run}
    places = {token: sequence.tokens.tolist().index(token) for token in roles}
    usual = logits(lm, sequence)
    for token, role in roles.items():
        tokens = np.where(sequence.tokens == token, 99, sequence.tokens)
        change = np.abs(logits(lm, dataclasses.replace(sequence, tokens=tokens)) - usual)
        changed = {viewer: bool(change[places[viewer]].max() > 0) for viewer in roles}
        assert changed == {v: should_see(layout, roles[v], role, places[v] == 0) for v in roles}


@pytest.mark.parametrize(("family", "layout"), CASES)
@settings(max_examples=10)
@given(
    shots=ids(0, 4),
    inputs=st.lists(st.tuples(ids(1, 3), ids(0, 2)), min_size=1, max_size=2),
    options=st.lists(ids(1, 3), min_size=2, max_size=3),
)
def test_options_share_a_pass_and_see_no_other(models, family, layout, shots, inputs, options):
    lm, prompts = models[family], [prompt(layout, shots, *input) for input in inputs]
    before = lm.engine.tokens
    scores = lm.score(prompts, [options] * len(prompts), attention=layout)
    contexts = [lm.context(own, layout) for own in prompts]
    fed = sum(len(option) - 1 for option in options)
    assert lm.engine.tokens - before <= sum(len(context.tokens) + fed for context in contexts)
    for context, together in zip(contexts, scores, strict=True):
        for option, score in zip(options, together, strict=True):
            alone = log_softmax(logits(lm, arrange(context, option[:-1]))[-len(option) :], -1)
            assert score == pytest.approx(alone[range(len(option)), option].sum(), abs=1e-4)


def test_glm_s_left_to_right_layout_shares_the_shots(models):
    contexts = [models["glm"].context([5] * 10 + [last], "causal") for last in (6, 7)]
    assert len(Tree([arrange(context) for context in contexts])) == 3 + 10 + 2


@pytest.mark.parametrize("family", ["glm", "glm-130b"])
def test_several_blanks_are_filled_in_sight_of_the_earlier_answers(models, family):
    lm, config = models[family], models[family].config
    one = gpt.Prompt("very ", BLANK, " good")
    two = gpt.Prompt("very", BLANK, " good", BLANK, ".")
    sequence = arrange(lm.context(two, "infill"))
    tokens, positions = sequence.tokens[:-1].tolist(), sequence.positions[:-1].tolist()
    sep, expected = len(tokens), []
    for blank in np.flatnonzero(sequence.tokens == config.mask_token):
        answer, token = [], config.sop_token
        while token not in config.end_tokens:
            tokens.append(token)
            positions.append([blank, len(answer) + 1])
            if len(answer) == 3:
                break
            reach = np.maximum(np.arange(len(tokens)), sep - 1)
            so_far = Arranged(np.array(tokens), positions, reach, roles=None, rule=None)
            token = int(logits(lm, so_far)[-1].argmax())
            answer.append(token)
        expected.append(lm.decode(answer))
    single, several = lm.generate([one, two], max_tokens=3)
    assert several == expected
    assert [single] == lm.generate([gpt.Prompt("very", BLANK, " good")], max_tokens=3)


@pytest.mark.parametrize("family", ["glm", "glm-130b"])
def test_text_that_spells_a_mask_is_no_blank(models, family):
    lm = models[family]
    for layout, mask in [("infill", lm.config.mask_token), ("gmask", lm.config.gmask_token)]:
        tokens = lm.context("a [MASK] [gMASK] b", layout).tokens
        assert tokens.count(mask) == 1
        assert lm.decode(tokens[: tokens.index(mask)]) == "a [MASK] [gMASK] b"


def test_no_token_spans_a_blank(models):
    lm = models["glm"]
    ball, sie = lm.requests(gpt.Prompt("foot", BLANK, "."), ["ball", "sie"], "infill")
    assert ball.context == sie.context == lm.context(gpt.Prompt("foot", BLANK, "."), "infill")
    assert lm.decode(ball.answer) == "ball"


def test_blanks_that_a_layout_or_model_cannot_fill(models):
    middle = gpt.Prompt("a", BLANK, " b")
    for layout in ("causal", "gmask"):
        with pytest.raises(gpt.ModelError, match="must end the context"):
            models["glm"].score([middle], [["x"]], attention=layout)
    for layout in ("infill", "gmask"):
        with pytest.raises(gpt.ModelError, match=f"tare adapt --attention {layout}"):
            models["llama"].score(["a"], [["x"]], attention=layout)
    llama = models["llama"]
    assert llama.context(gpt.Prompt("a", BLANK), "causal") == llama.context("a", "causal")


@pytest.mark.parametrize(
    ("family", "layouts"), [("glm", ["infill", "gmask"]), ("glm-130b", LAYOUTS)]
)
def test_a_whole_run_with_every_method(folders, models, make_task, tare, tmp_path, family, layouts):
    task, lm = make_task(train_rows=102, test_rows=6), models[family]
    flags = ["--attention", ",".join(layouts), "--methods", "all", "--seeds", 0, "--no-report"]
    code, _, errors = tare(
        "run", "--model", folders[family], "--task", task, "--out", tmp_path / "run", *flags
    )
    assert code == 0
    assert ("not prefix" in errors) == ("prefix" in layouts)
    assert "not gmask" not in errors
    cells = experiments.load(tmp_path / "run").cells
    assert [cell.info["attention"] for cell in cells] == list(layouts)
    for cell in cells:
        assert {"auto", "pmi", "linear", "oracle"} <= cell.info["metrics"].keys()
        assert cell.info["not_applicable"].keys() <= {"pride"}
        *shots, item = cell.info["first_prompt"].removesuffix("___").split("\n\n")
        first = gpt.Prompt(item, shots=[shot + "\n\n" for shot in shots])
        (expected,) = lm.score([first], [[" sad", " glad"]], attention=cell.info["attention"])
        np.testing.assert_allclose(cell.logprobs[0], expected, atol=1e-4)
    assert len({cell.logprobs.tobytes() for cell in cells}) == len(layouts)
