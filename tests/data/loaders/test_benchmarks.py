"""The built-in benchmarks, and the task-file keys that they need."""

import hashlib
import io
import json
import os
import tarfile
import zipfile

import numpy as np
import pytest
from benchmark_tools import results_file, write_lines
from scipy.special import softmax

import calib
import data
import experiments
import gpt
from data.files import origins
from data.loaders.catalog import find_tasks
from data.prompting.answers import before_ending
from data.prompting.prompts import Prompter
from data.schema import templates
from experiments.spec.grid import cells_of
from experiments.spec.options import Spec

pytestmark = pytest.mark.slow

pytest_plugins = ["benchmark_tools"]

BENCHMARKS = {"lambada": 1, "lambada-glm": 1, "pile": 1, "wikitext2": 1}
BENCHMARKS |= {"mmlu": 57, "bigbench-lite": 47, "clue": 11, "fewclue": 9}


def test_every_task_runs(run_wide, shared, tmp_path):
    options = {"limit": 1, "shots": 0, "methods": "none", "data_dir": shared / "data"}
    results = run_wide(
        list(BENCHMARKS), **options, format="default", overflow="truncate", report=True
    )
    names = [cell.info["task"].partition("/")[0] for cell in results.cells]
    assert {name: names.count(name) for name in names} == BENCHMARKS
    assert all(cell.info["partial"] and cell.info["metrics"]["none"] for cell in results.cells)
    assert all(entry["partial"] for entry in results_file(tmp_path)["aggregates"])
    page, printed = (tmp_path / "run/report/index.html").read_text(), str(results)
    assert all(f"{name} on " in page and f"{name} on " in printed for name in BENCHMARKS)


def test_every_chinese_prompt_shows_its_row(shared):
    for dataset in data.load_datasets(["clue", "fewclue"], shared / "data"):
        prompters = [Prompter(dataset, format) for format in dataset.task.formats]
        shots = [prompter.shots_text([prompter.shot(dataset.test[0])]) for prompter in prompters]
        longest = max((dataset.test[0].fields[c] for c in prompters[0].columns), key=len)
        assert len(set(shots)) == 4 and all(longest in shot for shot in shots), dataset.task.name


def test_the_published_files_are_read_whole(shared):
    subjects = data.load_datasets(["mmlu"], shared / "data")
    sizes = {}
    for dataset in subjects:
        sizes[dataset.task.category] = sizes.get(dataset.task.category, 0) + len(dataset.test)
    assert sizes == {"stem": 3153, "humanities": 4705, "social_sciences": 3077, "other": 3107}
    assert not any(dataset.shortfall for dataset in subjects)
    clue = {d.task.name[5:]: d for d in data.load_datasets(["clue"], shared / "data")}
    sizes = {"c3": 272, "cmrc2018": 213, "drcd": 165, "chid": 7, "cmnli": 491}
    assert {name: len(clue[name].test) for name in sizes} == sizes
    assert "9 rows with the label -" in clue["cmnli"].notes[0]
    assert Prompter(clue["chid"]).shot(clue["chid"].test[0]).answer == "因噎废食"
    assert "【他们】排在" in clue["cluewsc2020"].test[0].fields["marked"]


@pytest.fixture
def mmlu(tmp_path):
    def write(subject, size):
        for split, count in [("dev", 5), ("test", size)]:
            rows = (f" {split}{n} ,w,None,y{n},z,{'ABCD'[n % 3]}\r\n" for n in range(count))
            (tmp_path / "mmlu" / split).mkdir(parents=True, exist_ok=True)
            (tmp_path / f"mmlu/{split}/{subject}_{split}.csv").write_text("".join(rows))

    return write


