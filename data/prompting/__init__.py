"""Draws shots and test items, writes them as prompts, and grades generated answers."""
