"""What counts as measured idle time."""

from types import SimpleNamespace

import pytest

from gpuledger.audit.exemptions import RULES, UNTIL
from gpuledger.controller.model import rfc3339
from gpuledger.sources.choice import SourceKind
from gpuledger.workloads.reclaim_wishes import AFTER
from gpuledger.workloads.sidecar import LABEL
from tests.testbed import objects
from tests.testbed.reclaiming import GRACE, WAIT, Site
from tests.testbed.webhook import InProcess


def of_each_use(**fields):
    def change(seen):
        for use in seen.snapshot.uses:
            for name, value in fields.items():
                if hasattr(use, name):
                    setattr(use, name, value)
                else:
                    use.info = [{**info, name: value} for info in use.info]
                    use.labels |= {name: value} if name in use.labels else {}

    return change


def sees(change):
    return lambda site, job, pod: setattr(site, "sight", change)


def second_pod(**status):
    def add(site, job, pod):
        spec = {"nodeName": "other-node"} if status else {}
        site.add(objects.pod("lm-2", owned_by=objects.owner_of(job), **spec), **(status or {"phase": "Pending"}))

    return add


def exempt(annotations, where):
    def put(site, job, pod):
        if where == "node":
            site.sight = lambda seen: seen.snapshot.annotations.update({("node", "gpu-node"): annotations})
        elif where == "namespace":
            site.namespaces["team-a"] |= annotations
        else:
            site.annotate(job if where == "job" else pod, annotations)

    return put


def placeholder(site, job, pod):
    marks = {"yunikorn.apache.org/placeholder": "true", "yunikorn.apache.org/task-group-name": "all"}
    site.add(objects.pod("tg-all", annotations=marks, owned_by=objects.owner_of(pod), schedulerName="yunikorn"))


def partner(site, job, pod):
    site.start_pod("trainer", 0.5)
    site.sight = of_each_use(claim="shared")


def frozen(site, job, pod):
    scraped = site.scraped()
    site.scraped = lambda: scraped


def as_sidecars(*, port="9445", card_busy=0.0):
    def change(seen):
        of_each_use(source=SourceKind.SIDECAR)(seen)
        for card in seen.snapshot.cards:
            card.source, card.unattributed, card.busy = SourceKind.SIDECAR, None, card_busy
        for pod in seen.inventory.pods:
            pod.sidecar_port = port

    return sees(change)


def of_the_card(**fields):
    return sees(
        lambda seen: [setattr(seen.snapshot.cards[index], *each) for each in fields.items() for index in (0, 1)]
    )


def without_nodes(seen):
    seen.snapshot.nodes, seen.reasons["nodes"] = None, "forbidden"


FAR = {UNTIL: "2099-01-01"}
VETOES = {
    "one burst of work": ("working", lambda site, job, pod: site.work(pod, 1000)),
    "video": ("working", lambda site, job, pod: setattr(site.workloads(pod)[0], "decoder", 0.3)),
    "figures that contradict each other": ("working", sees(of_each_use(busy=0.4))),
    "work on another card": ("working", lambda site, job, pod: site.work(pod, 1000, site.node.b)),
    "another card that it has open": ("other-card", lambda site, job, pod: site.work(pod, 0, site.node.b)),
    "a host process": ("uncharged-use", lambda site, job, pod: site.node.run(site.node.a, None, "", 0.3)),
    "a little that is nobody's": ("uncharged-use", of_the_card(unattributed=0.03)),
    "nameless video": ("uncharged-use", of_the_card(decoder=0.3)),
    "no figure of unattributed use": ("uncharged-use", of_the_card(unattributed=None)),
    "sidecars, on a card that is busy": ("uncharged-use", as_sidecars(card_busy=0.3)),
    "sidecars, on a card that is not known": ("uncharged-use", as_sidecars(card_busy=None)),
    "a sidecar that the pod does not have": ("unseen", as_sidecars(port="")),
    "a partner": ("partner", partner),
    "a pod that waits": ("starting", second_pod()),
    "a container that starts": ("starting", sees(of_each_use(pending_for=5.0))),
    "a placeholder": ("placeholder", placeholder),
    "a pod on a node with no reader": ("unseen", second_pod(phase="Running")),
    "a device with no series": ("unseen", sees(of_each_use(devices=0.5))),
    "series of another node": ("unseen", lambda site, job, pod: pod["spec"].update(nodeName="other-node")),
    "no idle time": ("unseen", sees(of_each_use(idle_for=None))),
    "no reader": ("unseen", lambda site, job, pod: site.exporters.clear()),
    "a frozen reader": ("stale", frozen),
    "a hung driver": ("stale", sees(lambda seen: setattr(seen.snapshot.readers["gpu-node"], "reading_age", 200))),
    "no kubelet": ("reader-problem", lambda site, job, pod: setattr(site.node.kubelet, "is_up", False)),
    "an estimate": ("estimated", sees(of_each_use(busy_basis="estimated"))),
    "dcgm-exporter": ("estimated", sees(of_each_use(source=SourceKind.DCGM))),
    "MPS": ("estimated", sees(of_each_use(sharing="mps"))),
    "a store that anyone could be": ("untrusted", sees(lambda seen: setattr(seen, "distrust", "it was found"))),
    "a partial answer": ("partial-answer", sees(lambda seen: setattr(seen, "warnings", ["a store is down"]))),
    "nodes that cannot be listed": ("partial-answer", sees(without_nodes)),
    **{f"an exempt {each}": ("exempt", exempt(FAR, each)) for each in ("pod", "job", "namespace", "node")},
    "an exemption from idle-holder": ("exempt", exempt(FAR | {RULES: "low-use, idle-holder"}, "job")),
    "a misspelt rule": ("exempt", exempt(FAR | {RULES: "idle"}, "job")),
    "an unreadable date": ("exempt", exempt({UNTIL: "next week"}, "job")),
    "an exemption with no date": ("exempt", exempt({RULES: "idle-holder"}, "job")),
}
HARMLESS = {
    "nothing": lambda site, job, pod: None,
    "a busy neighbour": lambda site, job, pod: [site.start_pod(name, 0.35) for name in ("left", "right")],
    "as little beside a busy neighbour": lambda site, job, pod: (
        site.start_pod("left", 0.7),
        of_the_card(unattributed=0.03)(site, job, pod),
    ),
    "a host process on another card": lambda site, job, pod: site.node.run(site.node.b, None, "", 0.3),
    "an exemption from another rule": exempt(FAR | {RULES: "low-use"}, "job"),
    "an exemption of long ago": exempt({UNTIL: "2020-01-01"}, "job"),
    "no YuniKorn": sees(lambda seen: seen.snapshot.readers["gpu-node"].problems.append("yunikorn")),
}


