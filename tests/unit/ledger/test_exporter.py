"""Entries from dcgm-exporter's series, against the truth that the stand-in was given."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.combined import read_combined
from gpuledger.ledger.request import Clusters, Detail
from tests.testbed.dcgm import CARD_BYTES, USED_BYTES, Exporter, store_of
from tests.testbed.histories import (
    BUSY_WATTS,
    EPOCH,
    H100,
    HOST_WATTS,
    Hold,
    Life,
    Machine,
    Scraper,
    World,
    hours,
    period,
    rewritten,
    spans,
)

approx = pytest.approx
SCRAPE = 120 / 3600
TRAIN, TUNE = Hold("train", (1.2, 3.7), duty=0.8), Hold("tune", (3.9, 5.5), duty=0.25, namespace="team-b")
SHARERS = [Hold(job, (1, 4), share=0.25, duty=duty) for job, duty in (("a", 1), ("b", 0.2))]


def world(*holds, cards=2, **more):
    return World([Machine(list(holds), cards=cards)], **{"stored": (-2, 8), **more})


def read(*sources, start=0, end=6, detail=Detail.NONE, **more):
    store = sources[0] if hasattr(sources[0], "matrix") else store_of(*sources)
    return read_combined(store, period(start, end), detail=detail, **more)


def near(expected, scrapes=1):
    return approx(expected, abs=scrapes * SCRAPE)


def watt_hours(entries, by):
    return dict(entries.query(f"SELECT {by}, sum(energy_joules) / 3600 FROM entries GROUP BY ALL"))


def changed(exporter, change):
    """`change` gives a series' new values, with NaN for a sample that is left out."""

    def rewrite(name, labels, times, values):
        values = change(name, labels, (times - EPOCH) / 3600, values.astype(float))
        kept = ~np.isnan(values)
        return [(name, labels, times[kept], values[kept])]

    return rewritten(exporter, rewrite)


REPLICAS = [Scraper((("replica", name),), phase=phase) for name, phase in (("0", 11), ("1", 67))]
DIALECTS = {
    "the operator's": {},
    "4.9": {"names": "4.9"},
    "both names": {"names": "both"},
    "1.x": {"names": "1.x", "host": "none"},
    "honoured": {"scrape": "honoured"},
    "honoured, with no up": {"scrape": "honoured", "up": False},
    "exported, with no up": {"up": False},
    "static": {"scrape": "static"},
    "a pod for a host": {"host": "pod"},
    "dra": {"sharing": "dra"},
    "per pod": {"sharing": "per-pod", "scrape": "honoured"},
    "replicas": {"scrapers": REPLICAS},
    "a renamed job": {"scrapers": [Scraper((("job", "old"),), (-9, 2.4)), Scraper((("job", "new"),), (2.4, 9))]},
    "only the profiling mean": {"fields": ("engine", "energy")},
    "only power": {"fields": ("util", "power")},
}


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_each_dialect_gives_the_same_hours(dialect):
    entries = read(Exporter(world(TRAIN, TUNE), **dialect))
    assert hours(entries, "job_name") == near({"train": 2.5, "tune": 1.6, "": 7.9})
    assert hours(entries, "job_name", figure="busy") == near({"train": 2.0, "tune": 0.4})
    assert hours(entries, "job_name", figure="idle") == near({"train": 0.5, "tune": 1.2})
    assert hours(entries, "node", "model", "source", "basis") == approx({("node-a", H100, "dcgm", "estimated"): 12})
    assert set(hours(entries, "kind", "namespace", "job_kind")) == {
        ("container", "team-a", "Job"),
        ("container", "team-b", "Job"),
        ("unallocated", "", ""),
    }
    energy = watt_hours(entries, "job_name")
    assert sum(energy.values()) == approx(12 * HOST_WATTS + 2.4 * BUSY_WATTS, rel=0.01)
    assert energy["train"] == approx(2.5 * HOST_WATTS + 2 * BUSY_WATTS, rel=0.02)
    assert entries.notes == []


