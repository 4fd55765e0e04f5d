"""Weights on disk: downloading, converting, saving and restoring them."""
