"""Files beyond the stated limits are refused under a 2 GB cap; large ordinary ones are read."""

import bz2
import gzip
import json
import subprocess
import sys
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
import zstandard
from table_files import save

from data.loaders.loading import load_with_flags
from data.loaders.user_data import user_data_from_flags

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from experiments.cli.main import main
for flags in json.load(sys.stdin):
    try:
        main(["run", *flags])
    except SystemExit as stop:
        print("status", stop.code, file=sys.stderr)
"""
HEAD, BLOCK = b"text,label\n", b"x" * 10_000_000


def oversized(folder):
    """Each case's flags, and the limit that it passes."""

    def table(name, content):
        (folder / name).write_bytes(content)
        return ["--train", str(folder / name)]

    def task(name, content):
        return ["--task", str(save(folder / name, content))]

    with (
        zipfile.ZipFile(folder / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/sharedStrings.xml", "w") as part,
    ):
        part.writelines([BLOCK] * 51)
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 100_000, ["x" * 900_000])
    columns = pyarrow.table({"text": repeated, "label": ["a"] * 100_000})
    pyarrow.parquet.write_table(columns, folder / "a.parquet", store_schema=False)
    laughs = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    many = table("many.csv", HEAD + b"a,b\nc,d\n" * 2000)
    return [
        (table("a.csv.gz", gzip.compress(BLOCK) * 500), "500,000,000 bytes"),
        (table("a.csv.zst", zstandard.compress(BLOCK) * 500), "500,000,000 bytes"),
        (table("a.csv.bz2", bz2.compress(b"\n" * 1_000_000) * 11), "10,000,000 lines"),
        (["--train", str(folder / "a.xlsx")], "500,000,000 bytes"),
        (table("line.csv.gz", gzip.compress(BLOCK) * 49), "10,000,000 characters a line"),
        (
            table("field.csv", HEAD + BLOCK[:1_000_001] + b",a"),
            "line 2: over the limit of 1,000,000",
        ),
        (
            table("open.csv", HEAD + b'"' + b"x,a\n" * 300_000),
            "line 2: over the limit of 1,000,000",
        ),
        (table("field.jsonl", b'{"text": "%s"}' % BLOCK[:2_000_000]), "characters in one field"),
        (table("wide.csv", b"a," * 20_000 + b"\n1"), "16,384 columns"),
        (table("deep.jsonl", b'{"text": ' + b"[" * 1_000_000), "100 levels"),
        (table("deep.json", b"[" * 101 + b"]" * 101), "100 levels"),
        (table("many.json.gz", gzip.compress(b"[" + b"{}," * 6_000_000)), "commas and brackets"),
        (task("deep.yaml", "a: " + "[" * 100_000), "100 levels"),
        (task("laughs.yaml", "a0: &a0 [x]\n" + laughs), "50,000 values"),
        (task("long.yaml", f"a: &a {'x' * 100_000}\nb: [{'*a,' * 99}]"), "1,000,000 characters"),
        (["--task", "demo", "--shots", "0-15", "--seeds", "0-9999"], "100,000 cells"),
        ([*many, "--seeds", "0-99999"], "100,000,000 prompts"),
        # Last, since Arrow keeps much of the address space for itself.
        (["--train", str(folder / "a.parquet")], "500,000,000 bytes"),
    ]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore the cap")
def test_each_limit_is_named(tmp_path):
    cases = oversized(tmp_path)
    flags = json.dumps([flags for flags, _ in cases])
    command = [sys.executable, "-c", CAPPED]
    done = subprocess.run(command, input=flags, capture_output=True, text=True, cwd=tmp_path)
    *answers, rest = done.stderr.split("status 2\n")
    assert (len(answers), rest) == (len(cases), "")
    for (_, limit), answer in zip(cases, answers, strict=True):
        assert limit in answer and len(answer) < 500


def test_the_limits_themselves_are_allowed(tmp_path):
    nested = "[" * 99 + "]" * 99
    rows = f'{{"text": "{"x" * 1_000_000}", "label": "a", "more": {nested}}}\n'
    path = save(tmp_path / "a.jsonl", rows + '{"text": "y", "label": "b"}')
    (dataset,) = load_with_flags([], None, user_data_from_flags({"train": path}))
    assert [len(example.fields["text"]) for example in dataset.test] == [1_000_000, 1]
