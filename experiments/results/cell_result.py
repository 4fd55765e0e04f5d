"""Finished cells, and their names."""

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
from typing import Any, Self

import numpy as np
from einops import rearrange

from calib.metrics import perplexity
from data.values import counted
from experiments.errors import RunError
from experiments.results.stored_keys import keyed_entries

Record = dict[str, Any]

IDENTITY = ("model", "task", "format", "attention", "shots", "seed", "variant")
"""A folder holds one current cell for each combination of these."""
SETTINGS = (
    *("model_digest", "tokenizer_digest", "dtype", "limit"),
    *("overflow", "probes", "prior", "window", "stride", "methods_version"),
)
"""With the data, what else decides a cell's numbers. See `stored_keys.py` to add one."""


@dataclass(frozen=True, eq=False)
class CellResult:
    """`info` is the cell's entry in `results.json`; `records` has one dictionary an item."""

    info: dict[str, Any]
    _packed: bytes = field(repr=False)
    """The records' lines, compressed: as dictionaries they take twenty times the memory."""

    @classmethod
    def of(cls, info: dict[str, Any], records: Iterable[Record]) -> Self:
        lines = (json.dumps(record, allow_nan=False).encode() + b"\n" for record in records)
        return cls.of_lines(info, lines)

    @classmethod
    def of_lines(cls, info: dict[str, Any], lines: Iterable[bytes]) -> Self:
        packer = zlib.compressobj(1, wbits=31)
        return cls(info, b"".join([*filter(None, map(packer.compress, lines)), packer.flush()]))

    @functools.cached_property
    def records(self) -> list[Record]:
        return list(self.stream())

    @property
    def logprobs(self) -> np.ndarray:
        """Whole-vocabulary log-probabilities [items, classes]."""
        self._require_classes()
        return np.array([record["logprobs"] for record in self.stream()])

    @property
    def answers(self) -> np.ndarray:
        """Class numbers [items]."""
        self._require_classes()
        return np.array([self.info["labels"].index(record["answer"]) for record in self.stream()])

    def correct(self, method: str) -> np.ndarray:
        """Whether the method got each item right; where answers can be half right, how far."""
        if "accuracy" not in self.info["metrics"].get(method, ()):
            raise RunError(f"{describe(self.info)} has no result for the method {method!r}.")
        credits = self._graded[:, 1 + list(self.info["metrics"]).index(method)]
        return credits.astype(bool) if np.isin(credits, (0, 1)).all() else credits.copy()

    @property
    def rows(self) -> np.ndarray:
        """Each record's `index`."""
        return self._graded[:, 0].astype(int)

    @property
    def digest(self) -> str:
        """Of the records."""
        content = hashlib.sha256()
        for line in self.lines():
            content.update(line.rstrip())  # git may have changed the line ends
        return content.hexdigest()[:12]

    def stream(self) -> Iterator[Record]:
        """The records, without keeping them."""
        return map(json.loads, self.lines())

    def lines(self) -> Iterator[bytes]:
        return iter(gzip.GzipFile(fileobj=io.BytesIO(self._packed)))

    def with_info(self, info: dict[str, Any]) -> Self:
        return self if info == self.info else dataclasses.replace(self, info=info)

    @functools.cached_property
    def _graded(self) -> np.ndarray:
        """[items, 1 + methods]: the index, then each method's credit."""

        def values(record: Record) -> Iterator[float]:
            yield record["index"]
            for method in self.info["metrics"]:
                is_right = record["predictions"].get(method) == record["answer"]
                yield record["credit"][method] if "credit" in record else is_right

        flat = np.fromiter((value for r in self.stream() for value in values(r)), float)
        return rearrange(flat, "(i v) -> i v", v=1 + len(self.info["metrics"]))

    def _require_classes(self) -> None:
        if self.info["labels"] is None:
            raise RunError(
                f"{self.info['task']} has free answers or options, not classes; see `records`."
            )


def document_totals(records: Iterable[dict[str, Any]]) -> dict[str, float]:
    """Total bits over total bytes. A document with no token has no score, and is left out."""
    scored = [record for record in records if record["tokens"]]
    logprob = math.fsum(record["logprobs"][0] for record in scored)
    size, words = (max(sum(record[key] for record in scored), 1) for key in ("bytes", "words"))
    return {
        "bits_per_byte": -logprob / math.log(2) / size,
        "perplexity": perplexity(logprob / words),
    }


def identity(info: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(keyed_entries(info, IDENTITY))


def describe(info: dict[str, Any], seed: bool = True) -> str:
    """A cell in words, without the parts that have their default."""
    parts = [info["model"], info["task"], *qualifiers(info), shots_text(info["shots"])]
    return ", ".join(parts + [f"seed {info['seed']}"] * seed)


def qualifiers(info: dict[str, Any], *omitted: str) -> list[str]:
    usual = {"format": "default", "attention": "causal", "variant": ""}
    words = {"format": "format {}", "attention": "{} attention", "variant": "{}"}
    unusual = (key for key, value in usual.items() if info[key] != value and key not in omitted)
    marks = [stale_mark(info), *info.get("told_apart_by", ())]
    return [*(words[key].format(info[key]) for key in unusual), *filter(None, marks)]


def stale_mark(info: dict[str, Any]) -> str:
    """Empty unless a later run into the cell's folder had other data, prompts or weights."""
    return f"STALE (earlier {' and '.join(info['stale'])})" if info.get("stale") else ""


def shots_text(count: int) -> str:
    return counted(count, "shot")
