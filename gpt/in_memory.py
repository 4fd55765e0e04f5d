"""Models that are already on the devices: a `Decoder`, or any JAX function with its parameters.

JAX is imported only inside functions, since `import gpt` must not load it.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import numbers
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from gpt.checkpoints import tokenizer_folder
from gpt.checkpoints.checkpoint import Checkpoint
from gpt.config import ModelConfig
from gpt.devices import hosts
from gpt.errors import ModelError
from gpt.language_model import LanguageModel
from gpt.loading import with_generation_ends
from gpt.text.contexts import Tokens
from gpt.text.layouts import Layout, LayoutLike, as_layout
from gpt.text.roles import Span, role_table
from gpt.text.tokenizer import Tokenizer, open_tokenizer
from gpt.text.user_code import code_digest

if TYPE_CHECKING:
    from gpt.decoder.model import Decoder

_SHORTEST_WINDOW = 8
_LEAST_COVERED = 0.99  # a tokenizer may have a few ids that its model lacks, as Gemma 3's does
_first_digests = weakref.WeakKeyDictionary[LanguageModel, str]()
"""Of loaded models. `nnx.jit` replaces a module's arrays even if it changes none of them."""


def from_decoder(
    decoder: Decoder,
    tokenizer: str | os.PathLike[str],
    *,
    name: str = "model",
    step: int | None = None,
) -> LanguageModel:
    """Makes a model of a `Decoder`, for `model=`. On several hosts, each must call this.

    Args:
        decoder: Its parameters are neither moved, copied nor donated.
        tokenizer: A Hugging Face id or a folder.
        name: What tables and run folders call the model.
        step: The training step. A run folder keeps each step of a name as a model of its own.

    Returns:
        The model with the parameters as they are now. Further training does not change it.
    """
    from gpt.decoder.model import Decoder

    if not isinstance(decoder, Decoder):
        raise ModelError(
            f"from_decoder takes a gpt.Decoder, not a {type(decoder).__name__}. For any other "
            "model, use gpt.from_function."
        )
    found = _find_tokenizer(tokenizer)
    _check_vocabulary("The decoder", decoder.config.vocab_size, found.tokenizer)
    return snapshot(decoder, *found.for_model(decoder.config), name, step)


def from_function(
    apply: Callable[..., Any],
    params: Any,
    tokenizer: str | os.PathLike[str],
    *,
    window: int,
    name: str = "model",
    step: int | None = None,
    takes_mask: bool = False,
) -> LanguageModel:
    """Makes a model of any JAX function, for `model=`. On several hosts, each must call this.

    Args:
        apply: `apply(params, tokens)` maps token ids [batch, T] to causal logits [batch, T, V].
            It is tried out at once.
        params: Any tree of arrays, sharded in any way. They are neither moved, copied nor donated.
        tokenizer: A Hugging Face id or a folder.
        window: The most tokens that the model takes.
        name: What tables and run folders call the model.
        step: The training step. A run folder keeps each step of a name as a model of its own.
        takes_mask: Whether the call is `apply(params, tokens, positions, mask)`, with positions
            [batch, T], and a mask [batch, T, T] that is true where token i sees token j. Prompts
            can then share their shots, which is several times as fast.

    Returns:
        The model with the parameters as they are now.
    """
    from gpt.inference.function import ModelFunction
    from gpt.inference.function_checks import Trial
    from gpt.inference.function_engine import FunctionEngine

    if not callable(apply):
        raise ModelError(f"from_function takes the function first, not a {type(apply).__name__}.")
    found = _find_tokenizer(tokenizer)
    function = ModelFunction(apply, params, _whole("window", window, _SHORTEST_WINDOW), takes_mask)
    _check_vocabulary(function.where(), function.vocab_size, found.tokenizer)
    known_ids = min(found.tokenizer.size, function.vocab_size)
    hosts.check_same("function", function.digest)
    trial = Trial(function, known_ids)
    trial.check()
    config = ModelConfig(
        vocab_size=max(known_ids, int(trial.live_tokens[-1]) + 1),
        window=function.window,
        # The sizes are unknown. With two layers and heads, a mask shows if it tells them apart.
        num_layers=2,
        num_heads=2,
        hidden_size=2,
        mlp_size=2,
    )
    arrays = function.arrays
    dtype = str(max(arrays, key=lambda array: array.size).dtype) if arrays else "float32"
    source, encoder = found.for_model(config)
    engine = FunctionEngine(function, trial, source.config)
    lm = FunctionModel(engine, arrays, function.digest, dtype, source, encoder, name, step)
    lm.parameters = sum(array.size for array in arrays)
    return lm


