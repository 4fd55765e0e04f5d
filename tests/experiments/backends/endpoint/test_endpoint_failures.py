"""Servers that are busy, broken or slow, runs that are killed, and the order of requests."""

import collections
import email.utils
import itertools
import json
import subprocess
import sys
import threading
import time
import types

import pytest
import urllib3
from refusals import assert_refused
from served_cells import LONG_LABELS
from stand_ins import VLLM, LlamaCpp, Rejected, decode, prompts_of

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


@pytest.mark.parametrize("status", [500, 502, 503])
def test_server_errors_are_tried_seven_times(status, start, tare, command):
    server = start(VLLM)
    server.fault = lambda handler, body: handler.reply(status, b"<h1>Out of order</h1>")
    assert_refused(tare(*command(server.url)), "Out of order")
    assert server.paths.count("/v1/completions") == 7
    server.fault = first(6, lambda handler: handler.reply(status, b""))
    assert tare(*command(server.url))[0] == 0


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
    resumed, whole = tare(*arguments), tare(*command(unbroken.url, "--out", tmp_path / "whole"))
    assert resumed[0] == 0 and resumed[1].split("\n")[1:] == whole[1].split("\n")[1:]
    assert paid(server) == paid(unbroken)
    assert not list(tmp_path.glob("run/scores/*/replies.jsonl"))


def test_prompts_that_start_alike_are_sent_in_a_row(start, through):
    server = start(LlamaCpp)
    through(server, concurrency=1)
    sent = [body["prompt"] for body in server.completions if is_item(body)]
    assert len(sent) > 20 and sent == sorted(sent)


@pytest.mark.parametrize("kind, given, count", [(LlamaCpp, None, 2), (VLLM, None, 8), (VLLM, 3, 3)])
def test_one_prompt_fills_the_cache_and_the_rest_run_together(kind, given, count, start, through):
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
    through(server, concurrency=given)
    assert max(together for _, together in seen) == count
    assert {together for prompt, together in seen if prompt == seen[0][0]} == {1}
