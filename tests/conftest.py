import gc
import http.server
import json
import logging
import os
import threading
from functools import cache, partial
from pathlib import Path

import hypothesis
import jax
import pytest
import typer
import yaml
from quick_compiler import use_quick_compiler
from tiny import Tiny

import gpt
from experiments.cli.main import main
from gpt import loading
from gpt.devices.virtual_devices import reserve_threads

os.environ["HF_DATASETS_OFFLINE"] = "1"  # so that no harness task can reach a data host
jax.config.update("jax_num_cpu_devices", 8)
reserve_threads()
gc.set_threshold(50_000)  # tracing makes many objects, and collecting them slows the tests
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"
parser_of = cache(typer.main.get_command)  # building it takes longer than most commands here


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for all workers, so that a real model is converted and compiled once."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TARE_CACHE_DIR", str(folder))
        patch.setenv("TARE_MESH", "data=1,model=1")
        patch.delenv("TARE_DATA_DIR", raising=False)
        patch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power
        # So that no test can reach a real data host by accident.
        patch.setenv("TARE_DATA_MIRROR", tmp_path_factory.mktemp("empty").as_uri())
        yield


@pytest.fixture(scope="module", autouse=True)
def compiler(request):
    """Files marked `real_models` get the compiler that users have, and all others a quicker one."""
    is_quick = not request.node.get_closest_marker("real_models")
    jax.config.update("jax_disable_most_optimizations", is_quick)
    with pytest.MonkeyPatch.context() as patch:
        if is_quick:
            use_quick_compiler(patch)
        yield


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Each load of a model collects garbage, which need not look at earlier files' objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "golden").is_dir():
        reason = "needs the data sets and golden values in ../shared"
        (pytest.fail if os.environ.get("TARE_REQUIRE_ALL") else pytest.skip)(reason)
    return SHARED


@pytest.fixture(scope="session")
def tiny():
    return Tiny()


@pytest.fixture(scope="session")
def tiny_folder(tiny, tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def lm(tiny_folder):
    return gpt.load(tiny_folder)


@pytest.fixture(scope="session")
def loaded_models():
    return {}


@pytest.fixture
def load_once(loaded_models, tiny_folder, monkeypatch):
    """Runs reuse the models that never change, with their compiled programs."""
    load = loading.open_model

    def cached(model, prefix_share=0, **options):  # the tests name their meshes
        if str(model) not in ("gpt2", str(tiny_folder)):
            return load(model, **options)
        key = (str(model), *sorted(item for item in options.items() if item[1] is not None))
        if key not in loaded_models:
            loaded_models[key] = load(model, **options)
        return loaded_models[key]

    monkeypatch.setattr(loading, "open_model", cached)
    return partial(cached, dtype="float32")


@pytest.fixture
def make_task(tmp_path):
    """Writes a task with short inputs; keywords replace the task file's keys."""

    def make(name="moods", train_rows=120, test_rows=20, **keys):
        classes = keys.get("classes") or ["sad", "glad"]
        for split, rows in [("train", train_rows), ("test", test_rows)]:
            if isinstance(rows, int):
                rows = [
                    (f"{split[1]}{n * 37 % 1000}", classes[n % len(classes)]) for n in range(rows)
                ]
            lines = (json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
            (tmp_path / f"{name}-{split}.jsonl").write_text("".join(lines))
        content = {
            "train": f"{name}-train.jsonl",
            "test": f"{name}-test.jsonl",
            "classes": classes,
            "defaults": {"shots": 2, "seeds": [0, 1]},
            "formats": {"default": {"template": "{input}\nMood: {answer}"}},
        } | keys
        path = tmp_path / f"{name}.yaml"
        kept = {key: value for key, value in content.items() if value is not None}
        path.write_text(yaml.safe_dump(json.loads(json.dumps(kept)), sort_keys=False))
        return path

    return make


@pytest.fixture
def run(tiny_folder, make_task, tmp_path, load_once):
    """`experiments.run` with the tiny model, the small task and no report, unless told."""
    import experiments

    def call(task=None, function=experiments.run, **options):
        usual = {"model": tiny_folder, "out": tmp_path / "run", "report": False}
        return function(task=task or make_task(), **usual | options)

    return call


@pytest.fixture
def tare(capsys, load_once, monkeypatch):
    """Runs the command in this process; returns its exit status, output and error output."""
    monkeypatch.setattr(typer.main, "get_command", parser_of)
    log = logging.getLogger("tare")

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    yield call
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture
def unrendered(monkeypatch):
    """A report still builds its figures, but skips turning them into images, which is slow."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture
def server(tmp_path):
    """Serves the folder `server.root` on loopback, and lists what was asked for."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, code="-", size="-"):
            httpd.asked.append(self.path)

        def log_message(self, *arguments):
            pass

    root = tmp_path / "served"
    root.mkdir()
    httpd = http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root))
    httpd.root, httpd.asked, httpd.address = root, [], f"http://127.0.0.1:{httpd.server_port}"
    threading.Thread(target=httpd.serve_forever, args=(0.02,), daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


@pytest.fixture(scope="session")
def prepared_moods(tmp_path_factory):
    """Really prepares `tfds:moods:train`, and gives each of its texts' label."""
    import tensorflow_datasets

    folder, patch = tmp_path_factory.mktemp("tfds"), pytest.MonkeyPatch()
    patch.setattr(tensorflow_datasets.core.utils.gcs_utils, "_is_gcs_disabled", True)
    patch.setenv("TFDS_DATA_DIR", str(folder))
    texts = ['naïve "text", one', "第二\nline"]
    kinds = tensorflow_datasets.features

    class Moods(tensorflow_datasets.core.GeneratorBasedBuilder):
        VERSION = "1.0.0"
        pkg_dir_path = folder

        def _info(self):
            features = {"text": kinds.Text(), "label": kinds.ClassLabel(names=["sad", "glad"])}
            return self.dataset_info_from_configs(features=kinds.FeaturesDict(features))

        def _split_generators(self, downloads):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return ((n, {"text": text, "label": n}) for n, text in enumerate(texts))

    Moods(data_dir=folder, file_format="array_record").download_and_prepare()
    yield dict(zip(texts, ["sad", "glad"], strict=True))
    patch.undo()
