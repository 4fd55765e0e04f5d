"""What a second start of the process need not do."""

import subprocess
import sys


def test_an_opened_model_makes_requests_without_jax(tiny_folder, lm):
    code = f"""
import sys, gpt
from gpt import loading, planning
from gpt.devices import hosts
from gpt.inference import beams
from gpt.text import documents
from gpt.training import text
lm = loading.open_model({str(tiny_folder)!r}, mesh="data=1")
hosts.check_same("state", hosts.from_first(b"") and hosts.is_first())
print(lm.digest, lm.tokenizer.digest, lm.requests("a", ["b"], lm.choose_layout(None)))
print(lm.is_loaded, lm.seconds, [n for n in ("jax", "flax", "orbax", "scipy") if n in sys.modules])
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    facts = f"{lm.digest} {lm.tokenizer.digest} {lm.requests('a', ['b'], 'causal')}"
    assert output.splitlines() == [facts, "False 0.0 []"]
