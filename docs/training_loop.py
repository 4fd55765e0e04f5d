"""Trains a small Flax transformer with optax, and logs its calibrated accuracy on the way."""

import flax.linen as nn
import jax
import optax

import experiments
import gpt

STEPS, EVERY, WINDOW, VOCABULARY = 200, 50, 64, 50257


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        embed, mask = nn.Embed(VOCABULARY, 32), nn.make_causal_mask(tokens)
        x = embed(tokens) + nn.Embed(WINDOW, 32)(jax.numpy.arange(tokens.shape[1]))
        for _ in range(2):
            x += nn.MultiHeadAttention(num_heads=2)(nn.LayerNorm()(x), mask=mask)
            x += nn.Dense(32)(nn.gelu(nn.Dense(128)(nn.LayerNorm()(x))))
        return embed.attend(nn.LayerNorm()(x))


@jax.jit(donate_argnums=(0, 1))
def train(params, state, inputs, targets):
    loss = optax.softmax_cross_entropy_with_integer_labels
    gradients = jax.grad(lambda params: loss(net.apply(params, inputs), targets).mean())(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state


net, optimizer, key = Transformer(), optax.adamw(1e-2), jax.random.key(0)
batches = jax.random.randint(key, (STEPS + 1, 4, WINDOW + 1), 0, VOCABULARY)  # your text goes here
params = jax.jit(net.init)(key, batches[0, :, 1:])
state = optimizer.init(params)
for step, tokens in enumerate(batches):
    if step % EVERY == 0:
        model = gpt.from_function(net.apply, params, "gpt2", window=WINDOW, name="mine", step=step)
        results = experiments.run(model=model, task="demo", shots=1, seeds=[0, 1], out="runs/mine")
        print(step, results.to_pandas().groupby("method").accuracy.mean().round(3).to_dict())
    params, state = train(params, state, tokens[:, :-1], tokens[:, 1:])
print(experiments.report("runs/mine"))
