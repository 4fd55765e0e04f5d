"""`tare adapt`: its samples, its first step against NumPy, and what a run leaves behind."""

import csv
import json
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from families import Llama, save_glm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

import experiments
import gpt
from experiments.cli.main import app
from gpt.checkpoints import checkpoint
from gpt.config import ModelConfig
from gpt.text.layouts import GMASK, INFILL, LAYOUTS, PREFIX
from gpt.training import objectives, steps, text
from gpt.training.extension import extended_config
from gpt.training.recipe import Pacing, Recipe

SIZES = {"vocab_size": 1000, "hidden_size": 8, "num_layers": 1, "num_heads": 1, "mlp_size": 8}
CONFIG = extended_config(
    ModelConfig(**SIZES, window=999, end_token=0), [*LAYOUTS.values()], gate=True
)
FLAGS = {"attention": "infill,gmask", "steps": 12, "batch": 4, "length": 32, "held-out": 4}
FLAGS |= {"learning-rate": 0.02, "save-every": 2}
SENTENCES = [f"Mood {n * 7 % 10}: very good, not bad, sad enough {n % 3}." for n in range(60)]
rows = st.integers(16, 300).map(lambda length: tuple(range(1, length + 1)))
randoms = st.integers(0, 10**6).map(np.random.default_rng)


def recipe(**changes):
    usual = {"attention": (PREFIX,), "steps": 20, "batch": 3, "length": 16, "held_out": 2}
    usual |= {"learning_rate": 0.01, "warmup": 4, "weight_decay": 0.0, "clip": 1.0, "seed": 0}
    return Recipe(**usual | changes, dtype="float32")


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=str)
@given(row=rows, random=randoms)
def test_no_token_sees_its_target_and_every_sample_fits(layout, row, random):
    sequence, targets = objectives.draw_sample(CONFIG, layout, row, random, start=())
    width, reads = objectives.padded_sizes(layout, len(row))
    assert len(sequence) <= width
    assert 0 < len(targets) <= reads
    for place, target in enumerate(targets, len(sequence) - len(targets)):
        assert target not in sequence.tokens[: sequence.reach[place] + 1]
    assert {*sequence.tokens.tolist(), *targets} >= set(row)


@given(row=rows, random=randoms)
def test_answers_put_back_in_their_blanks_give_the_row(row, random):
    sequence, targets = objectives.draw_sample(CONFIG, INFILL, row, random, start=())
    sep = len(sequence) - len(targets)
    corrupted = sequence.tokens[: sep - 1].tolist()
    parts = [[token] * (token != CONFIG.mask_token) for token in corrupted]
    for (blank, _), target in zip(sequence.positions[sep:], targets, strict=True):
        parts[blank] += [target] * (target != CONFIG.eop_token)
    assert tuple(token for part in parts for token in part) == row


def test_spans_are_poisson_apart_and_shuffled():
    random = np.random.default_rng(0)
    drawn = [objectives.draw_spans(1000, random) for _ in range(100)]
    sizes = [np.diff(spans).ravel() for spans in drawn]
    assert np.concatenate(sizes).mean() == pytest.approx(3 / (1 - np.exp(-3)), abs=0.1)
    assert all(150 <= own.sum() < 165 for own in sizes)
    assert all((np.diff(np.ravel(spans)) > 0).all() for spans in drawn)
    sequence, _ = objectives.draw_sample(CONFIG, INFILL, tuple(range(1, 301)), random, ())
    blanks = sequence.positions[sequence.tokens == CONFIG.sop_token, 0].tolist()
    assert blanks != sorted(blanks)


def test_cut_points():
    random, row = np.random.default_rng(0), tuple(range(1, 21))

    def draw(layout):
        return [
            objectives.draw_sample(CONFIG, LAYOUTS[layout], row, random, ()) for _ in range(300)
        ]

    assert {len(sample.targets) for sample in draw("prefix")} == set(range(1, 20))
    assert {len(sample.targets) for sample in draw("gmask")} == set(range(4, 20))
    for sequence, targets in draw("block"):
        assert len(set(sequence.reach[: len(row) - len(targets)])) == 2
    held_out = {
        objectives.held_out_sample(CONFIG, LAYOUTS[name], row, ()).targets for name in LAYOUTS
    }
    assert held_out == {row[-8:]}


def test_the_rate_warms_up_and_decays():
    rates = np.array([steps.schedule(recipe())(step) for step in range(21)])
    np.testing.assert_allclose(rates[[0, 4, 12, 20]], [0.002, 0.01, 0.0055, 0.001], rtol=1e-5)


