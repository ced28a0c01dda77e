"""`audit` and `top` on the real Prometheus, with what real readers exported. Each story is a cluster of one store."""

import csv
import json
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime

import pytest
import urllib3

from gpuledger.reader.export.exposition import render
from gpuledger.sources.scrape import parse_exposition
from tests.testbed.api import api_of, kubeconfig, serving
from tests.testbed.audit_fleet import Fleet, counted
from tests.testbed.objects import GPU, cards, container, pod, stored
from tests.testbed.objects import node as node_object
from tests.testbed.processes import eventually, run
from tests.testbed.prometheus import History, ask, victoria_metrics
from tests.testbed.remote_write import receiving
from tests.testbed.simulated import Node

HOUR, EVERY = 3600, 2  # minutes between scrapes
LAST = 12  # times are minutes from now, and some are needed for the time that the tests take
OF_METRICS = "--rule=unallocated-use,wrong-device,idle-holder,low-use,possibly-stalled"


class Recording:
    """One node. `changes` has, by minute, what happens to it then."""

    def __init__(self, folder, now, count=1, first=-370, replicas=1):
        self.node = Node(folder, cards(count), replicas, interval=10, name="n", epoch=now + first * 60)
        self.first, self.reader, self.scrapes = first, self.node.start_reader(), {}

    def stop(self):
        self.node.readers.clear()
        self.reader = None

    def restart(self):
        self.stop()
        self.reader = self.node.start_reader()

    def busy(self, *spans):
        """A duty that is 1 within these minutes."""
        minutes = {minute - self.first for span in spans for minute in range(*span)}
        return lambda elapsed: float(elapsed // 60 in minutes)

    def play(self, changes):
        for minute in range(self.first, LAST, EVERY):
            if self.reader:
                self.scrapes[minute] = render(self.reader)
            changes.get(minute, lambda: None)()
            self.node.advance(EVERY * 60)
        return self.scrapes


def sound(folder, now):
    story = Recording(folder, now)
    story.node.tenant("train", story.node.a, 0.9)
    return story.play({-100: story.restart})


def empty(folder, now):
    story = Recording(folder, now)
    return story.play({-370: story.stop, -200: story.restart})


def troubled(folder, now):
    story = Recording(folder, now)
    node, debug = story.node, stored(pod("debug", container()))
    node.tenant("train", node.a, 0.5)

    def kubelet(is_up):
        return lambda: setattr(node.kubelet, "is_up", is_up)

    return story.play(
        {
            -330: kubelet(False),
            -320: lambda: node.run(node.a, node.put(debug), "main", 0.3),
            -300: lambda: node.delete(debug),
            -270: kubelet(True),
            -240: story.stop,
            -150: story.restart,
            -90: lambda: setattr(node.nvml, "failing", {"*": 999}),
            -60: lambda: setattr(node.nvml, "failing", {}),
        }
    )


def wasteful(folder, now):
    story = Recording(folder, now, 5, -190)
    duties = {
        "sleeper": story.busy((-190, -70)),
        "woke": story.busy((-190, -100), (-21, -20)),  # just before the second restart
        "napped": story.busy((-190, -180), (-106, LAST)),  # for 40 minutes before the first restart, and 34 after it
        "low": 0.12,
        "low-ended": 0.12,
    }
    node = story.node
    pods = {name: node.tenant(name, gpu, duty) for (name, duty), gpu in zip(duties.items(), node.gpus, strict=True)}
    return story.play({-140: story.restart, -50: lambda: node.delete(pods["low-ended"]), -20: story.restart})


def unread(folder, now):
    story = Recording(folder, now, first=-200)
    node, guest = story.node, stored(pod("guest", container(), annotations={"acme.io/gpu-share": "0.5"}))
    return story.play(
        {-150: lambda: node.run(node.a, node.put(guest), "main", 0.3, 9), -140: lambda: node.delete(guest)}
    )


@pytest.fixture(scope="module")
def now():
    return int(time.time())


@pytest.fixture(scope="module")
def wasted(tmp_path_factory, now):
    return wasteful(tmp_path_factory.mktemp("node"), now)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, now, wasted):
    folder, history = tmp_path_factory.mktemp("prometheus"), History()
    well, vacant = sound(folder, now), empty(folder, now)

    def store(cluster, scrapes, kept=lambda minute: True, node="n", **target):
        for minute, text in scrapes.items():
            if kept(minute):
                text = text.replace(b'node="n"', f'node="{node}",cluster="{cluster}"'.encode())
                history.scrape(text, now + minute * 60, **{"instance": node} | target)

    store("sound", well, lambda minute: minute < -200)
    store("sound", well, lambda minute: minute >= -220, job="renamed")
    store("sound", well, lambda minute: minute % 4, instance="replica")
    store("sound", well, lambda minute: minute % 10 == 0, "slow")
    store("sound", vacant, lambda minute: -200 < minute < -100, "came-and-left")
    store("late", well, lambda minute: minute >= -60)
    store("gaps", well, lambda minute: not -300 < minute < -180)
    store("gaps", well, lambda minute: minute <= -120, "lost")
    store("gaps", vacant, lambda minute: minute > -140, "unnoticed")
    store("troubled", troubled(folder, now))
    store("unread", unread(folder, now))
    store("wasteful", wasted)
    store("wasteful", wasted, lambda minute: minute % 6 == 0, job="second")
    with history.served(folder) as url:
        yield url


