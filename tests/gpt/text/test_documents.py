"""Bits per byte: streamed tokens, windows, and totals."""

import json
import math

import numpy as np
import pytest
import zstandard
from benchmark_tools import write_lines
from families import piece_model
from hypothesis import given
from hypothesis import strategies as st
from tiny import END_ID, Tiny

import data
import gpt
from data.loaders.documents import Document
from gpt.config import ModelConfig
from gpt.text import documents
from gpt.text.documents import Windows, stream_tokens, usual_windows
from gpt.text.tokenizer import PieceTokenizer

SIZES = {"vocab_size": 999, "hidden_size": 4, "num_layers": 1, "num_heads": 1, "mlp_size": 4}
PLAIN = ModelConfig(**SIZES, window=100_000, end_token=900)
GLM = ModelConfig(
    **SIZES,
    window=64,
    end_token=900,
    start_token=901,
    mask_token=902,
    gmask_token=903,
    sop_token=904,
    positions="learned-2d",
    unidirectional=True,
)
PIECES = PieceTokenizer(piece_model(), "pieces")
TEXTS = [("ArXiv", "a very good football " * 3), ("Github", "北京🙂"), ("ArXiv", "sad\r\n")]


def pile_rows(texts=TEXTS):
    return [{"text": text, "meta": {"pile_set_name": subset}} for subset, text in texts]


@given(st.text("ab foot\n 北🙂.", max_size=400), st.integers(1, 50))
def test_streamed_tokens_are_those_of_the_whole_text(lm, text, piece):
    text = "very good football " * 4 + text
    pieces = [text[start : start + piece] for start in range(0, len(text), piece)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "_PIECE", 40)
        patch.setattr(documents, "_MARGIN", 16)
        for tokenizer in (lm.tokenizer, PIECES):
            assert tuple(stream_tokens(tokenizer, pieces)) == tokenizer.encode(text)


@given(
    st.sampled_from(
        [(PLAIN, "causal", ()), (PLAIN, "causal", (905,)), (PLAIN, "prefix", ())]
        + [(GLM, layout, ()) for layout in ("causal", "infill", "gmask")]
    ),
    st.integers(0, 60),
    st.integers(8, 16),
    st.integers(1, 5),
)
def test_each_token_is_scored_once_behind_the_tokens_before_it(setup, count, size, stride):
    config, layout, start = setup
    scored = []
    for request in Windows(config, layout, size, stride, start).requests(range(count)):
        text = [token for token in request.context.tokens if token < 900]
        assert text == scored[len(scored) - len(text) :]
        assert request.length <= size and request.context.tokens.count(905) == len(start)
        assert request.length == size or request.answer[-1] == count - 1
        scored += request.answer
    assert scored == list(range(count))


def test_the_default_window_is_capped_and_a_bad_one_refused():
    assert (usual_windows(PLAIN, "causal").size, usual_windows(PLAIN, "causal").stride) == (
        2048,
    ) * 2
    assert usual_windows(PLAIN, "causal", size=5000).size == 5000
    assert usual_windows(GLM, "gmask", usual_stride=1024).stride == 31
    for size, stride, message in [(65, 1, "from 3 to 64"), (2, 1, "--window"), (16, 15, "skip")]:
        with pytest.raises(gpt.ModelError, match=message):
            usual_windows(GLM, "gmask", size=size, stride=stride)


@given(st.lists(st.text("a \n北🙂", max_size=5)))
def test_bytes_and_words_do_not_depend_on_the_pieces(pieces):
    document, text = Document(pieces), "".join(pieces)
    assert "".join(document.pieces) == text
    assert document.bytes == len(text.encode())
    assert document.words == (len(text.strip().split(" ")) if text.strip() else 0)


@pytest.mark.parametrize(("window", "stride"), [(8, None), (16, 5)])
def test_totals_against_numpy(run, tiny, lm, tmp_path, window, stride):
    lines = "".join(json.dumps(row) + "\n" for row in pile_rows([*TEXTS, ("Github", "")]))
    (tmp_path / "pile").mkdir()
    (tmp_path / "pile/test.jsonl.zst").write_bytes(zstandard.compress(lines.encode()))
    results = run("pile", data_dir=tmp_path, window=window, stride=stride, shots=[0, 4])
    bits, sizes = [], [len(text.encode()) for _, text in TEXTS]
    for _, text in TEXTS:
        tokens = [END_ID, *lm.tokenizer.encode(text)]
        ends = [*range(window, len(tokens) - 1, stride or window), len(tokens) - 1]
        runs = zip([0, *ends], ends, strict=False)
        scores = [
            tiny.score(tokens[max(b - window, 0) : a + 1], tokens[a + 1 : b + 1]) for a, b in runs
        ]
        bits.append(-sum(scores) / math.log(2))
    arxiv, github = (bits[0] + bits[2]) / (sizes[0] + sizes[2]), bits[1] / 10
    (cell,) = results.cells
    assert cell.info["metrics"]["none"] == pytest.approx(
        {
            "bits_per_byte": sum(bits) / sum(sizes),
            "perplexity": 2 ** (sum(bits) / 14),
            "weighted_bits_per_byte": (8.96 * arxiv + 7.59 * github) / (8.96 + 7.59),
        },
        rel=1e-4,
    )
    assert cell.info["subsets"]["Github"]["bits_per_byte"] == pytest.approx(github, rel=1e-5)
    assert (cell.info["window"], cell.info["stride"]) == (window, stride or window)
    assert "with their bytes: 1." in cell.info["notes"][0]
    assert "2 of the task's 18 subsets" in str(results) and "4 of the 214,584" in str(results)


