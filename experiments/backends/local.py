"""The back ends of models in this process: tare's own decoder, or a user's function."""

import dataclasses
import logging
import os
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from experiments.backends.backend import Backend, ModelFacts, OnAnswers
from experiments.errors import RunError
from gpt import LanguageModel, loading
from gpt.checkpoints import hub
from gpt.checkpoints.checkpoint import Checkpoint
from gpt.devices import hosts, meshes
from gpt.in_memory import FunctionModel, as_it_is_now
from gpt.inference import beams, generation, scoring, states
from gpt.language_model import LeftBehind
from gpt.text.chat import read_chat_template
from gpt.text.contexts import Context, Tokens, arrange
from gpt.text.documents import Windows, usual_windows
from gpt.text.layouts import LAYOUTS, Layout, LayoutLike, built_in, default_layout
from gpt.text.prompts import ContextLike, Text
from gpt.text.requests import Done, Request, Scores
from gpt.text.tokenizer import Tokenizer
from gpt.training.text import seen_in_training

ModelLike = str | os.PathLike[str] | LanguageModel

_log = logging.getLogger("tare")


def open_local(
    model: ModelLike, dtype: str, mesh: meshes.MeshLike, chat: bool, prefix_share: float
) -> Backend:
    """Opens a model. Its weights load when first needed, except that several hosts load at once."""
    if isinstance(model, FunctionModel):
        return FunctionBackend(model)
    if isinstance(model, LanguageModel):
        return LocalBackend(as_it_is_now(model))
    lm = loading.open_model(model, dtype=dtype, mesh=mesh, prefix_share=prefix_share)
    if hosts.are_several():
        _ = lm.engine
    if chat:
        hub.locate_tokenizer(model, chat=True)
    return LocalBackend(lm)


def check_models(
    models: Sequence[ModelLike],
    layouts: Collection[Layout | None],
    dtype: str,
    mesh: meshes.MeshLike,
) -> None:
    """Checks all models up front, so that a fault in the last does not wait hours for the first."""
    loading.check_dtype(dtype)
    in_memory = [model for model in models if isinstance(model, LanguageModel)]
    if len(in_memory) < len(models):
        meshes.requested(mesh)
    elif mesh is not None or any(dtype not in ("float32", lm.dtype) for lm in in_memory):
        raise RunError("A model in memory keeps its dtype and mesh. Leave out dtype= and mesh=.")
    names = [(getattr(model, "name", model), getattr(model, "step", None)) for model in models]
    if repeated := [lm.name for lm in in_memory if names.count((lm.name, lm.step)) > 1]:
        raise RunError(f"Two models are called {repeated[0]}. Give each its own name= or step=.")
    by_weights: dict[str, object] = {}
    for model in models:
        found = _found(model)
        is_stored = not isinstance(model, LanguageModel)
        if is_stored and (first := by_weights.setdefault(found.weights_digest, model)) != model:
            _log.warning("%s and %s have identical weights, so they are one model.", first, model)
        for layout in layouts:
            if isinstance(found, FunctionModel):
                found.choose_layout(layout)
            elif layout:
                layout.for_model(found.config)
            else:
                default_layout(found.config)


def supported_layouts(model: ModelLike) -> list[Layout]:
    """Lists the built-in attention layouts that a model can run, starting with its default."""
    config = _found(model).config
    layouts = filter(None, [built_in(config.trained_attention), *LAYOUTS.values()])
    return [layout for layout in dict.fromkeys(layouts) if layout.can_run(config)]


def is_function(model: ModelLike) -> bool:
    return isinstance(model, FunctionModel)


def _found(model: ModelLike) -> LanguageModel | Checkpoint:
    if isinstance(model, str | os.PathLike):
        return loading.find_checkpoint(model)
    if isinstance(model, LeftBehind):
        raise RunError(
            f"{model.name} was a model in memory, which a pickle does not hold. Give it again with "
            "set_params(model=...). Cross-validation needs n_jobs=1."
        )
    if not isinstance(model, LanguageModel):
        raise RunError(
            f"model= takes a folder, a hub id or what gpt.load returns, not a "
            f"{type(model).__name__}. A gpt.Decoder needs its tokenizer, as in "
            "gpt.from_decoder(decoder, 'gpt2', name='mine', step=0), and any other model is "
            "gpt.from_function(apply, params, 'gpt2', window=1024, name='mine', step=0)."
        )
    return model


