"""Packing, scoring and generation against one prompt at a time in NumPy."""

import dataclasses
import itertools
import re
from copy import deepcopy

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import END_ID, Tiny

import gpt
from gpt.devices.shapes import Shapes
from gpt.inference import generation, scoring
from gpt.inference.engine import Engine
from gpt.inference.packing import Tree
from gpt.inference.rows import Reach, pad_rows
from gpt.text.contexts import Arranged, Context, arrange
from gpt.text.layouts import as_layout
from gpt.text.roles import ITEM, Span

# Small enough that short prompts cross rows, buckets and batches.
SMALL = Shapes(rows=(8,), slots=(64,), reads=(4,), targets=8, generation_slots=40)
LAYOUTS = ("causal", "block", pytest.param("prefix", marks=pytest.mark.slow))


def tokens(least, most):
    return st.lists(st.integers(0, 3), min_size=least, max_size=most).map(tuple)


@st.composite
def prefix_trees(draw):
    """Pairs of tokens and the end of their shots, each extending a part of an earlier one."""
    contexts = [draw(tokens(1, 20))]
    for _ in range(draw(st.integers(0, 8))):
        parent = draw(st.sampled_from(contexts))
        contexts.append((parent[: draw(st.integers(0, len(parent)))] + draw(tokens(1, 9)))[:30])
    cut = draw(st.integers(0, 12))
    return [(context, min(cut, len(context))) for context in contexts]


@pytest.fixture(scope="module")
def engine(lm):
    return Engine(lm.decoder, shapes=SMALL)


def test_logits_follow_any_positions_and_mask(lm, tiny):
    random = np.random.default_rng(0)
    ids, positions = random.integers(0, 250, (2, 12))
    attend = (random.random((12, 12)) < 0.5) | np.eye(12, dtype=bool)
    expected = tiny.logits(ids, positions, attend)
    np.testing.assert_allclose(lm.logits(ids, positions, attend), expected, atol=1e-4)


@pytest.mark.parametrize("attention", LAYOUTS)
@settings(max_examples=15)
@given(contexts=prefix_trees(), answers=st.lists(tokens(1, 4), min_size=1, max_size=4))
def test_packed_scores_equal_one_prompt_at_a_time(engine, tiny, attention, contexts, answers):
    pairs = [(context, answer) for context in contexts for answer in answers]
    requests = [scoring.Request(as_layout(attention).frame(engine.config, *c), a) for c, a in pairs]
    expected = [tiny.score(c, a, attention=attention, shots_end=end) for (c, end), a in pairs]
    told = []
    scores = scoring.score(engine, requests, lambda *result: told.append(result))
    np.testing.assert_allclose(scores.logprobs, expected, atol=1e-4)
    assert sorted(told) == list(zip(range(len(requests)), *scores, strict=True))


def test_an_answer_is_greedy_if_all_its_tokens_are(engine, tiny):
    first, second = tiny.greedy([5, 6], 2)
    answers = [(first,), (first, second), (first, second + 1), (first + 1,)]
    scores = scoring.score(engine, [scoring.Request(Context((5, 6)), a) for a in answers])
    assert scores.greedy.tolist() == [True, True, False, False]


@given(contexts=prefix_trees(), answers=st.lists(tokens(1, 4), min_size=1, max_size=4))
def test_no_token_is_computed_twice(engine, contexts, answers):
    fed = [context + answer[:-1] for context, _ in contexts for answer in answers]
    before = engine.tokens
    scoring.score(engine, [scoring.Request(Context(c), a) for c, _ in contexts for a in answers])
    assert engine.tokens - before == len({s[: n + 1] for s in fed for n in range(len(s))})


