"""The dashboard's queries on the real Prometheus. One truth is stored from each source, as a cluster of its own."""

import json
import re
import time
from dataclasses import replace

import pytest

from tests.testbed.dcgm import USED_BYTES, Exporter
from tests.testbed.dcgm_beside import Beside, moved
from tests.testbed.dcgm_dashboard import FILE, QUERIES, VARIABLES, filled, posted
from tests.testbed.histories import BUSY_WATTS, EPOCH, HOST_WATTS, Hold, Machine, Scraper, World
from tests.testbed.prometheus import History, ask, victoria_metrics

NOW = int(time.time()) - 600
ODD = "a\"b'c\\d.*|(e"
WHOLE = [
    Hold("train", card=0, duty=0.8),
    Hold("train", card=1, duty=0.4),
    Hold("before", (-1, -0.4), card=2, duty=1.0),
    Hold("sleeper", (-0.35, 1), card=2, duty=0, queue=ODD, namespace="team-b"),
    Hold("new", (-0.15, 1), card=3, duty=0, namespace="team-b"),
]
SHARED = [Hold("left", share=0.5, duty=0.6), Hold("right", share=0.5, duty=0.2)]
TWICE = [Scraper((("replica", name),), phase=phase) for name, phase in (("a", 7), ("b", 19))]


def world(cluster, nodes="ab", **options):
    """Node a has four held cards and a free one. Node b has one shared card."""
    machines = {"a": Machine(WHOLE, cards=5), "b": Machine(SHARED)}
    named = [
        replace(machines[each], node=f"node-{each}", serial=f"{cluster}-{each}", cluster=cluster) for each in nodes
    ]
    return World(named, stored=(-0.42, 0), interval=60, **options)


DIALECTS = {
    "old": {},
    "new-honoured": {"names": "4.9", "scrape": "honoured", "sharing": "vgpu", "profiling": True},
    "both-no-up": {"names": "both", "scrape": "honoured", "up": False, "kube_state": False, "scrapers": TWICE},
    "oldest": {"names": "1.x", "scrape": "static", "sharing": "dra", "host": "none"},
    "per-pod": {"sharing": "per-pod", "host": "pod", "profiling": True},
}
ALL_JOBS = {each.job for each in WHOLE + SHARED}
INSTANCES = Machine([Hold("big", share=3 / 7), Hold("small", share=1 / 7, duty=0)], cluster="mig", serial="mig")
MIG = {"GPU-mig-0": ["3g.40gb", "1g.10gb", "2g.20gb"]}


def renamed(exporter, old, new):
    for name, labels, *samples in exporter.series():
        yield name.replace(old, new), {key: each.replace(old, new) for key, each in labels.items()}, *samples


def stored():
    for cluster, dialect in DIALECTS.items():
        yield from Exporter(world(cluster), **dialect).series()
    yield from Beside(world("readers", scrapers=TWICE)).series()
    yield from Beside(world("sidecars"), ALL_JOBS).series()
    yield from Beside(world("one-sidecar"), {"train"}).series()
    for source in (Beside(world("all")), Beside(world("all"), ALL_JOBS), Exporter(world("all"), host="pod")):
        yield from source.series()
    for source in (Beside(world("mixed", "b")), Beside(world("mixed"), {"train", "left"}), Exporter(world("mixed"))):
        yield from source.series()
    yield from Exporter(world("azure"), scrape="azure").series()
    yield from Exporter(world("blind"), fields=["used"]).series()
    yield from Exporter(replace(world("mig"), machines=[INSTANCES]), mig=MIG, profiling=True).series()
    yield from renamed(Exporter(world("odd-name"), scrape="honoured"), "nvidia-dcgm-exporter", "gpu-stats")
    yield from renamed(Exporter(world("percent")), "DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO")
    yield from Exporter(world("one-named"), unnamed=["right"]).series()
    yield from Beside(world("", "b")).series()
    for name, labels, *samples in Beside(world("volcano")).series():
        yield name, labels | ({"scheduler": "volcano"} if "job_name" in labels else {}), *samples


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    history = History()
    for name, labels, times, values in moved(stored(), NOW - EPOCH):
        if name.startswith("kube_") and name != "kube_node_status_capacity":
            continue
        history.add(name, labels, times, values)
    with history.served(tmp_path_factory.mktemp("prometheus")) as url:
        yield url


