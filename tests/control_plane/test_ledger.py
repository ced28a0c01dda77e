"""Drawn histories in the real Prometheus and the real VictoriaMetrics, against their truth and the simulated store."""

import contextlib
from itertools import chain
from types import SimpleNamespace

import pytest

from gpuledger.cluster.http import Endpoint
from gpuledger.ledger.combined import read_combined
from gpuledger.ledger.sidecars.read import read_sidecar_entries
from gpuledger.ledger.stored import read_entries
from gpuledger.sources.prometheus import Prometheus
from tests.testbed.dcgm import Exporter, store_of
from tests.testbed.drawn_histories import draw
from tests.testbed.histories import Hold, Life, Machine, Scraper, World, errors, found, hours, period
from tests.testbed.prometheus import History, victoria_metrics
from tests.testbed.sidecars import drawn_sidecars


def prometheus(folder, series):
    history = History()
    for each in series:
        history.add(*each)
    return history.served(folder)


@pytest.fixture(params=[prometheus, victoria_metrics])
def real_store(request, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda world: Prometheus(Endpoint(stack.enter_context(request.param(tmp_path, world.series()))))


@pytest.mark.parametrize("seed", [11, 13, 43, 101, 110])
def test_a_drawn_history_is_true_and_the_simulated_store_answers_as_the_real_one(real_store, seed):
    world, start, end = draw(seed)
    real, simulated = (read_entries(store, period(start, end)) for store in (real_store(world), world.store()))
    assert errors(found(real), world.truth(start, end)) == {}
    assert errors(found(real), found(simulated), part=0, seconds=1) == {}
    described = 'SELECT DISTINCT kind, basis, node, job_name, "user", role, team FROM entries ORDER BY ALL'
    assert real.query(described) == simulated.query(described)


@pytest.mark.parametrize("seed", [3, 7])
def test_a_drawn_history_of_sidecars_is_true(real_store, seed):
    sidecars, start, end = drawn_sidecars(seed)
    real, simulated = (
        read_sidecar_entries(store, period(start, end)) for store in (real_store(sidecars), sidecars.store())
    )
    assert {key for key in errors(found(real), sidecars.truth(start, end)) if key[0] == "container"} == set()
    assert errors(found(real), found(simulated), part=0, seconds=1) == {}
    assert real.notes == []


def test_the_exporters_hours_beside_a_reader_that_came_later(real_store):
    holds = [Hold("train", (1.2, 26.7), duty=0.8), Hold("tune", (3.9, 5.5), 1, duty=0.25)]
    shared = Machine([Hold(job, (2, 9), share=0.5) for job in "ab"], [], "node-b", serial="b")
    world = World([Machine(holds, [Life((25.4, 40))], cards=2), shared], stored=(-2, 30))
    exporter = Exporter(
        world, "both", host="pod", scrapers=[Scraper((("replica", at),), phase=int(at)) for at in ("0", "47")]
    )
    both = SimpleNamespace(series=lambda: chain(world.series(), exporter.series()))
    real, simulated = (read_combined(store, period(0.5, 28.5)) for store in (real_store(both), store_of(both)))
    held = {("container", "train"): 25.5, ("container", "tune"): 1.6, ("shared", ""): 7, ("unallocated", ""): 49.9}
    assert hours(real, "kind", "job_name") == pytest.approx(held, abs=0.04)
    assert hours(real, "source") == pytest.approx({"gpuledger": 6.2, "dcgm": 77.8})
    assert errors(found(real), found(simulated), part=0.001, seconds=1) == {}
