"""Traces a user's JAX hooks, tries them on a sample prompt, and digests what they compute.

A traced hook is a program and a copy of the arrays that it captured. Nothing that is edited later
changes it, so its digest stands for its results, in the score store and among compiled programs.
The arrays are arguments, so hooks that differ only in them share those programs.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import CellType, FunctionType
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
_UNUSABLE = {
    r"\b(pure|io)_callback\b": "calls back into Python, which hides its edits. Use only JAX",
    r"reduce_max\[axes=\(\)": "takes the maximum of one layer or head. Write out their number",
    r"lambda [^;]*:key<": "captures a random key. Call jax.random.key inside the hook",
}
"""Patterns in the text of a hook's jaxpr, and what is wrong with such a hook."""
_MANY_KEYS = 4096
"""A softmax is digested for a long row, in which every top k, for example, is another program."""
_trace_key = jax.make_user_context()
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
            row = functools.partial(_weights, program.function)  # traced for each length
        else:
            raise _fault("softmax", program.function, "has changed while in use. Start again")
        return _mapped(row, 0)(*arguments)


def traced_hooks(
    functions: dict[str, Callable[..., Any]], config: ModelConfig, roles: np.ndarray, visible: Any
) -> Hooks:
    """Traces the functions, and tries them on a prompt with these roles and this mask [t, t]."""

    def checked(kind: str, function: Callable[..., Any]) -> Hook:
        sample = _sample(kind, roles, visible, config.head_size)
        hook = _traced(kind, function, config.head_size)
        at_once = str(jax.make_jaxpr(_on_many_tokens(hook))(*sample))
        if (trial := (hook.program.digest, at_once, config, visible.tobytes())) not in _passed:
            _try(hook, sample, visible, config)
            _passed.add(trial)
        return hook

    return Hooks(**{kind: _apart(checked, kind, each) for kind, each in functions.items()})


def suspects(*of_layouts: Hooks | None) -> str:
    """Names any hooks, for an error about NaN that the sample did not bring out."""
    given = (getattr(hooks, kind) for hooks in of_layouts if hooks for kind in _SIGNATURES)
    programs = [hook.program for hook in given if hook]
    places = "; ".join(located(f"{each.kind} hook", each.function) for each in programs)
    return places and f"A hook may have returned it, or given weight to a hidden key. See {places}."


def _traced(kind: str, function: Callable[..., Any], width: int) -> Hook:
    """Traces a hook for a single query, and for `scores` a single key."""
    unit = _one_token(kind, width)
    closed = jax.make_jaxpr(functools.partial(_call, kind, function))(*unit)
    steps = re.sub(r" at 0x[0-9a-f]+", "", closed.pretty_print(use_color=False))
    for pattern, what in _UNUSABLE.items():
        if re.search(pattern, steps):
            raise _fault(kind, function, what)
    arrays = [np.array(array) for array in closed.consts]
    # The jaxpr's text abbreviates constants. The lowered text has them, but it lacks stop_gradient,
    # and drops unused arguments, so that `key.is_label` and `key.is_input` look alike in it.
    run = jax.jit(functools.partial(jax.core.eval_jaxpr, closed.jaxpr))
    lowered = run.trace(arrays, *jax.tree.leaves(unit)).lower(lowering_platforms=("cpu",))
    text = steps + lowered.as_text()
    if kind == "softmax":
        return Hook([], _Program(kind, _digest(text, arrays), function, None))
    return Hook(arrays, _Program(kind, _digest(text, []), function, closed.jaxpr))


def _try(hook: Hook, sample: tuple[Any, ...], visible: np.ndarray, config: ModelConfig) -> None:
    """Refuses a hook that gives NaN, attends to hidden keys, or depends on what lies beside it."""
    kind, function = hook.program.kind, hook.program.function
    if kind == "softmax":
        results = jax.jit(functools.partial(_with_and_without_padding, hook))(*sample)
    else:
        _check_indices(kind, function, config)
        results = jax.jit(lambda: _in_every_head(hook, sample, config))()
    found, other = map(np.asarray, results)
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
            "depends on padding, or on the other tokens or heads that are computed with it. It "
            "cannot use their number, their places in the array, their values, or random draws",
        )


