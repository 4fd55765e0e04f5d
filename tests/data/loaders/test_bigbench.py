"""BIG-bench's JSON format: prompts, grades and the normalised mean."""

import json

import numpy as np
import pytest
from benchmark_tools import results_file

import data
from data.prompting import answers
from data.prompting.prompts import Prompter
from data.schema.task_parts import Generation

CHOICE = {"preferred_score": "multiple_choice_grade"}
EXAMPLES = [
    {"input": "{one}", "target_scores": {"sad": 0, "glad": 1, "bad": 0.5}},
    {"input": "two", "target_scores": {"good": 1, "not": 0}, "target": "so good"},
]


def write(folder, examples=EXAMPLES, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    content = CHOICE | ({} if examples is None else {"examples": examples}) | keys
    (folder / "task.json").write_text(json.dumps(content))
    return folder / "task.json"


def one_shot_prompt(path):
    (dataset,) = data.load_datasets([path])
    prompter = Prompter(dataset)
    first, second = map(prompter.shot, dataset.test)
    return prompter.shots_text([second]) + prompter.query(first.input) + prompter.gap


def test_prompts(tmp_path):
    """The expected texts are what `bigbench.api.json_task` makes of these files."""
    assert one_shot_prompt(write(tmp_path, [*EXAMPLES, EXAMPLES[0]])) == (
        "\nQ: two\n  choice: not\n  choice: good\nA: so good\n"
        "\nQ: {one}\n  choice: bad\n  choice: glad\n  choice: sad\nA: "
    )
    reasoned = [{"input": n, "target_scores": {"y": 1, "n": 0}, "target": f"y, {n}"} for n in "ab"]
    classes = write(tmp_path, reasoned, append_choices_to_input=False)
    assert one_shot_prompt(classes) == "\nQ: b\nA: y, b\n\nQ: a\nA: "
    keys = {"task_prefix": "Go{}", "example_input_prefix": "{", "example_output_prefix": "="}
    keys |= {"few_shot_example_separator": "|", "choice_prefix": "/"}
    plain = write(tmp_path, append_choices_to_input=False, **keys)
    assert one_shot_prompt(plain) == "Go{}{two=so good|{{one}="
    spelt = write(tmp_path, append_choices_to_input="false", **keys)
    assert one_shot_prompt(spelt) == "Go{}{two/not/good=so good|{{one}/bad/glad/sad="


def test_grades_and_the_normalised_mean(run, tiny, lm, tmp_path):
    root, alike = tmp_path / "bigbench", {"yes": 0, "no": 1}
    write(root / "strange_stories", None)
    write(root / "strange_stories/a")
    write(root / "strange_stories/b", [{"input": text, "target_scores": alike} for text in "xyz"])
    write(root / "emoji_movie", EXAMPLES[::-1], append_choices_to_input=False)
    results = run("bigbench-lite", data_dir=tmp_path, methods=["pmi", "batch"])
    movie, a, b = results.cells
    assert [a.info["labels"], b.info["labels"]] == [None, ["yes", "no"]]
    assert "own options" in a.info["not_applicable"]["batch"]
    assert "batch" in b.info["metrics"]

    def scores(context, options):
        encode = lm.tokenizer.encode
        return np.array([tiny.score(encode(context), encode(f" {text}")) for text in options])

    for record, example in zip(movie.records, EXAMPLES[::-1], strict=True):
        options, credits = zip(*example["target_scores"].items(), strict=True)
        raw = scores(f"\nQ: {example['input']}\nA:", options)
        assert record["options"] == list(options) and record["logprobs"] == pytest.approx(raw, 1e-4)
        assert record["credit"]["none"] == credits[raw.argmax()]
        assert record["predictions"]["pmi"] == options[(raw - scores("A:", options)).argmax()]
    own = [100 * (cell.correct("none").mean() - 0.5) / 0.5 for cell in results.cells]
    assert [c.info["metrics"]["none"]["normalised_score"] for c in results.cells] == pytest.approx(
        own
    )
    whole, stories = results_file(tmp_path)["aggregates"]
    expected = (own[0] + (own[1] + own[2]) / 2) / 2
    assert whole["metrics"]["none"]["normalised_score"] == pytest.approx(expected)
    assert whole["partial"] and stories["task"] == "bigbench-lite/strange_stories"
    line = next(line for line in str(results).splitlines() if "(2 of 24)" in line)
    assert f" {expected:.1f} " in line and "partial" in line
    (chosen,) = data.load_datasets(["bigbench-lite/strange_stories/b"], tmp_path)
    assert chosen.task.name == "bigbench-lite/strange_stories/b"


def test_every_item_is_evaluated_and_none_is_its_own_shot(run, tiny, lm, tmp_path):
    examples = [{"input": text, "target_scores": {text: 1, "no": 0}} for text in "abc"]
    (cell,) = run(write(tmp_path, examples, append_choices_to_input=False), shots=2).cells
    assert not cell.info["partial"] and cell.info["demo_indices"] == [2, 1]
    for record, shots in zip(cell.records, ["cb", "ca", "ab"], strict=True):
        item = "abc"[record["index"]]
        prompt = "".join(f"\nQ: {shot}\nA: {shot}\n" for shot in shots) + f"\nQ: {item}\nA:"
        expected = tiny.score(lm.tokenizer.encode(prompt), lm.tokenizer.encode(f" {item}"))
        assert record["logprobs"][0] == pytest.approx(expected, abs=1e-4)
    assert [record.get("spare_shot") for record in cell.records] == [None, 0, 0]


@pytest.mark.parametrize(
    ("keys", "output", "answer"),
    [
        ({}, " Oslo . And more", "Oslo"),
        ({}, "\n\nOslo; no", "Oslo"),
        ({"stop_string": "."}, " It is. So", "It is."),
        ({"stop_string": "\n", "output_regex": r"([-+]?\d+)[.]{0,1}$"}, " 3 - 5 = -2.\n7", "-2"),
        ({"output_regex": r"\d+"}, " none", ""),
    ],
)
def test_stop_strings_and_patterns(tmp_path, keys, output, answer):
    examples = [{"input": "q", "target": ["a", 7]}]
    (dataset,) = data.load_datasets(
        [write(tmp_path, examples, preferred_score="exact_str_match", **keys)]
    )
    rules = dataset.task.generation
    assert answers.extract([output], rules, dataset.task.has_published_rules) == answer
    starts = [
        output[:size] for size in range(len(output)) if answers.is_complete(output[:size], rules)
    ]
    assert all(answers.extract([start], rules, published=True) == answer for start in starts)
    assert bool(starts) == bool(answer) and dataset.test[0].accepted == ("a", "7")


@pytest.mark.parametrize(
    ("match", "answer", "accepted", "grade"),
    [
        ("exact", "Oslo", ["Bergen", "Oslo"], {"accuracy": 1}),
        ("exact", "oslo", ["Oslo"], {"accuracy": 0}),
        ("caseless", "oslo", ["Oslo"], {"accuracy": 1}),
        ("rouge-l", "The cat, on a mat", ["the cat sat on the mat."], {"accuracy": 8 / 11}),
        ("squad", "The red fox!", ["a fox", "dog"], {"accuracy": 0, "f1": 2 / 3}),
        ("squad", "北京大学", ["北京"], {"accuracy": 0, "f1": 0}),
        ("normalised", "北京大学", ["北京"], {"accuracy": 0, "f1": 2 / 3}),
        ("normalised", "《光荣》和Ω-Force。", ["光荣 和ω-force"], {"accuracy": 1, "f1": 1}),
        ("normalised", "１９９８年", ["1998 年底"], {"accuracy": 0, "f1": 0.8}),
    ],
)
def test_matches(match, answer, accepted, grade):
    assert answers.grade(answer, accepted, Generation(match=match)) == pytest.approx(grade)


@pytest.mark.parametrize(
    ("examples", "keys", "message"),
    [
        (None, {}, "no list of examples"),
        (EXAMPLES, {"preferred_score": "bleurt"}, "prefers the metric 'bleurt'"),
        (EXAMPLES, {"preferred_score": "exact_str_match"}, "example 1 has no target"),
        ([{"input": "a"}], {}, "example 1: target_scores needs"),
        ([{"target": "a"}], {}, "examples.0.input: this key is required"),
        (EXAMPLES[1:], {"preferred_score": "rougeLsum", "output_regex": "("}, "regular expression"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, examples, keys, message):
    with pytest.raises(data.DataError, match=message):
        data.load_datasets([write(tmp_path, examples, **keys)])
