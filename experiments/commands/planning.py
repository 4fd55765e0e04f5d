"""`tare plan`: whether a model fits some hardware, and on which mesh."""

from typing import TYPE_CHECKING, Unpack

from experiments.errors import RunError
from experiments.reporting.table import Number, Table, Value
from experiments.spec.other_commands import Planning
from experiments.spec.signatures import taking_options_of
from gpt import planning
from gpt.devices import memory, meshes
from gpt.loading import check_dtype

if TYPE_CHECKING:
    from experiments.commands import keywords as types

_SCORING = "scoring only"


@taking_options_of("plan")
def plan(**keywords: Unpack["types.Plan"]) -> str:
    """Estimates whether a model fits some hardware, and on which mesh. It needs neither.

    Args:
        **keywords: the flags of `tare plan`.

    Returns:
        A table, as text, of the memory that each chip needs under each mesh.

    >>> "Suggested: --mesh" in plan(model="glm-130b", topology="8xh100")
    True
    """
    options = Planning.of("plan", **keywords)
    model, topology, dtype, mesh = options.model, options.topology, options.dtype, options.mesh
    check_dtype(dtype)
    chips, installed = planning.topology(topology)
    share = planning.allocated_share(topology)
    capacity = share * installed
    config = planning.model_config(model)
    tokens = min(config.window, memory.USUAL_TOKENS) if options.tokens is None else options.tokens
    if not 1 <= tokens <= config.window:
        raise RunError(f"--tokens must lie between 1 and the model's window, {config.window}.")

    def footprint(shape: meshes.MeshShape) -> memory.Footprint:
        return memory.footprint(config, dtype, shape.model, tokens, shape.sharing_weights)

    def verdict(shape: meshes.MeshShape) -> str:
        excess = sum(footprint(shape)) - memory.USABLE_SHARE * capacity
        return "yes" if excess <= 0 else _SCORING if excess <= footprint(shape).generation else "no"

    rows: list[list[Value]] = []
    for shape in meshes.shapes_for(chips) if mesh is None else [meshes.parse(mesh, chips)]:
        sizes = [*footprint(shape), sum(footprint(shape))]
        in_gib = (Number(size / planning.GIB, ".2f") for size in sizes)
        rows.append([str(shape), *in_gib, verdict(shape)])
    smallest = {verdict(shape): shape for shape in reversed(meshes.shapes_for(chips))}
    best = smallest.get("yes") or smallest.get(_SCORING)
    caveat = "" if "yes" in smallest else f" ({_SCORING})"
    bits = f"INT{config.weight_bits} with {dtype}" if config.weight_bits else dtype
    title = (
        f"{model}, {memory.parameter_count(config):,} parameters in {bits}, on {topology}: "
        f"{chips} x {installed // planning.GIB} GiB"
    )
    notes = [
        f"GiB on each chip, for prompts of up to {tokens} tokens under {config.trained_attention} "
        f"attention. A mesh fits in {memory.USABLE_SHARE * share:.0%} of the memory.",
        f"Suggested: --mesh {best} --dtype {dtype}{caveat}"
        if best
        else "It does not fit. Take more or larger chips, quantised weights or fewer --tokens.",
    ]
    if share < 1:
        notes[0] += f" JAX takes {share:.0%} of a GPU; {planning.GPU_SHARE_VARIABLE} sets that."
    columns = ["mesh", *memory.Footprint._fields, "total", "fits"]
    return Table(title, columns, rows, notes).text()
