"""Writes `families.json`: what Hugging Face's implementations give in float32 on a CPU.

    python tests/golden/record_families.py

Run it in an environment of its own, with torch, transformers, scipy, sentencepiece and ml_dtypes.
It also counts the parameters of the models in `released_configs.json`. There, Pythia's settings
come from the hub, and the others' from copies of their `config.json` in public repositories.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers

sys.path.append(str(Path(__file__).parents[1] / "support"))

from families import CONFIGS, WINDOW, save_family

TOKENS = [2, *(3 + n * n % 257 for n in range(39))]
PROMPT_LENGTHS, NEW_TOKENS = (3, 21), 10
OF_IMAGES = ("vision_tower", "multi_modal_projector")


def load(folder):
    """Only the eager implementation applies Gemma 2's soft cap to the attention scores."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    unmatched = [*report["missing_keys"], *report["unexpected_keys"]]
    assert all(any(part in name for part in OF_IMAGES) for name in unmatched), unmatched
    return model


def greedy(model, tokens):
    written = []
    while len(written) < NEW_TOKENS:
        written.append(int(model(torch.tensor([tokens + written])).logits[0, -1].argmax()))
    return written


def beams(model, tokens, width=3, steps=8):
    """The plain algorithm, without a cache, and with the end token left out of the softmax."""
    live = [(0.0, [])]
    for _ in range(steps):
        logits = model(torch.tensor([tokens + written for _, written in live])).logits[:, -1]
        logits[:, model.config.get_text_config().eos_token_id] = -torch.inf
        longer = [
            (score + logprob, [*written, token])
            for (score, written), row in zip(live, logits.log_softmax(-1).tolist(), strict=True)
            for token, logprob in enumerate(row)
        ]
        live = sorted(longer, reverse=True)[:width]
    return [written for _, written in live]


def rounded(values):
    return values.double().round(decimals=6).tolist()


def record(name, folder):
    model = load(save_family(folder / "source", name))
    outputs = model(torch.tensor([TOKENS]), output_attentions=True, output_hidden_states=True)
    logprobs = outputs.logits[0].log_softmax(-1)
    model.save_pretrained(folder / "saved")
    text_model = [p for key, p in model.named_parameters() if not any(w in key for w in OF_IMAGES)]
    return {
        "logprobs": rounded(logprobs[range(len(TOKENS) - 1), TOKENS[1:]]),
        "weights": [rounded(layer[0, -1, -1, -WINDOW - 2 :]) for layer in outputs.attentions],
        # The last of transformers' states comes after the final norm.
        "states": [rounded(layer[0, -1, :4]) for layer in outputs.hidden_states[:-1]],
        "beams": [beams(model, TOKENS[:length]) for length in PROMPT_LENGTHS],
        "greedy": [greedy(model, TOKENS[:length]) for length in PROMPT_LENGTHS],
        "parameters": sum(parameter.numel() for parameter in text_model),
        "saved_config": json.loads((folder / "saved/config.json").read_text()),
    }


def released(config, folder):
    """Counts the parameters without allocating them, and saves the config in today's spelling."""
    (folder / "config.json").write_text(json.dumps(config))
    parsed = transformers.AutoConfig.from_pretrained(folder)
    parsed.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(parsed.get_text_config())
    saved = json.loads((folder / "config.json").read_text())
    return {"parameters": model.num_parameters(), "saved_config": saved}


def by_line(entries):
    """Writes JSON with one line for each entry, which keeps the file short."""
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    here = Path(__file__).parent
    content = {
        "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
        "tokens": TOKENS,
        "prompt_lengths": PROMPT_LENGTHS,
    }
    with torch.no_grad(), tempfile.TemporaryDirectory() as work:
        content |= {name: record(name, Path(work, name)) for name in CONFIGS}
        configs = json.loads((here / "released_configs.json").read_text())
        content |= {name: released(config, Path(work)) for name, config in configs.items()}
    (here / "families.json").write_text(by_line(content))
