"""Converters from other projects' checkpoints, one module a model family."""
