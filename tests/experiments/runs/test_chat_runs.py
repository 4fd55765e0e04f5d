import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from chat_models import ADDED, IDS, TURNS, write_tokenizer
from tiny import VOCABULARY, Tiny

import experiments
import gpt

GOLDEN = json.loads((Path(__file__).parents[2] / "golden" / "chat.json").read_text())
ROWS = {"train_rows": [("good", "glad"), ("bad", "sad")], "test_rows": [("very <|close|>", "sad")]}
FORMAT = {"instruction": "Say.", "template": "{input}\nMood: {answer}."}
ONE_CELL = {"shots": 1, "seeds": 0, "methods": "contextual"}


@pytest.fixture(scope="module")
def chatty():
    model, size = Tiny(), len(VOCABULARY) + len(ADDED)
    model.config["vocab_size"] = size
    table = np.random.default_rng(0).normal(0, 0.25, (size, 32))
    model.tensors["wte.weight"] = table.astype(np.float32)
    return model


@pytest.fixture(scope="module")
def folder(chatty, tmp_path_factory):
    return write_tokenizer(chatty.save(tmp_path_factory.mktemp("chatty")), TURNS)


@pytest.fixture
def task(make_task):
    return make_task(**ROWS, shots_from="first", formats={"default": FORMAT})


def by_hand(folder, *turns):
    """The ids of `TURNS`, whose last turn stays open. The turns' texts have no special tokens."""
    content = json.loads((folder / "tokenizer.json").read_text())
    plain = json.dumps(content | {"added_tokens": [], "post_processor": None})
    tokenizer = tokenizers.Tokenizer.from_str(plain)
    encode = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode
    ids = []
    for turn in turns:
        ids += [IDS["<|open|>"], *encode(turn).ids, IDS["<|close|>"], *encode("\n").ids]
    return ids[:-2]


@pytest.mark.parametrize(
    ("flag", "user", "assistant"),
    [
        ("chat", "user\n{}\nMood:", "assistant\n{}"),
        ("chat_prefill", "user\n{}", "assistant\nMood: {}"),
    ],
)
def test_items_and_probes_score_as_the_conversation(
    run, task, chatty, folder, flag, user, assistant
):
    (cell,) = run(task, model=folder, **ONE_CELL, **{flag: True}).cells

    def scores(text):
        turns = ["system\nSay.", user.format("good"), assistant.format("glad"), user.format(text)]
        context = by_hand(folder, *turns, assistant.format("").rstrip(" "))
        answers = (by_hand(folder, *turns, assistant.format(word)) for word in ["sad", "glad"])
        return [chatty.score(context, whole[len(context) :]) for whole in answers]

    np.testing.assert_allclose(cell.logprobs, [scores("very <|close|>")], atol=1e-4)
    probes = [scores(probe) for probe in cell.info["probes"]]
    np.testing.assert_allclose(cell.info["probe_logprobs"]["1"], probes, atol=1e-4)
    assert cell.info["chat"] == flag.replace("_", "-")
    assert cell.info["first_prompt"].startswith("<|open|>system\nSay.<|close|>")


@pytest.mark.slow
def test_every_method_runs_and_long_prompts_drop_shots(run, make_task, folder):
    rows = [(f"{n:02}" + "x" * (3 + 90 * (n % 2)), "sad" if n % 3 else "glad") for n in range(20)]
    task = make_task(test_rows=rows)
    (cell,) = run(task, model=folder, shots=5, seeds=0, methods="all", chat=True).cells
    assert set(cell.info["not_applicable"]) == {"pride"}
    kept = [record["shots_kept"] for record in cell.records]
    assert set(kept[::2]) == {5} and max(kept[1::2]) < 5


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_plain_and_chat_cells_share_a_folder_and_are_compared(run, task, folder, tmp_path):
    run(task, model=folder, **ONE_CELL)
    run(task, model=folder, **ONE_CELL, chat=True)
    stored = experiments.load(tmp_path / "run")
    assert [cell.info.get("chat") for cell in stored.cells] == [None, "chat"]
    assert not any("stale" in cell.info for cell in stored.cells)
    assert f"{folder} (chat) minus {folder}" in experiments.report(tmp_path / "run").read_text()
    assert f"{folder} (chat)" in (tmp_path / "run/report/tables/cells.csv").read_text()


@pytest.mark.parametrize("beams", [{}, {"beams": {"count": 2}}])
def test_generation_ends_with_the_turn(run, make_task, chatty, tmp_path, beams):
    model = Tiny()
    model.config, model.tensors = chatty.config, dict(chatty.tensors)
    # With a zero gain, the final norm's bias alone chooses the token.
    model.tensors["ln_f.weight"] = np.zeros(32, np.float32)
    model.tensors["ln_f.bias"] = 9 * model.tensors["wte.weight"][IDS["<|close|>"]]
    ending = write_tokenizer(model.save(tmp_path / "ending"), TURNS)
    rules = {"max_tokens": 3, **beams}
    task = make_task(**ROWS, classes=None, generation=rules)
    (cell,) = run(task, model=ending, shots=1, seeds=0, methods="none", chat=True).cells
    assert cell.records[0]["predictions"] == {"none": ""}
    (file,) = (tmp_path / "run").glob("scores/*/*.json")
    ((best, *_),) = json.loads(file.read_text())["entries"].values()
    assert best in ([IDS["<|close|>"]], [])


