"""The adapter for lm-evaluation-harness. `benchmarks/harness.py` runs it in the real one."""

from types import SimpleNamespace

import numpy as np
import pytest
from chat_models import IDS, TURNS, write_tokenizer
from tiny import END_ID, Tiny

from experiments import RunError
from experiments.backends import open_backend
from experiments.backends.local import LocalBackend
from experiments.harness_model import HarnessModel


def asked(*arguments):
    return [SimpleNamespace(args=each) for each in arguments]


@pytest.mark.parametrize("attention", ["causal", "prefix"])
def test_loglikelihood(lm, tiny, attention):
    encode = lm.tokenizer.encode
    pairs = [("Mood:", " sad"), ("", "ab"), ("0123456789\n", "x"), ("Mood:", " sad"), ("a", "")]
    tokens = [(encode("Mood:"), encode(" sad")), ([END_ID], encode("ab"))]
    tokens += [(encode("3456789"), encode("\nx")), tokens[0]]
    *scores, empty = HarnessModel(LocalBackend(lm), attention, window=8).loglikelihood(
        asked(*pairs)
    )
    for (logprob, greedy), (context, answer) in zip(scores, tokens, strict=True):
        assert logprob == pytest.approx(tiny.score(context, answer, attention=attention), abs=1e-4)
        assert greedy == (tiny.greedy(context, len(answer), attention=attention) == list(answer))
    assert empty == (0, True)


def test_rolling_and_generation(lm, tiny):
    model, digits = (
        HarnessModel(LocalBackend(lm), window=8),
        lm.tokenizer.encode("0123456789"),
    )
    expected = tiny.score([END_ID], digits[:8]) + tiny.score(digits[1:8], digits[8:])
    assert model.loglikelihood_rolling(asked(("0123456789",), ("",))) == pytest.approx(
        [expected, 0]
    )
    whole = lm.decode(tiny.greedy(digits[5:], 3))
    settings = [{"max_gen_toks": 3}, {"max_gen_toks": 3, "until": [whole[-1]]}]
    answers = model.generate_until(asked(*(("0123456789", each) for each in settings)))
    assert answers == [whole, whole.partition(whole[-1])[0]]
    aliased = {"max_tokens": None, "max_completion_tokens": 3}
    assert model.generate_until(asked(("0123456789", aliased))) == [whole]
    with pytest.raises(RunError, match="cannot generate with repetition_penalty"):
        model.generate_until(asked(("a", {"repetition_penalty": 1.2})))
    with pytest.raises(RunError, match="greedily"):
        model.generate_until(asked(("a", {"temperature": 0.7})))


@pytest.mark.parametrize("window, prefill", [(None, ""), (None, "Mood:"), (12, "")])
def test_a_conversation_is_scored_in_the_chat_template(window, prefill, lm, tmp_path):
    tiny, size = Tiny(layers=1), max(IDS.values()) + 1
    tiny.config["vocab_size"] = size
    tiny.tensors["wte.weight"] = np.random.default_rng(0).normal(0, 0.25, (size, 32)).astype("f")
    model = HarnessModel(open_backend(write_tokenizer(tiny.save(tmp_path), TURNS)), window=window)
    turns = [("system", "Say."), ("user", "a"), ("assistant", "bad"), ("user", "b <|close|>")]
    turns += [("assistant", prefill)]
    messages = [{"role": role, "content": text} for role, text in turns if text]
    context = model.apply_chat_template(messages, add_generation_prompt=not prefill)

    encode, tokens = lm.tokenizer.encode, []
    for role, text in turns:
        tokens += [IDS["<|open|>"], *encode(f"{role}\n{text}"), IDS["<|close|>"], *encode("\n")]
    tokens = tokens[:-2][-(window or len(tokens)) :]
    ((logprob, _),) = model.loglikelihood(asked((context, "x")))
    assert logprob == pytest.approx(tiny.score(tokens, encode("x")), abs=1e-4)


def test_a_model_without_a_chat_template_is_refused_before_any_request(lm):
    with pytest.raises(RunError, match="Leave out --apply_chat_template"):
        _ = HarnessModel(LocalBackend(lm)).tokenizer_name


def test_each_result_is_offered_to_the_cache_under_its_request(lm):
    model, cache = HarnessModel(LocalBackend(lm), window=8), []
    model.remember = lambda *entry: cache.append(entry)
    for kind, arguments in [
        ("loglikelihood", ("a", "b")),
        ("loglikelihood_rolling", ("ab",)),
        ("generate_until", ("a", {"max_gen_toks": 1})),
    ]:
        (result,) = getattr(model, kind)(asked(arguments))
        assert cache.pop() == (kind, arguments, result)


def test_the_table_that_the_harness_prints_has_its_column_names():
    pytest.importorskip("experiments.harness")
    from lm_eval.utils import make_table

    table = make_table({"results": {"mine": {"acc,none": 0.5}}, "versions": {}, "n-shot": {}})
    assert table.startswith("|Tasks|Version|")
