import base64
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from pytest_cefeval.errors import InputError
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.runner.run import CutShort, Parent, Run
from pytest_cefeval.runner.timeouts import TimedOut
from pytest_cefeval.targets.http import HttpTarget
from pytest_cefeval.targets.protocol import RunContext, TargetError, Unavailable
from pytest_cefeval.text import MAX_OUTPUT_BYTES
from pytest_cefeval.tracing.calls import MOST_TRIES
from tests.support.http_server import reply, serving

CONTEXT = RunContext("eval-x-café-1-a1", "café", 1, 1, "1.5.0")
TOKEN = "tok/0123456789+abc"


def new_run(timeout_s=30, cancelled=None):
    run = Run(RunId("café", 1), Parent(cancelled=cancelled or threading.Event()))
    run.limit(timeout_s)
    return run


def perform(url, headers=None, timeout_s=30, cancelled=None):
    target = HttpTarget(url, headers or {})
    try:
        return target.call({"text": "é"}, CONTEXT, new_run(timeout_s, cancelled))
    finally:
        target.close()


def test_the_request_and_what_a_reply_reports(monkeypatch):
    monkeypatch.setenv("API_TOKEN", f"{TOKEN}\n")
    answer = reply({"a": 1}, X_Cef_Tokens=12, X_Cef_Steps=0, X_Cef_Cost=0.25)
    with serving(answer) as server:
        outcome = perform(f"{server.url}/run?v=2", {"Authorization": "Bearer ${API_TOKEN}"})
    [request] = server.requests
    assert (request.path, request.json) == ("/run?v=2", {"text": "é"})
    assert request.headers["Authorization"] == f"Bearer {TOKEN}"
    assert request.headers["Content-Type"] == "application/json"
    assert request.headers["X-Cef-Context"] == "eval-x-caf%C3%A9-1-a1"
    assert request.headers["X-Cef-Case"] == "caf%C3%A9"
    assert request.headers["X-Cef-Workflow-Version"] == "1.5.0"
    assert (outcome.output, outcome.tokens, outcome.steps, outcome.cost) == ({"a": 1}, 12, 0, 0.25)


@pytest.mark.parametrize(
    ("answer", "output"),
    [
        (reply("42"), "42"),
        (reply(42), 42),
        (reply('\ufeff{"a": 1}'), {"a": 1}),
        (reply("[not json] é", X_Cef_Cost="nan", X_Cef_Tokens="many"), "[not json] é"),
    ],
)
def test_outputs(answer, output):
    with serving(answer) as server:
        outcome = perform(server.url)
    assert (outcome.output, outcome.tokens, outcome.cost) == (output, None, None)


def test_threads_share_their_connections():
    with serving(lambda request: reply(request.json)) as server, ThreadPoolExecutor(4) as pool:
        target = HttpTarget(server.url, {})
        outputs = pool.map(lambda n: target.call(n, CONTEXT, new_run()).output, range(100))
        assert list(outputs) == list(range(100))
        target.close()
    assert len({request.client_port for request in server.requests}) <= 4


def test_busy_is_retried_after_the_pause_asked_for():
    times = []

    def step(request):
        times.append(time.monotonic())
        return script.pop(0)

    past = formatdate(time.time() - 60, usegmt=True)
    script = [reply("", 429, Retry_After=after) for after in (0.5, past, "soon")]
    script += [reply("", 503, Retry_After=0), reply({"a": 1})]
    with serving(step) as server:
        assert perform(server.url).output == {"a": 1}
    assert times[1] - times[0] >= 0.5


@pytest.mark.parametrize(("status", "is_fault"), [(401, True), (403, True), (500, False)])
def test_a_refusal_is_a_fault_and_an_error_is_not(status, is_fault):
    with serving(reply("", status)) as server, pytest.raises(TargetError) as raised:
        perform(server.url)
    assert (isinstance(raised.value, Unavailable), len(server.requests)) == (is_fault, 1)


