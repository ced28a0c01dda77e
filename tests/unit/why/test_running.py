"""`why` for a job that runs."""

import pytest

from gpuledger.cluster.inventory import Inventory
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.obstacles import Obstacles
from gpuledger.views.jobs import job_rows
from gpuledger.why.answer import answer
from tests.testbed.floor import Floor, of_job, placed
from tests.testbed.objects import A, B, stored
from tests.testbed.snapshots import GIB, NOW, card, holder, snapshot, trespasser


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    floor = Floor(tmp_path_factory.mktemp("floor"), 8, replicas=2)
    for rank, duty in enumerate((0.91, 0.31, 0.91, 0.91)):
        floor.start("ranks", [(rank, duty)], rank)
    floor.start("squeezed", [(4, 0.2)])
    floor.start("hog", [(4, 0.75)], namespace="team-b")
    floor.start("twice", [(5, 0.5), (5, None)], gib=47)
    floor.start("half", [(6, 0.9), (7, None)])
    floor.start("fine", [(7, 0.8)])
    return floor.after(120)


@pytest.fixture
def why(cli, connect, floor):
    connect(floor.objects, floor.reader)
    return lambda *arguments: cli("why", *arguments)


def causes(shown):
    return {each["cause"]: each for each in shown.json()["reasons"]}


def test_each_cause_is_found_on_a_simulated_node_and_no_other(why):
    found = {name: causes(why(name, "-o", "json")) for name in ("ranks", "squeezed", "twice", "half", "fine")}
    assert {name: list(each) for name, each in found.items()} == {
        "ranks": ["uneven"],
        "squeezed": ["neighbour"],
        "twice": ["same-card", "memory"],
        "half": ["never-opened"],
        "fine": [],
    }
    assert found["ranks"]["uneven"]["says"] == "ranks-1 on GPU 1 is at 31%, beside 3 others at 91%."
    assert "of GPU 4 of gpu-node, where team-b/hog-0/main takes 7" in found["squeezed"]["neighbour"]["says"]
    assert found["half"]["never-opened"]["says"].startswith("It has not opened 1 of its 2 GPUs for at least ")


def test_with_nothing_wrong_it_says_so_and_what_it_did_not_see(why):
    assert why("fine").out.splitlines() == [
        "team-a/fine is running. It holds 0.50 cards' worth, and keeps 0.80 busy. Nothing is wrong on its cards.",
        "",
        "Not seen:",
        "- CPU, disks and network, and how well its kernels use the card",
    ]
    assert why("ranks", "-i", "ranks-0", "-o", "json").json()["outcome"] == "nothing-wrong"
    assert list(causes(why("ranks-1", "-i", "ranks-1", "-o", "json"))) == ["uneven"]
    mistyped = why("rank")
    assert (mistyped.status, mistyped.err) == (1, "error: no job 'rank' in namespace team-a; did you mean ranks?\n")


def test_a_pod_without_figures_is_never_nothing_wrong(cli, connect, floor):
    state = {"waiting": {"reason": "CrashLoopBackOff"}}
    crashing = stored(of_job("crashes", nodeName="blind"), containerStatuses=[{"state": state}])
    connect([*floor.objects, placed("fine", "blind", number=1), crashing], floor.reader)
    found = cli("why", "fine", "-o", "json").json()
    assert found["outcome"] == "unknown" and found["unseen"][0].startswith("the use of fine-1")
    assert "holds at least 0.50" in found["summary"]
    assert list(causes(cli("why", "crashes", "-o", "json"))) == ["not-running"]


def mine(pod="me", gpu=A, **given):
    return holder(pod, gpu, **{"job_name": "me", "memory": GIB, "processes": 1, "held_basis": "kubelet"} | given)


def whole(pod="me", gpu=A, **given):
    return mine(pod, gpu, sharing="exclusive", held=1.0, **given)


