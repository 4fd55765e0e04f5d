"""Reads tasks and their examples, and writes them as prompts. No model is involved."""

from data.errors import DataError
from data.loaders.catalog import task_names
from data.loaders.loading import load_datasets

__all__ = ["DataError", "load_datasets", "task_names"]
