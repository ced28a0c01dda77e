"""`doctor` with only a real Prometheus, which has each kind of installation as a cluster of its own."""

import json
import time

import pytest

from gpuledger.cli.main import main
from gpuledger.reader.export.exposition import render
from tests.testbed.api import api_of, kubeconfig, serving
from tests.testbed.dcgm import Exporter
from tests.testbed.dcgm_beside import Beside, moved
from tests.testbed.histories import EPOCH, Hold, Life, Machine, World
from tests.testbed.objects import cards
from tests.testbed.prometheus import History
from tests.testbed.simulated import Node

HOLDS = [Hold("train", duty=0.7), Hold("short", (-0.5, -0.2), card=1)]


def world(cluster, holds=HOLDS, count=2, **machine):
    return World([Machine(holds, cluster=cluster, serial=cluster, cards=count, **machine)], stored=(-1, 0), interval=60)


def stored():
    halved = [each._replace(duty=each.duty / 2) for each in HOLDS]
    on_the_last = [Hold("train", card=65, duty=0.7)]
    for source in (
        *(Beside(world("sound")), Exporter(world("sound"), names="1.x", burst=5)),
        *(Beside(world("halved", halved)), Exporter(world("halved"), names="4.9")),
        *(Beside(world("many", on_the_last, 66)), Exporter(world("many", [], 66), fields=["util"], kube_state=False)),
        Beside(world("readers")),
        Beside(world("sidecars"), {"train"}),
        Beside(world("at-rest"), {"short"}),
        *(Beside(world("gone", lives=[Life((-9, -0.5))])), Beside(world("gone"), {"train"})),
        Exporter(world("trial"), scrape="honoured"),
        Exporter(world("bare"), scrape="honoured", unnamed={"train", "short"}, kube_state=False, fields=["power"]),
    ):
        yield from source.series()


def real_reader(history, folder, now):
    """The real reader on a simulated card, beside what the exporter would make of that card's load."""
    node = Node(folder, cards(1), epoch=now - 900)
    node.tenant("train", node.a, 0.6, gib=20)
    reader, moments = node.start_reader(), []
    for _ in range(30):
        node.advance(30)
        moments.append(node.machine.wall())
        history.scrape(render(reader).replace(b"{", b'{cluster="real",'), moments[-1])
    watts = node.a.idle_watts + 0.6 * (node.a.busy_watts - node.a.idle_watts)
    figures = {"GPU_UTIL": [60] * 30, "FB_USED": [20 * 1024] * 30}
    figures["TOTAL_ENERGY_CONSUMPTION"] = [(each - now + 1e5) * watts * 1000 for each in moments]
    for name, values in figures.items():
        history.add(f"DCGM_FI_DEV_{name}", {"cluster": "real", "gpu": "0", "UUID": node.a.uuid}, moments, values)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    history, now, folder = History(), int(time.time()), tmp_path_factory.mktemp("prometheus")
    for series in moved(stored(), now - EPOCH):
        history.add(*series)
    real_reader(history, folder, now)
    with history.served(folder) as url:
        yield url


@pytest.fixture
def doctor(prometheus, monkeypatch, capsys):
    """In this process, since to start one takes longer than the checks do."""

    def ask(cluster, *flags, config="/dev/null"):
        monkeypatch.setenv("KUBECONFIG", config)
        flags = ("--prometheus", prometheus, "--cluster", cluster, "-o", "json", *flags)
        monkeypatch.setattr("sys.argv", ["gpuledger", "doctor", *flags])
        with pytest.raises(SystemExit) as ended:
            main()
        checks = json.loads(capsys.readouterr().out)["checks"]
        assert (ended.value.code or 0) == any(each["outcome"] == "failed" for each in checks)
        return [(each["name"], each["outcome"], f"{each['detail']} {each['cure']}") for each in checks]

    return ask


def outcomes(checks, of=""):
    return [(name, outcome) for name, outcome, _ in checks if name.startswith(of)]


def test_a_sound_reader_agrees_with_the_exporter_and_one_without_it_is_not_compared(doctor):
    sound, real, alone = map(doctor, ("sound", "real", "readers"))
    assert outcomes(sound, "dcgm") == [("dcgm-busy", "ok"), ("dcgm-memory", "ok"), ("dcgm-energy", "ok")]
    assert outcomes(real) == outcomes(sound) == outcomes(alone) + outcomes(sound, "dcgm")
    assert {outcome for _, outcome in outcomes(sound)} == {"ok"}


def test_a_disagreement_fails_unless_only_our_own_source_is_asked_for(doctor):
    detail = next(detail for name, outcome, detail in doctor("halved") if (name, outcome) == ("dcgm-busy", "failed"))
    assert "GPU-halved-0 on node-a: reader 35%, dcgm-exporter 70%" in detail
    assert outcomes(doctor("halved", "--source=gpuledger"), "dcgm") == []


def test_more_cards_than_one_query_takes_are_all_compared(doctor):
    failed, agreed, _ = (detail for name, _, detail in doctor("many") if name.startswith("dcgm"))
    assert failed.startswith("1 card(s) disagree: GPU-many-65") and agreed.startswith("65 of 66 card(s) agree")


def test_sidecars_alone_pass_even_while_none_runs_but_not_where_readers_have_gone(doctor):
    running, at_rest, gone = map(doctor, ("sidecars", "at-rest", "gone"))
    assert outcomes(running) == [("sidecars", "ok"), ("prometheus", "ok")]
    assert outcomes(at_rest) == [("sidecars", "unchecked"), ("prometheus", "unchecked")]
    assert "has no cluster 'typo'" in doctor("typo")[-1][2]
    assert outcomes(gone) == [("readers", "failed"), ("prometheus", "failed")]


def test_with_nothing_installed_it_says_what_works_from_the_exporter(doctor, tmp_path):
    with serving(api_of([])) as api:
        checks = doctor("trial", config=kubeconfig(tmp_path / "kubeconfig", api))
    assert outcomes(checks)[2:] == [("dcgm", "ok"), ("readers", "failed")]
    assert "series of 2 card(s)" in checks[2][2] and "report --since 7d" in checks[2][2]
    assert outcomes(doctor("trial", "--source=dcgm")) == [("dcgm", "ok")]


def test_what_the_exporter_lacks_is_a_warning(doctor):
    _, *warnings = (detail for _, _, detail in doctor("bare", "--source=dcgm"))
    lacks = ("named no pod", "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED", "kube-state-metrics")
    assert all(words in each for words, each in zip(lacks, warnings, strict=True))
