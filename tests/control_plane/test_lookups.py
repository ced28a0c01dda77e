"""The watch caches, and the direct read after a miss."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuledger.cluster.cache import State, WatchCache
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.kinds import CONFIG_MAP, DEVICE_CLASS, JOB_KINDS
from tests.testbed.kube import apply, create, kubeconfig_for, kubectl, lab, namespace
from tests.testbed.objects import job, obj, ours, pod
from tests.testbed.processes import eventually
from tests.testbed.webhook import issue, served
from webhook.lookups import Caches, View, WouldWaitError
from webhook.metrics import Metrics


@pytest.fixture
def client():
    return Client(connect(str(lab() / "kubeconfig")))


def test_a_cache_pages_follows_changes_and_lists_again_when_its_watch_expires(client):
    here = namespace("paged")
    for number in range(520):
        client.apply(CONFIG_MAP, obj("v1", "ConfigMap", f"c{number}", namespace=here, data={"v": "1"}))
    watch, expiries = client.watch, [{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}]

    def expire_once(*arguments, **options):
        if expiries:
            kubectl("delete", "configmap", "c0", "-n", here)
            return [expiries.pop()]
        return watch(*arguments, **options)

    client.watch = expire_once
    cache = WatchCache(client, CONFIG_MAP, lambda each: each["data"].get("v"), namespace=here).start()
    eventually(lambda: len(cache.values()) == 519 and cache.get(here, "c0") is None)
    apply(obj("v1", "ConfigMap", "c1", namespace=here, data={"v": "2"}))
    eventually(lambda: cache.get(here, "c1") == "2")
    assert cache.state is State.SYNCED
    cache.stop()


def test_concurrent_misses_share_one_read_and_none_is_made_on_the_event_loop(client):
    made = create(job("just-made", namespace=namespace("missed"), pods=0))
    metrics = Metrics()
    caches = Caches(client, Conventions(), metrics, for_sidecar=False)  # never started, so every look-up misses
    client.get_path("/version")
    key = (JOB_KINDS["Job"], "missed", "just-made")
    get, client.get = (
        client.get,
        lambda *arguments, **options: time.sleep(0.05) or get(*arguments, **options | {"timeout": 5}),
    )
    with pytest.raises(WouldWaitError):
        View(caches, None).find(*key)
    with ThreadPoolExecutor(20) as pool:
        found = list(pool.map(lambda _: View(caches, time.monotonic() + 10).find(*key), range(20)))
    assert {each["metadata"]["uid"] for each in found} == {made["metadata"]["uid"]} and "spec" not in found[0]
    assert metrics.registry.get_sample_value("gpuledger_webhook_direct_reads_total", {"outcome": "found"}) == 1


def test_a_read_that_does_not_come_back_is_answered_without(client):
    caches = Caches(client, Conventions(), Metrics(), for_sidecar=False)
    client.get = lambda *arguments, **options: time.sleep(2) or {"metadata": {"uid": "late"}}
    assert View(caches, time.monotonic() + 0.2).find(JOB_KINDS["Job"], "missed", "slow") is None


def test_a_device_class_is_read_where_that_is_allowed(client):
    spec = {"selectors": [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]}
    create(obj("resource.k8s.io/v1", "DeviceClass", "big-cards", namespace="", spec=spec))
    view = View(Caches(client, Conventions(), Metrics(), for_sidecar=False), time.monotonic() + 10)
    assert view.find(DEVICE_CLASS, "", "big-cards")["spec"] == spec


def test_with_no_rights_at_all_the_webhook_is_ready_and_annotates(tmp_path):
    powerless = kubeconfig_for("default", namespace("powerless"), tmp_path)
    with served(issue(tmp_path), f"--kubeconfig={powerless}", "--sidecar-image=x") as webhook:
        admitted = webhook.admit(pod(labels={"gpuledger.io/sidecar": "true"}))
        assert ours(admitted)["job"] == "train" and "initContainers" not in admitted["spec"]
        assert webhook.metrics().value("webhook_cache_state", resource="nodes", state="forbidden") == 1