def audit(url, *flags, **variables):
    done = run(
        "gpuledger", "audit", "--prometheus", url, "-o", "json", *flags, **{"KUBECONFIG": "/dev/null"} | variables
    )
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def found(result):
    return {(each["rule"], each["pod"]) for each in result["findings"]}


def blind(result):
    return {(each["node"], each["cause"]): each["hours"] for each in result["blind"]}


BLIND = {
    "sound": {},
    "late": {("n", "not scraped"): 2 / 3, ("", "no data"): 5},
    "gaps": {("n", "not scraped"): 2, ("lost", "not scraped"): 2, ("unnoticed", "not scraped"): 1},
    "troubled": {("n", "kubelet"): 1, ("n", "reader down"): 1.5, ("n", "nvml-failing"): 0.5},
}


@pytest.mark.parametrize(("cluster", "hours"), BLIND.items(), ids=BLIND)
def test_blind_time_is_never_clean_and_nothing_else_is_blind(prometheus, now, cluster, hours):
    status, result = audit(prometheus, f"--since={now - 6 * HOUR}", f"--cluster={cluster}", OF_METRICS)
    assert (status, found(result), blind(result)) == (2 * bool(hours), set(), pytest.approx(hours, abs=0.15))


def test_a_request_that_could_not_be_read_is_not_accused_and_not_forgotten(prometheus, now):
    status, result = audit(prometheus, f"--since={now - 3 * HOUR}", "--cluster=unread", OF_METRICS)
    reasons = {each["reason"].partition(",")[0] for each in result["unchecked"]}
    assert (status, found(result), reasons) == (2, set(), {"not for team-a/guest: it asks for acme.io/gpu-share"})


def test_the_clusters_nodes_tell_one_that_left_from_one_that_has_no_reader(prometheus, now, tmp_path):
    nodes = [node_object(name, {GPU: "1"}) for name in ("n", "unnoticed", "dark")]
    for each, hours in zip(nodes, (99, 3.4, 2.25), strict=True):
        each["metadata"]["creationTimestamp"] = datetime.fromtimestamp(now - hours * HOUR, UTC).isoformat()
    with serving(api_of(nodes)) as api:
        config = kubeconfig(tmp_path / "kubeconfig", api)
        _, result = audit(prometheus, f"--since={now - 6 * HOUR}", "--cluster=gaps", OF_METRICS, KUBECONFIG=config)
    hours = {("n", "not scraped"): 2, ("unnoticed", "not scraped"): 1, ("dark", "no reader"): 2}
    assert blind(result) == pytest.approx(hours, abs=0.15)


def test_blind_hours_are_on_screen_and_in_csv(prometheus):
    flags = ("audit", "--prometheus", prometheus, "--cluster=troubled", "--since=3h", "--rule=wrong-device")
    screen, table = (run("gpuledger", *flags, "-o", form, KUBECONFIG="/dev/null").stdout for form in ("table", "csv"))
    assert "nvml-failing  n" in screen and " h on n\n" in screen and screen.endswith("in what could be checked.\n")
    rows = [(row["rule"], row["node"], float(row["blind_hours"])) for row in csv.DictReader(table.splitlines())]
    assert rows == [("(blind)", "n", pytest.approx(0.5, abs=0.15))] * 2


WASTEFUL = ("--cluster=wasteful", "--low-use-for=2h")
NOW_WASTED = {("idle-holder", "sleeper"), ("low-use", "low")}


def test_idle_time_and_low_use_outlast_a_restart_of_the_reader(prometheus):
    status, result = audit(prometheus, *WASTEFUL, OF_METRICS)
    assert (status, found(result), result["unchecked"]) == (1, NOW_WASTED, [])
    evidence = {each["pod"]: each["evidence"] for each in result["findings"]}
    assert evidence["low"] == "has held 1.00 of a card for 3h, and used 12% of that"


@pytest.fixture
def victoria(wasted, now, tmp_path):
    points = defaultdict(list)
    for minute, text in wasted.items():
        for name, samples in parse_exposition(text.decode()).items():
            for labels, value in samples:
                points[name, tuple(labels.items())].append((now + minute * 60, value))
    series = [(name, dict(labels), *zip(*each, strict=True)) for (name, labels), each in points.items()]
    with victoria_metrics(tmp_path, series) as url:
        eventually(lambda: bool(ask(url, "query", query="gpuledger_reader_info")["result"]))
        yield url


