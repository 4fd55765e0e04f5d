import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny import MERGES, VOCABULARY, Tiny, edit_json, tokenizer_json

import gpt
from gpt.checkpoints import array_files
from gpt.text.tokenizer import JsonTokenizer

PADDING = {"strategy": {"Fixed": 64}, "pad_id": 0, "pad_type_id": 0, "pad_token": "!"}


def assert_computes(lm, model):
    ((score,),) = lm.score([[3, 1, 4, 1, 5]], [[[9, 2]]])
    assert score == pytest.approx(model.score([3, 1, 4, 1, 5], [9, 2]), abs=1e-4)


def largest_file(folder):
    return max((folder / "weights").rglob("d/*"), key=lambda path: path.stat().st_size)


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def test_a_converted_folder_stands_alone(tmp_path):
    model = Tiny(seed=1, heads=3, width=24, layers=3)
    gpt.convert(model.save(tmp_path / "source"), tmp_path / "out")
    shutil.rmtree(tmp_path / "source")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert json.loads((moved / "tare.json").read_text())["format_version"] == 1
    assert sorted(os.listdir(moved / "weights")) == [
        "layer_000",
        "layer_001",
        "layer_002",
        "shared",
    ]
    assert_computes(gpt.load(moved), model)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sharded_prefixed_half_precision_weights(tmp_path, dtype):
    model = Tiny()
    model.tensors = {name: array.astype(dtype) for name, array in model.tensors.items()}
    (model.save(tmp_path) / "model.safetensors").unlink()
    shards = {
        f"transformer.{name}": f"model-{n % 3}.safetensors" for n, name in enumerate(model.tensors)
    }
    for shard in set(shards.values()):
        names = [name for name in shards if shards[name] == shard]
        save_file(
            {n: model.tensors[n.removeprefix("transformer.")] for n in names}, tmp_path / shard
        )
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_computes(gpt.load(tmp_path), model)
    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(gpt.ModelError, match=r"model-1\.safetensors is missing"):
        gpt.load(tmp_path)


def test_vocabulary_and_merges_serve_as_the_tokenizer(tiny, lm, tmp_path):
    (tiny.save(tmp_path) / "tokenizer.json").unlink()
    bare = gpt.load(tmp_path)
    assert_computes(bare, tiny)
    with pytest.raises(gpt.ModelError, match="no tokenizer"):
        bare.score(["a"], [["b"]])
    (tmp_path / "vocab.json").write_text(json.dumps(VOCABULARY))
    (tmp_path / "merges.txt").write_text(
        "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in MERGES)
    )
    text, built = "Mood: very good football é\n", gpt.load(tmp_path).tokenizer
    assert built.encode(text) == lm.tokenizer.encode(text)
    assert built.decode(built.encode(text)) == text


def test_the_cache_notices_other_weights_at_one_path(tmp_path):
    first, second = Tiny(seed=1), Tiny(seed=2)
    weights = first.save(tmp_path) / "model.safetensors"
    times = weights.stat()
    old = gpt.load(tmp_path)
    second.save(tmp_path)
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert_computes(gpt.load(tmp_path), second)
    assert_computes(old, first)


def test_a_source_is_converted_once_and_again_if_the_cache_is_damaged(
    tiny, tiny_folder, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("TARE_CACHE_DIR", str(tmp_path))
    gpt.load(tiny_folder)
    (manifest,) = tmp_path.glob("models/*/tare.json")
    written = manifest.stat().st_mtime_ns
    gpt.load(tiny_folder)
    assert manifest.stat().st_mtime_ns == written
    shutil.rmtree(manifest.parent / "weights" / "layer_001")
    assert_computes(gpt.load(tiny_folder), tiny)
    flip_a_bit(largest_file(manifest.parent))
    assert_computes(gpt.load(tiny_folder), tiny)
    assert caplog.text.count("is damaged; converting again") == 2


def test_overrides_change_the_model_and_its_digest(tiny_folder, lm, tmp_path):
    two_heads = gpt.load(tiny_folder, num_heads=2)
    assert_computes(two_heads, Tiny(heads=2))
    assert two_heads.digest != lm.digest
    assert gpt.load(gpt.convert(tiny_folder, tmp_path, num_heads=2)).digest == two_heads.digest
    with pytest.raises(gpt.ModelError, match="Unknown setting 'heads'"):
        gpt.load(tiny_folder, heads=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert"}, "model_type 'bert'"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"tie_word_embeddings": False}, "no tensor lm_head"),
        ({"is_causal": False}, "is_causal is False"),
        ({"activation_function": "swish"}, "swish"),
        ({"use_alibi": True}, "does not implement use_alibi"),
        ({"n_head": 5}, "must divide"),
        ({"n_layer": "two"}, "num_layers should be a valid integer, not 'two'"),
        ({"n_layer": 1}, "a tensor h.1.*no place"),
        ({"n_layer": 3}, "no tensor h.2"),
        ({"n_inner": 64}, r"c_fc.weight .* has shape \(32, 128\)"),
    ],
)
def test_a_config_that_does_not_fit_leaves_nothing_behind(tiny, tmp_path, changes, message):
    edit_json(tiny.save(tmp_path / "source") / "config.json", **changes)
    with pytest.raises(gpt.ModelError, match=message):
        gpt.convert(tmp_path / "source", tmp_path / "out")
    assert os.listdir(tmp_path) == ["source"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"window": 0}, "window should be greater than 0, not 0"),
        ({"norm": "batch"}, "norm should be 'layer' or 'rms', not 'batch'"),
        ({"norm_epsilon": float("nan")}, "norm_epsilon should be greater than 0"),
        ({"end_token": 9999}, "end_token 9999 is outside the vocabulary"),
        ({"trained_attention": "round"}, "Unknown attention 'round'"),
    ],
)
def test_a_wrong_override_is_named(tiny_folder, setting, message):
    with pytest.raises(gpt.ModelError, match=message):
        gpt.load(tiny_folder, **setting)


