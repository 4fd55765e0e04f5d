"""Every kind of work that hosts divide. A test runs it on two hosts, and on one device."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import experiments
import gpt
from gpt.devices import hosts
from gpt.devices.shapes import Shapes
from gpt.text.tokenizer import Tokenizer

ONE_SHAPE = Shapes((64,), (256,), reads=(64,), state_sums=(128,))
CONTEXTS = [f"{n} is {'very ' * (n % 5)}good" for n in range(12)]
OPTIONS = [[" sad", " glad enough"]] * len(CONTEXTS)


def fails_at_seed_1(evidence):
    return evidence.logprobs + 1 // (1 - evidence.seed)


def every_other_key(query, key, layer, head):
    return (key.index <= query.index) & ((query.index - key.index) % 2 == 0)


def works(lm, tasks, out):
    def run(task, **options):
        usual = {"model": lm, "out": out, "report": False, "task": tasks / f"{task}.yaml"}
        cells = experiments.run(**usual | options).cells
        return [[r["logprobs"], r["predictions"]] for cell in cells for r in cell.records]

    def failure(*task, **options):
        try:
            run(*task, **options)
        except experiments.RunError as error:
            return str(error).partition(" raised ")[2] or str(error)

    rotating = {"rotate": True, "limit": 10, "methods": "contextual"}
    return {
        "cells": lambda: run("moods", seeds=range(6), **rotating),
        "one cell": lambda: run("moods", seeds=7, limit=60, methods="contextual"),
        "documents": lambda: run("texts"),
        "one document": lambda: run("text"),
        "generation": lambda: run("answers", seeds=0, methods="none"),
        "states": lambda: run("moods", seeds=[8, 9], limit=6, labelled=12, methods="hidden"),
        "masks": lambda: run("moods", seeds=0, attention=["window:4", every_other_key], **rotating),
        "one mask": lambda: run("moods", seeds=1, attention="parallel", **rotating),
        "precision": lambda: run("moods", precision=12, shots=1, limit=8, methods="none"),
        "failing method": lambda: failure("moods", seeds=[0, 1], limit=9, methods=fails_at_seed_1),
        "after the failure": lambda: run("moods", seeds=1, limit=9, methods="none"),
        "failing item": lambda: failure("long", seeds=0, overflow="error"),
        "gradients": lambda: lm.head_gradients(CONTEXTS, OPTIONS, np.ones((12, 2))).tolist(),
    }


def outcomes(model, mesh, tasks, out):
    """For each work: its result, the tokens that this host fed, and the characters it tokenised."""
    lm, encode, characters, found = gpt.load(model, mesh=mesh), Tokenizer.encode, [0], {}
    lm.engine.shapes = ONE_SHAPE

    def counting(text):
        characters[0] += len(text)
        return encode(lm.tokenizer, text)

    lm.tokenizer.encode = lm.tokenizer.encode_context = counting
    for name, work in works(lm, tasks, out).items():
        tokens, characters[0] = lm.engine.tokens, 0
        found[name] = [work(), lm.engine.tokens - tokens, characters[0]]
    for name, whole in [("in memory", mesh), ("spread weights", f"{mesh},fsdp")]:
        other = gpt.from_decoder(gpt.load(model, mesh=whole).decoder, model, name=name)
        other.engine.shapes = ONE_SHAPE
        found[name] = [np.array(other.score(CONTEXTS, OPTIONS)).tolist(), other.engine.tokens, 0]
    return found


def in_own_order(evidence):
    """As a method that loops over a set of strings would be."""
    return evidence.score([text + "?" for text in evidence.inputs[:: (-1) ** hosts.own_rank()]])


def when_hosts_differ(model, mesh, tasks):
    """For each difference between the hosts: the models that the cells name, or the error."""
    lm, rank = gpt.load(model, mesh=mesh), hosts.own_rank()
    lm.name, lm.engine.shapes = f"model{rank}", ONE_SHAPE

    def run(out, task="moods", **options):
        usual = {"model": lm, "report": False, "seeds": 0, "limit": 3, "methods": "none"}
        try:
            cells = experiments.run(task=tasks / f"{task}.yaml", out=out, **usual | options).cells
        except ValueError as error:
            return str(error)
        return [cell.info["model"] for cell in cells]

    return {
        "name": run("name", seeds=[0, 1]),
        "order": run("order", methods=in_own_order),
        "data": run("data", ["moods", "long"][rank], select="nearest-states", overflow="truncate"),
    }


if __name__ == "__main__":
    model, tasks, _, coordinator, _, count, rank = sys.argv[1:]
    hosts.join(coordinator, int(count), int(rank.removeprefix("--rank=")), detect=False)
    mesh = f"data={jax.device_count() // 2},model=2"
    Path("outcomes.json").write_text(json.dumps(outcomes(model, mesh, Path(tasks), Path("run"))))
    Path("differences.json").write_text(json.dumps(when_hosts_differ(model, mesh, Path(tasks))))
