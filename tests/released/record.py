"""Has a release write the files that every later release must open.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py tests/released/NAME

The folder must hold `commands.txt` and its inputs in `tasks/`; everything else in it is replaced.
Each line of that file is run there as the arguments of `tare`, unless it starts with `python`,
which runs a script, or with `interrupt`, which stops `tare adapt` once it has saved a state.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "support"))

from chat_models import ADDED, TURNS, write_tokenizer
from families import Llama
from tiny import VOCABULARY, Tiny, tokenizer_json

TARE = "from experiments.cli.main import main; main()"
STOP_AFTER_SAVING = """
import sys
from gpt.checkpoints import array_files
save = array_files.save_state
array_files.save_state = lambda *arguments: (save(*arguments), sys.exit(0))
"""
PROGRAMS = {"python": [], "interrupt": ["-c", STOP_AFTER_SAVING + TARE]}
SIZES = {"window": 128, "width": 16, "heads": 2, "layers": 1}
TRUNCATION = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
SPACE_BEFORE_ANSWER = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content }}<|close|>"
    "{% else %}<|open|>{{ m.content }}<|open|>{% endif %}{% endfor %}"
)


def write_sources(folder):
    for name in ("gpt2", "truncating"):
        Tiny(**SIZES).save(folder / name)
    (folder / "truncating/tokenizer.json").write_text(tokenizer_json(truncation=TRUNCATION))
    Llama(tie_word_embeddings=True, intermediate_size=8).save(folder / "llama")
    chatty, size = Tiny(**SIZES | {"window": 192}), len(VOCABULARY) + len(ADDED)
    chatty.config["vocab_size"] = size
    embeddings = np.random.default_rng(0).normal(0, 0.25, (size, SIZES["width"]))
    chatty.tensors["wte.weight"] = embeddings.astype(np.float32)
    for name, template in [("chat", TURNS), ("chat-spaced", SPACE_BEFORE_ANSWER)]:
        write_tokenizer(chatty.save(folder / name), template)


def record():
    write_sources(Path("sources"))
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TARE_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": "1"}
        for line in filter(None, Path("commands.txt").read_text().splitlines()):
            first, *rest = shlex.split(line)
            program = PROGRAMS.get(first, ["-c", TARE, first])
            subprocess.run([sys.executable, *program, *rest], check=True, env=environment)
    shutil.rmtree("sources")
    for lock in Path().rglob(".lock"):
        lock.unlink()
    # A saved calibration names its model by an absolute path, which holds on no other machine.
    for saved in Path().rglob("*.json"):
        saved.write_bytes(saved.read_bytes().replace(f"{Path.cwd()}/".encode(), b""))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    # Orbax notes where it wrote, so the work is done away from anyone's own folders.
    with tempfile.TemporaryDirectory(prefix="tare-") as scratch:
        shutil.copy(target / "commands.txt", scratch)
        shutil.copytree(target / "tasks", Path(scratch, "tasks"))
        with contextlib.chdir(scratch):
            record()
        shutil.rmtree(target)
        shutil.copytree(scratch, target)