def test_checking_a_config_keeps_the_numbers_that_its_digest_is_made_of(lm):
    config = dataclasses.replace(lm.config, rotary_base=500, rotary_scaling=[8, 1.0, 4, 64])
    assert repr((config.rotary_base, config.rotary_scaling)) == "(500, (8, 1.0, 4, 64))"


def test_convert_overwrites_nothing(tiny_folder, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(gpt.ModelError, match="not an empty folder"):
        gpt.convert(tiny_folder, tmp_path)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_damaged_or_newer_checkpoint_is_refused(tiny_folder, tmp_path):
    gpt.convert(tiny_folder, tmp_path)
    flip_a_bit(largest := largest_file(tmp_path))
    with pytest.raises(gpt.ModelError, match="damaged"):
        gpt.load(tmp_path)
    largest.write_bytes(largest.read_bytes()[:-9])
    with pytest.raises(gpt.ModelError, match=f"{largest.name} is cut off"):
        gpt.load(tmp_path)
    edit_json(tmp_path / "tare.json", format_version=2)
    with pytest.raises(gpt.ModelError, match="format version 2"):
        gpt.load(tmp_path)


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_survives_a_cut_off_entry(tiny_folder, tmp_path):
    code = f"import gpt; gpt.load({str(tiny_folder)!r}).score(['a'], [['b']])"

    def compiled():
        environment = os.environ | {"TARE_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)
        return {p.name: p.stat().st_mtime_ns for p in Path(tmp_path, "compiled").glob("*-cache")}

    first = compiled()
    (cut_off,) = tmp_path.glob("compiled/*_layer*-cache")
    cut_off.write_bytes(cut_off.read_bytes()[:100])
    second = compiled()
    del first[cut_off.name], second[cut_off.name]
    assert second == first


@pytest.mark.parametrize("name", ["model [v2]", "a*b?\\c"])
def test_a_path_may_look_like_a_pattern(tiny, tiny_folder, tmp_path, monkeypatch, name):
    assert_computes(gpt.load(gpt.convert(tiny_folder, tmp_path / name)), tiny)
    monkeypatch.setenv("TARE_CACHE_DIR", str(tmp_path / f"{name} cache"))
    assert_computes(gpt.load(tiny_folder), tiny)


def test_a_training_state_s_path_may_too(tmp_path):
    folder, state = tmp_path / "run [1]/training", [jnp.arange(3.0)]
    array_files.save_state(folder, 2, state, {"loss": [1.0]})
    (restored,), facts = array_files.restore_state(folder, state)
    assert (restored.tolist(), facts) == ([0, 1, 2], {"loss": [1.0]})
    assert array_files.latest_step(folder) == 2


def test_a_killed_conversion_s_files_go_and_a_running_one_s_stay(tiny_folder, tmp_path):
    for name in (".killed.tare-draft", ".running.tare-draft", ".mine"):
        (tmp_path / name / "checkpoint/weights").mkdir(parents=True)
    with filelock.FileLock(tmp_path / ".running.tare-draft/.lock"):
        gpt.convert(tiny_folder, tmp_path / "out")
        with pytest.raises(gpt.ModelError, match="Another run is writing"):
            gpt.convert(tiny_folder, tmp_path / "running")
    assert sorted(os.listdir(tmp_path)) == [".mine", ".running.tare-draft", "out"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "convert {model}",
        "run --model {model} --task demo",
        "adapt --model {converted} --attention prefix --text {text} --steps 2 --batch 1 "
        "--length 16 --held-out 1 --save-every 1",
    ],
)
def test_a_full_disk_is_told_in_one_line(tiny_folder, tmp_path, command):
    (text := tmp_path / "text.txt").write_text("very good " * 99)
    converted = gpt.convert(tiny_folder, tmp_path / "converted")
    arguments = command.format(model=tiny_folder, converted=converted, text=text).split()
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); "
    code += "from experiments.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments, "--out", tmp_path / "out"],
        env=os.environ | {"TARE_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"Error: cannot write {tmp_path}" in done.stderr.splitlines()[-1]
    assert not list(tmp_path.rglob("*.tare-draft"))


@pytest.mark.parametrize(("in_cache", "remedy"), [(False, "--out"), (True, "TARE_CACHE_DIR")])
def test_a_folder_that_may_not_be_written(
    tare, tiny_folder, tmp_path, monkeypatch, in_cache, remedy
):
    def refuse(*_):
        raise ValueError("PERMISSION_DENIED: Error writing [os_error_code='13']")

    monkeypatch.setenv("TARE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(array_files, "save", refuse)
    command = ["run", "--task", "demo", "--model"] if in_cache else ["convert"]
    status, _, errors = tare(*command, tiny_folder, "--out", tmp_path / "out")
    assert status == 2 and re.search(f"cannot use {tmp_path}.*Permission denied.*{remedy}", errors)


@pytest.mark.parametrize(
    "settings",
    [
        {"truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0}},
        {"padding": PADDING | {"direction": "Right"}},
        {"padding": PADDING | {"direction": "Left"}},
        {"model": json.loads(tokenizer_json())["model"] | {"dropout": 0.9}},
    ],
)
def test_a_tokenizer_saved_by_a_training_script_gives_the_same_tokens(lm, settings):
    saved = JsonTokenizer(tokenizer_json(**settings).encode(), "tokenizer.json")
    assert saved.start == () and not lm.tokenizer.has_training_settings
    context, answers = "Mood: very good, not bad:", [" sad", " glad enough"]
    assert saved.split(context, answers) == lm.tokenizer.split(context, answers)
