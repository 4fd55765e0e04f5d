"""Servers that are busy, broken or slow, runs that are killed, and the order of requests."""

import collections
import contextlib
import email.utils
import itertools
import json
import subprocess
import sys
import threading
import time
import types

import numpy as np
import pytest
import urllib3
from refusals import assert_refused
from served_cells import LONG_LABELS, ROWS, label_scores
from stand_ins import VLLM, LlamaCpp, OpenAI, Rejected, SGLang, StandIn, decode, prompts_of

from experiments.backends.endpoint.client import Client
from experiments.errors import RunError

KEY = "sk-0123456789abcdef"


@pytest.fixture
def waits(monkeypatch):
    """Lists the waits between tries, which then take no time."""
    asked = []
    clock = types.SimpleNamespace(sleep=asked.append, time=time.time)
    monkeypatch.setattr(urllib3.util.retry, "time", clock)
    return asked


def is_item(body):
    return "Mood" in decode(prompts_of(body)[0])


def first(count, fault):
    """A fault that hits only the first requests."""
    calls = itertools.count()
    return lambda handler, body: next(calls) < count and fault(handler)


@pytest.mark.parametrize("headers", [{"Retry-After": 7}, {"retry-after-ms": 7000}])
def test_a_busy_server_gets_the_wait_that_it_asks_for(headers, start, through, waits):
    server = start(VLLM)
    server.fault = first(2, lambda handler: handler.reply(429, {}, headers))
    assert through(server).cells and waits == [7, 7]


@pytest.mark.parametrize("wait", [3600, email.utils.formatdate(2**33, usegmt=True)])
def test_a_long_wait_is_refused(wait, start, tare, command, waits):
    server = start(VLLM)
    server.fault = lambda handler, body: handler.reply(429, {}, {"Retry-After": wait})
    assert_refused(tare(*command(server.url)), "tare waits at most 120")
    assert waits == []


@pytest.mark.parametrize("status", [500, 503])
def test_server_errors_are_tried_seven_times(status, start, tare, command):
    server = start(VLLM)
    server.fault = lambda handler, body: handler.reply(status, b"<h1>Out of order</h1>")
    assert_refused(tare(*command(server.url)), "Out of order")
    assert server.paths.count("/v1/completions") == 7
    server.fault = first(6, lambda handler: handler.reply(status, b""))
    assert tare(*command(server.url))[0] == 0


@pytest.mark.parametrize(
    "kind, fails",
    [
        (StandIn, lambda body: body.get("echo")),
        (VLLM, lambda body: body.get("logprobs", 0) > 20),
        (SGLang, lambda body: "repetition_penalty" in body),
    ],
    ids=["echo", "long list", "extension"],
)
def test_status_500_for_a_feature_means_that_it_is_missing(
    kind, fails, start, through, make_task, tiny
):
    server = start(kind)
    server.fault = lambda handler, body: fails(body) and handler.reply(500, b"Oops")
    (cell,) = through(server, make_task(test_rows=ROWS)).cells
    np.testing.assert_allclose(cell.logprobs, label_scores(tiny, cell), atol=1e-6)


@pytest.mark.parametrize("route", ["/props", "/v1/models", "/tokenize"])
def test_status_500_for_an_optional_route_means_that_it_is_missing(
    route, start, through, tiny_folder
):
    server = start(VLLM)
    server.faulty_route, server.fault = route, lambda handler, body: handler.reply(500, b"Oops")
    assert through(server, tokenizer=tiny_folder).cells


def test_a_passing_error_does_not_hide_a_feature(start, through):
    server, fault = start(SGLang), first(2, lambda handler: handler.reply(500, b"Oops"))
    server.fault = lambda handler, body: body.get("echo") and fault(handler, body)
    assert through(server).cells[0].info["devices"] == "a server, by echoed prompts"


@pytest.mark.parametrize(
    "kind, keys",
    [(OpenAI, {}), (SGLang, {}), (VLLM, {"classes": None, "generation": {"max_tokens": 2}})],
    ids=["forced", "echoed", "generated"],
)
def test_a_server_that_cuts_prompts_stops_the_run(kind, keys, start, through, make_task, tmp_path):
    server = start(kind)
    server.count = lambda prompts: sum(min(len(prompt), 20) for prompt in prompts)
    with pytest.raises(RunError, match=r"read only [24]0 of the \d+ tokens.*longer context"):
        through(server, make_task(**keys))
    assert not list(tmp_path.glob("run/scores/*/*"))
    server.count = lambda prompts: 0  # it does not count
    assert through(server, make_task(**keys)).cells


