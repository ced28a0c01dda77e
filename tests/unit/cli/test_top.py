import csv
import io
import os
import pty
import subprocess
import sys

import pytest
import yaml

from gpuledger.cluster.http import Endpoint
from gpuledger.cluster.yunikorn import YuniKorn
from gpuledger.simulator.machine import GIB, MigInstance
from gpuledger.sources.figures import Figures, Use
from tests.testbed.api import api_of, kubeconfig
from tests.testbed.objects import (
    GPU,
    A,
    cards,
    container,
    job,
    kubeflow_job,
    kubeflow_pod,
    owner,
    owner_of,
    pod,
    sharing_labels,
    stored,
)
from tests.testbed.objects import node as node_object
from tests.testbed.processes import BIN, environment, eventually, free_port, running
from tests.testbed.simulated import Node
from tests.testbed.webhook import InProcess, issue
from tests.testbed.yunikorn import queue, yunikorn

STARTED = {"startTime": "2026-01-01T00:00:00Z", "hostIP": "10.0.0.7", "podIP": "10.1.0.9"}
PLACEHOLDER = {"internal.yunikorn.apache.org/placeholder": "true"}


@pytest.fixture
def training(tmp_path, connect):
    """Two workers with two whole cards each, at 98% and 0%, and memory full on both."""
    node = Node(tmp_path, cards(12), replicas=1)
    parent = stored(
        kubeflow_job("TFJob", "style", Chief=(1, 0), Worker=(2, 2)), conditions=[{"type": "Running", "status": "True"}]
    )
    pods = [node.put(stored(kubeflow_pod(parent, "chief", 0, container()), **STARTED))]
    for index, pair in ((2, (2, 10)), (10, (0, 1))):
        pods.append(node.put(stored(kubeflow_pod(parent, "worker", index, container(gpus=2)), **STARTED)))
        for gpu, duty in zip((node.gpus[each] for each in pair), (0.98, 0), strict=True):
            node.give(pods[-1], "main", gpu.uuid)
            node.run(gpu, pods[-1], "main", duty, gib=47)
    reader = node.start_reader()
    node.advance(60)
    objects = [parent, *pods, node_object("gpu-node", {GPU: "12"}, **sharing_labels(1)), node_object("cpu", {})]
    connect(objects, reader)
    return objects


def test_the_list_has_arenas_columns_and_total_with_ours_beside_them(cli, training):
    shown = cli("top", "job")
    assert (
        " ".join(shown.rows[0])
        == "NAME STATUS TRAINER AGE GPU(Requested) GPU(Allocated) NODE QUEUE HELD BUSY MEMORY USER IDLE"
    )
    assert shown.rows[1][:3] + shown.rows[1][4:] == [
        "style",
        "RUNNING",
        "TFJOB",
        "4",
        "4",
        "10.0.0.7",
        "-",
        "4.00",
        "1.96",
        "188.0GiB",
        "-",
        "-",
    ]
    assert "Total Allocated/Requested GPUs of Training Jobs: 4/4" in shown.out and shown.err == ""


def test_one_job_shows_its_idle_cards_with_pods_and_cards_in_numeric_order(cli, training):
    rows = [row for row in cli("top", "job", "style").rows if any("(MiB)" in cell for cell in row)]
    assert [row[0] for row in rows] == ["style-worker-2", "10", "style-worker-10", "1"]
    assert rows[0][4:7] == ["2", "98.0%", "48128.0/49152.0(MiB)"]
    assert [row[-1] == "IDLE" for row in rows] == [False, True, False, True]
    assert "style-worker-2 " not in cli("top", "job", "style", "-i", "style-worker-10").out


