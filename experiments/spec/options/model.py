"""Which model scores the prompts, and where it runs."""

from typing import Any, Self

from pydantic import model_validator

from experiments.errors import RunError
from experiments.spec import parsers
from experiments.spec.declaring import AXIS, SETTING, Options, option
from experiments.spec.parsers import PATH, TEXT


class ModelOptions(Options):
    """The model"""

    model: tuple[Any, ...] = option(
        "The model: a folder, or a Hugging Face id as OWNER/NAME or OWNER/NAME@REVISION. Python "
        "also takes a model in memory.",
        parsers.MODEL,
        AXIS,
        default="gpt2",
        absent=None,
    )
    dtype: str = option("Compute in float32 or bfloat16.", TEXT, SETTING, default="float32")
    mesh: Any = option(
        "Shard over this device mesh, as in data=2,model=4. The default is TARE_MESH, or else all "
        "devices.",
        parsers.MESH,
    )
    endpoint: str | None = option(
        "Score through this completions server, as in http://127.0.0.1:8080/v1, which knows the "
        "model as --model. Any key is read from TARE_API_KEY.",
        TEXT,
        SETTING,
    )
    tokenizer: str | None = option(
        "With --endpoint, take the tokenizer from this Hugging Face id or folder.", PATH
    )
    concurrency: int | None = option(
        "With --endpoint, keep at most this many requests in flight.", parsers.WHOLE
    )

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        if self.endpoint is not None and (self.dtype != "float32" or self.mesh is not None):
            raise RunError(
                "With --endpoint the server runs the model. Leave out --dtype and --mesh."
            )
        for flag, value in [("--tokenizer", self.tokenizer), ("--concurrency", self.concurrency)]:
            if value is not None and self.endpoint is None:
                raise RunError(
                    f"{flag} is for a model on a server. Give --endpoint, or leave it out."
                )
        return self
