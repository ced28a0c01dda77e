"""Where the controller's figures come from, round after round."""

import contextlib
import logging
import time
from urllib.parse import urlsplit

import pytest

from gpuledger.cli.flags import TargetFlags
from gpuledger.cluster.config import connect
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.controller.sight import Sight
from gpuledger.errors import GpuledgerError
from gpuledger.reader.export.exposition import render
from gpuledger.sources import lasting_stores
from gpuledger.sources import session as sessions
from gpuledger.sources.lasting_session import LastingSession
from tests.testbed import objects
from tests.testbed.api import kubeconfig
from tests.testbed.processes import eventually
from tests.testbed.proxying import reader_pod
from tests.testbed.simulated import Node
from tests.testbed.watched_api import WatchedApi

NO_RESULT = {"status": "success", "data": {"result": []}}


@pytest.fixture
def api():
    return WatchedApi()


@pytest.fixture
def sight(api, tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("PROMETHEUS_ADDRESS", raising=False)
    caplog.set_level(logging.INFO, "gpuledger")
    with contextlib.ExitStack() as stack:
        config = kubeconfig(tmp_path / "k", stack.enter_context(api.serving()), namespace="gpuledger")

        def made(is_in_a_pod=False, **flags):
            monkeypatch.setattr(sessions, "connect", lambda *_: connect(config)._replace(is_in_a_pod=is_in_a_pod))
            eyes = Sight(LastingSession(TargetFlags(**flags)), RoundPolicy(), None)
            stack.callback(eyes.rest)
            return eyes

        yield made


def see(eyes):
    return eyes.see(with_the_past=False)


@pytest.fixture
def exporter(tmp_path, api):
    node = Node(tmp_path, epoch=time.time() - 10)
    api.put(node.tenant("train", node.a, 0.2))
    reader = node.start_reader()
    node.advance(10)
    return reader


def test_in_a_pod_it_scrapes_the_readers_of_its_own_namespace_by_address(api, sight, exporter, serve):
    ours, theirs = reader_pod("gpu-node"), reader_pod("other")
    theirs["metadata"]["namespace"] = "team-a"
    for each, name in ((ours, b"gpu-node"), (theirs, b"other")):
        port = urlsplit(serve(lambda _, name=name: (200, render(exporter).replace(b"gpu-node", name)))).port
        each["spec"]["containers"][0]["ports"] = [{"name": "metrics", "containerPort": port}]
        each["status"]["podIP"] = "127.0.0.1"
    api.put(ours, theirs)
    seen = see(sight(is_in_a_pod=True))
    assert list(seen.snapshot.readers) == ["gpu-node"] and [use.held for use in seen.snapshot.uses] == [0.25]
    assert api.count("proxy") == 0 and not seen.distrust


def test_it_lists_once_and_logs_only_what_changes(api, sight, exporter, caplog):
    api.put(reader_pod("gpu-node"), objects.node("gpu-node", {objects.GPU: "8"}))
    api.pods["reader-gpu-node"], eyes = exporter, sight()
    see(eyes)
    lists = api.count("list")
    for is_up in (True, False, False, True, True):
        api.pods = {"reader-gpu-node": exporter} if is_up else {}
        assert bool(see(eyes).snapshot.uses) == is_up
    assert api.count("list") == lists
    assert [each.getMessage()[:28] for each in caplog.records] == [
        "the figures are from the rea",
        "No metrics, so use is N/A: g",
        "the figures are from the rea",
        "nothing is missing any more",
    ]


def test_it_scrapes_all_readers_though_the_cli_would_ask_prometheus(api, sight, exporter, serve, monkeypatch):
    monkeypatch.setattr(sessions.Session, "_most_readers", 1)
    has_ours = {"status": "success", "data": {"result": [{"metric": {"kind": "gpuledger"}, "value": [0, "1"]}]}}
    api.stores["found"] = serve(lambda request: (200, has_ours if "%22kind%22" in request.path else NO_RESULT))
    api.put(reader_pod("gpu-node"), reader_pod("other"))
    api.pods["reader-gpu-node"] = exporter
    seen = see(sight(source="gpuledger"))
    assert len(seen.snapshot.uses) == 1 and not seen.distrust


def test_it_watches_nothing_before_its_first_look_and_starts_anew_after_a_rest(api, sight):
    eyes = sight()
    eyes.rest()
    assert api.asked == []
    see(eyes)
    eventually(lambda: api.count("watch", "nodes") == 1)
    eyes.rest()
    api.cut()
    time.sleep(0.5)
    assert api.count("version") == 0
    api.put(objects.stored(objects.pod("late")))
    assert [pod.meta.name for pod in see(eyes).inventory.pods] == ["late"]


def test_prometheus_is_looked_for_now_and_then_and_quietly(api, sight, monkeypatch, caplog):
    api.fault = lambda _, plural: (403, {}) if plural == "services" else None
    see(eyes := sight())
    searches = api.count("list", "services")
    see(eyes)
    assert api.count("list", "services") == searches > 0
    monkeypatch.setattr(lasting_stores, "SEARCH_EVERY", 0)
    see(eyes)
    assert api.count("list", "services") == 2 * searches and len(caplog.records) == 1


def test_a_token_is_read_again_and_no_secret_is_told(sight, serve, tmp_path, caplog):
    tokens, file = [], tmp_path / "token"

    def quoting(request):
        tokens.append(request.headers["Authorization"])
        return 400, f"bad: {request.path[:20]} {tokens[-1]}".encode()

    file.write_text("first-secret")
    see(eyes := sight(prometheus=f"{serve(quoting)}/path-secret", prometheus_token=f"@{file}"))
    file.write_text("second-secret")
    seen = see(eyes)
    assert (tokens[0], tokens[-1]) == ("Bearer first-secret", "Bearer second-secret")
    assert "answered 400: bad" in caplog.text and "secret" not in caplog.text + str(seen.reasons)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"reader": ["ftp://reader"]}, "not an http"),
        ({"reader": ["reader"], "source": "dcgm"}, "--reader is of no use"),
        ({"prometheus": "ftp://store"}, "not an http"),
        ({"prometheus": "store", "prometheus_token": "@/nonexistent"}, "cannot read /nonexistent"),
        ({"prometheus": "store", "prometheus_header": ["bare"]}, "NAME=VALUE"),
        ({"prometheus": "store", "prometheus_ca": __file__}, "no certificate"),
        ({"prometheus_token": "token"}, "needs --prometheus"),
    ],
)
def test_a_bad_flag_fails_at_the_start(sight, flags, words):
    with pytest.raises(GpuledgerError, match=words):
        sight(**flags)