def test_a_uniform_model_over_bytes_takes_eight_bits(run, tmp_path):
    model = Tiny(layers=1)
    model.config |= {"vocab_size": 256, "eos_token_id": 0}
    model.tensors["wte.weight"] = np.zeros((256, 32), np.float32)
    content = json.loads((model.save(tmp_path / "model") / "tokenizer.json").read_text())
    vocabulary = {piece: id for piece, id in content["model"]["vocab"].items() if id < 256}
    content |= {"added_tokens": [], "model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    (tmp_path / "model/tokenizer.json").write_text(json.dumps(content))
    write_lines(tmp_path / "pile/test.jsonl", pile_rows())
    (cell,) = run("pile", model=tmp_path / "model", data_dir=tmp_path).cells
    assert cell.info["metrics"]["none"]["bits_per_byte"] == pytest.approx(8)


def test_the_fallback_is_named_and_a_limit_draws_documents(tare, tiny_folder, tmp_path):
    flags = ["run", "--model", tiny_folder, "--task", "pile", "--data-dir", tmp_path]
    flags += ["--out", tmp_path / "run"]
    code, _, errors = tare(*flags)
    assert code == 2 and "Missing data files: pile/test.jsonl.zst" in errors
    write_lines(tmp_path / "pile/val_head.jsonl", pile_rows())
    code, output, errors = tare(*flags, "--limit", 2)
    assert code == 0 and "pile/val_head.jsonl was read instead" in errors
    assert "partial" in output and "2 of 3 items" in output
    assert "bits per byte" in (tmp_path / "run/report/index.html").read_text()
    (records,) = (tmp_path / "run/cells").glob("*.jsonl")
    drawn = [json.loads(line) for line in records.read_text().splitlines()]
    assert [(record["index"], record["bytes"]) for record in drawn] == [(2, 5), (1, 10)]


def test_a_limit_counts_wikitext_articles(run, tmp_path):
    first = " \n = One = \n \n a \n \n = = Part = = \n \n b \n \n"
    (tmp_path / "wikitext-2-raw").mkdir()
    (tmp_path / "wikitext-2-raw/wiki.test.raw").write_text(first + " = Two = \n \n c \n")
    (cell,) = run("wikitext2", data_dir=tmp_path, limit=1).cells
    assert cell.info["bytes"] == len(first)
    assert cell.info["partial_because"][0] == f"{len(first)} of {len(first) + 16} bytes"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a"}\n{"body": "b"}\n', "line 2: no text under 'text'"),
        (b'{"text": "a"}\n{"text": "b', "line 2: not a JSON object"),
        (b'{"text": "\\ud800"}\n', "line 1: half of a surrogate"),
        (b'{"text": "\xe9"}\n', "not UTF-8"),
        (b"\n", "has no text"),
    ],
)
def test_a_bad_document_is_named(tmp_path, content, message):
    (tmp_path / "pile").mkdir()
    (tmp_path / "pile/test.jsonl").write_bytes(content)
    with pytest.raises(data.DataError, match=message):
        data.load_datasets(["pile"], tmp_path)


def test_only_text_and_json_lines_are_documents(make_task, tmp_path):
    keys = {"classes": None, "train": None, "documents": {}}
    for name in ("a.json", "a.ndjson", "a.csv"):
        write_lines(tmp_path / name, [{"text": "a"}, {"text": "bc"}])
    for name in ("a.json", "a.ndjson"):
        assert data.load_datasets([make_task(test=name, **keys)])[0].bytes == 3
    with pytest.raises(data.DataError, match="Give a plain text file"):
        data.load_datasets([make_task(test="a.csv", **keys)])


def test_a_cut_off_archive_is_an_error(tmp_path):
    (tmp_path / "pile").mkdir()
    (tmp_path / "pile/test.jsonl.zst").write_bytes(zstandard.compress(b'{"text": "a"}\n' * 9)[:-3])
    with pytest.raises(data.DataError, match="download it again"):
        data.load_datasets(["pile"], tmp_path)
