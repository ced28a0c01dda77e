"""Seeded hours of one card's work, second by second, as a reader and dcgm-exporter would each have them stored."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpuledger.doctor.comparison.cards import judge_cards
from gpuledger.doctor.comparison.chance import deviations_for
from gpuledger.metrics import Metric
from gpuledger.sources.promql import Series
from tests.testbed.dcgm import MIB, RESERVED_BYTES

LENGTH = 3700  # a little more than the hour that is compared
ROUND, COLLECTION = 5, 30
REST_WATTS, WORK_WATTS = 70, 500


def _on_and_off(random, mean_on, duty):
    lengths = random.exponential([mean_on, mean_on * (1 - duty) / duty], (LENGTH, 2)).ravel()
    return (np.searchsorted(lengths.cumsum(), np.arange(LENGTH) + lengths[:2].sum() * random.random()) % 2 == 0) * 1.0


def _periodic(random):
    """The period divides the exporter's, so that every snapshot sees the same part of it."""
    period = random.choice([5, 10, 15, 30])
    return ((np.arange(LENGTH) + random.integers(period)) % period < max(period * random.uniform(0.3, 0.8), 1)) * 1.0


def _one_job(random):
    start = random.uniform(100, 2500)
    return (abs(np.arange(LENGTH) - start - 450) < 450) * random.uniform(0.6, 1)


WORK = {
    "steady": lambda random: (random.uniform(0.2, 1) + random.normal(0, 0.03, LENGTH)).clip(0, 1),
    "bursts of 2 s": lambda random: _on_and_off(random, 2, random.uniform(0.2, 0.9)),
    "phases of 5 min": lambda random: _on_and_off(random, 300, random.uniform(0.3, 0.9)),
    "one job of 15 min": _one_job,
    "rare bursts": lambda random: _on_and_off(random, 1, random.uniform(0.01, 0.1)),
    "in step with the snapshots": _periodic,
}


class Truth(NamedTuple):
    busy: np.ndarray
    memory: np.ndarray
    watts: np.ndarray

    @classmethod
    def of(cls, work, random):
        busy = WORK[work](random)
        sizes = random.uniform(8, 70, 2) * 1024 * MIB
        memory = sizes[(np.arange(LENGTH) > random.uniform(0, 2 * LENGTH)) * 1]
        return cls(busy, memory, REST_WATTS + busy * WORK_WATTS * random.uniform(0.4, 1))


def _scrapes(random, own_step):
    """Their times, and the second of the latest reading at each."""
    step = random.choice([15, 30, 30, 60])
    times = np.arange(own_step + 60 + random.integers(step), LENGTH, step)
    return times + random.uniform(0, 0.02, len(times)), times - (times - random.integers(own_step)) % own_step


def _of_the_reader(truth, random, restarts):
    times, rounds = _scrapes(random, ROUND)
    born = np.zeros(len(rounds), dtype=int)
    if restarts:
        again = random.integers(300, LENGTH - 300)
        kept = (rounds < again - random.uniform(5, 200)) | (rounds > again)
        times, rounds = times[kept], rounds[kept]
        born = (rounds > again) * again
    # The reader's own error is within two points: see docs/accuracy.md.
    busy, joules = (truth.busy * random.uniform(0.98, 1.02)).cumsum(), truth.watts.cumsum()
    return times, {
        Metric.CARD_BUSY_SECONDS.series: busy[rounds] - busy[born],
        Metric.CARD_ENERGY.series: joules[rounds] - joules[born],
        Metric.CARD_CAPACITY_SECONDS.series: rounds - born,
        Metric.CARD_MEMORY_USED.series: truth.memory[rounds],
        Metric.CARD_UTILIZATION.series: (busy[rounds] - busy[rounds - ROUND]) / ROUND,
        Metric.CARD_MEAN_UTILIZATION.series: (busy[rounds] - busy[rounds - 60]) / 60,
    }


def _of_the_exporter(truth, random, profiling):
    times, read = _scrapes(random, COLLECTION)
    figures = {
        "DCGM_FI_DEV_GPU_UTIL": np.rint(truth.busy[read] * 100),
        "DCGM_FI_DEV_FB_USED": (truth.memory[read] + RESERVED_BYTES * random.integers(2)) // MIB,
        "DCGM_FI_DEV_POWER_USAGE": truth.watts[read] * random.normal(1, 0.02, len(read)),
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 3e10 + truth.watts.cumsum()[read] * 1000,
    }
    if profiling:
        busy = truth.busy.cumsum() * random.uniform(0.9, 1)
        figures["DCGM_FI_PROF_GR_ENGINE_ACTIVE"] = (busy[read] - busy[read - COLLECTION]) / COLLECTION
    return times, figures


def _times(busy=1.0, memory=1.0, watts=1.0):
    return lambda truth, other: Truth((truth.busy * busy).clip(max=1), truth.memory * memory, truth.watts * watts)


# What the reader takes for the truth, given the card's and a neighbour's.
FAULTS = {
    "none": _times(),
    "busy halved": _times(busy=0.5),
    "busy doubled": lambda truth, other: truth._replace(busy=truth.busy * 2),
    "busy stuck at 0": _times(busy=0),
    "memory halved": _times(memory=0.5),
    "energy halved": _times(watts=0.5),
    "energy in mJ": _times(watts=1000),
    "cards swapped": lambda truth, other: other,
}


def judged_hour(work, fault, seed, profiling=False, cards=8):
    """The verdict on each figure, for one of so many cards. In one hour of four the reader restarts."""
    random = np.random.default_rng(seed)
    truth, other = Truth.of(work, random), Truth.of(work, random)
    stored = defaultdict(list)
    for label, (times, figures) in (
        ("gpu_uuid", _of_the_reader(FAULTS[fault](truth, other), random, restarts=seed % 4 == 0)),
        ("UUID", _of_the_exporter(truth, random, profiling)),
    ):
        for name, values in figures.items():
            stored[name].append(Series({label: "GPU-0"}, list(zip(times.tolist(), values.tolist(), strict=True))))
    (verdicts,) = judge_cards({"GPU-0": {}}, stored, LENGTH - 3600, deviations_for(cards)).values()
    return verdicts


def outcome_of(verdicts):
    compared = [each for each in verdicts.values() if not isinstance(each, str)]
    if not all(each.agrees for each in compared):
        return "failed"
    return "agreed" if len(compared) == len(verdicts) else "not compared"