@pytest.mark.parametrize("seed", range(6))
def test_any_week_adds_up(seed):
    rng, holds = random.Random(seed), []
    for card in range(2):
        ends = sorted(rng.uniform(-1, 30) for _ in range(12))
        for number, span in enumerate(zip(ends[::2], ends[1::2], strict=True)):
            holds.append(Hold(f"job-{card}-{number}", span, card, duty=rng.randrange(101) / 100))
    dialect, (start, end) = rng.choice(list(DIALECTS.values())), (rng.uniform(0, 3), rng.uniform(25, 29))
    entries = read(Exporter(world(*holds, stored=(-2, 31)), **dialect), start=start, end=end)
    held = Counter({each.job: max(min(each.span[1], end) - max(each.span[0], start), 0) for each in holds})
    found, busy = Counter(hours(entries, "job_name")), Counter(hours(entries, "job_name", figure="busy"))
    for each in holds:
        assert (found[each.job], busy[each.job]) == near((held[each.job], held[each.job] * each.duty))
    assert found.total() == approx(2 * (end - start), abs=1e-3)
    assert max(hours(entries, "gpu_uuid", "hour").values()) <= 1 + 1e-9
    truth = 2 * (end - start) * HOST_WATTS + sum(held[each.job] * each.duty for each in holds) * BUSY_WATTS
    assert sum(watt_hours(entries, "kind").values()) == approx(truth, rel=0.005)


def test_a_quiet_hour_is_not_read_raw():
    store, asked = Exporter(world(Hold("train"), stored=(-2, 22))).store(), []
    matrix = store.matrix
    store.matrix = lambda expression, *times: asked.append(expression) or matrix(expression, *times)
    assert hours(read(store, end=20), "job_name") == approx({"train": 20, "": 20})
    assert sum(each.endswith("s]") for each in asked) == 1  # which tells the interval


def test_with_nothing_else_the_pod_is_the_job():
    entries = read(Exporter(world(TRAIN), kube_state=False))
    assert hours(entries, "job_kind", "job_name", "team")["Pod", "train-0", None] == near(2.5)


def test_a_pod_that_is_called_like_the_exporter_is_still_a_holder():
    for more in ({"scrape": "honoured"}, {"up": False}):
        entries = read(Exporter(world(Hold("dcgm-exporter", (1, 2))), **more))
        assert hours(entries, "job_name") == near({"dcgm-exporter": 1, "": 11})


def test_the_free_series_does_not_return_with_the_energy_of_a_short_job():
    entries = read(Exporter(world(Hold("short", (1.2, 1.7), duty=1), cards=1)))
    assert watt_hours(entries, "job_name") == approx({"short": 160, "": 5.5 * HOST_WATTS}, rel=0.03)


def test_energy_goes_on_after_the_driver_is_loaded_again():
    entries = read(Exporter(world(Hold("train", duty=1), cards=1), driver_loads=(-500, 2.5)))
    assert watt_hours(entries, "kind")["container"] == approx(6 * (HOST_WATTS + BUSY_WATTS), rel=0.002)


def test_with_no_busy_field_use_is_unknown():
    entries = read(Exporter(world(TRAIN), fields=("used",)))
    assert hours(entries, "job_name", figure="unknown") == near({"train": 2.5})
    figures = "SELECT count(busy_seconds), count(idle_seconds), count(energy_joules) FROM entries WHERE pod != ''"
    assert entries.query(figures) == [(0, 0, 0)]


@pytest.mark.parametrize("blank", [2147483632.0, 9223372036854775794.0, np.nan])
def test_a_blank_is_unknown_use(blank):
    def blanked(name, labels, times, values):
        return np.where((times > 2) & (times < 2.5) & name.endswith("GPU_UTIL"), blank, values)

    entries = read(changed(Exporter(world(Hold("train"), cards=1)), blanked))
    found = {figure: hours(entries, "kind", figure=figure) for figure in ("held", "busy", "unknown")}
    assert found == {
        "held": near({"container": 6}),
        "busy": near({"container": 2.75}),
        "unknown": near({"container": 0.5}),
    }


