import json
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
    folder = write_tokenizer(tmp_path, TEMPLATES[case["template"]], case["metaspace"])
    assert list(ids_of(folder)) == case["ids"]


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


def test_a_thought_that_the_template_opens_is_closed(tmp_path):
    template, _ = opened(write_tokenizer(tmp_path, TURNS + "<think>\n\n"))
    assert str(template.prompt("", EXCHANGES)).endswith("assistant\n<think>\n\n</think>\n\n")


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
    with pytest.raises(ModelError, match=f"{tmp_path}.*{cause}.*leave out --chat"):
        _ = faulty.end_tokens
