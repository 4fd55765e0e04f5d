"""Has a release write the files that every later release must open.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py tests/released/NAME

The folder must hold `commands.txt` and its inputs. Each line of that file is run there as the
arguments of `tare`. The release's functions and flags are recorded in `interface.json`.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

from families import Llama
from public_interface import public_interface
from tiny import Tiny, tokenizer_json

TARE = [sys.executable, "-c", "from experiments.cli.main import main; main()"]
TRUNCATION = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}


def write_sources(folder):
    for name in ("gpt2", "truncating"):
        Tiny(window=128, width=16, heads=2, layers=1).save(folder / name)
    (folder / "truncating/tokenizer.json").write_text(tokenizer_json(truncation=TRUNCATION))
    Llama(tie_word_embeddings=True, intermediate_size=8).save(folder / "llama")


def record():
    write_sources(Path("sources"))
    with tempfile.TemporaryDirectory() as cache:
        for line in Path("commands.txt").read_text().splitlines():
            environment = os.environ | {"TARE_CACHE_DIR": cache}
            subprocess.run([*TARE, *shlex.split(line)], check=True, env=environment)
    shutil.rmtree("sources")
    for lock in Path().rglob(".lock"):
        lock.unlink()
    # A saved calibration names its model by an absolute path, which holds on no other machine.
    for saved in Path().glob("calibration*.json"):
        saved.write_text(saved.read_text().replace(f"{Path.cwd()}/", ""))
    Path("interface.json").write_text(json.dumps(public_interface(), indent=1) + "\n")


if __name__ == "__main__":
    # Orbax notes where it wrote, so the work is done away from anyone's own folders.
    with tempfile.TemporaryDirectory(prefix="tare-") as scratch:
        shutil.copytree(sys.argv[1], scratch, dirs_exist_ok=True)
        with contextlib.chdir(scratch):
            record()
        shutil.copytree(scratch, sys.argv[1], dirs_exist_ok=True)
