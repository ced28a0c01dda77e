"""`top` from dcgm-exporter's series, alone and beside ours, on a real Prometheus. Each case is a cluster in it."""

import time

import pytest

from gpuledger.reader.export.exposition import render
from gpuledger.simulator.machine import Gpu
from tests.testbed.api import kubeconfig
from tests.testbed.dcgm import CARD_BYTES, MIB, RESERVED_BYTES, SM_PART, TENSOR_PART, USED_BYTES, Exporter
from tests.testbed.dcgm_kube_state import SERVICE
from tests.testbed.histories import EPOCH, Hold, Life, Machine, Scraper, World
from tests.testbed.objects import GPU, container, node, owner, pod, sharing_labels, stored
from tests.testbed.prometheus import History
from tests.testbed.proxying import ProxyingApi, reader_pod
from tests.testbed.simulated import Node
from tests.testbed.webhook import InProcess
from tests.unit.conftest import cli, serve  # noqa: F401

# The last holder of card 0 left a minute ago, and that of card 2 two minutes ago. Card 3 has always been free.
HOLDS = [
    Hold("before", (-1, -1 / 60), duty=0.9),
    Hold("train", (-1 / 60, 1), duty=0.6),
    Hold("idle", card=1, duty=0),
    Hold("gone", (-1, -2 / 60), card=2),
]
SHARERS = [Hold("one", share=0.25, duty=0.8), Hold("two", share=0.25, duty=0.4)]
INSTANCES = [Hold("small", share=1 / 7, duty=0.7), Hold("large", share=3 / 7, duty=0.35)]
MIG = {"mig": {"GPU-{}-0": ("1g.10gb", "3g.40gb", "2g.20gb")}, "profiling": True}
REPLICAS = [Scraper((("replica", "a"),), phase=3), Scraper((("replica", "b"),), phase=19)]
DIALECTS = {
    "plain": {},
    "honoured": {"scrape": "honoured"},
    "honoured-no-up": {"scrape": "honoured", "up": False},
    "static": {"scrape": "static"},
    "new": {"names": "4.9"},
    "oldest": {"names": "1.x"},
    "both-names": {"names": "both"},
    "host-is-a-pod": {"host": "pod"},
    "no-host": {"host": "none", "scrape": "static"},
    "replicas": {"scrapers": REPLICAS},
    "two-jobs": {"scrapers": [Scraper((), phase=3), Scraper((("job", "again"), ("via", "annotation")), phase=19)]},
    "per-pod": {"sharing": "per-pod"},
    "engine-only": {"fields": ("used", "free", "engine")},
    "restarted": {"lives": {"node-a": [Life((-1, -0.03), "old"), Life((-0.03, 1), "new")]}},
}
SHARINGS = {f"shared-{each}": {"sharing": each} for each in ("one", "vgpu", "dra", "per-pod")}
SHARINGS["shared-one-alone"] = {"kube_state": False}
BESIDE = {"beside": {}, "beside-pod": {"host": "pod", "kube_state": False}, "beside-azure": {"scrape": "azure"}}
WORK = [Hold("train", duty=0.6), Hold("other", card=1, duty=0.3)]
CASES = {
    **{name: (HOLDS, options) for name, options in DIALECTS.items()},
    **{name: (SHARERS, options) for name, options in SHARINGS.items()},
    **{name: (WORK, options | {"profiling": True}) for name, options in BESIDE.items()},
    "alone": (HOLDS, {"kube_state": False}),
    "labelled": (HOLDS, {"pod_labels": True}),
    "memory-only": (HOLDS, {"fields": ("used",)}),
    "unnamed": (HOLDS, {"unnamed": ("train",)}),
    "mig": (INSTANCES, MIG),
    "mig-and-card": (INSTANCES, MIG | {"mig_card": True}),
    "mig-no-engine": (INSTANCES, MIG | {"profiling": False}),
    "shared-profiled": (SHARERS, {"profiling": True}),
    "handover": ([Hold("before", (-1, -30 / 3600)), Hold("train", (-30 / 3600, 1))], {}),
    "down": (WORK, {"scrape": "azure", "up": False, "lives": {"node-a": [Life((-1, -0.02))]}}),
    "nowhere": (WORK, {"scrape": "azure", "kube_state": False, "scrapers": [Scraper((("instance", "10.9.9.9"),))]}),
    "sidecar": (WORK, {"profiling": True}),
    "sidecar-no-card": (WORK, {}),
}


