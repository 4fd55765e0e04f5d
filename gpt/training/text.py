"""Cuts the training text into rows of tokens, and fingerprints it to detect contamination."""

import hashlib
import io
import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from einops import rearrange

from gpt.errors import ModelError
from gpt.text.contexts import Tokens
from gpt.text.tokenizer import Tokenizer
from gpt.training.recipe import Recipe

FINGERPRINTS = "trained_on.npy"
_NGRAM = 6
LEAST_TOKENS_READ = 5_000_000
_MOST_FINGERPRINTS = 4_000_000
_SEEN_SHARE = 0.5
_log = logging.getLogger("tare")


@dataclass(frozen=True)
class Rows:
    """Token arrays [rows, length]. Which rows are held out does not depend on the seed."""

    training: np.ndarray
    held_out: np.ndarray

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.training.tobytes() + self.held_out.tobytes()).hexdigest()

    def check_fit(self, vocab_size: int) -> None:
        if (highest := max(self.training.max(), self.held_out.max())) >= vocab_size:
            raise ModelError(
                f"The text has token {highest}, but the config's vocab_size is {vocab_size}. Make "
                "that at least the size of the tokenizer."
            )

    def order(self, recipe: Recipe) -> np.ndarray:
        """Returns the training rows' indices [steps, batch], reshuffled for each epoch."""
        count, needed = len(self.training), recipe.steps * recipe.batch
        random = np.random.default_rng(recipe.seed)
        passes = [random.permutation(count) for _ in range(math.ceil(needed / count))]
        return rearrange(np.concatenate(passes)[:needed], "(s b) -> s b", b=recipe.batch)


def cut_rows(
    sources: Mapping[str, Iterable[str]],
    tokenizer: Tokenizer,
    end_token: int | None,
    recipe: Recipe,
) -> Rows:
    """Reads equal numbers of tokens from each source, until all end or there are enough."""
    needed = (recipe.steps * recipe.batch + recipe.held_out) * recipe.length
    end = () if end_token is None else (end_token,)
    unread = {name: filter(None, texts) for name, texts in sources.items()}
    documents, taken = [np.zeros(0, np.int32)], dict.fromkeys(sources, 0)
    while unread and sum(taken.values()) < max(needed, LEAST_TOKENS_READ):
        name = min(unread, key=taken.__getitem__)
        if (text := next(unread[name], None)) is None:
            del unread[name]
        else:
            documents.append(np.array(tokenizer.encode(text) + end, np.int32))
            taken[name] += len(documents[-1])
    for name, count in taken.items():
        _log.info("%s: %s %d tokens.", name, "the first" if name in unread else "all", count)
    size = sum(taken.values())
    count = size // recipe.length
    if count < recipe.held_out + recipe.batch:
        raise ModelError(
            f"The text has {size} tokens, which make {count} rows of {recipe.length}; --held-out "
            f"and --batch need {recipe.held_out + recipe.batch}. Give more text, or lower them."
        )
    rows = rearrange(np.concatenate(documents)[: count * recipe.length], "(r t) -> r t", r=count)
    rows = rows[np.random.default_rng(0).permutation(count)]
    return Rows(rows[recipe.held_out :], rows[: recipe.held_out])


def fingerprints(rows: np.ndarray, parent: Path) -> bytes:
    """Hashes the 6-grams of `rows`, and adds the `parent` model's hashes.

    If there are too many, it keeps the smallest, which are a uniform sample of the 6-grams.
    """
    hashes = np.union1d(_hashes(rows), _stored(parent))[:_MOST_FINGERPRINTS]
    file = io.BytesIO()
    np.save(file, hashes)
    return file.getvalue()


def seen_in_training(folder: Path, texts: Iterable[Tokens], least_tokens: int = 64) -> list[bool]:
    """For each text, whether the model was trained on half of it or on a long stretch of it."""
    known = _stored(folder)
    ceiling = known[-1] if len(known) == _MOST_FINGERPRINTS else np.iinfo(np.uint64).max
    seen = []
    for tokens in texts:
        hashes = _hashes(np.array([tokens], np.int32))
        kept = hashes[hashes <= ceiling]
        hits = int((known.take(np.searchsorted(known, kept), mode="clip") == kept).sum())
        seen.append(hits > min(_SEEN_SHARE * len(kept), least_tokens))
    return seen


def _stored(folder: Path) -> np.ndarray:
    path = folder / FINGERPRINTS
    return np.load(io.BytesIO(path.read_bytes())) if path.exists() else np.zeros(0, np.uint64)


def _hashes(rows: np.ndarray) -> np.ndarray:
    count = max(rows.shape[1] - _NGRAM + 1, 0)
    hashes = np.zeros((len(rows), count), np.uint64)
    for offset in range(_NGRAM):
        hashes += rows[:, offset : offset + count].astype(np.uint64) + np.uint64(1)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return np.unique(hashes)
