"""The pacer against simulated providers. Times are virtual, so load cannot change them."""

import statistics

import pytest

from tests.support.pacing import Provider, simulate


@pytest.mark.parametrize("states", ["requests", "tokens"])
@pytest.mark.parametrize(
    ("calls", "latency_s", "rate"), [(600, 2, 40), (2000, 4, 80), (40, 0.1, 5)]
)
def test_a_stated_limit_is_reached_after_one_round_trip(states, calls, latency_s, rate):
    provider = Provider(latency_s, rate, states=states)
    assert simulate(provider, calls) <= provider.floor_s(calls) + latency_s + 0.5
    assert provider.refused <= 0.05 * calls


@pytest.mark.parametrize("spread", [0, 0.25])
@pytest.mark.parametrize("latency_s", [0.05, 0.7, 1.5, 3.5])
@pytest.mark.parametrize("rate", [3, 12, 60])
def test_a_limit_that_is_not_stated_is_found(rate, latency_s, spread):
    provider = Provider(latency_s, rate, spread=spread)
    calls = round(rate * (31 - latency_s))
    assert simulate(provider, calls) <= 1.4 * provider.floor_s(calls)
    assert provider.refused < calls


def test_few_calls_are_refused_even_if_refusals_are_slow_to_be_heard():
    provider = Provider(4, 80, states="requests", round_trip_s=1)
    simulate(provider, 2000)
    assert provider.refused < 0.05 * 2000


def test_a_minutes_allowance_is_not_doled_out_by_the_second():
    provider = Provider(1, rate=10, burst_s=60, states="requests")
    assert simulate(provider, 500) < 500 / 10 / 2
    assert provider.refused == 0


@pytest.mark.parametrize("states", [None, "requests"])
def test_a_spent_allowance_is_waited_for_with_few_tries(states):
    provider = Provider(1, rate=10, burst_s=60, in_steps=True, states=states)
    assert simulate(provider, 900) < 120
    assert provider.refused < (0.05 if states else 0.15) * 900


@pytest.mark.parametrize("sharers", [1, 4], ids=["shards", "xdist"])
def test_processes_that_share_a_provider_settle(sharers):
    provider = Provider(1, rate=40, states="requests")
    assert simulate(provider, 1000, 4, sharers) < 1.15 * provider.floor_s(1000)
    assert provider.refused < 0.1 * 1000


def test_refusals_that_have_nothing_to_do_with_the_pace_do_not_bring_it_to_a_halt():
    provider = Provider(1, rate=40, refuses_at_random=0.1)
    assert simulate(provider, 600) < 2 * provider.floor_s(600)


@pytest.mark.parametrize("spread", [0, 0.3])
@pytest.mark.parametrize("latency_s", [0.2, 4, 15])
@pytest.mark.parametrize("slots", [1, 4, 16])
def test_a_server_that_only_queues_is_kept_busy_but_not_swamped(slots, latency_s, spread):
    provider = Provider(latency_s, slots=slots, spread=spread)
    assert simulate(provider, 100 * slots) < 1.1 * provider.floor_s(100 * slots)
    assert max(provider.latencies) < 100
    assert statistics.median(provider.latencies) < (4 / slots + 3) * latency_s
