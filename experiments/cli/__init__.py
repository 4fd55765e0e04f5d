"""The `tare` command, which parses flags and calls the public functions of `experiments`."""