@given(contexts=prefix_trees())
def test_causal_rows_are_full(contexts):
    tree = Tree([arrange(Context(context)) for context, _ in contexts])
    sizes = [len(cut.row.tokens) for cut in tree.cuts(8)]
    assert sizes == [8] * (len(tree) // 8) + [len(tree) % 8] * bool(len(tree) % 8)


@pytest.mark.parametrize("attention", ["causal", "block", "prefix-sink", "parallel", "window:3+2"])
@given(contexts=prefix_trees())
def test_a_few_integers_a_token_give_every_sequence_its_own_mask(lm, attention, contexts):
    layout, spans = as_layout(attention).for_model(lm.config), (Span(1, -1), Span(2, 0), Span(3, 1))
    framed = (
        layout.frame(lm.config, (0,) * 6 + text, 6, (*spans, Span(len(text), 2, ITEM)))
        for text, _ in contexts
    )
    sequences = sorted((arrange(context, (1, 2)) for context in framed), key=Arranged.key)
    tree = Tree(sequences)
    found, stack = np.zeros((len(tree), len(tree)), bool), np.zeros(0, int)
    for cut in tree.cuts(8):
        step, nodes = pad_rows([cut.row], 1, 64, 64), cut.start + np.arange(len(cut.row.tokens))
        assert isinstance(step.masks, Reach)
        visible = step.masks.visible()[0, 0, : len(nodes)]
        found[np.ix_(nodes, [*stack, *nodes])] = visible[
            :, np.r_[: len(stack), 64 : 64 + len(nodes)]
        ]
        assert visible.sum() == found[nodes].sum()  # no token sees padding
        stack = np.concatenate([stack[: cut.depth], nodes[cut.push]])
    for sequence, path in zip(sequences, tree.paths, strict=True):
        expected = sequence.masks()[0, 0]
        assert (found[np.ix_(path, path)] == expected).all() and found[path].sum() == expected.sum()


@pytest.mark.parametrize(("attention", "computed"), [("block", 10 + 3 * 2), ("prefix", 3 * 12)])
def test_shots_are_shared_unless_they_see_the_input(engine, attention, computed):
    before = engine.tokens
    contexts = [
        as_layout(attention).frame(engine.config, (1,) * 10 + (2, last), 10) for last in range(3)
    ]
    scoring.score(engine, [scoring.Request(context, (5,)) for context in contexts])
    assert engine.tokens - before == computed


@pytest.mark.parametrize("attention", LAYOUTS)
@pytest.mark.parametrize("loop_rows", [(), (8,)])
@settings(max_examples=15)
@given(contexts=prefix_trees(), count=st.integers(1, 5))
def test_cached_generation_equals_recomputing(lm, tiny, attention, loop_rows, contexts, count):
    engine = Engine(lm.decoder, shapes=dataclasses.replace(SMALL, loop_rows=loop_rows))

    def finished(ids):
        return ids[-1] == END_ID

    rules = (generation.likeliest, lambda logprobs: np.full(len(logprobs), 7))
    framed = [as_layout(attention).frame(engine.config, *context) for context in contexts]
    told, decoding = [], generation.Decoding(count, finished, rules)
    answers = generation.generate(engine, framed, decoding, lambda *r: told.append(deepcopy(r)))
    assert sorted(told) == list(enumerate(answers))
    for (context, shots_end), (greedy, forced) in zip(contexts, answers, strict=True):
        layout = {"attention": attention, "shots_end": shots_end}
        assert greedy == tiny.greedy(context, count, **layout)
        assert forced == tiny.greedy(context, count, start=[7], **layout)


def test_scores_do_not_depend_on_padding_or_batch(lm):
    (alone,) = lm.score(["Hi"], [[" sad"]])
    beside, _ = lm.score(["Hi", "x" * 40], [[" sad"]] * 2)
    np.testing.assert_allclose(beside, alone, atol=1e-5)
    for copies in (4, 5):
        repeated = lm.score(["Hi"] * copies, [[" sad"]] * copies)
        np.testing.assert_allclose(repeated, [alone] * copies, atol=1e-5)


@pytest.mark.slow
def test_programs_and_their_memory_do_not_grow_with_the_work(lm):
    engine = Engine(lm.decoder, shapes=dataclasses.replace(SMALL, targets=32))
    random = np.random.default_rng(0)

    def programs_after(prompts):
        rows = random.integers(0, 250, (prompts, 50)).tolist()
        requests = [scoring.Request(Context(tuple(r[:1])), tuple(r[1:])) for r in rows]
        scoring.score(engine, requests)
        return list(engine.dispatcher.programs.values())

    few, many = programs_after(3), programs_after(32)
    assert few == many
    vocabulary = lm.config.vocab_size
    logit_rows = re.findall(rf"f32\[{vocabulary},1,(\d+)\]", "".join(p.as_text() for p in many))
    assert set(logit_rows) == {"4"}


def test_programs_do_not_grow_with_tasks_shots_or_seeds(lm):
    engine = Engine(lm.decoder, shapes=dataclasses.replace(SMALL, targets=64))

    def programs_after(labels, shots, seeds):
        for options, count, seed in itertools.product(labels, shots, seeds):
            random = np.random.default_rng(seed)
            texts = [random.integers(0, 250, random.integers(1, 7)).tolist() for _ in range(12)]
            contexts = [Context(tuple(itertools.chain(*texts[:count], t))) for t in texts[8:]]
            answers = [(option,) * (1 + option % 2) for option in range(options)]
            scoring.score(engine, [scoring.Request(c, a) for c in contexts for a in answers])
        return set(engine.dispatcher.programs)

    few = programs_after([4], [1], [0])
    assert few == programs_after([2, 6], [0, 4, 8], [1, 2, 3])
    # The embedding, a layer, the cache, and both the states and the head for many tokens or few.
    assert len(few) == 7


def test_layers_that_differ_in_a_static_setting_do_not_share_a_program(lm):
    decoder, tokens = jax.tree.map(lambda array: array, lm.decoder), np.array([5, 6, 7, 8], "i4")
    decoder.layers[1].mlp.config = dataclasses.replace(lm.config, activation="relu")
    decoder.layers[1].attention_norm.epsilon = 0.5
    (expected,) = jax.jit(gpt.Decoder.__call__)(decoder, tokens[None])
    inputs = tokens, np.column_stack([tokens - 5, 0 * tokens]), np.tri(4, dtype=bool)[None, None]
    assert np.abs(Engine(lm.decoder).logits(*inputs) - expected).max() > 0.1
    np.testing.assert_allclose(Engine(decoder).logits(*inputs), expected, atol=1e-4)


def test_float32_products_ask_for_full_precision(lm):
    program = jax.jit(gpt.Decoder.__call__).lower(lm.decoder, np.array([[5, 6]])).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert len(products) == 2 * 8 + 1
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.slow
def test_bfloat16_keeps_close_large_logits_apart(tmp_path):
    model = Tiny()
    model.tensors["ln_f.weight"][:] = 0
    model.tensors["ln_f.bias"][:] = [1, 1, *[0] * 30]
    model.tensors["wte.weight"][:2, :2] = [[100, 0], [100, 0.2]]
    lm = gpt.load(model.save(tmp_path), dtype="bfloat16")
    ((low, high),) = lm.score([[5, 6]], [[[0], [1]]])
    assert high - low == pytest.approx(0.2, abs=1e-3)


def test_bfloat16_is_near_float32(tiny, tiny_folder):
    ((score,),) = gpt.load(tiny_folder, dtype="bfloat16").score([[5, 6, 7] * 20], [[[8, 9]]])
    assert 1e-5 < abs(score - tiny.score([5, 6, 7] * 20, [8, 9])) < 0.2


def test_a_score_is_told_long_before_the_last_is_known(engine):
    requests = [scoring.Request(Context((n,) * 50), (1,)) for n in range(3)]
    before, fed = engine.tokens, []
    scoring.score(engine, requests, lambda *_: fed.append(engine.tokens - before))
    assert fed[0] < 150 == fed[-1]


@pytest.mark.parametrize(
    ("tensor", "value"), [("h.1.mlp.c_fc.bias", np.nan), ("ln_f.bias", np.inf)]
)
def test_nan_is_an_error_on_every_path(tmp_path, tensor, value):
    model = Tiny()
    model.tensors[tensor][3] = value
    lm = gpt.load(model.save(tmp_path))
    lm.engine.shapes = SMALL
    calls = [lambda: lm.score(["a"], [["b"]]), lambda: lm.generate(["a"])]
    calls += [lambda: lm.logits([1], [0], [[True]])]
    calls += [lambda: lm.engine.best(np.ones((1, 32), np.float32))] * (tensor == "ln_f.bias")
    for call in calls:
        with pytest.raises(gpt.ModelError, match="NaN"):
            call()
