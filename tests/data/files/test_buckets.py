"""gs:// paths, on a stand-in for an object store. Nothing here reaches a bucket or credentials."""

import importlib.machinery
import json
import os
import sys
import types
from pathlib import Path
from unittest import mock

import fsspec
import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

import experiments
import gpt
from experiments.store.folder import RunFolder
from gpt import paths
from gpt.checkpoints import array_files, checkpoint


class ObjectStore(MemoryFileSystem):
    """Objects appear whole when they are closed. Nothing can be renamed or locked."""

    protocol = ("gs", "gcs")
    root_marker = ""
    cachable = False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return os.fspath(path).removeprefix("gs://").strip("/")

    def mv(self, *arguments, **options):
        raise AssertionError("an object store cannot rename")

    def info(self, path, **options):
        found = super().info(path, **options)
        return found | {"mtime": found.get("created")}


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    store, client = ObjectStore(), types.ModuleType("gcsfs")
    client.__spec__ = importlib.machinery.ModuleSpec("gcsfs", None)
    monkeypatch.setitem(sys.modules, "gcsfs", client)
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(
        backend.fsspec_backend,
        "_get_filesystem",
        lambda name: store if name == "gcs" else fsspec.filesystem(name),
    )
    monkeypatch.setattr(fsspec.core, "url_to_fs", lambda url: (store, store._strip_protocol(url)))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    yield store
    assert os.listdir() == []


@pytest.mark.usefixtures("unrendered")
def test_a_run_in_a_bucket_resumes(
    bucket, tare, run, make_task, tiny_folder, tmp_path, monkeypatch
):
    task = make_task()
    expected = run(task, seeds=range(3), methods="contextual").cells
    for rows in list(tmp_path.glob("*.jsonl")):
        bucket.pipe(f"b/data/{rows.name}", rows.read_bytes())
        rows.unlink()
    command = ["run", "--model", tiny_folder, "--task", task, "--seeds", "0-2", "--methods"]
    command += ["contextual", "--data-dir", "gs://b/data", "--out", "gs://b/run"]
    put = RunFolder.put

    def stop_at_the_third(folder, cell):
        if cell.info["seed"] == 2:
            raise KeyboardInterrupt
        return put(folder, cell)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "put", stop_at_the_third)
        assert tare(*command)[0] == 130
    assert len(experiments.load("gs://b/run").cells) == 2
    status, _, errors = tare(*command)
    assert (status, errors.count("(stored scores)")) == (0, 3)
    assert [c.records for c in experiments.load("gs://b/run").cells] == [
        c.records for c in expected
    ]
    assert len(json.loads(bucket.cat("b/run/results.json"))["cells"]) == 3
    assert bucket.cat("b/run/report/index.html").lower().startswith(b"<!doctype html")

    lines = bucket.cat("b/data/moods-test.jsonl").splitlines(keepends=True)
    bucket.pipe("b/data/moods-test.jsonl", b"".join(lines[:5]))
    assert tare(*command, "--no-report")[0] == 0
    assert experiments.load("gs://b/run").cells[0].info["size"] == 5
    bucket.rm("b/data/moods-test.jsonl")
    assert "looked in" in tare(*command)[2]


def test_a_model_in_a_bucket(bucket, tiny_folder, lm, tmp_path, monkeypatch):
    """TensorStore has its own C++ client for buckets, so the weights pass through a disk here."""
    save, read = array_files.save, array_files.restore

    def on_disk(path):
        assert os.fspath(path).startswith("gs://b/model/weights/")
        return tmp_path / "orbax" / path.name

    def upload(path, arrays):
        save(on_disk(path), arrays)
        for file in filter(Path.is_file, on_disk(path).rglob("*")):
            bucket.pipe(f"{path}/{file.relative_to(on_disk(path))}", file.read_bytes())

    monkeypatch.setattr(array_files, "save", upload)
    monkeypatch.setattr(array_files, "restore", lambda path, *rest: read(on_disk(path), *rest))
    gpt.convert(tiny_folder, "gs://b/model")
    remote = gpt.load("gs://b/model")
    assert (remote.digest, remote.tokenizer.digest) == (lm.digest, lm.tokenizer.digest)
    asked = []
    with monkeypatch.context() as patch:
        listing = bucket.find("b/model", detail=True)
        patch.setattr(bucket, "find", lambda path, **_: asked.append(path) or listing)
        patch.setattr(bucket, "info", lambda path, **_: pytest.fail(f"it asked about {path}"))
        checkpoint.inspect(paths.as_path("gs://b/model"))
    assert asked == ["b/model"]
    with pytest.raises(gpt.ModelError, match="not an empty folder"):
        gpt.convert(tiny_folder, "gs://b/model")
    bucket.rm("b/model/weights/layer_001", recursive=True)
    with pytest.raises(gpt.ModelError, match=r"gs://b/model/weights/layer_001/.* is missing"):
        gpt.load("gs://b/model")
    with pytest.raises(gpt.ModelError, match="holds no converted model"):
        gpt.load("gs://b/other")


def test_without_the_client_the_remedy_is_named(tare, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    status, _, errors = tare("report", "gs://b/run")
    assert (status, "pip install gcsfs" in errors) == (2, True)


@pytest.fixture
def refusal():
    """What the real client raises when a bucket turns an anonymous caller away."""
    retry = pytest.importorskip("gcsfs.retry")
    answer = json.dumps({"error": {"code": 401, "message": "Anonymous caller has no access."}})
    with pytest.raises(retry.HttpError) as raised:
        retry.validate_response(401, answer, "b")
    return raised.value


@pytest.mark.slow
def test_without_credentials_the_remedy_is_named(refusal, bucket, tare, tiny_folder, monkeypatch):
    for name in ("exists", "info", "ls"):
        monkeypatch.setattr(bucket, name, mock.Mock(side_effect=refusal))
    for command in (
        ["convert", tiny_folder, "--out", "gs://b/model"],
        ["run", "--model", tiny_folder, "--task", "demo", "--out", "gs://b/run"],
        ["plan", "--model", "gs://b/model", "--topology", "h100"],
        ["report", "gs://b/run"],
    ):
        status, _, errors = tare(*command)
        assert (status, errors.count("\n")) == (2, 1) and "application-default login" in errors
