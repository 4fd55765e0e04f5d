"""The keys under which a cell records its options, by their role."""

from typing import Any

AXES = (
    *("model", "task", "format", "attention", "shots", "seed"),
    *("select", "scoring", "verbalizer", "probe_set"),
)
"""A run has a cell for each combination of these. Tables group and compare cells by them."""
SETTINGS = (
    *("limit", "dtype", "overflow", "probes", "prior", "labelled"),
    *("window", "stride", "chat", "endpoint"),
)
"""These change a cell's numbers too, but a run has one value of each."""
DEFAULTS: dict[str, Any] = dict.fromkeys(AXES + SETTINGS) | {
    "format": "default",
    "select": "random",
    "scoring": "direct",
    "dtype": "float32",
}
"""What a key's absence from a cell's entry stands for."""
