import json
import re

import pytest
import yaml

from gpuledger.workloads.annotations import POD_KEYS
from gpuledger.workloads.kinds import JOB_KINDS
from gpuledger.workloads.sidecar import PORT_NAME
from tests.testbed.kube import CHART, apply, create, get, helm, kubectl, namespace, rendered
from tests.testbed.objects import node
from tests.testbed.processes import ROOT, eventually

EVERYTHING = (
    "sidecar.enabled=true",
    "networkPolicy.enabled=true",
    "reader.mig=true",
    "yunikorn.url=http://y:9080",
    "conventions.teamLabels={a/b,c}",
)
MONITORING = (
    "metrics.podMonitor=true",
    "metrics.prometheusRule=true",
    "metrics.dashboard=true",
    "metrics.labels.release=kps",
)
SIDECARS_ONLY = ROOT / "deploy/examples/values-sidecars-only.yaml"


def by_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def test_the_plain_manifests_are_the_charts_own_render_with_no_key_and_no_bundle():
    renders = {
        helm("template", "gpuledger", CHART, "-n", "gpuledger", "--kube-version", "1.34.0").stdout for _ in range(2)
    }
    assert renders == {(ROOT / "deploy/manifests/gpuledger.yaml").read_text()}, "run: make manifests"
    assert not re.search("caBundle|PRIVATE KEY|kind: Secret", renders.pop())


@pytest.mark.parametrize(
    "values",
    [(), *(("-f", each) for each in sorted({*SIDECARS_ONLY.parent.glob("values-*")} - {SIDECARS_ONLY}))],
    ids=str,
)
def test_the_api_server_accepts_each_documented_way_to_the_driver(chart, values):
    objects = rendered(*EVERYTHING, flags=values)
    kubectl(
        "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(objects)
    )
    (reader,) = by_kind(objects, "DaemonSet")[0]["spec"]["template"]["spec"]["containers"]
    assert "nvidia.com/gpu" not in json.dumps(reader["resources"])


@pytest.mark.parametrize(
    "setting",
    [
        "sidecar.enable=true",
        "reader.interval=30s",
        "certificates.mode=secret",
        "archive.source=sidecars",
        "metrics.podMonitor=true,metrics.serviceMonitor=true",
    ],
)
def test_a_wrong_value_is_refused(setting):
    done = helm("template", CHART, "--set", setting, check=False)
    assert done.returncode and re.search("enable|interval|certificates|source|twice", done.stderr)


def test_other_sources_of_the_certificate_take_away_the_write_rights():
    own = rendered("certificates.mode=secret", "certificates.secretName=mine", "certificates.caBundle=PEM")
    managed = rendered("certificates.mode=cert-manager")
    for objects in (own, managed):
        verbs = {
            verb
            for each in objects
            if each["kind"].endswith("Role")
            for rule in each["rules"]
            for verb in rule["verbs"]
        }
        assert verbs == {"get", "list", "watch"}
    (mounted,) = by_kind(managed, "Deployment")[0]["spec"]["template"]["spec"]["volumes"]
    serving = by_kind(managed, "Certificate")[-1]
    assert (serving["spec"]["secretName"], serving["spec"]["dnsNames"]) == (
        mounted["secret"]["secretName"],
        ["gpuledger-webhook.gpuledger.svc"],
    )
    injected = by_kind(managed, "MutatingWebhookConfiguration")[0]["metadata"]["annotations"]
    assert injected == {"cert-manager.io/inject-ca-from": f"gpuledger/{serving['metadata']['name']}"}


@pytest.mark.parametrize("monitor", ["PodMonitor", "ServiceMonitor"])
def test_a_monitor_keeps_the_workloads_labels_and_replaces_the_scrape_annotations(monitor):
    objects = rendered(*MONITORING[1:], f"metrics.{monitor[0].lower()}{monitor[1:]}=true")
    spec = by_kind(objects, monitor)[0]["spec"]
    assert [each["honorLabels"] for each in spec.get("endpoints") or spec["podMetricsEndpoints"]] == [True]
    assert "prometheus.io/scrape" not in json.dumps(objects) and by_kind(objects, "PrometheusRule")[0]["spec"]["groups"]
    assert json.loads(by_kind(objects, "ConfigMap")[0]["data"]["gpuledger.json"])["panels"]


def test_the_chart_names_the_kinds_and_keys_that_the_code_does(chart):
    _, jobs = chart["MutatingWebhookConfiguration"]["webhooks"]
    named = {(rule["apiGroups"][0], resource) for rule in jobs["rules"] for resource in rule["resources"]}
    assert named == {(kind.group, kind.plural) for kind in JOB_KINDS.values()}
    policy = chart["ValidatingAdmissionPolicy"]["spec"]["validations"][0]["expression"]
    assert set(re.findall(r"gpuledger\.io/[a-z-]+", policy)) == set(POD_KEYS)


