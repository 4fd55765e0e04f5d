"""Opens the tiny GLM checkpoints and the official code's output for them."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import gpt

GOLDEN = Path(__file__).parents[1] / "golden/glm"
FOLDERS = ["hf-glm", "glm130b-tp2", "glm130b-tp2-int8", "glm130b-tp2-int4"]
FIELDS = {"eos": "end", "[CLS]": "start", "[MASK]": "mask", "[gMASK]": "gmask"}
FIELDS |= {"sop": "sop", "eop": "eop"}


def open_golden(folder, **overrides):
    cases = json.loads((folder / "cases.json").read_text())
    special = {f"{FIELDS[k]}_token": v for k, v in cases["special_tokens"].items() if k in FIELDS}
    lm = gpt.load(folder, **special, **overrides)
    arrays = np.load(folder / "expected.npz")
    return SimpleNamespace(lm=lm, cases=cases, arrays=arrays, is_hub=folder.name == "hf-glm")


def layout(task):
    if task.get("unidirectional"):
        return "causal"
    return "gmask" if task.get("use_task_mask") else "infill"
