"""Assembles tables and figures into the report and the terminal output."""
