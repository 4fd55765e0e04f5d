"""Size limits for input files. They are far above real use, and keep the refusal quick."""

from data.errors import DataError

UNPACKED_BYTES = 500_000_000
LINES = 10_000_000
CELLS = 50_000_000
COLUMNS = 16_384
FIELD_CHARACTERS = 1_000_000
LINE_CHARACTERS = 10_000_000
JSON_DOCUMENT_VALUES = 10_000_000
NESTING = 100
CLASSES = 1_000
# A task file is measured with its YAML aliases expanded.
TASK_VALUES = 50_000
TASK_CHARACTERS = 1_000_000


def exceeded(where: object, limit: int, what: str, remedy: str) -> DataError:
    return DataError(f"{where}: over the limit of {limit:,} {what}. {remedy}.")


def check(where: object, count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise exceeded(where, limit, what, remedy)


def check_unpacked(where: object, size: int) -> None:
    check(where, size, UNPACKED_BYTES, "bytes when unpacked", "Split the file")


def check_rows(where: object, rows: int, columns: int = 0) -> None:
    check(where, rows, LINES, "lines or rows", "Split the file")
    check(where, columns, COLUMNS, "columns", "Remove some")
    check(where, rows * columns, CELLS, "cells", "Split the file, or remove columns")


def field_too_long(where: object) -> DataError:
    remedy = "Shorten it, or close its double quotes"
    return exceeded(where, FIELD_CHARACTERS, "characters in one field", remedy)


def nested_too_deeply(where: object) -> DataError:
    return exceeded(where, NESTING, "levels of nesting", "Flatten it")
