"""The unit of work, and the settings that all of a run's cells share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from calib.content_free import PROBES
from data.prompting.sampling import draw_items, draw_shots
from data.schema.dataset import Dataset
from data.schema.task import Task
from experiments.errors import RunError
from experiments.results.scans import Scan
from gpt.devices.meshes import MeshLike

USUAL_MODEL = "gpt2"
OVERFLOW_RULES = ("drop-shots", "truncate", "error")


@dataclass(frozen=True, kw_only=True)
class Settings:
    dtype: str = "float32"
    mesh: MeshLike = None
    overflow: str | None = None
    """None stands for the task's own."""
    probes: tuple[str, ...] | None = None
    """None stands for the paper's."""
    prior: tuple[float, ...] | None = None
    """The classes' shares among the test items, where they are known."""
    window: int | None = None
    stride: int | None = None
    """Both are for documents."""
    contamination: Scan | None = None

    def __post_init__(self) -> None:
        if self.overflow not in (None, *OVERFLOW_RULES):
            raise RunError(
                f"Unknown --overflow {self.overflow!r}; choose from {', '.join(OVERFLOW_RULES)}."
            )
        if not all(0 < share < math.inf for share in self.prior or ()):
            raise RunError("--prior needs a positive number for each class, such as 0.8,0.2.")
        for flag, count in [("--window", self.window), ("--stride", self.stride)]:
            if count is not None and (type(count) is not int or count < 1):
                raise RunError(f"{flag} takes a positive whole number of tokens, not {count!r}.")

    def check_prior(self, task: Task) -> None:
        if self.prior and len(self.prior) != len(task.classes or ()):
            raise RunError(
                f"--prior has {len(self.prior)} shares, but {task.name} has "
                f"{len(task.classes or ())} classes. Give one a class, in the task's order."
            )

    @property
    def probe_texts(self) -> tuple[str, ...]:
        return self.probes or PROBES


def settings_of(
    dtype: str,
    overflow: str | None,
    probes: str | Sequence[str] | None,
    prior: Sequence[float] | None,
    mesh: MeshLike,
) -> Settings:
    texts = (probes,) if isinstance(probes, str) else probes
    if texts is not None and not len(texts):
        raise RunError("--probe is empty; give at least one value.")
    return Settings(
        dtype=dtype,
        mesh=mesh,
        overflow=overflow,
        probes=None if texts is None else tuple(dict.fromkeys(texts)),
        prior=None if prior is None else tuple(map(float, prior)),
    )


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One task, format, layout and list of shots. A run evaluates it on each of its models."""

    dataset: Dataset
    format: str
    attention: str | None
    seed: int
    limit: int | None
    demo_indices: tuple[int, ...]
    test_indices: tuple[int, ...]
    variant: str = ""
    """Names a study's own choice of shots or items, such as one order of the seed's shots."""

    @property
    def layout(self) -> str:
        """`attention`, once the runner has settled it for a model."""
        assert self.attention is not None
        return self.attention


def draw_cell(
    dataset: Dataset,
    *,
    shots: int,
    seed: int,
    limit: int | None,
    format: str = "default",
    attention: str | None = None,
) -> Cell:
    dataset.task.format(format)
    demo_indices = tuple(draw_shots(dataset, shots, seed, limit))
    return Cell(
        dataset=dataset,
        format=format,
        attention=attention,
        seed=seed,
        limit=limit,
        demo_indices=demo_indices,
        test_indices=draw_items(dataset, limit, demo_indices),
    )
