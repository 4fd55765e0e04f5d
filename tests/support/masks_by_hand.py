"""Prompts whose tokens' roles are known, and each layout's mask written as a loop over tokens."""

from types import SimpleNamespace

import numpy as np
from scipy.special import log_softmax
from tiny import VOCABULARY

import gpt

LABELS = [" sad", " glad", " good", " bad"]


class Example:
    """One digit or sign is one token of the tiny vocabulary, and so is each of `LABELS`."""

    def __init__(self, inputs, item, instruction="#!", labels=LABELS):
        shots = [
            ["<", gpt.Input(text), ">", gpt.Label(label), ";"]
            for text, label in zip(inputs, labels, strict=False)
        ]
        parts = ["<", gpt.Input(item), ">"]
        self.prompt = gpt.Prompt(*parts, shots=shots, instruction=instruction)
        self.shots, self.ids, self.roles = len(shots), [], []
        for number, example in enumerate([[instruction], *shots, parts], -1):
            for part in example:
                is_label = isinstance(part, gpt.Label)
                for piece in [part.replace(" ", "Ġ")] if is_label else part:
                    self.ids.append(VOCABULARY[piece])
                    self.roles.append((number, isinstance(part, gpt.Input), is_label, False))

    def tokens(self, fed=0):
        roles = self.roles + [(self.shots, False, False, True)] * fed
        return [
            SimpleNamespace(
                index=np.int64(index),
                shot=np.int64(shot),
                is_item=np.bool_(shot == self.shots),
                **dict(zip(["is_input", "is_label", "is_answer"], np.bool_(flags), strict=True)),
            )
            for index, (shot, *flags) in enumerate(roles)
        ]

    def masks(self, attention, fed, layers, heads):
        tokens, says = self.tokens(fed), BUILT_IN.get(attention, attention)

        def sees(query, key, layer, head):
            is_future = key.is_answer and key.index > query.index
            return query is key or (not is_future and bool(says(query, key, layer, head)))

        return np.array(
            [
                [[[sees(q, k, layer, head) for k in tokens] for q in tokens] for head in heads]
                for layer in layers
            ]
        )

    def positions(self, attention, fed):
        shots = [token.shot for token in self.tokens(fed)]
        if attention != "parallel":
            return range(len(shots))
        opening, longest = shots.count(-1), max(map(shots.count, range(self.shots)), default=0)
        starts = {-1: 0, self.shots: opening + longest}
        return [starts.get(s, opening) + shots[:index].count(s) for index, s in enumerate(shots)]

    def logits(self, model, attention, fed=(), **options):
        heads = model.config.get("n_head") or model.config["num_attention_heads"]
        attend = self.masks(attention, len(fed), np.arange(2), np.arange(heads))
        positions = self.positions(attention, len(fed))
        return model.logits([*self.ids, *fed], positions, attend, **options)

    def score(self, model, attention, answer, **options):
        logits = self.logits(model, attention, answer[:-1], **options)[-len(answer) :]
        return log_softmax(logits, -1)[range(len(answer)), answer].sum()

    def greedy(self, model, attention, count):
        tokens = []
        while len(tokens) < count:
            tokens.append(int(self.logits(model, attention, tokens)[-1].argmax()))
        return tokens


BUILT_IN = {
    "causal": lambda q, k, *_: k.index <= q.index,
    "prefix": lambda q, k, *_: True,
    "prefix-sink": lambda q, k, *_: q.index > 0,
    "window:5": lambda q, k, *_: q.index - 4 <= k.index <= q.index,
    "window:5+2": lambda q, k, *_: k.index <= q.index and (k.index >= q.index - 4 or k.index < 2),
    "parallel": lambda q, k, *_: k.index <= q.index and (q.is_item or k.shot in (-1, q.shot)),
}


def by_role_layer_and_head(query, key, layer, head):
    """Reads every attribute. Shots are bidirectional within themselves, and never see the item."""
    hidden = key.is_label & (layer == 0) | key.is_input & (head % 3 == 1) & (key.shot != 1)
    hidden = hidden | query.is_answer & (key.shot == 0) & (head == 2)
    return ((key.index <= query.index) | (key.shot == query.shot) & ~key.is_item) & ~hidden


def shots_see_the_item(query, key, layer, head):
    return (key.index <= query.index) | query.is_label & key.is_input & (layer == 0)
