"""The fastest CPU peers, OpenVINO and llama.cpp, on gpt2 in float32. Run like `in_torch.py`.

Both compute the shared prefix once, and pack several items into each pass. They are handed token
ids, so unlike tare's, their time leaves out tokenising.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

Tokens = list[int]
Peer = Callable[[Tokens, list[list[Tokens]]], Iterator[np.ndarray]]
"""From the prefix and the passes' items to each pass's logits [items, vocabulary]."""

_THREADS = os.cpu_count() or 1
_MOST_ITEMS = 63
_HEAD_ITEMS = 64


def openvino(job: dict[str, Any]) -> Peer:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports its use
    import openvino as ov  # type: ignore[import-not-found]
    from openvino import opset13 as ops
    from safetensors.numpy import load_file

    config = json.loads(Path(job["model"], "config.json").read_text())
    tensors = load_file(Path(job["model"], "model.safetensors"))
    layers, heads, width = config["n_layer"], config["n_head"], config["n_embd"]
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": _THREADS}

    def project(x: Any, name: str) -> Any:
        matrix = tensors[f"{name}.weight"].T.copy()
        return ops.matmul(x, matrix, False, True) + tensors[f"{name}.bias"]

    def normalise(x: Any, name: str) -> Any:
        standard = ops.mvn(x, np.array([-1]), True, config["layer_norm_epsilon"], "inside_sqrt")
        return standard * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def build(has_prefix: bool) -> Any:
        shapes = [[1, -1, width], [1, 1, -1, -1], *[[1, heads, -1, width // heads]] * (2 * layers)]
        inputs = [ops.parameter(s, np.float32) for s in (shapes if has_prefix else shapes[:2])]
        (x, mask, *cached), last, produced = inputs, ops.parameter([-1], np.int64), []
        for number in range(layers):
            name = f"h.{number}"
            fused = project(normalise(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
            by_head = ops.reshape(fused, [1, -1, 3 * heads, width // heads], False)
            query, *pair = ops.split(ops.transpose(by_head, [0, 2, 1, 3]), 1, 3).outputs()
            produced += pair
            if has_prefix:
                pair = [ops.concat([cached.pop(0), own], 2) for own in pair]
            mixed = ops.transpose(
                ops.scaled_dot_product_attention(query, *pair, mask), [0, 2, 1, 3]
            )
            x = x + project(ops.reshape(mixed, [1, -1, width], False), f"{name}.attn.c_proj")
            x = ops.gather(x, last, 1) if number == layers - 1 else x
            inner = ops.gelu(project(normalise(x, f"{name}.ln_2"), f"{name}.mlp.c_fc"), "tanh")
            x = x + project(inner, f"{name}.mlp.c_proj")
        graph = ov.Model([normalise(x, "ln_f")] if has_prefix else produced, [last, *inputs])
        return ov.compile_model(graph, "CPU", settings)

    def feed(items: list[Tokens], start: int) -> list[np.ndarray]:
        owners = np.concatenate([np.full(len(item), n) for n, item in enumerate(items)])
        offsets = np.concatenate([np.arange(len(item)) for item in items])
        sees = (owners[:, None] == owners) & (offsets[:, None] >= offsets)
        mask = np.pad(np.where(sees, 0, -np.inf), [(0, 0), (start, 0)]).astype(np.float32)
        x = tensors["wte.weight"][np.concatenate(items)] + tensors["wpe.weight"][start + offsets]
        return [np.flatnonzero(np.diff(owners, append=-1)), x[None], mask[None, None]]

    of_prefix, of_items = build(has_prefix=False), build(has_prefix=True)
    states = ops.parameter([-1, width], np.float32)
    logits = ops.matmul(states, tensors["wte.weight"], False, True)
    head = ov.compile_model(ov.Model([logits], [states]), "CPU", settings)

    def run(prefix: Tokens, passes: list[list[Tokens]]) -> Iterator[np.ndarray]:
        cache = of_prefix(feed([prefix], 0)).to_tuple()
        inputs = ([*feed(items, len(prefix)), *cache] for items in passes)
        read = np.concatenate([of_items(each, share_inputs=True)[0][0] for each in inputs])
        return (head(read[n : n + _HEAD_ITEMS])[0] for n in range(0, len(read), _HEAD_ITEMS))

    return run


def llama_cpp_python(job: dict[str, Any]) -> Peer:
    import llama_cpp as llama  # type: ignore[import-not-found]

    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(
        job["gguf"].encode(), llama.llama_model_default_params()
    )
    words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 1024
    settings.n_threads = settings.n_threads_batch = _THREADS
    settings.n_seq_max, settings.kv_unified = _MOST_ITEMS + 1, True
    settings.flash_attn_type = job["flash_attention"]
    context = llama.llama_init_from_model(model, settings)
    memory, batch = llama.llama_get_memory(context), llama.llama_batch_init(1024, 0, 1)

    def decode(sequences: dict[int, Tokens], start: int) -> np.ndarray:
        entries = [
            (token, start + place, number, place + 1 == len(tokens))
            for number, tokens in sequences.items()
            for place, token in enumerate(tokens)
        ]
        batch.n_tokens = len(entries)
        for n, entry in enumerate(entries):
            batch.token[n], batch.pos[n], batch.seq_id[n][0], batch.logits[n] = entry
            batch.n_seq_id[n] = 1
        if llama.llama_decode(context, batch):
            sys.exit("llama_decode failed")
        return np.ctypeslib.as_array(
            llama.llama_get_logits(context), (len(sequences), words)
        ).copy()

    def run(prefix: Tokens, passes: list[list[Tokens]]) -> Iterator[np.ndarray]:
        llama.llama_memory_clear(memory, True)
        decode({0: prefix}, 0)
        for sequences in (dict(enumerate(items, 1)) for items in passes):
            for number in sequences:
                llama.llama_memory_seq_cp(memory, 0, number, -1, -1)
            yield decode(sequences, len(prefix))
            for number in sequences:
                llama.llama_memory_seq_rm(memory, number, -1, -1)

    return run


def timed(peer: Peer, prompts: list[Tokens], labels: Tokens, size: int) -> tuple[float, list[Any]]:
    started, ends = time.perf_counter(), zip(min(prompts), max(prompts), strict=False)
    shared = next(place for place, (first, last) in enumerate(ends) if first != last)
    passes: list[list[Tokens]] = [[]]
    for rest in (prompt[shared:] for prompt in prompts):
        if sum(map(len, passes[-1])) + len(rest) > size or len(passes[-1]) == _MOST_ITEMS:
            passes.append([])
        passes[-1].append(rest)
    scores = []
    for logits in peer(prompts[0][:shared], passes):
        logits = logits - logits.max(1, keepdims=True)
        scores += (logits[:, labels] - np.log(np.exp(logits).sum(1, keepdims=True))).tolist()
    return time.perf_counter() - started, scores


def main() -> None:
    job = json.load(sys.stdin)
    peer = {each.__name__: each for each in (openvino, llama_cpp_python)}[job["peer"]](job)
    prompts, labels = job["prompts"], job["labels"]
    timed(peer, prompts[:2], labels, min(job["batches"]))  # pages the weights in
    sample = prompts[: job["sample"]]
    batch = min(job["batches"], key=lambda size: timed(peer, sample, labels, size)[0])
    seconds, results = timed(peer, prompts, labels, batch)
    facts = {"seconds": seconds, "batch": batch, "versions": version(job["peer"])}
    print(json.dumps(facts | {"results": results}))


if __name__ == "__main__":
    main()
