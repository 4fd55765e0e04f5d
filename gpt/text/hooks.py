"""Traces a user's JAX hooks, tries them on a sample prompt, and digests what they compute.

A traced hook is a program and a copy of the arrays that it captured. Nothing that is edited later
changes it, so its digest stands for its results, in the score store and among compiled programs.
The arrays are arguments, so hooks that differ only in them share those programs.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.roles import TokenRoles
from gpt.text.user_code import located

_SIGNATURES = {
    "scores": "(scores, query, key, layer, head)",
    "softmax": "(scores, visible)",
    "output": "(values, token, layer, head)",
}
_ADVICE: dict[type, str] = {
    jax.errors.TracerBoolConversionError: ", so use jnp.where, & and |, not if, and, or",
    jax.errors.TracerArrayConversionError: ", so use jax.numpy, and index only jnp arrays",
    jax.errors.TracerIntegerConversionError: ", so index jnp arrays, not lists",
}
_passed: set[tuple[object, ...]] = set()
"""The programs that have been tried on the sample."""


class Hooks(NamedTuple):
    """What changes attention. Each function is a pytree, and is called for one head at a time."""

    roles: Any = None
    """The role tables [b, s, 3] of the keys, of which the last t are also the queries."""
    scores: Any = None
    softmax: Any = None
    output: Any = None


@dataclass(frozen=True)
class _Program:
    kind: str
    digest: str
    function: Callable[..., Any] = field(compare=False)
    jaxpr: Any = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Hook:
    """A hook as it was when it was traced. It is called as the user's function is."""

    arrays: list[np.ndarray]
    program: _Program = field(metadata={"static": True})

    @property
    def digest(self) -> str:
        return _digest(self.program.digest, self.arrays)

    def __call__(self, *arguments: Any) -> jax.Array:
        """Maps the hook over the queries, so that no token's result depends on its neighbours."""
        program = self.program

        def evaluate(*units: Any) -> jax.Array:
            return jax.core.eval_jaxpr(program.jaxpr, self.arrays, *jax.tree.leaves(units))[0]

        if program.kind != "softmax":
            row = _mapped(evaluate, 1) if program.kind == "scores" else evaluate
        elif _apart(_traced, "softmax", program.function, 1).program == program:
            row = functools.partial(_call, "softmax", program.function)  # traced for each length
        else:
            raise _fault("softmax", program.function, "has changed while in use. Start again")
        return _mapped(row, 0)(*arguments)


def traced_hooks(
    functions: dict[str, Callable[..., Any]], config: ModelConfig, roles: np.ndarray, visible: Any
) -> Hooks:
    """Traces the functions, and tries them on a prompt with these roles and this mask [t, t]."""

    def checked(kind: str, function: Callable[..., Any]) -> Hook:
        sample = _sample(kind, roles, visible, config.head_size)
        in_bulk, hook = _jaxpr(kind, function, sample), _traced(kind, function, config.head_size)
        if (trial := (hook.program.digest, str(in_bulk), config, visible.tobytes())) not in _passed:
            _try(hook, sample, visible, config)
            _passed.add(trial)
        return hook

    return Hooks(**{kind: _apart(checked, kind, each) for kind, each in functions.items()})


def suspects(*of_layouts: Hooks | None) -> str:
    """Names any hooks, for an error about NaN that the sample did not bring out."""
    programs = [hook.program for hooks in of_layouts if hooks for hook in hooks[1:] if hook]
    places = "; ".join(located(f"{each.kind} hook", each.function) for each in programs)
    return places and f"A hook may have returned it, or given weight to a hidden key. See {places}."


def _traced(kind: str, function: Callable[..., Any], width: int) -> Hook:
    """Traces a hook for a single query, and for `scores` a single key."""
    keys = 8 if kind == "softmax" else 1
    unit = _sample(kind, np.zeros((1, 3), np.int32), np.ones((1, keys), bool), width)
    closed = _jaxpr(kind, function, unit)
    if re.search(r"\b(pure|io)_callback\b", str(closed)):
        raise _fault(kind, function, "calls back into Python, which hides its edits. Use only JAX")
    arrays = [np.array(array) for array in closed.consts]
    run = jax.jit(functools.partial(jax.core.eval_jaxpr, closed.jaxpr))
    text = run.trace(arrays, *jax.tree.leaves(unit)).lower(lowering_platforms=("cpu",)).as_text()
    if kind == "softmax":
        return Hook([], _Program(kind, _digest(text, arrays), function, None))
    return Hook(arrays, _Program(kind, _digest(text, []), function, closed.jaxpr))


