"""Every public function and class is documented, and the examples in its docstring run."""

import doctest
import importlib
import inspect
import re

import pytest
from public_interface import METHODS, PACKAGES

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in map(importlib.import_module, PACKAGES)
    for name in package.__all__
    if callable(getattr(package, name))
}
PUBLIC |= {
    f"{owner}.{name}": getattr(PUBLIC[owner], name)
    for owner, names in METHODS.items()
    for name in names
}


def is_documented(value):
    text = inspect.getdoc(value)
    if not text or text.startswith(f"{value.__name__}("):  # a dataclass's automatic one
        return False
    if not inspect.isfunction(value):
        return True
    parameters = set(inspect.signature(value).parameters) - {"self"}
    if "are those of `run`" in text:
        parameters -= set(inspect.signature(PUBLIC["experiments.run"]).parameters)
    arguments = text.partition("Args:")[2].partition("Returns:")[0]
    return "Returns:" in text and parameters <= set(re.findall(r"(\w+)[:,]", arguments))


def test_every_argument_and_result_is_documented():
    assert [name for name, value in PUBLIC.items() if not is_documented(value)] == []


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner(verbose=False)
    for name, value in PUBLIC.items():
        names = dict(vars(inspect.getmodule(value)))
        runner.run(parser.get_doctest(inspect.getdoc(value), names, name, None, None))
    assert runner.tries > 0 and runner.failures == 0