@pytest.fixture(scope="module")
def panel(prometheus):
    def values(title, legend=None, by=None, **chosen):
        """By each series' legend, or by the labels of `by`."""
        ((own, query),) = [
            (key[1], each) for key, each in QUERIES.items() if key[0] == title and legend in (None, key[1])
        ]
        found = posted(prometheus, filled(query, chosen), NOW)
        named = {re.sub(r"{{(\w+)}}", lambda at, of=of: of.get(at[1], ""), by or own): each for of, each in found}
        assert len(named) == len(found)
        return pytest.approx(named, rel=0.01, abs=0.001)

    return values


IDLE = "Who has held cards idle for 15 minutes or more"
HOLDERS = "{{namespace}}/{{pod}}/{{container}}"
OWN, EXPORTED = ["readers", "sidecars", "all", "mixed"], [*DIALECTS, "odd-name", "percent", "one-named"]


@pytest.mark.parametrize("cluster", OWN + EXPORTED)
def test_the_totals_are_the_same_from_every_source(panel, cluster):
    cards, caveat = 6 - (cluster == "sidecars"), "at least" if cluster in ("sidecars", "mixed") else "where known"
    assert panel("Cards seen", cluster=cluster) == {"": cards}
    assert panel("Cards' worth held", cluster=cluster) == {caveat: 5}
    assert panel("Cards' worth busy", cluster=cluster) == {caveat: 1.6}
    for legend, total in {"seen": cards, "held": 5, "busy": 1.6}.items():
        assert panel("Cards", legend, cluster=cluster) == {legend: total}
    assert panel("Cards", "use not known", cluster=cluster) == {}
    assert panel("Power", cluster=cluster) == {"cards seen": cards * HOST_WATTS + 1.6 * BUSY_WATTS}


def test_a_queue_has_its_namespace_only_where_local_queues_would_collide(panel):
    assert panel("Held, in cards", cluster="volcano") == {"research": 4, ODD: 1}
    assert panel("Held, in cards", cluster="readers", namespace="team-a") == {"research": 3}


@pytest.mark.parametrize("cluster", ["readers", "sidecars", "all"])
def test_our_own_sources_split_every_card_by_queue_and_job(panel, cluster):
    assert panel("Held, in cards", cluster=cluster) == {"team-a/research": 3, "team-b/research": 1, ODD: 1}
    assert panel("Busy, in cards", cluster=cluster) == {"team-a/research": 1.6, "team-b/research": 0, ODD: 0}
    assert panel("Held and idle, in cards", cluster=cluster) == {"team-a/research": 1.4, "team-b/research": 1, ODD: 1}
    assert panel("Held, and not split by holder", cluster=cluster) == {}
    parts = {"team-a/train": 0.6, "team-b/sleeper": 0, "team-b/new": 0, "team-a/left": 0.6, "team-a/right": 0.2}
    assert panel("Busy part of what is held, lowest 20", cluster=cluster) == parts
    assert panel(IDLE, "cards", "{{job_name}} {{user}}", cluster=cluster) == {"sleeper owner-of-sleeper": 1}
    assert panel(IDLE, "seconds", "{{pod}}", cluster=cluster).expected == {"sleeper-0": pytest.approx(1230, abs=40)}
    card = {"cluster": cluster, "gpu_uuid": f"GPU-{cluster}-b-0"}
    assert panel("Busy", HOLDERS, **card) == {"team-a/left-0/main": 0.3, "team-a/right-0/main": 0.1}
    assert panel("Memory", HOLDERS, **card) == dict.fromkeys(
        ("team-a/left-0/main", "team-a/right-0/main"), USED_BYTES / 2
    )
    assert panel("Busy", "the card", **card) == {"the card": 0.4}
    assert panel("Busy", "(unattributed)", **card) == ({} if cluster == "sidecars" else {"(unattributed)": 0})
    assert panel("Busy time attributed, worst node", cluster=cluster) == ({} if cluster == "sidecars" else {"": 1})


