"""The warning for a job whose earlier runs used little."""

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.controller.usage import JobPhase
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.nodes import gpu_node
from tests.testbed import objects
from tests.testbed.controller import Rig
from tests.testbed.objects import GPU, container, job, ours, owner, pod, review
from tests.testbed.receipts import finished_run as run
from tests.testbed.webhook import Cluster, patch_of
from webhook.advice import Adviser
from webhook.app import create_app
from webhook.earlier_runs import RunIndex, earlier_run
from webhook.metrics import Metrics
from webhook.mutation import Settings
from webhook.remedy import offered_replicas

SHARED = f"{GPU}.shared"
WHOLE = objects.node("whole", {GPU: "8"}, **objects.sharing_labels(1))
FIVE = [run("lm", number) for number in range(5)]
ADVICE = "its last 5 runs were 9% busy with 7 GiB at most; a replica would do"


def sliced(replicas, resource=SHARED, gib=48):
    labels = objects.sharing_labels(replicas) | {f"{GPU}.memory": str(gib * 1024)}
    return objects.node(f"sliced-{replicas}", {resource: "8"}, **labels)


class Advised(Cluster):
    def __init__(self, usages, nodes=None, conventions=None):
        super().__init__([WHOLE, sliced(4)] if nodes is None else nodes)
        self.runs, self.metrics, conventions = RunIndex(), Metrics(), conventions or Conventions()
        for usage in usages:
            self.runs.replace(None, earlier_run(usage))
        adviser = Adviser(self, conventions, self.metrics)
        self._app = create_app(lambda deadline: self, Settings(conventions), self.metrics, adviser).test_client()

    def replicas(self):
        return offered_replicas(gpu_node(each, Conventions()) for each in self._of("Node"))

    def on(self, obj, operation="CREATE"):
        response = self._app.post("/mutate", json=review(obj, "ana", operation)).json["response"]
        self.admitted = jsonpatch.apply_patch(obj, patch_of(response))
        return "\n".join(each.removeprefix("gpuledger: ") for each in response.get("warnings", []))


def generated(obj, prefix):
    return obj | {"metadata": {"generateName": prefix}}


def owned(obj, by, **annotations):
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [by], "annotations": annotations}}


def test_the_controllers_own_receipts_give_advice_and_video_work_silences_it(tmp_path):
    rig = Rig(tmp_path, replicas=1, interval=120)
    started = [rig.start_job("lm", 0.09, 7), rig.start_job("transcode", None, gpu=rig.node.b)]
    rig.node.run(rig.node.b, started[1][1], "main", 0.01).encoder = 0.8
    rig.run(360)
    assert Advised(rig.stored_usages()).on(job("lm")) == ""
    for made, its_pod in started:
        rig.finish(its_pod, made)
    rig.run(120)
    advised = Advised(rig.stored_usages())
    assert advised.on(job("lm")) == "its last run was 9% busy with 7 GiB at most; a replica would do"
    assert advised.on(job("transcode")) == ""


def test_it_is_given_once_and_to_the_submitter():
    advised = Advised([*FIVE, *(run("lm", number, kind="Pod") for number in range(5))])
    assert advised.on(job("lm")) == ADVICE and ours(advised.admitted) == {"user": "ana"}
    assert advised.on(job("lm"), "UPDATE") == ""
    assert advised.on(pod("lm-0", owned_by=owner("batch/v1", "Job", "lm"))) == ""
    assert advised.on(owned(job("lm"), owner("argoproj.io/v1alpha1", "Workflow", "w"))) == ""
    assert advised.on(pod("lm")) == ADVICE
    assert advised.on(once := advised.admitted) == ""
    assert advised.on(once | {"status": {"startTime": "2026-03-01T14:05:00Z"}}) == ADVICE
    assert advised.on(generated(pod(), "lm-")) == ADVICE and ours(advised.admitted)["job"] == "lm"
    assert advised.metrics.registry.get_sample_value("gpuledger_webhook_advice_total") == 4