def as_it_is_now(lm: LanguageModel) -> LanguageModel:
    """If `lm.decoder` has been changed in place, returns a model with a digest of its own."""
    is_untouched = lm.engine.is_untouched
    if is_untouched and (isinstance(lm, ModelInMemory) or lm in _first_digests):
        return lm
    source = dataclasses.replace(lm.source, config=lm.config)
    now = snapshot(lm.decoder, source, lm.tokenizer if lm.has_tokenizer else None, lm.name, None)
    if is_untouched:
        _first_digests[lm] = now.weights_digest
    return lm if now.weights_digest == _first_digests.get(lm, lm.weights_digest) else now


class ModelInMemory(LanguageModel):
    """A model whose identity is a digest of its `arrays`, and of the `code` that it runs."""

    def __init__(
        self,
        engine: Any,
        arrays: list[Any],
        code: object,
        dtype: str,
        source: Checkpoint,
        tokenizer: Tokenizer | None,
        name: str,
        step: int | None,
    ) -> None:
        from gpt.devices.digests import digest_on_devices

        if not isinstance(name, str) or not name:
            raise ModelError(f"name must be a string, not {name!r:.60}.")
        step = None if step is None else _whole("step", step, 0)
        digest = hashlib.sha256(f"{digest_on_devices(arrays)}{code}".encode()).hexdigest()
        source = dataclasses.replace(source, weights_digest=digest)
        config, self._arrays = with_generation_ends(source), arrays
        super().__init__(source, config, dtype, tokenizer, lambda: engine, name, step)
        hosts.check_same("model", [self.digest, step])

    @property
    def engine(self) -> Any:
        if any(array.is_deleted() for array in self._arrays):
            raise ModelError(
                f"The parameters of {self.name} are gone, since a training step has donated them. "
                "Call from_decoder or from_function again after each step."
            )
        return super().engine


