"""The newer layouts and users' mask functions, against NumPy models with masks made by loops."""

import itertools
import runpy
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from families import Llama, save_glm
from hypothesis import given
from hypothesis import strategies as st
from masks_by_hand import LABELS, Example, by_role_layer_and_head, shots_see_the_item
from tiny import Tiny

import gpt
from gpt.devices.shapes import Shapes
from gpt.inference import generation
from gpt.text.contexts import arrange
from gpt.text.documents import usual_windows
from gpt.text.layouts import as_layout

ONE, SQUARE = "data=1,model=1", "data=2,model=2"
MODELS = {
    "gpt2": Tiny(),
    "grouped": Llama(num_attention_heads=6, num_key_value_heads=3, head_dim=8),
}
NEW = ["prefix-sink", "window:5", "window:5+2", "parallel"]
NEW += [by_role_layer_and_head, shots_see_the_item]
INPUTS, ANSWERS = ["12", "3456", "7"], [[4, 5, 6], [4, 7], [8]]
EXAMPLES = Path(__file__).parents[3] / "docs" / "masks.py"
QUICK = [("gpt2", ONE), ("grouped", SQUARE)]
SLOW = [
    pytest.param(*case, marks=pytest.mark.slow) for case in [("gpt2", SQUARE), ("grouped", ONE)]
]
everywhere = pytest.mark.parametrize(("family", "mesh"), QUICK + SLOW)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @cache
    def loaded(family, mesh):
        lm = gpt.load(MODELS[family].save(tmp_path_factory.mktemp(family)), mesh=mesh)
        # Short rows, so that shots are read from the cache.
        lm.engine.shapes = Shapes((16, 48), (64,), reads=(4,), targets=8, generation_slots=64)
        return lm

    return lambda family="gpt2", mesh=ONE: loaded(family, mesh)


@everywhere
def test_scores_match_numpy(load, family, mesh):
    examples = [Example(INPUTS, item) for item in ("89", "880", "9")]
    examples += [Example(INPUTS[:2], "89", instruction=""), Example([], "5")]
    prompts = [example.prompt for example in examples]
    for attention in NEW:
        scores = load(family, mesh).score(prompts, [ANSWERS] * len(prompts), attention=attention)
        expected = [[expected_score(family, attention, e, a) for a in ANSWERS] for e in examples]
        np.testing.assert_allclose(scores, expected, atol=1e-4, rtol=0, err_msg=str(attention))


def expected_score(family, attention, example, answer, known={}):  # noqa: B006
    key = family, attention, str(example.prompt), tuple(answer)
    if key not in known:
        known[key] = example.score(MODELS[family], attention, answer)
    return known[key]


@pytest.mark.parametrize(("family", "mesh"), QUICK)
def test_generation_matches_numpy(load, family, mesh):
    lm, examples = load(family, mesh), [Example(INPUTS, item) for item in ("89", "880", "9")]
    for attention in ("window:5+2", "parallel", by_role_layer_and_head):
        contexts = [lm.context(example.prompt, lm.choose_layout(attention)) for example in examples]
        found = generation.generate(lm.engine, contexts, generation.Decoding(4, lambda _: False))
        assert found == [[example.greedy(MODELS[family], attention, 4)] for example in examples]


@everywhere
def test_inspect_and_logits_take_masks_by_layer_and_head(load, family, mesh):
    lm, example, seen = load(family, mesh), Example(INPUTS, "89"), []
    logits = example.logits(MODELS[family], by_role_layer_and_head, seen=seen)
    tokens, weights, states = lm.inspect(example.prompt, by_role_layer_and_head)
    assert tokens.tolist() == example.ids
    np.testing.assert_allclose(weights, seen[1::2], atol=1e-4)
    np.testing.assert_allclose(states, seen[::2], atol=1e-3)
    attend = np.array(seen[1::2]) > 0
    np.testing.assert_allclose(lm.logits(tokens, range(len(tokens)), attend), logits, atol=1e-3)


def test_logits_refuses_masks_whose_axes_are_unclear(load):
    with pytest.raises(gpt.ModelError, match=r"four axes: .2 layers or 1, 4 heads or 1"):
        load().logits([1, 2], [0, 1], np.ones((4, 2, 2), bool))


