"""What training from scratch takes from a model: its config and its tokenizer."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence

import filelock

from gpt import paths
from gpt.checkpoints import checkpoint, converters, hub
from gpt.checkpoints.checkpoint import Checkpoint
from gpt.config import ModelConfig
from gpt.text.chat import chat_files
from gpt.text.layouts import Layout
from gpt.text.tokenizer import open_tokenizer


def untrained(model: str, layouts: Sequence[Layout]) -> Checkpoint:
    """Returns a checkpoint in the cache that has no weights, and no trace of earlier training."""
    source = hub.locate_tokenizer(model)
    files: Mapping[str, bytes]
    if (source / checkpoint.MANIFEST).exists():
        config = checkpoint.inspect(source).config
        files = tokenizer.files if (tokenizer := open_tokenizer(source, config)) else {}
    else:
        config, files = converters.outline_of(source)
    files = {**files, **chat_files(source)}
    config = dataclasses.replace(
        config,
        trained_attention=layouts[0].name,
        also_trained_for=(),
        unidirectional=False,
        gated_lookahead=False,
        weight_bits=None,
        scale_groups=1,
    )
    digest = hashlib.sha256(repr((config.choices(), files)).encode()).hexdigest()
    folder = paths.cache_folder() / "untrained" / digest[:24]
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        for name, content in files.items():
            paths.write_whole(folder / name, content)
    return Checkpoint(folder, config, digest, [], {}, {})


def learning_rate(config: ModelConfig) -> float:
    """Wider models need lower rates. These are near GPT-3's: 6e-4 at width 768, 1.2e-4 at 4,096."""
    return min(0.5 / config.hidden_size, 3e-3)
