"""A watch cache through silence, outages and refusals."""

import contextlib
import time
from itertools import pairwise

import pytest

from gpuledger.cluster import cache as caching
from gpuledger.cluster import client as clients
from gpuledger.cluster.cache import State, WatchCache
from gpuledger.cluster.config import connect
from gpuledger.workloads.kinds import CONFIG_MAP
from tests.testbed.api import kubeconfig
from tests.testbed.objects import obj
from tests.testbed.processes import eventually
from tests.testbed.watched_api import WatchedApi


def config_map(name, value="1"):
    return obj("v1", "ConfigMap", name, data={"v": value})


def soon(check):
    return eventually(check, 10, 0.01)


@pytest.fixture
def api():
    return WatchedApi([config_map("a"), config_map("b")])


@pytest.fixture
def start(api, tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "_FIRST_PAUSE", 0.01)
    with contextlib.ExitStack() as stack:
        client = clients.Client(connect(kubeconfig(tmp_path / "k", stack.enter_context(api.serving()))))

        def started(reduce=lambda each: each["data"], **options):
            cache = WatchCache(client, CONFIG_MAP, reduce, **options).start()
            stack.callback(cache.stop)
            soon(lambda: cache.settled.is_set() and (cache.error is not None or api.count("watch") > 0))
            time.sleep(0.05)
            return cache

        yield started


def values(cache):
    return {name: data["v"] for (_, name), data in cache.items().items()}


def test_it_lists_every_page(api, start, monkeypatch):
    monkeypatch.setattr(clients, "_PAGE", "1")
    assert values(start()) == {"a": "1", "b": "1"} and api.count("list") == 2


def test_on_a_quiet_cluster_it_watches_again_with_no_list_and_no_warning(api, start, monkeypatch, caplog):
    monkeypatch.setattr(clients, "LONGEST_SILENCE", 0.6)
    cache = start()
    soon(lambda: api.count("watch") == 2)
    api.put(config_map("a", "2"))
    soon(lambda: values(cache) == {"a": "2", "b": "1"})
    assert {verb for verb, _ in api.asked[1:]} == {"watch"} and not caplog.records


def test_a_watch_that_is_cut_once_is_no_fault(api, start, caplog):
    cache = start()
    api.cut()
    api.put(config_map("a", "2"))
    soon(lambda: values(cache)["a"] == "2" and cache.error is None)
    assert api.count("list") == 1 and not caplog.records


def test_after_an_outage_it_is_synced_only_once_it_has_all_that_it_missed(api, start, caplog):
    states = []
    cache = start(on_change=lambda: states.append(cache.state) if api.count("watch") else None)
    api.fault = lambda *_: (503, {})
    api.cut()
    soon(lambda: cache.state is State.FAILING and api.count("version") > 2)
    api.put(config_map("c"))
    api.delete(config_map("a"))
    assert values(cache) == {"a": "1", "b": "1"}
    api.fault = lambda *_: None
    soon(lambda: cache.state is State.SYNCED)
    assert values(cache) == {"b": "1", "c": "1"} and states == [State.FAILING] * 2
    assert api.count("list") == 1 and len(caplog.records) == 1


def test_when_its_version_has_expired_it_lists_again_and_keeps_no_second_copy(api, start, caplog):
    seen = []
    cache = start(lambda each: seen.append(values(cache) if api.oldest else None) or each["data"])
    kept, api.is_mute = cache.get("team-a", "b"), True
    api.put(config_map("a", "2"))
    api.oldest, api.is_mute = api.version, False
    api.cut()
    soon(lambda: values(cache)["a"] == "2" and cache.error is None)
    assert api.count("list") == 2 and cache.get("team-a", "b") is kept and seen[-1] == {"a": "2", "b": "1"}
    assert not caplog.records


def test_after_a_restore_from_a_backup_it_lists_again(api, start):
    cache = start()
    api.restore(api.objects[:1])
    soon(lambda: values(cache) == {"a": "1"} and cache.state is State.SYNCED)


def test_a_watch_that_outlasts_its_time_is_dead(api, start, monkeypatch):
    monkeypatch.setattr(clients, "WATCH_GRACE", 0.1)
    monkeypatch.setattr(caching.random, "randint", min)
    api.is_mute = True
    cache = start(watch_for=1)
    soon(lambda: "timed out" in str(cache.error))


def test_it_waits_longer_each_time_and_as_long_as_the_server_asks(api, start):
    times = []
    api.fault = lambda *_: times.append(time.monotonic()) or (429, {"Retry-After": "1"} if len(times) == 5 else {})
    start()
    soon(lambda: len(times) > 5)
    pauses = [after - before for before, after in pairwise(times)]
    assert pauses[3] >= 0.08 and pauses[4] >= 1


def test_one_answer_of_not_found_does_not_empty_it(api, start):
    sizes, faults = [], [(404, {})] * 3
    cache = start(on_change=lambda: sizes.append(len(cache.values())) if api.count("watch") else None)
    api.fault = lambda *_: faults.pop() if faults else None
    api.cut()
    soon(lambda: sizes == [2] and cache.state is State.SYNCED)
    api.fault = lambda *_: (404, {})
    api.cut()
    soon(lambda: cache.state is State.ABSENT and not cache.values())
