"""Models that are already on the devices: a `Decoder`, or any JAX function with its parameters."""

from __future__ import annotations

import functools
import numbers
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from gpt.checkpoints import tokenizer_folder
from gpt.checkpoints.checkpoint import Checkpoint
from gpt.checkpoints.converters.source import SourceModel
from gpt.config import ModelConfig
from gpt.devices import hosts
from gpt.errors import ModelError
from gpt.language_model import LanguageModel
from gpt.loading import with_generation_ends
from gpt.text.contexts import Tokens
from gpt.text.layouts import Layout, LayoutLike, as_layout
from gpt.text.roles import Span, role_table
from gpt.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    import jax

    from gpt.inference.function_checks import Trial

_SHORTEST_WINDOW = 8
_LEAST_COVERED = 0.99  # a tokenizer may have a few ids that its model lacks, as Gemma 3's does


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

    The function is tried out at once. The parameters are neither moved, copied nor donated.

    Args:
        apply: `apply(params, tokens)` maps token ids [batch, T] to causal logits [batch, T, V].
        params: Any tree of arrays, sharded in any way.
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
    from gpt.inference.function import ModelFunction  # these load JAX
    from gpt.inference.function_checks import Trial
    from gpt.inference.function_engine import FunctionEngine

    if not callable(apply):
        raise ModelError(f"from_function takes the function first, not a {type(apply).__name__}.")
    window = _whole("window", window, _SHORTEST_WINDOW)
    source, reader, start, ends = _tokenizer(tokenizer)
    function = ModelFunction(apply, params, window, takes_mask)
    if function.vocab_size < _LEAST_COVERED * reader.size:
        raise ModelError(
            f"{function.where()} returns {function.vocab_size} logits for each token, but the "
            f"tokenizer has {reader.size} ids. Return the logits, and give the model's tokenizer."
        )
    known_ids = min(reader.size, function.vocab_size)
    trial = Trial(function, known_ids)
    trial.check()
    config = ModelConfig(
        family=f"function {function.digest}",  # this is how it enters the model's digest
        vocab_size=max(known_ids, int(trial.live_tokens[-1]) + 1),
        window=window,
        start_token=start[0] if start and start != reader.start else None,
        end_token=next(iter(ends), None),
        other_end_tokens=ends[1:],
        # The sizes are unknown. With two layers and heads, a mask shows if it tells them apart.
        **dict.fromkeys(["num_layers", "num_heads", "hidden_size", "mlp_size"], 2),
    )
    engine = FunctionEngine(function, config)
    lm = FunctionModel(source, config, reader, engine, function.arrays, name, step)
    lm.trial, lm.parameters = trial, sum(array.size for array in function.arrays)
    return lm


class ModelInMemory(LanguageModel):
    """A model whose identity is a digest of its arrays, and whose folder has only a tokenizer."""

    def __init__(
        self,
        source: SourceModel,
        config: ModelConfig,
        tokenizer: Tokenizer,
        engine: Any,
        arrays: Sequence[jax.Array],
        name: str,
        step: int | None,
    ) -> None:
        from gpt.devices.digests import digest_on_devices  # loads JAX

        if not isinstance(name, str) or not name:
            raise ModelError(f"name must be a string, not {name!r:.60}.")
        step = None if step is None else _whole("step", step, 0)
        found = Checkpoint(source.folder, config, digest_on_devices(arrays), [], {}, {})
        largest = max(arrays, key=lambda array: array.size, default=None)
        dtype = "float32" if largest is None else str(largest.dtype)
        super().__init__(
            found, with_generation_ends(found), dtype, tokenizer, lambda: engine, name, step
        )
        self._arrays = arrays
        hosts.check_same("model", [self.digest, tokenizer.digest, name, step])

    @property
    def engine(self) -> Any:
        if any(array.is_deleted() for array in self._arrays):
            raise ModelError(
                f"The parameters of {self.name} are gone, since a training step has donated them. "
                "Call from_decoder or from_function again after each step."
            )
        return super().engine


class FunctionModel(ModelInMemory):
    """It can score and generate, but shows nothing of its insides."""

    trial: Trial

    def choose_layout(self, attention: LayoutLike | None) -> Layout:
        layout = as_layout(attention or "causal")
        if reason := self.why_not(layout):
            raise ModelError(f"{layout} attention does not apply to {self.name}: {reason}.")
        return super().choose_layout(layout)

    def why_not(self, layout: Layout) -> str | None:
        """The reason why the function cannot run a layout, if there is one."""
        if layout.is_causal:
            return None
        if not self.engine.function.takes_mask:
            return "its function takes no mask. Give from_function one that does, with takes_mask"
        if layout.has_blank:
            return "it needs special tokens, which only a gpt.Decoder's config can name"
        rule, roles = layout.for_model(self.config).rule, role_table((Span(2, 0),))
        if rule and rule(roles, roles).shape[:2] != (1, 1):
            return "its function takes one mask for all layers and heads"
        if layout.looks_ahead(self.config) and self.trial.hides_later_tokens:
            return "its function hides later tokens even where the mask shows them"
        return None

    def _needs_insides(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ModelError(f"{self.name} is a function, and this needs the insides of a gpt.Decoder.")

    logits = inspect = _needs_insides


def _whole(name: str, value: Any, least: int) -> int:
    """Training loops often hold the step as an array."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or number < least:
        raise ModelError(f"{name} must be a whole number, at least {least}, not {value!r:.60}.")
    return int(number)


def _tokenizer(name: str | os.PathLike[str]) -> tuple[SourceModel, Tokenizer, Tokens, Tokens]:
    """Returns the folder, the tokenizer, and the start and end tokens."""
    if not isinstance(name, str | os.PathLike):
        raise ModelError(f"tokenizer takes a hub id or a folder, not a {type(name).__name__}.")
    source, tokenizer = tokenizer_folder.locate(os.fspath(name))
    return source, *_parsed(os.fspath(name), tokenizer.digest)


@functools.lru_cache(2)
def _parsed(name: str, digest: str) -> tuple[Tokenizer, Tokens, Tokens]:
    """Parsing a large vocabulary at every step would take longer than all else."""
    source, tokenizer = tokenizer_folder.locate(name)
    usual = tuple(n for n in map(tokenizer.token_id, tokenizer_folder.USUAL_ENDS) if n is not None)
    ends = tokenizer_folder.end_tokens(source.folder) or usual[:1]
    return tokenizer, tokenizer_folder.start_tokens(source, tokenizer), ends
