"""A small random GPT-2 in the hub's format, and a NumPy statement of what it computes."""

import json

import numpy as np
from safetensors.numpy import save_file
from scipy.special import log_softmax, softmax

WORDS = ["foot", "ball", "Ġsad", "Ġglad", "Ġgood", "Ġbad", "Ġvery", "Ġnot", "Ġenough", "Mood"]
END = "<|endoftext|>"


def byte_alphabet():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return [chr(b if b in printable else 256 + others.index(b)) for b in range(256)]


def vocabulary():
    """Every byte, a few whole words, and `football`, which spans `foot` and `ball`."""
    pairs = [(word[:n], word[n]) for word in WORDS for n in range(1, len(word))]
    merges = [*dict.fromkeys(sorted(pairs, key=lambda pair: pair[0][0] != "Ġ")), ("foot", "ball")]
    pieces = [*byte_alphabet(), *("".join(pair) for pair in merges), END]
    return {piece: number for number, piece in enumerate(pieces)}, merges


VOCABULARY, MERGES = vocabulary()
END_ID = VOCABULARY[END]


def tokenizer_json(**replaced):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    content = {
        "version": "1.0",
        "added_tokens": [{"id": END_ID, "content": END, "special": True, **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": VOCABULARY, "merges": [" ".join(m) for m in MERGES]},
    }
    return json.dumps(content | replaced)


class Tiny:
    def __init__(self, seed=0, window=256, heads=4, width=32, layers=2, scale=0.25):
        random = np.random.default_rng(seed)
        self.config = {
            "model_type": "gpt2",
            "vocab_size": len(VOCABULARY) + -len(VOCABULARY) % 4,
            "n_positions": window,
            "n_embd": width,
            "n_layer": layers,
            "n_head": heads,
            "eos_token_id": END_ID,
        }
        shapes = {"wte.weight": (self.config["vocab_size"], width), "wpe.weight": (window, width)}
        parts = {"ln_f": (width,)}
        for number in range(layers):
            parts |= {
                f"h.{number}.ln_1": (width,),
                f"h.{number}.ln_2": (width,),
                f"h.{number}.attn.c_attn": (width, 3 * width),
                f"h.{number}.attn.c_proj": (width, width),
                f"h.{number}.mlp.c_fc": (width, 4 * width),
                f"h.{number}.mlp.c_proj": (4 * width, width),
            }
        for name, shape in parts.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
        self.tensors = {
            name: random.normal("ln_" in name and "weight" in name, scale, shape).astype(np.float32)
            for name, shape in shapes.items()
        }

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        (folder / "tokenizer.json").write_text(tokenizer_json())
        save_file(self.tensors, folder / "model.safetensors")
        return folder

    def logits(self, tokens, positions=None, attend=None):
        size, weights = len(tokens), {k: v.astype(np.float64) for k, v in self.tensors.items()}
        positions = range(size) if positions is None else positions
        attend = np.tri(size, dtype=bool) if attend is None else attend

        def norm(x, name):
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

        def linear(x, name):
            return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

        x = weights["wte.weight"][list(tokens)] + weights["wpe.weight"][list(positions)]
        for layer in (f"h.{number}" for number in range(self.config["n_layer"])):
            fused = linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
            q, k, v = fused.reshape(size, 3, self.config["n_head"], -1).transpose(1, 2, 0, 3)
            scores = np.where(attend, q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1]), -np.inf)
            mixed = (softmax(scores, -1) @ v).transpose(1, 0, 2).reshape(size, -1)
            x = x + linear(mixed, f"{layer}.attn.c_proj")
            up = linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            up = up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up**3)))
            x = x + linear(up, f"{layer}.mlp.c_proj")
        return norm(x, "ln_f") @ weights["wte.weight"].T

    def logprobs(self, context, fed=(), attention="causal", shots_end=0):
        """Log-probabilities after the context and after each token of `fed`."""
        attend = np.tri(len(context) + len(fed), dtype=bool)
        if attention == "prefix":
            attend[:, : len(context)] = True
        if attention == "block":
            attend[:, :shots_end] = True
            attend[shots_end:, : len(context)] = True
        return log_softmax(self.logits([*context, *fed], attend=attend), -1)[len(context) - 1 :]

    def score(self, context, answer, **layout):
        return self.logprobs(context, answer[:-1], **layout)[range(len(answer)), answer].sum()

    def greedy(self, context, count, start=(), **layout):
        tokens = list(start)
        while len(tokens) < count and END_ID not in tokens:
            tokens.append(int(self.logprobs(context, tokens, **layout)[-1].argmax()))
        return tokens


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
