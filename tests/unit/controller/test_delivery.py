"""From the outbox to receivers on loopback."""

import base64
import logging

import pytest

from gpuledger.cluster.errors import ApiError
from gpuledger.controller.book import Urgency
from gpuledger.controller.telling.lifecycle import TellingPolicy
from gpuledger.controller.telling.notices import Delivery, announce, delivery_of, notice_id
from gpuledger.controller.telling.state import NoticeKind
from gpuledger.controller.telling.teller import destinations_of
from gpuledger.errors import GpuledgerError
from tests.testbed.processes import free_port, run
from tests.testbed.telling import Telling, receiver

KIND = NoticeKind.RECLAIM_WARNING


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with receiver() as running:
        yield running


@pytest.fixture
def rig(rig):
    rig.start_job("a", 0.2)
    rig.start_job("b", 0.2)
    rig.round()
    return rig


def to(rig, *urls):
    return Telling(rig, *destinations_of(urls, (), "", TellingPolicy()))


def say(rig, job, text, **more):
    """Gives what became of it, when asked."""
    (usage,) = rig.runs(job)
    rig.wait(5)
    rig.book.update(usage.key, lambda it: announce(it, KIND, text, rig.now, **more), Urgency.NOW)
    id_ = notice_id(usage, KIND, rig.now)
    rig.round()
    return lambda: delivery_of(rig.book.get(usage.key), id_)


def heard(hook):
    return [each["text"].rpartition(" ")[2] for each in hook.taken]


def test_nothing_is_sent_before_it_is_stored_or_by_a_replica_that_stands_by(rig, hook):
    telling = to(rig, hook.url)
    fate = say(rig, "a", "one", event_reason="Why")
    for courier in telling.teller.couriers:
        courier.go_round()
    telling.is_leading = False
    telling.deliver()
    assert (hook.requests, telling.events, fate()) == ([], [], Delivery.WAITING)
    telling.is_leading = True
    telling.deliver()
    assert (heard(hook), len(telling.events), fate()) == (["one"], 1, Delivery.DELIVERED)


@pytest.mark.parametrize("status", [500, 503, 429, 401, 404, 302])
def test_a_receiver_that_is_down_loses_nothing_and_delays_no_other_across_a_restart(rig, hook, status):
    with receiver() as other:
        hook.answer, hook.headers = lambda body: status, {"Location": other.url}
        telling = to(rig, hook.url, other.url)
        fates = [say(rig, "a", "one"), say(rig, "a", "two")]
        assert [telling.deliver()[1] for _ in range(7)] == [0.5, 1, 2, 4, 8, 15, 15]
        assert heard(other) == ["one", "two"] and fates[0]() is Delivery.WAITING
        pending = [telling.metrics().value("controller_notices_pending", destination=f"notify-{n}") for n in (1, 2)]
        assert pending == [2, 0]
        rig.restart()
        hook.answer = lambda body: 200
        to(rig, other.url, hook.url).deliver()
        assert heard(hook) == heard(other) == ["one", "two"] and not rig.status("a").notices
    assert hook.requests[0].body == hook.taken[0]


def test_it_waits_as_long_as_it_is_asked_to(rig, hook):
    hook.answer, hook.headers = lambda body: 429, {"Retry-After": "40"}
    telling = to(rig, hook.url)
    say(rig, "a", "one")
    assert telling.deliver()[1] == 40


@pytest.mark.parametrize(("status", "fate_then"), [(400, "GIVEN_UP"), (403, "GIVEN_UP"), (500, "WAITING")])
def test_one_notice_that_is_refused_holds_up_no_other_job_and_leaves_a_trace(rig, hook, caplog, status, fate_then):
    hook.answer = lambda body: status if "bad" in body["text"] else 200
    telling = to(rig, hook.url)
    fate = say(rig, "a", "bad")
    say(rig, "a", "next")
    for _ in range(5):
        say(rig, "b", "other")
        telling.deliver()
    telling.deliver()
    is_given_up = fate_then == "GIVEN_UP"
    assert (fate().name, sorted(heard(hook))) == (fate_then, ["next"] * is_given_up + ["other"] * 5)
    assert telling.metrics().value("controller_notices_total", destination="notify-1", outcome="refused") == is_given_up
    assert ("notify-1 will never get notice" in caplog.text) == is_given_up


def test_a_destination_that_is_taken_away_is_no_longer_waited_for(rig, hook):
    hook.answer = lambda body: 503
    telling = to(rig, hook.url)
    fate = say(rig, "a", "one")
    telling.deliver()
    to(rig)
    rig.round()
    assert fate() is Delivery.DELIVERED


@pytest.mark.parametrize(
    ("error", "is_done"),
    [
        (ApiError("it exists", 409), True),
        (ApiError('namespaces "team-a" not found', 404), True),
        (ApiError("namespace team-a because it is being terminated", 403), True),
        (ApiError("not allowed", 403), False),
        (ApiError("cannot reach the API server"), False),
    ],
)
def test_an_event_is_tried_until_it_is_there_or_never_can_be(rig, error, is_done):
    def create(kind, event):
        raise error

    telling = to(rig)
    telling.api.create = create
    fate = say(rig, "a", "one", event_reason="Why")
    telling.deliver()
    assert (fate() is Delivery.DELIVERED) == is_done


def test_a_long_event_keeps_its_command(rig):
    telling = to(rig)
    say(rig, "a", "é" * 2000, event_reason="Why", undo="kubectl scale")
    telling.deliver()
    (event,) = telling.events
    assert len(event["message"].encode()) <= 1024 and event["message"].endswith("é To undo it: kubectl scale")


def test_the_password_is_decoded_and_no_part_of_a_url_is_shown(rig, hook, caplog):
    caplog.set_level(logging.DEBUG, "gpuledger")
    hook.answer = lambda body: 500
    urls = [
        each.replace("//", "//ana:hush%40%2F%C3%A9@") + "/hush?key=hush"
        for each in (hook.url, f"http://127.0.0.1:{free_port()}", hook.url.replace("http", "https"))
    ]
    telling = to(rig, *urls)
    say(rig, "a", "one")
    telling.deliver()
    hook.answer = lambda body: 200
    telling.deliver()
    request = hook.requests[0]
    assert request.path == "/hush?key=hush"
    assert base64.b64decode(request.headers["Authorization"].split()[1]).decode() == "ana:hush@/é"
    assert [each.getMessage().rpartition("again: ")[2] for each in caplog.records] == [
        "it answered 500",
        "cannot connect to it",
        "TLS failed; for a private CA, set SSL_CERT_FILE",
    ]
    shown = caplog.text + telling.metrics().text + str(rig.runs("a")[0].as_json())
    assert "hush" not in shown and "127.0.0.1" not in shown


@pytest.mark.parametrize(
    "url", ["hush.example/x", "ftp://hush", "http://", "http://hush:port", "http://[hush", "http://a/hush,http://b", ""]
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(GpuledgerError, match=r"^--alertmanager: URL number 2 ") as caught:
        destinations_of((), ["http://good", url], "", TellingPolicy())
    assert "hush" not in str(caught.value)


def test_the_command_reads_several_from_a_variable_and_fails_at_its_start():
    result = run("gpuledger-controller", GPULEDGER_NOTIFY="http://good/hush\nhush.example/x\n")
    assert result.returncode == 1
    assert result.stderr == "error: --notify: URL number 2 must begin with http:// or https://, and a host\n"
