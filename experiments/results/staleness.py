"""Finds the stale cells: those that ran before the data, prompt, weights or mask changed."""

from experiments.results.entry import CellHeader, CellInfo
from experiments.results.stored_keys import keyed_entries

# For each thing that can change: the keys that name it, and the digests of its content.
_ASPECTS = {
    "data": (("task",), ("rows_digest",)),
    "prompt": (("task", "format", "rows_digest", "select", "verbalizer"), ("data_digest",)),
    "weights": (("model", "endpoint"), ("weights_digest", "tokenizer_digest")),
    "chat template": (("model", "endpoint", "chat"), ("chat_digest",)),
    "mask": (("model", "attention", "weights_digest"), ("attention_digest",)),
}


def marked(info: CellInfo, latest: CellHeader) -> CellInfo:
    """Returns `info` with its key `stale` brought up to date, given the newest cell's header."""
    stale = []
    for aspect, (names, digests) in _ASPECTS.items():
        if keyed_entries(info, names) == keyed_entries(latest, names):
            has_changed = any(info.get(key) != latest.get(key) for key in digests)
        else:
            has_changed = aspect in info.get("stale", ())
        if has_changed:
            stale.append(aspect)
    unmarked = info.copy()
    unmarked.pop("stale", None)
    return unmarked | {"stale": stale} if stale else unmarked
