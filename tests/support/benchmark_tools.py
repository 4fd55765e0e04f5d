"""What the tests of the benchmarks share. Name it in `pytest_plugins` for the fixtures.

PYTEST_DONT_REWRITE
"""

import functools
import json

import pytest
from families import save_glm130b
from tiny import Tiny

import gpt
from gpt import loading
from gpt.devices.shapes import Shapes

FEW_SHAPES = Shapes(rows=(32, 256), slots=(256, 2048), reads=(32,))
"""These tests spend most of their time compiling."""


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def results_file(tmp_path):
    return json.loads((tmp_path / "run/results.json").read_text())


def _loaded(folder):
    lm = gpt.load(folder)
    lm.engine.shapes = FEW_SHAPES
    return folder, lm


@pytest.fixture(scope="session")
def wide_model(tmp_path_factory):
    return _loaded(Tiny(window=2048, layers=1).save(tmp_path_factory.mktemp("wide")))


@pytest.fixture(scope="session")
def glm_model(tmp_path_factory):
    return _loaded(save_glm130b(tmp_path_factory.mktemp("glm")))


def runner_for(folder, lm, run, monkeypatch):
    """`run` on a model that is loaded already; the model is its attribute `lm`."""
    others = loading.open_model
    monkeypatch.setattr(
        loading, "open_model", lambda m, **k: lm if str(m) == str(folder) else others(m, **k)
    )
    call = functools.partial(run, model=folder)
    call.lm = lm
    return call


@pytest.fixture
def run_wide(run, wide_model, monkeypatch):
    return runner_for(*wide_model, run, monkeypatch)


@pytest.fixture
def run_glm(run, glm_model, monkeypatch):
    return runner_for(*glm_model, run, monkeypatch)
