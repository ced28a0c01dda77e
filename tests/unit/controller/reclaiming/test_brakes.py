"""The cap, the full stop, and the promise that they back up."""

import logging
import random
import shlex

import pytest

from gpuledger.cluster.errors import ApiError
from gpuledger.controller.reclaiming.halt import AT_ONCE
from gpuledger.workloads.reclaim_wishes import AFTER, RESUME
from tests.testbed.reclaiming import GRACE, Killed, Site


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path, interval=120)
    site.namespaces["team-a"][AFTER] = "4m"
    return site


def start(site, *duties, prefix="job"):
    named = enumerate(duties)
    return [site.start_job(f"{prefix}{n}", duty, gpu=site.node.gpus[n % 2])[1] for n, duty in named]


def set_duty(site, pods, duty):
    for pod in pods:
        site.workloads(pod)[0].duty = duty


def test_the_cap_outlasts_a_restart_and_the_longest_idle_go_first(site):
    site.restart(per_hour=2)
    pods = {}
    for name in "cab":
        pods[name] = site.start_job(name, None)[1]
        site.wait(250)
    site.run(600)
    assert site.api.patched == ["c", "a"]
    site.delete(pods["c"], pods["a"])
    site.restart()
    site.interval = 240
    site.run(3120)
    assert site.api.patched == ["c", "a"] and site.metric("vetoes_total", reason="cap")
    site.run(480)
    assert site.api.patched == ["c", "a", "b"]


@pytest.fixture
def fallen(site):
    pods = start(site, 0.2, 0.2, 0.2, 0.2, 0.2)
    site.run(120)
    set_duty(site, pods[:4], 0.0)
    site.run(720)
    assert not site.notices and site.metric("halted") == 1
    return pods


def test_the_halt_outlasts_restarts_and_jobs_that_end(site, fallen, caplog):
    site.delete(*fallen[:2])
    site.stop_reader()
    site.wait(AT_ONCE + 60)
    site.start_reader()
    site.restart()
    site.run(720)
    assert not site.notices and site.metric("halted") == 1 and caplog.text.count("reclaiming is halted") == 1


def test_it_ends_when_half_of_them_work_again(site, fallen):
    set_duty(site, fallen[:1], 0.2)
    site.run(120)
    assert site.metric("halted") == 1
    set_duty(site, fallen[:2], 0.2)
    site.run(GRACE + 420)
    assert site.metric("halted") == 0 and sorted(site.api.patched) == ["job2", "job3"]


def test_it_ends_with_the_command_in_the_log(site, fallen, caplog):
    site.namespaces["gpuledger"][RESUME] = "2099-01-01T00:00:00Z"
    site.restart()
    with caplog.at_level(logging.WARNING):
        site.run(120)
    assert site.metric("halted") == 1
    *_, namespace, _, annotation = shlex.split(caplog.messages[-1].partition("run: ")[2])
    site.namespaces[namespace].update([annotation.split("=")])
    site.run(120)
    site.namespaces[namespace].clear()
    site.restart()
    site.run(GRACE + 420)
    assert len(site.api.patched) == 4


def test_a_fall_while_the_controller_was_away_halts_too_and_withdraws_warnings(site):
    site.start_job("lm", None)
    pods = start(site, 0.2, 0.2, 0.2)
    site.run_until_warned()
    set_duty(site, pods, 0.0)
    site.wait(600)
    site.restart()
    site.run(480)
    assert not site.api.patched and site.told() == ["warning", "cancelled"] and "halted" in site.last_text()


@pytest.mark.parametrize(
    ("duties", "falling"), [((0.2, 0.2), 2), ((0.2,) * 6, 3), ((None,) * 5, 0)], ids=["two", "half", "never worked"]
)
def test_less_is_no_halt(site, duties, falling):
    pods = start(site, *duties)
    site.run(120)
    set_duty(site, pods[:falling], 0.0)
    site.run(480)
    assert site.metric("halted") == 0 and site.metric("warnings_total") == (falling or len(pods))


