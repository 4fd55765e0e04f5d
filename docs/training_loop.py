"""Trains a small Flax transformer, and logs its calibrated accuracy as it learns."""

# mypy: ignore-errors

import flax.linen as nn
import jax
import numpy as np
import optax

import data
import experiments
import gpt

STEPS, EVERY, WINDOW = 200, 50, 64


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens, positions, mask):
        embed = nn.Embed(50257, 32)
        x = embed(tokens) + nn.Embed(WINDOW, 32)(positions)
        for _ in range(2):
            x += nn.MultiHeadAttention(num_heads=2)(nn.LayerNorm()(x), mask=mask[:, None])
            x += nn.Dense(32)(nn.gelu(nn.Dense(128)(nn.LayerNorm()(x))))
        return embed.attend(nn.LayerNorm()(x))


def as_model(params, step):
    return gpt.from_function(
        net.apply, params, "gpt2", window=WINDOW, name="mine", step=step, takes_mask=True
    )


@jax.jit(donate_argnums=(0, 1))
def train(params, state, tokens):
    def loss(params):
        logits = net.apply(params, tokens[:, :-1], positions, causal)
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    updates, state = optimizer.update(jax.grad(loss)(params), state, params)
    return optax.apply_updates(params, updates), state


net, optimizer, random = Transformer(), optax.adamw(1e-2), np.random.default_rng(0)
positions, causal = np.arange(WINDOW)[None], np.tri(WINDOW, dtype=bool)[None]
params = jax.jit(net.init)(jax.random.key(0), positions, positions, causal)
state = optimizer.init(params)

(demo,) = data.load_datasets(["demo"])  # its training rows stand in for a corpus
rows = [(row.fields["text"], demo.task.classes[row.answer]) for row in demo.train]
text = "".join(f"Article: {article}\nAnswer: {topic}\n\n" for article, topic in rows)
corpus = np.array(as_model(params, 0).tokenizer.encode(text))

for step in range(STEPS + 1):
    if step % EVERY == 0:
        model = as_model(params, step)
        results = experiments.run(model=model, task="demo", shots=1, seeds=[0, 1], out="runs/mine")
        print(step, results.to_pandas().groupby("method").accuracy.mean().round(3).to_dict())
    starts = random.integers(len(corpus) - WINDOW, size=(4, 1))
    params, state = train(params, state, corpus[starts + np.arange(WINDOW + 1)])
print(experiments.report("runs/mine"))
