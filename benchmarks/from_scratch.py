"""Trains a tiny model from scratch under two objectives, on a task that needs its shots.

    python -m benchmarks.from_scratch FOLDER     about 80 s of processor time

An example reads `shy owl dax`. Each training document gives the nouns new labels, so a label can be
known only from the other examples. The evaluation averages over the rotations of one labelling, so
no rule that ignores the shots can beat chance. The curves are in FOLDER/curves/report.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import tokenizers
import yaml

NOUNS = ["cat", "dog", "owl"]
ADJECTIVES = "big small old young red grey white black wild tame shy bold".split()  # noqa: SIM905
LABELS = "dax wug fep zup blick toma kiki bouba gazzer modi lorp tufa".split()  # noqa: SIM905
WORDS = ["?", *NOUNS, *ADJECTIVES, *LABELS]
CONFIG = {
    "model_type": "qwen2",
    "vocab_size": len(WORDS),
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "max_position_embeddings": 64,
    # The first layer sees only a token's neighbours, so it soon ties each label to its noun.
    "layer_types": ["sliding_attention", "full_attention"],
    "use_sliding_window": True,
    "sliding_window": 2,
}
DOCUMENTS, EXAMPLES_A_DOCUMENT, TOKENS_AN_EXAMPLE = 20_000, 9, 3
ADJECTIVES_OF_SHOTS = 4


def write_model(folder: Path) -> None:
    """Writes a config and a tokenizer, and no weights."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))


def write_text(path: Path) -> None:
    random = np.random.default_rng(0)
    with path.open("w") as file:
        for _ in range(DOCUMENTS):
            label_of = dict(zip(NOUNS, random.permutation(LABELS), strict=False))
            adjectives = random.choice(ADJECTIVES, EXAMPLES_A_DOCUMENT)
            inputs = zip(adjectives, random.choice(NOUNS, EXAMPLES_A_DOCUMENT), strict=True)
            text = "\n".join(f"{adjective} {noun} {label_of[noun]}" for adjective, noun in inputs)
            print(json.dumps({"text": text}), file=file)


def write_task(folder: Path) -> None:
    splits = {"train": ADJECTIVES[:ADJECTIVES_OF_SHOTS], "test": ADJECTIVES[ADJECTIVES_OF_SHOTS:]}
    for split, adjectives in splits.items():
        rows = ({"text": f"{one} {noun}", "label": noun} for one in adjectives for noun in NOUNS)
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rotations = [np.roll(LABELS[: len(NOUNS)], shift).tolist() for shift in range(len(NOUNS))]
    formats = [{"template": "{input} {answer}", "labels": labels} for labels in rotations]
    task = {
        "format_version": 1,
        "train": "train.jsonl",
        "test": "test.jsonl",
        "classes": NOUNS,
        "shots_from": "balanced",
        "members": {each["labels"][0]: {"formats": {"default": each}} for each in formats},
    }
    (folder / "nouns.yaml").write_text(yaml.safe_dump(task))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--attention", nargs="+", default=["causal", "infill"])
    given = parser.parse_args()
    write_model(given.folder / "config")
    write_text(given.folder / "text.jsonl")
    write_task(given.folder)
    sweep = {"task": "nouns.yaml", "shots": [0, 6], "methods": "contextual", "out": "curves"}
    sweep["probes"] = "?"  # this model has no start token, and so cannot read the empty probe
    (given.folder / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    for layout in given.attention:
        command = (
            f"adapt --from-scratch --model config --attention {layout} --text text.jsonl "
            f"--length {EXAMPLES_A_DOCUMENT * TOKENS_AN_EXAMPLE} --batch 32 --steps 300 "
            f"--evaluate sweep.yaml --out {layout}"
        )
        tare = Path(sys.executable).with_name("tare")
        subprocess.run([tare, *command.split()], cwd=given.folder, check=True)


if __name__ == "__main__":
    main()
