"""`top` and `doctor` on a live cluster, from the readers and from a real Prometheus."""

import json
import os
import subprocess
import time
from urllib.parse import urlencode

import pytest

from gpuledger.workloads.kinds import JOB_KINDS
from tests.testbed.kube import create, install_crd, kubeconfig_for, kubectl, namespace
from tests.testbed.manual import commands_of
from tests.testbed.objects import A, B, container, job, kubeflow_job, kubeflow_pod, obj, pod
from tests.testbed.processes import BIN, ROOT, environment, eventually, http_get
from tests.testbed.prometheus import ask

GIB = 1024**3
QUEUE = {"kueue.x-k8s.io/queue-name": "research"}


@pytest.fixture(scope="module", autouse=True)
def _jobs(bed, prometheus):
    """Two workers with two cards each, at 98% and 0% between them; a queued job; and a finished one."""
    namespace("team-a")
    for kind in ("PyTorchJob", "MPIJob"):
        install_crd(JOB_KINDS[kind])
    bed.start(job("done", container(gpus=1, seconds=0)))
    kubectl("wait", "--for=condition=Complete", "job/done", "-n", "team-a")
    running = create(kubeflow_job("PyTorchJob", "lm", labels=QUEUE, Master=(1, 0), Worker=(2, 2)))
    bed.start(kubeflow_pod(running, "master", 0, container(), labels=QUEUE))
    for index, load in enumerate(("0.98,20;0,20", "0,20;0,20")):
        bed.start(kubeflow_pod(running, "worker", index, container(gpus=2, load=load), labels=QUEUE), on=[bed.a, bed.b])
    queued = kubeflow_job("PyTorchJob", "big", labels=QUEUE, Worker=(25, 4))
    queued["spec"]["runPolicy"] = {"suspend": True}
    create(queued)

    def settled():
        row = bed.json("top", "job", "lm", "-n", "team-a", "--prometheus", prometheus)[0]
        assert (row["busyGPUs"], row["usedGPUMemory"]) == (pytest.approx(0.98, abs=0.03), 80 * GIB)

    eventually(settled, 120, 1)
    yield
    kubectl("delete", "pytorchjobs", "--all", "-n", "team-a")
    bed.clear("team-a")


