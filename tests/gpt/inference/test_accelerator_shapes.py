"""The engine as accelerators run it, on CPU devices: its results, dispatches and bytes fetched."""

import dataclasses
import re

import numpy as np
import pytest
from families import save_family
from served_cells import LONG_LABELS, ROWS, greedy_answers, label_scores, predictions
from tiny import Tiny

import experiments
import gpt
from gpt.devices.shapes import ACCELERATOR, Shapes
from gpt.inference import generation, scoring
from gpt.inference.states import WantedStates
from gpt.text.contexts import Context

ON_A_CPU = Shapes((16,), (64,), reads=(2,), targets=8, state_sums=(8,), generation_slots=64)
SMALL = dataclasses.replace(ON_A_CPU, loop_rows=(4,), in_parts=False)
SQUARE = "data=2,model=2"
TEXTS = [[9] * 11 + [n + 3] * (3 * n + 1) for n in range(5)]


def load(folder, shapes=SMALL, **options):
    lm = gpt.load(folder, **options)
    lm.engine.shapes = shapes
    return lm


def by_layer_and_head(query, key, layer, head):
    return (key.index <= query.index) & ((key.index + layer + head) % 3 > 0)


def results(lm, attention):
    contexts, states = [lm.context(text, lm.choose_layout(attention)) for text in TEXTS], {}
    requests = [scoring.Request(context, (4, 5, 6, 7, 8, 9)) for context in contexts]
    wanted = WantedStates(dict.fromkeys(range(5), 10), states.__setitem__)
    scores = scoring.score(lm.engine, requests, wanted_states=wanted)
    answers = generation.generate(lm.engine, contexts, generation.Decoding(4, lambda _: False))
    return scores.logprobs, [states[n] for n in range(5)], answers, lm.inspect(TEXTS[0]).weights


@pytest.mark.parametrize(
    ("family", "mesh", "attention"),
    [
        ("gemma3-multimodal", SQUARE, "causal"),
        pytest.param("gemma2", "data=8,model=1", "prefix", marks=pytest.mark.slow),
        pytest.param("gpt-neox", f"{SQUARE},fsdp", by_layer_and_head, marks=pytest.mark.slow),
        pytest.param("qwen3", "data=1,model=8", "window:5+1", marks=pytest.mark.slow),
    ],
)
def test_on_a_mesh_it_agrees_with_one_cpu(tmp_path, family, mesh, attention):
    folder = save_family(tmp_path, family)
    split, expected = (
        load(folder, mesh=mesh),
        load(folder, ON_A_CPU),
    )
    for ours, theirs in zip(results(split, attention), results(expected, attention), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    programs = split.engine.dispatcher.programs.items()
    for text in (program.as_text() for (f, *_), program in programs if f.__name__ == "step"):
        # Only the weights under FSDP, and the few numbers that leave the devices, are gathered.
        gathered = re.findall(r"= \w+\[([\d,]*)\]\S* all-gather", text)
        assert "fsdp" in mesh or all(str(split.config.vocab_size) not in g for g in gathered)


def test_a_whole_command_gives_numpy_s_results(tare, make_task, tmp_path, monkeypatch):
    monkeypatch.setattr("gpt.inference.engine.CPU", ACCELERATOR)
    model, out = Tiny(seed=3), tmp_path / "run"
    labels = make_task("labels", classes=LONG_LABELS, test_rows=ROWS)
    answers = make_task("answers", classes=None, generation={"max_tokens": 3}, test_rows=ROWS)
    status, output, _ = tare(
        *("run", "--model", model.save(tmp_path / "model"), "--task", f"{labels},{answers}"),
        *("--shots", 1, "--seeds", 0, "--methods", "contextual", "--out", out, "--no-report"),
    )
    assert status == 0 and "contextual" in output
    cells = {cell.info["task"]: cell for cell in experiments.load(out).cells}
    expected = label_scores(model, cells["labels"])
    np.testing.assert_allclose(cells["labels"].logprobs, expected, atol=1e-4)
    assert predictions(cells["answers"]) == greedy_answers(model, cells["answers"], 3)


@pytest.mark.parametrize("layers", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_dispatches_and_bytes_do_not_grow_with_layers_or_tokens(tmp_path, layers):
    engine = load(Tiny(layers=layers).save(tmp_path)).engine
    counts = engine.dispatcher
    scoring.score(engine, [scoring.Request(Context((7,) * 48), (1,))])
    assert counts.dispatches == 3 + 2  # steps of 16 tokens, of which the first two are cached
    assert counts.bytes_fetched == 3 * 8 * 5  # each has room for 8 scores and 8 flags
    for tokens in (3, 12):
        before = counts.dispatches
        decoding = generation.Decoding(tokens, lambda _: False)
        ((answer,),) = generation.generate(engine, [Context((7, 8))], decoding)
        assert len(answer) == tokens
        assert (
            counts.dispatches - before == 4
        )  # the context, its cache, the first token, and the loop


def test_the_loop_learns_where_answers_end_and_resumes_after_a_false_alarm(tiny, tiny_folder):
    engine = load(tiny_folder).engine
    expected = tiny.greedy([5, 6], 30)

    def generate(finished, contexts):
        before = engine.tokens
        found = generation.generate(engine, contexts, generation.Decoding(30, finished))
        return [answer for (answer,) in found], engine.tokens - before

    # Each batch has room for one such pair, so the second knows the first's stop token.
    answers, fed = generate(lambda tokens: len(tokens) == 3, [Context((5, 6))] * 4)
    assert answers == [expected[:3]] * 4 and fed < 2 * 29 + 20
    ended = []

    def finished(tokens):
        """The first two answers end at a token after which the other two go on."""
        if is_finished := len(tokens) == (3 if len(ended) < 2 else 9):
            ended.append(tokens)
        return is_finished

    answers, _ = generate(finished, [Context((5, 6))] * 4)
    assert answers == [expected[:3]] * 2 + [expected[:9]] * 2


def test_nan_is_an_error_in_the_step_and_in_the_loop(tmp_path):
    model = Tiny()
    model.tensors["wpe.weight"][3] = np.nan
    lm = load(model.save(tmp_path))
    for call in (lambda: lm.score(["abcd"], [["e"]]), lambda: lm.generate(["a"], max_tokens=6)):
        with pytest.raises(gpt.ModelError, match="NaN"):
            call()
