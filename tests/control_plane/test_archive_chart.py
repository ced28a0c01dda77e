"""The archive's CronJob, on the real API server."""

import shutil

import pytest
import typer.main
import yaml

from gpuledger.cli.main import app
from tests.testbed.kube import CHART, create, get, helm, kubectl, namespace, rendered

ON = ("archive.enabled=true", "archive.prometheus.url=http://prometheus.monitoring:9090")
BUCKET = (
    "archive.bucket.url=s3://billing/gpus,archive.bucket.endpoint=http://s3.storage:8333,archive.bucket.secretName=keys",
    "archive.prometheus.tokenSecret=token,archive.prometheus.caSecret=ca,archive.prometheus.headers.X-Scope-OrgID=gpus",
    "archive.cluster=a: $(HOME),archive.serviceAccountAnnotations.role=writer",
)


def ours(*settings):
    return {each["kind"]: each for each in rendered(*ON, *settings, flags=("-s", "templates/archive.yaml"))}


def pod_of(objects):
    return objects["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("settings", "claims"),
    [((), ["gpuledger-archive"]), (("archive.volume.existingClaim=mine",), ["mine"]), (BUCKET, [])],
    ids=["made claim", "existing claim", "bucket"],
)
def test_it_is_accepted_as_restricted_with_no_api_token(chart, settings, claims):
    objects = ours(*settings)
    kubectl("apply", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(objects.values()))
    here = namespace("strict", **{"pod-security.kubernetes.io/enforce": "restricted"})
    spec = pod_of(objects) | {"serviceAccountName": "default"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": here}, "spec": spec}
    volumes = create(pod, "--dry-run=server")["spec"]["volumes"]
    assert not any("projected" in each for each in volumes)
    assert [each["persistentVolumeClaim"]["claimName"] for each in volumes if each["name"] == "archive"] == claims
    assert ("PersistentVolumeClaim" in objects) == (not settings)


def test_the_command_takes_the_values():
    conventions = yaml.safe_load((CHART / "values.yaml").read_text())["conventions"]
    objects = ours(*BUCKET, *(f"conventions.{name}={{a,b}}" for name in conventions))
    (container,) = pod_of(objects)["containers"]
    command = typer.main.get_command(app).commands[container["command"][1]]
    flags = command.make_context("archive", container["args"]).params
    assert (flags["archive"], flags["cluster"]) == ("s3://billing/gpus", "a: $$(HOME)")
    assert list(flags.values()).count("a,b") == len(conventions)
    assert list(flags["prometheus_header"]) == ["X-Scope-OrgID=gpus"]
    mounted = {each["mountPath"] for each in container["volumeMounts"]}
    assert {flags[name].lstrip("@").rpartition("/")[0] for name in ("prometheus_token", "prometheus_ca")} < mounted
    assert container["env"] == [{"name": "AWS_ENDPOINT_URL", "value": "http://s3.storage:8333"}]
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert objects["ServiceAccount"]["metadata"]["annotations"] == {"role": "writer"}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("archive.prometheus.url=", "archive.prometheus.url is needed"),
        ("archive.bucket.url=s3://b,archive.volume.existingClaim=c", "in one place"),
        ("archive.bucket.secretName=keys", "archive.bucket.url is needed"),
        ("archive.bucket.url=gs://b", "url"),
        ("archive.schedule=hourly", "schedule"),
        ("archive.volume.size=10", "size"),
    ],
)
def test_an_impossible_value_is_refused(setting, message):
    done = helm("template", CHART, "--set", ",".join((*ON, setting)), check=False)
    assert done.returncode and message in done.stderr


def test_the_values_of_a_release_that_had_no_archive(tmp_path):
    """They are what `helm upgrade --reuse-values` renders with."""
    values = shutil.copytree(CHART, tmp_path / "chart") / "values.yaml"
    values.write_text(values.read_text().partition("\narchive:")[0])
    assert "CronJob\nmetadata" not in helm("template", values.parent).stdout
    assert "--reset-then-reuse-values" in helm("template", values.parent, "--set", ",".join(ON), check=False).stderr


def test_the_claim_outlives_the_release_however_long_its_name():
    here, release = namespace("archive-only"), "a" * 53
    alone = "webhook.enabled=false,reader.enabled=false,protectAnnotations=false"
    helm("install", release, CHART, "-n", here, "--set", ",".join((*ON, alone, "archive.schedule=0 0 29 2 *")))
    helm("uninstall", release, "-n", here)
    (kept,) = get("cronjobs,pvc", "-n", here)["items"]
    assert kept["kind"] == "PersistentVolumeClaim" and "deletionTimestamp" not in kept["metadata"]
