"""GLM-130B as released: one PyTorch file for each model-parallel rank, in float16, INT8 or INT4.

There is no config file, so the sizes come from the tensors' shapes.
"""

import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from einops import rearrange

from gpt.checkpoints.checkpoint import Contents, Lazy, Weights
from gpt.checkpoints.converters.source import Outline, SourceModel
from gpt.checkpoints.converters.tensors import Tensors, then, weight_files
from gpt.checkpoints.converters.vocabulary import check_room, files_of, find_tokenizer
from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.tokenizer import JsonTokenizer, PieceTokenizer, Tokenizer

_RANK_FILES = "mp_rank_*_model_states.pt"
_FUSED = "attention.query_key_value"
_FREQUENCIES = (
    "layers.0.attention.rotary_emb.inv_freq",
    "mixins.rotary-embedding.rotary_emb.inv_freq",
)
RELEASED = ModelConfig(
    family="glm-130b",
    vocab_size=150528,
    hidden_size=12288,
    num_layers=70,
    num_heads=96,
    mlp_size=32768,
    window=2048,
    activation="gelu_erf",
    gated_mlp=True,
    deep_norm=True,
    positions="rotary-fp16",
    trained_attention="infill",
    also_trained_for=("gmask", "causal"),
    unidirectional=True,
)
_IMAGE_TOKENS, _TEXT_TOKENS, _END_PIECE = 20_000, 130_000, 2
_AFTER_TEXT = {"mask_token": 0, "gmask_token": 1, "sop_token": 4, "eop_token": 5}
_log = logging.getLogger("tare")


def is_checkpoint(folder: Path) -> bool:
    """Whether `folder` is GLM-130B's. Hub models saved by DeepSpeed have rank files too."""
    if (folder / "config.json").exists() and weight_files(folder)[0].exists():
        return False
    has_ranks = any(folder.glob(_RANK_FILES)) or any(folder.glob(f"*/{_RANK_FILES}"))
    return has_ranks or ((folder / "latest").is_file() and not (folder / "config.json").exists())


def rank_files(folder: Path) -> list[Path]:
    """Lists the ranks' files in the folder that `latest` names, or else in `folder` itself."""
    if (folder / "latest").is_file():
        folder /= (folder / "latest").read_text(encoding="utf-8-sig", errors="replace").strip()
    matches = (re.fullmatch(r"mp_rank_(\d+)_\w+\.pt", p.name) for p in folder.glob(_RANK_FILES))
    last = max((int(match[1]) for match in matches if match), default=0)
    return [_rank_file(folder, rank) for rank in range(last + 1)]


def read_config(source: SourceModel) -> ModelConfig:
    return read(source).config


def outline(source: SourceModel) -> Outline:
    contents = read(source)
    return contents.config, contents.files


def read(source: SourceModel) -> Contents:
    files = rank_files(source.folder)
    ranks = [Tensors([path], prefix="transformer.") for path in files]
    tokenizer = find_tokenizer(source)
    config = _config(ranks, files, tokenizer, source)
    rows, width = config.vocab_size // len(ranks), config.hidden_size
    embedding = [rank.take("word_embeddings.weight", rows, width) for rank in ranks]
    shared = {
        "token_embedding": _joined(embedding, axis=0),
        "final_norm": ranks[0].norm("final_layernorm", width),
    }
    names = (f"layers.{number}" for number in range(config.num_layers))
    layers = [_LayerMerger(ranks, name, config).weights() for name in names]
    ranks[0].check_all_taken(ignored=r".*rotary_emb\.inv_freq")
    return Contents(config, shared, layers, files_of(tokenizer))


def _rank_file(folder: Path, rank: int) -> Path:
    return folder / _RANK_FILES.replace("*", f"{rank:02d}")