def test_json_and_yaml_keep_arenas_fields(cli, training):
    (found,) = cli("top", "job", "style", "-o", "json").json()
    of_job = {
        "uuid",
        "name",
        "namespace",
        "duration",
        "status",
        "trainer",
        "tensorboard",
        "chiefName",
        "instances",
        "priority",
    }
    of_job |= {"requestGPUs", "allocatedGPUs", "creationTimestamp"}
    assert found.keys() >= of_job | {"modelName", "modelVersion", "modelSource"}
    assert (found["trainer"], found["chiefName"], found["creationTimestamp"]) == ("tfjob", "style-chief-0", 1767225600)
    worker = found["instances"][1]
    assert worker.keys() >= {
        "ip",
        "status",
        "name",
        "age",
        "node",
        "nodeIP",
        "chief",
        "requestGPUs",
        "creationTimestamp",
    }
    assert worker["gpuMetrics"]["2"] == {"gpuDutyCycle": 98.0, "usedGPUMemory": 47 * GIB, "totalGPUMemory": 48 * GIB}
    assert yaml.safe_load(cli("top", "job", "-o", "yaml").out)[0].keys() >= of_job | {
        "modelname",
        "modelversion",
        "modelsource",
    }


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (("-T", "Tensorflow"), 1),
        (("-T", "tf"), 1),
        (("-T", "py"), 0),
        (("tfjob/style",), 1),
        (("team-a/style", "-n", "x"), 1),
        (("-n", "x"), 0),
        (("--allNamespaces",), 1),
        (("--queue", "q"), 0),
    ],
)
def test_arenas_filters_keep_their_meaning(cli, training, arguments, count):
    assert len(cli("top", "job", *arguments, "-o", "json").json()) == count


def test_global_flags_may_come_first(cli, training):
    assert cli("-n", "x", "top", "job", "-o", "json").json() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("job", "stlye"), "no job 'stlye' in namespace team-a; did you mean style?"),
        (("job", "style", "-i", "style-worker-3"), "did you mean style-worker-"),
        (("job", "-T", "pytorh"), "did you mean pytorch"),
        (("node", "gpu-nod"), "did you mean gpu-node?"),
        (("gpu", "GPU-99"), "no card 'GPU-99'"),
        (("job", "--at", "1h ago"), "--at needs a Prometheus"),
        (("job", "--context", "other"), "no context 'other'; it has: test"),
        (("job", "--config", "/missing"), "kubeconfig /missing does not exist"),
    ],
)
def test_an_error_is_one_line(cli, training, arguments, message):
    failed = cli("top", *arguments)
    assert (failed.status, failed.out, len(failed.err.splitlines())) == (1, "", 1) and message in failed.err


def test_no_cluster_and_a_cluster_that_is_down_are_errors(cli, tmp_path):
    assert "no cluster" in cli("top", "job").err
    down = cli("top", "job", "--kubeconfig", kubeconfig(tmp_path / "k", f"http://127.0.0.1:{free_port()}"))
    assert down.status == 1 and down.err.endswith("Connection refused\n")
    assert cli("audit").status == 2


def test_job_totals_are_the_nodes_and_the_cards(cli, training):
    (of_node,) = cli("top", "node", "-m", "e", "-o", "json").json()["gpuExclusiveNodes"]
    assert (of_node["totalGPUs"], of_node["allocatedGPUs"], of_node["heldGPUs"], of_node["busyGPUs"]) == (
        12,
        4,
        4,
        1.96,
    )
    assert ["4/12", "(33.3%)"] in cli("top", "node").rows and "gpu2,gpu10" in cli("top", "node", "-d").out
    by_idle = cli("top", "gpu", "--sort-by", "idle", "-o", "json").json()
    assert [(each["id"], each["heldGPUs"], each["unattributedGPUs"]) for each in by_idle[:2]] == [
        ("1", 1, 0),
        ("10", 1, 0),
    ]
    assert ["(unattributed)", "0.00"] in cli("top", "gpu", A[4:10]).rows


