"""The top of a pod's owners, with the real controllers and under the chart's own rights."""

import time

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.workloads.conventions import BUILT_IN
from gpuledger.workloads.kinds import Kind
from tests.testbed.kube import create, get, install_crd, kubectl, namespace, rendered
from tests.testbed.objects import container, deployment, obj, ours, owner_of
from tests.testbed.processes import eventually
from webhook import direct_reads
from webhook.lookups import Caches, View
from webhook.metrics import Metrics

MODEL = Kind("acme.example", "Model", "models")


def test_a_custom_owner_is_the_job_and_with_the_right_to_its_kind_so_is_its_own(webhook, account, monkeypatch):
    here = namespace("owned")
    install_crd(MODEL)
    top = create(obj("acme.example/v1", "Model", "top", namespace=here))
    model = create(obj("acme.example/v1", "Model", "chat", namespace=here, owned_by=owner_of(top)))
    for name in ("prefill", "decode"):
        part = deployment(name, container(gpus=1), namespace=here)
        part["metadata"]["ownerReferences"] = [owner_of(model)]
        create(part)
    pods = eventually(lambda: len(found := get("pods", "-n", here)["items"]) == 2 and found)
    assert {(ours(each)["job-kind"], ours(each)["job"]) for each in pods} == {("Model", "chat")}
    assert webhook.metrics().value("webhook_lookups_given_up_total", reason="forbidden") == 0

    kubectl("create", "role", "models", "-n", here, "--verb=get", f"--resource={MODEL}")
    kubectl(
        "create", "rolebinding", "models", "-n", here, "--role=models", "--serviceaccount=gpuledger:gpuledger-webhook"
    )
    monkeypatch.setattr(direct_reads, "READ_TIMEOUT", 10)

    def above_chat():
        view = View(Caches(Client(connect(str(account))), BUILT_IN, Metrics(), False), time.monotonic() + 20)
        return view.find(MODEL._replace(plural="", versions=()), here, "chat")

    assert eventually(above_chat)["metadata"]["ownerReferences"] == [owner_of(top)]


def test_the_webhook_may_read_a_placeholders_pod_only_beside_yunikorn():
    def rules(*settings):
        roles = (each for each in rendered(*settings) if each["kind"] == "ClusterRole")
        return next(each for each in roles if each["metadata"]["name"] == "gpuledger-webhook")["rules"]

    plain = rules()
    added = [rule for rule in rules("yunikorn.url=http://yunikorn:9080") if rule not in plain]
    assert added == [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    assert not {"pods", "replicasets", "*"} & {name for rule in plain for name in rule["resources"]}
