"""Which of a folder's cells were made before the data, the prompt or the weights changed."""

from typing import Any

# For each thing that can change: the entries that name it, and those that digest its content.
_ASPECTS = {
    "data": (("task",), ("rows_digest",)),
    "prompt": (("task", "format", "rows_digest"), ("data_digest",)),
    "weights": (("model",), ("weights_digest", "tokenizer_digest")),
}


def marked(info: dict[str, Any], latest: dict[str, Any]) -> dict[str, Any]:
    """A cell's entry, whose key `stale` lists where it is behind the cell that ran `latest`."""
    stale = []
    for aspect, (names, digests) in _ASPECTS.items():
        if all(info[key] == latest[key] for key in names):
            stale += [aspect] * any(info[key] != latest[key] for key in digests)
        else:
            stale += [aspect] * (aspect in info.get("stale", ()))
    unmarked = {key: value for key, value in info.items() if key != "stale"}
    return unmarked | {"stale": stale} if stale else unmarked
