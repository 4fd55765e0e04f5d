"""Peak memory of `tare convert` on a synthetic GLM-130B checkpoint of 4 GB in 8 ranks.

    python -m benchmarks.conversion

It needs 8 GB of temporary disk space.
"""

import importlib
import math
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.processes import cost_of

RANKS, HEADS = 8, 16
SIZES = {"vocab_size": 150_528, "width": 1536, "inner": 4096, "layers": 63}


def write_ranks(folder: Path) -> None:
    """Uses the tests' writer of PyTorch files. All tensors are slices of one array of noise."""
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    families, torch_files = map(importlib.import_module, ["families", "torch_files"])
    shapes = families.glm130b_shapes(RANKS, **SIZES)
    longest = max(map(math.prod, shapes.values()))
    noise = (0.02 * np.random.default_rng(0).standard_normal(longest + RANKS)).astype(np.float16)
    for rank in range(RANKS):
        state = {n: noise[rank:][: math.prod(shape)].reshape(shape) for n, shape in shapes.items()}
        torch_files.save({"module": state}, folder / f"mp_rank_{rank:02d}_model_states.pt")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        write_ranks(source)
        size = sum(path.stat().st_size for path in source.iterdir())
        cost = cost_of("convert", source, "--out", out, "--num-heads", HEADS)
        largest = 2 * SIZES["vocab_size"] * SIZES["width"]
        print(
            f"{size / 1e9:.2f} GB in {RANKS} ranks, largest tensor {largest / 1e9:.2f} GB: "
            f"peak memory {cost.gigabytes:.2f} GB, "
            f"{cost.processor_seconds:.0f} s of processor time"
        )


if __name__ == "__main__":
    main()
