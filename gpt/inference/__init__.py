"""Runs the decoder to score and to generate, computing each shared token once."""
