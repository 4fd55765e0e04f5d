"""Turns task files and users' tables into data sets. Start at `loading.load_datasets`."""