def test_a_percentage_under_the_name_of_the_ratio():
    def percent(name, labels, times, values):
        return values * (100 if name.endswith("GPU_UTIL_RATIO") else 1)

    exporter = Exporter(world(TRAIN, Hold("slow", card=1, duty=0.01)), names="4.9")
    assert hours(read(changed(exporter, percent)), "job_name", figure="busy") == near({"train": 2, "slow": 0.06})


def test_video_work_is_not_idle():
    def decoding(name, labels, times, values):
        return values + 60 * name.endswith("DEC_UTIL")

    exporter = Exporter(world(Hold("play", duty=0.1), cards=1), fields=("util", "encoder", "decoder"))
    assert hours(read(changed(exporter, decoding)), "job_name", figure="idle") == near({"play": 2.4})


def test_size_is_read_on_request():
    entries = read(Exporter(world(TRAIN), fields=("util", "used", "free", "reserved")), detail=Detail.SIZE)
    found = entries.query("SELECT DISTINCT peak_memory_bytes, busy_p95, card_memory_bytes FROM entries WHERE pod != ''")
    assert found == [(USED_BYTES, approx(0.8), CARD_BYTES)]


@pytest.mark.parametrize(
    "dialect",
    [
        {"sharing": "vgpu", "kube_state": False},
        {"sharing": "per-pod", "kube_state": False},
        {"sharing": "dra", "kube_state": False},
        {"sharing": "one", "kube_state": False},
        {"sharing": "one", "scrapers": REPLICAS},
        {"sharing": "one", "unnamed": ("b",)},
    ],
    ids=str,
)
def test_a_shared_card_is_counted_once_and_not_split(dialect):
    entries = read(Exporter(world(*SHARERS), **dialect))
    assert hours(entries, "kind") == near({"shared": 3, "unallocated": 9})
    assert hours(entries, "kind", figure="busy") == near({"shared": 0.9})
    assert watt_hours(entries, "kind")["shared"] == approx(3 * HOST_WATTS + 0.9 * BUSY_WATTS, rel=0.02)
    sharers = entries.query("SELECT DISTINCT pod, held_seconds, busy_seconds FROM entries WHERE kind = 'container'")
    assert set(sharers) == {(f"{job}-0", None, None) for job in "ab" if job not in dialect.get("unnamed", ())}


@pytest.mark.parametrize("dialect", [{"sharing": "vgpu", "kube_state": False}, {"sharing": "one"}], ids=str)
def test_the_only_holder_of_a_replica_does_not_have_the_card(dialect):
    assert hours(read(Exporter(world(SHARERS[0]), **dialect)), "kind") == near({"shared": 3, "unallocated": 9})


def test_a_holder_that_took_turns_is_a_sharer_also_while_alone():
    holds = Hold("a", (20, 27), share=0.5), Hold("b", (21, 22), share=0.5), Hold("whole", (28, 29))
    entries = read(Exporter(world(*holds, cards=1, stored=(18, 31)), kube_state=False), start=19, end=30)
    assert hours(entries, "kind", "pod") == near(
        {("shared", ""): 7, ("container", "whole-0"): 1, ("unallocated", ""): 3}
    )


def test_holders_that_take_slow_turns_share_too():
    turns = [Hold("ab"[number % 2], (1 + number / 5, 1.2 + number / 5)) for number in range(10)]
    assert hours(read(Exporter(world(*turns, cards=1), kube_state=False)), "kind")["shared"] == near(2)


def test_a_pod_that_comes_back_once_does_not_share():
    holds = Hold("notebook", (1, 2.2)), Hold("short", (2.2, 2.4)), Hold("notebook", (2.4, 4))
    entries = read(Exporter(world(*holds, cards=1), kube_state=False))
    assert hours(entries, "pod") == near({"notebook-0": 2.8, "short-0": 0.2, "": 3})


