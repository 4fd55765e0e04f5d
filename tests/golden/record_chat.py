"""Writes chat.json with Hugging Face's transformers: `python record_chat.py`.

Run it in an environment with torch and transformers. It uses nothing of tare.
"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import torch
from chat_models import TEMPLATES, WITHOUT_SYSTEM, write_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INSTRUCTION = "Say whether the review is good or bad."
LABELS = ["bad", "not at all bad"]


def conversation(shots, text, prefill, has_system=True):
    """Returns the messages of the template `Review: {input}\\nMood: {answer}`, and what follows."""
    messages = []
    for review, answer in [*shots, (text, "")]:
        user = f"Review: {review}" if prefill else f"Review: {review}\nMood:"
        reply = f"Mood: {answer}" if prefill else answer
        messages += [{"role": "user", "content": user}, {"role": "assistant", "content": reply}]
    if has_system:
        messages.insert(0, {"role": "system", "content": INSTRUCTION})
    else:
        messages[0]["content"] = f"{INSTRUCTION}\n\n{messages[0]['content']}"
    return messages[:-1], "Mood:" if prefill else ""


def token_ids(tokenizer, messages, answer, **options):
    """The finished conversation, up to the end of its last answer."""
    finished = [*messages, {"role": "assistant", "content": answer}]
    options |= {"continue_final_message": True, "return_dict": True}
    return tokenizer.apply_chat_template(finished, **options)["input_ids"]


def tiny_cases():
    for name, template in TEMPLATES.items():
        for metaspace in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                fixed = template.replace("strftime_now('%d %b %Y')", "'26 Jul 2024'")
                write_tokenizer(Path(folder), fixed, metaspace)
                tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
            ids, has_system = [], name not in WITHOUT_SYSTEM
            for prefill in (False, True):
                messages, start = conversation([("very good", "glad")], "sad", prefill, has_system)
                answer = f"{start} good".lstrip()
                ids.append(token_ids(tokenizer, messages, answer, enable_thinking=False))
            yield {"template": name, "metaspace": metaspace, "ids": ids}


@torch.no_grad()
def real_cases(shots, texts):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for prefill in (False, True):
        for text in texts:
            messages, following = conversation(shots, text, prefill)
            ids, scores = token_ids(tokenizer, messages, following), []
            for label in LABELS:
                whole = token_ids(tokenizer, messages, following + " " * prefill + label)
                logprobs = model(torch.tensor([whole])).logits[0].log_softmax(-1)
                scores.append(sum(logprobs[n - 1, whole[n]] for n in range(len(ids), len(whole))))
            yield {"prefill": prefill, "ids": ids, "logprobs": [float(s) for s in scores]}


if __name__ == "__main__":
    shots = [("a warm, funny film", LABELS[1]), ("dull from start to end", LABELS[0])]
    texts = ["I loved it.", "two hours I won't get back", "naïve  but 好看\nall the same", "fine"]
    content = {"model": MODEL, "instruction": INSTRUCTION, "labels": LABELS, "shots": shots}
    content |= {"texts": texts, "real": list(real_cases(shots, texts)), "tiny": list(tiny_cases())}
    Path(__file__).with_name("chat.json").write_text(json.dumps(content) + "\n")
