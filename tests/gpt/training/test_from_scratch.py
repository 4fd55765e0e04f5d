"""`tare adapt --from-scratch`, and `--evaluate`, which runs a sweep at every checkpoint."""

import dataclasses

import numpy as np
import pytest
from families import Llama, save_family, save_glm
from tiny import Tiny, edit_json

import experiments
import gpt
from experiments.commands import adaptation
from gpt.checkpoints import checkpoint
from gpt.loading import find_checkpoint
from gpt.text.layouts import PREFIX
from gpt.training import scratch

SENTENCES = [f"Mood {n * 7 % 10}: very good, not bad, sad enough {n % 3}." for n in range(60)]


def without_weights(folder):
    for file in [*folder.glob("*.safetensors"), *folder.glob("*.bin")]:
        file.unlink()
    return folder


@pytest.fixture
def flags(tmp_path, make_task):
    task = make_task(test_rows=[(SENTENCES[3], "sad"), ("quite another sentence", "glad")])
    (tmp_path / "text.txt").write_text("\n".join(SENTENCES))
    (tmp_path / "sweep.yaml").write_text(f"task: {task}\nseeds: 0\nmethods: none")
    return {
        "model": without_weights(Tiny(layers=1).save(tmp_path / "config")),
        **{"text": tmp_path / "text.txt", "evaluate": tmp_path / "sweep.yaml"},
        **{"attention": "infill", "steps": 5, "save_every": 2, "batch": 4, "length": 32},
        **{"held_out": 4, "from_scratch": True, "out": tmp_path / "out"},
    }


@pytest.mark.parametrize(
    "save", [Llama().save, save_glm, lambda folder: save_family(folder, "gpt-neox")]
)
def test_a_config_is_read_as_it_is_beside_weights_but_has_no_history(save, tmp_path):
    converted = find_checkpoint(folder := save(tmp_path / "source"))
    history = {"trained_attention": "prefix", "also_trained_for": (), "unidirectional": False}
    for model in (converted.folder, without_weights(folder)):
        found = scratch.untrained(model, [PREFIX])
        assert found.config == dataclasses.replace(converted.config, **history)
        (file,) = found.folder.glob("tokenizer.*")
        assert file.read_bytes() == (converted.folder / file.name).read_bytes()


@pytest.mark.slow
def test_a_run_killed_while_it_evaluates_on_a_mesh_loses_no_point(flags, monkeypatch):
    def killed(model, **keywords):
        if model.step == 2:
            raise KeyboardInterrupt
        return experiments.run(model=model, **keywords)

    flags["mesh"] = "data=2,model=2"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(adaptation, "run", killed)
        experiments.adapt(**flags)
    out = experiments.adapt(**flags)

    cells = experiments.load(out / "evaluation").cells
    assert [(c.info["model"], c.info["step"]) for c in cells] == [("out", n) for n in (0, 2, 4, 5)]
    assert (out / "evaluation/report/figures/accuracy-by-step.png").exists()
    assert any("1 of 2 items occur in the text" in note for note in cells[-1].info["notes"])
    (stored,) = experiments.run(
        config=flags["evaluate"], model=out, out=out / "again", report=False
    ).cells
    np.testing.assert_allclose(stored.logprobs, cells[-1].logprobs, atol=1e-4)

    config, (record,) = gpt.load(out).config, checkpoint.inspect(out).adaptations
    assert not config.gated_lookahead and not config.is_trained_for("causal")
    first, *_, last = (each["loss"] for each in record["held_out"])
    assert first == pytest.approx(np.log(config.vocab_size), abs=0.5) and last < first - 0.2


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        (None, "--evaluate .* no such file"),
        ("shot: 3", "Did you mean shots"),
        ("task: absent", "absent"),
        ("task: demo\nmethods: contextal", "contextal"),
        ("task: demo\ndry_run: true", "Remove dry_run"),
    ],
)
def test_a_bad_sweep_leaves_nothing_behind(flags, sweep, message):
    flags["evaluate"].unlink() if sweep is None else flags["evaluate"].write_text(sweep)
    with pytest.raises(ValueError, match=message):
        experiments.adapt(**flags)
    assert not flags["out"].exists()


def test_a_vocabulary_that_is_too_small_for_the_text_is_refused(flags):
    edit_json(flags["model"] / "config.json", vocab_size=100)
    with pytest.raises(gpt.ModelError, match="vocab_size is 100"):
        experiments.adapt(**flags)
