"""Runs a user's JAX function on its parameters where they lie, and compiles it only once."""

import functools
import hashlib
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from gpt.devices import hosts
from gpt.devices.digests import as_jax_arrays, mesh_of
from gpt.devices.shapes import bucket
from gpt.errors import ModelError
from gpt.text.user_code import located

_WIDTHS = (32, 64, 128, 192, 256, 320, 384, 512, 640, 768, 1024)
_TILE = 128  # attention kernels on accelerators need multiples of this

Inputs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Tokens, positions and masks."""


class _Compiled(NamedTuple):
    """What later calls with other parameters reuse. It holds no function and no parameters."""

    programs: dict[tuple[int, ...], jax.stages.Compiled]
    """By the shape of their tokens."""
    trusted: set[tuple[int, int]]
    """The shapes that need no further check."""


def padding(batch: int, width: int) -> Inputs:
    """Returns rows without text. Each token sees itself, so that no softmax is empty."""
    tokens, positions = np.zeros((2, batch, width), np.int32)
    return tokens, positions, np.tile(np.eye(width, dtype=bool), (batch, 1, 1))


class ModelFunction:
    """`apply(params, tokens)`, or `apply(params, tokens, positions, mask)`, which gives logits.

    Attributes:
        arrays: The arrays of `params`, as they were when this was made.
        digest: A hash of the program that JAX traces, with all that the function closes over.
        seconds: The time spent computing, without compilation.
    """

    def __init__(
        self, apply: Callable[..., Any], params: Any, window: int, takes_mask: bool
    ) -> None:
        self.apply, self.window, self.takes_mask, self.seconds = apply, window, takes_mask, 0.0
        self._leaves, self._structure = jax.tree.flatten(as_jax_arrays(params))
        self.arrays = [leaf for leaf in self._leaves if isinstance(leaf, jax.Array)]
        # Arrays that are tied to no device run on the mesh around the call, as under `jax.jit`.
        ambient = jax.sharding.get_mesh()
        is_free = not (ambient.empty or any(array.committed for array in self.arrays))
        self._mesh = mesh_of(self.arrays) or (ambient if is_free else None)
        alone = [*(self.arrays[0].devices() if self.arrays else jax.local_devices())][:1]
        self.devices = np.ravel(self._mesh.devices if self._mesh else np.array(alone))
        self._text_digest, self.vocab_size, calls_host = self._traced()
        # What a Python callback does cannot be seen, so a function with one is always a new one.
        self.digest = hosts.from_first(os.urandom(16)).hex() if calls_host else self._text_digest
        self.compiled = _compiled(self.digest, self._mesh or self.devices[0])

    def width_for(self, tokens: int) -> int:
        """The length to which rows are padded, so that few programs are compiled."""
        is_cpu = self.devices[0].platform == "cpu"
        return min(bucket(tokens, [n for n in _WIDTHS if is_cpu or n % _TILE == 0]), self.window)

    def logits(self, tokens: np.ndarray, positions: np.ndarray, mask: np.ndarray) -> jax.Array:
        """Returns logits [b, t, v] on the devices. b must be a multiple of their number."""
        programs = self.compiled.programs
        if tokens.shape not in programs:
            if self._traced()[0] != self._text_digest:
                raise ModelError(
                    f"{self.where()} has changed since from_function was called, through a "
                    "variable that it reads. Pass what changes in params."
                )
            programs[tokens.shape] = self._lowered(*tokens.shape).compile()
        inputs = (tokens, positions, mask) if self.takes_mask else (tokens,)
        started = time.perf_counter()
        logits = programs[tokens.shape](self.arrays, *map(self._placed, inputs))
        logits.block_until_ready()
        self.seconds += time.perf_counter() - started
        return logits

    def read(
        self, logits: jax.Array, places: np.ndarray, tokens: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns log-probabilities, and the likeliest tokens [b, k], after `places` [b, k].

        The log-probabilities are those of `tokens` [b, k], or else of all tokens [b, k, v].
        """
        with jax.set_mesh(self._mesh):
            logprobs, best = jax.device_get(_reader(self._mesh)(logits, places, tokens))
        if np.isnan(logprobs).any():
            raise ModelError(f"{self.where()} computed NaN. Check its parameters.")
        return logprobs, best

    def where(self, error: Exception | None = None) -> str:
        return located("function", self.apply, error)

    def _traced(self) -> tuple[str, int, bool]:
        """Returns the program's digest, the number of logits, and whether it calls Python."""
        # With a single row, functions that treat the rows of a batch differently would look alike.
        lowered = self._lowered(2 * len(self.devices), self.window)
        text = lowered.as_text()
        digest = hashlib.sha256(text.encode()).hexdigest()
        return digest, lowered.out_info.shape[-1], "_python_" in text and "_callback" in text

    def _lowered(self, batch: int, width: int) -> jax.stages.Lowered:
        def logits(arrays: list[jax.Array], *inputs: jax.Array) -> Any:
            traced = iter(arrays)
            leaves = [next(traced) if isinstance(x, jax.Array) else x for x in self._leaves]
            return self.apply(jax.tree.unflatten(self._structure, leaves), *inputs)

        ids = jax.ShapeDtypeStruct((batch, width), np.int32, sharding=self._input_sharding)
        inputs = [ids, ids, ids.update(shape=(batch, width, width), dtype=bool)]
        call = "params, tokens, positions, mask" if self.takes_mask else "params, tokens"
        rule = (
            f"apply({call}) must return logits [batch, T, V] for any batch, and T up to the window"
        )
        try:
            with jax.set_mesh(self._mesh):
                # Without `keep_unused`, the program would not show which parameters it reads.
                program = jax.jit(logits, keep_unused=True)
                lowered = program.lower(self.arrays, *inputs[: 3 if self.takes_mask else 1])
        except Exception as error:
            advice = (
                f"With takes_mask={self.takes_mask}, {rule}; here the tokens are {[batch, width]}"
            )
            raise ModelError(f"{self.where(error)}. {advice}.") from error
        out = lowered.out_info
        if getattr(out, "shape", ())[:-1] != (batch, width):
            found = jax.tree.map(lambda each: f"{each.dtype}{list(each.shape)}", out)
            raise ModelError(
                f"{self.where()} returned {found!s:.200} for tokens [{batch}, {width}], but {rule}."
            )
        return lowered

    @property
    def _input_sharding(self) -> jax.sharding.Sharding:
        """The compiler may split the batch over Auto axes. Explicit ones are the function's own."""
        if self._mesh is None:
            return jax.sharding.SingleDeviceSharding(self.devices[0])
        return jax.NamedSharding(self._mesh, jax.P(self._mesh.auto_axes))

    def _placed(self, array: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(array.shape, self._input_sharding, array.__getitem__)


@functools.lru_cache(8)
def _compiled(digest: str, devices: object) -> _Compiled:
    return _Compiled({}, set())


@functools.cache
def _reader(mesh: Mesh | None) -> Callable[..., tuple[jax.Array, jax.Array]]:
    if mesh is None:
        return jax.jit(_read)
    read = jax.sharding.auto_axes(_read, out_sharding=jax.P()) if mesh.explicit_axes else _read
    return jax.jit(read, out_shardings=jax.P())


def _read(
    logits: jax.Array, places: jax.Array, tokens: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    chosen = jnp.take_along_axis(logits, places[..., None], 1)
    logprobs = jax.nn.log_softmax(chosen.astype(jnp.float32))
    if tokens is not None:
        logprobs = jnp.take_along_axis(logprobs, tokens[..., None], 2)[..., 0]
    return logprobs, chosen.argmax(-1)
