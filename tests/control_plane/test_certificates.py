"""Replicas that manage their own certificate, with only the chart's rights."""

import base64
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from certs.rotation import Policy
from certs.store import Store
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from tests.testbed.kube import apply, get, kubectl
from tests.testbed.processes import eventually, run
from tests.testbed.webhook import issue, served

SECRET = ("secret", "gpuledger-webhook-tls", "-n", "gpuledger")
CONFIGURATION = ("mutatingwebhookconfiguration", "gpuledger")


@pytest.fixture(autouse=True)
def _registered(chart):
    apply(chart["MutatingWebhookConfiguration"])
    yield
    kubectl("delete", *CONFIGURATION)
    kubectl("delete", *SECRET, "--ignore-not-found")


def bundles():
    return {each["clientConfig"].get("caBundle") for each in get(*CONFIGURATION)["webhooks"]}


def test_replicas_that_race_all_adopt_one_pair(account):
    stores = [Store(Client(connect(str(account))), "gpuledger", SECRET[1], "gpuledger", Policy()) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda store: store.reconcile()[0], stores))
    assert all(each == results[0] for each in results)
    assert bundles() == {base64.b64encode(results[0]["ca.crt"]).decode()}


def test_two_replicas_heal_a_corrupt_secret_and_a_wiped_bundle(account, tmp_path):
    flags = (f"--kubeconfig={account}", f"--cert-secret={SECRET[1]}", "--webhook-configuration=gpuledger")
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(served(tmp_path / name, *flags, "--leaf-lifetime=2m")) for name in "ab"]

        def is_whole():
            data = get(*SECRET)["data"]
            assert bundles() == {data["ca.crt"]}
            for replica in replicas:
                assert (replica.folder / "tls.crt").read_bytes() == base64.b64decode(data["tls.crt"])
                assert replica.probe("/readyz")[0] == 200
            return data

        first = eventually(is_whole)
        kubectl(
            "patch",
            *CONFIGURATION,
            "--type=json",
            "-p",
            '[{"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}]',
        )
        assert eventually(is_whole) == first
        kubectl("patch", *SECRET, "-p", json.dumps({"stringData": {"ca.key": "spoiled"}}))
        healed = eventually(lambda: (data := is_whole())["tls.crt"] != first["tls.crt"] and data)
        assert base64.b64decode(first["ca.crt"]) in base64.b64decode(healed["ca.crt"])
        assert run("gpuledger-certs", "rotate", "--leaf-lifetime=2m").returncode == 0
        eventually(lambda: (data := is_whole())["tls.crt"] != healed["tls.crt"] and data["ca.key"] == healed["ca.key"])


def test_a_certificate_that_the_bundle_does_not_vouch_for_is_not_ready(account, tmp_path):
    with served(
        issue(tmp_path), f"--kubeconfig={account}", "--webhook-configuration=gpuledger", ready=False
    ) as webhook:
        eventually(lambda: "does not vouch" in webhook.probe("/readyz")[1])
        assert (
            run("gpuledger-certs", "issue", "--dir", tmp_path, "--name", "gpuledger-webhook.gpuledger.svc").returncode
            == 0
        )
        bundle = base64.b64encode((tmp_path / "ca.crt").read_bytes()).decode()
        patch = [{"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle} for index in (0, 1)]
        kubectl("patch", *CONFIGURATION, "--type=json", "-p", json.dumps(patch))
        eventually(lambda: webhook.probe("/readyz")[0] == 200)


def test_rotate_leaves_a_certificate_that_is_not_ours_alone():
    kubectl("label", "--overwrite", *CONFIGURATION, "gpuledger.io/certificates=cert-manager")
    done = run("gpuledger-certs", "rotate")
    assert done.returncode == 1 and "not gpuledger's own" in done.stderr and bundles() == {None}
