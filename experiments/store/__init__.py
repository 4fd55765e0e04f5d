"""Evaluates cells, and writes and resumes run folders."""
