"""Finds, downloads, decompresses and decodes files."""
