"""The types of a task, its prompt templates and its examples."""
