"""Runs llama.cpp's real server on loopback, with a GPT-2 checkpoint from a folder."""

import contextlib
import json
import socket
import subprocess
import time

import gguf
import urllib3
from safetensors.numpy import load_file

KEY = "key-of-the-test-server"


def write_gguf(folder, path):
    """Converts a GPT-2 in the hub's format to llama.cpp's, in float32."""
    config = json.loads((folder / "config.json").read_text())
    file = gguf.GGUFWriter(path, "gpt2")
    file.add_context_length(config["n_positions"])
    file.add_block_count(config["n_layer"])
    file.add_head_count(config["n_head"])
    file.add_embedding_length(config["n_embd"])
    file.add_feed_forward_length(4 * config["n_embd"])
    file.add_layer_norm_eps(1e-5)
    _add_tokenizer(file, json.loads((folder / "tokenizer.json").read_text()), config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        name = "transformer." + name.removeprefix("transformer.")
        if name.endswith(".attn.bias"):  # the causal mask, which old checkpoints store
            continue
        if ".h." in name:
            tensor = tensor.T.copy()
        file.add_tensor(names.get_name(name, try_suffixes=[".weight", ".bias"]), tensor)
    for write in (file.write_header_to_file, file.write_kv_data_to_file):
        write()
    file.write_tensors_to_file()
    file.close()
    return path


def _add_tokenizer(file, tokenizer, size):
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    pieces, kinds = sorted(ids, key=ids.get), gguf.TokenType
    pieces += [f"unused{row}" for row in range(len(pieces), size)]  # each row needs a token
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("gpt-2")
    file.add_token_list(pieces)
    file.add_token_types([kinds.CONTROL if p in special else kinds.NORMAL for p in pieces])
    file.add_token_merges(tokenizer["model"]["merges"])
    for add in (file.add_bos_token_id, file.add_eos_token_id):
        add(ids["<|endoftext|>"])


@contextlib.contextmanager
def serving(model, *flags):
    """Yields the server's address once it has loaded the GGUF file `model`.

    If `model` is a folder of such files, the server is a router that loads them on demand.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--models-dir" if model.is_dir() else "--model", model, "--offline"]
    command += ["--host", "127.0.0.1", "--port", port, "--threads", 1, "--api-key", KEY, *flags]
    log, root = model.with_suffix(".log"), f"http://127.0.0.1:{port}"
    with log.open("w") as file:
        server = subprocess.Popen(map(str, command), stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 120
        while not _is_ready(root):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
            time.sleep(0.05)
        yield f"{root}/v1"
    finally:
        server.terminate()  # a router then stops the servers that it started
        server.wait()


def _is_ready(root):
    try:
        return urllib3.request("GET", f"{root}/health", retries=False).status == 200
    except urllib3.exceptions.HTTPError:
        return False
