"""GPT-2 of any size, and DistilGPT2, in the hub's format."""

import numpy as np

from gpt.checkpoints.checkpoint import Contents, Weights
from gpt.checkpoints.converters.source import Outline, SourceConfig, SourceModel
from gpt.checkpoints.converters.tensors import Tensors, split_in_three, then, weight_files
from gpt.checkpoints.converters.vocabulary import files_of, find_tokenizer
from gpt.config import ModelConfig

_ONLY_VALUES = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
_KNOWN = (
    *("vocab_size", "n_embd", "n_layer", "n_head", "n_inner", "n_positions"),
    *("activation_function", "layer_norm_epsilon", "tie_word_embeddings"),
    # These change nothing in evaluation.
    *("n_ctx", "attn_pdrop", "embd_pdrop", "resid_pdrop", "reorder_and_upcast_attn"),
    *("summary_activation", "summary_proj_to_labels", "summary_type", "summary_use_proj"),
    *("n_special", "predict_special_tokens", "num_labels"),
)

# Saved causal masks, and heads that fine-tuning adds.
_UNUSED = r"h\.\d+\.attn\.(masked_)?bias|(multiple_choice_head|v_head)\..*"


def read_config(source: SourceModel) -> ModelConfig:
    return source.config(_translate, "n_head")


def outline(source: SourceModel) -> Outline:
    return read_config(source), files_of(find_tokenizer(source))


def read(source: SourceModel) -> Contents:
    config, files = outline(source)
    tensors = Tensors(weight_files(source.folder), prefix="transformer.")
    width = config.hidden_size
    config, shared = tensors.embeddings(config, "wte.weight", "lm_head.weight")
    shared |= {
        "position_embedding": tensors.take("wpe.weight", config.window, width),
        "final_norm": tensors.norm("ln_f", width),
    }
    layers = [_layer(tensors, f"h.{number}", config) for number in range(config.num_layers)]
    tensors.check_all_taken(ignored=_UNUSED)
    return Contents(config, shared, layers, files)


def _translate(settings: SourceConfig) -> ModelConfig:
    """Missing fields default to the smallest GPT-2's values, as they do on the hub."""
    settings.check(_KNOWN, _ONLY_VALUES)
    width = settings.get("n_embd", 768)
    vocab_size = settings.get("vocab_size", 50257)
    end_token = settings.get("eos_token_id", 50256)
    # Small models are often saved with GPT-2's end token, which their vocabulary lacks.
    has_end = isinstance(vocab_size, int) and end_token in range(vocab_size)
    return ModelConfig(
        vocab_size=vocab_size,
        hidden_size=width,
        num_layers=settings.get("n_layer", 12),
        num_heads=settings.get("n_head", 12),
        mlp_size=settings.get("n_inner") or (4 * width if isinstance(width, int) else 0),
        window=settings.get("n_positions", 1024),
        activation=settings.activation("activation_function", "gelu_new"),
        norm_epsilon=settings.get("layer_norm_epsilon", 1e-5),
        tied_head=settings.get("tie_word_embeddings", True),
        end_token=end_token if has_end else None,
    )


def _layer(tensors: Tensors, name: str, config: ModelConfig) -> Weights:
    def linear(part: str, inputs: int, outputs: int) -> Weights:
        """GPT-2 stores its matrices as [inputs, outputs], so they are transposed."""
        return {
            "weight": then(tensors.take(f"{name}.{part}.weight", inputs, outputs), np.transpose),
            "bias": tensors.take(f"{name}.{part}.bias", outputs),
        }

    width = config.hidden_size
    return {
        "attention_norm": tensors.norm(f"{name}.ln_1", width),
        "attention": {
            **split_in_three(linear("attn.c_attn", width, 3 * width)),
            "output": linear("attn.c_proj", width, width),
        },
        "mlp_norm": tensors.norm(f"{name}.ln_2", width),
        "mlp": {
            "up": linear("mlp.c_fc", width, config.mlp_size),
            "down": linear("mlp.c_proj", config.mlp_size, width),
        },
    }
