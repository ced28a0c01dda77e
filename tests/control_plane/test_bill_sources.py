"""`report` and `archive` on a real Prometheus with all three sources. The reader comes in the middle of an hour."""

import json

import pytest

from tests.testbed.dcgm import SM_PART, TENSOR_PART, Exporter
from tests.testbed.histories import Hold, Life, Machine, World
from tests.testbed.pages import table, text_of
from tests.testbed.processes import run
from tests.testbed.prometheus import History
from tests.testbed.sidecars import Sidecars

INSTALLED, HOURS, CARDS = 3.4, 6, 5
READ = Machine([Hold("train", (1, 99), duty=0.9)], [Life((INSTALLED, 1e4))])
SHARING = Machine(
    [
        *(Hold(name, share=0.25, namespace="sharers") for name in ("one", "two")),
        Hold("instance", card=1, share=3 / 7, duty=0.8, namespace="mig"),
    ],
    node="node-b",
    serial="b",
    cards=2,
)
WITH_SIDECAR = Machine([Hold("side", (2.2, 4.7), namespace="side")], node="node-c", serial="c", cards=2)
PERIOD = ("--since=2025-03-03T00:00Z", "--until=2025-03-03T06:00Z")


def world(*machines):
    return World(list(machines), stored=(0, HOURS + 0.1), interval=60)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """The exporter's host label is its pod's name, and there is no kube-state-metrics to tell the node's."""
    exporter = Exporter(
        world(READ, SHARING, WITH_SIDECAR),
        host="pod",
        sharing="vgpu",
        mig={SHARING.uuid(1): ["3g.40gb"]},
        profiling=True,
        kube_state=False,
    )
    history = History()
    for source in (exporter, world(READ), Sidecars(world(WITH_SIDECAR))):
        for series in source.series():
            history.add(*series)
    with history.served(tmp_path_factory.mktemp("prometheus")) as url:
        yield f"--prometheus={url}"


def report(*flags):
    done = run("gpuledger", "report", *PERIOD, "-o", "json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_whole(data):
    own = {"gpuledger": HOURS - INSTALLED, "sidecar": 2.5}
    hours = own | {"dcgm": CARDS * HOURS - sum(own.values())}
    assert {each["source"]: each["held_hours"] for each in data["sources"]} == pytest.approx(hours, abs=0.05)
    assert data["unattributed_shared_hours"] == pytest.approx(HOURS, abs=0.02)
    assert "held_hours" not in data["total"]["partial"]


def test_an_archive_of_one_source_and_then_of_another_has_each_card_once(prometheus, tmp_path):
    for source, beside in (("gpuledger", [prometheus]), ("dcgm", [])):
        done = run("gpuledger", "archive", f"--archive={tmp_path}", prometheus, f"--source={source}")
        assert done.returncode == 0, done.stderr
        assert_whole(report(f"--archive={tmp_path}", *beside))


def test_activity_is_of_whole_cards_and_instances_from_any_source_and_of_no_sharer(prometheus):
    data = report(prometheus, "--fit")
    assert_whole(data)
    duties = {"team-a/Pod/train-0": 0.9, "team-a/Job/train": 0.9, "mig/Pod/instance-0": 0.8, "side/Job/side": 0.5}
    found = {
        each["job"]: [each[name] for name in ("busy_mean", "tensor_active", "sm_active")] for each in data["activity"]
    }
    assert found == {
        job: pytest.approx([duty, duty * TENSOR_PART, duty * SM_PART], abs=0.01) for job, duty in duties.items()
    }


def test_the_page_has_the_activity_unless_only_our_own_series_are_wanted(prometheus):
    page, own = (
        run("gpuledger", "report", prometheus, *PERIOD, "-n", "team-a", "-o", "html", f"--source={source}").stdout
        for source in ("auto", "gpuledger")
    )
    assert [text_of(" ".join(row)) for row in table(page, "activity")[1:]] == [
        "team-a/Job/train 2.6 90.0% 36.0% 72.0%",
        "team-a/Pod/train-0 2.4 ~90.0% 36.0% 72.0%",
    ]
    assert "Idle time was at least" in own and table(own, "activity") == []


def test_no_data_names_the_source_that_has_some(prometheus):
    done = run("gpuledger", "report", prometheus, PERIOD[0], "--until=2025-03-03T02:00Z", "--source=gpuledger")
    assert done.returncode == 1 and "no gpuledger data" in done.stderr and "does have dcgm-exporter data" in done.stderr