def test_mmlu_is_averaged_over_items(run, mmlu, tmp_path):
    for subject, size in [("anatomy", 1), ("astronomy", 5), ("virology", 2), ("nutrition", 3)]:
        mmlu(subject, size)
    results = run("mmlu", data_dir=tmp_path, shots=1, seeds=3, methods="none")
    right = {cell.info["task"][5:]: cell.correct("none").sum() for cell in results.cells}
    stem = right["anatomy"] + right["astronomy"]
    found = {
        e["task"]: e["metrics"]["none"]["accuracy"] for e in results_file(tmp_path)["aggregates"]
    }
    other = sum(right.values()) - stem
    assert found == pytest.approx(
        {"mmlu": (stem + other) / 11, "mmlu/stem": stem / 6, "mmlu/other": other / 5}
    )
    assert results.cells[0].info["demo_indices"] == [0] and "mmlu/stem (2 of 19)" in str(results)
    assert len(find_tasks("mmlu/humanities")) == 13


def test_glm_130bs_mmlu_prompt_keeps_the_answer_out_of_the_item(run_glm, mmlu, tmp_path):
    mmlu("world_religions", 1)
    options = {"data_dir": tmp_path, "shots": 1, "methods": "none", "format": "glm-130b"}
    (cell,) = run_glm("mmlu/world_religions", **options).cells
    assert cell.info["attention"] == "infill" and cell.info["first_prompt"] == (
        "The following are multiple choice questions about world religions.\n\n"
        "dev0\n(A) w (B) None (C) y0 (D) z\nAnswer: (A) w\n\n"
        "test0\n(A) w (B) None (C) y0 (D) z\nAnswer: ("
    )


def test_pride_and_contextual_calibration_of_letters(run, lm, mmlu, tmp_path):
    mmlu("anatomy", 6)
    (cell,) = run("mmlu/anatomy", data_dir=tmp_path, shots=0, methods=["pride", "contextual"]).cells

    def chances(question, texts):
        lines = "".join(f"\n{letter}. {text}" for letter, text in zip("ABCD", texts, strict=True))
        prompt = f"{cell.info['first_prompt'].split('test0')[0]}{question}{lines}\nAnswer:"
        return softmax(lm.score([prompt], [[" A", " B", " C", " D"]])[0])

    row = np.random.RandomState(0).permutation(6)[0]
    texts = ["w", "None", f"y{row}", "z"]
    orders = [texts[turn:] + texts[:turn] for turn in range(4)]
    turned = [chances(f"test{row}", order) for order in orders]
    raw = softmax(cell.logprobs, axis=1)
    pride = raw / softmax(np.log(turned).mean(0))
    pride[row] = [
        sum(p[o.index(text)] for p, o in zip(turned, orders, strict=True)) for text in texts
    ]
    contextual = raw / np.mean([chances(text, [text] * 4) for text in ("N/A", "", "[MASK]")], 0)
    for method, weights in [("pride", pride), ("contextual", contextual)]:
        confidences = [record["confidence"][method] for record in cell.records]
        assert confidences == pytest.approx(weights.max(1) / weights.sum(1), abs=1e-4)
        assert [r["predictions"][method] for r in cell.records] == [
            "ABCD"[n] for n in weights.argmax(1)
        ]


def test_pride_removes_a_planted_liking_for_a_letter():
    merits, liking = np.random.default_rng(0).normal(size=(30, 4)), np.array([5, 0, 1, -2])
    rotated = [[np.roll(merits[row], -turn) + liking for turn in range(4)] for row in (3, 8)]
    others = np.delete(np.arange(30), [3, 8])
    calibrated = calib.pride(merits + liking, rotated, [3, 8])
    np.testing.assert_allclose(calibrated[others], calib.normalise(merits)[others], atol=1e-9)


