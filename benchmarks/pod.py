"""Measures the padding in a run on 64 devices, and how its overhead grows with the cell count.

    python benchmarks/pod.py [--data-dir DIR]        a few minutes

The devices are virtual. The model is tiny but has GPT-2's tokenizer, so its rows are as long as
those of real prompts. Times are processor time.
"""

import argparse
import importlib
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import experiments
import gpt
from gpt import loading
from gpt.checkpoints import hub

DEVICES, CELLS = 64, 40


def tiny_model(folder: Path) -> Path:
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    model = importlib.import_module("tiny").Tiny(window=1024, heads=1, width=8, layers=1)
    model.config["vocab_size"] = 50257
    model.tensors["wte.weight"] = np.random.default_rng(0).standard_normal((50257, 8), np.float32)
    shutil.copy(hub.locate("gpt2", weights=False) / "tokenizer.json", model.save(folder))
    return folder


def measured_run(lm: gpt.LanguageModel, **options: Any) -> float:
    started = time.process_time()
    loaded = mock.patch.object(loading, "open_model", return_value=lm)
    with tempfile.TemporaryDirectory() as out, loaded:
        str(experiments.run(out=out, methods="contextual", report=False, **options))
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    data_dir = parser.parse_args().data_dir
    jax.config.update("jax_num_cpu_devices", DEVICES)
    with tempfile.TemporaryDirectory() as scratch:
        model = gpt.convert(tiny_model(Path(scratch, "source")), Path(scratch, "model"))
        lm = gpt.load(model, mesh={"data": DEVICES})
        measured_run(lm, model=model, task="sst2", shots=8, seeds=range(CELLS), data_dir=data_dir)
        tokens, padded = lm.engine.tokens, lm.engine.padded_tokens
        print(
            f"{CELLS} cells of 8-shot SST-2 on {DEVICES} devices: {tokens / padded:.1%} of "
            f"{padded:,} positions hold a token, {tokens / CELLS:,.0f} per cell",
            flush=True,
        )
        # Without shots all seeds have the same prompts, so nothing but bookkeeping is left.
        small: dict[str, Any] = {"model": model, "task": "demo", "shots": 0, "limit": 2}
        _, few, many = (measured_run(lm, **small, seeds=range(n)) for n in (1, 1000, 10_000))
        print(f"1,000 cells take {few:.1f} s and 10,000 take {many:.1f} s: {many / few:.1f} times")


if __name__ == "__main__":
    main()
