"""Writes `transformers.json`: what Hugging Face's implementations give in float32 on a CPU.

    python tests/golden/record.py

Run it in an environment of its own, with torch, transformers, scipy and sentencepiece.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers

sys.path.append(str(Path(__file__).parents[1] / "support"))

from families import Llama

MODELS = ["distilbert/distilgpt2", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
SHOTS = "Review: A joy.\nSentiment: Positive\n\nReview: Far too long.\nSentiment: Negative\n\n"
CASES = [
    (SHOTS + "Review: I want my money back.\nSentiment:", [" Negative", " Positive"]),
    (SHOTS + "Review: Naïve, but 好 fun.\nSentiment:", [" Negative", " Positive", " not bad"]),
    ("Paris is in", [" France", " the south of Peru"]),
]
LLAMA = {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 8, "rope_theta": 500.0}
TOKENS = [n * n % 311 for n in range(40)]


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def score(model, tokens, start):
    logprobs = model(torch.tensor([tokens])).logits[0, start - 1 : -1].log_softmax(-1)
    return float(logprobs[range(len(logprobs)), tokens[start:]].sum())


def real_model(name):
    model, tokenizer = load(name), transformers.AutoTokenizer.from_pretrained(name)
    for context, options in CASES:
        ids = tokenizer.encode(context)
        written = model.generate(torch.tensor([ids]), max_new_tokens=4, do_sample=False)
        yield {
            "context": context,
            "options": options,
            "logprobs": [score(model, tokenizer.encode(context + o), len(ids)) for o in options],
            "greedy": tokenizer.decode(written[0, len(ids) :]),
        }


def tiny_llama():
    with tempfile.TemporaryDirectory() as folder:
        model = load(Llama(**LLAMA).save(Path(folder)))
        scores = [score(model, TOKENS[:end], end - 1) for end in range(2, len(TOKENS) + 1)]
    return {"config": LLAMA, "tokens": TOKENS, "logprobs": scores}


if __name__ == "__main__":
    with torch.no_grad():
        content = {
            "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
            "models": {name: list(real_model(name)) for name in MODELS},
            "tiny_llama": tiny_llama(),
        }
    Path(__file__).with_name("transformers.json").write_text(json.dumps(content, indent=1) + "\n")
