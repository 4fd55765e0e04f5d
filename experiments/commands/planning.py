"""`tare plan`: whether a model fits some hardware, and on which mesh."""

from experiments.commands.argument_types import type_checked
from experiments.errors import RunError
from experiments.reporting.table import Number, Table, Value
from gpt import planning
from gpt.devices import memory, meshes
from gpt.loading import check_dtype


@type_checked
def plan(
    *,
    model: str,
    topology: str,
    dtype: str = "bfloat16",
    tokens: int | None = None,
    mesh: str | None = None,
) -> str:
    """Estimates whether a model fits some hardware, and on which mesh. It needs neither.

    Args:
        model: a name such as "glm-130b-int4", a Hugging Face id or a folder.
        topology: the hardware, such as "v5e-64", "8xh100" or "4x48GB".
        dtype: "bfloat16" or "float32".
        tokens: the length of the longest prompt; by default up to 2048.
        mesh: one mesh to show, in place of all.

    Returns:
        A table, as text, of the memory that each chip needs under each mesh.

    >>> "Suggested: --mesh" in plan(model="glm-130b", topology="8xh100")
    True
    """
    check_dtype(dtype)
    chips, installed = planning.topology(topology)
    share = planning.allocated_share(topology)
    capacity = share * installed
    config = planning.model_config(model)
    tokens = min(config.window, memory.USUAL_TOKENS) if tokens is None else tokens
    if not 1 <= tokens <= config.window:
        raise RunError(f"--tokens must lie between 1 and the model's window, {config.window}.")

    def footprint(shape: meshes.MeshShape) -> memory.Footprint:
        return memory.footprint(config, dtype, shape.model, tokens, shape.sharing_weights)

    rows: list[list[Value]] = []
    for shape in meshes.shapes_for(chips) if mesh is None else [meshes.parse(mesh, chips)]:
        sizes = [*footprint(shape), sum(footprint(shape))]
        verdict = "yes" if sizes[-1] <= memory.USABLE_SHARE * capacity else "no"
        rows.append([str(shape), *(Number(size / planning.GIB, ".2f") for size in sizes), verdict])
    best = meshes.smallest_that_fits(chips, capacity, lambda shape: sum(footprint(shape)))
    bits = f"INT{config.weight_bits} with {dtype}" if config.weight_bits else dtype
    title = (
        f"{model}, {memory.parameter_count(config):,} parameters in {bits}, on {topology}: "
        f"{chips} x {installed // planning.GIB} GiB"
    )
    notes = [
        f"GiB on each chip, for prompts of up to {tokens} tokens under {config.trained_attention} "
        f"attention. A mesh fits in {memory.USABLE_SHARE * share:.0%} of the memory. Generation "
        "needs several times the cache.",
        f"Suggested: --mesh {best} --dtype {dtype}"
        if best
        else "It does not fit. Take more or larger chips, quantised weights or fewer --tokens.",
    ]
    if share < 1:
        notes[0] += f" JAX takes {share:.0%} of a GPU; {planning.GPU_SHARE_VARIABLE} sets that."
    columns = ["mesh", "weights", "cache", "activations", "total", "fits"]
    return Table(title, columns, rows, notes).text()