def test_with_sidecars_only_every_pod_passes_pod_security_restricted_and_nothing_is_the_readers(chart):
    here = namespace("strict", **{"pod-security.kubernetes.io/enforce": "restricted"})
    archive = "archive.enabled=true,archive.prometheus.url=http://p:9090,archive.source=gpuledger"
    objects = rendered(*EVERYTHING, archive, "metrics.serviceMonitor=true", flags=("-f", SIDECARS_ONLY))
    assert not [each for each in objects if "reader" in each["metadata"]["name"]]
    (webhook,), (cron_job,) = by_kind(objects, "Deployment"), by_kind(objects, "CronJob")
    for owner in (webhook, cron_job["spec"]["jobTemplate"]):
        spec = owner["spec"]["template"]["spec"] | {"serviceAccountName": "default"}
        stored = create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "w", "namespace": here}, "spec": spec},
            "--dry-run=server",
        )
        assert stored["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert "--source=gpuledger" in stored["spec"]["containers"][0]["args"]


@pytest.mark.parametrize("monitor", ["podMonitor", "serviceMonitor"])
def test_either_monitor_has_the_sidecars_scraped_under_their_pods_real_names(monitor):
    objects = rendered(f"metrics.{monitor}=true", flags=("-f", SIDECARS_ONLY))
    (endpoint,) = by_kind(objects, "PodMonitor")[-1]["spec"]["podMetricsEndpoints"]
    assert (endpoint["port"], endpoint["honorLabels"]) == (PORT_NAME, False)
    assert endpoint["relabelings"][0]["targetLabel"] == "node"


@pytest.mark.parametrize(
    ("setting", "said", "unsaid"),
    [
        ("logLevel=info", "Nothing in this release has Prometheus scrape the sidecars", "The reader relies"),
        ("sidecar.enabled=false", "no sidecar is injected", "kubectl label"),
        ("reader.enabled=true", "The reader relies", "no node reader"),
    ],
)
def test_the_notes_say_what_is_measured(setting, said, unsaid):
    notes = helm("install", "notes", CHART, "--dry-run=client", "-f", SIDECARS_ONLY, "--set", setting).stdout
    assert said in notes.partition("NOTES:")[2] and unsaid not in notes.partition("NOTES:")[2]


@pytest.mark.parametrize(
    ("account", "action", "expected"),
    [
        ("webhook", "update secrets/gpuledger-webhook-tls", "yes"),
        ("webhook", "create secrets", "no"),
        ("webhook", "get secrets/other", "no"),
        ("webhook", "update mutatingwebhookconfigurations/other", "no"),
        ("webhook", "list pods", "no"),
        ("reader", "watch pods", "yes"),
        ("reader", "patch pods", "no"),
        ("reader", "get nodes --subresource=proxy", "no"),
    ],
)
def test_each_account_has_only_its_own_rights(chart, account, action, expected):
    who = f"--as=system:serviceaccount:gpuledger:gpuledger-{account}"
    assert kubectl("auth", "can-i", *action.split(), "-n", "gpuledger", who, check=False).stdout.strip() == expected


def test_the_reader_lands_on_gpu_nodes_only_and_tolerates_their_taints(chart):
    with_gpus = {
        "operator": {"nvidia.com/gpu.present": "true"},
        "nfd": {"feature.node.kubernetes.io/pci-10de.present": "true"},
        "gke": {"cloud.google.com/gke-accelerator": "nvidia-l4"},
        "aliyun": {"aliyun.accelerator/nvidia_count": "8"},
        "arena": {"accelerator/nvidia_gpu": "true"},
        "eks": {"k8s.amazonaws.com/accelerator": "nvidia-a10g"},
        "automode": {"eks.amazonaws.com/instance-gpu-manufacturer": "nvidia"},
        "karpenter": {"karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia"},
        "aks": {"kubernetes.azure.com/accelerator": "nvidia"},
        "akskarpenter": {"karpenter.azure.com/sku-gpu-manufacturer": "nvidia"},
        "talos": {"extensions.talos.dev/nvidia-container-toolkit-lts": "580.105.08-v1.18.1"},
    }
    taint = {"spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}}
    nodes = with_gpus | {
        "cpu": {},
        "removed": {"nvidia.com/gpu.present": "false"},
        "amd": {"karpenter.k8s.aws/instance-gpu-manufacturer": "amd"},
    }
    apply(
        *(node(name, {}, **labels, **{"kubernetes.io/os": "linux"}) | taint for name, labels in nodes.items()),
        chart["DaemonSet"],
    )

    def targets():
        pods = get("pods", "-n", "gpuledger")["items"]
        return set(
            re.findall(
                r'"metadata.name", "operator": "In", "values": \["(\w+)"\]',
                json.dumps([each["spec"]["affinity"] for each in pods]),
            )
        )

    eventually(lambda: targets() == with_gpus.keys())
    kubectl("delete", "daemonset", "gpuledger-reader", "-n", "gpuledger")
    kubectl("delete", "nodes", *nodes)
