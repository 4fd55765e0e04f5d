"""Evaluates a mask function, `visible(query, key, layer, head)`, on the host with NumPy.

The function judges each pair of tokens on its own, as FlexAttention's `mask_mod` does. It can
therefore be asked about any block of a mask, and its answers for shared tokens can be reused.
A `MaskRule` also carries a layout's hooks to wherever its masks go.
"""

import contextlib
import functools
import hashlib
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpt.config import ModelConfig
from gpt.devices.virtual_devices import reserve_threads
from gpt.errors import ModelError
from gpt.text.roles import BEFORE_SHOTS, INPUT, ITEM, LABEL, OPENING, Span, TokenRoles, role_table
from gpt.text.user_code import located

if TYPE_CHECKING:
    from gpt.text.hooks import Hooks

MaskFunction = Callable[[TokenRoles, TokenRoles, np.ndarray, np.ndarray], ArrayLike]
PositionFunction = Callable[[TokenRoles], ArrayLike]

ENDLESS = np.iinfo(np.int32).max

_TILE = 128
_REMEMBERED_TILES = 4096
_SAMPLES = ((0, 40), (1, 9), (4, 12), (32, 25))
"""The number of shots and the length of each input, in the prompts that `behaviour` tries."""
_live_rules: "weakref.WeakValueDictionary[int, MaskRule]" = weakref.WeakValueDictionary()


class Survey(NamedTuple):
    """A digest of a sequence's masks, and the last token that each token sees in any of them."""

    digest: bytes
    last_seen: np.ndarray


