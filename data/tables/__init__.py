"""Users' tables: `reading.read_table` and `writing.write_table`, and a module for each format."""