def test_each_pass_takes_every_row_once():
    order = text.Rows(np.zeros((30, 16)), np.zeros((2, 16))).order(recipe()).ravel().tolist()
    assert sorted(order[:30]) == sorted(order[30:]) == list(range(30))
    assert order[:30] != order[30:]


@pytest.mark.slow
def test_a_step_has_numpy_s_loss_and_gradient_however_it_is_computed(lm, tiny):
    random = np.random.default_rng(0)
    texts = [tuple(row) for row in random.integers(0, 250, (3, 16)).tolist()]
    samples = [objectives.draw_sample(lm.config, PREFIX, row, random, ()) for row in texts]
    counts = [len(sample.targets) for sample in samples]

    def numpy_loss():
        pairs = zip(texts, counts, strict=True)
        return -sum(tiny.score(r[:-n], r[-n:], attention="prefix") for r, n in pairs) / sum(counts)

    bias, slopes = tiny.tensors["h.0.ln_1.bias"], []
    for place, usual in enumerate(bias[:4].tolist()):
        losses = []
        for bias[place] in (usual + 2**-10, usual - 2**-10, usual):
            losses.append(numpy_loss())
        slopes.append((losses[0] - losses[1]) * 2**9)

    def first_step(clip, **pacing):
        stepper = steps.Stepper(recipe(clip=clip), Pacing(**pacing, save_every=1), lm.engine.mesh)
        with jax.set_mesh(lm.engine.mesh):
            decoder = jax.tree.map(lambda array: array.copy(), lm.engine.decoder)
            state, loss = stepper.step(stepper.start(decoder), samples)
        assert loss == pytest.approx(numpy_loss(), abs=1e-4)
        return jax.tree.map(lambda mean: np.asarray(mean) / 0.1, state.optimiser.opt_state[1][0].mu)

    plain = first_step(clip=1e9, accumulate=1, rematerialise=False)
    np.testing.assert_allclose(plain.layers[0].attention_norm.bias[:4], slopes, atol=1e-3)
    clipped = first_step(clip=0.5, accumulate=2, rematerialise=True)
    whole, short = (np.concatenate(jax.tree.leaves(g), axis=None) for g in (plain, clipped))
    np.testing.assert_allclose(short, 0.5 * whole / np.linalg.norm(whole), atol=1e-6)


@pytest.fixture(scope="module")
def command(tiny_folder, tmp_path_factory):
    corpus = tmp_path_factory.mktemp("text") / "moods.txt"
    corpus.write_text("\n".join(SENTENCES))

    def make(out, **changes):
        flags = {"model": tiny_folder, "text": corpus, "out": out} | FLAGS | changes
        return ["adapt", *(str(part) for k, v in flags.items() for part in (f"--{k}", v))]

    return make


@pytest.fixture(scope="module")
def adapted(command, tmp_path_factory):

    out = tmp_path_factory.mktemp("adapted")
    app(command(out), standalone_mode=False)
    return out


