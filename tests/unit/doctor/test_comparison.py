"""The readers against dcgm-exporter, on the stand-in's series and on seeded hours."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest

from gpuledger.doctor.comparison.cards import judge_cards
from gpuledger.doctor.comparison.chance import deviations_for, margin
from gpuledger.doctor.comparison.summary import summarise
from gpuledger.doctor.comparison.verdicts import Doubt
from gpuledger.metrics import Metric
from gpuledger.sources.promql import Series
from tests.testbed.dcgm import MIB, USED_BYTES, Exporter
from tests.testbed.dcgm_beside import Beside
from tests.testbed.dcgm_hours import FAULTS, WORK, judged_hour, outcome_of
from tests.testbed.histories import EPOCH, Hold, Life, Machine, Scraper, World

HOLDS = [
    Hold("first", (-1, 0.3), duty=0.9),
    Hold("second", (0.5, 2), duty=0.6),
    Hold("left", card=1, share=0.25, duty=0.8),
    Hold("right", card=1, share=0.25, duty=0.4),
]
WORLD = World([Machine(HOLDS, cards=3)], stored=(0, 1), interval=30)
TWICE = [Scraper((("replica", name),), phase=phase) for name, phase in (("a", 3), ("b", 21))]
BUSY, ENERGY, MEMORY = (each.series for each in (Metric.CARD_BUSY_SECONDS, Metric.CARD_ENERGY, Metric.CARD_MEMORY_USED))


def living(*lives, world=WORLD):
    return replace(world, machines=[replace(world.machines[0], lives=list(lives))])


def judged(world=WORLD, change=lambda name, labels, values: values, **dialect):
    stored = defaultdict(list)
    for source in (Beside(world, mig=dialect.get("mig", ())), Exporter(world, kube_state=False, **dialect)):
        for name, labels, times, values in source.series():
            if (values := change(name, labels, values)) is not None:
                stored[name].append(Series(labels, list(zip(times.tolist(), values.tolist(), strict=True))))
    cards = {labels["gpu_uuid"]: labels for labels, _ in stored[Metric.CARD_INFO.series]}
    return judge_cards(cards, stored, EPOCH, deviations_for(len(cards)))


def checks_of(verdicts):
    return {(check.name, check.outcome): check for check in summarise(verdicts)}


def scaling(metric, factor):
    return lambda name, labels, values: values * factor if name == metric else values


def reading_at_every_other_scrape(name, labels, values):
    return values[::2].repeat(2) if name.startswith("gpuledger") else values


AGREED = {("dcgm-busy", "ok"), ("dcgm-memory", "ok"), ("dcgm-energy", "ok")}


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"names": "4.9", "scrape": "honoured", "sharing": "vgpu"},
        {"names": "1.x", "sharing": "dra"},
        {"names": "both", "sharing": "per-pod", "profiling": True},
        {"burst": 5, "collection": 30, "world": replace(WORLD, interval=15)},
        {"scrapers": TWICE, "world": replace(WORLD, scrapers=TWICE)},
        {"driver_loads": (-500, 0.4), "lives": {"node-a": [Life((-1, 0.39)), Life((0.42, 2), "again")]}},
        {"driver_loads": (-500, 0.4)},
        {"change": reading_at_every_other_scrape},
        {"world": living(Life((-480, 0.2)), Life((0.25, 2)))},
        {"world": living(Life((-480, 0.1)), Life((0.6, 2), "other"))},
        {"world": living(Life(stuck=(0.05, 0.25), span=(-480, 0.25)), Life((0.26, 2)))},
        {"world": replace(WORLD, down=[(0.1, 0.55)])},
        {"change": lambda name, labels, values: values + 552 * (name == "DCGM_FI_DEV_FB_USED")},
        {"change": scaling("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 0), "profiling": True},
        {"change": scaling("DCGM_FI_DEV_GPU_UTIL_RATIO", 100), "names": "4.9"},
    ],
)
def test_a_sound_reader_agrees_on_every_card(case):
    verdicts = judged(**case)
    assert all(each.agrees for card in verdicts.values() for each in card.values()) and len(verdicts) == 3
    assert checks_of(verdicts).keys() == AGREED


def test_agreement_gives_the_figures_of_a_shared_card_once():
    busy, memory, energy = judged(sharing="vgpu")["node-a", "GPU-a-1"].values()
    assert (busy.theirs, memory.theirs, energy.theirs) == pytest.approx((0.3, USED_BYTES / 2, 110))
    detail = checks_of(judged())["dcgm-busy", "ok"].detail
    assert detail.startswith(
        "3 of 3 card(s) agree: on average reader 29%, dcgm-exporter 29%; furthest apart is GPU-a-0"
    )


@pytest.mark.parametrize(
    ("metric", "factor", "name", "figures"),
    [
        (BUSY, 0.5, "dcgm-busy", "GPU-a-1 on node-a: reader 15%, dcgm-exporter 30% over 59m"),
        (BUSY, 2, "dcgm-busy", "GPU-a-1 on node-a: reader 60%, dcgm-exporter 30%"),
        (BUSY, 0, "dcgm-busy", "GPU-a-1 on node-a: reader 0%, dcgm-exporter 30%"),
        (MEMORY, 0.5, "dcgm-memory", "reader 7.0 GiB, dcgm-exporter 14.0 GiB"),
        (ENERGY, 0.8, "dcgm-energy", "reader 87.2 Wh, dcgm-exporter 109.0 Wh"),
        (ENERGY, 1000, "dcgm-energy", "so one is in another unit"),
    ],
)
def test_a_wrong_figure_fails_with_its_card_and_both_values_and_the_others_do_not(metric, factor, name, figures):
    checks = checks_of(judged(change=scaling(metric, factor)))
    assert [key for key in checks if key[1] != "ok"] == [(name, "failed")]
    assert figures in checks[name, "failed"].detail and "nvidia-smi" in checks[name, "failed"].cure


def test_two_cards_that_are_swapped_are_named_as_such():
    def swap(name, labels, values):
        if "UUID" in labels:
            labels["UUID"] = {"GPU-a-1": "GPU-a-2", "GPU-a-2": "GPU-a-1"}.get(labels["UUID"], labels["UUID"])
        return values

    checks = checks_of(judged(change=swap))
    assert "as if swapped with GPU-a-2" in checks["dcgm-busy", "failed"].detail
    assert checks["dcgm-busy", "ok"].detail.startswith("1 of 3 card(s) agree: GPU-a-0")


def without(*parts):
    return lambda name, labels, values: None if any(each in name for each in parts) else values


@pytest.mark.parametrize(
    ("case", "figures", "doubt"),
    [
        ({"world": living(Life((0.92, 2)))}, "busy, memory, energy", Doubt.TOO_SHORT),
        ({"scrape": "azure"}, "busy, memory, energy", Doubt.NOT_LISTED),
        ({"fields": ["util"]}, "memory, energy", Doubt.NOT_EXPORTED),
        ({"change": without(ENERGY)}, "energy", Doubt.NOT_READ),
        ({"change": scaling("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", 0)}, "energy", Doubt.NOT_EXPORTED),
    ],
)
def test_what_could_not_be_compared_is_not_called_agreement(case, figures, doubt):
    checks = checks_of(judged(**case))
    assert checks.pop(("dcgm", "unchecked")).detail.endswith(f"GPU-a-2 on node-a: {figures}: {doubt}")
    assert checks.keys() == {each for each in AGREED if each[0].removeprefix("dcgm-") not in figures}


def test_few_snapshots_of_uneven_work_show_nothing():
    world = World([Machine([Hold("bursty")], [Life((0.8, 2))])], stored=(0, 1), interval=60)
    assert judged(world, burst=5)["node-a", "GPU-a-0"]["busy"] is Doubt.TOO_NOISY


def test_a_profiling_mean_that_is_stuck_at_0_is_no_figure():
    verdicts = judged(change=scaling("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 0), fields=["engine"])
    assert {each["busy"] for each in verdicts.values()} == {Doubt.NOT_EXPORTED}


def test_without_power_the_readers_own_rounds_show_work_in_step_with_the_snapshots():
    def busy(last_round):
        times = np.arange(0.0, 3600, 30)
        figures = {BUSY: times / 2, Metric.CARD_MEAN_UTILIZATION.series: 0.5, "DCGM_FI_DEV_GPU_UTIL": 100}
        figures[Metric.CARD_UTILIZATION.series] = last_round
        labels = {"gpu_uuid": "GPU-0", "UUID": "GPU-0"}
        stored = {
            name: [Series(labels, list(zip(times, each + 0 * times, strict=True)))] for name, each in figures.items()
        }
        return judge_cards({"GPU-0": {}}, stored, 0, 3.3)["", "GPU-0"]["busy"]

    assert busy(last_round=0) is Doubt.IN_STEP and not busy(last_round=0.5).agrees


def test_a_reading_that_is_scraped_several_times_is_one_snapshot():
    often, seldom = (judged(burst=5, collection=each)["node-a", "GPU-a-1"]["busy"].allowed for each in (30, 120))
    assert seldom > 1.6 * often


def test_time_in_which_the_reader_had_no_reading_is_left_out():
    stored = defaultdict(list)
    for name, labels, times, values in (*Beside(WORLD).series(), *Exporter(WORLD).series()):
        known = np.minimum(values, values[60]) if name == BUSY else values
        stored[name].append(Series(labels, list(zip(times, known, strict=True))))
        if name == BUSY:
            unobserved = list(zip(times, (times - times[60]).clip(min=0), strict=True))
            stored[Metric.CARD_UNOBSERVED_SECONDS.series].append(Series(labels, unobserved))
    busy = judge_cards({"GPU-a-1": {}}, stored, EPOCH, 3.3)["", "GPU-a-1"]["busy"]
    assert busy.agrees and busy.seconds == pytest.approx(1800, abs=30)


INSTANCES = World(
    [Machine([Hold("big", share=3 / 7, duty=0.9), Hold("small", share=1 / 7)])], stored=(0, 1), interval=30
)
MIG = {"mig": {"GPU-a-0": ["3g.40gb", "1g.10gb", "2g.20gb"]}}


@pytest.mark.parametrize("mig_card", [False, True])
def test_a_mig_card_is_the_sum_of_its_instances_but_has_its_energy_once(mig_card):
    busy, memory, energy = judged(INSTANCES, profiling=True, mig_card=mig_card, **MIG)["node-a", "GPU-a-0"].values()
    assert (busy.theirs, memory.theirs, energy.theirs) == pytest.approx(
        (3.2 / 7, 16384 * MIB, 20 + 300 * 3.2 / 7), 1e-4
    )


def test_what_is_listed_for_a_mig_card_as_a_whole_is_no_busy_figure():
    def as_a_whole(name, labels, values):
        if name == Metric.CARD_INFO.series:
            labels["mig"] = "true"
        return values * (name != "DCGM_FI_DEV_GPU_UTIL")

    assert judged(INSTANCES, as_a_whole)["node-a", "GPU-a-0"]["busy"] is Doubt.NOT_EXPORTED


def test_a_mig_card_fails_only_on_what_the_exporter_cannot_have_got_wrong():
    def verdict(figure, change=lambda name, labels, values: values, profiling=True):
        return judged(INSTANCES, change, profiling=profiling, **MIG)["node-a", "GPU-a-0"][figure]

    def capped(name, labels, values):
        return values / 3 if "GR_ENGINE" in name and labels["GPU_I_ID"] == "1" else values

    def lacking(name, labels, values):
        return None if "FB_USED" in name and labels["GPU_I_ID"] == "1" else values

    assert verdict("busy", capped) is Doubt.CAPPED
    assert verdict("busy", profiling=False) is verdict("memory", lacking) is Doubt.NOT_EXPORTED
    assert not verdict("busy", scaling(BUSY, 2)).agrees and not verdict("busy", scaling(BUSY, 0.5)).agrees


@pytest.mark.parametrize("work", WORK)
def test_seeded_hours_of_a_sound_reader_raise_no_alarm(work):
    """benchmarks/comparison.py runs a thousand of each."""
    outcomes = Counter(outcome_of(judged_hour(work, "none", seed, profiling=seed % 2)) for seed in range(8))
    assert outcomes == ({"agreed": 4, "not compared": 4} if "in step" in work else {"agreed": 8})


@pytest.mark.parametrize("fault", list(FAULTS)[1:])
def test_seeded_hours_of_each_fault_fail(fault):
    works = ("steady", "bursts of 2 s", "one job of 15 min", "in step with the snapshots")
    assert [outcome_of(judged_hour(work, fault, 2, profiling=True)) for work in works] == ["failed"] * 4


def test_the_margin_is_that_of_the_spread_and_is_not_0_for_snapshots_that_are_all_alike():
    assert margin(np.array([0.0, 1.0]), 400, 3, towards=0) == pytest.approx(3 * 0.5 / 20, rel=0.05)
    assert margin(np.zeros(5), 20, 3, towards=1) == pytest.approx(1 - np.exp(-4.5 / 20), rel=0.05)
    assert margin(np.zeros(5), 20, 3, towards=0) > margin(np.zeros(5), 200, 3, towards=0)
