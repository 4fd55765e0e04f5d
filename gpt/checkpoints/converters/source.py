"""The folder of a model to convert, and how its `config.json` is read and checked."""

import json
import logging
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpt.config import Activation, ModelConfig
from gpt.errors import ModelError

Outline = tuple[ModelConfig, Mapping[str, bytes]]
"""A model without its weights: the config, with the tokenizer's special ids, and its files."""

ACTIVATIONS: dict[str, Activation] = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu_erf",
    "relu": "relu",
    "silu": "silu",
}
# Bookkeeping, training and decoding defaults, which the hub's library saves with any model.
_NOT_OF_THE_FORWARD_PASS = re.compile(
    r"_.*|.*_token_ids?|.*dropout.*|.*_version|.*_penalty|.*no_repeat_ngram_size|output_.*|"
    r"return_dict.*|(torch_)?dtype|model_type|architectures|auto_map|use_cache|initializer_range|"
    r"transformers\.js_config|tokenizer_class|id2label|label2id|(max|min)_length|do_sample|"
    r"early_stopping|num_beam.*|temperature|top_[kp]|typical_p|num_return_sequences|torchscript|"
    r"use_bfloat16|tf_legacy_loss|remove_invalid_values|chunk_size_feed_forward|is_decoder|"
    r"gradient_checkpointing|tie_encoder_decoder|task_specific_params|problem_type|finetuning_task|"
    r"(begin_)?suppress_tokens|bad_words_ids|prefix|unsloth_fixed|name_or_path"
)
# An unknown field is taken to change the model if a word of its name starts with one of these.
_OF_THE_FORWARD_PASS = re.compile(
    r"(^|_)(alibi|window|rope|rotary|posit|quant|bits|softcap|clip|scal|multiplier|(rms)?norm|bias|"
    r"expert|moe|att(entio)?n|qk|kv|residual|activ|act_|head|layer|emb|mlp|ffn|logit|sparse|tie_)"
)
_USUAL_VALUES = {
    "is_encoder_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "is_causal": True,
}

_log = logging.getLogger("tare")


class SourceConfig(dict[str, Any]):
    """The fields of a `config.json` that are not null. Indexing another raises a `ModelError`."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__({name: value for name, value in fields.items() if value is not None})
        self._nulls = dict.fromkeys(fields.keys() - self.keys())

    def __missing__(self, field: str) -> Any:
        raise ModelError(f"{field} is missing. Download the file again.")

    def check(self, known: Collection[str], only: Mapping[str, Any]) -> None:
        """Refuses values other than those in `only`, and unknown fields about the architecture."""
        allowed = {**_USUAL_VALUES, **only}
        for field, value in self.items():
            if field in allowed and value != allowed[field]:
                raise ModelError(f"{field} is {value!r}; tare implements only {allowed[field]!r}.")
            if field in {*known, *allowed} or _NOT_OF_THE_FORWARD_PASS.fullmatch(field):
                continue
            if _OF_THE_FORWARD_PASS.search(field.lower()):
                raise ModelError(
                    f"tare does not implement {field} (here {value!r:.60}). If it does not change "
                    "the model's output, remove it from a copy of the folder."
                )
            message = "tare does not know the config field %s (here %.60r), and ignores it."
            _log.warning(message, field, value)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "SourceConfig":
        """Fills in omitted fields. A null one stays null, since that switches a feature off."""
        return SourceConfig({**defaults, **self._nulls, **self})

    def part(self, field: str) -> "SourceConfig":
        """Returns a nested object, which is empty if the field is omitted."""
        if not isinstance(nested := self.get(field, {}), dict):
            raise ModelError(f"{field} must be a JSON object, not {nested!r:.60}.")
        return SourceConfig(nested)

    def whole_number(self, field: str, least: int = 0) -> int:
        if not isinstance(value := self[field], int) or value < least:
            raise ModelError(f"{field} must be a whole number, at least {least}, not {value!r}.")
        return value

    def end_tokens(self) -> dict[str, Any]:
        """Returns the fields of `ModelConfig` for `eos_token_id`, which may be a list."""
        ends = self.get("eos_token_id", [])
        ends = ends if isinstance(ends, list) else [ends]
        return {"end_token": next(iter(ends), None), "other_end_tokens": tuple(ends[1:])}

    def activation(self, field: str, default: str) -> Activation:
        name = str(self.get(field, default))
        if name not in ACTIVATIONS:
            raise ModelError(f"{field} is {name!r}; tare implements {', '.join(ACTIVATIONS)}.")
        return ACTIVATIONS[name]


@dataclass(frozen=True)
class SourceModel:
    """A model to convert. `num_heads` and `tokenizer` override what the folder has."""

    folder: Path
    num_heads: int | None = None
    tokenizer: Path | None = None

    def config(
        self, translate: Callable[[SourceConfig], ModelConfig], heads_field: str
    ) -> ModelConfig:
        path = self.folder / "config.json"
        settings = SourceConfig(read_json(path))
        if self.num_heads is not None:
            settings[heads_field] = self.num_heads
        try:
            return translate(settings)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise ModelError(f"{path} is missing. Download or copy the whole model.") from None
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON ({error}). Download it again.") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} must hold a JSON object. Download it again.")
    return content
