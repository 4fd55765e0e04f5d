"""Names cells and conditions in titles and messages, by whatever is unusual about them.

The functions take a cell's entry or a row of a frame. An axis or a setting that is not mentioned
here is shown by its key and value, as in `dtype bfloat16`, whenever it is not at its default.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from calib.content_free import PROBES
from data.values import counted
from experiments.spec.roles import AXES, DEFAULTS, SETTINGS

Named = Mapping[str, Any]

SHOT_RULES = ("first", "others")
"""A task's own ways to draw shots. They count as the default of `select`."""
_USUAL = {
    "attention": ("causal",),
    "select": SHOT_RULES,
    "overflow": ("drop-shots",),
    "probes": (tuple(PROBES),),
}
"""What defaults resolve to."""
_WORDING = {
    "attention": "{} attention",
    "select": "{} shots",
    "scoring": "{} scoring",
    "rotate": "rotating items",
}
_SHOWN_ELSEWHERE = (
    *("model", "task", "shots", "seed", "chat", "endpoint", "window", "stride"),
    *("verbalizer", "limit", "probe_set"),  # in `told_apart_by`, or as the setting `probes`
)
_LONGEST_NAME = 60


def option(named: Named, key: str) -> Any:
    """The value of an axis or a setting. Lists become tuples, so that they can be group keys."""
    value = named.get(key, DEFAULTS.get(key))
    return tuple(value) if isinstance(value, list) else value


def is_unusual(named: Named, key: str) -> bool:
    if key == "dtype" and named.get("endpoint"):
        return False
    if key == "overflow" and named.get("benchmark") and named.get(key) == "truncate":
        return False
    return option(named, key) not in (None, option(DEFAULTS, key), *_USUAL.get(key, ()))


def value_name(value: object) -> str:
    """A value of an axis as tables show it, and as `--compare` takes it."""
    if isinstance(value, tuple):
        return str(list(value))
    return "default" if value is None else str(value)


def title(row: Named, *varying: str) -> str:
    """Names the task, the model and all that is unusual, except for the keys `varying`."""
    return f"{row['task']} on {model_and_options(row, *varying)}"


def model_and_options(row: Named, *varying: str) -> str:
    return ", ".join([model_label(row), *qualifiers(row, *varying), *settings(row, *varying)])


def describe(named: Named, seed: bool = True) -> str:
    """Names a cell in words, such as `gpt2, sst2, 4 shots, seed 0`."""
    phrases = [model_label(named), named["task"], *qualifiers(named), shots_text(named["shots"])]
    if named.get("verbalizer") and "told_apart_by" not in named:
        phrases.append(f"labels {shortened(named['verbalizer'])}")
    if named.get("probe_set"):
        phrases.append(f"probes {shortened(named['probe_set'])}")
    if seed:
        phrases.append(f"seed {named['seed']}")
    return ", ".join(phrases)


def qualifiers(named: Named, *omitted: str) -> list[str]:
    """Returns phrases for the unusual axes, the variant and staleness, without those `omitted`."""
    phrases = _unusual(named, AXES, omitted)
    if "variant" not in omitted:
        phrases.insert(len(_unusual(named, ("format", "attention"), omitted)), named["variant"])
    if "stale" not in omitted:
        phrases.append(stale_mark(named))
    if "told_apart_by" not in omitted:
        phrases += named.get("told_apart_by", ())
    return list(filter(None, phrases))


def settings(named: Named, *omitted: str) -> list[str]:
    """Returns phrases for the unusual settings."""
    return _unusual(named, SETTINGS, omitted)


def _unusual(named: Named, keys: tuple[str, ...], omitted: tuple[str, ...]) -> list[str]:
    return [
        _WORDING.get(key, key.replace("_", " ") + " {}").format(value_name(option(named, key)))
        for key in keys
        if key not in (*_SHOWN_ELSEWHERE, *omitted) and is_unusual(named, key)
    ]


def step_of(named: Named) -> int | None:
    """The training step that a model was given, or else that of a revision like `@step1000`."""
    return _step_in(named["model"]) if named.get("step") is None else int(named["step"])


def _step_in(name: str) -> int | None:
    found = re.search(r"@step([0-9]+)", name)
    return int(found[1]) if found else None


def checkpoint_name(named: Named) -> str:
    """Each step is a model of its own, which is named as Pythia's are: `mine@step100`."""
    name, step = str(named["model"]), step_of(named)
    return name if step == _step_in(name) else f"{name}@step{step}"


def model_label(named: Named) -> str:
    """Names a model with the way it was used, such as `gpt2 at 127.0.0.1:8080 (chat)`."""
    address = urlsplit(named.get("endpoint") or "")
    server = f" at {address.netloc}{address.path.removesuffix('/v1')}" if address.netloc else ""
    return checkpoint_name(named) + server + (f" ({named['chat']})" if named.get("chat") else "")


def shortened(name: str) -> str:
    """A long name ends in a hash, so that two which start alike can still be told apart."""
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}… {hashlib.sha256(name.encode()).hexdigest()[:4]}"


def stale_mark(named: Named) -> str:
    """Returns a warning if the data, prompt, weights or mask have changed since, or else ""."""
    return f"STALE (earlier {' and '.join(named['stale'])})" if named.get("stale") else ""


def shots_text(count: int) -> str:
    return counted(count, "shot")