def table(text):
    header, *rows = (line.split() for line in text.split("\n\n")[0].splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_queued_running_and_finished_jobs_are_listed(bed):
    text = bed.cli("top", "job", "-n", "team-a").stdout
    columns = ("NAME", "STATUS", "TRAINER", "GPU(Requested)", "GPU(Allocated)", "NODE", "QUEUE", "HELD", "MEMORY")
    assert [[row[column] for column in columns] for row in table(text)] == [
        ["big", "QUEUING", "PYTORCHJOB", "100", "0", "N/A", "research", "0.00", "0.0GiB"],
        ["lm", "RUNNING", "PYTORCHJOB", "4", "4", "192.0.2.10", "research", "1.00", "80.0GiB"],
        ["done", "SUCCEEDED", "JOB", "1", "0", "192.0.2.10", "-", "0.00", "0.0GiB"],
    ]
    assert "Total Allocated/Requested GPUs of Training Jobs: 4/104" in text


@pytest.mark.parametrize("view", [("job", "-A"), ("queue",), ("node",), ("gpu",)])
def test_readers_and_prometheus_give_the_same_table(bed, prometheus, view):
    def steady(*source):
        done = bed.cli("top", *view, *source, "-o", "csv")
        header, *rows = (line.split(",") for line in done.stdout.splitlines())
        assert rows and not done.stderr
        moving = {"duration": lambda cell: "", "busyGPUs": lambda cell: round(float(cell), 1)}
        return [[moving.get(name, str)(cell) for name, cell in zip(header, row, strict=True)] for row in rows]

    eventually(
        lambda: steady() == steady("--prometheus", prometheus) == steady("--prometheus", "monitoring/prometheus")
    )


def test_one_job_shows_each_instance_and_card(bed):
    text = bed.cli("top", "job", "lm", "-n", "team-a").stdout
    master, *workers = (line.split() for line in text.split("Instances:\n")[1].split("\n\n")[0].splitlines()[1:])
    assert master[:7] == ["lm-master-0", "Running", "0", "192.0.2.10", "N/A", "N/A", "N/A"]
    assert [row[-1] == "IDLE" for row in workers] == [False, True, True, True]
    assert "Allocated/Requested GPUs of Job: 4/4" in text


def test_the_past_is_read_from_a_prometheus_that_is_discovered(bed):
    (row,) = bed.json("top", "job", "-n", "team-a", "--at", f"{time.time() - 1:.0f}")
    assert (row["name"], row["heldGPUs"]) == ("lm", 1)


def test_yunikorns_service_is_found_and_asked_through_the_api_server(bed):
    here, labels = namespace("yunikorn"), {"app": "yunikorn"}
    program = (ROOT / "tests/testbed/yunikorn.py").read_text() + (
        "with yunikorn(root=queue('root', children=[queue('root.prod', 4, 8)]), address=('', 9080)):\n"
        "    threading.Event().wait()\n"
    )
    server = {"name": "scheduler", "image": bed.image, "command": ["python", "-c", program]}
    bed.start(pod("scheduler", server, namespace=here, labels=labels))
    ports = [{"name": "web", "port": 9889}, {"name": "core", "port": 9080}]
    create(obj("v1", "Service", "yunikorn-service", namespace=here, spec={"selector": labels, "ports": ports}))

    def has_limits():
        rows = {row["queue"]: (row["guaranteedGPUs"], row["maxGPUs"]) for row in bed.json("top", "queue")}
        assert rows.get("root.prod") == (4, 8)

    try:
        eventually(has_limits)
    finally:
        kubectl("delete", "service,pod", "--all", "-n", here, "--wait=false")


def test_a_tenant_sees_requests_and_one_line_on_why_there_is_no_more(bed, tmp_path):
    kubectl("create", "serviceaccount", "tenant", "-n", "team-a")
    kubectl(
        "create", "rolebinding", "t", "-n", "team-a", "--clusterrole=gpuledger-tenant", "--serviceaccount=team-a:tenant"
    )
    config = kubeconfig_for("tenant", "team-a", tmp_path)
    done = bed.cli("top", "job", "--kubeconfig", config)
    assert [(row["GPU(Allocated)"], row["BUSY"]) for row in table(done.stdout)][1] == ("4", "N/A")
    assert len(done.stderr.splitlines()) == 1 and done.stderr.startswith("No metrics")
    refused = bed.cli("top", "job", "-A", "--kubeconfig", config, status=1)
    assert len(refused.stderr.splitlines()) == 1 and "forbidden" in refused.stderr


def test_the_operators_roles_are_enough_for_every_view(bed, tmp_path):
    account = "--serviceaccount=default:operator"
    kubectl("create", "serviceaccount", "operator")
    kubectl("create", "clusterrolebinding", "operator", "--clusterrole=gpuledger-operator", account)
    for place in ("gpuledger", "monitoring"):
        kubectl("create", "rolebinding", "operator", "-n", place, "--clusterrole=gpuledger-sources", account)
    config = kubeconfig_for("operator", "default", tmp_path)
    for view in (("job", "-A"), ("node", "-d"), ("gpu", A[:8]), ("queue",)):
        done = bed.cli("top", *view, "--kubeconfig", config)
        assert "1.00" in done.stdout or "0.25" in done.stdout
        assert not done.stderr
    bed.cli("audit", "--fail-on", "never", "--kubeconfig", config)
    bed.cli("doctor", "--kubeconfig", config)


def test_it_works_as_a_kubectl_plugin():
    variables = environment(PATH=f"{BIN}:{os.environ['PATH']}")
    done = subprocess.run(["kubectl", "gpuledger", "top", "job", "-A"], capture_output=True, text=True, env=variables)
    assert [row["NAME"] for row in table(done.stdout)] == ["big", "lm", "done"]


def test_arenas_exact_queries_find_each_pods_own_figures(prometheus):
    names = '__name__=~"nvidia_gpu_duty_cycle|nvidia_gpu_memory_used_bytes|nvidia_gpu_memory_total_bytes"'

    def ask(selector):
        answer = json.loads(
            http_get(f"{prometheus}/api/v1/query?{urlencode({'query': f'{{{names}, {selector}}}'})}")[1]
        )
        return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]

    of_job = ask('pod_name=~"lm-master-0|lm-worker-0|lm-worker-1"')
    values = {(labels["__name__"], labels["pod_name"], labels["minor_number"]): value for labels, value in of_job}
    assert len(values) == len(of_job) == 12
    assert values["nvidia_gpu_duty_cycle", "lm-worker-0", "0"] == pytest.approx(98, abs=4)
    assert values["nvidia_gpu_duty_cycle", "lm-worker-1", "0"] == 0
    assert values["nvidia_gpu_memory_used_bytes", "lm-worker-1", "1"] == 20 * GIB
    of_nodes = {
        (labels["minor_number"], labels["uuid"], labels["allocate_mode"]) for labels, _ in ask('node_name=~".*"')
    }
    assert len(of_nodes) == 4 and {("0", A, "share"), ("1", B, "share")} < of_nodes