def test_with_no_metrics_requests_still_show_with_one_line_on_why(cli, training, monkeypatch):
    monkeypatch.setenv("GPULEDGER_READER", f"http://127.0.0.1:{free_port()}")
    shown = cli("top", "job")
    assert (shown.status, shown.rows[1][4:6], shown.rows[1][-5:-2]) == (0, ["4", "4"], ["N/A"] * 3)
    assert shown.err.startswith("No metrics") and shown.err.endswith("Connection refused\n")


def test_a_node_with_no_reader_is_named_and_the_job_is_marked_as_partly_known(cli, training):
    training.append(stored(kubeflow_pod(training[0], "worker", 3, container(gpus=2), nodeName="dark")))
    shown = cli("top", "job")
    assert shown.rows[1][-5:-3] == ["4.00+", "1.96+"] and "No reader answers on dark" in shown.err


def test_a_partly_scheduled_job_counts_in_the_total_and_a_cronjobs_run_is_not_a_second_row(cli, connect):
    wide, cron = stored(job("wide", pods=3)), stored(job("nightly") | {"kind": "CronJob"}, active=[{}])
    cron["spec"] = {"jobTemplate": {"spec": cron["spec"]}}
    run = stored(job("nightly-1"))
    run["metadata"]["ownerReferences"] = [owner_of(cron)]
    pods = [
        stored(pod("a", owned_by=owner_of(wide), nodeName="n")),
        stored(pod("b", owned_by=owner_of(wide)), phase="Pending"),
    ]
    connect(
        [
            wide,
            cron,
            run,
            *pods,
            stored(pod("c", owned_by=owner_of(run), nodeName="n")),
            stored(job("cpu", container())),
        ]
    )
    shown = cli("top", "job")
    assert [row[:3] for row in shown.rows[1:4]] == [["wide", "PENDING", "JOB"], ["nightly", "RUNNING", "CRONJOB"], []]
    assert "Training Jobs: 2/4" in shown.out


def test_under_yunikorn_queues_are_real_and_placeholders_are_not_counted_twice(cli, connect, node):
    def under_yunikorn(name, app_id, **options):
        labels = {"applicationId": app_id, "queue": "root.wish"}
        return pod(name, labels=labels, schedulerName="yunikorn", **options)

    gang = [
        stored(under_yunikorn(f"w{n}", "app", owned_by=owner("batch/v1", "Job", "gang")), phase="Pending")
        for n in range(3)
    ]
    shared_id = [node.put(stored(under_yunikorn(name, "yunikorn-team-a-autogen"))) for name in ("one", "two")]
    reserved = node.put(stored(under_yunikorn("tg-app-x", "app", annotations=PLACEHOLDER)))
    for each in (*shared_id, reserved):
        node.give(each, "main", node.free_id(node.a))
    root = queue("root", children=[queue("root.real", 4, 8), queue("root.team-a"), queue("root.spare", maximum=2)])
    with yunikorn({"app": "root.real", "yunikorn-team-a-autogen": "root.team-a"}, root) as server:
        connect([*gang, *shared_id, reserved], node.start_reader(yunikorn=YuniKorn(Endpoint(server.url))))
        eventually(lambda: not node.after(5).find("container_gpu_info", queue="root.wish"))
        queues = cli("top", "queue", "--yunikorn-url", server.url, "-o", "json").json()
    figures = ("queue", "guaranteedGPUs", "maxGPUs", "heldGPUs", "placeholderGPUs", "pendingGPUs")
    assert [[each[key] for key in figures] for each in queues] == [
        ["root.real", 4, 8, 0, 1, 2],
        ["root.spare", None, 2, None, 0, 0],
        ["root.team-a", None, None, 0.5, 0, 0],
    ]
    jobs = cli("top", "job", "-o", "json").json()
    assert [(each["name"], each["requestGPUs"], each["allocatedGPUs"], each["reservedGPUs"]) for each in jobs] == [
        ("gang", 3, 0, 1),
        ("one", 1, 1, 0),
        ("two", 1, 1, 0),
    ]


