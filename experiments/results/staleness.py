"""Finds the stale cells: those that ran before the data, prompt, weights or mask changed."""

from experiments.results.entry import CellHeader, CellInfo
from experiments.results.stored_keys import keyed_entries

# For each thing that can change: the keys that name it, and the digests of its content.
_ASPECTS = {
    "data": (("task",), ("rows_digest",)),
    "prompt": (("task", "format", "rows_digest", "verbalizer", "is_balanced"), ("data_digest",)),
    "weights": (("model", "endpoint"), ("weights_digest", "tokenizer_digest")),
    "chat template": (("model", "endpoint", "chat"), ("chat_digest",)),
    "mask": (("model", "attention", "weights_digest"), ("attention_digest",)),
    "selector": (("select",), ("selector_digest",)),
}


def marked(info: CellInfo, latest: CellHeader) -> CellInfo:
    """Returns `info` with its key `stale` brought up to date, given the newest cell's header."""
    stale = []
    for aspect, (names, digests) in _ASPECTS.items():
        if keyed_entries(_with_draw(info), names) == keyed_entries(_with_draw(latest), names):
            has_changed = any(info.get(key) != latest.get(key) for key in digests)
        else:
            has_changed = aspect in info.get("stale", ())
            has_changed |= aspect == "prompt" and _has_another_template(info, latest)
        if has_changed:
            stale.append(aspect)
    unmarked = info.copy()
    unmarked.pop("stale", None)
    return unmarked | {"stale": stale} if stale else unmarked


def with_stale_method(info: CellInfo, method: str) -> CellInfo:
    """Takes an edited method's result out of every table. The cell's other results still hold."""
    metrics, reason = dict(info["metrics"]), "its function has changed since, so run it again"
    return info | {
        "stale_metrics": info.get("stale_metrics", {}) | {method: metrics.pop(method)},
        "metrics": metrics,
        "not_applicable": info["not_applicable"] | {method: reason},
    }


def _with_draw(info: CellHeader) -> dict[str, object]:
    """Of the ways to choose shots, only balancing them is part of `data_digest`."""
    return {**info, "is_balanced": info.get("select", "").startswith("balanced") or None}


def _has_another_template(info: CellInfo, latest: CellHeader) -> bool:
    """For cells whose `data_digest` differs anyway, by their shots or label words."""
    is_alike = all(info.get(key) == latest.get(key) for key in ("task", "format", "rows_digest"))
    digests = info.get("template_digest"), latest.get("template_digest")
    return is_alike and None not in digests and digests[0] != digests[1]