def test_a_saved_calibration_keeps_its_chat_setting(task, folder, tmp_path):
    saved, table = tmp_path / "fit.json", tmp_path / "moods-test.jsonl"
    options = {"task": task, "test": table, "model": folder, "shots": 1}
    fitted = experiments.predict(**options, chat=True, save_calibration=saved)
    again = experiments.predict(calibration=saved, test=table)
    np.testing.assert_allclose(again.probabilities, fitted.probabilities, atol=1e-6)
    assert not np.allclose(experiments.predict(**options).probabilities, fitted.probabilities)


def test_a_converted_model_keeps_the_template(run, task, folder, tmp_path):
    converted = gpt.convert(folder, tmp_path / "converted")
    options = {"shots": 1, "chat": True, "dry_run": True}
    assert "<|open|>system\nSay.<|close|>" in str(run(task, model=converted, **options))


def test_a_template_that_spells_a_special_token_is_refused(run, make_task, folder):
    task = make_task(formats={"default": {"template": "<|open|>{input}\n{answer}"}})
    with pytest.raises(experiments.RunError, match=r"holds <\|open\|>.*Remove it"):
        run(task, model=folder, dry_run=True)
    assert "<|open|>" in str(run(task, dry_run=True))  # to this model it is text


def test_what_cannot_be_a_conversation_is_refused(run, make_task, folder):
    with pytest.raises(experiments.RunError, match=r"needs a chat template.*instruction-tuned"):
        run(chat=True)
    one_line = make_task(formats={"default": {"template": "{input} is {answer}"}})
    with pytest.raises(experiments.RunError, match="only one line"):
        run(one_line, model=folder, chat_prefill=True)


@pytest.mark.slow
@pytest.mark.parametrize("prefill", [False, True])
def test_smollm2_instruct_agrees_with_transformers(run, make_task, prefill):
    task = make_task(
        classes=GOLDEN["labels"],
        train_rows=GOLDEN["shots"],
        test_rows=[(text, "bad") for text in GOLDEN["texts"]],
        shots_from="first",
        verbatim=True,
        formats={
            "default": {
                "instruction": GOLDEN["instruction"],
                "template": "Review: {input}\nMood: {answer}",
            }
        },
    )
    cases, seen = [case for case in GOLDEN["real"] if case["prefill"] == prefill], []
    score = gpt.LanguageModel.score_with_greedy

    def spy(self, requests, done=None):
        seen.extend(list(request.context.tokens) for request in requests)
        return score(self, requests, done)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpt.LanguageModel, "score_with_greedy", spy)
        options = {"chat": True, "chat_prefill": prefill, "limit": "all", "methods": "none"}
        (cell,) = run(task, model=GOLDEN["model"], shots=2, seeds=0, **options).cells
    assert all(case["ids"] in seen for case in cases)
    np.testing.assert_allclose(cell.logprobs, [case["logprobs"] for case in cases], atol=1e-3)
    assert len(cell.info["revision"]) == 40


def test_an_instruction_tuned_model_gets_prefill_for_classes(chatty, run, tare, task, tmp_path):
    tuned = write_tokenizer(chatty.save(tmp_path / "tuned"), TURNS)
    (tuned / "generation_config.json").write_text(json.dumps({"eos_token_id": IDS["<|close|>"]}))

    def prompts(**options):
        return [
            cell.info["first_prompt"] for cell in run(task, model=tuned, **ONE_CELL | options).cells
        ]

    plain = ["Say.\n\ngood\nMood: glad.\n\nvery <|close|>\nMood:"]
    assert prompts() == prompts(chat_prefill=True) != plain
    assert prompts(no_chat=True) == prompts(chat=False) == plain
    assert prompts(scoring=["direct", "channel"])[:1] == plain
    flags = ["run", "--model", tuned, "--task", task, "--shots", 1, "--dry-run"]
    assert "<|open|>" in tare(*flags)[1] and "<|open|>" not in tare(*flags, "--no-chat")[1]
    files = {"model": tuned, "task": task, "test": tmp_path / "moods-test.jsonl", "shots": 1}
    saved = tmp_path / "plain.json"
    fitted = experiments.predict(**files, no_chat=True, save_calibration=saved)
    again = experiments.predict(calibration=saved, test=files["test"])
    np.testing.assert_allclose(again.probabilities, fitted.probabilities, atol=1e-5)
    classifier = experiments.Classifier(model=tuned, shots=1).fit(["a", "b"], ["sad", "glad"])
    classifier.save(saved)
    assert json.loads(saved.read_text())["chat"] == "chat-prefill"
    loaded = experiments.Classifier.load(saved)
    np.testing.assert_allclose(loaded.predict_proba(["c"]), classifier.predict_proba(["c"]))
