"""Runs a peer in its own environment, and compares first its results and then its time."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gpt
from benchmarks.speed.figures import DisagreementError, Lines, each_round
from benchmarks.speed.ours import Timing, score, token_counts
from benchmarks.speed.prompts import Cell
from gpt.checking import products
from gpt.checkpoints import hub

_TOLERANCE = 1e-3
_RUNTIME_TOLERANCE = 1e-2  # llama.cpp caches keys and values in 16 bits
_RUNTIMES: dict[str, dict[str, Any]] = {
    "OpenVINO": {"peer": "openvino"},
    "llama.cpp": {"peer": "llama_cpp_python", "flash_attention": 0},
    "llama.cpp with flash attention": {"peer": "llama_cpp_python", "flash_attention": 1},
}
_NEAR_TIES = 0.01
"""The share of generated answers that may differ, since rounding decides a near tie."""


class Peer(NamedTuple):
    title: str
    function: str
    """Its name in `in_torch.py`."""
    batches: tuple[int, ...]
    sample: int
    """How many items are used to choose the best of the batch sizes."""
    is_slow: bool = True
    """Whether it shares nothing between items, so that its time can be scaled from a subset."""


HARNESS = Peer("the harness", "harness", (1, 4, 8, 16), 16)
PREFIX_CACHE = Peer("a hand-written prefix cache", "prefix_cache", (8, 16, 32), 96, is_slow=False)
GENERATE = Peer("transformers' generate", "generate", (4, 8, 16), 16)


def against(
    peer: Peer,
    lm: gpt.LanguageModel,
    cell: Cell,
    ours: Timing,
    flags: Namespace,
    **job: Any,
) -> Lines:
    """PyTorch's rate of matrix products is printed too, since it differs from JAX's."""
    if not flags.peers:
        return
    count = len(cell.contexts)
    size = max(round(count * flags.peer_share), 2) if peer.is_slow else count
    numbers = np.unique(np.linspace(0, count - 1, size).round().astype(int)).tolist()
    items = [(cell.contexts[number], cell.options[number]) for number in numbers]
    job |= {"peer": peer.function, "batches": peer.batches, "sample": peer.sample, "items": items}
    theirs = run_script(flags.peers, job | {"model": str(hub.locate("gpt2"))})
    yield f"{peer.title} ({theirs['versions']})"
    yield "  " + agreement([ours.result[number] for number in numbers], theirs["results"])
    tokens = np.array(token_counts(lm, cell))
    seconds = theirs["seconds"] * tokens.sum() / tokens[numbers].sum()
    scaled = f", scaled by tokens from {len(items)} of {count} items" if len(items) < count else ""
    ratio = seconds / min(ours.seconds)
    yield f"  {seconds:.1f} s at batch {theirs['batch']}{scaled}; tare is {ratio:.2f} times as fast"
    yield f"  PyTorch's products: {theirs['rate'] / 1e9:.0f} GFLOP/s at best"


def against_runtimes(lm: gpt.LanguageModel, cell: Cell, flags: Namespace) -> Lines:
    """These peers bring their own matrix products, so the times are compared as they are.

    The contestants take turns, a round each, because a shared host's speed drifts over minutes.
    """
    if not flags.peers:
        return
    sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
    folder = hub.locate("gpt2")
    requests = [lm.requests(*pair, "causal") for pair in zip(*cell, strict=True)]
    job: dict[str, Any] = {"model": str(folder), "sample": 64}
    job["prompts"] = [first.context.tokens for first, *_ in requests]
    job["labels"], job["batches"] = [request.answer[0] for request in requests[0]], (128, 256, 512)
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf = importlib.import_module("llama_server").write_gguf
        job["gguf"] = str(write_gguf(folder, Path(scratch, "gpt2.gguf")))
        ours: list[float] = []
        rounds: dict[str, list[dict[str, Any]]] = {title: [] for title in _RUNTIMES}
        for _ in range(flags.rounds):
            timing = score(lm, [cell], 1)
            ours += timing.seconds
            for title, settings in _RUNTIMES.items():
                chosen = {"batches": [rounds[title][0]["batch"]]} if rounds[title] else {}
                theirs = run_script(flags.peers, job | settings | chosen, "in_runtimes.py")
                finding = agreement(timing.result, theirs["results"], _RUNTIME_TOLERANCE)
                rounds[title].append(theirs | {"agreement": finding})
    yield f"taking turns with the runtimes, tare: {each_round(ours)}"
    for title, turns in rounds.items():
        first, seconds = turns[0], [turn["seconds"] for turn in turns]
        yield f"{title} ({first['versions']})"
        yield f"  {first['agreement']}"
        yield f"  {each_round(seconds)}, with up to {first['batch']} tokens in a pass"
        yield f"  tare is {min(seconds) / min(ours):.2f} times as fast"


def agreement(ours: Sequence[Any], theirs: Sequence[Any], tolerance: float = _TOLERANCE) -> str:
    if isinstance(ours[0], str):
        equal = sum(a == b for a, b in zip(ours, theirs, strict=True))
        finding, agrees = (
            f"{equal} of {len(ours)} answers are equal",
            equal >= (1 - _NEAR_TIES) * len(ours),
        )
    else:
        difference = np.abs(np.subtract(ours, theirs)).max()
        finding, agrees = f"scores differ by {difference:.1e} at most", difference <= tolerance
    if not agrees:
        raise DisagreementError(f"A peer does not compute what tare does: {finding}.")
    return finding


def run_script(python: str, job: dict[str, Any], name: str = "in_torch.py") -> dict[str, Any]:
    script = Path(__file__).with_name(name)
    # The peers' Python cannot import the package `gpt`, only this module of it.
    env = os.environ | {"PYTHONPATH": str(Path(products.__file__).parent)}
    done = subprocess.run(
        [python, script], input=json.dumps(job), capture_output=True, text=True, env=env
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise DisagreementError(f"The peer failed ({cause}). See --help for what it needs.")
    return dict(json.loads(done.stdout.splitlines()[-1]))