def test_the_live_screen_follows_its_keys_in_a_real_terminal(tmp_path):
    def tmux(*arguments):
        command = ["tmux", "-u", "-S", tmp_path / "tmux", *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, check=True, env=environment(LANG="C.UTF-8")
        ).stdout

    def after(words, *keys):
        tmux("send-keys", *keys)

        def shown():
            screen = tmux("capture-pane", "-p")
            assert words in screen, screen
            return screen

        return eventually(shown)

    tmux("new-session", "-d", "-x", "100", "-y", "30", f"{BIN}/gpuledger top job lm -n team-a -r; echo left $?; cat")
    try:
        after("Name:")
        rows = [line for line in after("GPUs of Job", "G").splitlines() if "(MiB)" in line]
        assert ["IDLE" in row for row in rows] == [False, True, True, True] and "…" not in "".join(rows)
        assert "\x1b[31m" in tmux("capture-pane", "-p", "-e")
        assert "big" in after("jobs in team-a", "Escape")
        after("1 job in team-a", "/", "b", "i", "g")  # in one burst
        after("2 cards in team-a", "Enter", "3")
        after("left 0", "q")
    finally:
        tmux("kill-server")


def outcomes(bed, status):
    return {check["name"]: check for check in bed.json("doctor", status=status)["checks"]}


def test_doctor_passes_a_sound_installation(bed):
    checks = outcomes(bed, 0)
    links = ("webhook", "certificate", "annotations", "readers", "nvml", "pids", "kubelet", "api-rights", "prometheus")
    assert {name: check["outcome"] for name, check in checks.items()} == dict.fromkeys(links, "ok")


def test_doctor_names_a_failing_driver_and_top_shows_no_zero(bed):
    bed.driver.nvml.failing["*"] = 999
    try:
        eventually(lambda: "nvml-failing" in bed.metrics().problems)
        assert "nvidia-smi" in outcomes(bed, 1)["nvml"]["cure"]
        done = bed.cli("top", "job", "-n", "team-a")
        assert [(row["HELD"], row["BUSY"]) for row in table(done.stdout) if row["NAME"] == "lm"] == [("1.00", "N/A")]
        assert "On gpu-node, the driver answers with errors" in done.stderr
    finally:
        bed.driver.nvml.failing.clear()
    eventually(lambda: not bed.metrics().problems)


def test_doctor_names_a_reader_without_host_pid_or_rights_to_slices(bed, prometheus):
    kubectl("patch", "clusterrole", "gpuledger-reader", "--type=json", "-p", '[{"op":"remove","path":"/rules/1"}]')
    kubectl(
        "patch",
        "daemonset",
        "gpuledger-reader",
        "-n",
        "gpuledger",
        "-p",
        '{"spec":{"template":{"spec":{"hostPID":false}}}}',
    )
    try:
        eventually(lambda: bed.metrics().problems == {"no-host-pid", "dra-forbidden"}, 60, 0.5)
        checks = outcomes(bed, 1)
        assert "hostPID" in checks["pids"]["cure"] and "resourceslices" in checks["api-rights"]["cure"]
        assert not bed.metrics().find("container_gpu_utilization_ratio")
    finally:
        bed.install()
    eventually(lambda: bed.metrics().find("container_gpu_utilization_ratio"), 60, 0.5)
    # The old pod's series linger, so the tests that follow need more than some reader in Prometheus.
    new_pod = f"{bed.pods_of('reader')[0]['status']['podIP']}:9445"

    def is_scraped():
        readers = ask(prometheus, "query", query="gpuledger_reader_info")["result"]
        assert [each["metric"]["instance"] for each in readers] == [new_pod]

    eventually(is_scraped, 60, 0.5)


def documented_commands():
    """Those that can run here as they stand. The self-test needs a card of its own, and has a test of its own."""
    pages = (path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if path.stem != "self-test")
    return list(dict.fromkeys(command for page in pages for command in commands_of(page, "gpuledger", "kubectl")))


@pytest.mark.parametrize("command", documented_commands())
def test_each_command_of_the_manual_runs(command, tmp_path):
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    variables = environment(PATH=f"{BIN}:{os.environ['PATH']}")
    done = subprocess.run(command, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout and done.returncode == ("audit" in command), done.stderr