def test_two_holders_at_the_one_scrape_of_a_handover_do_not_share():
    def lingering(name, labels, times, values):
        if labels.get("exported_pod") == "first-0":
            times, values = np.append(times, times[-1] + 120), np.append(values, values[-1])
        return [(name, labels, times, values)]

    exporter = Exporter(world(Hold("first", (1, 2.5)), Hold("second", (2.5, 4)), cards=1), kube_state=False)
    assert hours(read(rewritten(exporter, lingering)), "pod") == near({"first-0": 1.5, "second-0": 1.5, "": 3})


@pytest.mark.parametrize("mig_card", [False, True])
def test_mig_instances_are_parts_of_one_card(mig_card):
    holds = Hold("big", (1, 5), share=3 / 7, duty=0.5), Hold("small", (2, 4), share=1 / 7, duty=1)
    layout = {"GPU-a-0": ("3g.40gb", "1g.10gb", "1g.10gb")}
    entries = read(Exporter(world(*holds, cards=1), mig=layout, mig_card=mig_card, profiling=True))
    held = {("big", "3g.40gb"): 2, ("small", "1g.10gb"): 2 / 7, ("", ""): 4 - 2 / 7}
    assert hours(entries, "job_name", "mig_profile") == near(held)
    assert hours(entries, "job_name", figure="busy") == near({"big": 6 / 7, "small": 2 / 7})
    energy = {"container": None, "unallocated": approx(6 * HOST_WATTS + 8 / 7 * BUSY_WATTS, rel=0.01)}
    assert watt_hours(entries, "kind") == energy


def test_instances_never_hold_more_than_their_card():
    holds = Hold("three", share=3 / 7), Hold("four", share=4 / 7)
    exporter = Exporter(world(*holds, cards=1), mig={"GPU-a-0": ("3g.40gb", "4g.40gb")}, profiling=True)
    assert hours(read(exporter), "kind") == approx({"container": 6})


def test_a_card_at_work_with_no_holder_is_not_free():
    entries = read(
        Exporter(world(TRAIN, Hold("hidden", (1, 3), card=1)), unnamed=("hidden",), kube_state=False, fields=("util",))
    )
    assert hours(entries, "kind")["unobserved"] == near(2)
    assert hours(entries, "kind", figure="busy") == near({"container": 2, "unobserved": 1})
    assert "On node-a, dcgm-exporter names no holder" in entries.notes[0]


@pytest.mark.parametrize("sign", [{"fields": ("util",)}, {"kube_state": False}], ids=["a running pod", "its memory"])
def test_an_idle_card_is_not_free_while_something_shows_a_holder_that_is_not_named(sign):
    entries = read(Exporter(world(Hold("hidden", (-1, 7), duty=0), cards=1), unnamed=("hidden",), **sign))
    assert hours(entries, "kind") == approx({"unobserved": 6})


def test_a_scrape_that_keeps_no_holder_has_no_free_card():
    entries = read(Exporter(world(Hold("idle", duty=0)), scrape="azure", kube_state=False, fields=("util",)))
    assert hours(entries, "kind", "node", "gpu_uuid") == approx(
        {("unobserved", "node-a", f"node-a/gpu{card}"): 6 for card in range(2)}
    )


@pytest.mark.parametrize(("start", "end", "lost"), [(0, 6, 2.5), (2.5, 6, 2), (0, 3.5, 1.5)])
def test_an_outage_is_unobserved_in_any_period(start, end, lost):
    other = Machine([], node="node-b", serial="b")
    machines, lives = [Machine([Hold("train", duty=1)]), other], {"node-a": [Life((-9, 2), "1"), Life((4.5, 9), "2")]}
    entries = read(Exporter(World(machines, stored=(-2, 8)), lives=lives), start=start, end=end)
    assert hours(entries, "kind", "job_name", figure="unknown") == near({("unobserved", "train"): lost})
    assert hours(entries, "node") == approx({"node-a": end - start, "node-b": end - start})


def test_the_energy_of_an_outage_is_known():
    entries = read(Exporter(world(Hold("train", duty=1), cards=1, down=[(2, 4.5)])))
    assert watt_hours(entries, "kind")["unobserved"] == approx(2.5 * (HOST_WATTS + BUSY_WATTS), rel=0.02)


