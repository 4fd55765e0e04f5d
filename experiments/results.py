"""Finished cells, read from one run folder or merged from several."""

import dataclasses
import functools
import gzip
import hashlib
import io
import json
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from einops import rearrange

from calib.metrics import perplexity
from data.buckets import as_path
from experiments.errors import RunError
from experiments.files import digest, read_versioned

if TYPE_CHECKING:
    from experiments.series import Series

Record = dict[str, Any]

IDENTITY = ("model", "task", "format", "attention", "shots", "seed", "variant")
"""A folder holds one current cell for each combination of these."""
SETTINGS = (
    *("model_digest", "tokenizer_digest", "dtype", "limit"),
    *("overflow", "probes", "prior", "window", "stride", "methods_version"),
)
"""With the data, what else decides a cell's numbers."""
_BY_METHOD = ("metrics", "consumes", "not_applicable")
_RECORD_BY_METHOD = ("predictions", "confidence", "first_token", "credit", "f1")


@dataclass(frozen=True, eq=False)
class CellResult:
    """`info` is the cell's entry in `results.json`; `records` has one dictionary an item."""

    info: dict[str, Any]
    _packed: bytes = field(repr=False)
    """The records' lines, compressed: as dictionaries they take twenty times the memory."""

    @classmethod
    def of(cls, info: dict[str, Any], records: Iterable[Record]) -> Self:
        lines = (json.dumps(record, allow_nan=False).encode() + b"\n" for record in records)
        return cls(info, _pack(lines))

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


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Printing it shows the accuracy tables, or those of its studies."""

    cells: list[CellResult]
    studies: dict[str, dict[str, Any]] = field(default_factory=dict)
    preview: str = ""
    """What a dry run shows, in place of cells."""

    @functools.cached_property
    def series(self) -> list["Series"]:
        """Kept, since each remembers its intervals."""
        from experiments.series import series_of  # that and the report build on this module

        return series_of(self.cells)

    def __repr__(self) -> str:
        from experiments.reporting.sections import terminal_text

        return self.preview or terminal_text(self)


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
    return tuple(info[key] for key in IDENTITY)


def describe(info: dict[str, Any], seed: bool = True) -> str:
    """A cell in words, without the parts that have their default."""
    parts = [info["model"], info["task"], *qualifiers(info), shots_text(info["shots"])]
    return ", ".join(parts + [f"seed {info['seed']}"] * seed)


def qualifiers(info: dict[str, Any], *omitted: str) -> list[str]:
    usual = {"format": "default", "attention": "causal", "variant": ""}
    words = {"format": "format {}", "attention": "{} attention", "variant": "{}"}
    unusual = (key for key, value in usual.items() if info[key] != value and key not in omitted)
    return [words[key].format(info[key]) for key in unusual]


def shots_text(count: int) -> str:
    return f"{count} shot{'s' * (count != 1)}"


def differing_settings(first: dict[str, Any], second: dict[str, Any]) -> str:
    keys = (*SETTINGS, "data_digest", "demo_indices")
    names = [key.removesuffix("_digest") for key in keys if first[key] != second[key]]
    return ", ".join(names) or "items"


def combine(old: CellResult, new: CellResult) -> CellResult:
    """One cell with the methods of both; where both have a method, that of `new`."""
    replaced = new.info["consumes"]

    def union(first: dict[str, Any], second: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
        kept = {
            key: {name: value for name, value in first[key].items() if name not in replaced}
            for key in keys
            if key in first
        }
        return second | {key: values | second.get(key, {}) for key, values in kept.items()}

    info = union(old.info, new.info, _BY_METHOD)
    for key in _BY_METHOD:
        order = [*old.info["consumes"], *replaced]
        info[key] = {name: info[key][name] for name in order if name in info[key]}
    info["notes"] = list(dict.fromkeys(old.info["notes"] + new.info["notes"]))
    info["score_seconds"] = old.info["score_seconds"] + new.info["score_seconds"]
    pairs = zip(old.stream(), new.stream(), strict=True)
    return CellResult.of(info, (union(*pair, _RECORD_BY_METHOD) for pair in pairs))


def read_cell(folder: Path, path: Path) -> CellResult | None:
    """The cell whose entry is at `path`, or None if either of its files is damaged."""
    info = read_versioned(path)
    if info is None or info.pop("checksum", None) != digest(info):
        return None
    try:
        with (folder / info["records"]).open("rb") as file:
            cell = CellResult(info, _pack(file))
    except FileNotFoundError:
        return None
    return cell if info["records"].endswith(f"-{records_digest(cell)}.jsonl") else None


def records_digest(cell: CellResult) -> str:
    content = hashlib.sha256()
    for line in cell.lines():
        content.update(line.rstrip())  # git may have changed the line ends
    return content.hexdigest()[:12]


def _pack(lines: Iterable[bytes]) -> bytes:
    packer = zlib.compressobj(1, wbits=31)
    return b"".join([*filter(None, map(packer.compress, lines)), packer.flush()])


def load(*folders: str | os.PathLike[str]) -> Results:
    """Reads run folders as one. Cells that share a name must agree on settings and predictions."""
    found: dict[tuple[Any, ...], list[tuple[Path, CellResult]]] = {}
    studies: dict[str, dict[str, Any]] = {}
    for folder in dict.fromkeys(map(as_path, folders)):
        cells = []
        for path in folder.glob("cells/*.json"):
            if (cell := read_cell(folder, path)) is None:
                raise RunError(
                    f"{path} or its records are damaged. Repeat the run to restore them."
                )
            cells.append(cell)
        if not cells:
            raise RunError(f"{folder} holds no finished cell. Give the --out folder of a run.")
        for cell in sorted(cells, key=lambda cell: cell.info["position"]):
            found.setdefault(identity(cell.info), []).append((folder, cell))
        for name, facts in read_studies(folder).items():
            studies[name] = studies.get(name, {}) | facts
    return Results([functools.reduce(_merge, copies)[1] for copies in found.values()], studies)


def read_studies(folder: Path) -> dict[str, dict[str, Any]]:
    paths = sorted(folder.glob("studies/*.json"))
    return {path.stem: (read_versioned(path) or {}).get("facts", {}) for path in paths}


def _merge(
    first: tuple[Path, CellResult], second: tuple[Path, CellResult]
) -> tuple[Path, CellResult]:
    (place, old), (other_place, new) = first, second
    conflict = f"{place} and {other_place} conflict on {describe(old.info)}"
    remedy = "Report them separately, or repeat one run with the other's settings."
    if old.info["fingerprint"] != new.info["fingerprint"]:
        raise RunError(
            f"{conflict}: they differ in {differing_settings(old.info, new.info)}. {remedy}"
        )
    for method in old.info["metrics"].keys() & new.info["metrics"].keys():
        pairs = zip(old.stream(), new.stream(), strict=True)
        if any(a["predictions"].get(method) != b["predictions"].get(method) for a, b in pairs):
            raise RunError(f"{conflict}: their predictions for {method} differ. {remedy}")
    return place, combine(old, new)
