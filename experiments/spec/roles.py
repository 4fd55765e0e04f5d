"""The keys under which a cell records its options, by their role."""

from typing import Any

from experiments.spec.declaring import Role
from experiments.spec.options import Spec
from experiments.spec.parsers import plain

RECORDED = {each.key: each for each in Spec.declared().values() if each.role is not Role.RUNTIME}
"""The option behind each key."""
AXES = tuple(key for key, option in RECORDED.items() if option.role is Role.AXIS)
"""A run has a cell for each combination of these. Tables group and compare cells by them."""
SETTINGS = tuple(key for key, option in RECORDED.items() if option.role is Role.SETTING)
"""These change a cell's numbers too, but a run has one value of each."""
DEFAULTS: dict[str, Any] = {
    key: plain(option.default if option.absent is ... else option.absent)
    for key, option in RECORDED.items()
}
"""What a key's absence from a cell's entry stands for."""
