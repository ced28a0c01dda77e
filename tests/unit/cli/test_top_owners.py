"""`top job` for a job whose top is of a kind that is not listed."""

from tests.testbed.objects import container, deployment, job, obj, owner, owner_of, pod, stored

MODEL = owner("acme.example/v1", "Model", "chat")
DONE = {"conditions": [{"type": "Complete", "status": "True"}]}


def part(made, above=MODEL, **status):
    made["metadata"]["ownerReferences"] = [above]
    return stored(made, **status)


def of_deployment(name, **options):
    revision = owner("apps/v1", "ReplicaSet", f"{name}-5d4f")
    return stored(pod(f"{name}-1", labels={"pod-template-hash": "5d4f"}, owned_by=revision, **options))


def listed(cli, *keys, name=()):
    return [
        tuple(each[key] for key in ("trainer", "name", *keys)) for each in cli("top", "job", *name, "-o", "json").json()
    ]


def test_its_parts_are_one_row_with_the_figures_that_a_reader_has_under_their_names(cli, connect, node):
    pods = [node.put(of_deployment(name)) for name in ("prefill", "decode")]
    for each in pods:
        node.give(each, "main", node.free_id(node.a))
    parts = [part(deployment("prefill", replicas=1)), part(deployment("decode", replicas=2))]
    connect([*parts, *pods], node.start_reader())
    node.advance(10)
    for name in ((), ("chat",)):
        found = listed(cli, "uuid", "requestGPUs", "allocatedGPUs", "heldGPUs", name=name)
        assert found == [("model", "chat", MODEL["uid"], 3, 2, 0.5)]


def test_with_no_pods_it_asks_for_what_its_unfinished_parts_do(cli, connect):
    waiting = job("b", container(gpus=2))
    waiting["spec"]["suspend"] = True
    connect([part(job("a"), **DONE), part(waiting)])
    assert listed(cli, "status", "requestGPUs") == [("model", "chat", "QUEUING", 2)]
    connect([part(job("a"), **DONE), part(job("b"), **DONE)])
    assert listed(cli, "status", "requestGPUs") == [("model", "chat", "SUCCEEDED", 1)]


def test_the_word_of_a_running_pod_stands_and_adds_no_second_row(cli, connect):
    for kind, name in (("Deployment", "web"), ("Study", "higher")):
        recorded = {"gpuledger.io/job": name, "gpuledger.io/job-kind": kind}
        connect([part(deployment("web", replicas=2)), of_deployment("web", annotations=recorded)])
        assert listed(cli, "requestGPUs") == [(kind.lower(), name, 2)]


def test_an_owner_that_the_operator_calls_no_job_leaves_its_parts_apart(cli, connect):
    connect([part(job("a")), first := part(job("b")), stored(pod("b-1", owned_by=owner_of(first)))])
    assert listed(cli) == [("model", "chat")]
    assert listed(cli, name=("--non-job-owners", "Model")) == [("job", "a"), ("job", "b")]


def test_a_pod_from_before_the_owner_was_known_keeps_its_own_row_and_figures(cli, connect, node):
    recorded = {"gpuledger.io/job": "web", "gpuledger.io/job-kind": "Deployment"}
    old, new = of_deployment("web", annotations=recorded), of_deployment("web")
    new["metadata"]["name"] = "web-2"
    for each in (old, new):
        node.give(node.put(each), "main", node.free_id(node.a))
    connect([part(deployment("web", replicas=2)), old, new], node.start_reader())
    node.advance(10)
    assert listed(cli, "requestGPUs", "heldGPUs")[0] == ("deployment", "web", 2, 0.5)


def test_a_workflow_among_the_parts_asks_for_its_largest_step(cli, connect):
    steps = [{"name": f"step-{gpus}", "container": container(gpus=gpus)} for gpus in (1, 4, 2)]
    run = obj("argoproj.io/v1alpha1", "Workflow", "nightly-1", spec={"templates": steps})
    connect([part(run)])
    assert listed(cli, "requestGPUs") == [("model", "chat", 4)]


def test_an_exemption_on_any_part_is_the_whole_jobs(cli, connect, node):
    """The reader, with no annotations to go by, knows the pod's job only as the Deployment."""
    idle = node.put(of_deployment("decode"))
    node.give(idle, "main", node.free_id(node.a))
    other = part(deployment("prefill", replicas=0))
    connect([other, part(deployment("decode")), idle], node.start_reader())
    node.advance(120)

    def idle_holders():
        found = cli("audit", "--rule", "idle-holder", "--idle-for", "1m", "-o", "json").json()["findings"]
        return [each["pod"] for each in found]

    assert idle_holders() == ["decode-1"]
    other["metadata"]["annotations"] = {"gpuledger.io/exempt-until": "2099-01-01"}
    assert idle_holders() == []