def test_mig_reads_not_available_and_never_idle(cli, connect, tmp_path):
    node = Node(tmp_path, cards(1, instances=[instance := MigInstance("MIG-1", "1g.10gb", 9, 10 * GIB)]), replicas=1)
    node.run(node.a, node.tenant("eval", instance), "main", 0.5, gib=4).instance = instance
    connect(None, node.start_reader())
    node.advance(10)
    shown = cli("top", "job", "eval").out
    assert "4096.0/10240.0(MiB)" in shown and "n/a (MIG)" in shown and "IDLE" not in shown


HOSTILE = '=1+1 "q"\n\x1b[31m[bold]\u202e\\'


def test_text_from_the_cluster_stays_text(cli, connect, node):
    made = node.tenant(
        "p", node.a, 0.5, annotations={"gpuledger.io/queue": HOSTILE}, labels={"cost-centre": "a", "cost_centre": "b"}
    )
    connect([made], node.start_reader())
    metrics = node.after(5)
    assert metrics.one("container_gpu_held_ratio").labels["queue"] == HOSTILE
    assert not any({"job", "instance"} & each.labels.keys() for each in metrics.samples)
    assert (
        r"\n\x1b[31m[bold]\u202e" in cli("top", "job").out
        and cli("top", "job", "-o", "json").json()[0]["queue"] == HOSTILE
    )
    assert next(csv.DictReader(io.StringIO(cli("top", "job", "-o", "csv").out)))["queue"].startswith("'=1+1")


def test_a_sidecars_figures_are_used_only_where_the_node_has_no_reader(cli, connect, node):
    made = node.put(stored(InProcess().admit(pod("p", labels={"gpuledger.io/sidecar": "true"}))))
    node.give(made, "main", node.free_id(node.a))
    reader, sidecar = node.start_reader(), node.start_sidecar(made)
    node.run(node.a, made, "main", 0.5)
    node.advance(10)
    for sources in ((reader, sidecar), (sidecar,)):
        connect([made], *sources)
        assert cli("top", "job", "-o", "json").json()[0]["busyGPUs"] == 0.5
    audited = cli("audit")
    assert audited.status == 2 and "gpu-node (sidecars only)" in audited.out


def test_the_time_of_a_sharer_that_has_just_ended_is_not_shown_as_unattributed(cli, connect, node):
    ended = node.tenant("ended", node.a, 0.8)
    connect(None, node.start_reader())
    node.advance(60)
    node.delete(ended)
    node.advance(5)
    (card,) = cli("top", "gpu", A, "-o", "json").json()
    assert card["busyGPUs"] > 0.7 and card["unattributedGPUs"] == 0


def on_terminal(*arguments, **variables):
    main, terminal = pty.openpty()
    with subprocess.Popen(
        [BIN / "gpuledger", *arguments],
        stdout=terminal,
        env=os.environ | {"COLUMNS": "100", "TERM": "xterm"} | variables,
    ):
        os.close(terminal)
        chunks = []
        try:
            while chunk := os.read(main, 65536):
                chunks.append(chunk)
        except OSError:  # Linux's end of a terminal
            pass
    os.close(main)
    return b"".join(chunks).decode()


@pytest.mark.parametrize("view", [("job", "-A"), ("job", "style"), ("node",), ("node", "-d"), ("gpu",), ("queue",)])
def test_every_view_fits_100_columns_and_no_color_is_honoured(cli, training, view):
    training.append(stored(pod("a-generated-name-that-goes-on-" * 3, namespace="a-rather-long-namespace")))
    plain = on_terminal("top", *view, NO_COLOR="1")
    assert "\x1b" not in plain and 40 < max(map(len, plain.splitlines())) <= 100


def test_an_idle_card_is_red_on_a_terminal_only(cli, training):
    assert (
        "\x1b[1;31mIDLE" in on_terminal("top", "job", "style", NO_COLOR="")
        and "\x1b" not in cli("top", "job", "style").out
    )