def test_a_job_that_is_made_by_hand_of_a_cronjob_gets_that_ones_advice():
    advised = Advised([run("nightly", kind="CronJob", phase=JobPhase.SCHEDULED, finished_at=None)])
    of_cron = owner("batch/v1", "CronJob", "nightly")
    assert advised.on(owned(job("nightly-29000000"), of_cron)) == ""
    by_hand = owned(job("now"), of_cron, **{"cronjob.kubernetes.io/instantiate": "manual"})
    assert advised.on(by_hand).startswith("its earlier runs were 9% busy")


def test_other_namespaces_and_kinds_are_other_jobs():
    others = [run("lm", namespace="team-b"), run("lm", kind="Deployment"), run("lm", kind="Node")]
    claims_to_be_there = job("lm", namespace="team-b")  # the review is of team-a
    assert Advised(others).on(job("lm")) == Advised(others).on(claims_to_be_there) == ""


def test_a_job_that_a_label_names_is_looked_up_by_that():
    advised = Advised(FIVE, conventions=Conventions(job_labels=("sweep",)))
    assert advised.on(generated(job("", labels={"sweep": "lm"}), "trial-")) == ADVICE


@pytest.mark.parametrize(
    ("earlier", "new", "subject"),
    [
        ("lm-x7k2p", "lm-*", "its last run was"),
        (f"{'a' * 58}x7k2p", f"{'a' * 60}*", "its last run was"),
        ("lm lm-large lm-eval-x7k2p", "lm-*", ""),
        ("lm-run-3", "lm-run-40", "the last job named like it was"),
        ("lm-20260301 lm-2026-03-02-1405 lm-3f6c1a5", "lm-1772373900", "the last 3 jobs named like it were"),
        ("lm-20260301", "lm-large-20260302", ""),
        ("lm-8 lm-9", "lm-10", "the last 2 jobs named like it were"),
        ("lm08 lm09", "lm10", "the last 2 jobs named like it were"),
        ("lm-8 lm-9 lm-10", "lm-10", "its last run was"),
        ("llama-2 llama-2", "llama-3", ""),
        ("resnet-18 resnet-34", "resnet-50", ""),
        ("lm-x7k2p lm-b9w4z", "lm-q2m8d", "the last 2 jobs named like it were"),
        ("train-lstm2", "train-gpt2s", ""),
    ],
)
def test_which_names_are_of_one_job(earlier, new, subject):
    advised = Advised(run(name, number) for number, name in enumerate(earlier.split()))
    made = generated(job(""), new[:-1]) if new.endswith("*") else job(new)
    assert advised.on(made).partition(" 9% busy")[0] == subject


NO_EVIDENCE = {
    "unknown": {"unknown_hours": 0.2, "busy_hours": 0.01, "idle_hours": 0.79},
    "never seen": {"unknown_hours": 1, "busy_hours": None, "idle_hours": None},
    "estimated": {"estimated": True},
    "lacking hours": {"lacks_hours": True},
    "short": {"hours": 0.05},
    "failed early": {"hours": 0.3, "phase": JobPhase.FAILED},
}


@pytest.mark.parametrize("case", NO_EVIDENCE)
def test_only_measured_time_is_evidence(case):
    latest = run("lm", 9, **NO_EVIDENCE[case])
    assert Advised([latest]).on(job("lm")) == ""
    assert Advised([*FIVE, latest]).on(job("lm")) == ADVICE.replace("runs", "measured runs")


def test_one_busy_run_among_the_recent_ones_silences_it():
    assert Advised([*FIVE, run("lm", -1, busy=0.9)]).on(job("lm")) == ADVICE
    assert Advised([*FIVE[1:], run("lm", -1, busy=0.21)]).on(job("lm")) == ""
    assert Advised([*FIVE, run("lm", 9, busy=0.9, estimated=True)]).on(job("lm")) == ""


def test_busy_is_a_part_of_all_the_hours_in_which_the_runs_could_work():
    gang = run("lm", 1, hours=4, reserved_hours=1, busy_hours=0.39, idle_hours=2.61, gib=7.2)
    assert "2 runs were 10% busy with 8 GiB" in Advised([run("lm", busy=0.01), gang]).on(job("lm"))


def replica_job():
    return job("lm", container(limits={SHARED: "1"}))


