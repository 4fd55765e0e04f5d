"""Converters from other projects' checkpoints, with one module for each way of naming tensors."""

from pathlib import Path
from types import ModuleType

from gpt.checkpoints.checkpoint import Contents
from gpt.checkpoints.converters import glm, glm130b, gpt2, llama, llama_families, neox
from gpt.checkpoints.converters.source import Outline, SourceModel, read_json
from gpt.config import ModelConfig
from gpt.errors import ModelError

ADAPTER_FILE = "adapter_config.json"
_BY_MODEL_TYPE = {"gpt2": gpt2, "gpt_neox": neox, "glm": glm}
_BY_MODEL_TYPE |= dict.fromkeys(llama_families.FAMILIES, llama)


def read(source: SourceModel) -> Contents:
    """Checks the name, shape and dtype of every tensor, without reading its values yet."""
    contents: Contents = _converter(source.folder).read(source)
    return contents


def outline_of(folder: Path) -> Outline:
    outline: Outline = _converter(folder).outline(SourceModel(folder))
    return outline


def config_of(folder: Path) -> ModelConfig:
    config: ModelConfig = _converter(folder).read_config(SourceModel(folder))
    return config


def _converter(folder: Path) -> ModuleType:
    if glm130b.is_checkpoint(folder):
        return glm130b
    if (folder / ADAPTER_FILE).exists():
        raise ModelError(
            f"{folder} holds a PEFT adapter ({ADAPTER_FILE}), which tare does not apply. Merge it "
            "with PEFT's `merge_and_unload()`, save the result to a new folder, and give that as "
            "the model. To evaluate the base model, give a folder without the adapter."
        )
    path = folder / "config.json"
    settings = read_json(path)
    family = str(settings.get("model_type"))
    if family.startswith(("glm", "chatglm")) and not glm.is_blank_filling(settings):
        raise ModelError(
            f"{path} describes GLM-4 or ChatGLM, whose architectures tare does not support. It "
            "converts the original GLM of 2022, and GLM-130B."
        )
    if family not in _BY_MODEL_TYPE:
        raise ModelError(
            f"{path} has model_type {family!r}; tare converts {', '.join(_BY_MODEL_TYPE)} and "
            "GLM-130B."
        )
    return _BY_MODEL_TYPE[family]
