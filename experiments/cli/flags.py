"""Makes a command's flags from its options, and its keywords from the flags that were given."""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from experiments.errors import RunError
from experiments.spec.declaring import Form, Option
from experiments.spec.other_commands import ON_SEVERAL_HOSTS, OPTIONS_OF, Cluster
from experiments.spec.parsers import SWITCH


def flags_of(command: str) -> dict[str, Option]:
    options = OPTIONS_OF[command].taken_by(command)
    options |= Cluster.taken_by(command) if command in ON_SEVERAL_HOSTS else {}
    return {keyword: option for keyword, option in options.items() if not option.is_python_only}


def parameters(command: str) -> Iterator[inspect.Parameter]:
    """Typer's form of the flags. It only collects their texts, so that no repeat is lost."""
    for keyword, option in flags_of(command).items():
        if option.parser is not SWITCH:
            metavar = "LIST" if option.is_list and option.form is Form.LIST else "VALUE"
            yield _parameter(keyword, list[str], option.flag, full_help(option), metavar)
            continue
        yield _parameter(keyword, bool, option.flag, full_help(option))
        if option.default:
            yield _parameter(f"no_{keyword}", bool, negated(option), f"Turn {option.flag} off.")


def keywords(command: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Reads what Typer collected for `parameters`."""
    if len(labels := given.get("labels") or ()) > 1 and all(map(_is_label_set, labels)):
        raise RunError(
            "Each repeated --labels names one class. To compare sets of label words, repeat "
            "--verbalizer."
        )
    found = {}
    for keyword, option in flags_of(command).items():
        if option.parser is SWITCH and option.default and given[f"no_{keyword}"]:
            if given[keyword]:
                raise RunError(f"{option.flag} contradicts {negated(option)}. Leave one out.")
            found[keyword] = False
        elif given[keyword]:
            found[keyword] = option.parser is SWITCH or option.read(given[keyword])
    return found


def negated(option: Option) -> str:
    return option.flag.replace("--", "--no-")


def full_help(option: Option) -> str:
    """The option's own help, with what follows from its form and its default."""
    sentences = [option.help]
    if option.form is Form.REPEATED:
        sentences.append("Repeat the flag to give several.")
    if option.is_required:
        sentences.append("It is required.")
    elif option.default is True:
        sentences.append("This is the default.")
    elif option.default not in (None, ()) and option.parser is not SWITCH:
        default = ",".join(option.default) if isinstance(option.default, tuple) else option.default
        sentences.append(f"The default is {default}.")
    return " ".join(sentences)


def _parameter(
    name: str, kind: Any, flag: str, help: str, metavar: str | None = None
) -> inspect.Parameter:
    declared = typer.Option(flag, help=help, metavar=metavar, show_default=False)
    annotation = Annotated[kind | None, declared]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _is_label_set(text: str) -> bool:
    """A comma in a label's own words is followed by a space, and its entry has one = at most."""
    return text.count("=") > 1 or ("=" not in text and bool(re.search(r",\S", text)))
