from gpuledger.workloads.nodes import Constraints
from tests.testbed.objects import GPU, claim, claims_of, container, device_request, node, ours, pod, sharing_labels
from tests.testbed.webhook import InProcess


def test_a_pods_constraints_are_read_once_however_many_containers_and_claims_ask(monkeypatch):
    reads, read = [], Constraints.of
    monkeypatch.setattr(Constraints, "of", lambda spec: reads.append(spec) or read(spec))
    claims = [claim(f"claim-{n}", device_request(), is_template=True) for n in range(5)]
    containers = [container(f"c{n}", limits={GPU: "1", f"nvidia.com/mig-1g.{n + 1}gb": "1"}) for n in range(20)]
    webhook = InProcess(node("a", {GPU: "8"}, **sharing_labels(4)), *claims)
    admitted = webhook.admit(pod("wide", *containers, resourceClaims=claims_of(*claims)))
    assert (ours(admitted)["gpu-count"], len(reads)) == ("45", 1)
