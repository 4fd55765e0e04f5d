"""Text with `{field}` slots. There is no logic in a template, so a task file cannot run code."""

import re
from collections.abc import Callable, Mapping

_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


def fields(template: str) -> list[str]:
    """The slots' names, in order and with repeats."""
    parts = list(_PART.finditer(template))
    if any(len(part[0]) == 1 for part in parts):
        raise ValueError("it has an unmatched brace; write {{ or }} for a literal one")
    return [part[1] for part in parts if part[1]]


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fills the slots in one pass, so braces in the values stay text."""
    return _PART.sub(lambda part: values[part[1]] if part[1] else part[0][0], template)


def pieces(template: str, values: Mapping[str, str]) -> list[tuple[str, str | None]]:
    """Splits the result of `fill` into pairs: a text, and its slot's name or else None."""
    found: list[tuple[str, str | None]] = []
    end = 0
    for slot in (part for part in _PART.finditer(template) if part[1]):
        found += [(fill(template[end : slot.start()], {}), None), (values[slot[1]], slot[1])]
        end = slot.end()
    return [*found, (fill(template[end:], {}), None)]


def partition(template: str, field: str) -> tuple[str, str]:
    """The templates before and after the slot `field`."""
    slot = next(part for part in _PART.finditer(template) if part[1] == field)
    return template[: slot.start()], template[slot.end() :]


def span(template: str, rename: Callable[[str], str]) -> tuple[str, str, str]:
    """Splits a template before its first slot and after its last, and renames the slots."""
    slots = [part for part in _PART.finditer(template) if part[1]]
    start, end = slots[0].start(), slots[-1].end()
    inner = _PART.sub(lambda p: f"{{{rename(p[1])}}}" if p[1] else p[0], template[start:end])
    return template[:start], inner, template[end:]


def literal(text: str) -> str:
    """Escapes braces, so that filling the result gives back `text`."""
    return text.replace("{", "{{").replace("}", "}}")
