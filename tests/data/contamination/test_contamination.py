"""Overlap with a corpus, and scores on clean items."""

import dataclasses
import gzip
import json
import re

import pytest
from benchmark_tools import results_file, write_lines
from hypothesis import given
from hypothesis import strategies as st

import data
import experiments
from data.contamination import overlap, scanning
from data.contamination.overlap import Overlaps

ITEM = "Oh, the well-known café didn't open on 3 May, so we walked to Öland for some tea instead"
WORDS = ITEM.split()
CHINESE = "今天下午三点，我们在北京大学的图书馆门口见面吧。"


def found(texts, *stream):
    overlaps = Overlaps([text] for text in texts)
    for piece in stream:
        overlaps.feed(piece)
    return overlaps.found()


@pytest.mark.parametrize(
    "change",
    [
        str,
        str.upper,
        lambda text: text.replace(" ", "\r\n"),
        lambda text: text.replace(" ", ","),
        lambda text: re.sub(r"[^\w ]", "", text),
        lambda text: re.sub(r"[^\w ]", " … ", text),
        lambda text: text.replace("'", "’").replace("é", "e\u0301").replace("3", "\uff13"),
    ],
)
def test_thirteen_words_are_found_and_twelve_are_not(change):
    for start in range(len(WORDS) - 12):
        for count, expected in [(13, [0]), (12, [])]:
            assert (
                found([ITEM], change(f"x {' '.join(WORDS[start : start + count])} y")) == expected
            )
    assert found([ITEM], change(" ".join(WORDS[:13]) + "wards")) == []


def test_chinese_counts_characters_and_short_items_occur_whole():
    assert found([CHINESE], "他说：下午三点我们\n在“北京大学”的图。") == [0]
    assert found([CHINESE], "他说：下午三点我们在北京大学的。") == []
    texts = [" ".join(WORDS[:count]) for count in (7, 8, 10)] + [""]
    assert Overlaps([text] for text in texts).too_short == [0, 3]
    assert found(texts, " ".join(WORDS[:9])) == [1]
    assert found(["short"], ITEM) == []


@given(st.data())
def test_against_sets_of_word_runs(drawn):
    words = st.sampled_from(["aaa", "bbb", "c", "中"])
    texts = drawn.draw(st.lists(st.lists(words, min_size=6, max_size=20), min_size=1, max_size=4))
    stream = []
    for text in texts:
        stream += drawn.draw(st.lists(words, max_size=9)) + text[drawn.draw(st.integers(0, 4)) :]

    def runs(text, size):
        return {tuple(text[start : start + size]) for start in range(len(text) - size + 1)}

    sizes = [max(min(len(text), 13), 8) for text in texts]
    expected = [n for n, size in enumerate(sizes) if runs(texts[n], size) & runs(stream, size)]
    joined, step = " ".join(stream), drawn.draw(st.integers(1, 30))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlap, "_CHUNK", drawn.draw(st.integers(1, 60)))
        pieces = [joined[start : start + step] for start in range(0, len(joined), step)]
        assert found([" ".join(text) for text in texts], *pieces) == expected


def test_stock_wording_is_ignored_within_its_task():
    own = [f"{ITEM} {number}" for number in range(10)]
    overlaps = Overlaps([[text] for text in [ITEM, *own]], [[ITEM, ITEM]] * 10)
    overlaps.feed(own[2])
    assert overlaps.too_short == [0] and overlaps.found() == [3, *range(11, 21)]


def test_a_copy_is_found_whatever_stands_between_its_fields(shared, tmp_path):
    names = ["mmlu/anatomy", "bigbench-lite/hindu_knowledge", "fewclue/bustm", "fewclue/chid"]
    datasets = data.load_datasets(names, shared / "data")
    rows = [[*e.fields.values(), *e.options] for dataset in datasets[:3] for e in dataset.test]
    texts = [" next ".join(text for text in row if "choice:" not in text) for row in rows]
    texts += [
        e.fields["before"] + e.options[e.answer] + e.fields["after"] for e in datasets[3].test
    ]
    corpus = write_lines(tmp_path / "copy.jsonl", [{"text": text} for text in texts])
    for dataset, findings in zip(datasets, scanning.scan(datasets, [corpus]), strict=True):
        assert sorted(findings.contaminated + findings.too_short) == list(range(len(dataset.test)))
        assert len(findings.contaminated) > len(dataset.test) / 2