@pytest.fixture
def warned(site):
    job, pod = site.start_job("lm", 0.0)
    site.namespaces["team-a"][AFTER] = "1m"
    site.run_until_warned()
    return SimpleNamespace(job=job, pod=pod)


@pytest.mark.parametrize("case", VETOES)
def test_a_veto_keeps_a_warned_job_and_withdraws_its_warning(site, warned, case):
    reason, happen = VETOES[case]
    happen(site, warned.job, warned.pod)
    site.interval = 120
    site.run(600)
    assert (site.api.patched, site.state().veto, site.told()) == ([], reason, ["warning", "cancelled"])
    assert site.metric("vetoes_total", reason=reason) >= 4


@pytest.mark.parametrize("case", HARMLESS)
def test_what_says_nothing_of_the_job_is_no_veto(site, warned, case):
    HARMLESS[case](site, warned.job, warned.pod)
    site.run(GRACE + 120)
    assert (site.api.patched, site.told()) == (["lm"], ["warning", "reclaimed"])


def test_the_drivers_sampling_of_busy_neighbours_is_no_veto(tmp_path):
    site = Site(tmp_path, is_exact=False)
    HARMLESS["a busy neighbour"](site, *site.start_job("lm", 0.0))
    site.namespaces["team-a"][AFTER] = "3m"
    site.run(GRACE + 360)
    assert site.api.patched == ["lm"]


@pytest.mark.parametrize(("neighbour", "stopped", "veto"), [(0.0, ["lm"], None), (0.3, [], "uncharged-use")])
def test_a_sidecar_will_do_unless_its_card_is_busy_for_a_pod_with_none(tmp_path, neighbour, stopped, veto):
    site = Site(tmp_path, 20, is_exact=False, grace=20)
    site.namespaces["team-a"][AFTER] = "30s"
    site.stop_reader()
    webhook = InProcess(objects.node("n", {objects.GPU: "8"}, **objects.sharing_labels(4)))
    asking = objects.pod("lm-0", labels={LABEL: "true"}, owned_by=objects.owner_of(site.add(objects.job("lm"))))
    pod = site.node.put(site.add(webhook.admit(asking)))
    site.exporters.append(site.node.start_sidecar(pod, [objects.A]))
    site.node.run(site.node.a, pod, "main", 0.0)
    site.start_pod("neighbour", neighbour)
    site.run(140)
    assert (site.api.patched, site.state().veto) == (stopped, veto)


def minutes_to_the_warning(site):
    began = site.now
    site.run_until_warned()
    return (site.now - began) / 60


def test_a_readers_own_idle_time_is_credited_at_first_sight(site):
    site.start_job("lm", 0.0)
    site.wait(WAIT + 60)
    site.round()
    assert site.told() == ["warning"]


def test_so_it_is_after_earlier_work_whose_hours_are_rounded_up(site):
    _, pod = site.start_job("lm", 0.04)
    site.wait(60)
    site.workloads(pod)[0].duty = 0.0
    site.wait(WAIT + 60)
    site.round()
    assert site.status("lm").busy_hours * 3600 > site.status("lm").checkpoint.total.busy + 0.04
    assert site.told() == ["warning"]


