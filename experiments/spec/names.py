"""Names sets of label words and of probes, so that different sets never share a name."""

import json
from collections.abc import Iterable, Sequence


def verbalizer_name(words: Iterable[Sequence[str]]) -> str:
    """Names each class's label words, as in `bad/good|great`."""
    return "/".join("|".join(_quoted(word, "/|") for word in synonyms) for synonyms in words)


def probe_set_name(probes: Iterable[str]) -> str:
    """Names content-free inputs, as in `N/A+""`."""
    return "+".join(_quoted(text, "+") if text != "default" else '"default"' for text in probes)


def _quoted(text: str, separators: str) -> str:
    is_plain = text and text == text.strip() and set(text).isdisjoint(separators + '"')
    return text if is_plain else json.dumps(text, ensure_ascii=False)