def exporter_of(name, holds, options):
    machines = [Machine(holds, cluster=name, serial=name, cards=4)]
    if name in BESIDE:
        machines.append(Machine([Hold("far", duty=0.2)], node="node-b", cluster=name, serial=f"{name}-b"))
    mig = {uuid.format(name): profiles for uuid, profiles in options.get("mig", {}).items()}
    # It goes on for a while, for the cases that are of the present.
    return Exporter(World(machines, stored=(-0.2, 0.1), interval=30), **options | {"mig": mig})


def simulated(folder, name):
    return Node(folder, [Gpu(f"GPU-{name}-{index}", index) for index in range(4)], replicas=1, name="node-a")


def training_pod(name, **options):
    made = pod(f"{name}-0", container(gpus=1), owned_by=owner("batch/v1", "Job", name), **options)
    made["metadata"]["uid"] = owner("v1", "Pod", name)["uid"]
    return made


def reader_of(folder, name):
    """It finds `train` 50% busy, where the exporter says 60%."""
    machine = simulated(folder, name)
    for gpu, job in zip(machine.gpus, ("train", "other"), strict=False):
        machine.give(made := machine.put(stored(training_pod(job))), "main", gpu.uuid)
        machine.run(gpu, made, "main", 0.5)
    reader = machine.start_reader()
    machine.advance(60)
    return reader


