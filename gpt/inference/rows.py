"""A row of tokens, and the arrays that one forward pass takes for a row on each data shard.

A built-in mask is five integers for each token, from which the devices make it. Only a user's mask
function is evaluated on the host, and sent as bits.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from einops import reduce

from gpt.devices.shapes import Shapes, bucket
from gpt.text.masks import Horizon, MaskRule
from gpt.text.roles import PADDING


@dataclass(frozen=True)
class Row:
    """One step's t tokens. Its s keys are the cached tokens that it may see, and then its own."""

    tokens: np.ndarray
    ranks: np.ndarray
    """Numbers the tokens so that those which have any one key in their reach are consecutive."""
    viewers: np.ndarray
    """For each key, the first of those ranks and the one after the last [s, 2]."""
    positions: np.ndarray
    """The keys' positions [s, 2]."""
    roles: np.ndarray
    """The keys' role table, by which `rule` may hide some of them."""
    rule: MaskRule | None

    @staticmethod
    def empty() -> "Row":
        nothing, pairs = np.zeros(0, np.int32), np.zeros((0, 2), np.int32)
        return Row(nothing, nothing, pairs, pairs, nothing, None)

    @property
    def cached(self) -> int:
        return len(self.viewers) - len(self.tokens)


class Reach(NamedTuple):
    """The masks of all layers, as integers."""

    queries: Any
    """[b, t, 2]: each token's rank, and the earliest place that it sees under a `Horizon`."""
    keys: Any
    """[b, s, 3]: each key's `Row.viewers`, and its place."""

    def visible(self) -> Any:
        """Returns the masks [b, 1, t, s], with NumPy or with JAX."""
        rank, earliest = (self.queries[:, None, :, None, column] for column in range(2))
        first, end, place = (self.keys[:, None, None, :, column] for column in range(3))
        return (first <= rank) & (rank < end) & (place >= earliest)


class Masks(NamedTuple):
    """The layers' different masks, with eight keys in a byte, and which of them each layer has."""

    bits: Any
    """[b, masks, a or 1, t, s / 8]"""
    of_layer: Any
    """[1, layers or 1]"""

    @classmethod
    def of(cls, by_layer: Iterable[np.ndarray]) -> "Masks":
        """Packs masks [b, a or 1, t, s], one for each layer or one for all, as they are made."""
        found: dict[bytes, int] = {}
        distinct, numbers = list[np.ndarray](), []
        for mask in by_layer:
            bits = np.packbits(mask, axis=-1)
            numbers.append(found.setdefault(hashlib.sha256(bits.data).digest(), len(distinct)))
            if len(found) > len(distinct):
                distinct.append(bits)
        distinct += distinct[:1] * (bucket(len(distinct), [1]) - len(distinct))
        return cls(np.stack(np.broadcast_arrays(*distinct), axis=1), np.array([numbers], np.int32))


class Step(NamedTuple):
    """The inputs of one forward pass, as `Decoder.hidden_states` describes them."""

    tokens: Any
    positions: Any
    masks: Reach | Masks
    hooks: Any = None
    tiles: Any = None


def pad_rows(
    rows: Sequence[Row], data_shards: int, width: int, slots: int, shapes: Shapes | None = None
) -> Step:
    """Pads one row per data shard to `width` tokens, which attend to `slots` of the cache."""
    tokens = np.zeros((data_shards, width), np.int32)
    positions = np.zeros((data_shards, slots + width, 2), np.int32)
    roles = np.full((data_shards, slots + width, 3), PADDING, np.int32)
    reach = Reach(np.full((data_shards, width, 2), PADDING, np.int32), np.zeros_like(roles))
    for shard, row in enumerate(rows):
        own, keys = slice(len(row.tokens)), _columns(row, slots)
        tokens[shard, own], positions[shard, keys] = row.tokens, row.positions
        reach.queries[shard, own, 0], reach.keys[shard, keys, :2] = row.ranks, row.viewers
        if row.rule:
            roles[shard, keys] = row.roles
        if row.rule and isinstance(horizon := row.rule.function, Horizon):
            integers = horizon.integers(row.roles[row.cached :], row.roles)
            reach.queries[shard, own, 1], reach.keys[shard, keys, 2] = integers
    rules = [row.rule for row in rows if row.rule]
    hooks = next((rule.hooks._replace(roles=roles) for rule in rules if rule.hooks), None)
    needs_host = any(rule.needs_host for rule in rules)
    masks = _users_masks(rows, reach.visible(), slots) if needs_host else reach
    return Step(tokens, positions, masks, hooks, shapes and _tiles(reach, shapes))


def _tiles(reach: Reach, shapes: Shapes) -> np.ndarray | None:
    """Lists the keys [b, j, w] in reach of each tile of queries, if that is faster.

    That takes a row of four tiles, each of which leaves out two tiles' worth of not too many keys.
    """
    if not shapes.tile or reach.queries.shape[1] % (4 * shapes.tile):
        return None
    seen = reduce(reach.visible(), "b 1 (j t) s -> b j s", "any", t=shapes.tile)
    room = bucket(seen.sum(-1).max() - shapes.tile, shapes.slots) + shapes.tile
    if room > min(seen.shape[-1] - 2 * shapes.tile, shapes.slots[-1]):
        return None
    return np.argsort(~seen, kind="stable")[..., :room].astype(np.int32)


def _users_masks(rows: Sequence[Row], in_reach: np.ndarray, slots: int) -> Masks:
    ruled = [(shard, row.rule, row) for shard, row in enumerate(rows) if row.rule]

    def masks(layer: int) -> np.ndarray:
        answers = [rule(row.roles[row.cached :], row.roles, [layer])[0] for _, rule, row in ruled]
        found = in_reach.repeat(max(map(len, answers)), axis=1)
        for (shard, _, row), answer in zip(ruled, answers, strict=True):
            own = found[shard, :, : len(row.tokens)]
            own[..., : row.cached] &= answer[..., : row.cached]
            own[..., slots : slots + len(row.tokens)] &= answer[..., row.cached :]
        return found

    varying = (r for _, r, row in ruled if r.varies_by_layer(row.roles[row.cached :], row.roles))
    return Masks.of(map(masks, range(max((rule.layers for rule in varying), default=1))))


def _columns(row: Row, slots: int) -> np.ndarray:
    """Where the row's keys lie once its cached ones are padded to `slots`."""
    return np.concatenate([np.arange(row.cached), slots + np.arange(len(row.tokens))])
