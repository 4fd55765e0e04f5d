"""Makes tare's engine a model of lm-evaluation-harness, which must be installed.

python -m experiments.harness --model tare --model_args pretrained=gpt2 --tasks hellaswag
"""

from typing import Any

import gpt
from experiments.harness_model import HarnessModel

try:
    import lm_eval.models  # noqa: F401 - it lists its own models only while it has no other
    from lm_eval.api.model import LM
    from lm_eval.api.registry import register_model
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}. Install it with: pip install 'lm-eval>=0.4.10'") from None


@register_model("tare")
class TareLM(HarnessModel, LM):
    """`data` and `model` are the sizes of the mesh. The engine sets its own batch sizes.

    The harness passes the last four arguments to every model. tare never runs a model's own code.
    """

    def __init__(
        self,
        pretrained: str,
        *,
        attention: str | None = None,
        dtype: str = "float32",
        window: int | None = None,
        stride: int | None = None,
        data: int | None = None,
        model: int | None = None,
        batch_size: Any = None,
        max_batch_size: Any = None,
        device: Any = None,
        trust_remote_code: bool = False,
    ) -> None:
        LM.__init__(self)
        sizes = {"data": data, "model": model}
        mesh = {axis: size for axis, size in sizes.items() if size is not None} or None
        lm = gpt.load(pretrained, dtype=dtype, mesh=mesh)
        HarnessModel.__init__(self, lm, attention, window, stride)

    def remember(self, kind: str, arguments: tuple[Any, ...], result: Any) -> None:
        self.cache_hook.add_partial(kind, arguments, result)


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