@dataclass(frozen=True)
class Horizon:
    """A causal mask function that takes one integer for each token, so devices can apply it.

    A query sees those earlier keys whose `place` is at least its `earliest` one.
    """

    place: Callable[[TokenRoles], np.ndarray]
    earliest: Callable[[TokenRoles], np.ndarray]

    def __call__(self, query: TokenRoles, key: TokenRoles, *_: np.ndarray) -> np.ndarray:
        return (key.index <= query.index) & (self.place(key) >= self.earliest(query))

    def integers(self, queries: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the queries' earliest places and the keys' places, from their role tables."""
        earliest = np.where(
            queries[:, 2] & OPENING, -ENDLESS, self.earliest(TokenRoles.of(queries))
        )
        return earliest, self.place(TokenRoles.of(keys))


@dataclass(frozen=True)
class MaskRule:
    """A mask function, by default the causal one, for a model with this many layers and heads.

    An instance remembers the function's answers, so each run makes a new one.
    """

    function: MaskFunction | None = field(hash=False)
    layers: int
    heads: int
    places: int
    """How many positions the model has."""
    position: PositionFunction | None = field(default=None, hash=False)
    hooks: "Hooks | None" = field(default=None, compare=False)
    hooks_digest: str = ""

    @classmethod
    def of(
        cls,
        function: MaskFunction | None,
        config: ModelConfig,
        position: PositionFunction | None = None,
        **hooks: Callable[..., Any],
    ) -> "MaskRule":
        """Checks the functions, and traces the JAX `hooks` as they are now."""
        rule = cls(function, config.num_layers, config.num_heads, config.position_count, position)
        rule.check()
        if not hooks:
            return rule
        from gpt.text.hooks import traced_hooks  # loads JAX

        reserve_threads()
        roles = _sample_roles(2, 3)
        visible = np.tri(len(roles), dtype=bool)
        with contextlib.suppress(ModelError):  # it may be written for another number of shots
            visible = rule(roles, roles).all((0, 1))
        traced = traced_hooks(hooks, config, roles, visible)
        digest = repr({kind: getattr(traced, kind).digest for kind in hooks})
        return replace(rule, hooks=traced, hooks_digest=digest)

    def __call__(
        self, queries: np.ndarray, keys: np.ndarray, layers: Sequence[int] | None = None
    ) -> Any:
        """Returns the masks [layers, heads, t, s] between two role tables, in some layers or all.

        The axis of layers or of heads has size 1 if the function ignores it.
        """
        query, key = _broadcast(queries, keys)
        if self.function is None:
            return key.index <= query.index
        is_future = key.is_answer & (key.index > query.index)
        is_forced = query.index == key.index
        is_forced[..., np.flatnonzero(queries[:, 2] & OPENING), :] |= keys[:, 2] & OPENING != 0
        return self._ask(query, key, layers or range(self.layers)) & ~is_future | is_forced

    @property
    def needs_host(self) -> bool:
        """Whether its masks must be made with NumPy, and sent to the devices whole."""
        return not isinstance(self.function, Horizon | None)

    def varies_by_layer(self, queries: np.ndarray, keys: np.ndarray) -> bool:
        return bool(self.function) and len(self(queries, keys, [0, self.layers - 1])) > 1

    def survey(self, roles: np.ndarray) -> Survey:
        """Works in tiles, which bounds the memory, and evaluates those of shared shots once."""
        tiles = [roles[start : start + _TILE].tobytes() for start in range(0, len(roles), _TILE)]
        grid = [[self._survey_tile(queries, keys) for keys in tiles] for queries in tiles]
        digest = hashlib.sha256(b"".join(tile.digest for row in grid for tile in row)).digest()
        last_seen = [np.max([tile.last_seen for tile in row], axis=0) for row in grid]
        return Survey(digest, np.concatenate(last_seen))

    def digest(self, roles: np.ndarray) -> bytes:
        """Covers all that the rule does to a sequence."""
        facts = self.survey(roles).digest if self.function else b""
        if self.hooks:
            facts += self.hooks_digest.encode() + roles.tobytes()
        return facts + self.positions(roles).tobytes() if self.position else facts

    def positions(self, roles: np.ndarray) -> np.ndarray:
        """Returns what the position hook gives for a whole sequence."""
        assert self.position is not None
        try:
            found = np.asarray(self.position(TokenRoles.of(roles)))
        except Exception as error:
            where = located("position hook", self.position, error)
            raise ModelError(f"{where}. It is called as f(token) with arrays.") from None
        if found.dtype.kind not in "iu" or found.shape not in ((), (len(roles),)):
            raise ModelError(
                f"{located('position hook', self.position)} returned {found.dtype} of shape "
                f"{found.shape}. Return an integer for each token, in the shape of token.index."
            )
        return np.broadcast_to(found, len(roles)).astype(np.int64)

    def check_positions(self, positions: np.ndarray) -> None:
        if self.position and len(wrong := positions[(positions < 0) | (positions >= self.places)]):
            raise ModelError(
                f"{located('position hook', self.position)} gives the position {wrong[0]}, but the "
                f"model has only 0 to {self.places - 1}. Clip the positions, or shorten the prompt."
            )

    @functools.cached_property
    def behaviour(self) -> str:
        """The `digest` of some sample prompts, which tells versions of a function apart."""
        digest = hashlib.sha256()
        for sample in _SAMPLES:
            with contextlib.suppress(ModelError):  # it may be written for another number of shots
                digest.update(self.digest(_sample_roles(*sample)))
        return digest.hexdigest()[:24]

    def check(self) -> None:
        """Refuses a function that misreads its arguments, or does not judge each pair alone."""
        roles, part = _sample_roles(4, 3), slice(3, 15)
        if self.position:
            self._check_position_hook(self.position, roles)
        if self.function is None:
            return
        try:
            answer = self._ask(*_broadcast(roles, roles), range(self.layers))
            whole = self(roles, roles)[..., part, part]
            alone = [self(roles[part], roles[part], [layer]) for layer in range(self.layers)]
        except ModelError:
            return  # if it fails on a real prompt too, that is reported
        if answer.shape[2:] == (1, 1):
            raise ModelError(
                f"{self._where()} uses neither the query nor the key. Its arguments are "
                "(query, key, layer, head), in that order."
            )
        if (whole != np.concatenate(np.broadcast_arrays(*alone))).any():
            raise ModelError(
                f"{self._where()} must judge each pair of tokens, in each layer, on its own. It "
                "cannot use .max(), .size or random draws. Use is_item to find the item's tokens, "
                f"and numbers for the layers, of which this model has {self.layers}."
            )

    def _check_position_hook(self, hook: PositionFunction, roles: np.ndarray) -> None:
        """An answer's tokens are chosen one by one, so no position may depend on later ones."""
        try:
            whole, *shorter = (self.positions(roles[:end]) for end in (None, -1, -4))
        except ModelError:
            return  # if it fails on a real prompt too, that is reported
        if any((part != whole[: len(part)]).any() for part in shorter):
            raise ModelError(
                f"{located('position hook', hook)} depends on the answer's length, or on "
                "random draws. To count the context's tokens, use (~token.is_answer).sum()."
            )

    def _ask(self, query: TokenRoles, key: TokenRoles, layers: Sequence[int]) -> np.ndarray:
        assert self.function is not None
        layer = np.array(layers)[:, None, None, None]
        head = np.arange(self.heads)[None, :, None, None]
        try:
            result = self.function(query, key, layer, head)
            mask = np.asarray(result)
        except Exception as error:
            advice = ", so use &, | and ~, not if, and, or, not" * ("truth value" in str(error))
            raise ModelError(
                f"{self._where(error)}. It is called as f(query, key, layer, head) with "
                f"arrays{advice}."
            ) from None
        if mask.dtype != bool:
            kind = mask.dtype if hasattr(result, "dtype") else type(result).__name__
            raise ModelError(
                f"{self._where()} returned {kind}. Return true where a key is visible."
            )
        full = (len(layer), self.heads, query.index.size, key.index.size)
        fits = all(size in (1, most) for size, most in zip(mask.shape, full, strict=False))
        if mask.ndim not in (0, len(full)) or not fits:
            raise ModelError(
                f"{self._where()} returned shape {mask.shape}, but its arguments broadcast to "
                f"[layers, heads, queries, keys] = {full}. Combine them without reshaping."
            )
        return mask

    @functools.cached_property
    def _survey_tile(self) -> Callable[[bytes, bytes], Survey]:
        @functools.lru_cache(_REMEMBERED_TILES)
        def survey(*tables: bytes) -> Survey:
            queries, keys = (np.frombuffer(table, np.int32).reshape(-1, 3) for table in tables)
            mask = self(queries, keys)
            digest = hashlib.sha256(repr(mask.shape).encode() + np.packbits(mask).tobytes())
            return Survey(digest.digest(), np.where(mask.any((0, 1)), keys[:, 0], 0).max(1))

        return survey

    def _where(self, error: Exception | None = None) -> str:
        assert self.function is not None
        return located("mask function", self.function, error)

    def __reduce__(self) -> tuple[Any, ...]:
        """Functions cannot all be pickled, so requests that wait on disk only refer to the rule."""
        _live_rules[id(self)] = self
        return _live_rule, (id(self),)


def _broadcast(queries: np.ndarray, keys: np.ndarray) -> tuple[TokenRoles, TokenRoles]:
    return TokenRoles.of(queries[None, None, :, None]), TokenRoles.of(keys[None, None, None])


def _live_rule(key: int) -> MaskRule:
    return _live_rules[key]


def _sample_roles(shots: int, length: int) -> np.ndarray:
    spans = [Span(3, BEFORE_SHOTS)]
    for shot in range(shots):
        spans += [Span(1, shot), Span(length, shot, INPUT), Span(2, shot), Span(2, shot, LABEL)]
        spans += [Span(1, shot)]
    item = Span(1, shots, ITEM), Span(length, shots, ITEM | INPUT), Span(2, shots, ITEM)
    return role_table((*spans, *item), answer_tokens=4)
