"""The settings that all the cells of a run share."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from calib.content_free import PROBES
from data.schema.dataset import Dataset
from experiments.backends import Endpoint, MeshLike
from experiments.errors import RunError
from experiments.results.ensembles import ENSEMBLES
from experiments.results.scans import Scan

Chat = Literal["chat", "chat-prefill"]
Turns = Chat | Literal["plain"] | None
"""How prompts are written. None leaves that to the model and the task."""
Prior = Sequence[float] | Literal["train"]
Labelled = int | Literal["all"]

DEFAULT_MODEL = "gpt2"
USUAL_LABELLED_ROWS, MOST_LABELLED_ROWS = 1000, 5000
_OVERFLOW_RULES = ("drop-shots", "truncate", "error")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the flag of the same name; None stands for the task's or paper's default."""

    dtype: str = "float32"
    mesh: MeshLike = None
    endpoint: Endpoint | None = None
    chat: Chat | None = None
    no_chat: bool = False
    overflow: str | None = None
    probes: tuple[str, ...] | None = None
    prior: tuple[float, ...] | Literal["train"] | None = None
    labelled: Labelled | None = None
    window: int | None = None
    stride: int | None = None
    contamination: Scan | None = None
    ensemble: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.endpoint and (self.dtype != "float32" or self.mesh is not None):
            raise RunError(
                "With --endpoint the server runs the model. Leave out --dtype and --mesh."
            )
        if self.overflow not in (None, *_OVERFLOW_RULES):
            raise RunError(
                f"Unknown --overflow {self.overflow!r}; choose from {', '.join(_OVERFLOW_RULES)}."
            )
        if self.prior != "train" and not all(0 < share < math.inf for share in self.prior or ()):
            raise RunError("--prior needs a positive number for each class, such as 0.8,0.2.")
        if self.labelled not in (None, "all", *range(MOST_LABELLED_ROWS + 1)):
            raise RunError(
                f"--labelled takes a number of rows up to {MOST_LABELLED_ROWS:,}, or all, not "
                f"{self.labelled!r}."
            )
        if unknown := set(self.ensemble) - set(ENSEMBLES):
            raise RunError(f"--ensemble takes seeds, formats or both, not {unknown.pop()!r}.")
        for flag, count in [("--window", self.window), ("--stride", self.stride)]:
            if count is not None and (type(count) is not int or count < 1):
                raise RunError(f"{flag} takes a positive whole number of tokens, not {count!r}.")

    def check_against(self, dataset: Dataset) -> None:
        task = dataset.task
        if self.labelled == "all" and len(dataset.train) > MOST_LABELLED_ROWS:
            raise RunError(
                f"--labelled all: {task.name} has {len(dataset.train):,} training rows, and the "
                f"limit is {MOST_LABELLED_ROWS:,}. Give a number."
            )
        if self.prior == "train":
            if not (task.classes and dataset.train):
                raise RunError(
                    f"--prior train counts the classes of training rows, and {task.name} has none. "
                    "Give --train, or leave out --prior."
                )
        elif self.prior and len(self.prior) != len(task.classes or ()):
            raise RunError(
                f"--prior has {len(self.prior)} shares, but {task.name} has "
                f"{len(task.classes or ())} classes. Give one for each class, in the task's order."
            )

    @property
    def most_labelled_rows(self) -> int:
        if self.labelled is None:
            return USUAL_LABELLED_ROWS
        return MOST_LABELLED_ROWS if self.labelled == "all" else self.labelled

    @property
    def probe_texts(self) -> tuple[str, ...]:
        return self.probes or PROBES


def settings_from_flags(
    dtype: str,
    overflow: str | None,
    probes: str | Sequence[str] | None,
    prior: Prior | None,
    mesh: MeshLike,
    chat: Turns = None,
    endpoint: Endpoint | None = None,
    labelled: Labelled | None = None,
) -> Settings:
    texts = (probes,) if isinstance(probes, str) else probes
    if texts is not None and not len(texts):
        raise RunError("--probe is empty; give at least one value.")
    if isinstance(prior, str) and prior != "train":
        raise RunError(f"--prior takes train, or a list of numbers, not {prior!r:.60}.")
    return Settings(
        dtype=dtype,
        mesh=mesh,
        endpoint=endpoint,
        chat=None if chat == "plain" else chat,
        no_chat=chat == "plain",
        overflow=overflow,
        probes=None if texts is None else tuple(dict.fromkeys(texts)),
        prior=prior if prior is None or isinstance(prior, str) else tuple(map(float, prior)),
        labelled=labelled if labelled is None or isinstance(labelled, str) else int(labelled),
    )


def chat_from_flags(chat: bool | None, chat_prefill: bool, no_chat: bool) -> Turns:
    if no_chat and (chat or chat_prefill):
        raise RunError("--no-chat contradicts --chat and --chat-prefill. Give only one of them.")
    if chat or chat_prefill:
        return "chat-prefill" if chat_prefill else "chat"
    return "plain" if no_chat or chat is False else None


def endpoint_from_flags(
    url: str | None, tokenizer: str | os.PathLike[str] | None, concurrency: int | None
) -> Endpoint | None:
    if url is not None:
        return Endpoint(url, None if tokenizer is None else os.fspath(tokenizer), concurrency)
    for flag, value in [("--tokenizer", tokenizer), ("--concurrency", concurrency)]:
        if value is not None:
            raise RunError(f"{flag} is for a model on a server. Give --endpoint, or leave it out.")
    return None