def sidecar_of(folder, name, opens_its_card):
    machine = simulated(folder, name)
    webhook = InProcess(node("node-a", {GPU: "4"}, **sharing_labels(1)))
    made = machine.put(stored(webhook.admit(training_pod("train", labels={"gpuledger.io/sidecar": "true"}))))
    sidecar = machine.start_sidecar(made)
    if opens_its_card:
        machine.run(machine.a, made, "main", 0.5)
    machine.advance(60)
    return sidecar


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Its URL, and the moment that is hour 0."""
    folder, history = tmp_path_factory.mktemp("store"), History()
    ours = {name: reader_of(folder, name) for name in (*BESIDE, "nowhere")}
    ours |= {
        name: sidecar_of(folder, name, name != "sidecar-no-card")
        for name in ("sidecar", "sidecar-no-card", "no-exporter")
    }
    now = int(time.time())
    for name, case in CASES.items():
        for metric, labels, times, values in exporter_of(name, *case).series():
            history.add(metric, labels, times - EPOCH + now, values)
    history.add(
        "up", {"cluster": "down", "job": SERVICE, "instance": "node-a"}, range(now - 60, now + 360, 30), [0] * 14
    )
    for name, exporter in ours.items():
        scrape = render(exporter).replace(b"{", f'{{cluster="{name}",'.encode())
        for moment in range(now - 60, now + 360, 60):
            history.scrape(scrape, moment)
    with history.served(folder) as url:
        yield url, now


@pytest.fixture
def top(cli, store):  # noqa: F811
    url, now = store

    def call(case, *arguments, form="json"):
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))
        shown = cli("top", *arguments, "--prometheus", url, "--cluster", case, "--at", moment, "-o", form)
        assert shown.status == 0, shown.err
        return shown.json() if form == "json" else shown

    return call


def figures(rows, *names, key="name"):
    return {row[key]: tuple(row[name] for name in names or ("heldGPUs", "busyGPUs")) for row in rows}


@pytest.mark.parametrize("case", DIALECTS)
def test_each_dialect_gives_the_present_holders_once(top, case):
    cards = top(case, "gpu")
    assert [(each["node"], each["podNames"], each["heldGPUs"], each["busyGPUs"]) for each in cards] == [
        ("node-a", ["team-a/train-0"], 1, 0.6),
        ("node-a", ["team-a/idle-0"], 1, 0),
        ("node-a", [], 0, 0),
        ("node-a", [], 0, 0),
    ]
    (holder,) = cards[0]["sharers"]
    assert (holder["job"], holder["busyGPUs"], holder["usedGPUMemory"]) == ("train", 0.6, USED_BYTES)
    assert cards[0]["totalGPUMemory"] == CARD_BYTES - RESERVED_BYTES and holder["busyBasis"] == "estimated"
    assert {(each["source"], each["estimated"], each["partial"]) for each in cards} == {("dcgm", True, False)}


@pytest.mark.parametrize(
    ("case", "jobs", "queue"),
    [
        ("plain", {"train": "Job", "idle": "Job"}, ""),
        ("labelled", {"train": "Job", "idle": "Job"}, "research"),
        ("alone", {"train-0": "Pod", "idle-0": "Pod"}, ""),
    ],
)
def test_the_job_is_from_kube_state_metrics_or_else_the_pod(top, case, jobs, queue):
    assert figures(top(case, "job"), "kind", "partial") == {name: (kind, False) for name, kind in jobs.items()}
    names = ("heldGPUs", "busyGPUs", "estimated", "partial", "source", "allocatedGPUs")
    assert figures(top(case, "queue"), *names, key="queue") == {queue: (2, 0.6, True, False, "dcgm", None)}


def test_a_table_marks_the_estimate_and_names_its_source(top):
    shown = top("plain", "job", form="table").out
    assert "held: 2.00, busy: ~0.60\n~ estimated\nSource: dcgm-exporter.\n" in shown and "snapshot" in shown
    assert "~60.0% busy" in top("plain", "gpu", form="table").out
    assert "IDLE" in top("plain", "job", "idle", form="table").out
    assert "Source: dcgm-exporter." in top("plain", "node", form="csv").err


@pytest.mark.parametrize("case", SHARINGS)
def test_a_shared_cards_figure_is_shown_once_and_never_split(top, case):
    card = top(case, "gpu")[0]
    assert (card["busyGPUs"], card["unattributedGPUs"], card["usedGPUMemory"]) == (0.3, 0.3, USED_BYTES / 2)
    assert (card["heldGPUs"], card["partial"], len(card["sharers"])) == (None, True, 1 if "-one" in case else 2)
    rows = top(case, "job")
    assert len(rows) == (1 if case.endswith("alone") else 2)
    assert set(figures(rows, "heldGPUs", "busyGPUs", "usedGPUMemory", "partial").values()) == {(None, None, None, True)}


def test_a_node_with_a_shared_card_is_not_free(top):
    (row,) = top("shared-vgpu", "node")["gpuShareNodes"]
    assert (row["cards"], row["heldGPUs"], row["busyGPUs"], row["partial"]) == (4, None, 0.3, True)


def test_a_missing_field_is_unknown(top):
    names = ("heldGPUs", "busyGPUs", "usedGPUMemory", "partial")
    assert figures(top("memory-only", "job"), *names)["idle"] == (1, None, USED_BYTES, True)
    assert "IDLE" not in top("memory-only", "job", "idle", form="table").out
    card = top("memory-only", "gpu")[0]
    assert [card[name] for name in ("busyGPUs", "unattributedGPUs", "totalGPUMemory", "powerWatts")] == [None] * 4


def test_a_card_at_work_with_no_holder_is_not_free_and_its_pod_is_unknown(top):
    card = top("unnamed", "gpu")[0]
    assert (card["heldGPUs"], card["unattributedGPUs"], card["partial"]) == (None, 0.6, True)
    assert figures(top("unnamed", "job"), "heldGPUs", "partial") == {"train": (None, True), "idle": (1, False)}
    assert figures(top("unnamed", "queue"), "heldGPUs", "partial", key="queue") == {"": (1, True)}


@pytest.mark.parametrize("case", ["mig", "mig-and-card"])
def test_an_instance_counts_for_its_part_of_the_card(top, case):
    assert figures(top(case, "job")) == {"small": (0.1429, 0.1), "large": (0.5, 0.15)}
    card = top(case, "gpu")[0]
    assert (card["heldGPUs"], card["busyGPUs"], card["powerWatts"], card["partial"]) == (0.6429, 0.25, 95, False)
    assert card["usedGPUMemory"] == pytest.approx(USED_BYTES * 4 / 7, abs=MIB)


def test_an_instance_with_no_profiling_has_no_busy_figure(top):
    assert figures(top("mig-no-engine", "job"), "heldGPUs", "busyGPUs", "partial")["large"] == (0.5, None, True)


@pytest.mark.parametrize("case", BESIDE)
def test_a_card_is_ours_or_the_exporters_and_never_both(top, case):
    cards = top(case, "gpu")
    assert sorted((each["source"], each["busyGPUs"]) for each in cards) == [
        ("dcgm", 0.2),
        *(("gpuledger", busy) for busy in (0, 0, 0.5, 0.5)),
    ]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("auto", {"train": (0.5, "gpuledger"), "other": (0.5, "gpuledger"), "far": (0.2, "dcgm")}),
        ("gpuledger", {"train": (0.5, "gpuledger"), "other": (0.5, "gpuledger")}),
        ("dcgm", {"train": (0.6, "dcgm"), "other": (0.3, "dcgm"), "far": (0.2, "dcgm")}),
    ],
)
def test_the_source_is_as_chosen(top, source, expected):
    assert figures(top("beside", "job", "--source", source), "busyGPUs", "source") == expected


@pytest.mark.parametrize(("case", "train"), [("sidecar", (0.5, "sidecar")), ("sidecar-no-card", (0.6, "dcgm"))])
def test_the_exporter_gives_the_pods_that_have_no_sidecar(top, case, train):
    assert figures(top(case, "job"), "heldGPUs", "partial", "busyGPUs", "source") == {
        "train": (1, False, *train),
        "other": (1, False, 0.3, "dcgm"),
    }
    (row,) = top(case, "node")["gpuExclusiveNodes"]
    assert (row["cards"], row["heldGPUs"], row["partial"]) == (4, 2, False)


def test_with_sidecars_alone_a_pod_without_one_is_listed_as_unknown(top):
    rows = top("sidecar", "job", "--source=gpuledger")
    assert figures(rows, "heldGPUs", "partial", "source") == {
        "train": (1, True, "sidecar"),
        "other": (None, True, "sidecar"),
    }
    assert "no sidecar" in top("sidecar", "job", "other", "--source=gpuledger", form="table").out
    shown = top("no-exporter", "queue", form="table")
    assert shown.rows[1][5:7] == ["1.00+", "0.50+"] and "Source: gpuledger's sidecars." in shown.out


@pytest.mark.parametrize(
    ("case", "job", "busy"),
    [("beside", "train", 0.6), ("beside-azure", "train", 0.6), ("sidecar", "train", 0.6), ("mig", "large", 0.35)],
)
def test_a_job_shows_the_activity_of_devices_that_are_its_own(top, case, job, busy):
    (found,) = top(case, "job", job)[0]["instances"][0]["containers"]
    assert (found["tensorActive"], found["smActive"]) == pytest.approx((busy * TENSOR_PART, busy * SM_PART))


def test_activity_is_in_the_table_and_never_a_sharers(top):
    shown = top("beside", "job", "train", form="table").out
    assert "TENSOR" in shown and "24.0%  48.0%" in shown
    assert not any("TENSOR" in top("shared-profiled", "job", name, form="table").out for name in ("one", "two"))
    assert "TENSOR" not in top("beside", "job", "train", "--source=gpuledger", form="table").out


def test_a_pod_that_has_just_ended_is_not_taken_for_one_that_is_not_named(top):
    assert figures(top("handover", "job")) == {"train": (1, 0.5)}


def test_an_exporter_that_is_down_has_no_present(cli, store):  # noqa: F811
    shown = cli("top", "gpu", "--prometheus", store[0], "--cluster=down", f"--at={store[1]}")
    assert shown.status == 1 and "has no gpuledger or dcgm-exporter metrics" in shown.err


def test_cards_with_no_uuid_and_no_node_are_left_out_beside_ours(top):
    shown = top("nowhere", "gpu", form="csv")
    assert ",dcgm" not in shown.out and "cards at 10.9.9.9 are left out" in shown.err


def test_nodes_of_one_name_in_several_clusters_are_refused(cli, store):  # noqa: F811
    shown = cli("top", "gpu", "--prometheus", store[0], "--source=dcgm")
    assert shown.status == 1 and "several clusters with the node" in shown.err


@pytest.fixture
def live(cli, serve, store, tmp_path):  # noqa: F811
    """A cluster whose pods are in queue `live`. The first of its two Prometheus has nothing."""
    empty = serve(lambda request: (200, {"status": "success", "data": {"result": []}}))

    def cluster(case, jobs, nodes, readers=None, **options):
        queue = {"gpuledger.io/queue": "live"}
        objects = [stored(training_pod(name, nodeName=place, annotations=queue)) for name, place in jobs.items()]
        objects += [node(name, {GPU: str(count)}) for name, count in nodes.items()]
        objects += map(reader_pod, readers or ())
        pods = {f"reader-{name}": each for name, each in (readers or {}).items()}
        api = ProxyingApi(objects, pods, {"empty": empty, "prometheus": store[0]}, **options)
        config = kubeconfig(tmp_path / "kubeconfig", serve(api))
        return api, lambda *arguments: cli("top", *arguments, "--kubeconfig", config, "--cluster", case, "-o", "json")

    return cluster


@pytest.mark.parametrize("only_namespace", [None, "team-a"])
def test_with_nothing_installed_the_exporter_is_found_and_the_cluster_names_the_jobs(live, only_namespace):
    _, top = live("alone", {"train": "node-a", "idle": "node-a"}, {"node-a": 4}, only_namespace=only_namespace)
    shown = top("job")
    assert figures(shown.json(), "queue", "heldGPUs", "busyGPUs", "partial") == {
        "train": ("live", 1, 0.6, False),
        "idle": ("live", 1, 0, False),
    }
    assert "reader" not in shown.err and top("gpu").json()[0]["sharers"][0]["job"] == "train"


def test_the_clusters_capacity_shows_that_a_card_with_one_named_holder_is_shared(live):
    _, top = live("alone", {"train": "node-a", "idle": "node-a"}, {"node-a": 16})
    assert figures(top("job").json())["train"] == (None, None)


def test_readers_are_scraped_and_the_exporter_is_looked_for_only_where_they_lack(live, tmp_path):
    readers, jobs = {"node-a": reader_of(tmp_path, "beside-pod")}, {"train": "node-a", "other": "node-a"}
    api, top = live("beside-pod", jobs, {"node-a": 4}, readers)
    for view in ("job", "node", "gpu", "queue"):
        assert top(view).status == 0
    assert not any("services?" in path and "yunikorn" not in path for path in api.asked)
    assert top("job", "train").json()[0]["instances"][0]["containers"][0]["tensorActive"] == 0.24
    _, top = live("beside-pod", jobs | {"far": "node-b"}, {"node-a": 4, "node-b": 1}, readers)
    assert figures(top("job").json(), "busyGPUs", "source")["far"] == (0.2, "dcgm")
    assert [each["node"] for each in top("gpu").json()] == ["node-a"] * 4 + ["node-b"]