WAITING = "see what keeps its GPU waiting"
REMEDIES = {
    "too much memory for a quarter": ([run("lm", gib=11)], None, job("lm"), "1/2 of a card would do"),
    "too busy for a quarter": ([run("lm", busy=0.15)], None, job("lm"), "1/2 of a card would do"),
    "halves are on offer": ([run("lm", gib=11)], [WHOLE, sliced(2)], job("lm"), "a replica would do"),
    "replicas of small cards": (FIVE, [WHOLE, sliced(4, gib=16)], job("lm"), "1/4 of a card would do"),
    "nothing is shared": (FIVE, [WHOLE], job("lm"), "1/4 of a card would do"),
    "no node is known": (FIVE, [], job("lm"), "a replica would do"),
    "it depends on the node": (FIVE, [WHOLE, sliced(4, GPU)], job("lm"), "a replica would do"),
    "needs the memory": ([run("lm", gib=40)], None, job("lm"), WAITING),
    "a short run needed it": ([*FIVE, run("lm", 9, gib=47, hours=0.01)], None, job("lm"), WAITING),
    "memory is not known": ([run("lm", peak_memory_bytes=None)], None, job("lm"), WAITING),
    "never opened the card": ([run("lm", busy=0, gib=0)], None, job("lm"), "it may need no GPU"),
    "idle workers": ([run("lm", held=2, busy=0.03)], None, job("lm", pods=2), "a replica would do for each pod"),
    "one of eight may be busy": ([run("lm", held=8, busy=0.12)], None, job("lm", pods=8), "fewer GPUs may do"),
    "two cards in a pod": ([run("lm", held=2, busy=0.03)], None, job("lm", container(gpus=2)), "fewer GPUs may do"),
    "two full cards": ([run("lm", held=2, gib=40)], None, job("lm", container(gpus=2)), WAITING),
    "eighths are on offer": (
        [run("lm", held=0.25, gib=2)],
        [sliced(4), sliced(8, GPU)],
        replica_job(),
        "a smaller share would do",
    ),
    "has the smallest": ([run("lm", held=0.25, gib=2)], None, replica_job(), WAITING),
    "asks for a replica already": (FIVE, None, replica_job(), ""),
    "the same, of no known size": (FIVE, [], replica_job(), ""),
    "the cards are shared now": (FIVE, [sliced(4, GPU)], job("lm"), ""),
    "asks for fewer cards already": ([run("lm", held=4)], None, job("lm", pods=2), ""),
    "asks for none": (FIVE, None, job("lm", container()), ""),
    "asks for what is no amount": (FIVE, None, job("lm", container(limits={GPU: "x"})), ""),
}


@pytest.mark.parametrize("case", REMEDIES)
def test_what_it_advises_is_true(case):
    usages, nodes, made, remedy = REMEDIES[case]
    said = Advised(usages, nodes).on(made)
    assert said.partition("; ")[2] == remedy and len(f"gpuledger: {said}") <= 120


def test_a_claim_template_is_taken_from_the_cache():
    template = objects.claim("gpu", is_template=True)
    made = job("lm", container(claims=["gpu"]), resourceClaims=objects.claims_of(template))
    assert Advised(FIVE, [template]).on(made) == ADVICE and Advised(FIVE, []).on(made) == ""


def test_a_fault_in_advice_leaves_the_annotations(monkeypatch):
    advised = Advised([run("lm", kind="Pod")])
    monkeypatch.setattr(advised, "replicas", None)
    assert advised.on(pod("lm")) == "" and ours(advised.admitted)["job"] == "lm"


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 5), st.none() | st.integers(0, 2)), max_size=20))
def test_any_changes_leave_in_the_index_what_the_cache_has(changes):
    index, kept, sample = RunIndex(), {}, earlier_run(run("lm-x7k2p"))
    for key, ended in changes:
        after = None if ended is None else sample._replace(usage=str(key), ended=ended)
        index.replace(kept.get(key), after)
        kept[key] = after
    left = sorted(filter(None, kept.values()), reverse=True)
    assert index.generated("team-a", "Job", "lm-").runs == left
    for each in left:
        index.replace(each, None)
    assert not index.has_any("team-a")