class FunctionBackend:
    """Implements `Backend` and `VocabularyBackend`, for which a model's logits are enough."""

    def __init__(self, lm: LanguageModel) -> None:
        self._lm, config = lm, lm.config
        self._layouts: dict[str, tuple[LayoutLike | None, Layout]] = {}
        sources = (name for record in lm.source.adaptations for name in record["sources"])
        self.model = ModelFacts(
            name=lm.name,
            digest=lm.digest,
            weights_digest=lm.weights_digest,
            tokenizer_digest=lm.tokenizer.digest if lm.has_tokenizer else None,
            dtype=lm.dtype,
            parameters=lm.parameters,
            step=lm.step,
            context_window=config.window,
            trained_layouts=(config.trained_attention, *config.also_trained_for),
            end_tokens=config.end_tokens,
            never_generated=beams.never_written(config),
            has_rotary_positions=config.is_rotary,
            is_glm_130b=config.family == "glm-130b",
            adapted_on=tuple(dict.fromkeys(sources)),
            revision=hub.commit_of(lm.source.source),
            added_end_tokens=lm.added_end_tokens,
            chat_template=read_chat_template(
                lm.source.source or lm.source.folder, lm.tokenizer if lm.has_tokenizer else None
            ),
        )

    @property
    def tokenizer(self) -> Tokenizer:
        return self._lm.tokenizer

    @property
    def data_shards(self) -> int:
        return self._lm.engine.data_shards * self.parallel_hosts

    @property
    def parallel_hosts(self) -> int:
        return self._lm.engine.parallel_hosts if self._lm.is_loaded else 1

    @property
    def devices(self) -> str | None:
        if not self._lm.is_loaded:
            return None
        engine: Any = self._lm.engine
        devices = (engine.function if isinstance(self._lm, FunctionModel) else engine.mesh).devices
        return f"{devices.size} x {devices.flat[0].device_kind}"

    @property
    def seconds(self) -> float:
        return self._lm.seconds

    def choose_layout(self, attention: LayoutLike | None) -> Layout:
        """A layout remembers its masks, so the cells that hold the very same object share one.

        An equal layout of a later call starts afresh, since its function may read new values.
        """
        known = self._layouts.get(name := str(attention))
        if known is None or known[0] is not attention:
            known = self._layouts[name] = attention, self._lm.choose_layout(attention)
        return known[1]

    def prepare(
        self, prompt: ContextLike, answers: Sequence[Text], layout: Layout
    ) -> list[Request]:
        return self._lm.requests(prompt, answers, layout)

    def prepare_context(self, prompt: ContextLike, layout: Layout) -> Context:
        return self._lm.context(prompt, layout)

    def document_windows(
        self, layout: Layout, size: int | None, stride: int | None, usual_stride: int | None = None
    ) -> Windows:
        start = self.tokenizer.start if self.model.has_tokenizer else ()
        return usual_windows(self._lm.config, layout, start, size, stride, usual_stride)

    def score(self, requests: Sequence[Request], on_score: Done | None = None) -> Scores:
        return self._lm.score_with_greedy(requests, on_score)

    def generate(
        self,
        contexts: Sequence[Context],
        rules: generation.Decoding | beams.Search,
        on_answers: OnAnswers,
    ) -> None:
        def on_beams(index: int, found: list[beams.Beam]) -> None:
            on_answers(index, [beam.tokens for beam in found])

        if isinstance(rules, beams.Search):
            rules = dataclasses.replace(rules, end_tokens=self.model.end_tokens)
            beams.search(self._lm.engine, contexts, rules, on_beams)
        else:
            generation.generate(self._lm.engine, contexts, rules, on_answers)

    def next_token_logprobs(self, contexts: Sequence[Context]) -> np.ndarray:
        return self._lm.next_logprobs(contexts)

    def seen_in_training(self, texts: Iterable[Tokens]) -> list[bool]:
        return seen_in_training(self._lm.source.folder, texts)


class LocalBackend(FunctionBackend):
    """tare's own decoder, which also shows its hidden states and its attention."""

    @property
    def state_shape(self) -> tuple[int, int]:
        return states.VIEWS, self._lm.config.hidden_size

    def score_with_states(
        self, requests: Sequence[Request], on_score: Done, wanted: states.WantedStates
    ) -> Scores:
        return scoring.score(self._lm.engine, requests, on_score, wanted)

    def last_token_attention(self, context: Context) -> np.ndarray:
        weights, _ = self._lm.engine.inspect(arrange(context), slice(-1, None))
        return weights[:, :, 0].mean(1)

    def head_gradients(self, requests: Sequence[Request], weights: np.ndarray) -> np.ndarray:
        return self._lm.gradients_of(requests, weights)
