"""`top` from dcgm-exporter's series, alone and beside ours, on a real Prometheus. Each case is a cluster in it."""

import time

import pytest

from gpuledger.reader.export.exposition import render
from gpuledger.simulator.machine import Gpu
from tests.testbed.dcgm import CARD_BYTES, RESERVED_BYTES, USED_BYTES, Exporter
from tests.testbed.histories import EPOCH, Hold, Life, Machine, Scraper, World
from tests.testbed.objects import container, owner, pod, stored
from tests.testbed.prometheus import History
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
    "shared-profiled": (SHARERS, {"sharing": "vgpu", "profiling": True}),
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
    return pod(f"{name}-0", container(gpus=1), owned_by=owner("batch/v1", "Job", name), **options)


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
    made = machine.put(stored(InProcess().admit(training_pod("train", labels={"gpuledger.io/sidecar": "true"}))))
    sidecar = machine.start_sidecar(made)
    if opens_its_card:
        machine.run(machine.a, made, "main", 0.5)
    machine.advance(60)
    return sidecar


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Its URL, and the moment that is hour 0."""
    folder, history = tmp_path_factory.mktemp("store"), History()
    ours = {name: reader_of(folder, name) for name in BESIDE}
    ours |= {
        name: sidecar_of(folder, name, name == "sidecar") for name in ("sidecar", "sidecar-no-card", "no-exporter")
    }
    now = int(time.time())
    for name, case in CASES.items():
        for metric, labels, times, values in exporter_of(name, *case).series():
            history.add(metric, labels, times - EPOCH + now, values)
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