def test_jobs_that_turned_idle_one_after_another_are_no_halt(site):
    for pod in start(site, 0.2, 0.2, 0.2):
        site.wait(AT_ONCE / 2 + 30)
        set_duty(site, [pod], 0.0)
    site.run(480)
    assert site.metric("halted") == 0 and site.metric("warnings_total") == 3


def test_the_last_few_of_many_are_no_halt(site):
    pods = start(site, *[0.1] * 7)
    for group in (pods[:2], pods[2:4], pods[4:]):
        site.wait(AT_ONCE + 60)
        set_duty(site, group, 0.0)
    site.run(480)
    assert site.metric("halted") == 0 and site.metric("warnings_total") == 7


def test_nor_are_a_few_that_are_left_when_the_busy_jobs_have_ended(site):
    pods = start(site, *[0.1] * 6)
    site.restart(is_on=False)
    site.run(120)
    set_duty(site, pods[:3], 0.0)
    site.wait(AT_ONCE + 120)
    site.round()
    site.delete(*pods[3:])
    site.run(240)
    assert site.metric("halted") == 0


def test_when_all_of_them_have_ended_it_lasts_until_any_work_is_seen(site, fallen):
    site.delete(*fallen)
    site.run(240)
    assert site.metric("halted") == 1
    start(site, 0.2, prefix="new")
    site.run(120)
    assert site.metric("halted") == 0


def _fault(site, chance):
    def raising(error):
        def hook():
            raise error

        return hook

    def freeze():
        scraped = site.scraped()
        site.scraped = lambda: scraped

    def restart_reader():
        site.stop_reader()
        site.start_reader()

    chance.choice(
        [
            site.restart,
            freeze,
            restart_reader,
            site.exporters.clear,
            lambda: site.wait(chance.choice((60, 400))),
            lambda: setattr(site, "receiver", "down"),
            lambda: setattr(site, "can_store", False),
            lambda: setattr(site.node.kubelet, "is_up", False),
            lambda: site.node.run(
                site.node.a, None, "", lambda now, end=site.node.machine.elapsed + 60: 0.3 * (now < end)
            ),
            lambda: site.api.hooks.update({chance.choice(("list", "patch", "patched")): raising(ApiError("away"))}),
            lambda: site.api.hooks.update({chance.choice(("stored", "patch", "patched")): raising(Killed())}),
        ]
    )()


def _mend(site):
    site.__dict__.pop("scraped", None)
    site.receiver, site.can_store, site.node.kubelet.is_up = "up", True, True
    site.exporters[:] = [site.node._reader]


def test_any_job_that_worked_in_the_window_is_kept_whatever_fails(tmp_path):
    stops = 0
    for seed in range(6):
        site, chance, worked = Site(tmp_path, grace=60), random.Random(seed), {}
        site.namespaces["team-a"][AFTER] = "3m"
        pods = {name: site.start_job(name, 0.0, gpu=gpu)[1] for name, gpu in zip("ab", site.node.gpus, strict=True)}
        for step in range(45):
            if chance.random() < 0.6:
                _mend(site)
            if chance.random() < 0.3:
                _fault(site, chance)
            for name, pod in pods.items():
                if chance.random() < 0.12:
                    site.work(pod, 20)
                    worked[name] = site.now
            before = len(site.api.patched)
            site.run(60)
            for name in site.api.patched[before:]:
                assert site.now - worked.get(name, 0) >= 180 + 60, (seed, step)
                assert site.told(name)[-2:] in (["warning", "reclaimed"], ["cancelled", "warning"], ["warning"])
                site.delete(pods.pop(name))
        _mend(site)
        site.api.hooks.clear()
        site.round()
        assert all(site.told(name).count("reclaimed") == 1 for name in site.api.patched), seed
        stops += len(site.api.patched)
    assert stops >= 4
