"""Calls through the real HTTP clients, to a scripted provider."""

import asyncio
import contextlib
import contextvars
import gzip
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from pytest_cefeval.config import PriceConfig
from pytest_cefeval.results.traces import decode_trace, encode_trace
from pytest_cefeval.runner.timeouts import Deadline
from pytest_cefeval.tracing.calls import MOST_TRIES, MOST_TRIES_IF_TOO_FAST
from pytest_cefeval.tracing.clients import watching
from pytest_cefeval.tracing.conversation import format_trace
from pytest_cefeval.tracing.tracer import RunTracer, Tracer, current_tracer
from tests.support import provider
from tests.support.http_server import reply, serving
from tests.support.provider import answer, chat, refusal

COST = pytest.approx(provider.COST)
USAGE = {"stream": True, "stream_options": {"include_usage": True}}


@contextlib.contextmanager
def traced(recorded=None, **options):
    run = RunTracer(tracer := Tracer(**options))
    if recorded:
        run.replies.add(decode_trace(encode_trace(recorded.trace)).calls)
    tracer.runs.add(run)
    token = current_tracer.set(run)
    with watching(tracer), contextlib.closing(run):
        try:
            yield run
        finally:
            current_tracer.reset(token)


@pytest.fixture(scope="module")
def client():
    with httpx.Client(timeout=60) as made:
        yield made


def body(text="Hello", model="gpt-4o-mini", **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], **more}


@pytest.fixture
def ask(client):
    def post(server, *args, headers=None, **more):
        url = f"{server.url}/v1/chat/completions"
        return client.post(url, json=body(*args, **more), headers=headers)

    return post


def test_a_call_is_kept_without_its_headers_or_its_key(ask):
    headers = {"Authorization": "Bearer from-a-vault", "X-Team": "blue-team"}
    with serving(answer) as server, traced() as run:
        ask(server, "My key is from-a-vault\x1b[2J", headers=headers, temperature=0)
    (call,) = run.trace.calls
    assert (call.usage.input, call.usage.cache_read, call.usage.output) == (100, 20, 10)
    assert (call.cost, call.params) == (COST, {"temperature": 0})
    stored = encode_trace(run.trace)
    assert b"vault" not in stored
    assert b"blue-team" not in stored
    lines = format_trace(decode_trace(stored)).splitlines()
    assert lines[1:] == [r"  user: My key is [redacted]\x1b[2J", "  assistant: billing"]


@pytest.mark.parametrize(
    ("model", "price", "cost"),
    [
        ("gpt-4o-mini", {"input-price": 2.0, "output-price": 8.0}, 280e-6),
        ("mine", {"input-price": 2.0, "output-price": 8.0, "cache-read-price": 1.0}, 260e-6),
        ("mine", {"input-price": 0.0, "output-price": 0.0}, 0),
        ("mine", {"input-price": 2.0}, None),
        ("mine", None, None),
    ],
)
def test_configured_prices_come_first_and_unknown_is_not_zero(ask, model, price, cost):
    prices = {model: PriceConfig.model_validate(price)} if price else {}
    with serving(answer) as server, traced(prices=prices) as run:
        ask(server, model=model)
    assert run.trace.calls[0].cost == cost


def test_other_traffic_and_calls_outside_a_run_pass_untouched(client, ask):
    original = httpx.Client.send
    with serving(refusal()) as server:
        with traced() as run:
            client.post(f"{server.url}/orders", json=body())
            client.post(f"{server.url}/channels/1/messages", json={"messages": ["hi"]})
            contextvars.Context().run(ask, server)
        ask(server)
    assert (len(server.requests), run.trace.calls) == (4, [])
    assert httpx.Client.send is original


def test_a_call_from_a_thread_of_the_targets_own_is_paid_for_by_no_run(ask):
    with serving(refusal(), answer) as server, traced() as run, ThreadPoolExecutor() as pool:
        assert pool.submit(ask, server).result().status_code == 200
    assert run.trace.calls == []
    assert [call.cost for call in run.tracer.take_strays()] == [COST]


def test_a_stream_still_streams(client):
    first_was_read = threading.Event()

    def in_two_halves(request):
        head, tail = chat(request.json).split(b"\n\n", 1)
        request.stream.write(head + b"\n\n")
        assert first_was_read.wait(30)
        return tail

    with serving(in_two_halves) as server, traced() as run:
        url = f"{server.url}/chat/completions"
        with client.stream("POST", url, json=body(**USAGE)) as response:
            for _ in response.iter_lines():
                first_was_read.set()
    (call,) = run.trace.calls
    assert (call.output[0].parts[0].content, call.cost) == ("billing", COST)


def test_a_compressed_stream_is_read(client):
    packed = gzip.compress(chat(body(**USAGE)).partition(b"\r\n\r\n")[2])
    head = f"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {len(packed)}\r\n\r\n"
    with serving(head.encode() + packed) as server, traced() as run:
        url = f"{server.url}/chat/completions"
        with client.stream("POST", url, json=body(**USAGE)) as response:
            response.read()
    assert run.trace.calls[0].cost == COST


def test_streams_left_unread_hold_nothing_up_and_are_neither_free_nor_reused(client):
    with serving(answer) as server, traced() as run:
        request = client.build_request("POST", f"{server.url}/chat/completions", json=body(**USAGE))
        responses = [client.send(request, stream=True) for _ in range(6)]
    for response in responses:
        response.close()
    assert [(c.answered, c.cost, c.raw_reply) for c in run.trace.calls] == [(True, None, None)] * 6