def _check_indices(kind: str, function: Callable[..., Any], config: ModelConfig) -> None:
    """JAX would silently take the nearest entry of an array that was made for a smaller model."""
    guarded = checkify.checkify(functools.partial(_call, kind, function), checkify.index_checks)
    last = np.int32(config.num_layers - 1), np.int32(config.num_heads - 1)
    error, _ = jax.jit(guarded)(*_one_token(kind, config.head_size)[:-2], *last)
    if error.get():
        sizes = f"{config.num_layers} layers and {config.num_heads} heads"
        remedy = "Give the array an entry for each, or clip the index"
        raise _fault(kind, function, f"reads beyond an array. This model has {sizes}. {remedy}")


def _with_and_without_padding(hook: Hook, scores: jax.Array, visible: jax.Array) -> tuple[Any, Any]:
    """Returns a softmax's weights, and those that it gives with hidden keys around each key."""
    spaced = jnp.kron(visible, jnp.array([0, 1, 0])).astype(bool)
    filled = jnp.where(spaced, scores.repeat(3, axis=1), scores.max(1, keepdims=True))
    return hook(scores, visible), _on_many_tokens(hook)(filled, spaced)[:, 1::3]


def _in_every_head(hook: Hook, sample: tuple[Any, ...], config: ModelConfig) -> tuple[Any, Any]:
    """Returns results [layers, heads, t, …] token by token, and for all the tokens at once."""
    by_token, at_once = (functools.partial(f, *sample[:-2]) for f in (hook, _on_many_tokens(hook)))

    def with_columns(layer: jax.Array, head: jax.Array) -> jax.Array:
        """Shows up a hook that takes `head.size` for the number of heads."""
        column = len(sample[0]), 1
        try:
            return at_once(jnp.full(column, layer), jnp.full(column, head))
        except ModelError:  # it needs scalars, which is what it will get
            return at_once(layer, head)

    grid = np.indices((config.num_layers, config.num_heads), np.int32)
    return jax.vmap(jax.vmap(by_token))(*grid), jax.vmap(jax.vmap(with_columns))(*grid)


def _one_token(kind: str, width: int) -> tuple[Any, ...]:
    keys = _MANY_KEYS if kind == "softmax" else 1
    return _sample(kind, np.zeros((1, 3), np.int32), np.ones((1, keys), bool), width)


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


def _on_many_tokens(hook: Hook) -> Callable[..., jax.Array]:
    """The user's own function, which `Hook` calls for one query at a time."""
    kind, function = hook.program.kind, hook.program.function
    if kind == "softmax":
        return functools.partial(_weights, function)
    return functools.partial(_call, kind, function)


def _weights(function: Callable[..., Any], scores: jax.Array, visible: jax.Array) -> jax.Array:
    """Calls a softmax hook, with more hidden keys if it needs them, as `jax.lax.top_k` can."""
    keys = scores.shape[1]
    try:
        return _call("softmax", function, scores, visible)
    except ModelError:
        if keys >= _MANY_KEYS:
            raise
    more = (0, 0), (0, keys)
    return _weights(function, jnp.pad(scores, more, "maximum"), jnp.pad(visible, more))[:, :keys]


def _call(kind: str, function: Callable[..., Any], *arguments: Any) -> jax.Array:
    arguments = jax.tree.map(jnp.asarray, arguments)
    try:
        # JAX would otherwise reuse the first trace, and so the first constants, of a helper that is
        # jitted or is a branch of `lax.cond`.
        with jax.disable_jit(), _trace_key(object()):
            try:
                result = function(*arguments)
            except jax.errors.TracerArrayConversionError:
                result = _with_jax_arrays(function)(*arguments)
            result = jnp.asarray(result, jnp.float32)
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


def _with_jax_arrays(function: Any) -> Any:
    """Converts the NumPy arrays that a function reads, which a traced `head` cannot index."""

    def converted(each: Any) -> Any:
        return jnp.asarray(each) if isinstance(each, np.ndarray) else each

    if not isinstance(function, FunctionType):
        return function
    read = function.__globals__.keys() & function.__code__.co_names
    names = function.__globals__ | {name: converted(function.__globals__[name]) for name in read}
    defaults = tuple(map(converted, function.__defaults__ or ()))
    cells = tuple(CellType(converted(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, names, None, defaults, cells)
    copy.__kwdefaults__ = jax.tree.map(converted, function.__kwdefaults__)
    return copy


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
