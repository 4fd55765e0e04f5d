import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from chat_models import ADDED, IDS, TEMPLATES, TURNS, write_tokenizer
from hypothesis import given
from hypothesis import strategies as st
from tiny import END, END_ID

from gpt import ModelError
from gpt.config import ModelConfig
from gpt.text import sandbox
from gpt.text.chat import Exchange, read_chat_template
from gpt.text.layouts import Layout
from gpt.text.prompts import Encoder, Input, Label
from gpt.text.roles import TokenRoles, role_table
from gpt.text.tokenizer import read_tokenizer

GOLDEN = json.loads((Path(__file__).parents[2] / "golden" / "chat.json").read_text())
SIZES = {"vocab_size": 400, "hidden_size": 8, "num_layers": 1, "num_heads": 1, "mlp_size": 8}
CONFIG = ModelConfig(**SIZES, window=512, start_token=IDS["<s>"])
EXCHANGES = [
    Exchange(["Review: ", Input("very good"), "\nMood:"], [Label("glad")]),
    Exchange(["Review: ", Input("sad"), "\nMood:"]),
]


def opened(folder):
    tokenizer = read_tokenizer(folder / "tokenizer.json")
    return read_chat_template(folder, tokenizer), Encoder(CONFIG, tokenizer)


def ids_of(folder, exchanges=EXCHANGES):
    template, encoder = opened(folder)
    return encoder.context(template.prompt(GOLDEN["instruction"], exchanges), "causal").tokens


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    template = TEMPLATES["refuses-system"] + "{# <think> </think> #}"
    return opened(write_tokenizer(tmp_path_factory.mktemp("chat"), template))


@pytest.mark.parametrize("case", GOLDEN["tiny"], ids=lambda c: f"{c['template']}-{c['metaspace']}")
def test_ids_equal_those_of_transformers(case, tmp_path):
    name = case["template"]
    template, encoder = opened(write_tokenizer(tmp_path, TEMPLATES[name], case["metaspace"]))
    prefilled = [
        Exchange(["Review: very good"], ["Mood: glad"]),
        Exchange(["Review: sad"], ["Mood:"]),
    ]
    for exchanges, answer, ids in zip(
        [EXCHANGES, prefilled], ["good", " good"], case["ids"], strict=True
    ):
        prompt = template.prompt(GOLDEN["instruction"], exchanges)
        (request,) = encoder.requests(prompt, [answer], "causal")
        assert [*request.context.tokens, *request.answer] == ids
        # Generation starts where scoring does, so the model writes the answer's space itself.
        assert encoder.context(prompt, "causal") == request.context


@given(
    st.lists(st.sampled_from([*ADDED, END, "<|", "open|>", "a", " ", "\n", "\ufdd0", "{{ 1 }}"]))
)
def test_a_users_text_never_becomes_a_special_token(turns, pieces):
    template, encoder = turns
    text = f"x{''.join(pieces)}x"
    prompt = template.prompt(text, [Exchange([text], [text]), Exchange([text], [text])])
    (request,) = encoder.requests(prompt, [text], "causal")
    tokens = request.context.tokens + request.answer
    special = [token for token in tokens if token in (*IDS.values(), END_ID)]
    turn = [IDS["<|open|>"], IDS["<|close|>"]]
    assert special == [IDS["<s>"], *turn * 3, IDS["<|open|>"]]
    assert encoder.tokenizer.decode(tokens) == str(prompt) + text
    assert str(prompt).count(text) == 5


@pytest.mark.parametrize("first", ["very good", "", "  padded "])
def test_roles_follow_the_turns(turns, first):
    template, encoder = turns
    exchanges = [Exchange([Input(first), "\nMood:"], [Label("glad")]), EXCHANGES[1]]
    layout = Layout("all", lambda query, key, layer, head: key.index <= query.index)
    context = encoder.context(template.prompt("", exchanges, with_roles=True), layout)
    assert context.tokens == encoder.context(template.prompt("", exchanges), "causal").tokens
    roles = TokenRoles.of(role_table(context.spans))

    def text(chosen):
        return encoder.tokenizer.decode(
            [t for t, c in zip(context.tokens, chosen, strict=True) if c]
        )

    assert text(roles.is_label) == "glad"
    assert text(roles.is_input & (roles.shot == 0)) == first.lstrip()
    assert text(roles.shot == -1) == "<s><|open|>user\n"
    assert text(roles.is_item) == "Review: sad\nMood:<|close|>\n<|open|>assistant\n"


