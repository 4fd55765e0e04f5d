"""Where the public names are, and which arguments a function takes."""

import inspect
import typing

PACKAGES = ("calib", "data", "experiments", "gpt")
METHODS = {
    "experiments.CellResult": ["correct"],
    "experiments.Evidence": ["score", "score_prompts", "training_rows"],
    "gpt.LanguageModel": ["score", "generate", "logits", "inspect"],
}


def parameters(function):
    """Its parameters by name, in order. Keywords that `**` unpacks from a TypedDict count too."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            for keywords in typing.get_args(parameter.annotation):
                found |= dict.fromkeys(keywords.__annotations__, parameter)
        elif parameter.kind != parameter.VAR_POSITIONAL and not name.startswith("_"):
            found[name] = parameter
    return found