@pytest.mark.parametrize("cluster", EXPORTED)
def test_the_exporter_bills_nobody_for_a_free_card_and_no_sharer_for_a_shared_one(panel, cluster):
    a, b = "(namespace team-a)", "(namespace team-b)"
    assert panel("Held, in cards", cluster=cluster) == {a: 2, b: 2}
    assert panel("Busy, in cards", cluster=cluster) == {a: 1.2, b: 0}
    assert panel("Held and idle, in cards", cluster=cluster) == {a: 0.8, b: 2}
    assert panel("Held, and not split by holder", cluster=cluster) == {"": 1}
    parts = {"team-a/train-0": 0.6, "team-b/sleeper-0": 0, "team-b/new-0": 0}
    assert panel("Busy part of what is held, lowest 20", cluster=cluster) == parts
    assert panel(IDLE, "cards", "{{namespace}}/{{job_name}}", cluster=cluster) == {"team-b/sleeper-0": 1}
    job, names = (
        {"cluster": cluster, "job_name": "train-0"},
        [f"train-0/main GPU-{cluster}-a-{each}" for each in (0, 1)],
    )
    assert panel("Busy by container and card, top 64", **job) == {names[0]: 0.8, names[1]: 0.4}
    assert panel("Memory by container and card, top 64", **job) == dict.fromkeys(names, USED_BYTES)
    card = {"cluster": cluster, "gpu_uuid": f"GPU-{cluster}-b-0"}
    assert panel("Busy", HOLDERS, **card) == {} and panel("Busy", "the card", **card) == {"the card": 0.4}
    assert panel("Memory", HOLDERS, **card) == {} and panel("Memory", "the card", **card) == {"the card": USED_BYTES}


def test_each_holder_of_a_mixed_cluster_comes_from_one_source(panel):
    assert panel("Held, in cards", cluster="mixed") == {"research": 3, "(namespace team-b)": 2}
    assert panel("Busy, in cards", cluster="mixed") == {"research": 1.6, "(namespace team-b)": 0}


@pytest.mark.parametrize(
    ("cluster", "cards"),
    [
        ("all", {"gpuledger's node readers": 6}),
        ("one-sidecar", {"gpuledger's sidecars": 2}),
        ("old", {"dcgm-exporter": 6}),
        ("mixed", {"gpuledger's node readers": 1, "gpuledger's sidecars": 2, "dcgm-exporter": 3}),
    ],
)
def test_a_panel_names_the_sources_and_what_they_cannot_know(panel, cluster, cards):
    assert panel("Sources in use", by="{{source}}", cluster=cluster) == cards
    limits = " ".join(panel("Sources in use", by="{{limits}}", cluster=cluster).expected)
    assert ("snapshot" in limits, "only its own pod" in limits) == (
        "dcgm-exporter" in cards,
        "gpuledger's sidecars" in cards,
    )


def test_what_is_not_known_is_not_drawn_as_0(panel):
    assert panel("Cards' worth held", cluster="one-sidecar") == {"at least": 2}
    assert panel("Cards' worth held", cluster="azure") == {} and panel("Cards seen", cluster="azure") == {"": 6}
    assert panel("Cards' worth busy", cluster="azure") == {"where known": 1.6}
    assert panel("Cards", "use not known", cluster="blind") == {"use not known": 6}
    for title in ("Cards' worth busy", "Busy, in cards", "Held and idle, in cards", "Power"):
        assert panel(title, cluster="blind") == {}
    assert panel(IDLE, "cards", cluster="blind") == {}


