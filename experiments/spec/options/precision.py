"""How precise the results should be, and which differences matter."""

from typing import Any

from pydantic import TypeAdapter, model_validator

from experiments.spec import parsers
from experiments.spec.declaring import SETTING, SWEEPS, Form, Options, option, split

COMPARE_HELP = (
    "Given A,B, show the accuracy of B minus that of A, for two methods or two values of any axis, "
    "such as two models."
)


def _pair(value: Any) -> tuple[str, str]:
    names = split(value, "--compare") if isinstance(value, str) else value
    first, second = TypeAdapter(list[str | int]).validate_python(names, strict=True)
    return str(first), str(second)


def _is_one_pair(values: list[Any]) -> bool:
    return len(values) == 2 and not any(isinstance(v, list) or "," in str(v) for v in values)


PAIR = parsers.Parser("two names, such as contextual,batch", "Sequence[str]", _pair, _is_one_pair)


class PrecisionOptions(Options):
    """The precision"""

    precision: float | None = option(
        "Rotate the items, and add seeds until every 95% interval of the main table and of "
        "--compare is within plus or minus this many points. Without --limit, tare chooses that.",
        parsers.POINTS,
        commands=SWEEPS,
        excludes=("seeds",),
    )
    budget: float | None = option(
        "Add seeds as --precision does, but stop after this long, as in 90s, 10m or 2h.",
        parsers.DURATION,
        commands=SWEEPS,
        excludes=("seeds",),
    )
    rotate: bool = option(
        "Give each seed the next --limit rows of one shuffle of the test set, with the classes in "
        "proportion, in place of the same rows.",
        parsers.SWITCH,
        SETTING,
        default=False,
        commands=SWEEPS,
    )
    compare: tuple[tuple[str, str], ...] = option(
        COMPARE_HELP, PAIR, default=(), form=Form.REPEATED, commands=SWEEPS
    )

    @property
    def adds_seeds(self) -> bool:
        return bool(self.precision or self.budget)

    @model_validator(mode="before")
    @classmethod
    def _imply_rotation(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"rotate": any(map(given.get, ("rotate", "precision", "budget")))}
