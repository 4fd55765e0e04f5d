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


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = PUBLIC[name]
    text = inspect.getdoc(value)
    assert text and not text.startswith(f"{value.__name__}(")  # a dataclass's automatic one
    if inspect.isfunction(value):
        parameters = set(inspect.signature(value).parameters) - {"self"}
        if "are those of `run`" in text:
            parameters -= set(inspect.signature(PUBLIC["experiments.run"]).parameters)
        arguments, returns, _ = text.partition("Args:")[2].partition("Returns:")
        assert returns or (not parameters and "Returns:" in text)
        assert parameters <= set(re.findall(r"(\w+)[:,]", arguments))
    names = dict(vars(inspect.getmodule(value)))
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0
