"""The real API server with no node. The webhook runs beside it, under the chart's own roles and conditions."""

import base64

import pytest

from tests.testbed.kube import apply, create, kubeconfig_for, kubectl, namespace, rendered
from tests.testbed.objects import ours, pod
from tests.testbed.processes import eventually
from tests.testbed.webhook import issue, served

EXTRA_RESOURCE = "acme.io/a100"


@pytest.fixture(scope="session")
def chart():
    namespace("team-a")
    namespace("gpuledger", **{"resource.kubernetes.io/admin-access": "true"})
    objects = rendered(
        "sidecar.enabled=true", f"conventions.gpuResources={{{EXTRA_RESOURCE}}}", flags=("--kube-version=1.34.0",)
    )
    apply(
        *(
            each
            for each in objects
            if "Role" in each["kind"] or "Policy" in each["kind"] or each["kind"] == "ServiceAccount"
        )
    )
    return {each["kind"]: each for each in objects}


@pytest.fixture(scope="session")
def account(chart, tmp_path_factory):
    return kubeconfig_for("gpuledger-webhook", "gpuledger", tmp_path_factory.mktemp("account"))


@pytest.fixture(scope="module")
def webhook(chart, account, tmp_path_factory):
    folder = issue(tmp_path_factory.mktemp("certs"))
    flags = (f"--kubeconfig={account}", "--sidecar-image=gpuledger:test", f"--gpu-resources={EXTRA_RESOURCE}")
    with served(folder, *flags) as running:
        running.client_config = {
            "url": f"https://127.0.0.1:{running.port}/mutate",
            "caBundle": base64.b64encode((folder / "ca.crt").read_bytes()).decode(),
        }
        configuration = chart["MutatingWebhookConfiguration"]
        apply(
            configuration
            | {"webhooks": [each | {"clientConfig": running.client_config} for each in configuration["webhooks"]]}
        )
        eventually(lambda: bool(ours(create(pod(), "--dry-run=server"))))
        yield running
        kubectl("delete", "mutatingwebhookconfiguration", "gpuledger")
        assert running.metrics().value("webhook_reviews_total", outcome="fault") == 0
