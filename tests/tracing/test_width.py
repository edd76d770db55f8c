"""When more runs are let in."""

import contextlib
import threading
import time

import httpx

from pytest_cefeval.tracing.clients import watching
from pytest_cefeval.tracing.pacing import FIRST_WIDTH
from pytest_cefeval.tracing.tracer import RunTracer, Tracer, current_tracer
from pytest_cefeval.tracing.width import Width
from tests.support.http_server import serving
from tests.support.provider import answer
from tests.support.sandbox import wait_until


def widened(calls=50):
    width = Width()
    width.note_sent(by_target=True)
    width.note_back(0.01)
    for _ in range(calls):
        width.note_sent(by_target=True)
    return width


def test_it_grows_only_once_a_call_is_answered():
    width = Width()
    for _ in range(FIRST_WIDTH):
        width.note_sent(by_target=True)
    assert width.value == FIRST_WIDTH
    assert widened().value > 50


def test_it_shrinks_while_runs_wait_for_the_cpu_but_not_for_one_pause():
    def change_after(*lags_s):
        width = widened()
        for lag_s in lags_s:
            with width.timing_lag():
                time.sleep(lag_s)
        before = width.value
        width.note_back(0.01)
        width.note_sent(by_target=True)
        return width.value - before

    assert change_after(0.5) >= 0 > change_after(*[0.02] * 20)


def test_it_does_not_grow_while_calls_wait_for_a_connection():
    width, tracer = widened(0), Tracer(first_width=100)
    released = threading.Event()

    def ask(client, url):
        current_tracer.set(run := RunTracer(tracer))
        run.width = width
        client.post(f"{url}/chat/completions", json={"model": "m", "messages": []})

    with (
        serving(answer, lambda request: released.wait(60) and answer(request)) as server,
        httpx.Client(limits=httpx.Limits(max_connections=1), timeout=60) as client,
        watching(tracer),
        contextlib.ExitStack() as ending,
    ):
        threads = [threading.Thread(target=ask, args=(client, server.url)) for _ in range(8)]
        threads[0].start()
        threads[0].join()
        for thread in threads[1:]:
            thread.start()
            ending.callback(thread.join)
        ending.callback(released.set)
        wait_until(lambda: (width._in_flight, width._waiting) == (7, 6))
        before = width.value
        width.note_sent(by_target=True)
        assert width.value <= before
    assert width._waiting == 0
