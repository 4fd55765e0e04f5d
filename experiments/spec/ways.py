"""The axes that change how a task is prompted: shots, scoring, label words and probes."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import data
from data.files.sources import DataDir
from data.loaders.user_data import Labels, UserData, label_entries
from data.schema.dataset import Dataset
from experiments.errors import RunError
from experiments.spec.cell import CHANNEL, DIRECT, SCORINGS
from experiments.spec.names import verbalizer_name
from experiments.spec.selection import BALANCED, RANDOM, Selector, drawing

_OWN_WORDS = "default"


class Way(NamedTuple):
    """The fields of a `Cell` that one combination of these axes decides."""

    dataset: Dataset
    selector: Selector
    scoring: str
    probes: tuple[str, ...] | None


@dataclass(frozen=True, kw_only=True)
class Ways:
    """Each field holds the values of one axis. An empty one stands for the usual way."""

    selectors: Sequence[Selector] = ()
    scorings: Sequence[str] = ()
    verbalizers: Sequence[Labels] = ()
    probe_sets: Sequence[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if unknown := set(self.scorings) - set(SCORINGS):
            raise RunError(f"--scoring takes direct, channel or both, not {unknown.pop()!r}.")
        if not all(self.verbalizers) or not all(self.probe_sets):
            raise RunError("A --verbalizer or a --probe-set is empty. Give it at least one word.")

    def load(
        self, names: Sequence[str | os.PathLike[str]], data_dir: DataDir, user_data: UserData
    ) -> list[tuple[Dataset, str | None]]:
        """Loads each task under each verbalizer, which is named if a flag gave it."""
        if self.verbalizers and user_data.labels:
            raise RunError("--verbalizer takes the place of --labels. Give only one of the two.")
        entries = (() if each == _OWN_WORDS else label_entries(each) for each in self.verbalizers)
        loaded: dict[tuple[str, str | None], Dataset] = {}
        classes: dict[str, object] = {}
        for labels in list(entries) or [user_data.labels]:
            own = dataclasses.replace(user_data, labels=labels)
            for dataset in data.load_datasets(names, data_dir, own=own):
                task = dataset.task
                if classes.setdefault(task.name, task.classes) != task.classes:
                    raise RunError(
                        f"Each --verbalizer must list the classes of {task.name} in one order, "
                        f"which is {classes[task.name]}."
                    )
                words = verbalizer_name(task.formats["default"].labels or ())
                loaded[task.name, words if labels else None] = dataset
        return [(dataset, verbalizer) for (_, verbalizer), dataset in loaded.items()]

    def for_dataset(self, dataset: Dataset, is_balanced: bool) -> list[Way]:
        """`is_balanced` says that --balanced was given, which holds for every selector."""
        task = dataset.task
        if CHANNEL in self.scorings and not task.classes:
            raise RunError(f"{task.name} has no classes, which --scoring channel needs.")
        if is_balanced and {RANDOM, BALANCED} <= set(self.selectors):
            raise RunError("--balanced holds for every --select. Leave it out to compare the two.")
        drawn = [(dataset, RANDOM)]
        if self.selectors and task.takes_shots:
            drawn = [
                (
                    dataset if is_balanced else drawing(dataset, each),
                    each if each.similarity else RANDOM,
                )
                for each in self.selectors
            ]
        probe_sets: Sequence[tuple[str, ...] | None] = self.probe_sets or [None]
        axes = itertools.product(dict.fromkeys(drawn), self.scorings or [DIRECT], probe_sets)
        return [Way(rows, selector, scoring, probes) for (rows, selector), scoring, probes in axes]