SIDECAR = {"source": SourceKind.SIDECAR}
CASES = {
    "a sidecar sees others, and not who": (
        [mine(busy=0.2, **SIDECAR), card(unattributed=0.7, **SIDECAR)],
        {"neighbour": "where others take 70%"},
    ),
    "work of the host": ([whole(busy=0.4), card(host_busy=0.5)], {"neighbour": "in no container takes 50%"}),
    "a light neighbour": ([mine(busy=0.6), holder("other", busy=0.2)], {}),
    "another MIG instance": ([mine(busy=0.1, mig_profile="1g.10gb"), holder("other", busy=0.5)], {}),
    "a full MIG instance": (
        [whole(busy=0.5, mig_profile="1g.10gb", memory=9.9 * GIB, memory_held=10 * GIB)],
        {"memory": "MIG instance of me is nearly full: 9.9 of 10.0"},
    ),
    "a neighbour's memory": ([mine(busy=0.5), card(memory=47 * GIB)], {"memory": "of which this job has 1.0"}),
    "a parameter server is no rank": ([whole("w", busy=0.9), whole("p", B, busy=0.1, role="ps")], {}),
    "ranks that are nearly even": ([whole("a", busy=0.9), whole("b", B, busy=0.6)], {}),
    "two ranks": ([whole("a", busy=0.9), whole("b", B, busy=0.3)], {"uneven": "b is at 30%, beside 1 other at 90%"}),
    "idle": ([whole(busy=0, idle_for=4000)], {"idle": "no work on its GPU for at least 1h"}),
    "closed again": ([whole(busy=0, processes=0, last_used=NOW - 90, idle_for=90)], {"idle": "1m"}),
    "its partner works": ([mine("a", busy=0, allocator="dra"), mine("b", busy=0.9, allocator="dra")], {}),
    "video": ([whole(busy=0, encoder=0.8)], {}),
    "underfed": ([whole(busy=0.1)], {"underfed": "only 10% of what it holds"}),
    "hangs": ([whole(busy=1.0), card(power=80, power_limit=350)], {"stalled": "it may hang"}),
    "works hard": ([whole(busy=1.0), card(power=300, power_limit=350)], {}),
    "wrong card": (
        [whole(busy=0, processes=0), trespasser("me", B, busy=0.9, memory=GIB, held_basis="kubelet")],
        {"wrong-card": "not given", "never-opened": "its GPU"},
    ),
}


def answer_for(things):
    seen = snapshot(*things)
    (job,) = (row for row in job_rows(Inventory(), seen.uses) if row.name == "me")
    return answer(job, seen, Obstacles())


@pytest.mark.parametrize(("things", "expected"), CASES.values(), ids=CASES)
def test_reasons(things, expected):
    found = answer_for(things)
    assert [each.cause for each in found.reasons] == list(expected)
    assert all(expected[each.cause] in each.says and each.next_step for each in found.reasons)
    assert found.outcome == ("explained" if expected else "nothing-wrong")


def test_a_busy_time_that_is_not_known_is_not_idle():
    found = answer_for([mine(busy_basis="unsupported", source=SourceKind.DCGM), card(busy=0.9)])
    assert (found.outcome, found.reasons) == ("unknown", [])
    assert found.unseen[0] == "the busy time of me: dcgm-exporter cannot split a shared card"


def test_work_that_a_node_reader_cannot_name_may_be_the_jobs_own_or_a_neighbours():
    found = answer_for([mine(busy=0.2), card(unattributed=0.7)])
    assert (found.outcome, found.reasons, found.unseen[0]) == ("unknown", [], "whose work takes 70% of a card of n")


def test_the_same_trouble_on_many_cards_is_said_once():
    (reason,) = answer_for([mine(f"p{n}", f"GPU-{n}", busy=0.5, devices=2) for n in range(40)]).reasons
    assert reason.says.endswith("There are 39 more such.") and len(reason.evidence["others"]) == 39


def test_a_job_that_has_half_started_has_the_reasons_of_both_halves(cli, connect, tmp_path):
    floor = Floor(tmp_path)
    floor.start("gang", [(0, 0)])
    floor.start("gang", [(1, None)], 1)["status"]["phase"] = "Pending"
    connect(floor.objects, floor.after(20).reader)
    shown = cli("why", "gang", "-o", "json")
    assert list(causes(shown)) == ["not-starting", "idle"]
    assert shown.json()["summary"] == "team-a/gang has 1 pod running, and 1 waiting for 5m."