def test_mig_instances_are_parts_of_one_card(panel):
    assert panel("Cards seen", cluster="mig") == {"": 1}
    assert panel("Cards' worth held", cluster="mig") == {"where known": 1 / 2 + 1 / 7}
    assert panel("Cards' worth busy", cluster="mig") == {"where known": 3 / 7 / 2}
    assert panel("Power", cluster="mig") == {"cards seen": HOST_WATTS + BUSY_WATTS * 3 / 7 / 2}
    assert panel(IDLE, "cards", "{{pod}}", cluster="mig") == {"small-0": 1 / 7}
    assert panel("Memory", "the card", gpu_uuid="GPU-mig-0") == {"the card": USED_BYTES * 4 / 7}


@pytest.mark.parametrize(
    ("chosen", "held"),
    [
        ({"cluster": "readers", "queue": ODD}, 1),
        ({"cluster": "readers", "queue": ".*"}, None),
        ({"cluster": "readers", "user": ["owner-of-train", "owner-of-left"]}, 2.5),
        ({"cluster": "sidecars", "namespace": "team-b"}, 2),
        ({"cluster": ["old", "readers"], "namespace": "team-b", "node": "node-a"}, 4),
        ({"cluster": "old", "namespace": "team.b"}, None),
        ({"cluster": "old", "queue": ODD}, None),
        ({"cluster": "old", "node": "node-b"}, None),
    ],
)
def test_a_variable_chooses_exactly_its_values(panel, chosen, held):
    found = panel("Held, in cards", **chosen).expected
    assert (sum(found.values()) if found else None) == held


def test_all_includes_series_that_have_no_cluster(panel):
    assert panel("Busy", "the card", gpu_uuid="GPU--b-0") == {"the card": 0.4}


def offered(url, name, **chosen):
    query, pattern = filled(VARIABLES[name]["query"], chosen), VARIABLES[name]["regex"].strip("/")
    if asked := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
        return set(filter(re.compile(pattern).search, ask(url, f"label/{asked[2]}/values", **{"match[]": asked[1]})))
    found = posted(url, re.fullmatch(r"query_result\((.+)\)", query)[1], NOW)
    return {re.search(pattern, f'{{{name}="{labels[name]}"}} 1 0')[1] for labels, _ in found}


def test_each_variable_offers_the_values_of_every_source(prometheus):
    assert offered(prometheus, "cluster") >= {*OWN, *EXPORTED, "mig"}
    for cluster in ("readers", "sidecars", "old", "new-honoured"):
        assert offered(prometheus, "node", cluster=cluster) == {"node-a", "node-b"}
        assert offered(prometheus, "namespace", cluster=cluster) == {"team-a", "team-b"}
        assert offered(prometheus, "gpu_uuid", cluster=cluster, node="node-b") == {f"GPU-{cluster}-b-0"}
    assert offered(prometheus, "queue", cluster="sidecars") == {"research", ODD}
    assert offered(prometheus, "user", cluster="readers", namespace="team-b") == {"owner-of-sleeper", "owner-of-new"}
    assert offered(prometheus, "job_name", cluster="mixed", namespace="team-b") == {"sleeper-0", "new-0"}


def test_victoria_metrics_gives_the_same_answers(prometheus, tmp_path):
    clusters = ("mixed", "oldest", "mig")
    series = [each for each in moved(stored(), NOW - EPOCH) if each[1].get("cluster") in clusters]
    with victoria_metrics(tmp_path, series) as url:
        for (title, legend), query in QUERIES.items():
            asked = filled(query, {"cluster": clusters, "gpu_uuid": "GPU-mig-0"})
            theirs, ours = (sorted(value for _, value in posted(each, asked, NOW)) for each in (url, prometheus))
            assert theirs == pytest.approx(ours, rel=0.02), (title, legend)


def test_it_fits_the_annotation_that_kubectl_apply_writes():
    assert len(json.dumps(FILE.read_text())) < 250_000
