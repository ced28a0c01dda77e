"""The archive's Job in our image, on a volume, and the manual's way to report from that volume."""

import json
import os
import re
import subprocess

from tests.testbed import objects
from tests.testbed.drawn_histories import one_card
from tests.testbed.histories import World
from tests.testbed.kube import apply, get, kubectl, namespace, rendered
from tests.testbed.processes import ROOT, eventually, http_get
from tests.testbed.prometheus import History
from tests.testbed.sidecars import Sidecars


def past_prometheus(bed, folder):
    """The lab's own has no hour that is over."""
    history = History()
    with_sidecar = Sidecars(World([one_card(node="node-b", serial="b")], stored=(-2, 26)))
    for series in (*World([one_card()], stored=(-2, 26)).series(), *with_sidecar.series()):
        history.add(*series)
    history.backfill(folder)
    (folder / "prometheus.yml").write_text("{}")
    server = {
        "name": "prometheus",
        "image": bed.image,
        "command": [
            "/tools/prometheus-with-discovery",
            "--config.file=/past/prometheus.yml",
            "--storage.tsdb.path=/past/data",
        ],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("tools", "past")],
    }
    paths = {"tools": f"{os.environ['LAB_TOOLS']}/bin", "past": str(folder)}
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
    (pod,) = bed.start(objects.pod("past", server, namespace=namespace("past"), volumes=volumes))
    url = f"http://{pod['status']['podIP']}:9090"
    eventually(lambda: http_get(f"{url}/-/ready")[0] == 200, 60)
    return url


def local_volume(folder):
    """Of root's. The kubelet gives it to the pod's group, as it would a cloud's disk."""
    folder.mkdir()
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": str(folder)}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
    return objects.obj("v1", "PersistentVolume", "archive", namespace="", spec=spec)


def log_of(job):
    def ended():
        status = get("job", job, "-n", "gpuledger")["status"]
        assert status.get("succeeded") or status.get("failed")
        return status

    status, log = eventually(ended, 120, 0.5), kubectl("logs", f"job/{job}", "-n", "gpuledger").stdout
    assert status.get("succeeded"), log
    return log


def test_the_job_writes_to_its_volume_and_a_report_reads_it(bed, tmp_path):
    repository, tag = bed.image.split(":")
    values = (
        f"image.repository={repository},image.tag={tag},archive.source=gpuledger",
        f"archive.enabled=true,archive.schedule=0 0 29 2 *,archive.prometheus.url={past_prometheus(bed, tmp_path)}",
    )
    apply(local_volume(tmp_path / "volume"), *rendered(*values, flags=("-s", "templates/archive.yaml")))
    (recipe,) = re.findall(r"\$ (kubectl create job bill.*?)\n\$", (ROOT / "docs/archive.md").read_text(), re.DOTALL)
    try:
        kubectl("create", "job", "first", "--from=cronjob/gpuledger-archive", "-n", "gpuledger")
        assert "2025-03-03  48 node-hours written" in log_of("first")
        flags = '"--since=2025-03-03T00:00Z", "--until=2025-03-04T00:00Z", "--output=json"'
        subprocess.run(recipe.replace('"--month=last"', flags), shell=True, check=True)
        log = log_of("bill")
        assert round(json.JSONDecoder().raw_decode(log, log.index("{\n"))[0]["total"]["held_hours"], 1) == 48
    finally:
        kubectl("delete", "jobs,cronjobs,pvc,sa", "-n", "gpuledger", "-l", "app.kubernetes.io/component=archive")
        kubectl("delete", "pod/past", "pv/archive", "-n", "past", "--wait=false")