def test_an_index_larger_than_memory_is_refused(tmp_path):
    write_lines(tmp_path / "pile/test.jsonl", [{"text": ITEM}])
    (pile,) = data.load_datasets(["pile"], tmp_path)
    with pytest.raises(data.DataError, match="more than this machine has"):
        scanning.scan([dataclasses.replace(pile, bytes=10**15)], [pile.source])


def test_scan_then_run(tare, run, make_task, tiny_folder, tmp_path):
    other = " ".join(f"word{number}" for number in range(14))
    rows = [(other, "sad"), (ITEM, "glad"), ("tiny", "sad"), (CHINESE, "sad")]
    task, out = make_task(test_rows=rows, released="2021-06"), tmp_path / "scan.json"
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(ITEM.upper().replace(" ", "\n").encode()))
    halves = [other[:41], other[41:], CHINESE]
    write_lines(tmp_path / "b.jsonl", [{"text": text} for text in halves])
    corpus = f"{tmp_path / 'a.txt.gz'},{tmp_path / 'b.jsonl'}"
    flags = ["--task", task, "--corpus", corpus, "--out", out]
    code, output, _ = tare("contamination", *flags, "--crawl-date", "2021-05-31")
    assert code == 0 and re.search(r"moods +4 +2 +50.0 +1 +2021-06 +newer than the crawl", output)
    assert json.loads(out.read_text())["tasks"]["moods"]["contaminated"] == [1, 3]

    options = {"shots": 0, "seeds": 0, "methods": "none"}
    right = run(task, **options).cells[0].correct("none")
    results = run(task, **options, contamination=out)
    assert [r["contaminated"] for r in results.cells[0].records] == [False, True, None, True]
    split = results_file(tmp_path)["cells"][0]["contamination"]
    assert split["clean"] == {"size": 1, "metrics": {"none": {"accuracy": right[0]}}}
    assert split["contaminated"]["metrics"]["none"]["accuracy"] == right[[1, 3]].mean()
    assert "Clean and contaminated items" in str(results) and "newer than the crawl" in str(results)
    assert ("100.0 2.5 100.0" if right[0] else "0.0 0.0 97.5") in " ".join(str(results).split())
    with pytest.raises(experiments.RunError, match="has other data for moods"):
        run(make_task(test_rows=rows[1:]), contamination=out)


def test_documents_are_scored_apart(run, tmp_path):
    texts = [ITEM, " ".join(reversed(WORDS))]
    write_lines(tmp_path / "pile/test.jsonl", [{"text": text} for text in texts])
    (tmp_path / "corpus.txt").write_text(ITEM)
    options = {"data_dir": tmp_path, "out": tmp_path / "scan.json"}
    experiments.contamination(task="pile", corpus=tmp_path / "corpus.txt", **options)
    results = run("pile", data_dir=tmp_path, contamination=tmp_path / "scan.json")
    (cell,) = results.cells
    bits = -cell.records[1]["logprobs"][0] / 0.69314718 / len(ITEM.encode())
    assert cell.info["contamination"]["clean"]["metrics"]["none"]["bits_per_byte"] == pytest.approx(
        bits
    )
    assert f"{bits:.4f}" in str(results).partition("Clean and")[2]


@pytest.mark.parametrize(
    ("crawl", "newer"), [("2021", False), ("2021-06-01", False), ("2020", True)]
)
def test_dates_compare_as_far_as_both_go(make_task, tmp_path, crawl, newer):
    task = make_task(released="2021-06")
    scan = experiments.contamination(task=task, crawl_date=crawl, out=tmp_path / "scan.json")
    assert scan.tasks["moods"]["after_crawl"] is newer
    marked = scan.marked(experiments.CellResult.of({"task": "moods"}, [{"index": 0}]))
    assert marked.records == [{"index": 0}] and "too_short" not in marked.info["contamination"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give --corpus, --crawl-date or both"),
        (["--crawl-date", "2021-13"], "must be a date"),
        (["--corpus", "absent.txt"], "no text file absent.txt"),
        (["--corpus", "empty.txt"], "holds no text"),
        (["--crawl-date", "2021", "--out", "empty.txt"], "is not a scan's file"),
    ],
)
def test_bad_flags(tare, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    code, _, errors = tare("contamination", "--task", "demo", *flags)
    assert code == 2 and message in errors