def _try(hook: Hook, sample: tuple[Any, ...], visible: np.ndarray, config: ModelConfig) -> None:
    """Refuses a hook that gives NaN, attends to hidden keys, or depends on what lies beside it."""
    kind, function = hook.program.kind, hook.program.function
    if kind == "softmax":
        # The second call has a further hidden key after each key.
        padded = np.repeat(sample[0], 2, axis=1), np.kron(visible, [1, 0]).astype(bool)
        found, other = jax.jit(lambda: (hook(*sample), _call(kind, function, *padded)[:, ::2]))()
    else:
        # JAX would silently take the nearest entry of an array that was made for a smaller model.
        unit = _sample(kind, np.zeros((1, 3), np.int32), visible[:1, :1], config.head_size)[:-2]
        last = np.int32(config.num_layers - 1), np.int32(config.num_heads - 1)
        guarded = checkify.checkify(functools.partial(_call, kind, function), checkify.index_checks)
        if jax.jit(guarded)(*unit, *last)[0].get():
            sizes = f"{config.num_layers} layers and {config.num_heads} heads"
            raise _fault(kind, function, f"reads beyond an array's end. This model has {sizes}")
        found, other = jax.jit(lambda: _in_every_head(hook, sample, config))()
    found, other = np.asarray(found), np.asarray(other)
    if kind == "scores":  # minus infinity hides a key, and a hidden key's score does not count
        found, other = (np.where(visible, each.clip(-1e30), 0) for each in (found, other))
    if not np.isfinite(found).all() and not np.isfinite(other).all():
        raise _fault(kind, function, "returned NaN or infinity. Check its divisions and logarithms")
    if kind == "softmax" and found[~visible].any():
        raise _fault(kind, function, "gives weight to a hidden key. Make those weights 0")
    if not np.allclose(found, other, rtol=1e-3, atol=1e-4):
        raise _fault(
            kind,
            function,
            "depends on padding, or on the tokens or heads that are computed with it. It cannot "
            "use their number, their mean or maximum, or random draws",
        )


def _in_every_head(hook: Hook, sample: tuple[Any, ...], config: ModelConfig) -> tuple[Any, Any]:
    """Returns results [layers, heads, t, …] token by token, and by two ways that must agree."""
    in_bulk = functools.partial(_call, hook.program.kind, hook.program.function, *sample[:-2])
    grid = np.indices((config.num_layers, config.num_heads), np.int32)
    found = jax.vmap(jax.vmap(functools.partial(hook, *sample[:-2])))(*grid)
    # With another head for each token, a hook that counts the heads gives something else.
    rows, mixed = np.arange(len(sample[0])), found
    layers, heads = rows % config.num_layers, rows % config.num_heads
    with contextlib.suppress(ModelError):
        mixed = found.at[layers, heads, rows].set(in_bulk(layers[:, None], heads[:, None]))
    return found, jnp.stack([jax.vmap(jax.vmap(in_bulk))(*grid), mixed])


def _sample(kind: str, roles: np.ndarray, visible: np.ndarray, width: int) -> tuple[Any, ...]:
    """Arguments for one head."""
    random, zero = np.random.default_rng(0), np.int32(0)
    query, key = (TokenRoles.of(jnp.asarray(each)) for each in (roles[:, None], roles[None]))
    shape = (len(roles), width) if kind == "output" else visible.shape
    first = 2 * random.standard_normal(shape, np.float32)
    if kind == "softmax":
        highest = first.max(1, keepdims=True, where=visible, initial=first.min())
        return np.where(visible, first, highest), visible
    return (first, query, key, zero, zero) if kind == "scores" else (first, query, zero, zero)


def _jaxpr(kind: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return jax.make_jaxpr(functools.partial(_call, kind, function))(*arguments)


def _call(kind: str, function: Callable[..., Any], *arguments: Any) -> jax.Array:
    arguments = jax.tree.map(jnp.asarray, arguments)
    try:
        with jax.disable_jit():  # or a jitted helper would keep the constants of its first call
            result = jnp.asarray(function(*arguments), jnp.float32)
    except Exception as error:
        where = located(f"{kind} hook", function, error).partition("\n")[0].rstrip(".")
        raise ModelError(
            f"{where}. It is called as f{_SIGNATURES[kind]} with JAX arrays"
            f"{_ADVICE.get(type(error), '')}."
        ) from None
    if result.shape != arguments[0].shape:
        shapes = f"{result.shape}, not that of its first argument, {arguments[0].shape}"
        raise _fault(kind, function, f"returned the shape {shapes}. Keep the shape")
    return result


def _mapped(function: Callable[..., jax.Array], axis: int) -> Callable[..., jax.Array]:
    """Calls a function of matrices on each slice of size 1 along `axis`."""

    def mapped(*arguments: Any) -> jax.Array:
        leaves, structure = jax.tree.flatten(arguments)
        size = leaves[0].shape[axis]
        axes = [axis if each.ndim == 2 and each.shape[axis] == size else None for each in leaves]

        def on_slices(*slices: jax.Array) -> jax.Array:
            pairs = zip(slices, axes, strict=True)
            matrices = (each if at is None else jnp.expand_dims(each, at) for each, at in pairs)
            return function(*jax.tree.unflatten(structure, matrices)).squeeze(axis)

        return jax.vmap(on_slices, axes, axis)(*leaves)

    return mapped


def _apart(function: Callable[..., Hook], *arguments: Any) -> Hook:
    """A new thread is outside the caller's mesh and trace, which would enter the digest."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def _digest(text: str, arrays: list[np.ndarray]) -> str:
    return hashlib.sha256(b"".join([text.encode(), *map(np.ndarray.tobytes, arrays)])).hexdigest()


def _fault(kind: str, function: Callable[..., Any], what: str) -> ModelError:
    return ModelError(f"{located(f'{kind} hook', function)} {what}.")
