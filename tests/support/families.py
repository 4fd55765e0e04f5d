"""Small random models of each family but GPT-2, in their own formats, with real tokenizer files."""

import io
import json

import ml_dtypes
import numpy as np
import sentencepiece
import torch_files
from safetensors.numpy import save_file
from scipy.special import expit
from tiny import END_ID, MERGES, VOCABULARY, attended, tokenizer_json

PIECES = 330
SENTENCES = [
    "Mood: sad glad good bad very not enough",
    "Paris is in France now. N/A [MASK] 0123456789",
    "北京是中国的首都。",
    "Review: the quick brown fox jumps over a lazy dog",
]


def piece_model():
    """With icetk's ids for the unknown, start and end pieces, and a piece for every byte."""
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=file,
        model_type="bpe",
        vocab_size=PIECES,
        byte_fallback=True,
        minloglevel=2,
    )
    return file.getvalue()


def random_tensors(shapes, dtype, seed=0, scale=0.2):
    random = np.random.default_rng(seed)
    return {
        name: random.normal(name.endswith("norm.weight"), scale, shape).astype(dtype)
        for name, shape in shapes.items()
    }


def glm_layer_shapes(name, width, up, down, ranks=1):
    parts = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "attention.query_key_value": (3 * width // ranks, width),
        "attention.dense": (width, width // ranks),
        "mlp.dense_h_to_4h": (up // ranks, width),
        "mlp.dense_4h_to_h": (width, down // ranks),
    }
    weights = {f"{name}.{part}.weight": shape for part, shape in parts.items()}
    return weights | {f"{name}.{part}.bias": shape[:1] for part, shape in parts.items()}


def save_glm(folder, vocabulary="gpt2", vocab_size=384, window=256, prefix=""):
    """`vocabulary` is gpt2, pieces or None."""
    width = 32
    shapes = {"word_embeddings.weight": (vocab_size, width)}
    for table in ("position_embeddings", "block_position_embeddings"):
        shapes[f"transformer.{table}.weight"] = (window + 1, width)
    shapes |= {f"transformer.final_layernorm.{kind}": (width,) for kind in ("weight", "bias")}
    for number in range(2):
        shapes |= glm_layer_shapes(f"transformer.layers.{number}", width, 4 * width, 4 * width)
    tensors = {prefix + name: t for name, t in random_tensors(shapes, np.float16).items()}
    torch_files.save(tensors, folder / "pytorch_model.bin")
    config = {"model_type": "glm", "vocab_size": vocab_size, "hidden_size": width, "num_layers": 2}
    config |= {"num_attention_heads": 4, "max_sequence_length": window}
    (folder / "config.json").write_text(json.dumps(config))
    if vocabulary == "gpt2":
        (folder / "vocab.json").write_text(json.dumps(VOCABULARY))
        (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in MERGES))
    if vocabulary == "pieces":
        (folder / "cog-pretrain.model").write_bytes(piece_model())
    return folder


def glm130b_shapes(ranks, vocab_size, width, inner, layers):
    shapes = {"transformer.word_embeddings.weight": (vocab_size // ranks, width)}
    shapes |= {f"transformer.final_layernorm.{kind}": (width,) for kind in ("weight", "bias")}
    for number in range(layers):
        shapes |= glm_layer_shapes(f"transformer.layers.{number}", width, 2 * inner, inner, ranks)
    return shapes


def save_glm130b(folder, ranks=2, vocab_size=384, tokenizer=True, frequencies=True):
    """One model of 4 heads, however many `ranks` share it."""
    whole = random_tensors(glm130b_shapes(1, vocab_size, 32, 48, 2), np.float16)
    if frequencies:
        whole["transformer.layers.0.attention.rotary_emb.inv_freq"] = np.ones(4, np.float32)

    def share(name, tensor, rank):
        if "h_to_4h" in name:
            return np.concatenate([np.split(half, ranks)[rank] for half in np.split(tensor, 2)])
        if "query_key_value" in name or "word_embeddings" in name:
            return np.split(tensor, ranks)[rank]
        return np.split(tensor, ranks, axis=1)[rank] if tensor.ndim == 2 else tensor

    for rank in range(ranks):
        state = {"module": {name: share(name, tensor, rank) for name, tensor in whole.items()}}
        torch_files.save(state, folder / "7" / f"mp_rank_{rank:02d}_model_states.pt")
    (folder / "latest").write_text("7\n")
    if tokenizer:
        (folder / "ice_text.model").write_bytes(piece_model())
    return folder


class Llama:
    """With a NumPy statement of what it computes. Keywords are fields of `config.json`."""

    def __init__(self, **fields):
        sizes = {"vocab_size": 384, "hidden_size": 32, "intermediate_size": 48}
        sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
        self.config = {"model_type": "llama", **sizes, "max_position_embeddings": 256, **fields}
        self.head = self.config.get("head_dim", 8)
        inner, self.heads = self.config["intermediate_size"], self.config["num_attention_heads"]
        wide, narrow = self.heads * self.head, self.config["num_key_value_heads"] * self.head
        shapes = {"model.embed_tokens.weight": (384, 32), "model.norm.weight": (32,)}
        if not self.config.get("tie_word_embeddings"):
            shapes["lm_head.weight"] = (384, 32)
        parts = {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
        parts |= {"self_attn.q_proj": (wide, 32), "self_attn.o_proj": (32, wide)}
        parts |= {"self_attn.k_proj": (narrow, 32), "self_attn.v_proj": (narrow, 32)}
        parts |= {"mlp.gate_proj": (inner, 32), "mlp.up_proj": (inner, 32)}
        parts |= {"mlp.down_proj": (32, inner)}
        for number in range(2):
            for part, shape in parts.items():
                shapes[f"model.layers.{number}.{part}.weight"] = shape
                if "self_attn" in part and self.config.get("attention_bias"):
                    shapes[f"model.layers.{number}.{part}.bias"] = shape[:1]
        self.tensors = random_tensors(shapes, np.float32)

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        (folder / "tokenizer.json").write_text(tokenizer_json())
        save_file(self.tensors, folder / "model.safetensors")
        return folder

    def frequencies(self):
        plain = self.config.get("rope_theta", 1e4) ** -(np.arange(0, self.head, 2) / self.head)
        if not (scaling := self.config.get("rope_scaling")):
            return plain
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        waves = scaling["original_max_position_embeddings"] / (2 * np.pi / plain)
        kept = np.clip((waves - low) / (high - low), 0, 1)
        return kept * plain + (1 - kept) * plain / scaling["factor"]

    def logits(self, tokens, positions=None, attend=None, gates=None, seen=None, attention=None):
        """As `Tiny.logits`."""
        seen = [] if seen is None else seen
        size, weights = len(tokens), {k: v.astype(np.float64) for k, v in self.tensors.items()}
        positions = range(size) if positions is None else positions
        turn = np.exp(1j * np.outer(positions, self.frequencies()))

        def norm(x, name):
            return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

        def linear(x, name):
            return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

        def heads(x, name, rotated):
            split = linear(x, name).reshape(size, -1, self.head).transpose(1, 0, 2)
            split = np.repeat(split, self.heads // len(split), axis=0)
            real, imaginary = np.split(split, 2, -1)
            return (real + 1j * imaginary) * turn if rotated else split

        x = weights["model.embed_tokens.weight"][list(tokens)]
        seen.append(x)
        for number, layer in enumerate(["model.layers.0", "model.layers.1"]):
            y = norm(x, f"{layer}.input_layernorm")
            q, k, v = (heads(y, f"{layer}.self_attn.{p}_proj", p != "v") for p in "qkv")
            scores = (q @ k.conj().transpose(0, 2, 1)).real / np.sqrt(self.head)
            mixed = attended(scores, v, number, attend, gates, attention, seen)
            x = x + linear(mixed.transpose(1, 0, 2).reshape(size, -1), f"{layer}.self_attn.o_proj")
            y = norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (linear(y, f"{layer}.mlp.{part}_proj") for part in ("gate", "up"))
            x = x + linear(gate * expit(gate) * up, f"{layer}.mlp.down_proj")
            seen.append(x)
        head = weights.get("lm_head.weight", weights["model.embed_tokens.weight"])
        return norm(x, "model.norm") @ head.T


WINDOW = 6
_SIZES = {"vocab_size": 384, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
_SIZES |= {"num_attention_heads": 4, "max_position_embeddings": 256, "eos_token_id": END_ID}
_GROUPED = _SIZES | {"num_key_value_heads": 2, "sliding_window": WINDOW}
_GEMMA = _GROUPED | {"head_dim": 12, "query_pre_attn_scalar": 5}
_GEMMA3 = _GEMMA | {"model_type": "gemma3_text", "sliding_window_pattern": 2}
CONFIGS = {
    "qwen2": _GROUPED
    | {"model_type": "qwen2", "rope_theta": 500.0, "tie_word_embeddings": True}
    | {"use_sliding_window": True, "max_window_layers": 1},
    # Its window is switched off, as in the released models.
    "qwen3": _GROUPED | {"model_type": "qwen3", "head_dim": 12, "max_window_layers": 0},
    "mistral": _GROUPED | {"model_type": "mistral", "rms_norm_eps": 1e-2, "bos_token_id": 2},
    "gemma2": _GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3": _GEMMA3 | {"rope_theta": 2000.0, "rope_local_base_freq": 30.0},
    "gemma3-multimodal": {
        "model_type": "gemma3",
        "text_config": _GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "vision_config": {"model_type": "siglip_vision_model", "hidden_size": 8}
        | {"intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1},
    },
    "gpt-neox": _SIZES | {"model_type": "gpt_neox", "rotary_pct": 0.5, "rotary_emb_base": 300},
    "gpt-neox-sequential": _SIZES
    | {"model_type": "gpt_neox", "use_parallel_residual": False, "hidden_act": "gelu_fast"},
}
"""Each has a larger embedding table than its tokenizer needs, and leaves fields to the defaults."""


def _neox_shapes():
    parts = {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    parts |= {"attention.query_key_value": (96, 32), "attention.dense": (32, 32)}
    parts |= {"mlp.dense_h_to_4h": (48, 32), "mlp.dense_4h_to_h": (32, 48)}
    modules = {f"layers.{n}.{part}": shape for n in range(3) for part, shape in parts.items()}
    shapes = {"gpt_neox.embed_in.weight": (384, 32), "embed_out.weight": (384, 32)}
    for name, shape in (modules | {"final_layer_norm": (32,)}).items():
        shapes |= {f"gpt_neox.{name}.weight": shape, f"gpt_neox.{name}.bias": shape[:1]}
    return shapes


def _llama_like_shapes(config):
    kind, head = config["model_type"], config.get("head_dim", 8)
    parts = {"self_attn.q_proj": (4 * head, 32), "self_attn.o_proj": (32, 4 * head)}
    parts |= {"self_attn.k_proj": (2 * head, 32), "self_attn.v_proj": (2 * head, 32)}
    parts |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32), "mlp.down_proj": (32, 48)}
    parts |= {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    if kind.startswith("gemma"):
        parts |= {"pre_feedforward_layernorm": (32,), "post_feedforward_layernorm": (32,)}
    if kind in ("qwen3", "gemma3_text"):
        parts |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    layer = {f"{part}.weight": shape for part, shape in parts.items()}
    if kind == "qwen2":
        layer |= {f"self_attn.{p}_proj.bias": parts[f"self_attn.{p}_proj"][:1] for p in "qkv"}
    shapes = {f"model.layers.{n}.{name}": shape for n in range(3) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens.weight": (384, 32), "model.norm.weight": (32,)}
    is_tied = config.get("tie_word_embeddings", kind.startswith("gemma"))
    return shapes if is_tied else shapes | {"lm_head.weight": (384, 32)}


def family_tensors(name):
    """Gemma's are in bfloat16, as released, with gains around zero."""
    config = CONFIGS[name].get("text_config", CONFIGS[name])
    shapes = _neox_shapes() if name.startswith("gpt-neox") else _llama_like_shapes(config)
    tensors = random_tensors(shapes, np.float32, scale=0.3)
    if name.startswith("gemma"):
        tensors["model.embed_tokens.weight"] /= 2  # or a tied head would only repeat its input
        tensors = {
            key: (tensor - key.endswith("norm.weight")).astype(ml_dtypes.bfloat16)
            for key, tensor in tensors.items()
        }
    if "text_config" in CONFIGS[name]:
        tensors = {f"language_model.{key}": tensor for key, tensor in tensors.items()}
        tensors["vision_tower.vision_model.post_layernorm.bias"] = np.ones(8, np.float32)
        tensors["multi_modal_projector.mm_soft_emb_norm.weight"] = np.ones(8, np.float32)
    return tensors


def save_family(folder, name):
    """Saves the model of `CONFIGS[name]`. `golden/families.json` has what it should compute."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[name]))
    (folder / "tokenizer.json").write_text(tokenizer_json())
    save_file(family_tensors(name), folder / "model.safetensors")
    return folder