def test_chinese_prompts_probes_and_their_spread(run_wide, shared, tmp_path):
    results = run_wide("fewclue/bustm", data_dir=shared / "data", limit=6, shots=1, methods="none")
    scores = [cell.info["metrics"]["none"]["accuracy"] for cell in results.cells]
    (entry,) = results_file(tmp_path)["aggregates"]
    expected = {"max": max(scores), "median": np.median(scores), "mean": np.mean(scores)}
    assert len(scores) == 4 and entry["metrics"]["none"] == pytest.approx(expected)
    (dataset,) = data.load_datasets(["fewclue/bustm"], shared / "data")
    prompter, rows = Prompter(dataset), [{"sentence1": "天气 好", "sentence2": "go on now"}] * 2
    assert prompter.probe("N/A").input == "句子一：N/A\n句子二：N/A"
    for item in prompter.scrambled(rows, 5, seed=0):
        first, second = (line[4:] for line in item.input.split("\n"))
        assert len(first) == 4 and set(first) <= set("天气好。") and len(second.split()) == 4


def test_a_group_goes_on_without_a_member_too_small_for_the_shots(shared, caplog):
    cells = cells_of(
        Spec.of("run", task="clue", shots=[0, 2], format="default", data_dir=shared / "data")
    )
    assert [sum(len(cell.demo_indices) == shots for cell in cells) for shots in (0, 2)] == [11, 9]
    assert "clue/iflytek has rows for at most 0 shots" in caplog.text
    with pytest.raises(data.DataError, match="Lower --shots"):
        cells_of(Spec.of("run", task="clue/iflytek", shots=2, data_dir=shared / "data"))


def test_length_normalisation(run, make_task, tmp_path):
    rows = [{"text": "a", "pick": ["x", "very good enough"], "label": 0}]
    write_lines(tmp_path / "picks.jsonl", rows)
    picks = {"classes": None, "options": "pick", "train": None, "test": "picks.jsonl"}
    for keys in (picks, {"classes": ["x", "very good enough"], "test_rows": 1}):
        task = make_task(length_normalised=True, **keys)
        ((record,),) = (c.records for c in run(task, shots=0, seeds=0, methods="none").cells)
        assert record["tokens"] == [2, 3]
        expected = softmax(np.divide(record["logprobs"], [2, 3])).max()
        assert record["confidence"]["none"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "rows", "keys", "answer"),
    [
        ("a.jsonl", '{"text": "q", "o": [5, 6, 7], "label": 0}', "o", 0),
        ("a.jsonl", '{"text": "q", "o": [5, 6, 7], "label": 7}', "o", 2),
        ("a.jsonl", '{"text": "q", "o": [5, 0, 1], "label": 1}', "o", "could be its option's text"),
        ("a.csv", "text,A,B,C,label\nq,x,y,,B", ["A", "B", "C"], 1),
        ("a.csv", "text,A,B,label\nq,x,y,z", ["A", "B"], "line 2: the answer 'z' is none of"),
        ("a.jsonl", '{"text": "q", "o": "xy", "label": 0}', "o", "line 1: o must hold two or more"),
    ],
)
def test_the_right_option_is_a_number_a_text_or_a_column(
    make_task, tmp_path, name, rows, keys, answer
):
    (tmp_path / name).write_text(rows)
    task = make_task(classes=None, options=keys, train=None, test=name)
    if isinstance(answer, str):
        with pytest.raises(data.DataError, match=answer):
            data.load_datasets([task])
    else:
        assert data.load_datasets([task])[0].test[0].answer == answer


@pytest.fixture
def cloze(make_task, tmp_path):
    rows = [
        {"text": text, "rest": rest, "label": "sad", "pick": ["sad", "glad"]}
        for text, rest in [("Paris", "now"), ("fox", "dog")]
    ]
    write_lines(tmp_path / "cloze.jsonl", rows)
    files = {"train": "cloze.jsonl", "test": "cloze.jsonl", "shots_from": "others"}
    formats = {"default": {"template": "{input} is {answer}, {rest}."}}
    return lambda **keys: make_task(**files, formats=formats, **keys)


