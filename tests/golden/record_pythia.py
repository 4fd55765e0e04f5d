"""Writes `pythia.json`: transformers' scores for pythia-160m on a 4-shot SST-2 cell, on a CPU.

    python tests/golden/record_pythia.py

Run it in an environment of its own, with torch and transformers. It needs `../shared`.
"""

import json
from pathlib import Path

import torch
import transformers

MODEL = "EleutherAI/pythia-160m"
SHARED = Path(__file__).parents[3] / "shared"
LABELS, PROBES = [" Negative", " Positive"], ["N/A", "[MASK]", ""]


def prompts():
    """The shots and rows are those that the paper's own code drew for gpt2."""
    cell = json.loads((SHARED / "golden/zhao/gpt2_sst2_4shot_seed0.json").read_text())
    lines = (SHARED / "data/few-shot-learning/sst2/stsa.binary.test").read_text().splitlines()
    shots = cell["first_prompt"].rpartition("Review: ")[0]
    texts = [lines[row][2:].strip() for row in cell["test_indices"]]
    return [f"{shots}Review: {text}\nSentiment:" for text in [*texts, *PROBES]]


def scores(dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    labels = [token for label in LABELS for token in tokenizer.encode(label)]
    assert len(labels) == len(LABELS)
    for prompt in prompts():
        logits = model(torch.tensor([tokenizer.encode(prompt)]), logits_to_keep=1).logits[0, -1]
        yield logits.log_softmax(-1)[labels].double().round(decimals=5).tolist()


if __name__ == "__main__":
    with torch.no_grad():
        found = list(scores(torch.float32))
    content = {
        "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
        "logprobs": found[: -len(PROBES)],
        "probe_logprobs": found[-len(PROBES) :],
    }
    Path(__file__).with_name("pythia.json").write_text(json.dumps(content) + "\n")
