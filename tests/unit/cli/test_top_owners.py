"""`top job` for a job whose top is of a kind that is not listed."""

from tests.testbed.objects import container, deployment, job, owner, owner_of, pod, stored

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
