"""Tasks as YAML files, their examples, and the prompts made of them. No model is involved."""

from data.errors import DataError
from data.loaders.catalog import task_names
from data.loaders.loading import load_datasets

__all__ = ["DataError", "load_datasets", "task_names"]
