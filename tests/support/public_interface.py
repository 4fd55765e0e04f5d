"""Describes the public functions, classes and flags, and what breaks a program that uses them."""

import dataclasses
import importlib
import inspect
import typing

import typer

PACKAGES = ("calib", "data", "experiments", "gpt")
METHODS = {
    "experiments.CellResult": ["correct"],
    "experiments.Evidence": ["score", "score_prompts", "training_rows"],
    "gpt.LanguageModel": ["score", "generate", "logits", "inspect"],
}
BUILT_BY_USERS = ("experiments.Method", "gpt.Prompt")
REQUIRED = "required"


def public_interface():
    """A name maps to its parameters or flags, and each of those to what callers rely on."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            path, value = f"{package.__name__}.{name}", getattr(package, name)
            is_called = inspect.isfunction(value) or path in BUILT_BY_USERS
            found[path] = parameters(value) if is_called else attributes(value)
            for method in METHODS.get(path, ()):
                found[f"{path}.{method}"] = parameters(getattr(value, method))
    return found | commands()


def parameters(function):
    found = {}
    for place, (name, own) in enumerate(inspect.signature(function).parameters.items()):
        if own.kind in (own.VAR_KEYWORD, own.VAR_POSITIONAL):
            found["**" if own.kind == own.VAR_KEYWORD else "*"] = "any number"
            for keywords in typing.get_args(own.annotation) if own.kind == own.VAR_KEYWORD else ():
                found |= dict.fromkeys(keywords.__annotations__, "keyword, optional")
        elif not name.startswith("_"):
            position = "keyword" if own.kind == own.KEYWORD_ONLY else f"position {place}"
            default = REQUIRED if own.default is own.empty else f"default {own.default!r}"
            found[name] = f"{position}, {default}"
    return found


def attributes(value):
    if isinstance(value, type) and issubclass(value, Exception):
        return {base.__name__: "base class" for base in value.__mro__}
    if not dataclasses.is_dataclass(value):
        return {}
    names = [*(field.name for field in dataclasses.fields(value)), *dir(value)]
    documented = {"cells", "info", "records", "logprobs", "answers"}
    return dict.fromkeys(sorted(documented.intersection(names)), "attribute")


def commands():
    from experiments.cli.main import app

    return {
        f"tare {name}": {
            spelling: flag(own)
            for own in command.params
            for spelling in (*own.opts, *own.secondary_opts)
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def flag(option):
    """Its meaning: the keyword that it sets, how it takes values, and its default."""
    takes = "switch" if getattr(option, "is_flag", False) else "value"
    takes = "values" if option.multiple or option.nargs == -1 else takes
    default = REQUIRED if option.required else f"default {str(option.default)!r}"
    return f"sets {option.name}, {takes}, {default}"


def breaks(released, current):
    """Whatever disappeared, changed or became required. Optional additions break nothing."""
    found = [f"{name} is gone" for name in released.keys() - current.keys()]
    for name in released.keys() & current.keys():
        old, new = released[name], current[name]
        found += [
            f"{name}: {part} was '{old.get(part)}' and is '{new.get(part)}'"
            for part in old | new
            if old.get(part) != new.get(part) and (part in old or new[part].endswith(REQUIRED))
        ]
    return sorted(found)