@pytest.mark.parametrize("kind, free", [(SGLang, 6), (VLLM, 2)])
def test_a_prompt_leaves_the_room_that_the_server_needs(kind, free, start, through, make_task):
    server = start(kind)
    server.window = 40
    task = make_task(classes=["sad", "not very bad"], test_rows=[("x" * 60, "sad")])
    through(server, task, shots=0, overflow="truncate")
    assert max(map(len, server.prompts())) == 40 - free


def test_a_dropped_connection_is_tried_again(start, through):
    def hang_up(handler):
        handler.close_connection = True
        return True

    server = start(VLLM)
    server.fault = first(2, hang_up)
    assert through(server).cells


def hang(handler, body):
    return handler.server.closing.wait()


def trickle(handler, body):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
    while not handler.server.closing.wait(0.01):
        handler.wfile.write(b" ")
    return True


@pytest.mark.parametrize("fault", [hang, trickle])
def test_a_reply_that_never_ends_times_out(fault, start, tare, command, monkeypatch):
    monkeypatch.setenv("TARE_TIMEOUT", "0.1")
    server = start(VLLM)
    server.fault = fault
    assert_refused(tare(*command(server.url)), "no complete reply within 0.1 seconds")
    assert server.paths.count("/v1/completions") <= 4


def test_a_server_that_has_stopped(start, tare, command):
    server = start(VLLM)
    server.close()
    assert_refused(tare(*command(server.url)), "that the server is running")


def choice(logprobs):
    return {"choices": [{"index": 0, "text": "a", "logprobs": logprobs}]}


@pytest.mark.parametrize(
    "reply, message",
    [
        (b"<html>\x1b[2J\xff" + b"x" * 5000, "usually ends in /v1"),
        ([1, 2], "usually ends in /v1"),
        ({"error": "Out of memory"}, "Out of memory"),
        ({"choices": []}, "not a completion for each prompt"),
        (choice({"tokens": ["a", "b"], "token_logprobs": [-1]}), "not a completion"),
        (choice({"content": [{"id": "x"}]}), "not a completion"),
        (choice(None), "gave no log-probability"),
        (choice({"tokens": ["a"], "token_logprobs": [-9999]}), "gave no log-probability"),
    ],
    ids=itertools.count(),
)
@pytest.mark.parametrize("is_late", [False, True])
def test_garbage_is_never_a_score(reply, message, is_late, start, tare, command, tmp_path):
    server = start(VLLM)
    server.fault = lambda handler, body: is_item(body) == is_late and handler.reply(200, reply)
    result = tare(*command(server.url))
    assert_refused(result, message)
    assert "\x1b" not in result[2] and not list(tmp_path.glob("run/scores/*/*.json"))


@pytest.mark.parametrize("given, message", [("", "Set the key"), ("sk-other", "Check the key")])
def test_a_wrong_key(given, message, start, tare, command, monkeypatch):
    monkeypatch.setenv("TARE_API_KEY", given)
    server = start(VLLM, key=KEY)
    result = tare(*command(server.url))
    assert_refused(result, message)
    assert len(server.paths) == 1 and "sk-other" not in result[2]


def test_the_key_reaches_no_file_or_log(start, tare, command, monkeypatch, tmp_path, caplog):
    def repeat_key(handler, body):
        if len(server.completions) > 5:
            raise Rejected(400, f"{handler.headers['Authorization']} is out of credit.")

    monkeypatch.setenv("TARE_API_KEY", KEY)
    caplog.set_level("DEBUG")
    server = start(VLLM, key=KEY)
    server.fault = repeat_key
    failed = tare(*command(server.url))
    assert_refused(failed, "Bearer [key] is out of credit")
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    server.fault = lambda handler, body: False
    finished = tare(*command(server.url))
    written += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert finished[0] == 0 and KEY not in str([failed, finished, written, caplog.text])


@pytest.mark.parametrize(
    "address, trusted, is_sent",
    [
        ("http://localhost:8000", "", True),
        ("http://127.0.0.1", "", True),
        ("http://[::1]:8000", "", True),
        ("http://0.0.0.0:8000", "", True),
        ("https://gpu.example", "", True),
        ("http://gpu.example:8000", "other.example, GPU.example", True),
        ("http://gpu.example", "", False),
        ("http://gpu.example", "other.example", False),
        ("http://192.0.2.1", "", False),
        ("http://127.0.0.1.example", "", False),
        ("http://localhost.example", "", False),
    ],
)
def test_a_key_travels_unencrypted_only_where_allowed(address, trusted, is_sent, monkeypatch):
    pools = []  # what stands in for the transport can open no connection
    monkeypatch.setattr(urllib3, "PoolManager", lambda **options: pools.append(options["headers"]))
    monkeypatch.setenv("TARE_TRUSTED_HOSTS", trusted)
    Client(f"{address}/v1")
    monkeypatch.setenv("TARE_API_KEY", KEY)
    refusal = pytest.raises(RunError, match=r"unencrypted.*TARE_TRUSTED_HOSTS=")
    with contextlib.nullcontext() if is_sent else refusal:
        Client(f"{address}/v1")
    assert pools == [{}] + [{"Authorization": f"Bearer {KEY}"}] * is_sent


