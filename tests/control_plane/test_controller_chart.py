"""The controller's values, and its release from an upgrade to a reinstall, on the real API server."""

import base64
import json
import shutil

import pytest
import typer.main
import yaml

from gpuledger.cli.controller_main import app
from gpuledger.workloads.kinds import GPU_USAGE
from tests.testbed import objects
from tests.testbed.kube import CHART, create, get, helm, kubectl, namespace, rendered
from tests.testbed.processes import eventually

ON = "controller.enabled=true"
HOOKS = "https://chat.example.com/T0/$(SECRET)", "https://chat.example.com/other"


def named(*settings, flags=()):
    return {(each["kind"], each["metadata"]["name"]): each for each in rendered(ON, *settings, flags=flags)}


def template_of(release, component="controller"):
    return release["Deployment", f"gpuledger-{component}"]["spec"]["template"]


def container_of(release, component="controller"):
    return template_of(release, component)["spec"]["containers"][0]


@pytest.fixture
def before_the_controller(tmp_path):
    """A chart with the values that `helm upgrade --reuse-values` takes from a release that had none for it."""
    values = shutil.copytree(CHART, tmp_path / "chart") / "values.yaml"
    values.write_text(values.read_text().partition("\ncontroller:")[0])
    return values.parent


def test_the_command_takes_the_values():
    conventions = yaml.safe_load((CHART / "values.yaml").read_text())["conventions"]
    release = named(
        "controller.interval=30s,controller.keepFor=30d,controller.reclaim=off,controller.reclaimGrace=2h",
        "controller.prometheus.url=http://p:9090,controller.prometheus.headers.X-Scope-OrgID=gpus",
        "controller.prometheus.tokenSecret=token,controller.prometheus.caSecret=ca,controller.reclaimPerHour=0",
        "controller.pluginConfig=nvidia/sharing,controller.extraArgs={--idle-for=2h,--cluster=$(HOME)}",
        *(f"conventions.{name}={{a,b}}" for name in conventions),
    )
    container = container_of(release)
    flags = typer.main.get_command(app).make_context(*container["command"], container["args"]).params
    expected = {"interval": "30s", "keep_for": "30d", "reclaim": "off", "reclaim_grace": "2h", "idle_for": "2h"}
    expected |= {"prometheus": "http://p:9090", "plugin_config": "nvidia/sharing", "cluster": "$$(HOME)"}
    assert {name: flags[name] for name in expected} == expected
    assert list(flags.values()).count("a,b") == len(conventions) and flags["reclaim_per_hour"] == 0
    assert list(flags["prometheus_header"]) == ["X-Scope-OrgID=gpus"]
    mounted = {each["mountPath"] for each in container["volumeMounts"]}
    assert {flags[name].lstrip("@").rpartition("/")[0] for name in ("prometheus_token", "prometheus_ca")} < mounted
    assert flags["listen"] == f":{container['ports'][0]['containerPort']}"
    role = release["Role", "gpuledger-plugin-config"]
    assert (role["metadata"]["namespace"], role["rules"][0]["resourceNames"]) == ("nvidia", ["sharing"])


def test_destinations_are_only_in_a_secret_and_a_change_replaces_the_pod(monkeypatch):
    mine = "controller.alertmanager.secret.name=mine"
    release, changed = (named(mine, f"controller.notify.urls={{{','.join(urls)}}}") for urls in (HOOKS, HOOKS[:1]))
    variables = {each["name"]: each.get("valueFrom", {}).get("secretKeyRef") for each in container_of(release)["env"]}
    assert variables["GPULEDGER_ALERTMANAGER"] == {"name": "mine", "key": "urls"}
    source = variables["GPULEDGER_NOTIFY"]
    stored = release["Secret", source["name"]]["data"][source["key"]]
    monkeypatch.setenv("GPULEDGER_NOTIFY", base64.b64decode(stored).decode())
    assert tuple(typer.main.get_command(app).make_context("controller", []).params["notify"]) == HOOKS
    assert "chat.example.com" not in json.dumps(list(release.values()))
    assert template_of(release) != template_of(changed)