def test_proxy_variables_are_honoured_and_the_url_is_not_logged(monkeypatch, caplog):
    caplog.set_level("INFO")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(reply("direct")) as server, serving(reply("proxied")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert perform(f"{server.url}/run?key=abc123").output == "proxied"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert perform(server.url).output == "direct"
    assert proxy.requests[0].path == f"{server.url}/run?key=abc123"
    assert "HTTP Request" in caplog.text
    assert "abc123" not in caplog.text


def test_no_case_is_sent_the_cookies_of_another():
    with serving(reply({}, Set_Cookie="session=1")) as server:
        target = HttpTarget(server.url, {})
        for _ in range(2):
            target.call({}, CONTEXT, new_run())
        target.close()
    assert "Cookie" not in server.requests[1].headers


def test_a_pause_counts_towards_neither_latency_nor_the_timeout():
    with serving(reply("", 429, Retry_After=2), reply({})) as server:
        assert perform(server.url, timeout_s=1.9).duration_ms < 1900


@pytest.mark.parametrize(
    ("after", "tries", "message"),
    [(0, MOST_TRIES, "each of 8 tries"), (3600, 1, "more than 300 s")],
)
def test_retrying_is_bounded(after, tries, message):
    with serving(reply("", 429, Retry_After=after)) as server:
        with pytest.raises(Unavailable, match=message):
            perform(server.url)
        assert len(server.requests) == tries


def test_a_failed_call_keeps_what_it_cost():
    with serving(reply("", 500, X_Cef_Cost=0.5)) as server, pytest.raises(TargetError) as raised:
        perform(server.url)
    assert raised.value.outcome.cost == 0.5


def test_stopping_the_run_ends_a_pause():
    stopped = threading.Event()

    def stop_and_refuse(request):
        stopped.set()
        return reply("", 503, Retry_After=200)

    with serving(stop_and_refuse) as server, pytest.raises(CutShort):
        perform(server.url, cancelled=stopped)


def cut_off(request):
    request.stream.write(reply({"a": "long enough"})[:-5])


def endless(request):
    request.stream.write(b"HTTP/1.1 200 OK\r\n\r\n")
    for _ in range(MAX_OUTPUT_BYTES // 2**16 * 8):
        request.stream.write(b"x" * 2**16)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (reply("boom\x1b[2J", 500), r"answered HTTP 500: boom\\x1b"),
        (reply("", 307, Location="/moved?key=1"), "a redirect, which is not followed: /moved$"),
        (reply("{", Content_Type="application/json"), "JSON that cannot be read"),
        (reply("[" * 100_000, Content_Type="application/json"), "JSON that cannot be read"),
        (None, "gave no whole reply"),
        (cut_off, "gave no whole reply"),
        (endless, "more than 16 MiB"),
    ],
    ids=["500", "redirect", "broken", "deep", "hangs-up", "cut-off", "endless"],
)
def test_a_failure_is_never_sent_again_and_the_next_call_works(step, message):
    with serving(step, reply({"a": 1})) as server:
        target, run = HttpTarget(server.url, {}), new_run()
        with pytest.raises(TargetError, match=message):
            target.call({}, CONTEXT, run)
        assert len(server.requests) == 1
        assert target.call({}, CONTEXT, run).output == {"a": 1}
        target.close()


@pytest.mark.parametrize("sent_at_once", [0, -60], ids=["headers", "body"])
def test_the_timeout_covers_a_trickling_reply(sent_at_once):
    def trickle(request):
        answer = reply({"text": "x" * 60})
        request.stream.write(answer[:sent_at_once])
        for byte in answer[sent_at_once:]:
            time.sleep(0.05)
            request.stream.write(bytes([byte]))

    with serving(trickle) as server, pytest.raises(TimedOut):
        perform(server.url, timeout_s=0.3)


def test_nothing_listening():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(TargetError) as raised:
            perform(f"http://me:hunter22@{address}/run?key=abc123")
    assert str(raised.value).startswith(f"http://{address}/run could not be reached: ")


@pytest.mark.parametrize("status", [200, 401])
def test_echoed_secrets_are_redacted(monkeypatch, status):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    monkeypatch.setenv("HOOK", "hook-in-the-path")
    basic = base64.b64encode(b"me:p@ssword99").decode()

    def echo(request):
        seen = [request.headers[name] for name in ("Authorization", "X-Team", "X-Api-Key")]
        return reply({TOKEN: [*seen, request.path, "p@ssword99", "signed-by-me"]}, status)

    headers = {"X-Team": "${API_TOKEN}", "X-Api-Key": "written-in-config"}
    with serving(echo) as server:
        url = server.url.replace("//", "//me:p%40ssword99@") + "/${HOOK}?v=1&sig=signed-by-me"
        try:
            kept = str(perform(url, headers))
        except TargetError as error:
            kept = str(error)
    assert server.requests[0].headers["Authorization"] == f"Basic {basic}"
    assert "Basic [redacted]" in kept
    for secret in (TOKEN, basic, "ssword99", "written-in", "signed-by", "hook-in", "v=1"):
        assert secret not in kept


def test_what_is_no_secret_stays_in_the_output(monkeypatch):
    monkeypatch.setenv("KEY", "test")
    output = {"model": "small-model", "stage": "production", "text": "the latest"}
    with serving(reply(output)) as server:
        headers = {"X-Stage": "production", "X-Key": "${KEY}"}
        assert perform(f"{server.url}?model=small-model", headers).output == output


def test_every_problem_at_once_and_no_secret_in_them(monkeypatch):
    monkeypatch.setenv("TWO_LINES", "top\nsecret")
    headers = {"A": "${UNSET_ONE}", "B": "${TWO_LINES}", "C D": ""}
    with pytest.raises(InputError) as raised:
        HttpTarget("http://127.0.0.1/${UNSET_TWO}", headers, "pyproject.toml:3")
    assert raised.value.problems == [
        "pyproject.toml:3: header 'A' needs $UNSET_ONE, which is not set",
        "pyproject.toml:3: header 'B' must be one line of ASCII",
        "pyproject.toml:3: 'C D' is not a header name",
        "pyproject.toml:3: the URL needs $UNSET_TWO, which is not set",
    ]


@pytest.mark.parametrize("url", ["http://", "http://me:secret/x", "http://[::1", "http://a b/"])
def test_a_bad_url(url):
    with pytest.raises(InputError, match="not of the form") as raised:
        HttpTarget(url, {})
    assert "secret" not in str(raised.value)