@pytest.mark.parametrize("store", ["prometheus", "victoria"])
def test_the_past_has_the_waste_that_has_ended_also_across_a_restart(request, store, now):
    _, result = audit(request.getfixturevalue(store), *WASTEFUL, "--since=9h", OF_METRICS)
    assert found(result) == NOW_WASTED | {("idle-holder", "woke"), ("idle-holder", "napped"), ("low-use", "low-ended")}
    ago = {each["pod"]: (now - each["last_seen"]) / 60 for each in result["findings"] if each["last_seen"] < now}
    assert ago == pytest.approx({"woke": 21, "napped": 106, "low-ended": 50}, abs=12)
    assert len({each["id"] for each in result["findings"]}) == 5
    assert all(each["idle_seconds"] >= 3600 for each in result["findings"] if each["rule"] == "idle-holder")


def test_a_sharer_that_did_well_only_since_a_restart_is_not_its_own_partner(now, tmp_path):
    story, history = Recording(tmp_path, now, first=-200, replicas=4), History()
    node, since_the_restart = story.node, story.busy((-60, LAST))
    late = node.tenant("late", node.a, lambda elapsed: 0.02 + 0.08 * since_the_restart(elapsed))
    steady = node.tenant("steady", node.a, 0.1)
    for minute, text in story.play({-60: story.restart, -30: lambda: [*map(node.delete, (late, steady))]}).items():
        history.scrape(text, now + minute * 60, instance="n")
    with history.served(tmp_path) as url:
        assert found(audit(url, "--since=3h", "--rule=low-use", "--low-use-for=2h")[1]) == {("low-use", "late")}


def through_the_api(wasted, prometheus):
    """A cluster with a reader's pod and, if one is given, a Prometheus Service."""
    labels = {"app.kubernetes.io/name": "gpuledger", "app.kubernetes.io/component": "reader"}
    objects = api_of([stored(pod("reader", labels=labels, hostPID=True, nodeName="n"))])

    def answer(request):
        if "/services/" in request.path and "/proxy/" in request.path:
            passed = urllib3.request("GET", prometheus + request.path.partition("/proxy")[2])
            return passed.status, passed.data
        if "/proxy/" in request.path:
            return 200, wasted[0]
        if "/services" in request.path:
            return 200, {"items": [{"metadata": {"name": "prometheus", "namespace": "m"}}] * bool(prometheus)}
        return objects(request)

    return serving(answer)


@pytest.mark.parametrize("has_history", [True, False])
def test_the_readers_present_is_joined_to_the_history_or_cannot_be_checked_yet(
    prometheus, wasted, tmp_path, has_history
):
    with through_the_api(wasted, has_history and prometheus) as api:
        flags = (*WASTEFUL, "--rule=idle-holder,low-use", "-o", "json")
        done = run("gpuledger", "audit", *flags, KUBECONFIG=kubeconfig(tmp_path / "kubeconfig", api))
    result = json.loads(done.stdout)
    assert (done.returncode, found(result)) == ((1, NOW_WASTED) if has_history else (2, set()))
    assert ("cannot be checked yet for team-a/sleeper/main, team-a/woke/main" in done.stdout) != has_history
    assert "The present is from the readers of kubectl's context" in done.stderr


def test_top_shows_one_cluster_and_never_mixes_two_nodes_of_one_name(prometheus):
    def top(*flags):
        return run("gpuledger", "top", "job", "-o", "csv", "--prometheus", prometheus, *flags, KUBECONFIG="/dev/null")

    (row,) = csv.DictReader(top("--cluster=troubled").stdout.splitlines())
    assert float(row["busyGPUs"]) == pytest.approx(0.5, abs=0.05)
    mixed = top()
    assert (
        mixed.returncode == 1 and "gaps, late, sound, troubled, unread, wasteful; choose with --cluster" in mixed.stderr
    )


def test_the_number_of_queries_stays_and_a_low_limit_only_divides_them(tmp_path):
    def audited(url, fleet):
        with counted(url) as (front, answers):
            _, result = audit(front, f"--since={fleet.start}")
        assert {(each["rule"], each["node"], each["pod"]) for each in result["findings"]} == fleet.planted
        return Counter(status for status, _ in answers)

    counts = []
    for nodes, limit in ((2, 50_000_000), (20, 50_000_000), (2, 2000)):
        (folder := tmp_path / f"{nodes}-{limit}").mkdir()
        with receiving(folder, f"--query.max-samples={limit}") as url:
            (fleet := Fleet(nodes, int(time.time()), hours=6, interval=120)).write(url)
            counts.append(audited(url, fleet))
    assert counts[0] == counts[1] == {200: counts[0][200]} and counts[2][422]
