"""Entries from sidecars alone, on histories worked out on paper."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from gpuledger.ledger.request import Clusters, Detail
from gpuledger.ledger.sidecars.read import read_sidecar_entries
from tests.testbed.dcgm import Exporter
from tests.testbed.drawn_histories import CASES, REPLICAS
from tests.testbed.histories import EPOCH, H100, Hold, Life, Machine, World, errors, found, hours, period, spans
from tests.testbed.sidecars import CARD_MEMORY, Sidecars, drawn_sidecars

NEIGHBOURS = World(
    [Machine([Hold("honest", (0.5, 99), share=0.5), Hold("liar", (0.5, 99), share=0.25, namespace="team-b")])],
    stored=(-2, 8),
)


def read(source, start=0, end=6, **options):
    store = source.store() if isinstance(source, Sidecars) else source
    return read_sidecar_entries(store, period(start, end), **options)


def near(expected):
    return pytest.approx(expected, abs=0.04)


def billed(entries, *by):
    rows = entries.query(
        f"SELECT {', '.join(by)}, sum(held_seconds) FROM entries WHERE kind = 'container' GROUP BY ALL"
    )
    return {row[0] if len(by) == 1 else row[:-1]: row[-1] and row[-1] / 3600 for row in rows}


def counting(store):
    asked, matrix = [], store.matrix
    store.matrix = lambda expression, *times: asked.append(expression) or matrix(expression, *times)
    return asked


@pytest.mark.parametrize("name", [name for name in CASES if name != "a second job"])
def test_what_happens_to_a_prometheus_changes_no_hours(name):
    world, expected = CASES[name]
    entries = read(Sidecars(world), 0, 48)
    assert hours(entries, "kind", "source", "job_name") == near({("container", "sidecar", "train"): expected})
    assert entries.notes == []


@pytest.mark.parametrize("seed", range(5))
def test_a_drawn_history_is_true(seed):
    sidecars, start, end = drawn_sidecars(seed)
    entries = read(sidecars, start, end)
    rows = defaultdict(Counter, {key: each for key, each in found(entries).items() if key[0] == "container"})
    assert errors(rows, sidecars.truth(start, end)) == {}
    assert entries.notes == []
    assert max(hours(entries, "cluster", "node", "gpu_uuid", "hour").values()) < 1.001


def test_the_rest_of_a_card_is_unobserved_while_a_sidecar_is_on_it_and_each_hour_of_the_node_unwatched():
    holds = [Hold("a", (1, 3), share=0.25), Hold("b", (2, 4), share=0.5), Hold("c", (5.2, 5.3), card=1)]
    entries = read(Sidecars(World([Machine(holds, cards=4)], stored=(0, 7), interval=30)))
    assert hours(entries, "kind", "pod") == near(
        {("container", "a-0"): 0.5, ("container", "b-0"): 1, ("container", "c-0"): 0.1, ("unobserved", ""): 1.5}
    )
    unwatched = [each for each in entries.rows() if each.kind == "unwatched"]
    assert [((each.hour - EPOCH) / 3600, each.node, each.held_seconds) for each in unwatched] == [
        (hour, "node-a", None) for hour in (1, 2, 3, 5)
    ]


def test_the_time_before_a_pod_opens_its_cards_is_on_those_cards():
    world = World([Machine([Hold("late", (0.5, 99), card) for card in (1, 2)], cards=4)], stored=(0, 8))
    entries = read(Sidecars(world, opens_after=2.2))
    assert hours(entries, "gpu_uuid", "model") == near({("GPU-a-1", H100): 5.5, ("GPU-a-2", H100): 5.5})
    assert hours(entries, "kind", figure="idle") == near({"container": 4.4 + 3.3})
    assert hours(read(Sidecars(world, opens_after=50)), "gpu_uuid") == near({"": 11})


def test_cards_that_are_never_opened_stay_unknown_beside_one_that_is():
    def unopened(name, labels, *points):
        return [(name, labels | {"gpu_uuid": ""} if labels.get("gpu_uuid") == "GPU-a-1" else labels, *points)]

    world = World([Machine([Hold("half", (0.5, 99), card) for card in (0, 1)])], stored=(0, 8))
    assert hours(read(Sidecars(world).store(unopened)), "gpu_uuid") == near({"GPU-a-0": 5.5, "": 5.5})


def test_a_scrape_before_the_first_round_is_no_fault():
    def starting(name, labels, times, values):
        first = 0 if "start_time" in name else 1
        return [(name, labels, times[first:], values[first:])]

    entries = read(Sidecars(World([Machine([Hold("new", (0.96, 99))])], stored=(0, 8))).store(starting))
    assert (hours(entries, "kind"), entries.notes) == (near({"container": 5.04}), [])


def test_the_time_in_which_a_sidecar_restarts_is_unobserved_and_that_between_two_pods_of_a_name_is_nobodys():
    holds = [Hold("web", (0.1, 2.2)), Hold("web", (2.5, 99))]
    entries = read(Sidecars(World([Machine(holds)], stored=(0, 8), interval=15), restarts={"web": 4.5}))
    assert billed(entries, "pod_uid") == pytest.approx({"uid-web-0.1": 2.1, "uid-web-2.5": 3.49}, abs=0.006)
    assert spans(entries, "kind = 'unobserved' AND pod = 'web-0'") == {"node-a": pytest.approx((4.5, 4.51), abs=0.006)}


@pytest.mark.parametrize("has_neighbour", [True, False])
@pytest.mark.parametrize("clock", [-4000, 200])
def test_a_short_pod_on_a_wrong_clock_stays_in_its_hour(clock, has_neighbour):
    holds = [Hold("short", (2.4, 2.5)), *[Hold("long", card=1)] * has_neighbour]
    entries = read(Sidecars(World([Machine(holds, [Life(clock=clock)])], stored=(0, 7), interval=30)))
    start, end = spans(entries, "job_name = 'short'")["node-a"]
    assert end - start == pytest.approx(0.1, abs=0.01)
    assert start == pytest.approx(2.4, abs=0.01 if has_neighbour else 0.51)


def test_shares_that_are_declared_beyond_a_card_are_scaled_only_while_they_overlap():
    entries = read(Sidecars(World([Machine([Hold("a", (1, 5)), Hold("b", (2.2, 2.7))])], stored=(0, 7), interval=30)))
    assert hours(entries, "job_name") == near({"a": 3.75, "b": 0.25})
    assert hours(entries, "job_name", figure="idle") == near({"a": 1.75})
    assert entries.notes == ["On node-a, pods declared more than a whole card, so their shares are scaled to fit."]


def test_a_store_with_no_sidecars_is_asked_twice_and_short_pods_cost_nothing_more():
    def queries(pods):
        holds = [Hold(f"job-{each}", (each / 20 + 0.001, each / 20 + 0.06), each % 4) for each in range(pods)]
        asked = counting(store := Sidecars(World([Machine(holds)], stored=(0, 7), interval=60)).store())
        assert len(billed(read(store), "job_name")) == pods
        return len(asked)

    assert (queries(0), queries(100)) == (2, queries(1))


@pytest.mark.parametrize("scrape", ["shipped", "exported", "honoured"])
def test_an_entry_has_the_pods_labels_and_the_detail_that_was_asked_for(scrape):
    store, columns = (
        Sidecars(NEIGHBOURS, scrape).store(),
        "container, model, team, peak_memory_bytes, card_memory_bytes",
    )
    query = f"SELECT DISTINCT namespace, {columns} FROM entries WHERE pod = 'honest-0'"
    assert read(store).query(query) == [("team-a", "main", H100, "vision", CARD_MEMORY / 4, CARD_MEMORY)]
    assert read(store, detail=Detail.NONE).query(query) == [("team-a", "main", H100, None, None, None)]


def test_one_cluster_is_read_and_a_store_with_no_such_label_takes_the_name():
    two = Sidecars(CASES["two clusters share a node name"][0]).store()
    assert hours(read(two, clusters=Clusters(only="west")), "cluster") == near({"west": 6})
    assert read(two, clusters=Clusters(only="north")).rows() == []
    forged = Sidecars(NEIGHBOURS).store(of_the_liar("", labels={"cluster": "other"}))
    assert hours(read(forged, clusters=Clusters(only="prod")), "cluster") == near({"prod": 5.5})


def test_a_pod_with_no_sidecar_has_entries_with_no_figures():
    holds = [Hold("seen", (0.5, 99)), Hold("short", (2.2, 2.4), 1)]
    world = World([Machine(holds, cards=2), Machine([Hold("far", (4.5, 99))], node="node-b")], REPLICAS, (-2, 8))
    kube_state = [each for each in Exporter(world, kube_state=True).series() if each[0].startswith("kube_")]
    entries = read(Sidecars(world, without=("short", "far")).store(beside=kube_state))
    assert billed(entries, "job_name") == {"seen": near(5.5), "short": None, "far": None}
    blank = f"SELECT job_name, node, (hour - {EPOCH}) // 3600 FROM entries WHERE pod != '' AND held_seconds IS NULL"
    assert sorted(entries.query(blank)) == [("far", "node-b", 4), ("far", "node-b", 5), ("short", "node-a", 2)]
    readers = World(world.machines[1:], stored=world.stored).series()
    entries = read(Sidecars(world, without=("short", "far")).store(beside=[*kube_state, *readers]))
    assert entries.query("SELECT DISTINCT node FROM entries") == [("node-a",)]


def of_the_liar(part, values=lambda hours, values: values, labels=()):
    def change(name, stored, times, old):
        if stored.get("pod") != "liar-0" or part not in name:
            return [(name, stored, times, old)]
        return [(name, stored | dict(labels), times, values((times - EPOCH) / 3600, old) + 0 * times)]

    return change


def test_a_sidecar_cannot_put_its_hours_on_another_pod_or_name_the_model_of_anothers_card():
    victim = {"exported_namespace": "team-a", "exported_pod": "honest-0"}
    assert billed(read(Sidecars(NEIGHBOURS, "exported").store(of_the_liar("", labels=victim))), "pod") == near(
        {"honest-0": 2.75, "liar-0": 1.375}
    )
    cheap = read(Sidecars(NEIGHBOURS).store(of_the_liar("sidecar_gpu_info", labels={"model": "free"})))
    assert billed(cheap, "pod", "model").keys() == {("honest-0", H100), ("liar-0", "free")}


@pytest.mark.parametrize(
    "change",
    [
        of_the_liar("held_seconds", lambda _, values: values * 5),
        of_the_liar("held_seconds", lambda _, values: values * 1e303),
        of_the_liar("busy_seconds", lambda _, values: values * 10),
        of_the_liar("idle_seconds", lambda _, values: values * 3),
        of_the_liar("energy", lambda _, values: values * 1e3),
        of_the_liar("_total", lambda *_: np.nan),
        of_the_liar("_total", lambda *_: np.inf),
        of_the_liar("_total", lambda _, values: -values),
        of_the_liar("_total", lambda hours, values: np.where(hours // 1 % 2, np.nan, values)),
        of_the_liar("held_seconds", lambda _, values: values * 400, {"gpu_uuid": ""}),
        of_the_liar("start_time", lambda *_: np.nan),
        of_the_liar("start_time", lambda *_: 1e300),
        of_the_liar("start_time", lambda *_: -1),
        of_the_liar("start_time", lambda hours, _: EPOCH + hours * 3600 - 3000 - hours * 60),
        of_the_liar("last_round", lambda *_: 1e300),
        of_the_liar("last_round", lambda *_: np.nan),
        of_the_liar("", labels={"node": "x" * 100_000}),
        lambda name, labels, *points: [
            (name, labels | {"gpu_uuid": f"GPU-{card}"} if card else labels, *points)
            for card in range(140 if labels.get("pod") == "liar-0" and "held_seconds" in name else 1)
        ],
    ],
)
def test_one_pods_nonsense_is_a_note_and_unknown_hours_of_that_pod(change):
    entries = read(Sidecars(NEIGHBOURS).store(change))
    assert billed(entries, "pod")["honest-0"] == near(2.75)
    assert (billed(entries, "pod").get("liar-0") or 0) < 0.4
    assert hours(entries, "kind", "pod", figure="unknown")["missing", "liar-0"] > 3
    assert entries.notes and all("team-b/liar-0" in each for each in entries.notes)
    assert all(np.isfinite(each) for row in entries.rows() for each in row if isinstance(each, float))


@pytest.mark.parametrize("size", [-1, 1e300])
def test_a_size_that_cannot_be_is_not_known(size):
    entries = read(Sidecars(NEIGHBOURS).store(of_the_liar("memory", lambda *_: size)))
    sizes = "SELECT DISTINCT peak_memory_bytes, card_memory_bytes FROM entries WHERE pod = 'liar-0'"
    assert entries.query(sizes) == [(None, None)]


def test_a_sidecar_that_claims_hours_in_which_only_others_were_scraped_counts_from_its_first_scrape():
    def late(name, labels, times, values):
        kept = (times > EPOCH + 4.5 * 3600) | (labels.get("pod") != "liar-0")
        return [(name, labels, times[kept], values[kept])]

    entries = read(Sidecars(NEIGHBOURS).store(late))
    assert billed(entries, "pod") == near({"honest-0": 2.75, "liar-0": 0.375})
    assert spans(entries, "kind = 'missing'") == {"node-a": near((0.5, 4.5))}
