"""What no completions server can do."""

from experiments.errors import RunError
from gpt.text.layouts import Layout

_REMEDY = "Leave out --endpoint to run the model in tare's own decoder"


def check_supported(layout: Layout | None = None, *, beams: bool = False) -> None:
    if layout and not layout.is_causal:
        raise RunError(
            f"--attention {layout} does not apply to --endpoint, because a server takes no "
            f"attention mask. {_REMEDY}."
        )
    if beams:
        raise RunError(
            "This task's beam search does not apply to --endpoint, because a server decodes only "
            f"greedily. {_REMEDY}, or remove `beams` from a copy of the task."
        )
