"""Reads and writes users' tables. Start at `reading.read_table` and `writing.write_table`."""
