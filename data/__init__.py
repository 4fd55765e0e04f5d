"""Tasks as YAML files, their examples, and the prompts made of them. No model is involved."""

from data.catalog import find_tasks, task_names
from data.errors import DataError
from data.loading import load_datasets
from data.splits import load_dataset

__all__ = ["DataError", "find_tasks", "load_dataset", "load_datasets", "task_names"]
