"""Each way to give a model from memory. As a script, it is one of two hosts that evaluate them."""

import sys

import jax
from jax.sharding import AxisType
from safetensors.numpy import load_file
from tiny_in_jax import masked

import experiments
import gpt
from gpt.devices.virtual_devices import reserve_threads


def from_memory(lm, folder):
    def apply(decoder, *inputs):
        return decoder(*inputs)

    arguments, window = (apply, lm.decoder, folder), lm.config.window
    return [
        lm,
        gpt.from_decoder(lm.decoder, folder, name="decoder"),
        gpt.from_function(*arguments, window=window, name="plain"),
        gpt.from_function(*arguments, window=window, name="masked", takes_mask=True),
    ]


def as_host(address, rank, folder, task, out):
    """The user's program joins the hosts itself, and works inside a mesh of its own."""
    reserve_threads()
    jax.distributed.initialize(
        address,
        2,
        int(rank),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    models = from_memory(gpt.load(folder, mesh="data=2,model=2"), folder)
    with jax.set_mesh(jax.make_mesh((4,), ("fsdp",), (AxisType.Auto,))):
        params = jax.device_put(load_file(f"{folder}/model.safetensors"), jax.P("fsdp"))
        models.append(gpt.from_function(masked, params, folder, window=256, takes_mask=True))
        experiments.run(model=models, task=task, seeds=0, out=out, report=False)


if __name__ == "__main__":
    as_host(*sys.argv[1:])
