"""The same kubeconfig makes us the same user as kubectl."""

import json

import yaml

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.workloads.kinds import Kind
from tests.testbed.kube import kubectl, lab

REVIEW = Kind("authentication.k8s.io", "SelfSubjectReview", "selfsubjectreviews")


def test_impersonation_in_a_utf16_file_of_json_with_tabs(tmp_path):
    config = yaml.safe_load((lab() / "kubeconfig").read_text())
    config["users"][0]["user"] |= {
        "as": "zoë",
        "as-uid": "7",
        "as-groups": ["a", "b"],
        "as-user-extra": {"acme.io/project": ["x", "y"]},
    }
    (path := tmp_path / "config").write_bytes(json.dumps(config, indent="\t").encode("utf-16"))
    ours = Client(connect(str(path))).create(REVIEW, {"apiVersion": f"{REVIEW.group}/v1", "kind": REVIEW.name})
    theirs = json.loads(kubectl("auth", "whoami", "-o", "json", f"--kubeconfig={path}").stdout)
    assert ours["status"] == theirs["status"] and ours["status"]["userInfo"]["username"] == "zoë"
