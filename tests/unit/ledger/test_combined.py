"""Several sources in one store: each moment of a card is counted once, from the best that has it."""

import random
from dataclasses import replace

import pytest

from gpuledger.ledger.combined import read_combined
from gpuledger.ledger.request import Clusters, Detail
from gpuledger.ledger.stored import read_entries
from gpuledger.sources.choice import SourceChoice
from tests.testbed.dcgm import Exporter, store_of
from tests.testbed.histories import Hold, Life, Machine, World, hours, period, spans
from tests.testbed.sidecars import Sidecars

approx = pytest.approx
TRAIN = Hold("train", (1.2, 4.7), duty=0.8)


def world(*holds, lives=None, cards=2):
    return World([Machine(list(holds), [Life()] if lives is None else lives, cards=cards)], stored=(-2, 8))


def read(*sources, start=0, end=6, **more):
    return read_combined(store_of(*sources), period(start, end), detail=Detail.NONE, **more)


def near(expected, scrapes=1):
    return approx(expected, abs=scrapes * 120 / 3600)


@pytest.mark.parametrize(
    "dialect", [{}, {"host": "pod", "kube_state": False}, {"host": "none", "kube_state": False}], ids=str
)
def test_a_period_spans_the_installation(dialect):
    both = world(TRAIN, lives=[Life((2.4, 9))])
    entries = read(both, Exporter(both, **dialect))
    assert hours(entries, "source", "node") == approx({("dcgm", "node-a"): 4.8, ("gpuledger", "node-a"): 7.2})
    assert hours(entries, "pod") == near({"train-0": 3.5, "": 8.5})
    assert hours(entries, "pod", figure="busy") == near({"train-0": 2.8})
    assert hours(entries, "hour") == approx(dict.fromkeys(range(*period(0, 6), 3600), 2))


def test_the_choice_leaves_the_other_source_out():
    both = world(TRAIN, lives=[Life((2.4, 9))])
    found = {each: hours(read(both, Exporter(both), choice=each), "source") for each in SourceChoice}
    assert (found["dcgm"], found["gpuledger"]) == (approx({"dcgm": 12}), approx({"gpuledger": 7.2}))


@pytest.mark.parametrize("end", [6, 9], ids=["inside the data", "beyond its end"])
def test_beside_a_reader_the_others_add_nothing(end):
    both = world(TRAIN, Hold("late", (5, 20), card=1), lives=[Life((-9, 2.99)), Life((3.01, 20))])
    own = read_entries(both.store(), period(0, end), detail=Detail.NONE)
    entries = read(both, Exporter(both), Sidecars(both, without=("train",)), end=end)
    assert (entries.rows(), entries.notes) == (own.rows(), [])


def test_a_node_with_no_reader_is_from_the_exporter():
    one = world(TRAIN)
    both = replace(one, machines=[*one.machines, Machine([Hold("other")], node="node-b", serial="b")])
    found = hours(read(one, Exporter(both)), "node", "source")
    assert found == approx({("node-a", "gpuledger"): 12, ("node-b", "dcgm"): 6})


@pytest.mark.parametrize("lives", [[Life((-9, 1.5)), Life((4.2, 9))], [Life((-9, 1.5))]], ids=["back", "for good"])
def test_the_exporter_fills_a_readers_outage(lives):
    both = world(TRAIN, lives=lives)
    both.machines.append(Machine([], node="node-b", serial="b"))
    entries = read(both, Exporter(both))
    assert hours(entries, "kind") == near({"container": 3.5, "unallocated": 14.5})
    assert hours(entries, "kind", figure="unknown") == {}


def test_an_outage_of_both_is_unobserved_once():
    both = world(TRAIN, lives=[Life((-9, 1.5)), Life((4.2, 9))])
    entries = read(both, Exporter(both, lives={"node-a": [Life((-9, 2.5), "1"), Life((3.5, 9), "2")]}))
    assert hours(entries, "kind") == near({"container": 2.5, "unobserved": 2, "unallocated": 7.5}, 2)
    assert spans(entries, "kind = 'unobserved'") == {"node-a": near((2.5, 3.5))}


def test_cards_with_no_uuid_are_matched_by_their_node():
    both = world(TRAIN, lives=[Life((2.4, 9))])
    entries = read(both, Exporter(both, scrape="azure"))
    assert hours(entries, "source") == approx({"dcgm": 4.8, "gpuledger": 7.2})
    elsewhere = replace(both, machines=[replace(both.machines[0], node="10.0.0.7")])
    assert "its cards count twice" in read(both, Exporter(elsewhere, scrape="azure", kube_state=False)).notes[-1]


def test_a_cluster_that_has_only_the_exporter():
    east, west = Machine([TRAIN], cluster="east"), Machine([TRAIN], cluster="west", serial="w")
    sources = World([east], stored=(-2, 8)), Exporter(World([west], stored=(-2, 8)))
    for name, source in (("east", "gpuledger"), ("west", "dcgm")):
        assert hours(read(*sources, clusters=Clusters(only=name)), "cluster", "source") == approx({(name, source): 6})