def test_no_proxy_sees_the_key(start, through, monkeypatch):
    server, proxy = start(VLLM, key=KEY), start(VLLM)
    monkeypatch.setenv("TARE_API_KEY", KEY)
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert through(server).cells and proxy.paths == []


def test_a_key_in_the_address_is_refused_and_not_repeated(start, tare, command):
    server = start(VLLM)
    for url in (f"{server.url}?key={KEY}", server.url.replace("//", f"//me:{KEY}@")):
        result = tare(*command(url))
        assert_refused(result, "put the key in TARE_API_KEY")
        assert KEY not in result[2] and server.paths == []


@pytest.mark.parametrize("route", ["/v1/models", "/v1/completions"])
def test_no_redirect_is_followed(route, start, tare, command, monkeypatch):
    server, other = start(VLLM), start(VLLM)
    monkeypatch.setenv("TARE_API_KEY", KEY)
    server.faulty_route = route
    moved = {"Location": other.url.removesuffix("/v1") + route}
    server.fault = lambda handler, body: handler.reply(307, b"", moved)
    assert_refused(tare(*command(server.url)), "follows no redirect")
    assert other.paths == []


def test_a_wrong_model_name_shows_the_right_one(start, through):
    with pytest.raises(RunError, match=r"No such model.*The server lists tiny"):
        through(start(VLLM), model="huge")


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [{"classes": LONG_LABELS}, {"classes": None, "generation": {"max_tokens": 6}}],
    ids=["classes", "generation"],
)
def test_a_killed_run_pays_for_no_reply_twice(keys, start, tare, command, make_task, tmp_path):
    def kill(handler, body):
        if is_due := len(server.completions) == 16:  # in the middle of a prompt's requests
            process.kill()
        return is_due

    def paid(server):
        return collections.Counter(json.dumps(b) for b in server.completions if is_item(b))

    make_task(test_rows=4, **keys)
    server, unbroken = start(LlamaCpp), start(LlamaCpp)
    server.fault, arguments = kill, command(server.url, "--concurrency", 1)
    program = [sys.executable, "-c", "from experiments.cli.main import main; main()"]
    process = subprocess.Popen([*program, *map(str, arguments)], stderr=subprocess.DEVNULL)
    assert process.wait() == -9
    server.fault = lambda handler, body: False
    elsewhere = [tmp_path / "whole" if a == tmp_path / "run" else a for a in command(unbroken.url)]
    resumed, whole = tare(*arguments), tare(*elsewhere)
    assert resumed[0] == 0 and resumed[1].split("\n")[1:] == whole[1].split("\n")[1:]
    assert paid(server) == paid(unbroken)
    assert not list(tmp_path.glob("run/scores/*/replies.jsonl"))


def test_prompts_that_start_alike_are_sent_in_a_row(start, through, make_task):
    server = start(LlamaCpp)
    through(server, make_task(), concurrency=1)
    sent = [body["prompt"] for body in server.completions if is_item(body)]
    assert len(sent) > 20 and sent == sorted(sent)


@pytest.mark.parametrize("kind, given, count", [(LlamaCpp, None, 2), (VLLM, None, 8), (VLLM, 3, 3)])
def test_one_prompt_fills_the_cache_and_the_rest_run_together(
    kind, given, count, start, through, make_task
):
    """The first requests after it are answered only once `count` of them wait together."""
    server, lock, barrier = start(kind), threading.Lock(), threading.Barrier(count, timeout=60)
    seen, in_flight = [], []
    answer = server.answer

    def counting(path, body):
        if path != "/v1/completions" or not is_item(body):
            return answer(path, body)
        with lock:
            in_flight.append(body)
            seen.append((decode(prompts_of(body)[0]).rpartition("Mood:")[0], len(in_flight)))
            later = sum(prompt != seen[0][0] for prompt, _ in seen)
        if 0 < later <= count:
            barrier.wait()
        reply = answer(path, body)
        with lock:
            in_flight.remove(body)
        return reply

    server.answer = counting
    through(server, make_task(), concurrency=given)
    assert max(together for _, together in seen) == count
    assert {together for prompt, together in seen if prompt == seen[0][0]} == {1}