@pytest.mark.parametrize("keys", [{}, {"classes": None, "options": "pick"}])
def test_text_after_the_blank_is_shown_under_infill_and_otherwise_scored(run_glm, cloze, keys):
    options = {"shots": 1, "seeds": 0, "attention": ["infill", "gmask"], "methods": "all"}
    infill, gmask = run_glm(cloze(**keys), **options).cells
    shot = "fox is sad, dog.\n\n"

    def score(*parts, attention="infill"):
        return run_glm.lm.score([gpt.Prompt(*parts)], [[" sad", " glad"]], attention=attention)[0]

    raw = score(f"{shot}Paris is", gpt.BLANK, ", now.")
    assert infill.records[0]["logprobs"] == pytest.approx(raw, abs=1e-4)
    assert infill.info["first_prompt"] == f"{shot}Paris is___, now."
    pmi = softmax(raw - score("is", gpt.BLANK, ", .")).max()
    assert infill.records[0]["confidence"]["pmi"] == pytest.approx(pmi, abs=1e-4)
    if not keys:
        probe = score(f"{shot}N/A is", gpt.BLANK, ", .")
        assert infill.info["probe_logprobs"]["1"][0] == pytest.approx(probe, abs=1e-4)
        assert {"auto", "domain", "leave-one-out"} <= infill.info["metrics"].keys()
    whole = [[" sad, now.", " glad, now."]]
    (expected,) = run_glm.lm.score([f"{shot}Paris is"], whole, attention="gmask")
    assert gmask.records[0]["logprobs"] == pytest.approx(expected, abs=1e-4)


def test_a_generated_answer_fills_the_blank(run_glm, cloze):
    lm, task = run_glm.lm, cloze(classes=None, generation={"max_tokens": 3, "extract": "all"})
    (cell,) = run_glm(task, shots=0, seeds=0).cells
    (text,) = lm.generate([gpt.Prompt("Paris is", gpt.BLANK, ", now.")], max_tokens=3)
    assert cell.records[0]["predictions"]["none"] == text.strip()
    prompts = [("Paris", "now"), *((probe, "") for probe in cell.info["probes"])]
    contexts = [
        lm.context(gpt.Prompt(f"{a} is", gpt.BLANK, f", {b}."), "infill") for a, b in prompts
    ]
    item, *probes = np.exp(lm.next_logprobs(contexts))
    assert cell.records[0]["first_token"]["contextual"] == (item - np.mean(probes, 0)).argmax()


@pytest.mark.parametrize(
    ("output", "ending", "answer"),
    [
        ("Oslo, of course. So", ", of course.", "Oslo"),
        ("Oslo, of", ", of course.", "Oslo"),
        ("Oslo, Norway", ", of course.", "Oslo, Norway"),
        ("Oslo. It", ".", "Oslo"),
        ("New York", " ", "New York"),
    ],
)
def test_a_generated_answer_ends_where_the_template_goes_on(output, ending, answer):
    assert before_ending(output, ending) == answer


def test_generation_starts_before_trailing_spaces_and_drops_the_ending(run, lm, make_task):
    (text,) = lm.generate(["Mood"], max_tokens=4)
    keys = {"classes": None, "generation": {"max_tokens": 4, "extract": "all"}}
    answer, ending = text.strip().partition(text.strip()[-1])[:2]
    formats = {"default": {"template": "{input}{answer}" + templates.literal(ending)}}
    task = make_task(test_rows=[("Mood ", "x")], formats=formats, **keys)
    (cell,) = run(task, shots=0, seeds=0, methods="none").cells
    assert cell.info["first_prompt"] == "Mood"
    assert cell.records[0]["predictions"]["none"] == answer.strip()


def test_only_reading_comprehension_is_cut_by_default():
    tasks = [task for name in BENCHMARKS for task in find_tasks(name)]
    cut = {t.name.partition("/")[2] for t in tasks if t.defaults.overflow == "truncate"}
    assert cut == {"c3", "chid", "cmrc2018", "drcd", "parsinlu_reading_comprehension"}
    assert find_tasks("clue/c3")[0].defaults.format == "all"