@pytest.mark.parametrize(("written", "mode"), [("on", "on"), ('"on"', "on"), ("off", "off"), ("dry-run", "dry-run")])
def test_only_on_gives_a_right_to_change_jobs_however_yaml_reads_it(tmp_path, written, mode):
    (values := tmp_path / "values.yaml").write_text(f"controller: {{reclaim: {written}}}")
    release = named(flags=("-f", values))
    assert f"--reclaim={mode}" in container_of(release)["args"]
    rules = [rule for each in release.values() if each["kind"] == "ClusterRole" for rule in each["rules"]]
    changed = {name for rule in rules if {"patch", "update", "delete"} & {*rule["verbs"]} for name in rule["resources"]}
    assert bool(changed - {"gpuusages", "mutatingwebhookconfigurations"}) == (mode == "on")


@pytest.mark.parametrize(
    ("setting", "advises"), [(ON, True), ("controller.advice=false", False), ("controller.enabled=false", False)]
)
def test_the_webhook_reads_receipts_only_to_give_advice(setting, advises):
    release = named(setting)
    assert ({"name": "GPULEDGER_ADVICE", "value": "true"} in container_of(release, "webhook").get("env", ())) == advises
    assert ("gpuusages" in json.dumps(release["ClusterRole", "gpuledger-webhook"])) == advises


def test_it_is_scraped_and_may_scrape_the_readers():
    closed = "networkPolicy.enabled=true,networkPolicy.metricsFrom[0].ipBlock.cidr=192.0.2.0/24"
    release = named(closed, "metrics.serviceMonitor=true")
    labels = template_of(release)["metadata"]["labels"]
    service = release["Service", "gpuledger-controller"]
    assert service["spec"]["selector"] == labels and service["spec"]["ports"][0]["name"] == "metrics"
    assert release["NetworkPolicy", "gpuledger-controller"]["spec"]["podSelector"]["matchLabels"] == labels
    peers = [peer for rule in release["NetworkPolicy", "gpuledger-reader"]["spec"]["ingress"] for peer in rule["from"]]
    assert {"podSelector": {"matchLabels": labels}} in peers
    assert template_of(named())["metadata"]["annotations"]["prometheus.io/port"] == "9446"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("controller.interval=5m", "interval"),
        ("controller.reclaim=yes", "reclaim"),
        ("controller.notify.urls={chat.example.com}", "urls"),
        ("controller.notify.urls={http://a},controller.notify.secret.name=mine", "choose controller.notify.urls or"),
        ("controller.prometheus.tokenSecret=token", "controller.prometheus.url is needed"),
        ("controller.pluginConfig=sharing", "pluginConfig"),
    ],
)
def test_an_impossible_value_is_refused(setting, message):
    done = helm("template", CHART, "--set", f"{ON},{setting}", check=False)
    assert done.returncode and message in done.stderr


@pytest.mark.parametrize("settings", ["logLevel=info", ON, f"{ON},controller.notify.secret.name=mine"])
def test_a_release_that_had_no_controller_gets_its_defaults(before_the_controller, settings):
    flags = "--set", f"networkPolicy.enabled=true,metrics.serviceMonitor=true,{settings}"
    assert helm("template", before_the_controller, *flags).stdout == helm("template", CHART, *flags).stdout


def test_it_runs_as_restricted_and_its_receipts_outlive_the_release(before_the_controller):
    here = namespace("kept", **{"pod-security.kubernetes.io/enforce": "restricted"})
    alone = "--set=webhook.enabled=false,reader.enabled=false"
    kubectl("delete", "crd", str(GPU_USAGE), "--ignore-not-found")  # another test's, which Helm would not adopt

    def upgrade(setting):
        return helm("upgrade", "kept", CHART, "-n", here, "--reuse-values", "--set", setting).stdout

    helm("install", "kept", before_the_controller, "-n", here, alone)
    try:
        assert "Reclaiming is a dry run" in upgrade(ON)
        (pod,) = eventually(lambda: get("pods", "-n", here)["items"])
        assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        spec = {"job": {"kind": "Job", "name": "lm"}}
        receipt = create(objects.obj("gpuledger.io/v1alpha1", "GPUUsage", "lm", namespace=here, spec=spec))
        assert "controller" not in upgrade("controller.enabled=false").partition("NOTES:")[2]
        assert not get("deployments", "-n", here)["items"]
        upgrade(ON)
        helm("uninstall", "kept", "-n", here)
        assert "kept-" not in kubectl("get", "clusterroles,validatingadmissionpolicies", "-o", "name").stdout
        helm("install", "kept", CHART, "-n", here, alone, "--set", ON)
        assert get("gpuusages", "-n", here)["items"] == [receipt]
    finally:
        helm("uninstall", "kept", "-n", here, "--ignore-not-found")
        kubectl("delete", "gpuusages", "--all", "-n", here, check=False)
