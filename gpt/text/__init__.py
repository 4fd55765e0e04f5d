"""Turns text into token sequences, with their positions and attention masks."""
