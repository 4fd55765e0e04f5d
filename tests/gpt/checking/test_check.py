"""`tare check` passes on right code, fails on planted errors, and survives a part that crashes."""

import dataclasses
import os
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from experiments.commands import device_check
from experiments.commands.device_check import BOUNDS, PARTS
from gpt.checking import models, speed
from gpt.decoder import attention, long_attention, model, rotary
from gpt.devices.meshes import MeshShape
from gpt.devices.shapes import ACCELERATOR
from gpt.inference import engine, programs

SLOW = pytest.mark.slow


def error_of(part, name, dtype, label, shape=(1, 1)):
    """The label keeps these programs apart from any that were compiled from other code."""
    config = dataclasses.replace(models.CONFIGS[name], family=label)
    return PARTS[part](models.RandomModel(config, dtype, MeshShape(*shape)))


@pytest.mark.parametrize(
    ("part", "name", "dtype", "shape"),
    [
        ("scoring", "Llama", "float32", (1, 1)),
        pytest.param("generation", "Llama", "bfloat16", (2, 1), marks=SLOW),
        pytest.param("training", "GPT-2", "float32", (2, 2, True), marks=SLOW),
    ],
)
def test_the_accelerators_engine_passes_with_a_margin(part, name, dtype, shape, monkeypatch):
    monkeypatch.setattr(engine, "CPU", ACCELERATOR)
    assert error_of(part, name, dtype, "right", shape) < BOUNDS[dtype] / 3


def tf32(einsum):
    def rounding(formula, *operands, **keywords):
        return einsum(formula, *(jax.lax.reduce_precision(x, 8, 10) for x in operands), **keywords)

    return rounding


def slightly_faster(frequencies):
    return lambda config: 1.0001 * frequencies(config)


def exact_gelu(activations):
    return activations | {"gelu_tanh": activations["gelu_erf"]}


def slightly_larger(function):
    return lambda *arguments, **keywords: 1.001 * function(*arguments, **keywords)


def one_slot_late(write):
    return lambda cache, new, order, starts: write(cache, new, order, starts + 1)


def without_a_block(attend):
    def skipping(queries, parts, visible, cap):
        return attend(queries, parts, visible & (jnp.arange(visible.shape[-1]) // 512 != 1), cap)

    return skipping


def without_gradient(rsqrt):
    return lambda x: jax.lax.stop_gradient(rsqrt(x))


@SLOW
@pytest.mark.parametrize(
    ("module", "function", "spoil", "part", "name", "dtype"),
    [
        (jnp, "einsum", tf32, "scoring", "Llama", "float32"),
        (model, "_ACTIVATIONS", exact_gelu, "scoring", "GPT-2", "float32"),
        (attention, "attend_in_tiles", slightly_larger, "scoring", "GPT-2", "float32"),
        (rotary, "_frequencies", slightly_faster, "scoring", "Llama", "float32"),
        (programs, "write", one_slot_late, "generation", "GPT-2", "bfloat16"),
        (
            long_attention,
            "attend_in_blocks",
            without_a_block,
            "long attention",
            "GPT-2",
            "bfloat16",
        ),
        (jax.lax, "rsqrt", without_gradient, "training", "GPT-2", "float32"),
    ],
)
def test_a_planted_error_fails(module, function, spoil, part, name, dtype, monkeypatch):
    monkeypatch.setattr(module, function, spoil(getattr(module, function)))
    assert error_of(part, name, dtype, spoil.__name__) > BOUNDS[dtype]


@pytest.fixture
def check(tare, monkeypatch):
    """Runs the command with the given functions as its parts."""

    def call(*flags, **parts):
        monkeypatch.setattr(device_check, "PARTS", parts)
        monkeypatch.setattr(speed, "measure", lambda shape: f"Timed on {shape}.")
        return tare("check", *flags)

    return call


def test_the_default_mesh_has_both_axes(check, monkeypatch):
    monkeypatch.delenv("TARE_MESH")
    status, output, _ = check(scoring=lambda _: 1e-5)
    assert status == 0 and output.startswith("tare check passed") and "8 x cpu on 1 host" in output
    assert output.count("data=4,model=2") == 4 and "Timed on data=8,model=1." in output
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    output = check(scoring=lambda _: 1e-5)[1]
    assert "GPT-2  float32   data=2,model=1" in output
    assert "Llama  float32   data=1,model=2" in output


@pytest.mark.parametrize(("error", "failures"), [(0.01, 2), (float("nan"), 4)])
def test_an_error_beyond_its_bound_fails(check, error, failures):
    status, output, _ = check("--mesh", "data=2,model=2", scoring=lambda _: error)
    assert (status, output.count("beyond its bound")) == (1, failures)
    assert output.startswith("tare check FAILED") and "Timed on data=2,model=2." in output


def test_a_crash_stops_no_other_part_and_shows_no_names(check):
    def crash(_):
        raise MemoryError(f"No room in /home/ada at {socket.gethostname()} or 10.0.0.7:99\nmore")

    status, output, errors = check(scoring=crash, training=lambda _: 2e-5)
    assert (status, output.count("2.0e-05"), "Traceback" in errors) == (1, 4, False)
    assert "scoring crashed: MemoryError: No room in ... at ... or ...\n" in output


def test_a_mesh_that_does_not_fit_is_refused(check):
    status, _, errors = check("--mesh", "data=3")
    assert status == 2 and "These do" in errors


ON_TWO_HOSTS = """
from experiments.cli.main import main
from experiments.commands import device_check as check

del check.models.CONFIGS["Llama"], check.BOUNDS["bfloat16"]
check.PARTS = {"training": lambda _: 0 / check.hosts.is_first(), "scoring": check.inference.scores}
check.speed.measure = str
main()
"""


@SLOW
def test_a_crash_on_the_second_host_fails_both_and_the_first_reports_it(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        cluster = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--hosts", "2"]
    settings = {"TARE_MESH": "data=2", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    settings |= {"HOME": str(tmp_path), "TARE_CACHE_DIR": str(tmp_path / "cache")}
    options = {"cwd": tmp_path, "env": os.environ | settings, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", ON_TWO_HOSTS, "check", *cluster]
    both = [subprocess.Popen([*command, f"--rank={n}"], text=True, **options) for n in range(2)]
    try:
        first, second = (host.communicate(timeout=240)[0] for host in both)
    finally:
        for host in both:
            host.kill()
    assert [host.returncode for host in both] == [1, 1] and "tare check" not in second
    assert "training crashed: ZeroDivisionError" in first and "on 2 hosts" in first
    assert "e-06" in first and "beyond its bound" not in first
    assert not any(tmp_path.iterdir())
