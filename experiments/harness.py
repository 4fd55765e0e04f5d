"""Makes tare's engine a model of lm-evaluation-harness, which must be installed.

python -m experiments.harness --model tare --model_args pretrained=gpt2 --tasks hellaswag
"""

import sys
from typing import Any

from experiments.backends import open_backend
from experiments.errors import RunError
from experiments.harness_model import HarnessModel
from gpt.errors import ModelError
from gpt.text.layouts import LayoutLike

try:
    import lm_eval.models  # noqa: F401 - it lists its own models only while it has no other
    from lm_eval.api.model import LM
    from lm_eval.api.registry import register_model
    from pytablewriter import MarkdownTableWriter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}. Install it with: pip install 'lm-eval>=0.4.10'") from None

# Only an old pytablewriter accepts tare's chardet, and it would ignore the harness's column names.
if not hasattr(MarkdownTableWriter, "headers"):
    MarkdownTableWriter.headers = MarkdownTableWriter.header_list


@register_model("tare")
class TareLM(HarnessModel, LM):
    """The harness's model `tare`. Its arguments come from `--model_args`.

    Args:
        pretrained: a Hugging Face id or a folder.
        attention, dtype, window, stride: as for `tare run`.
        max_length: the harness's own name for `window`.
        data, model: the sizes of the device mesh's two axes.
        batch_size, max_batch_size, device, trust_remote_code: passed by the harness and ignored.
            tare chooses its own batches, and never runs a model's own code.
    """

    def __init__(
        self,
        pretrained: str | None = None,
        *,
        attention: LayoutLike | None = None,
        dtype: str = "float32",
        window: int | None = None,
        max_length: int | None = None,
        stride: int | None = None,
        data: int | None = None,
        model: int | None = None,
        batch_size: Any = None,
        max_batch_size: Any = None,
        device: Any = None,
        trust_remote_code: bool = False,
        **unknown: Any,
    ) -> None:
        if unknown or not pretrained:
            fault = f"has {', '.join(unknown)}" if unknown else "lacks pretrained"
            raise RunError(
                f"--model_args {fault}. tare takes pretrained=MODEL[@REVISION], and optionally "
                "attention, dtype, max_length, stride, data and model."
            )
        if window and max_length and window != max_length:
            raise RunError("In --model_args, window and max_length are one setting. Give only one.")
        LM.__init__(self)
        sizes = {"data": data, "model": model}
        mesh = {axis: size for axis, size in sizes.items() if size is not None} or None
        backend = open_backend(pretrained, dtype=dtype, mesh=mesh)
        HarnessModel.__init__(self, backend, attention, window or max_length, stride)

    def remember(self, kind: str, arguments: tuple[Any, ...], result: Any) -> None:
        self.cache_hook.add_partial(kind, arguments, result)


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    try:
        cli_evaluate()
    except (RunError, ModelError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