@pytest.mark.parametrize(
    ("holds", "kube_state", "start", "missing"),
    [
        ([Hold("train")], False, 0, {"node-a": (2, 6)}),
        ([Hold("train", (0, 1))], False, 0, {}),
        ([Hold("train", (0, 4.01))], True, 0, {"node-a": (2, 4)}),
        ([Hold("train")], True, 4, {"node-a": (4, 6)}),
        ([Hold("spot", (0, 2.05))], True, 0, {}),
    ],
)
def test_an_exporter_that_stops_for_good(holds, kube_state, start, missing):
    machines = [Machine(holds), Machine([], node="node-b", serial="b")]
    exporter = Exporter(World(machines, stored=(-2, 8)), lives={"node-a": [Life((-9, 2))]}, kube_state=kube_state)
    found = spans(read(exporter, start=start), "kind = 'missing'")
    assert found == {node: near(span) for node, span in missing.items()}


def test_a_card_that_is_left_out_while_free_is_not_forgotten():
    def held_only(name, labels, times, values):
        return np.where((labels.get("gpu") == "1") & ("exported_pod" not in labels), np.nan, values)

    holds = Hold("train"), Hold("first", (1, 2), card=1), Hold("second", (3, 4), card=1)
    entries = read(changed(Exporter(world(*holds), kube_state=False), held_only))
    assert hours(entries, "kind", figure="unknown") == near({"unobserved": 1, "missing": 3}, 2)


def test_a_card_that_moves_to_another_node_has_no_hours_between():
    machines = [Machine([], node="node-a"), Machine([], node="node-b"), Machine([], node="node-c", serial="c")]
    lives = {"node-a": [Life((-9, 1))], "node-b": [Life((4, 9))]}
    entries = read(Exporter(World(machines, stored=(-2, 8)), lives=lives))
    assert hours(entries, "node") == near({"node-a": 1, "node-b": 2, "node-c": 6})


def test_a_node_with_no_name_keeps_one_stand_in():
    lives = {"node-a": [Life((-9, 2), "1"), Life((2, 9), "2")]}
    exporter = Exporter(world(TRAIN), host="pod", kube_state=False, lives=lives)
    assert list(hours(read(exporter), "node").values()) == [approx(12)]


def test_one_cluster_of_several():
    east = Machine([TRAIN], cluster="east")
    store = Exporter(World([east, replace(east, holds=[TUNE], cluster="west", serial="w")], stored=(-2, 8))).store()
    assert hours(read(store), "cluster") == approx({"east": 6, "west": 6})
    assert hours(read(store, clusters=Clusters(only="west")), "job_name") == near({"tune": 1.6, "": 4.4})
    with pytest.raises(GpuledgerError, match="no cluster 'north'; it has east, west"):
        read(store, clusters=Clusters(only="north"))


def test_a_store_with_no_cluster_label_is_the_one_that_is_named():
    entries = read(Exporter(world(TRAIN)), clusters=Clusters(only="east"))
    assert (hours(entries, "cluster"), len(entries.notes)) == (approx({"east": 12}), 1)


def test_a_reservation_pod_holds_its_card_for_others():
    entries = read(Exporter(world(Hold("reservation", namespace="kai-resource-reservation"), cards=1)))
    assert hours(entries, "kind") == approx({"shared": 6})


def test_a_pod_that_ended_just_before_the_period_did_leaves_its_card_free():
    entries = read(Exporter(world(Hold("train", (1, 5.98)), cards=1, interval=30)))
    assert set(hours(entries, "kind")) == {"container", "unallocated"}


def test_a_spell_before_the_first_reading_has_energy():
    entries = read(Exporter(world(Hold("next", (0, 3)), cards=1)))
    assert entries.query("SELECT kind FROM entries WHERE energy_joules IS NULL") == []


def test_beside_each_pods_own_figure_the_cards_counts():
    holds = [each._replace(span=(1.5, 2.5)) for each in SHARERS]
    assert hours(read(Exporter(world(*holds), sharing="per-pod")), "kind", figure="busy") == approx({"shared": 0.3})


