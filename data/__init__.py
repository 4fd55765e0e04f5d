"""Tasks as YAML files, their examples, and the prompts made of them. No model is involved."""

from data.catalog import task_names
from data.errors import DataError
from data.loading import load_datasets

__all__ = ["DataError", "load_datasets", "task_names"]
