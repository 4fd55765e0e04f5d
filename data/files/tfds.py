"""Reads a prepared TensorFlow Datasets split, named `tfds:NAME:SPLIT`, without TensorFlow."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.files.buckets import as_path

PREFIX = "tfds:"
_PREPARATION_PACKAGES = "tensorflow tensorflow-datasets apache-beam mlcroissant importlib_resources"
_USAGE = "Write tfds:NAME:SPLIT, such as tfds:ag_news_subset:train."


def rows(source: str) -> Iterator[dict[str, Any]]:
    """Yields the rows in their stored order, with text as `str` and classes by name.

    Only what is on disk is read, under `TFDS_DATA_DIR`; nothing is downloaded.
    """
    builder, split = _open(source)
    try:
        examples = builder.as_data_source(split=split)
        size = len(examples)
    except (ValueError, AssertionError) as error:
        raise DataError(f"{source}: {str(error).splitlines()[0]} {_USAGE}") from None
    features = builder.info.features
    return (
        {key: _to_python(value, features[key]) for key, value in examples[number].items()}
        for number in range(size)
    )


def class_names(source: str) -> dict[str, list[str]]:
    features = _open(source)[0].info.features
    return {key: list(each.names) for key, each in features.items() if hasattr(each, "names")}


def _open(source: str) -> tuple[Any, str]:
    """Returns the TFDS builder and the name of the split."""
    name, _, split = source.removeprefix(PREFIX).partition(":")
    version, _, rest = split.partition(":")
    if re.fullmatch(r"\d+\.\d+\.\d+", version):
        name, split = f"{name}/{version}", rest
    if not name or not split:
        raise DataError(f"{source} lacks a name or a split. {_USAGE}")
    folder = _prepared_folder(name, source)

    import tensorflow_datasets  # imported late, because it takes seconds

    # Without this, TFDS queries its public bucket about the data set.
    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    builder = tensorflow_datasets.builder_from_directory(folder)
    if re.split(r"[\[+]", split)[0] not in (*builder.info.splits, "all"):
        raise DataError(f"{source}: no such split; choose from {', '.join(builder.info.splits)}.")
    if getattr(builder.info.file_format, "value", None) != "array_record":
        raise DataError(f"{source} is stored in a format that needs TensorFlow. {_remedy(name)}")
    return builder, split


def _prepared_folder(name: str, source: str) -> Path:
    """The folder of the version that `name` gives, or else of the newest version."""
    root = as_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets") / name
    found = [
        path.parent
        for path in [root / "dataset_info.json", *root.glob("*/dataset_info.json")]
        if path.is_file() and re.fullmatch(r"\d+\.\d+\.\d+", path.parent.name)
    ]
    if configs := sorted({path.parent.parent.name for path in root.glob("*/*/dataset_info.json")}):
        raise DataError(f"{source}: name a config, as in {name}/{configs[0]}.")
    if not found:
        raise DataError(f"{source} is not prepared in {root}. {_remedy(name)}")
    return max(found, key=lambda folder: [*map(int, folder.name.split("."))])


def _remedy(name: str) -> str:
    return (
        "Preparing it takes TensorFlow, which tare does not install. In another virtual "
        f"environment, run `pip install {_PREPARATION_PACKAGES}` and then `tfds build {name} "
        "--file_format array_record`. If it is prepared elsewhere, set TFDS_DATA_DIR."
    )


def _to_python(value: Any, feature: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list):
        return [_to_python(each, feature) for each in value]
    if getattr(feature, "names", None) and hasattr(value, "__index__"):
        return feature.names[value] if value >= 0 else None
    return value
