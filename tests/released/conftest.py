import pytest

from gpt.inference.engine import Engine


@pytest.fixture
def no_scoring(monkeypatch):
    monkeypatch.setattr(Engine, "forward", lambda *_: pytest.fail("it scored"))