@pytest.mark.parametrize(("family", "mesh"), QUICK)
def test_under_parallel_the_order_of_the_shots_does_not_matter(load, family, mesh):
    orders = itertools.permutations(zip([*INPUTS, "001"], LABELS, strict=True))
    prompts = [Example([t for t, _ in o], "89", labels=[w for _, w in o]).prompt for o in orders]

    def spread(attention):
        scores = load(family, mesh).score(prompts, [ANSWERS] * 24, attention=attention)
        return np.ptp(scores, axis=0)

    assert spread("parallel").max() < 1e-4 < 0.01 < spread("causal").min()


def test_shots_are_computed_once_unless_they_see_the_item(load):
    lm, examples = load(), [Example(INPUTS, item) for item in "0123456789"]
    whole, item = len(examples[0].ids), 3

    def computed(attention):
        before = lm.engine.tokens
        lm.score([example.prompt for example in examples], [[[4]]] * 10, attention=attention)
        return lm.engine.tokens - before

    for attention in ("parallel", "window:5", by_role_layer_and_head):
        assert computed(attention) <= whole + 9 * item
    assert computed(shots_see_the_item) >= 10 * (whole - 6)


def test_a_token_has_the_role_of_its_last_character(lm):
    shot = ["Mo", gpt.Input("od foot"), "ball ", gpt.Label("sa"), "d ", gpt.Label("glad")]
    prompt, recorded = gpt.Prompt("?", shots=[shot]), []

    def record(query, key, layer, head):
        recorded.append(key)
        return key.index <= query.index

    tokens = [lm.decode([token]) for token in lm.inspect(prompt, record).tokens]
    assert tokens == ["Mood", " ", "football", " sad", " glad", "?"]
    key = next(key for key in reversed(recorded) if key.index.size == len(tokens))
    assert key.is_input.ravel().tolist() == [True, True, False, False, False, False]
    assert key.is_label.ravel().tolist() == [False, False, False, False, True, False]
    assert key.shot.ravel().tolist() == [0, 0, 0, 0, 0, 1]


@given(seed=st.integers(0, 10**6), density=st.sampled_from([0.02, 0.5]), ahead=st.integers(0, 4))
def test_any_mask_survives_being_stored_as_reach_and_rule(lm, seed, density, ahead):
    table = np.random.default_rng(seed).random((2, 4, 400, 400)) < density

    def looked_up(query, key, layer, head):
        return table[layer, head, query.index % 400, key.index % 400] & (
            key.index <= query.index + ahead * (query.index % 7 == 0)
        )

    example = Example(INPUTS[:1], "8")
    sequence = arrange(lm.context(example.prompt, looked_up), [1, 2])
    expected = example.masks(looked_up, 2, np.arange(2), np.arange(4))
    np.testing.assert_array_equal(sequence.masks(), expected)


