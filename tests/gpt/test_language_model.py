"""From text to tokens and back: joins, start tokens, stop strings and refusals."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import END, END_ID, VOCABULARY, Tiny, tokenizer_json

import gpt
from gpt.text.tokenizer import read_tokenizer


def ids(*pieces):
    return [VOCABULARY[piece] for piece in pieces]


def score(lm, context, answer, **options):
    return lm.score([context], [[answer]], **options)[0][0]


def close(value):
    return pytest.approx(value, abs=1e-4)


def test_a_token_that_spans_the_join_belongs_to_the_answer(lm, tiny):
    assert score(lm, "a\nfoot", "ball") == close(tiny.score(ids("a", "Ċ"), ids("football")))
    assert score(lm, "foot", "ball") == close(tiny.score([END_ID], ids("football")))


def test_a_trailing_space_belongs_to_the_answer(lm, tiny):
    expected = tiny.score(ids("Mood", ":"), ids("Ġsad"))
    assert score(lm, "Mood: ", "sad") == score(lm, "Mood:", " sad") == close(expected)


def test_an_option_does_not_depend_on_the_others(lm):
    assert lm.score(["Mood: "], [["sad", [3]]])[0][0] == close(score(lm, "Mood:", " sad"))


def test_labels_of_several_tokens_are_scored_whole(lm, tiny):
    labels = [("Ġvery", "Ġgood"), ("Ġvery", "Ġbad"), ("Ġnot", "Ġbad")]
    (scores,) = lm.score(["Mood:"], [[" very good", " very bad", " not bad"]])
    assert list(scores) == close([tiny.score(ids("Mood", ":"), ids(*label)) for label in labels])


def test_a_label_has_the_tokens_of_the_joined_text(tmp_path):
    """Like SentencePiece, this vocabulary starts every text with a space of its own."""
    pieces = ["▁", "P", "i", "c", "k", ":", "B", "a", "▁B"]
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    content = {
        "version": "1.0",
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "model": {"type": "BPE", "vocab": {p: n for n, p in enumerate(pieces)}, "merges": ["▁ B"]},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    tokenizer = read_tokenizer(tmp_path / "tokenizer.json")
    assert tokenizer.encode(" B") == (0, 8)
    for context in ("Pick:", "Pick: " * 40 + "Pick:"):
        assert tokenizer.split(context, [" B"]) == [(tokenizer.encode(context), (8,))]


fragments = st.sampled_from(["foot", "ball", " ", "\n", "sad", " go", "od", "é", "😀", "'s", END])


@given(st.lists(fragments, max_size=90).map("".join), st.lists(fragments, min_size=1).map("".join))
def test_context_and_answer_always_make_up_the_whole_text(lm, context, answer):
    ((head, tail),) = lm.tokenizer.split(context, [answer])
    assert tail
    assert head + tail == lm.tokenizer.encode(context + answer)
    assert lm.tokenizer.decode(head + tail) == context + answer


def test_text_that_spells_a_special_token_stays_text(lm, tiny):
    assert score(lm, END, "!") == close(tiny.score(ids(*END), ids("!")))


def test_there_is_one_start_token_where_the_model_wants_it(lm, tiny, tmp_path):
    assert score(lm, "", "a") == close(tiny.score([END_ID], ids("a")))
    assert score(lm, "x", "!") == close(tiny.score(ids("x"), ids("!")))
    start, text = (
        {"SpecialToken": {"id": END, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    )
    processor = {
        "type": "TemplateProcessing",
        "single": [start, text],
        "pair": [start, text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {END: {"id": END, "ids": [END_ID], "tokens": [END]}},
    }
    (tiny.save(tmp_path) / "tokenizer.json").write_text(tokenizer_json(post_processor=processor))
    wanting = gpt.load(tmp_path)
    assert score(wanting, "", "a") == close(tiny.score([END_ID], ids("a")))
    assert score(wanting, "x", "!") == close(tiny.score([END_ID, *ids("x")], ids("!")))


def test_the_first_block_is_the_shots_without_trailing_white_space(lm, tiny):
    prompt = gpt.Prompt("y:", shots="x: sad\n\n")
    context = ids("x", ":", "Ġsad", "Ċ", "Ċ", "y", ":")
    expected = tiny.score(context, ids("Ġglad"), attention="block", shots_end=3)
    assert score(lm, prompt, " glad", attention="block") == close(expected)


def test_an_untrained_layout_warns(tiny_folder, caplog):
    score(gpt.load(tiny_folder), "a", "b", attention="prefix")
    assert "trained for causal attention, not prefix" in caplog.text


def scripted(folder, text):
    """A model that writes `text` from position 0 on, whatever it reads."""
    model = Tiny(scale=0, window=32)
    script = [*ids(*text), END_ID, *ids("z")]
    for place, token in enumerate(dict.fromkeys(script)):
        model.tensors["wte.weight"][token, place] = 1
    model.tensors["wpe.weight"][: len(script)] = 10 * model.tensors["wte.weight"][script]
    return gpt.load(model.save(folder))


def test_generation_stops_at_a_string_the_limit_or_the_end_token(tmp_path):
    lm = scripted(tmp_path, "12;34.56")
    assert lm.generate(["x", "xx"], max_tokens=20) == ["12;34.56", "2;34.56"]
    assert lm.generate(["x"], max_tokens=4) == ["12;3"]
    assert lm.generate(["x", "xxxx"], max_tokens=20, stop=[".", ";3"]) == ["12", "34"]
    before = lm.engine.tokens
    assert lm.generate(["x"], max_tokens=20, stop=";") == ["12"]
    assert lm.engine.tokens - before == 3


def test_a_full_window_is_used(lm, tiny):
    assert score(lm, [1] * 255, [2, 3]) == close(tiny.score([1] * 255, [2, 3]))


def test_nothing_in_gives_nothing_out(lm):
    assert lm.score([], []) == lm.generate([]) == []
    assert lm.score(["a"], [[]])[0].shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.score([[1] * 256], [[[2, 3]]]), "needs 257 tokens .* window is 256"),
        (lambda lm: lm.generate([[1] * 250], max_tokens=9), "needs 258 tokens"),
        (lambda lm: lm.score("text", [["a"]]), "must be a list"),
        (lambda lm: lm.score(["text"], ["a"]), "one list of answers for each"),
        (lambda lm: lm.score(["text"], [[""]]), "option is empty"),
        (lambda lm: lm.score([[1]], [[[9999]]]), "ids must lie between"),
        (lambda lm: lm.score([[-1]], [[[1]]]), "ids must lie between"),
        (lambda lm: lm.score([[1.5]], [[[1]]]), "token ids"),
        (lambda lm: lm.score(["a"], [["b"]], attention="sideways"), "Unknown attention"),
        (lambda lm: lm.generate(["a"], max_tokens=0), "at least 1"),
        (lambda lm: lm.logits([1], [256], np.ones((1, 1))), "Positions must be"),
        (lambda lm: lm.logits([1], [0.5], np.ones((1, 1))), "Positions must be"),
        (lambda lm: lm.score([[1, 2]], [[3, 4]]), "flat list of token ids"),
        (lambda lm: lm.generate(["a"], max_tokens=2.5), "whole number"),
        (lambda lm: lm.logits([1, 2], [0, 1], np.ones((1, 1))), "need shapes"),
    ],
)
def test_bad_requests_are_refused(lm, call, message):
    with pytest.raises(gpt.ModelError, match=message):
        call(lm)


def test_a_token_whose_row_of_the_mask_is_empty_sees_only_itself(lm, tiny):
    attend = np.tri(4, dtype=bool)
    attend[1] = False
    expected = tiny.logits([5, 6, 7, 8], attend=attend | np.eye(4, dtype=bool))
    np.testing.assert_allclose(lm.logits([5, 6, 7, 8], range(4), attend), expected, atol=1e-4)


@pytest.mark.parametrize("hidden", [-1e9, -np.inf, 0])
def test_an_additive_mask_is_refused(lm, hidden):
    with pytest.raises(gpt.ModelError, match="additive mask"):
        lm.logits([5, 6], [0, 1], np.where(np.tri(2), 0.0, hidden))


def test_threads_score_as_serial_calls_do(lm, monkeypatch):
    contexts = np.random.default_rng(0).integers(256, size=(4, 3, 200)).tolist()
    new_cache = lm.engine.new_cache

    def scores(batch):
        return lm.score([batch[0][:100] + each[:100] for each in batch], [[[1, 2]]] * len(batch))

    def slowly(*arguments):
        time.sleep(0.01)  # lets another thread reach for the same cache
        return new_cache(*arguments)

    serial = list(map(scores, contexts))
    monkeypatch.setattr(lm.engine, "new_cache", slowly)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(scores, contexts)), serial, atol=1e-5)