class FunctionModel(ModelInMemory):
    """A model of a user's function. It scores and generates, but shows none of its insides."""

    def choose_layout(self, attention: LayoutLike | None) -> Layout:
        layout = as_layout(attention or "causal")
        if reason := self._why_not(layout):
            raise ModelError(f"{layout} attention does not apply to {self.name}: {reason}.")
        return super().choose_layout(layout)

    def _why_not(self, layout: Layout) -> str | None:
        """The reason why the function cannot run a layout, if there is one."""
        if layout.is_causal:
            return None
        if layout.functions.keys() - {"visible", "position"}:
            return "its hooks need the insides of a gpt.Decoder"
        if not self.engine.function.takes_mask:
            return "its function takes no mask. Give from_function one that does, with takes_mask"
        if layout.has_blank:
            return "it needs special tokens, which only a gpt.Decoder's config can name"
        rule, roles = layout.for_model(self.config).rule, role_table((Span(2, 0),))
        if rule and rule(roles, roles).shape[:2] != (1, 1):
            return "its function takes one mask for all layers and heads"
        if layout.looks_ahead(self.config) and self.engine.trial.hides_later_tokens:
            return "its function hides later tokens even where the mask shows them"
        return None

    def _needs_insides(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ModelError(f"{self.name} is a function, and this needs the insides of a gpt.Decoder.")

    logits = inspect = head_gradients = _needs_insides
    decoder = property(_needs_insides)


def snapshot(
    decoder: Decoder, source: Checkpoint, tokenizer: Tokenizer | None, name: str, step: int | None
) -> LanguageModel:
    """Returns a model of the decoder's present arrays, which an optimiser will only replace."""
    import jax

    from gpt.decoder.model import Decoder
    from gpt.devices.digests import as_jax_arrays
    from gpt.inference.engine import Engine

    if type(decoder).__call__ is not Decoder.__call__:
        raise ModelError(
            f"{type(decoder).__name__} has its own __call__, which tare would skip, since it calls "
            "a decoder's parts. Use gpt.from_function."
        )
    decoder = as_jax_arrays(decoder)  # a new module around the same arrays
    arrays, code, dtype = jax.tree.leaves(decoder), _computation(decoder), str(decoder.dtype)
    return ModelInMemory(Engine(decoder), arrays, code, dtype, source, tokenizer, name, step)


def _computation(decoder: Decoder) -> list[object]:
    """What decides the logits besides the arrays: each module's settings, or its user's code."""
    from flax import nnx

    facts: list[object] = []
    for path, part in nnx.iter_modules(decoder):
        if type(part).__module__.startswith("gpt.") or type(part) is nnx.List:
            config = getattr(part, "config", None)
            facts.append((config and config.choices(), str(getattr(part, "dtype", ""))))
        else:
            owners = part, *type(part).mro()
            values = tuple(value for owner in owners for value in vars(owner).values())
            facts.append((path, type(part).__name__, code_digest(values)))
    return facts


class _FoundTokenizer(NamedTuple):
    folder: Path
    tokenizer: Tokenizer
    start: Tokens
    ends: Tokens

    def for_model(self, config: ModelConfig) -> tuple[Checkpoint, Tokenizer]:
        """Completes a config with the start and end tokens. Any that it has itself come first."""
        ends = tuple(token for token in self.ends if token < config.vocab_size)
        if ends and not config.end_tokens:
            config = dataclasses.replace(config, end_token=ends[0], other_end_tokens=ends[1:])
        if config.start_token is None and self.start != self.tokenizer.start:
            config = dataclasses.replace(config, start_token=self.start[0])
        is_plain = not config.first_text_token and (
            config.start_token is None or not self.tokenizer.start
        )
        adjusted = None if is_plain else open_tokenizer(self.folder, config)
        return Checkpoint(self.folder, config, "", [], {}, {}), adjusted or self.tokenizer


def _find_tokenizer(name: str | os.PathLike[str]) -> _FoundTokenizer:
    if not isinstance(name, str | os.PathLike):
        raise ModelError(f"tokenizer takes a hub id or a folder, not a {type(name).__name__}.")
    _, unparsed = tokenizer_folder.locate(os.fspath(name))
    hosts.check_same("tokenizer", unparsed.digest)
    return _parsed_tokenizer(os.fspath(name), unparsed.digest)


@functools.lru_cache(2)
def _parsed_tokenizer(name: str, digest: str) -> _FoundTokenizer:
    """Parsing a large vocabulary at every step would take longer than all else."""
    source, tokenizer = tokenizer_folder.locate(name)
    usual = tuple(n for n in map(tokenizer.token_id, tokenizer_folder.USUAL_ENDS) if n is not None)
    start = tokenizer_folder.start_tokens(source, tokenizer)
    ends = tokenizer_folder.end_tokens(source.folder) or usual[:1]
    return _FoundTokenizer(source.folder, tokenizer, start, ends)


def _check_vocabulary(subject: str, size: int, tokenizer: Tokenizer) -> None:
    if size < _LEAST_COVERED * tokenizer.size:
        raise ModelError(
            f"{subject} returns {size} logits for each token, but the tokenizer has "
            f"{tokenizer.size} ids. Give the model's own tokenizer."
        )


def _whole(name: str, value: Any, least: int) -> int:
    """Training loops often hold the step as an array."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or number < least:
        raise ModelError(f"{name} must be a whole number, at least {least}, not {value!r:.60}.")
    return int(number)
