"""Finds the tokenizer of a model to convert."""

import json
from pathlib import Path

from gpt.checkpoints.converters.source import SourceModel, read_json
from gpt.errors import ModelError
from gpt.text.tokenizer import JSON_FILE, JsonTokenizer, PieceTokenizer, Tokenizer, read_tokenizer

PIECE_FILES = ("tokenizer.model", "cog-pretrain.model", "ice_text.model")


def find_tokenizer(source: SourceModel) -> Tokenizer | None:
    """Tries the user's, `tokenizer.json`, a vocabulary with merges, and a SentencePiece model."""
    folder = source.folder
    if source.tokenizer is not None:
        if not source.tokenizer.is_dir():
            return read_tokenizer(source.tokenizer)
        if (found := find_tokenizer(SourceModel(source.tokenizer))) is None:
            raise ModelError(f"--tokenizer {source.tokenizer} holds no tokenizer. Give the file.")
        return found
    if (folder / JSON_FILE).exists():
        return read_tokenizer(folder / JSON_FILE)
    if (folder / "vocab.json").exists() and (folder / "merges.txt").exists():
        return _byte_pairs(folder / "vocab.json", folder / "merges.txt")
    paths = [*(folder / name for name in PIECE_FILES), *sorted(folder.glob("*.model"))]
    return next((read_tokenizer(path) for path in paths if path.is_file()), None)


def tokenizer_and_start(
    source: SourceModel, expects_start: bool = False
) -> tuple[Tokenizer | None, bool]:
    """Returns the tokenizer, and whether the config must supply a start token that it leaves out.

    A `tokenizer.json` that has a post-processor decides, as in transformers 5. Otherwise
    `add_bos_token` in `tokenizer_config.json` does, and failing that `expects_start`.
    """
    tokenizer = find_tokenizer(source)
    if tokenizer is None or (isinstance(tokenizer, JsonTokenizer) and tokenizer.has_post_processor):
        return tokenizer, False
    path = source.folder / "tokenizer_config.json"
    add_start = read_json(path).get("add_bos_token") if path.exists() else None
    if add_start is None:
        add_start = expects_start or isinstance(tokenizer, PieceTokenizer)
    return tokenizer, bool(add_start)


def check_not_only_merges(source: SourceModel) -> None:
    """Such files are read with GPT-2's rules, which would split other models' text wrongly."""
    folder = source.tokenizer or source.folder
    if (folder / "merges.txt").exists() and not (folder / JSON_FILE).exists():
        raise ModelError(
            f"{folder} has merges.txt but no {JSON_FILE}, which says how this model splits text. "
            "Copy the base model's there, or give it to `tare convert` as --tokenizer."
        )


def files_of(tokenizer: Tokenizer | None) -> dict[str, bytes]:
    """Returns the files to store. Asking for the size parses them, so bad ones fail here."""
    return tokenizer.files if tokenizer is not None and tokenizer.size else {}


def check_room(tokens: int, vocab_size: int, source: SourceModel) -> None:
    if tokens > vocab_size:
        raise ModelError(
            f"With its special tokens, the tokenizer needs {tokens} ids, but {source.folder} has "
            f"{vocab_size}. Give the model's own with --tokenizer."
        )


def _byte_pairs(vocabulary: Path, merges: Path) -> Tokenizer:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    lines = merges.read_text(encoding="utf-8", errors="replace").split("\n")
    pairs = [line for line in lines if line and not line.startswith("#version")]
    model = {"type": "BPE", "vocab": read_json(vocabulary), "merges": pairs}
    content = {"version": "1.0", "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}
    return JsonTokenizer(json.dumps(content).encode(), f"{vocabulary} with {merges.name}")