def test_sidecars_count_until_a_reader_comes():
    both = world(TRAIN, lives=[Life((2.4, 9))])
    entries = read(both, Sidecars(both))
    assert hours(entries, "source", "pod") == near(
        {("sidecar", "train-0"): 1.2, ("gpuledger", "train-0"): 2.3, ("gpuledger", ""): 4.9}
    )
    assert spans(entries, "kind = 'unwatched'") == {"node-a": near((1.2, 2.4))}


@pytest.mark.parametrize(
    ("opens_after", "sources"),
    [(0, {"sidecar": 3.5, "dcgm": 8.5}), (9, {"dcgm": 12})],
    ids=["its card is known", "it is not"],
)
def test_the_exporter_has_what_the_sidecars_lack(opens_after, sources):
    both = world(TRAIN, Hold("plain", (2, 3), card=1))
    entries = read(Sidecars(both, without=("plain",), opens_after=opens_after), Exporter(both))
    assert hours(entries, "pod") == near({"train-0": 3.5, "plain-0": 1, "": 7.5})
    assert hours(entries, "source") == near(sources)
    assert entries.query("SELECT kind, pod FROM entries WHERE held_seconds IS NULL") == []


def test_a_sharer_with_no_sidecar_stays_unknown():
    both = world(Hold("seen", (1, 4), share=0.25), Hold("plain", (1, 4), share=0.25), cards=1)
    entries = read(Sidecars(both, without=("plain",)), Exporter(both, sharing="vgpu"))
    found = hours(entries, "kind")
    assert (found["container"], found["unobserved"], sum(found.values())) == near((0.75, 2.25, 6))
    assert entries.query("SELECT DISTINCT held_seconds FROM entries WHERE pod = 'plain-0'") == [(None,)]


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_counts_each_hour_once(seed):
    rng = random.Random(seed)
    ends = sorted(rng.uniform(-1, 7) for _ in range(8))
    holds = [Hold(f"job-{at}", (ends[at], ends[at + 2]), at % 2) for at in (0, 1, 4, 5)]
    installed, stops, resumes = sorted(rng.uniform(0, 6) for _ in range(3))
    both = world(*holds, lives=[Life((installed, stops)), Life((resumes, 9))])
    sidecars = Sidecars(both, without=(rng.choice(holds).job,), opens_after=rng.choice([0, 0.3, 9]))
    entries = read(both, sidecars, Exporter(both, kube_state=seed % 2))
    assert hours(entries, "hour") == approx(dict.fromkeys(range(*period(0, 6), 3600), 2), abs=0.005)
    found, unknown = hours(entries, "pod", "kind"), sum(hours(entries, "kind", figure="unknown").values())
    for each in holds:
        truth = max(min(each.span[1], 6) - max(each.span[0], 0), 0)
        assert found.get((f"{each.job}-0", "container"), 0) == approx(truth, abs=0.07 + unknown / 2)


def test_a_sidecars_last_scrape_after_its_readers_adds_nothing():
    both = world(Hold("train"), lives=[Life((-9, 5.97))])
    assert set(hours(read(both, Sidecars(both), choice=SourceChoice.GPULEDGER), "source")) == {"gpuledger"}


def test_a_node_that_the_exporter_sees_is_watched_even_if_sidecars_have_all_its_cards():
    both = world(Hold("train"), cards=1)
    assert read(Sidecars(both), Exporter(both)).query("SELECT DISTINCT kind, source FROM entries") == [
        ("container", "sidecar")
    ]


def test_a_sidecar_that_does_not_know_its_card_adds_no_hours_to_a_shared_one():
    both = world(Hold("named", share=0.5), Hold("hidden", (-1, 9), share=0.5), cards=1)
    entries = read(Sidecars(both, without=("named",), opens_after=999), Exporter(both, unnamed=("hidden",)))
    assert hours(entries, "kind") == approx({"shared": 6})
    assert entries.query("SELECT DISTINCT held_seconds FROM entries WHERE pod = 'hidden-0'") == [(None,)]


def test_a_node_that_leaves_when_a_sidecars_pod_has_ended_is_not_missing():
    both = world(Hold("plain", (-1, 1)), Hold("train", (1, 3)), cards=1)
    both.machines.append(Machine([], node="node-b", serial="b"))
    exporter = Exporter(both, kube_state=False, lives={"node-a": [Life((-9, 0.9))]})
    assert spans(read(Sidecars(both, without=("plain",)), exporter), "kind = 'missing'") == {"node-a": near((0.9, 1))}


@pytest.mark.parametrize("labelled", [0, 1], ids=["ours", "the exporter's"])
def test_sources_of_the_same_cards_are_one_cluster_if_only_one_has_the_label(labelled):
    ours, theirs = worlds = [world(TRAIN, lives=[Life((2.4, 9))]) for _ in range(2)]
    worlds[labelled].machines[0].cluster = "east"
    assert hours(read(ours, Exporter(theirs)), "cluster") == approx({"east": 12})
