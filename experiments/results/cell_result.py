"""A finished cell."""

import dataclasses
import functools
import gzip
import hashlib
import io
import json
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from einops import rearrange

from calib.metrics import perplexity
from experiments.errors import RunError
from experiments.results.entry import CellInfo, ItemRecord, Metrics
from experiments.results.right_probability import RIGHT_PROBABILITY, right_probability
from experiments.results.titles import describe


@dataclass(frozen=True, eq=False)
class CellResult:
    """The results of one model on one task, with one format, attention layout and list of shots.

    `experiments.run` and `experiments.load` return these in `Results.cells`. In the arrays,
    items are in the order of `records`.

    Attributes:
        info: The cell's entry in `results.json`, as a plain dictionary. It names the cell
            (`info["task"]`, `info["seed"]`), holds its settings, and has each method's scores, as
            in `info["metrics"]["contextual"]["accuracy"]`. `docs/run-folder.md` lists the keys.

    Example:
        >>> info = {"labels": ["bad", "good"], "metrics": {"none": {"accuracy": 0.5}}}
        >>> item = {"logprobs": [-2.0, -1.0], "predictions": {"none": "good"}}
        >>> records = [item | {"index": 0, "answer": "good"}, item | {"index": 1, "answer": "bad"}]
        >>> cell = CellResult.of(info, records)
        >>> cell.logprobs.shape, cell.answers, cell.correct("none")
        ((2, 2), array([1, 0]), array([ True, False]))
    """

    info: CellInfo
    _packed: bytes = field(repr=False)
    """The records as gzipped JSON lines, because dictionaries take twenty times the memory."""

    @classmethod
    def of(cls, info: CellInfo, records: Iterable[ItemRecord]) -> Self:
        as_json = json.JSONEncoder(allow_nan=False).encode
        return cls.of_lines(info, (as_json(record).encode() + b"\n" for record in records))

    @classmethod
    def of_lines(cls, info: CellInfo, lines: Iterable[bytes]) -> Self:
        packer = zlib.compressobj(1, wbits=31)
        return cls(info, b"".join([*filter(None, map(packer.compress, lines)), packer.flush()]))

    @functools.cached_property
    def records(self) -> list[ItemRecord]:
        """One plain dictionary for each test item, in the order of evaluation.

        Each has the item's row in the test file (`index`), its `answer`, its `logprobs` and each
        method's `predictions`. `docs/run-folder.md` lists the other keys.
        """
        return list(self.stream())

    @property
    def logprobs(self) -> np.ndarray:
        """The uncalibrated log-probability of each class's label words, [items, classes].

        They are natural logarithms over the whole vocabulary, so a row's probabilities sum to
        less than 1. Classes are in the order of `info["labels"]`.

        Raises:
            RunError: If the task has no classes.
        """
        self._labels()
        return np.array([record["logprobs"] for record in self.stream()])

    @property
    def answers(self) -> np.ndarray:
        """Each item's true class, as an index into `info["labels"]`, [items].

        Raises:
            RunError: If the task has no classes.
        """
        return self._answers.copy()

    def correct(self, method: str) -> np.ndarray:
        """Returns whether a method answered each item correctly.

        Args:
            method: The name of a method in `info["metrics"]`. `"none"` is the uncalibrated model.

        Returns:
            A boolean array [items], whose mean is the accuracy. If some answer earned partial
            credit, the array has floats from 0 to 1 instead.

        Raises:
            RunError: If the cell has no accuracy for the method.
        """
        if "accuracy" not in self.info["metrics"].get(method, ()):
            raise RunError(f"{describe(self.info)} has no result for the method {method!r}.")
        credits = self.per_item(method)
        return credits.astype(bool) if np.isin(credits, (0, 1)).all() else credits.copy()

    def per_item(self, method: str, metric: str = "accuracy") -> np.ndarray:
        """Returns the values [items] whose mean is a method's `accuracy` or `right_probability`."""
        place = list(self.info["metrics"]).index(method)
        return self._graded[:, 1 + 2 * place + (metric == RIGHT_PROBABILITY)]

    @functools.cached_property
    def metrics(self) -> Metrics:
        """`info["metrics"]`, with each `right_probability` that only the records can tell."""
        found = {method: dict(values) for method, values in self.info["metrics"].items()}
        for method, values in found.items():
            if "accuracy" in values and RIGHT_PROBABILITY not in values:
                mean = float(self.per_item(method, RIGHT_PROBABILITY).mean())
                values |= {} if math.isnan(mean) else {RIGHT_PROBABILITY: mean}
        return found

    @property
    def rows(self) -> np.ndarray:
        """Each item's row in the test file."""
        return self._graded[:, 0].astype(int)

    @property
    def digest(self) -> str:
        """A checksum of the records, which is part of their file's name."""
        content = hashlib.sha256()
        for line in self.lines():
            content.update(line.rstrip())  # git may have changed the line ends
        return content.hexdigest()[:12]

    def stream(self) -> Iterator[ItemRecord]:
        """Yields the records without keeping them in memory."""
        return map(json.loads, self.lines())

    def lines(self) -> Iterator[bytes]:
        return iter(gzip.GzipFile(fileobj=io.BytesIO(self._packed)))

    def with_info(self, info: CellInfo) -> Self:
        return self if info == self.info else dataclasses.replace(self, info=info)

    @functools.cached_property
    def _graded(self) -> np.ndarray:
        """For each item, its row number, and then each method's credit and right probability."""

        def values(record: ItemRecord) -> Iterator[float]:
            yield record["index"]
            for method in self.info["metrics"]:
                is_right = record["predictions"].get(method) == record["answer"]
                yield record["credit"][method] if "credit" in record else is_right
                yield right_probability(record, method, self.info)

        flat = np.fromiter((value for r in self.stream() for value in values(r)), float)
        return rearrange(flat, "(i v) -> i v", v=1 + 2 * len(self.info["metrics"]))

    @functools.cached_property
    def _answers(self) -> np.ndarray:
        labels = self._labels()
        return np.array([labels.index(str(record["answer"])) for record in self.stream()])

    def _labels(self) -> list[str]:
        if self.info["labels"] is None:
            raise RunError(
                f"The answers of {self.info['task']} are not classes. Read the cell's `records`."
            )
        return self.info["labels"]


def document_logprob(record: ItemRecord) -> float:
    assert record["logprobs"] is not None
    return record["logprobs"][0]


def document_totals(records: Iterable[ItemRecord]) -> dict[str, float]:
    """Returns bits per byte and perplexity per word, over the documents that have any token."""
    scored = [record for record in records if record["tokens"]]
    logprob = math.fsum(map(document_logprob, scored))
    size, words = (max(sum(record[key] for record in scored), 1) for key in ("bytes", "words"))
    return {
        "bits_per_byte": -logprob / math.log(2) / size,
        "perplexity": perplexity(logprob / words),
    }
