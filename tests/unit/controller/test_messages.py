"""What a notice says in chat, in JSON, in an Event and in an alert."""

import re

import pytest

from gpuledger.audit.findings import Thresholds
from gpuledger.controller.model import rfc3339
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.controller.telling.alertmanager import ALERTS_PATH, Alertmanager
from gpuledger.controller.telling.messages import chat_text, notice_json
from gpuledger.controller.telling.notices import announce
from gpuledger.controller.telling.posting import SecretUrl
from gpuledger.controller.telling.state import NoticeKind
from gpuledger.controller.usage import JobReference, Usage
from tests.testbed import objects
from tests.testbed.controller import Rig
from tests.testbed.processes import ROOT
from tests.testbed.telling import Telling, receiver

ZERO = "\N{ZERO WIDTH SPACE}"
NAMES = {
    "first_last@example.com": "first_last@example.com",
    "<!channel> & <@U1>": f"&lt;!channel&gt; &amp; &lt;@{ZERO}U1&gt;",
    "@here": f"@{ZERO}here",
    "<https://a.test|pay> www.a.test": f"&lt;https:{ZERO}//a.test|pay&gt; www{ZERO}.a.test",
    "`a` *b* ~c~ _d_": "'a' \u2217b\u2217 \u223cc\u223c \uff3fd_",
    "a\n> b\x1b\u202e": "a &gt; b  ",
    "x" * 9999: "x" * 253,
}


def announced(user="", **more):
    usage = Usage("team-a", "job-lm-1", JobReference(kind="Job", name="lm")).with_status(user=user)
    usage = announce(usage, NoticeKind.RECLAIMED, "It was stopped.", 0, **more)
    return usage, usage.status.notices[0]


@pytest.mark.parametrize(("name", "shown"), NAMES.items(), ids=range(len(NAMES)))
def test_a_name_stays_text_in_chat(name, shown):
    assert chat_text(*announced(name), "") == f"Job team-a/lm of {shown}: It was stopped."


def test_the_command_can_be_pasted():
    undo = """kubectl patch job lm --type=json -p '[{"op":"remove","path":"/metadata/annotations/a~1b"}]'"""
    expected = f"Job team-a/lm in cluster west: It was stopped. To undo it: {undo}"
    assert chat_text(*announced(undo=undo), "west") == expected


def test_the_manual_has_every_field_of_the_json():
    section = (ROOT / "docs/notices.md").read_text().partition("## A webhook")[2].partition("\n## ")[0]
    assert set(re.findall(r'^  "(\w+)":', section, re.MULTILINE)) == notice_json(*announced(), "").keys()


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path, RoundPolicy(Thresholds(idle_for=60), ["idle-holder", "unallocated-use"]), interval=30)


def test_an_event_is_on_the_job_or_else_on_the_findings_own_pod(rig):
    telling = Telling(rig)
    telling.api.get_path = lambda path: {"/apis/acme.io": {"preferredVersion": {"groupVersion": "acme.io/v2"}}}[path]
    job, _ = rig.start_job("lm")
    unknown = objects.stored(objects.obj("acme.io/v2", "Study", "study"))
    rig.start_pod("trial", of=unknown)
    bare = rig.start_pod("bare")
    guest = rig.node.put(rig.add(objects.pod("guest", objects.container(gpus=0))))
    rig.node.run(rig.node.b, guest, "main", 0.5, 1.0)
    rig.run(90)
    telling.deliver()
    expected = [
        {"apiVersion": each["apiVersion"], "kind": each["kind"]}
        | {name: each["metadata"][name] for name in ("namespace", "name", "uid")}
        for each in (bare, guest, job, unknown)
    ]
    assert sorted((each["involvedObject"] for each in telling.events), key=lambda each: each["name"]) == expected


@pytest.fixture
def alerts(rig, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with receiver() as hook:
        destination = Alertmanager("it", SecretUrl(f"{hook.url}/am/", ALERTS_PATH), "west", 60, 300, lambda: rig.now)
        hook.telling = Telling(rig, destination, clear_after=60)
        yield hook


def test_an_alert_is_sent_again_while_the_controller_is_blind_and_keeps_its_labels(rig, alerts):
    job, pod = rig.start_job("lm")
    rig.run(90)
    alerts.telling.deliver()
    pod["metadata"]["annotations"] = {"gpuledger.io/user": "ana"}
    rig.run(30)
    assert rig.status("lm").user == "ana"
    rig.stop_reader()
    rig.run(60)
    alerts.telling.deliver()
    (first,), (again,) = alerts.taken
    assert again["endsAt"] == rfc3339(rig.now + 4 * 3600) > first["endsAt"]
    rig.finish(pod, job)
    rig.run(30)
    alerts.telling.deliver()
    (last,) = alerts.taken[2]
    assert first["labels"] == again["labels"] == last["labels"] and first["labels"]["cluster"] == "west"
    assert last["startsAt"] == first["startsAt"] <= last["endsAt"] < rfc3339(rig.now)
    assert {each.path for each in alerts.requests} == {"/am/api/v2/alerts"}


def test_a_finding_that_came_and_went_while_alertmanager_was_away_fires_for_a_while(rig, alerts):
    job, pod = rig.start_job("lm")
    rig.run(90)
    rig.finish(pod, job)
    for seconds, count in ((30, 1), (270, 1), (30, 2)):
        rig.run(seconds)
        alerts.telling.deliver()
        assert len(alerts.taken) == count
    assert [each["endsAt"] > rfc3339(rig.now) for (each,) in alerts.taken] == [True, False]
