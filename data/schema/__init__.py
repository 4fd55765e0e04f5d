"""What a task, its templates and its examples are."""