def test_a_context_s_digest_follows_the_masks_and_not_the_function(lm):
    def digest(function, answer_tokens=2):
        return lm.context(Example(INPUTS, "8").prompt, function).digest(answer_tokens)

    def causal(query, key, layer, head):
        return key.index <= query.index

    assert digest(causal) == digest(lambda q, k, *_: ~(k.index > q.index))
    assert digest(causal) != digest(
        lambda q, k, n, h: causal(q, k, n, h) & ~(k.is_label & (h == 3))
    )
    assert digest(causal) != digest(lambda q, k, *_: (k.index <= q.index) & ~k.is_answer)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"line 3: the mask function f raised ZeroDivisionError"),
        ("return key.is_label and layer < 3", r"line 3: .* raised ValueError.* use &, \| and ~"),
        ("return key.role", r"line 3: .*AttributeError"),
        ("return query.index - key.index", r"line 1: the mask function f returned int64"),
        ("pass", r"line 1: .* returned NoneType"),
        ("return (key.index <= query.index)[0, 0]", r"line 1: .* returned shape \(\d+, \d+\)"),
        ("return key.index >= key.index.max() - 2", r"line 1: .* each pair of tokens, in each"),
        ("return key.is_label | (layer == layer.max())", r"line 1: .* this model has 2"),
        ("return key.is_label | (layer < layer.size // 2)", r"line 1: .* this model has 2"),
        ("return layer >= head", r"line 1: .* uses neither the query nor the key"),
        ("return (", r"line 3: SyntaxError"),
    ],
)
def test_a_faulty_function_is_named_with_its_file_and_line(lm, tmp_path, body, message):
    path = tmp_path / "mine.py"
    path.write_text(f"def f(query, key, layer, head):\n\n    {body}\n")
    with pytest.raises(gpt.ModelError, match=f"mine.py, {message}"):
        lm.score(["abc"], [["d"]], attention=f"{path}:f")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py:f", "there is no file absent.py"),
        (f"{EXAMPLES}:casual", "does not define 'casual'. Its functions: causal, no_labels_early"),
        (f"{EXAMPLES}:EARLY_LAYERS", "needs a function, not 6"),
        (str(EXAMPLES), "masks.py:NAME. Its functions: causal"),
        ("window:0", "Unknown attention 'window:0'"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(gpt.ModelError, match=message):
        as_layout(name)


def test_a_function_may_ignore_the_layers_for_some_blocks_only(load):
    def plain(query, key, layer, head):
        return (key.index <= query.index) & ~(key.is_label & (layer == 1))

    def with_shortcut(query, key, layer, head):
        return plain(query, key, layer, head) if key.is_label.any() else key.index <= query.index

    example = Example(INPUTS, "89")
    ((score,),) = load().score([example.prompt], [ANSWERS[:1]], attention=with_shortcut)
    assert score == pytest.approx(example.score(MODELS["gpt2"], plain, ANSWERS[0]), abs=1e-4)


def test_a_file_may_import_its_neighbours_and_define_an_unhashable_callable(lm, tmp_path):
    (tmp_path / "window_class.py").write_text(
        "import dataclasses\n@dataclasses.dataclass\nclass Window:\n    size: int\n"
        "    def __call__(self, q, k, *_):\n"
        "        return (k.index <= q.index) & (q.index - k.index < self.size)\n"
    )
    (tmp_path / "mine.py").write_text("from window_class import Window\nf = Window(5)\n")
    example = Example(INPUTS, "89")
    ((score,),) = lm.score([example.prompt], [ANSWERS[:1]], attention=f"{tmp_path}/mine.py:f")
    assert score == pytest.approx(example.score(MODELS["gpt2"], "window:5", ANSWERS[0]), abs=1e-4)


@pytest.mark.parametrize("module", ["sizes", "parts.sizes"])
def test_each_file_has_its_own_neighbours_as_they_are_now(tmp_path, monkeypatch, module):
    def size_seen_from(folder, size):
        neighbour = tmp_path / folder / f"{module.replace('.', '/')}.py"
        neighbour.parent.mkdir(parents=True, exist_ok=True)
        neighbour.write_text(f"SIZE = {size}\n")
        (tmp_path / folder / "mine.py").write_text(f"from {module} import SIZE\nf = lambda: SIZE\n")
        return as_layout(f"{tmp_path / folder}/mine.py:f").visible()

    programs_own = type(sys)("sizes")
    programs_own.__file__, programs_own.SIZE = str(tmp_path / "sizes.py"), 0
    monkeypatch.setitem(sys.modules, "sizes", programs_own)
    assert [size_seen_from("a", 1), size_seen_from("b", 2), size_seen_from("a", 3)] == [1, 2, 3]
    assert sys.modules["sizes"] is programs_own


def test_a_function_leaves_the_opening_of_glm_as_causal_has_it(tmp_path):
    lm = gpt.load(save_glm(tmp_path))
    causal, *others = (
        lm.score(["Mood:"], [[" sad", " glad"]], attention=attention)
        for attention in ("causal", f"{EXAMPLES}:causal", "window:999", "parallel")
    )
    np.testing.assert_allclose(others, [causal] * 3, atol=1e-5)


@pytest.mark.parametrize("unidirectional", [False, True])
def test_documents_are_cut_alike_under_every_left_to_right_mask(lm, tmp_path, unidirectional):
    config = gpt.load(save_glm(tmp_path)).config if unidirectional else lm.config

    def cuts(attention):
        windows = usual_windows(config, attention, size=64)
        return [(r.context.tokens, r.answer) for r in windows.requests(range(200))]

    assert cuts("causal") == cuts("window:9") == cuts(f"{EXAMPLES}:causal")
    if not unidirectional:
        assert cuts("prefix") == cuts(lambda q, k, *_: k.index >= 0) != cuts("causal")


def test_the_examples_hide_what_they_say(lm):
    examples, prompt = runpy.run_path(str(EXAMPLES)), Example(INPUTS, "89")
    is_label = [token.is_label for token in prompt.tokens()]
    early, late, out = (
        lm.inspect(prompt.prompt, mask).weights[:, :, -1]
        for mask in (
            *(f"{EXAMPLES}:no_labels_{n}" for n in ("early", "late")),
            examples["knock_out"]((1, 2)),
        )
    )
    assert not early[..., is_label].any() and late[..., is_label].all()
    assert np.argwhere(~out[..., 1:-1].any(-1)).tolist() == [[1, 2]]
