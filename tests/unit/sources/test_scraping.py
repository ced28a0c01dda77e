"""Scraping a pod that may serve anything."""

import contextlib
import gzip
import socket
import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.pods import pod_view
from gpuledger.sources import scrape_targets
from gpuledger.sources.figures import read_cards, read_uses
from gpuledger.sources.lives import read_lives
from gpuledger.sources.scrape import Scraped, ScrapeTarget, parse_exposition
from gpuledger.sources.scrape_targets import ScrapedPod
from gpuledger.workloads.conventions import BUILT_IN
from gpuledger.workloads.kinds import NO_LOOKUP
from tests.testbed.api import kubeconfig
from tests.testbed.objects import pod, stored
from tests.testbed.processes import ROOT
from tests.testbed.webhook import InProcess

OK, MIB = b"HTTP/1.1 200 OK\r\n", 1 << 20
SIDECAR, NODE = ((ROOT / f"tests/scrapes/{name}.txt").read_text() for name in ("sidecar", "node"))


@contextlib.contextmanager
def sending(parts, pause=0.0, host="127.0.0.1"):
    """Yields the pod that answers one request with these bytes."""

    def answer():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.recv(4096)
            for part in parts:
                connection.sendall(part)
                time.sleep(pause)

    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield ScrapedPod("team-a", "p", "n", host, str(listener.getsockname()[1]))


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_pod_is_reached_by_its_address_and_past_any_proxy(host, serve, monkeypatch):
    monkeypatch.setenv("http_proxy", serve(lambda request: (200, b"the proxy")))
    monkeypatch.setenv("no_proxy", "")
    with sending([OK, b"Content-Encoding: gzip\r\n\r\n", gzip.compress(b"the pod")], host=host) as target:
        assert scrape_targets.by_address(target, MIB).fetch("/metrics") == b"the pod"


BAD_ANSWERS = {
    "long": ([OK, b"\r\n", *[b"x" * MIB] * 3], 0, "over 1 MiB"),
    "unpacks": ([OK, b"Content-Encoding: gzip\r\n\r\n", gzip.compress(b"x" * 2 * MIB)], 0, "over 1 MiB"),
    "slow": ([OK, b"\r\n", *[b"x"] * 100], 0.02, "timed out"),
    "cut": ([OK, b"Content-Length: 9\r\n\r\nhalf"], 0, "no whole answer|cannot reach the API"),
    "redirect": ([b"HTTP/1.1 302 Found\r\nLocation: /other\r\n\r\n"], 0, "answered 302"),
}


@pytest.mark.parametrize("by_address", [True, False])
@pytest.mark.parametrize(("parts", "pause", "words"), BAD_ANSWERS.values(), ids=BAD_ANSWERS)
def test_an_answer_is_bounded_in_size_and_time(parts, pause, words, by_address, tmp_path):
    with sending(parts, pause) as target:
        api = Client(connect(kubeconfig(tmp_path / "k", f"http://127.0.0.1:{target.port}")))
        route = scrape_targets.by_address if by_address else scrape_targets.through_the_api(api)
        with pytest.raises(ApiError, match=words):
            route(target, MIB).fetch("/metrics", timeout=0.3 if pause else 5)


def test_headers_that_never_end_time_out():
    with sending([OK, *[b"x"] * 100], 0.02) as target, pytest.raises(ApiError, match="timed out"):
        scrape_targets.by_address(target, MIB).fetch("/metrics", timeout=0.3)


@pytest.mark.parametrize(("address", "port"), [("", "9445"), ("a-name", "9445"), ("127.0.0.1", "99999")])
def test_a_pod_without_an_address_and_a_port_is_not_asked(address, port):
    with pytest.raises(ApiError, match="has no address and port"):
        scrape_targets.by_address(ScrapedPod("team-a", "p", "n", address, port), MIB).fetch("/metrics")


def answering(text, name="pod"):
    return SimpleNamespace(name=name, fetch=lambda path, timeout: text.encode())


def of_a_sidecar(text):
    made = stored(InProcess().admit(pod("train", labels={"gpuledger.io/sidecar": "true"}, nodeName="gpu-node")))
    made["metadata"]["uid"] = "00000000-0000-4000-8000-000000000001"
    scraped, view = Scraped(), pod_view(made, NO_LOOKUP, BUILT_IN)
    scraped.scrape(scrape_targets.of_sidecars([view], (), lambda *_: answering(text)))
    return scraped


@pytest.mark.parametrize("label", ["node", "namespace", "pod", "pod_uid"])
@pytest.mark.parametrize("lie", ['{}="other', 'not_{}="'])
def test_a_sidecar_speaks_only_for_its_own_pod(label, lie):
    assert [use.held for use in read_uses(of_a_sidecar(SIDECAR), {})] == [0.5]
    scraped = of_a_sidecar(SIDECAR.replace(f'{label}="', lie.format(label)) + NODE)
    assert read_uses(scraped, {}, ended_too=True) == [] and not scraped.nodes_with_reader
    assert {card.node for card in read_cards(scraped, {})} == ({"gpu-node"} if label != "node" else set())


def test_of_two_readers_on_a_node_only_the_newer_that_answers_counts():
    texts = {
        "1": NODE.replace('pod="train"', 'pod="gone"'),
        "2": NODE.replace(" 1800000000.0", " 1800000050.0"),
        "3": "",
    }
    pods, scraped = [ScrapedPod("gpuledger", each, "gpu-node", "", "", each) for each in texts], Scraped()
    scraped.scrape(scrape_targets.of_readers(pods, lambda each, _: answering(texts[each.name])))
    assert read_lives(scraped)["gpu-node"].started == 1800000050
    assert {use["pod"] for use in read_uses(scraped, {})} == {"train", "waiting"}


def test_pods_that_hang_do_not_use_up_another_namespaces_time():
    hanging, scraped = SimpleNamespace(name="pod", fetch=lambda path, timeout: time.sleep(0.5) or b""), Scraped()
    targets = [ScrapeTarget(hanging, {"namespace": "team-b", "node": str(number)}, True) for number in range(70)]
    targets.append(ScrapeTarget(answering(SIDECAR), {"namespace": "team-a"}, True))
    scraped.scrape(scrape_targets.in_turns(targets), within=0.4)
    assert len(read_uses(scraped, {})) == 1 and scraped.failures["69"] == "the others took too long"


PIECES = st.sampled_from(['a="1"', 'b=""', 'a="x,y="', 'c="\\""', ",", " ", '"', "=", "d", "é"])


@given(st.lists(PIECES, max_size=6).map("".join))
def test_any_labels_are_read_as_the_library_reads_them(labels):
    def outcome(read):
        try:
            return read()
        except (ValueError, LookupError):
            return None

    line = f"gpuledger_m{{{labels}}} 0"
    expected = outcome(lambda: next(iter(text_string_to_metric_families(line))).samples[0].labels)
    assert outcome(lambda: parse_exposition(line)["gpuledger_m"][0].labels) == expected