def test_an_hour_that_the_period_cuts_has_the_use_of_its_own_part():
    def slowing(name, labels, times, values):
        return values * (times < 2.5)

    entries = read(changed(Exporter(world(Hold("train", duty=1), cards=1), fields=("util",)), slowing), end=2.5)
    assert hours(entries, "kind", figure="busy") == near({"container": 2.5})


def test_a_second_job_that_drops_the_holders_and_the_cluster_changes_nothing():
    def twice(name, labels, times, values):
        yield name, labels, times, values
        if name.startswith("DCGM") and "exported_pod" not in labels and labels["gpu"] == "1":
            bare = {"job": "bare", "instance": "a", "gpu": "0", "UUID": "GPU-a-0"}
            yield name, bare, np.sort(np.append(times, times + 60)), np.repeat(values, 2)

    exporter = Exporter(World([Machine([TRAIN], cluster="east", cards=2)], stored=(-2, 8)), fields=("util",))
    assert hours(read(rewritten(exporter, twice)), "cluster", "pod") == near(
        {("east", "train-0"): 2.5, ("east", ""): 9.5}
    )


def test_a_counter_that_reads_0_once_has_not_used_all_its_energy_again():
    def glitch(name, labels, times, values):
        return np.where((abs(times - 1.5) < SCRAPE / 2) & ("ENERGY" in name), 0, values)

    entries = read(changed(Exporter(world(TRAIN, cards=1)), glitch))
    assert watt_hours(entries, "pod")["train-0"] == approx(2.5 * HOST_WATTS + 2 * BUSY_WATTS, rel=0.02)


def test_the_last_user_of_a_claim_has_its_card():
    holds = Hold("a", (1, 4), share=0.5), Hold("b", (1, 2), share=0.5)
    entries = read(Exporter(world(*holds, cards=1), sharing="dra"))
    assert hours(entries, "kind") == near({"shared": 1, "container": 2, "unallocated": 3})


def instance_of_a_card(change):
    holds = [Hold("big", share=3 / 7, duty=0.5)]
    return read(rewritten(Exporter(world(*holds, cards=1), mig={"GPU-a-0": ("3g.40gb",)}, profiling=True), change))


def test_neither_an_instances_utilization_nor_its_cards_own_series_counts():
    def more(name, labels, times, values):
        yield name, labels, times, values
        if "GR_ENGINE" in name:
            yield "DCGM_FI_DEV_GPU_UTIL", labels, times, values * 0
            yield (
                name,
                {key: each for key, each in labels.items() if not key.startswith(("GPU_I", "exp"))},
                times,
                values,
            )

    entries = instance_of_a_card(more)
    assert hours(entries, "kind") == approx({"container": 3, "unallocated": 3})
    assert hours(entries, "kind", figure="busy") == approx({"container": 6 * 0.5 * 3 / 7})


def test_an_instance_of_unknown_size_leaves_its_card_unknown():
    entries = instance_of_a_card(lambda name, labels, *samples: [(name, labels | {"GPU_I_PROFILE": ""}, *samples)])
    assert hours(entries, "kind") == approx({"unobserved": 6})
    assert entries.query("SELECT DISTINCT pod FROM entries WHERE held_seconds IS NULL") == [("big-0",)]


def test_a_card_that_was_replaced_is_not_missing():
    def swapped(name, labels, times, values):
        is_old = times < EPOCH + 3 * 3600
        yield name, labels, times[is_old], values[is_old]
        yield name, labels | {"UUID": "GPU-new"}, times[~is_old], values[~is_old]

    entries = read(rewritten(Exporter(world(cards=1), kube_state=False, up=False), swapped))
    assert hours(entries, "gpu_uuid") == near({"GPU-a-0": 3, "GPU-new": 3})
    assert spans(entries, "kind = 'missing'") == {}


def test_a_hosts_own_name_gives_way_to_its_nodes():
    def short(name, labels, *samples):
        return [(name, labels | {"Hostname": "ip-10-0-0-1"} if "Hostname" in labels else labels, *samples)]

    assert hours(read(rewritten(Exporter(world(TRAIN)), short)), "node") == approx({"node-a": 12})
