"""What `explain` says of a manifest, beside the API server's verdict on it."""

import json

from tests.testbed.kube import kubectl, namespace
from tests.testbed.manifests import JOB, JSON, LOST, POD, REFUSED, REPEATED
from tests.testbed.processes import eventually


def dry_run(content):
    return kubectl("apply", "-n", "explained", "--dry-run=server", "-o", "json", "-f", "-", stdin=content, check=False)


def gpus(content):
    (container,) = json.loads(dry_run(content).stdout)["spec"]["containers"]
    return int(container["resources"].get("limits", {}).get("nvidia.com/gpu", 0))


def test_the_api_server_agrees_with_explain():
    namespace("explained")
    eventually(lambda: dry_run(POD).returncode == 0)
    assert dry_run(JOB).returncode == dry_run(JSON).returncode == 0
    assert [name for name, (content, _) in REFUSED.items() if dry_run(content).returncode == 0] == []
    assert {gpus(content) for content, _ in LOST.values()} == {0}
    assert {name: gpus(case[0]) for name, case in REPEATED.items()} == {
        name: case[1] for name, case in REPEATED.items()
    }
