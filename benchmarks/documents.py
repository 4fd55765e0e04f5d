"""Peak memory of `tare run` on one document of 1 MB and one of 10 MB, with a tiny random model.

    python benchmarks/documents.py        about three minutes

The document is one line of a compressed Pile file.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import zstandard

from benchmarks.speed.processes import cost_of

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from tiny import WORDS, Tiny  # type: ignore[import-not-found]


def peak_megabytes(folder: Path, megabytes: float) -> float:
    words = [word.replace("Ġ", " ") for word in WORDS]
    size = int(megabytes * 1e6)
    text = "".join(np.random.default_rng(0).choice(words, size // 4))[:size]
    data = folder / f"data-{megabytes}"
    (data / "pile").mkdir(parents=True)
    line = json.dumps({"text": text}).encode()
    (data / "pile/test.jsonl.zst").write_bytes(zstandard.compress(line))
    flags = ["--model", folder / "model", "--task", "pile", "--data-dir", data, "--no-report"]
    cost = cost_of("run", *flags, "--out", data / "run")
    if json.loads((data / "run/results.json").read_text())["cells"][0]["bytes"] != size:
        sys.exit("The run did not score the whole document.")
    return 1000 * cost.gigabytes


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        os.environ["TARE_CACHE_DIR"] = str(Path(name, "cache"))
        Tiny(layers=1).save(Path(name, "model"))
        peak_megabytes(Path(name), 0.2)  # converts and compiles, which would blur the comparison
        small, large = (peak_megabytes(Path(name), size) for size in (1, 10))
    print(f"1 MB: {small:.0f} MB; 10 MB: {large:.0f} MB; ratio {large / small:.2f}")


if __name__ == "__main__":
    main()