def _config(
    ranks: Sequence[Tensors],
    files: Sequence[Path],
    tokenizer: Tokenizer | None,
    source: SourceModel,
) -> ModelConfig:
    first, count = ranks[0], len(ranks)
    rows, width = first.shape("word_embeddings.weight", 2)
    outputs, columns = first.shape(f"layers.0.{_FUSED}.weight", 2)
    if (expected := 3 * width // outputs) != count:
        wrong = _rank_file(files[0].parent, min(count, expected))
        raise ModelError(
            f"The shapes in {files[0]} are those of {expected} ranks, so {wrong} is "
            + ("missing. Download or copy it." if count < expected else "not of this model.")
        )
    bits: Literal[8, 4] | None = None
    if f"layers.0.{_FUSED}.weight_scale" in first:
        bits = 8 if columns == width else 4
    layers = next(n for n in itertools.count() if f"layers.{n}.{_FUSED}.weight" not in first)
    return dataclasses.replace(
        RELEASED,
        vocab_size=rows * count,
        hidden_size=width,
        num_layers=layers,
        num_heads=_heads(first, width, count, source),
        mlp_size=first.shape("layers.0.mlp.dense_h_to_4h.weight", 2)[0] * count // 2,
        weight_bits=bits,
        scale_groups=count if bits else 1,
        **_special_tokens(tokenizer, rows * count, source),
    )


def _heads(first: Tensors, width: int, ranks: int, source: SourceModel) -> int:
    """Finds the number of heads. If the rotary frequencies were saved, there are h/2 of them."""
    shown = [width // (2 * first.shape(name, 1)[0]) for name in _FREQUENCIES if name in first]
    released = RELEASED.num_heads if width == RELEASED.hidden_size else None
    heads = next((n for n in (source.num_heads, *shown, released) if n is not None), None)
    if heads is None:
        raise ModelError(
            f"{source.folder} does not record its number of heads. Convert it with --num-heads."
        )
    if shown and heads != shown[0]:
        raise ModelError(f"--num-heads is {heads}, but {source.folder} has {shown[0]} heads.")
    if isinstance(heads, int) and heads % ranks:
        raise ModelError(f"--num-heads must be a multiple of the {ranks} ranks, not {heads}.")
    return heads


def _special_tokens(
    tokenizer: Tokenizer | None, vocab_size: int, source: SourceModel
) -> dict[str, Any]:
    """Returns the special tokens' ids, which in icetk follow 20,000 image codes and the text ids.

    A model whose vocabulary is too small for the image codes has none of them.
    """
    if tokenizer is None and vocab_size != RELEASED.vocab_size:
        return {}
    pieces = _TEXT_TOKENS if tokenizer is None else tokenizer.size
    needed = pieces + max(_AFTER_TEXT.values()) + 1
    check_room(needed, vocab_size, source)
    if vocab_size == RELEASED.vocab_size and pieces != _TEXT_TOKENS:
        _log.warning(
            "GLM-130B's tokenizer has %d tokens, but this one has %d. Check --tokenizer.",
            *(_TEXT_TOKENS, pieces),
        )
    has_images = not isinstance(tokenizer, JsonTokenizer) and _IMAGE_TOKENS + needed <= vocab_size
    first = _IMAGE_TOKENS if has_images else 0
    end = first + _END_PIECE if tokenizer is None or isinstance(tokenizer, PieceTokenizer) else None
    after = {name: first + pieces + offset for name, offset in _AFTER_TEXT.items()}
    return {"first_text_token": first, "end_token": end, **after}


class _LayerMerger:
    """Merges one layer's tensors over the ranks."""

    def __init__(self, ranks: Sequence[Tensors], name: str, config: ModelConfig) -> None:
        self._ranks, self._name, self._config = ranks, name, config

    def weights(self) -> Weights:
        config, first, name = self._config, self._ranks[0], self._name
        width, inner, heads = config.hidden_size, config.mlp_size, config.num_heads
        query, key, value = self._column_parallel(_FUSED, width, 3, heads // len(self._ranks))
        up, gate = self._column_parallel("mlp.dense_h_to_4h", inner, 2, 1)
        output = self._row_parallel("attention.dense", width)
        down = self._row_parallel("mlp.dense_4h_to_h", inner)
        return {
            "attention_norm": first.norm(f"{name}.input_layernorm", width),
            "attention": {"query": query, "key": key, "value": value, "output": output},
            "mlp_norm": first.norm(f"{name}.post_attention_layernorm", width),
            "mlp": {"up": up, "gate": gate, "down": down},
        }

    def _column_parallel(self, part: str, outputs: int, fused: int, runs: int) -> list[Weights]:
        """Splits a tensor that fuses `fused` matrices, and joins each matrix over the ranks.

        A rank's rows form `runs` groups, such as heads, and each group has a slice of every matrix.
        """

        def part_of(index: int, array: np.ndarray) -> np.ndarray:
            by_layer = rearrange(array, "(r f o) ... -> f r o ...", r=runs, f=fused)
            return rearrange(by_layer[index], "r o ... -> (r o) ...")

        rows = fused * outputs // len(self._ranks)
        kinds = self._matrices(part, self._config.hidden_size, rows)
        kinds["bias"] = [rank.take(f"{self._name}.{part}.bias", rows) for rank in self._ranks]
        return [
            {
                kind: _joined([then(p, functools.partial(part_of, index)) for p in pieces], axis=0)
                for kind, pieces in kinds.items()
            }
            for index in range(fused)
        ]

    def _row_parallel(self, part: str, inputs: int) -> Weights:
        """Merges a row-parallel matrix. All ranks have the same bias, but their own scales."""
        width = self._config.hidden_size
        kinds = self._matrices(part, inputs // len(self._ranks), width)
        bias = self._ranks[0].take(f"{self._name}.{part}.bias", width)
        return {"bias": bias} | {kind: _joined(pieces, axis=1) for kind, pieces in kinds.items()}

    def _matrices(self, part: str, inputs: int, outputs: int) -> dict[str, list[Lazy]]:
        """Takes each rank's weight [outputs, inputs] and, if quantised, scale [outputs, 1]."""
        name, bits = f"{self._name}.{part}.weight", self._config.weight_bits
        shape = outputs, inputs // 2 if bits == 4 else inputs
        kinds = {"weight": [rank.take(name, *shape, quantised=bool(bits)) for rank in self._ranks]}
        if bits:
            scales = [rank.take(f"{name}_scale", outputs) for rank in self._ranks]
            kinds["scale"] = [then(scale, lambda s: rearrange(s, "o -> o 1")) for scale in scales]
        return kinds


def _joined(pieces: Sequence[Lazy], axis: int) -> Lazy:
    """Concatenates pieces of equal shape, holding only one in memory besides the result."""

    def join() -> np.ndarray:
        for number, piece in enumerate(read() for read in pieces):
            if number == 0:
                shape = list(piece.shape)
                shape[axis] *= len(pieces)
                whole = np.empty(shape, piece.dtype)
            np.split(whole, len(pieces), axis)[number][...] = piece
        return whole

    return join