@pytest.mark.parametrize("is_watching", [True, False])
def test_a_gap_that_is_long_beside_the_namespaces_time_starts_it_anew(site, is_watching):
    site.namespaces["team-a"] = {"gpuledger.io/reclaim-after": "5m"}
    site.start_job("lm", 0.0)
    site.run(240)
    site.stop_reader()
    (site.run if is_watching else site.wait)(240)
    site.start_reader()
    assert minutes_to_the_warning(site) in (5, 6)


def test_it_is_not_where_a_part_was_not_observed(site):
    site.start_job("lm", 0.0)
    site.wait(WAIT + 60)
    site.sight = of_each_use(unobserved_seconds=20.0)
    assert minutes_to_the_warning(site) == 11


@pytest.mark.parametrize("is_deleted", [False, True])
def test_it_is_not_where_another_pod_of_the_job_has_just_ended(site, is_deleted):
    job, _ = site.start_job("lm", 0.0)
    other = site.start_pod("lm-2", 0.5 * is_deleted, of=job)
    site.wait(WAIT + 60)
    (site.delete if is_deleted else site.finish)(other)
    assert minutes_to_the_warning(site) in (10, 11)


def test_a_pod_that_worked_between_two_rounds_starts_the_time_anew(site):
    job, _ = site.start_job("lm", 0.0)
    site.run(480)
    other = site.start_pod("lm-2", 0.5, of=job)
    site.wait(30)
    site.delete(other)
    assert minutes_to_the_warning(site) == 11


def test_so_does_a_pod_that_is_deleted_while_the_controller_is_away(site):
    job, _ = site.start_job("lm", 0.0)
    other = site.start_pod("lm-2", 0.0, of=job)
    site.run(120)
    site.work(other, 600)
    site.wait(600)
    site.delete(other)
    site.wait(480)  # the reader forgets it
    assert minutes_to_the_warning(site) == 11


def test_time_before_an_exemption_ran_out_does_not_count(site):
    job, _ = site.start_job("lm", 0.0)
    site.wait(WAIT + 60)
    site.annotate(job, {UNTIL: rfc3339(site.now - 120)})
    site.round()
    del job["metadata"]["annotations"]
    assert minutes_to_the_warning(site) == 8


@pytest.mark.parametrize("case", ["an exempt job", "a host process", "an estimate"])
def test_time_under_a_veto_is_not_credited_later(site, case):
    job, pod = site.start_job("lm", 0.0)
    VETOES[case][1](site, job, pod)
    site.run(60)
    site.wait(WAIT)
    site.restart()
    site.sight, job["metadata"]["annotations"] = lambda seen: None, {}
    site.node.a.workloads[1:] = []
    assert minutes_to_the_warning(site) >= 11


@pytest.mark.parametrize(("gap", "minutes"), [(120, (4, 5)), (420, (11, 12))])
@pytest.mark.parametrize("is_watching", [True, False])
def test_a_brief_restart_of_the_reader_pauses_the_clock_and_a_long_one_resets_it(site, gap, minutes, is_watching):
    site.start_job("lm", 0.0)
    site.run(360)
    site.stop_reader()
    (site.run if is_watching else site.wait)(gap)
    site.start_reader()
    assert minutes_to_the_warning(site) in minutes


def test_doubted_time_does_not_count_though_the_reader_counts_it(site):
    site.start_job("lm", 0.0)
    site.run(360)
    site.sight = of_each_use(busy_basis="estimated")
    site.run(180)
    site.sight = lambda seen: None
    assert minutes_to_the_warning(site) in (4, 5)


def test_the_clock_goes_on_while_the_controller_is_away_and_is_not_written_meanwhile(site):
    site.start_job("lm", 0.0)
    site.namespaces["team-a"][AFTER] = "80m"
    site.run(120)
    before = site.state()
    site.run(120)
    assert site.state() is before
    site.wait(3600)
    site.restart()
    assert minutes_to_the_warning(site) in (16, 17)


@pytest.mark.parametrize("value", ["", "soon", "4", "0s", "-4h", "1M", "4h\n<!channel>"])
def test_an_unreadable_annotation_does_nothing_and_is_reported_once(site, value):
    site.namespaces["team-a"][AFTER] = value
    for name in ("lm", "lm2"):
        site.start_job(name, 0.0)
    site.run(120)
    site.restart()
    site.run(120)
    assert site.told() + site.told("lm2") == ["skipped"] and repr(value) in site.last_text()
    assert site.metric("unreadable_namespaces") == 1 and site.state().clock is None


def test_a_namespace_that_does_not_ask_is_not_looked_at(site):
    site.namespaces["team-a"][AFTER] = "10s"
    site.start_job("lm", 0.0, namespace="team-b")
    site.run(GRACE + 240)
    assert (site.status("lm").reclaim, site.api.lists, site.notices) == (None, 0, [])