@pytest.mark.parametrize("sent", ["<html>", "[]", "[1]", '{"choices": [7], "usage": "x"}', ""])
def test_a_reply_of_any_shape_reaches_the_caller(ask, sent):
    with serving(reply(sent)) as server, traced() as run:
        assert ask(server, [{"odd": None}, None]).text == sent
    assert run.trace.calls[0].cost is None


def test_refusals_are_waited_out_apart_from_the_latency(ask):
    script = [*(refusal(status) for status in (408, 500, 529)), refusal(Retry_After=0.4), answer]
    with serving(*script) as server, traced() as run:
        whole, run.clock = Deadline(), Deadline()
        assert ask(server).status_code == 200
    (call,) = run.trace.calls
    assert (call.retries, call.error, run.last_refused) == (4, None, None)
    assert call.waited_ms >= 400
    assert run.clock.elapsed_s + 0.4 <= whole.elapsed_s


@pytest.mark.parametrize(
    ("step", "tries", "is_refusal", "is_shut_out"),
    [
        (refusal(503), MOST_TRIES, True, False),
        (refusal(429), MOST_TRIES_IF_TOO_FAST, True, False),
        (refusal(429, Retry_After=3600), 1, True, False),
        (refusal(429, "insufficient_quota"), 1, True, True),
        (refusal(401), 1, True, True),
        (refusal(400, "API_KEY_INVALID"), 1, True, True),
        (refusal(403), 1, True, False),
        (refusal(400, "context_length_exceeded"), 1, False, False),
        (reply('data: {"error": {"type": "overloaded_error"}}\n\n'), 1, True, False),
    ],
    ids=["503", "429", "an-hour", "quota", "401", "gemini-key", "403", "400", "in-a-stream"],
)
def test_what_is_not_waited_out(ask, step, tries, is_refusal, is_shut_out):
    with serving(step) as server, traced() as run:
        response = ask(server)
    assert len(server.requests) == tries
    if response.status_code in (429, 503):  # which an SDK would send again
        assert response.headers["x-should-retry"] == "false"
    refused = run.last_refused
    assert (bool(refused), bool(refused and refused.is_shut_out)) == (is_refusal, is_shut_out)
    assert run.trace.calls[0].error


def test_a_provider_that_cannot_be_reached_has_refused(client):
    with socket.socket() as held, traced() as run:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(httpx.ConnectError):
            client.post(f"http://127.0.0.1:{held.getsockname()[1]}/chat/completions", json=body())
    assert "ConnectError" in run.last_refused.reason


def test_a_call_that_is_cancelled_while_it_waits_keeps_no_place():
    async def main(url):
        async with httpx.AsyncClient() as client:
            for _ in range(6):
                waiting = asyncio.create_task(client.post(url, json=body("refuse")))
                await asyncio.sleep(0.05)
                waiting.cancel()
                await asyncio.wait([waiting])
            return await client.post(url, json=body())

    def step(request):
        return refusal(503, Retry_After=60) if "refuse" in str(request.json) else answer(request)

    with serving(step) as server, traced():
        assert asyncio.run(main(f"{server.url}/chat/completions")).status_code == 200


def test_a_run_that_has_ended_sends_nothing_more(ask):
    with serving(answer) as server, traced() as run:
        run.abandon()
        assert ask(server).status_code == 400
    assert server.requests == []


def test_each_recorded_reply_answers_once_and_in_order(ask):
    texts = iter(["one", "two", "three"])
    with serving(lambda request: chat(request.json, text=next(texts))) as server:
        with traced() as first:
            ask(server), ask(server)
        with traced(first):
            replies = [ask(server).json()["choices"][0]["message"]["content"] for _ in range(3)]
    assert (replies, len(server.requests)) == (["one", "two", "three"], 3)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"text": "Hallo"}, 'messages.0.parts.0.content was "Hello", and is now "Hallo"'),
        ({"temperature": 1}, "temperature was null, and is now 1"),
        ({"model": "gpt-4o"}, 'model was "gpt-4o-mini", and is now "gpt-4o"'),
    ],
)
def test_offline_says_how_a_request_differs(ask, change, reason):
    with serving(answer) as server:
        with traced() as first:
            ask(server)
        with traced(first, offline=True) as run:
            assert ask(server, **change).status_code == 400
    assert run.fault.reason.endswith(reason)
    assert len(server.requests) == 1


def test_a_reply_that_had_to_be_redacted_is_never_reused(ask, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-secret-value")
    with serving(chat(body(**USAGE), text="a-secret-value")) as server, traced() as run:
        ask(server, **USAGE)
    (stored,) = json.loads(encode_trace(run.trace))["calls"]
    assert stored["output"][0]["parts"][0]["content"] == "[redacted]"
    assert "rawReply" not in stored


def test_watching_imports_no_client_and_wraps_one_that_comes_later():
    program = """if True:
        import sys
        from pytest_cefeval.tracing.clients import watching
        from pytest_cefeval.tracing.tracer import Tracer
        finders = list(sys.meta_path)
        with watching(Tracer()):
            assert not {"httpx", "httpx2", "aiohttp", "genai_prices"} & set(sys.modules)
            import httpx
            assert hasattr(httpx.Client.send, "__wrapped__")
        assert not hasattr(httpx.Client.send, "__wrapped__")
        assert sys.meta_path == finders
    """
    subprocess.run([sys.executable, "-c", program], check=True)
