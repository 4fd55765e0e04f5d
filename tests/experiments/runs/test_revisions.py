"""`OWNER/NAME@REVISION`, against a loopback server that answers as the hub does."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest
from tiny import Tiny

import experiments
from gpt import ModelError

COMMITS = {"main": "a" * 40, "step1": "b" * 40}


@pytest.fixture
def hub(tmp_path):
    folders = {c: Tiny(seed=n).save(tmp_path / c) for n, c in enumerate(COMMITS.values())}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            parts = urlsplit(self.path).path.removeprefix("/api/models").strip("/").split("/")
            kind, revision, *name = parts[2:] or ["revision", "main"]
            if (commit := COMMITS.get(revision, revision)) not in folders:
                return self.reply(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
            files = {file.name: file.read_bytes() for file in folders[commit].iterdir()}
            tags = {n: hashlib.sha1(content).hexdigest() for n, content in files.items()}
            if kind == "resolve":
                headers = {"X-Repo-Commit": commit, "ETag": f'"{tags[name[0]]}"'}
                return self.reply(200, files[name[0]], headers)
            tree = [
                {"type": "file", "path": n, "size": len(files[n]), "oid": tags[n]} for n in files
            ]
            info = {"id": "lab/tiny", "sha": commit, "siblings": [{"rfilename": n} for n in files]}
            return self.reply(200, json.dumps(tree if kind == "tree" else info).encode(), {})

        do_HEAD = do_GET

        def reply(self, status, body, headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *arguments):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "no_proxy": "127.0.0.1",
    }

    def tare(*arguments):
        code = "from experiments.cli.main import main; main()"
        command = [sys.executable, "-c", code, "run", "--no-report", *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    yield tare
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_revisions_make_a_sweep_and_cells_record_their_commits(hub, run, make_task, tmp_path):
    flags = ["--task", make_task(), "--seeds", 0, "--out", tmp_path / "sweep"]
    done = hub("--model", f"lab/tiny,lab/tiny@step1,lab/tiny@{COMMITS['step1']}", *flags)
    assert done.returncode == 0, done.stderr
    cells = experiments.load(tmp_path / "sweep").cells
    assert [cell.info["revision"] for cell in cells] == [*COMMITS.values(), COMMITS["step1"]]
    for cell in cells:
        (local,) = run(model=tmp_path / cell.info["revision"], seeds=0).cells
        np.testing.assert_allclose(cell.logprobs, local.logprobs, atol=1e-5)
        assert "revision" not in local.info
    missing = hub("--model", "lab/tiny@step2", *flags)
    assert missing.returncode == 2 and "lab/tiny has no revision 'step2'" in missing.stderr


def test_an_empty_revision_is_refused(run):
    with pytest.raises(ModelError, match="needs a branch, a tag or a commit"):
        run(model="lab/tiny@")
