"""Builds tables and figures from finished cells."""
