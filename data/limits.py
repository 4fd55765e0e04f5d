"""How large users' files may be. The limits lie far above real use, and keep a refusal quick."""

from data.errors import DataError

UNPACKED_BYTES = 500_000_000
LINES = 10_000_000
CELLS = 50_000_000
COLUMNS = 16_384
FIELD_CHARACTERS = 1_000_000
LINE_CHARACTERS = 10_000_000
JSON_VALUES = 10_000_000
"""In a file that is one JSON document."""
NESTING = 100
TASK_VALUES = 50_000
TASK_CHARACTERS = 1_000_000
"""Both count a task file with its aliases written out."""
CLASSES = 1_000


def check(place: object, count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise DataError(f"{place}: over the limit of {limit:,} {what}. {remedy}.")


def check_unpacked(place: object, size: int) -> None:
    check(place, size, UNPACKED_BYTES, "bytes when unpacked", "Split the file")


def check_rows(place: object, rows: int, columns: int = 0) -> None:
    check(place, rows, LINES, "lines or rows", "Split the file")
    check(place, columns, COLUMNS, "columns", "Remove some")
    check(place, rows * columns, CELLS, "cells", "Split the file, or remove columns")


def check_field(place: object, length: int) -> None:
    remedy = "Shorten it, or close its double quotes"
    check(place, length, FIELD_CHARACTERS, "characters in one field", remedy)


def check_nesting(place: object, depth: int) -> None:
    check(place, depth, NESTING, "levels of nesting", "Flatten it")
