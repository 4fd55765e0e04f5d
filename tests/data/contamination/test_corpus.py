"""Streamed text, from files and from a really prepared TensorFlow Datasets data set."""

import bz2
import gzip
import json
import lzma
import sys

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from data import DataError
from data.contamination import corpus
from data.files import tfds

TEXTS = ['naïve "text", one', "第二\nline"]
LINES = "".join(json.dumps({"id": "x", "text": text}) + "\n" for text in TEXTS).encode()
PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
PACKERS[".zst"] = lambda content: zstandard.compress(content[:9]) + zstandard.compress(content[9:])


def read(path, content):
    path.write_bytes(content)
    return list(corpus.documents([path]))


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_read_whole_or_refused(tmp_path, suffix):
    path, packed = tmp_path / f"text.jsonl{suffix}", PACKERS[suffix](LINES)
    assert read(path, packed) == TEXTS
    with pytest.raises(DataError, match=path.name):
        read(path, packed[:-5])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    table = 'id;Text\r\n1;"naïve ""text"", one"\r\n2;"第二\r\nline"\r\n'
    assert read(tmp_path / "text.csv", table.encode(encoding)) == TEXTS
    assert read(tmp_path / "text.txt", "é\r\nb".encode(encoding)) == ["é\nb"]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", 'text\n"Hi, you\nall\n', ['"Hi, you', "all"]),
        ("a.csv", 'text\nHi, you\n"a, b"\n', ["Hi, you", "a, b"]),
        ("a.jsonl", '{"id": "x", "turns": [{"say": "Hi"}]}', ["x\nHi"]),
        ("a.csv", "1,Hi\n2,you\n", ["1\nHi", "2\nyou"]),
        ("a.json", '{"text": "\\u00e9", "url": "x"}', ["é"]),
    ],
)
def test_no_text_is_cut_or_left_encoded(tmp_path, name, content, texts):
    assert read(tmp_path / name, content.encode()) == texts


@given(text=st.text("ab \n", max_size=60))
def test_pieces_join_to_the_file(tmp_path_factory, text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "PIECE_CHARACTERS", 8)
        pieces = read(tmp_path_factory.getbasetemp() / "pieces.txt", text.encode())
    assert "".join(pieces) == text
    assert all(len(piece) < 16 for piece in pieces)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "é".encode("cp1252"), "not UTF-8"),
        ("a.txt", "text".encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n[1]\n', "line 2: not a JSON object"),
        ("a.csv", b'id,text\n1,"open\n2,b\n', "double quotes"),
        ("a.jsonl", b'{"n": 1}\n', "line 1: no field holds text"),
    ],
)
def test_bad_files(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path / name, content)


def test_a_missing_file_is_an_error_before_any_is_read(tmp_path):
    with pytest.raises(DataError, match="no text file"):
        corpus.documents([__file__, tmp_path / "absent.txt"])


def test_tensorflow_datasets(prepared_moods):
    assert sorted(corpus.documents(["tfds:moods:train"])) == sorted(prepared_moods)
    labels = {row["text"]: row["label"] for row in tfds.rows("tfds:moods:1.0.0:train")}
    assert labels == prepared_moods
    assert len(list(corpus.documents(["tfds:moods:train[:1]"]))) == 1
    assert "tensorflow" not in sys.modules
    for source, message in [
        ("tfds:moods:test", "choose from train"),
        ("tfds:other:train", "tfds build other"),
        ("tfds:moods", "lacks a name or a split"),
    ]:
        with pytest.raises(DataError, match=message):
            corpus.documents([source])
