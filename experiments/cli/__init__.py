"""The `tare` command: a thin layer over `experiments.commands.api`."""