def test_refresh_in_a_pipe_prints_timestamped_blocks(cli, training):
    with running(
        "gpuledger", "top", "job", "style", "-r", **{key: os.environ[key] for key in ("KUBECONFIG", "GPULEDGER_READER")}
    ) as process:
        eventually(lambda: process.log().count("-" * 43 + " 20") >= 2)
        assert process.log().count("Instances:") >= 2 and "\x1b" not in process.log()


def test_kubeconfigs_are_merged_as_kubectl_does_and_a_credential_plugin_is_run(cli, serve, tmp_path, monkeypatch):
    credential = (
        '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "t0"}}'
    )

    def plugin(code):
        return {
            "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", code]}
        }

    url = serve(api_of([stored(pod("first"))], token="t0"))
    users = {
        "first": plugin(f"print({credential!r})"),
        "second": {"token": "wrong"},
        "third": plugin("exit('expired')"),
    }
    files = [kubeconfig(tmp_path / name, url, name, user=user) for name, user in users.items()]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["/missing", *files]))
    assert cli("top", "job").rows[1][0] == "first"
    assert "refused the credentials" in cli("top", "job", "--context", "second").err
    assert "credential plugin failed" in cli("top", "job", "--context", "third").err


def test_the_kubeconfigs_proxy_is_used(cli, serve, tmp_path):
    path = tmp_path / "k"
    kubeconfig(path, f"http://127.0.0.1:{free_port()}")
    config = yaml.safe_load(path.read_text())
    config["clusters"][0]["cluster"]["proxy-url"] = serve(api_of([stored(pod("behind"))]))
    path.write_text(yaml.safe_dump(config))
    assert cli("top", "job", "--kubeconfig", path).rows[1][0] == "behind"


def test_prometheus_is_verified_and_gets_the_token_and_the_tenant_header(cli, serve, tmp_path):
    seen = []
    url = serve(
        lambda request: seen.append((request.path, request.headers)) or (403, b"no such tenant"), issue(tmp_path)
    )
    (tmp_path / "token").write_text("s3cret\n")
    flags = (
        "--prometheus",
        f"{url}/prom",
        "--prometheus-token",
        f"@{tmp_path}/token",
        "--prometheus-header",
        "X-Scope-OrgID: a=b",
    )
    assert "unable to get local issuer certificate" in cli("top", "job", *flags).err and not seen
    assert "answered 403: no such tenant" in cli("top", "job", *flags, "--prometheus-ca", tmp_path / "ca.crt").err
    path, headers = seen[0]
    assert path.startswith("/prom/api/v1/query?") and (headers["Authorization"], headers["X-Scope-OrgID"]) == (
        "Bearer s3cret",
        "a=b",
    )


def test_the_shell_completes_commands():
    asked = environment(_GPULEDGER_COMPLETE="complete_bash", COMP_WORDS="gpuledger top q", COMP_CWORD="2")
    assert subprocess.check_output([BIN / "gpuledger"], env=asked, text=True).split() == ["queue"]


def test_a_node_whose_gpu_resource_is_not_known_has_no_total(cli, connect):
    offers = {"odd": {"acme.io/gpu-slice": "40"}, "fabric": {"rdma/gpu-nic": "4"}, "plain": {GPU: "2"}}
    connect([node_object(name, amounts) for name, amounts in offers.items()])
    rows = csv.DictReader(io.StringIO(cli("top", "node", "-o", "csv").out))
    assert {row["name"]: row["totalGPUs"] for row in rows} == {"odd": "", "fabric": "0", "plain": "2"}
    assert "(see --gpu-resources): odd" in cli("top", "node").out
    assert "0/42" in cli("top", "node", "--gpu-resources", "acme.io/gpu-slice").out


def test_memory_that_a_reader_does_not_know_marks_the_jobs_sum():
    known, unknown = Use({}, memory=1.0), Use({})
    assert [Figures.of(uses).is_partial for uses in ([known, known], [known, unknown])] == [False, True]
