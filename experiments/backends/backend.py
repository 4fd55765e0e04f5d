"""What tare needs of a model in order to evaluate it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from gpt.inference.beams import Search
from gpt.inference.generation import Decoding
from gpt.inference.states import WantedStates
from gpt.text.chat import ChatTemplate
from gpt.text.contexts import Context, Tokens
from gpt.text.documents import Windows
from gpt.text.layouts import Layout, LayoutLike
from gpt.text.prompts import ContextLike, Text
from gpt.text.requests import Done, Request, Scores
from gpt.text.tokenizer import Tokenizer

OnAnswers = Callable[[int, list[list[int]]], None]
"""Called with a context's index and its generated token sequences, as soon as they are complete."""


class UpperBound(float):
    """What `on_score` gets in place of a score that the model withholds. `Scores` has NaN there."""


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """What is known of a model without loading its weights."""

    name: str
    """As the user gave it."""
    digest: str
    """Covers all that decides a score, given the tokens. Stored scores are kept under it."""
    weights_digest: str
    tokenizer_digest: str | None
    """None for a model without a tokenizer, which takes only token ids."""
    dtype: str
    parameters: int | None = None
    step: int | None = None
    """The training step of a model in memory."""
    context_window: int
    trained_layouts: tuple[str, ...]
    end_tokens: Tokens
    """The end-of-text token, GLM's end-of-piece token, and any others, as far as it has them."""
    added_end_tokens: Tokens = ()
    """Those of `end_tokens` that only `generation_config.json` names. `digest` leaves them out."""
    never_generated: Tokens = ()
    has_rotary_positions: bool = False
    is_glm_130b: bool = False
    """GLM-130B's evaluation files hold token ids and rules that apply to that model alone."""
    adapted_on: tuple[str, ...] = ()
    """The names of the texts on which `tare adapt` fine-tuned it."""
    revision: str | None = None
    """The commit of its repository, if it came from the hub."""
    chat_template: ChatTemplate | None = None
    endpoint: str | None = None
    """The address of the server that computes its scores, if one does."""
    notes: tuple[str, ...] = ()
    """What a reader of any of its results must know."""

    @property
    def has_tokenizer(self) -> bool:
        return self.tokenizer_digest is not None


class Backend(Protocol):
    """A model that turns prompts into requests, scores them, and generates.

    Only `score`, `generate` and `data_shards` may load weights, so that a run whose scores are all
    stored starts quickly.
    """

    model: ModelFacts

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def data_shards(self) -> int:
        """How many batches it computes in parallel, on all of `parallel_hosts`."""

    @property
    def parallel_hosts(self) -> int:
        """Among how many hosts work can be divided now. See `gpt.devices.dividing`."""

    @property
    def devices(self) -> str | None:
        """The hardware in words, or None while the weights are not loaded."""

    @property
    def seconds(self) -> float:
        """The time spent computing so far, without loading and compilation."""

    def choose_layout(self, attention: LayoutLike | None) -> Layout:
        """Checks that it can run the layout. None stands for its default."""

    def prepare(
        self, prompt: ContextLike, answers: Sequence[Text], layout: Layout
    ) -> list[Request]:
        """Tokenises a prompt together with each of its possible answers."""

    def prepare_context(self, prompt: ContextLike, layout: Layout) -> Context:
        """Tokenises a prompt whose answer is not known yet."""

    def document_windows(
        self, layout: Layout, size: int | None, stride: int | None, usual_stride: int | None = None
    ) -> Windows:
        """How a long text is cut into requests. None stands for the default."""

    def score(self, requests: Sequence[Request], on_score: Done | None = None) -> Scores:
        """Computes each answer's log-probability, and calls `on_score` as each becomes known."""

    def generate(
        self, contexts: Sequence[Context], rules: Decoding | Search, on_answers: OnAnswers
    ) -> None:
        """Generates one sequence for each first-token rule, or else the beams, best first."""

    def seen_in_training(self, texts: Iterable[Tokens]) -> list[bool]:
        """For each text, whether it occurs in those that `model.adapted_on` names."""


@runtime_checkable
class VocabularyBackend(Protocol):
    """An optional ability. Without it, calibration does not apply to generated answers."""

    def next_token_logprobs(self, contexts: Sequence[Context]) -> np.ndarray:
        """Log-probabilities [contexts, vocabulary] of the first token of an answer."""


@runtime_checkable
class StateBackend(Protocol):
    """An optional ability. Without it, the methods that read hidden states do not apply."""

    @property
    def state_shape(self) -> tuple[int, int]:
        """The views and the width of one prompt's states."""

    def score_with_states(
        self, requests: Sequence[Request], on_score: Done, wanted: WantedStates
    ) -> Scores:
        """Like `score`, and summarises some contexts' hidden states in the same pass."""


@runtime_checkable
class ServedBackend(Protocol):
    """What a model on a server adds. Its requests may cost money, and it may withhold scores."""

    def top_tokens(self) -> int | None:
        """How many of the likeliest tokens it scores, or None for all. This may send requests."""

    def most_requests(self, answers: Sequence[Tokens]) -> int:
        """The most requests that scoring these answers to one prompt can take."""

    def keeping_replies(self, path: Path) -> AbstractContextManager[None]:
        """Until the block ends without an error, this file keeps each reply for the next try."""


@runtime_checkable
class InspectingBackend(Protocol):
    """An optional ability, which the studies `attention` and `heads` need."""

    def last_token_attention(self, context: Context) -> np.ndarray:
        """The last token's attention weights [layers, tokens], averaged over the heads."""

    def head_gradients(self, requests: Sequence[Request], weights: np.ndarray) -> np.ndarray:
        """The derivatives [layers, heads] of the weighted scores by a factor on each head."""