def test_the_end_of_turn_token(turns, tmp_path):
    assert turns[0].end_tokens == (IDS["<|close|>"],)
    assert opened(write_tokenizer(tmp_path, TEMPLATES["joined"]))[0].end_tokens == (END_ID,)


@pytest.mark.parametrize("setting", ["normalized", "single_word"])
def test_a_special_token_is_found_straight_after_a_word(tmp_path, setting):
    path = write_tokenizer(tmp_path, TURNS) / "tokenizer.json"
    usual_digest, content = opened(tmp_path)[0].digest, json.loads(path.read_text())
    content["normalizer"] = {
        "type": "Sequence",
        "normalizers": [{"type": "Prepend", "prepend": " "}],
    }
    content["added_tokens"] = [token | {setting: True} for token in content["added_tokens"]]
    path.write_text(json.dumps(content))
    (template, encoder), ids = opened(tmp_path), ids_of(tmp_path)
    turn = [IDS["<|open|>"], IDS["<|close|>"]]
    assert [token for token in ids if token in IDS.values()] == [*turn * 4, IDS["<|open|>"]]
    expected = str(template.prompt(GOLDEN["instruction"], EXCHANGES))
    assert encoder.tokenizer.decode(ids).replace(" ", "") == expected.replace(" ", "")
    assert template.digest != usual_digest


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [
        ("turns", True),
        ("refuses-system", True),
        ("spaced", False),
        ("system-until-answered", False),
    ],
)
def test_the_digest_changes_only_if_the_answer_has_moved(tmp_path, name, is_kept):
    facts = json.dumps([TEMPLATES[name], {"bos_token": "<s>", "eos_token": END}])
    template, _ = opened(write_tokenizer(tmp_path, TEMPLATES[name]))
    assert (template.digest == hashlib.sha256(facts.encode()).hexdigest()[:24]) == is_kept


@pytest.mark.parametrize(
    ("template", "file", "content", "is_tuned"),
    [
        (TURNS, "config.json", {"eos_token_id": IDS["<|close|>"]}, True),
        (TURNS, "generation_config.json", {"eos_token_id": [END_ID, IDS["<|close|>"]]}, True),
        (TURNS, "tare.json", {"config": {"other_end_tokens": [IDS["<|close|>"]]}}, True),
        (TURNS + "{# <think> #}", "config.json", {"eos_token_id": END_ID}, False),
        (
            TURNS.replace("<|close|>", "<end_of_turn>"),
            "config.json",
            {"eos_token_id": END_ID},
            True,
        ),
        ("{% for %}", "config.json", {"eos_token_id": IDS["<|close|>"]}, False),
    ],
)
def test_a_tuned_model_ends_its_turn_with_an_end_token(tmp_path, template, file, content, is_tuned):
    (write_tokenizer(tmp_path, template) / file).write_text(json.dumps(content))
    found, encoder = opened(tmp_path)
    assert found.is_instruction_tuned == is_tuned
    assert encoder.tokenizer.encode("<think>") == (IDS["<think>"],)  # plain prompts are as before


def test_threads_get_their_own_prompts(turns):
    def rendered(number):
        return str(turns[0].prompt("", [Exchange([f"text {number}."])]))

    with ThreadPoolExecutor(4) as pool:
        prompts = list(pool.map(rendered, range(100), timeout=60))
    assert all(f"text {number}." in prompt for number, prompt in enumerate(prompts))


def test_each_place_that_holds_a_template(tmp_path):
    expected = ids_of(write_tokenizer(tmp_path, TURNS))
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": TURNS}]
    assert ids_of(write_tokenizer(tmp_path, named)) == expected
    write_tokenizer(tmp_path, "overridden")
    (tmp_path / "chat_template.jinja").write_text(TURNS, encoding="utf-8-sig", newline="\r\n")
    assert ids_of(tmp_path) == expected


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% for m in messages %}", "Unexpected end of template"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages[-1].content }}", "leaves out the user's messages"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", "wrote more than"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "finish",
        ),
        ("{{ 9 ** (9 ** 9) }}", "finish"),
    ],
)
def test_a_faulty_template_is_named_with_its_fault(template, cause, tmp_path, monkeypatch):
    if cause == "finish":
        monkeypatch.setattr(sandbox, "MOST_SECONDS", 0.2)
    faulty, _ = opened(write_tokenizer(tmp_path, template))
    with pytest.raises(ModelError, match=f"{tmp_path}.*{cause}.*give --no-chat"):
        _ = faulty.end_tokens
