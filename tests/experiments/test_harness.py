"""The adapter for lm-evaluation-harness. `benchmarks/harness.py` runs it in the real one."""

from types import SimpleNamespace

import pytest
from tiny import END_ID

from experiments import RunError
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
    *scores, empty = HarnessModel(LocalBackend(lm, "tiny"), attention, window=8).loglikelihood(
        asked(*pairs)
    )
    for (logprob, greedy), (context, answer) in zip(scores, tokens, strict=True):
        assert logprob == pytest.approx(tiny.score(context, answer, attention=attention), abs=1e-4)
        assert greedy == (tiny.greedy(context, len(answer), attention=attention) == list(answer))
    assert empty == (0, True)


def test_rolling_and_generation(lm, tiny):
    model, digits = (
        HarnessModel(LocalBackend(lm, "tiny"), window=8),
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
    with pytest.raises(RunError, match="greedily"):
        model.generate_until(asked(("a", {"temperature": 0.7})))


def test_each_result_is_offered_to_the_cache_under_its_request(lm):
    model, cache = HarnessModel(LocalBackend(lm, "tiny"), window=8), []
    model.remember = lambda *entry: cache.append(entry)
    for kind, arguments in [
        ("loglikelihood", ("a", "b")),
        ("loglikelihood_rolling", ("ab",)),
        ("generate_until", ("a", {"max_gen_toks": 1})),
    ]:
        (result,) = getattr(model, kind)(asked(arguments))
        assert cache.pop() == (kind, arguments, result)
