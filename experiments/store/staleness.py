"""Derives which results are out of date, from what the latest commands saw."""

import json
from collections.abc import Mapping
from typing import Any

from experiments.results.entry import CellHeader, CellInfo
from experiments.results.titles import checkpoint_name

Seen = dict[str, list[str | None]]
"""The digests of each thing that can change, such as one task's rows or one model's weights."""

# For each kind of such things: the keys that name one, and the digests of its content.
_ASPECTS = {
    "data": (("task",), ("rows_digest",)),
    "prompt": (("task", "format", "rows_digest", "verbalizer", "is_balanced"), ("data_digest",)),
    "weights": (("model", "endpoint"), ("weights_digest", "tokenizer_digest")),
    "chat template": (("model", "endpoint", "chat"), ("chat_digest",)),
    "mask": (("model", "attention", "weights_digest"), ("attention_digest",)),
    "selector": (("select",), ("selector_digest",)),
    # This shows an edit to cells whose `data_digest` differs anyway, by their shots or label words.
    "template": (("task", "format", "rows_digest"), ("template_digest",)),
}


def seen_in(info: CellHeader) -> Seen:
    """The things that a cell rests on, in the order of `_ASPECTS`."""
    values: dict[str, Any] = {**info, "is_balanced": info["select"].split(" ")[0] == "balanced"}
    values["model"] = checkpoint_name(info)
    return {
        json.dumps([aspect, *map(values.get, names)]): [values.get(key) for key in digests]
        for aspect, (names, digests) in _ASPECTS.items()
    }


def with_staleness(stored: CellInfo, latest: Mapping[str, list[str | None]]) -> CellInfo:
    """Adds `stale` and `stale_metrics` where they apply. A mark stays if nothing newer is known."""
    info = stored.copy()
    marks = set(info.pop("stale", ()))
    for aspect, (thing, digests) in zip(_ASPECTS, seen_in(info).items(), strict=True):
        if thing in latest:
            marks = marks - {aspect} if latest[thing] == digests else marks | {aspect}
    if "template" in marks and "template_digest" in info:
        marks.add("prompt")
    if stale := [aspect for aspect in _ASPECTS if aspect in marks - {"template"}]:
        info["stale"] = stale
    # An edited method's result leaves every table, and the cell's other results still hold.
    if edited := info.pop("edited_methods", ()):
        metrics, reason = dict(info["metrics"]), "its function has changed since, so run it again"
        info["stale_metrics"] = {name: metrics.pop(name) for name in edited}
        info["metrics"] = metrics
        info["not_applicable"] = info["not_applicable"] | dict.fromkeys(edited, reason)
    return info