def test_a_long_passage_is_cut_on_both_sides_of_its_blank(run_glm, cloze, tmp_path):
    task = cloze()
    rows = [{"text": "1" * 1500 + "a", "rest": "b" + "2" * n, "label": "sad"} for n in (3000, 1)]
    write_lines(tmp_path / "cloze.jsonl", rows)
    (cell,) = run_glm(task, shots=0, seeds=0, methods="none", overflow="truncate").cells
    before, after = cell.info["first_prompt"].split("a is___, b")
    assert 1000 < len(before) < 1024 and abs(len(before) - len(after)) < 5


def test_missing_benchmark_files_are_named(tmp_path):
    for name, file in [
        ("mmlu", "anatomy_test.csv"),
        ("clue", "c3/m-dev"),
        ("fewclue", "dev_few_all"),
    ]:
        with pytest.raises(data.DataError, match=f"Missing data files: .*{file}.*{tmp_path}"):
            data.load_datasets([name], tmp_path)
    with pytest.raises(data.DataError, match=r"operators/task\.json.*google/BIG-bench"):
        data.load_datasets(["bigbench-lite/operators"])
    with pytest.raises(experiments.RunError, match="for tasks of documents"):
        experiments.run(model="none", task="demo", window=8, out=tmp_path)


def test_an_archive_is_checked_and_unpacked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TARE_DATA_MIRROR", server.address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("../other/dev.json", "{}")
        archive.writestr(
            "x/afqmc/dev.json", json.dumps({"sentence1": "a", "sentence2": "b", "label": 1})
        )
    (server.root / "afqmc_public.zip").write_bytes(packed.getvalue())
    with pytest.raises(data.DataError, match=r"(?s)pinned hash.*afqmc_public\.zip"):
        data.load_datasets(["clue/afqmc"])
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    ours = origins.Origin("afqmc_public.zip", (), hashlib.sha256(packed.getvalue()).hexdigest())
    monkeypatch.setitem(origins._BY_PREFIX, "clue/afqmc/", ours)
    for _ in range(2):
        assert data.load_datasets(["clue/afqmc"])[0].test[0].answer == 1
    assert server.asked == ["/afqmc_public.zip"] * 2


def test_one_tar_archive_supplies_both_splits(server, mmlu, tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TARE_DATA_MIRROR", server.address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(origins._BY_PREFIX, "mmlu/", origins.Origin("mmlu.tar", ()))
    mmlu("anatomy", 2)
    with tarfile.open(server.root / "mmlu.tar", "w") as archive:
        archive.add(tmp_path / "mmlu", "data")
    (dataset,) = data.load_datasets(["mmlu/anatomy"])
    assert (len(dataset.train), len(dataset.test), server.asked) == (5, 2, ["/mmlu.tar"])
    with pytest.raises(data.DataError, match="the archive does not hold it"):
        data.load_datasets(["mmlu/virology"])


def test_a_second_address_serves_where_the_first_fails(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TARE_DATA_MIRROR")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    name, passage = "lambada/lambada_test.jsonl", b'{"text": "a last word"}'
    (server.root / "replaced").write_bytes(passage + b" ")
    (server.root / "right").write_bytes(passage)
    addresses = tuple(f"{server.address}/{path}" for path in ("gone", "replaced", "right"))
    ours = origins.Origin(name, addresses, hashlib.sha256(passage).hexdigest())
    monkeypatch.setitem(origins._BY_PREFIX, name, ours)
    killed = write_lines(tmp_path / "cache/data/lambada/.lambada_test.jsonl.77.draft", [])
    os.utime(killed, (0, 0))
    assert data.load_datasets(["lambada"])[0].test[0].answer == "word"
    assert server.asked == ["/gone", "/replaced", "/right"] and not killed.exists()


def test_both_winograd_sets_date_from_march_2020():
    for name in ("clue/cluewsc2020", "fewclue/cluewsc"):
        assert find_tasks(name)[0].released == "2020-03-25"
