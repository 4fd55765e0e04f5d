"""The peers: run by their own Python, with a job as JSON on standard input.

Each gets the batch size at which it is fastest on a sample, and its model is loaded beforehand.
"""

import copy
import json
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from products import ON_A_CPU, Rates  # type: ignore[import-not-found]

Item = tuple[str, list[str]]
Peer = Callable[[list[Item], int], list[Any]]
"""From items and a batch size to each item's scores or text."""


def harness(model: Any, tokenizer: Any, job: dict[str, Any]) -> Peer:
    def run(items: list[Item], batch: int) -> list[Any]:
        lm = HFLM(pretrained=model, tokenizer=tokenizer, batch_size=batch)
        pairs = [(context, option) for context, options in items for option in options]
        requests = [Instance("loglikelihood", {}, pair, n) for n, pair in enumerate(pairs)]
        scores = iter(lm.loglikelihood(requests, disable_tqdm=True))
        return [[next(scores)[0] for _ in options] for _, options in items]

    return run


def prefix_cache(model: Any, tokenizer: Any, job: dict[str, Any]) -> Peer:
    """The shots once, then the remainders in batches of like length. Labels are single tokens."""

    def run(items: list[Item], batch: int) -> list[Any]:
        prompts = tokenizer([context for context, _ in items]).input_ids
        labels = [token for (token,) in tokenizer(items[0][1]).input_ids]
        ends = zip(min(prompts), max(prompts), strict=False)
        shared = next(place for place, (first, last) in enumerate(ends) if first != last)
        past = model.base_model(torch.tensor([prompts[0][:shared]])).past_key_values
        order = sorted(range(len(prompts)), key=lambda number: len(prompts[number]))
        scores: dict[int, list[float]] = {}
        for start in range(0, len(order), batch):
            numbers = order[start : start + batch]
            rests = [torch.tensor(prompts[number][shared:]) for number in numbers]
            cache = copy.deepcopy(past)
            cache.batch_repeat_interleave(len(numbers))
            # Padding stands on the right, where no token that counts can see it.
            tokens = torch.nn.utils.rnn.pad_sequence(rests, batch_first=True)
            states = model.base_model(tokens, past_key_values=cache).last_hidden_state
            last = states[range(len(rests)), [len(rest) - 1 for rest in rests]]
            logprobs = model.lm_head(last).log_softmax(-1)[:, labels]
            scores.update(zip(numbers, logprobs.tolist(), strict=True))
        return [scores[number] for number in range(len(items))]

    return run


def generate(model: Any, tokenizer: Any, job: dict[str, Any]) -> Peer:
    """Greedy, up to the end of the line, in batches of like length."""
    tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.eos_token
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    ends = [tokenizer.eos_token_id, *(t for t, piece in enumerate(pieces) if "\n" in piece)]
    settings = {"do_sample": False, "eos_token_id": ends, "pad_token_id": tokenizer.eos_token_id}

    def run(items: list[Item], batch: int) -> list[Any]:
        order = sorted({context for context, _ in items}, key=lambda text: (len(text), text))
        answers: dict[str, str] = {}
        for start in range(0, len(order), batch):
            contexts = order[start : start + batch]
            inputs = tokenizer(contexts, return_tensors="pt", padding=True)
            made = model.generate(**inputs, max_new_tokens=job["max_tokens"], **settings)
            new = made[:, inputs.input_ids.shape[1] :]
            texts = tokenizer.batch_decode(new, skip_special_tokens=True)
            answers.update(zip(contexts, texts, strict=True))
        return [answers[context].partition("\n")[0] for context, _ in items]

    return run


def timed(peer: Peer, items: list[Item], batch: int) -> tuple[float, list[Any]]:
    started = time.perf_counter()
    results = peer(items, batch)
    return time.perf_counter() - started, results


@torch.inference_mode()
def main() -> None:
    job = json.load(sys.stdin)
    model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype="float32").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    make = {peer.__name__: peer for peer in (harness, prefix_cache, generate)}[job["peer"]]
    peer, items = make(model, tokenizer, job), job["items"]
    rates = Rates(ON_A_CPU, torch.from_numpy, torch.mm)
    rates.sample()
    peer(items[:2], 2)  # pages the weights in
    sample = items[: job["sample"]]
    batch = min(job["batches"], key=lambda batch: timed(peer, sample, batch)[0])
    rates.sample()
    seconds, results = timed(peer, items, batch)
    rates.sample()
    versions = ", ".join(f"{n} {version(n)}" for n in ("torch", "transformers", "lm_eval"))
    facts = {"seconds": seconds, "batch": batch, "rate": rates.best, "versions": versions}
    print(json.dumps(facts | {"results": results}))


if __name__ == "__main__":
    main()
