"""A real node with four simulated cards: A and B time-sliced by the device plugin, C and D under DRA."""

import json
import os
import subprocess
import time

import pytest
import yaml

from tests.testbed import objects
from tests.testbed.driver import DriverServer
from tests.testbed.kube import CHART, apply, create, get, helm, kubectl, lab, namespace
from tests.testbed.plugins import DevicePlugin, DraPlugin
from tests.testbed.processes import ROOT, Scrape, eventually, http_get, run

IMAGE = "localhost/gpuledger"

collect_ignore = ["test_upgrade.py"]  # it needs a node of its own, and runs only where it is named


class Bed:
    image = f"{IMAGE}:lab"

    def __init__(self, driver):
        self.driver = driver
        self.a, self.b, self.c, self.d = driver.machine.gpus
        self.plugin, self.dra = DevicePlugin([self.a, self.b], replicas=4), DraPlugin(driver.folder)

    @staticmethod
    def load_image(tag):
        archive = f"{os.environ['LAB_TOOLS']}/image/{tag}.tar"
        subprocess.run(["ctr", "-n", "k8s.io", "images", "import", archive], check=True, stdout=subprocess.DEVNULL)

    @staticmethod
    def install(*settings, chart=CHART):
        settings = (
            f"image.repository={IMAGE}",
            "image.tag=lab",
            "sidecar.enabled=true",
            "reader.interval=1s",
            *settings,
        )
        values = [part for each in (*settings, "reader.arenaMetrics=true") for part in ("--set", each)]
        flags = ("--wait", "--force-conflicts")  # some tests patch the release to break it
        helm("upgrade", "--install", "gpuledger", chart, "-n", "gpuledger", "--create-namespace", *flags, *values)

    @staticmethod
    def pods_of(component):
        pods = get("pods", "-n", "gpuledger", "-l", f"app.kubernetes.io/component={component}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def pids_of(self, component, pods=None):
        pods = pods or self.pods_of(component)
        ids = [each["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2] for each in pods]
        tasks = subprocess.check_output(["ctr", "-n", "k8s.io", "tasks", "list"], text=True)
        return [int(line.split()[1]) for line in tasks.splitlines() if line.split()[0] in ids]

    @staticmethod
    def scrape(pod, port=9445):
        return Scrape(http_get(f"http://{pod['status']['podIP']}:{port}/metrics")[1])

    def metrics(self):
        return self.scrape(self.pods_of("reader")[0])

    def wait_for_reader(self):
        eventually(lambda: self.metrics().value("gpu_replicas", gpu_uuid=objects.A) == 4, 60, 0.5)

    def replace_reader(self):
        kubectl("delete", "pod", "-n", "gpuledger", "-l", "app.kubernetes.io/component=reader")
        eventually(lambda: self.metrics().find("gpu_info"), 60, 0.5)

    def start(self, obj, on=(), pods=1):
        """Submit it, with its replicas on these cards, and return its pods once they run."""
        self.plugin.preferred = list(on)
        meta = create(obj)["metadata"]

        def running():
            every = get("pods", "-n", meta["namespace"])["items"]
            own = [pod for pod in every if f"{pod['metadata']['name']}-".startswith(f"{meta['name']}-")]
            assert [pod["status"]["phase"] in ("Running", "Succeeded") for pod in own] == [True] * pods, [
                pod["status"] for pod in own
            ]
            return own

        return eventually(running, 90, 0.3)

    def clear(self, name):
        kubectl("delete", "jobs,deployments,statefulsets", "--all", "-n", name)
        kubectl("delete", "pods,resourceclaims", "--all", "-n", name, "--timeout=90s")
        eventually(lambda: not self.metrics().find("container_gpu_info", namespace=name), 60, 0.5)

    @staticmethod
    def cli(*arguments, status=0, **variables):
        done = run("gpuledger", *arguments, **variables)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, status=0):
        return json.loads(self.cli(*arguments, "-o", "json", status=status).stdout)


@pytest.fixture(scope="session")
def cards():
    return objects.cards(4, timer_offset=60 - time.time())  # as if the node had booted a minute ago


@pytest.fixture(scope="session")
def bare_bed(cards):
    """The node with its driver, its plugins and our image, before gpuledger is installed."""
    with DriverServer(lab() / "gpu", cards) as driver:
        Bed.load_image("lab")
        driver.follow_processes()
        bed = Bed(driver)
        bed.plugin.register()
        bed.dra.offer([bed.c, bed.d])
        bed.dra.register()
        yield bed
        bed.plugin.stop()
        bed.dra.stop()


@pytest.fixture(scope="session")
def bed(bare_bed):
    bare_bed.install()
    bare_bed.wait_for_reader()
    bare_bed.b.ring_stops_when_idle = True  # only now, since a card that never gave a sample is never called idle
    return bare_bed


@pytest.fixture(scope="session")
def prometheus(bed):
    """The real Prometheus, in a pod behind a Service, with the scrape configuration that we ship. Gives its URL."""
    here, labels = namespace("monitoring"), {"app.kubernetes.io/name": "prometheus"}
    config = yaml.safe_load((ROOT / "deploy/examples/prometheus-scrape.yaml").read_text())
    config["global"] = {"scrape_interval": "2s", "scrape_timeout": "2s"}
    server = {
        "name": "prometheus",
        "image": bed.image,
        "command": [
            "/tools/prometheus-with-discovery",
            "--config.file=/config/prometheus.yml",
            "--storage.tsdb.path=/tmp/data",
        ],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("tools", "config")],
    }
    volumes = [
        {"name": "tools", "hostPath": {"path": f"{os.environ['LAB_TOOLS']}/bin"}},
        {"name": "config", "configMap": {"name": "prometheus"}},
    ]
    kubectl("create", "clusterrolebinding", "prometheus", "--clusterrole=view", f"--serviceaccount={here}:default")
    apply(
        objects.obj("v1", "ConfigMap", "prometheus", namespace=here, data={"prometheus.yml": yaml.safe_dump(config)}),
        objects.obj(
            "v1",
            "Service",
            "prometheus",
            namespace=here,
            labels=labels,
            spec={"selector": labels, "ports": [{"port": 9090}]},
        ),
    )
    (pod,) = bed.start(objects.pod("prometheus", server, namespace=here, labels=labels, volumes=volumes))
    url = f"http://{pod['status']['podIP']}:9090"
    eventually(lambda: "gpu-node" in http_get(f"{url}/api/v1/query?query=gpuledger_reader_info")[1], 90, 0.5)
    return url