@pytest.mark.slow
def test_the_output_is_a_model_with_blanks_and_its_losses(adapted, command, lm):
    model = gpt.load(adapted)
    assert (model.choose_layout(None).name, model.config.positions) == ("infill", "learned-2d")
    assert model.config.vocab_size == lm.config.vocab_size + 4
    assert [*filter(model.config.is_trained_for, LAYOUTS)] == ["causal", "infill", "gmask"]
    assert np.asarray(model.decoder.block_position_embedding[...])[1:5].all()
    first, *_, last = csv.DictReader((adapted / "loss.csv").open())
    assert float(last["held-out gmask"]) < float(first["held-out gmask"]) - 1
    assert (adapted / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert not (adapted / "training").exists()
    held_out = text.cut_rows(
        {"": ["\n".join(SENTENCES)]},
        lm.tokenizer,
        lm.config.end_token,
        recipe(length=32, held_out=4),
    ).held_out
    losses = []
    for row in held_out.tolist():
        sequence, targets = objectives.held_out_sample(model.config, GMASK, tuple(row), ())
        attend = np.arange(len(sequence)) <= sequence.reach[:, None]
        logits = model.logits(sequence.tokens, sequence.positions.T, attend)[-8:]
        going_on = np.delete(logits, model.config.eop_token, axis=1)
        losses.append(-log_softmax(going_on, -1)[range(8), targets].mean())
    assert float(last["held-out gmask"]) == pytest.approx(np.mean(losses), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("is_converted", [False, True])
def test_the_chat_template_goes_with_the_model(command, tare, tiny, tmp_path, is_converted):
    files = {"chat_template.jinja": "{{ messages }}", "tokenizer_config.json": '{"eos_token": "!"}'}
    source, out = tiny.save(tmp_path / "source"), tmp_path / "out"
    for name, content in files.items():
        (source / name).write_text(content)
    model = gpt.convert(source, tmp_path / "converted") if is_converted else source
    assert tare(*command(out, model=model, attention="causal", steps=1))[0] == 0
    assert {name: (out / name).read_text() for name in files} == files


@pytest.mark.slow
def test_the_attention_study_runs_each_model_with_its_own_layout(adapted, run, tiny_folder):
    study = partial(experiments.study, "attention")
    results = run(function=study, model=[tiny_folder, adapted], shots=1, seeds=0, methods="none")
    own = {(cell.info["model"], cell.info["attention"]) for cell in results.cells}
    assert own == {(str(tiny_folder), "causal"), (str(adapted), "infill")}


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(adapted, command, tare, tmp_path):
    code = "from experiments.cli.main import main; main()"
    arguments = [sys.executable, "-c", code, *command(tmp_path)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("[6/12]") for line in process.stderr)
        process.kill()
    with pytest.raises(gpt.ModelError, match="not trained to the end"):
        gpt.load(tmp_path)
    status, _, errors = tare(*command(tmp_path, seed=1))
    assert (status, "another --seed" in errors) == (2, True)
    status, _, errors = tare(*command(tmp_path))
    assert (status, "Resuming after step" in errors, "[1/12]" in errors) == (0, True, False)
    assert checkpoint.inspect(tmp_path).weights_digest == checkpoint.inspect(adapted).weights_digest
    assert (tmp_path / "loss.csv").read_text() == (adapted / "loss.csv").read_text()
    assert "finished already" in tare(*command(tmp_path))[2]


@pytest.mark.slow
def test_evaluating_on_the_training_text_draws_a_warning(adapted, run, make_task):
    fresh = [(f"quite another sentence {n}", "sad") for n in range(4)]
    seen = [(sentence, "glad") for sentence in SENTENCES[10:13]]
    (cell,) = run(make_task(test_rows=fresh + seen), model=adapted, seeds=0, methods="none").cells
    (note,) = cell.info["notes"]
    assert "3 of 7 items occur in the text" in note
    assert "moods.txt" in note


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attention": "round"}, "Unknown attention"),
        ({"steps": 0}, "--steps takes"),
        ({"warmup": 12}, "--warmup"),
        ({"learning-rate": "nan"}, "--learning-rate takes"),
        ({"accumulate": 0}, "--accumulate takes"),
        ({"length": 250}, "Lower --length"),
        ({"held-out": 500}, "Give more text"),
        ({"text": "absent.txt"}, "no text file absent.txt"),
        ({"dtype": "int8"}, "Unknown dtype"),
    ],
)
def test_bad_flags_leave_nothing_behind(command, tare, tmp_path, changes, message):
    status, _, errors = tare(*command(tmp_path / "out", **changes))
    assert (status, message in errors) == (2, True)
    assert not (tmp_path / "out").exists()


def test_sources_are_read_in_equal_measure(lm, monkeypatch):
    monkeypatch.setattr(text, "LEAST_TOKENS_READ", 4000)
    sources = {"long": ["x" * 400] * 99, "short": ["y" * 4] * 9999}
    rows = text.cut_rows(sources, lm.tokenizer, None, recipe()).training
    assert (rows == lm.tokenizer.encode("y")).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_adapt_overwrites_nothing(command, tare, tiny_folder, adapted, tmp_path):
    (tmp_path / "training").mkdir()
    (tmp_path / "training/settings.json").write_text("mine")
    others = [(folder, "holds something else") for folder in (tiny_folder, tmp_path)]
    for out, message in [*others, (adapted, "another --steps")]:
        status, _, errors = tare(*command(out, steps=13))
        assert (status, message in errors) == (2, True)


@pytest.mark.parametrize(("save", "dtype"), [(Llama().save, "bfloat16"), (save_glm, "float32")])
@pytest.mark.slow
def test_other_families_learn_too(save, dtype, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(SENTENCES))
    settings = {"steps": 8, "batch": 4, "length": 32, "held_out": 4, "learning_rate": 0.02}
    paths = {"model": save(tmp_path / "base"), "text": tmp_path / "text.txt", "out": tmp_path / "o"}
    out = experiments.adapt(attention="gmask", dtype=dtype, **paths, **settings)
    (record,) = json.loads((out / "tare.json").read_text())["adaptations"]
    assert record["held_out"][-1]["loss"] < record["held_out"][0]["loss"] - 1
