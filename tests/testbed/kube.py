"""kubectl and helm against the lab cluster. They refuse to run anywhere else."""

import json
import os
import signal
import subprocess
from pathlib import Path

import yaml

from tests.testbed.processes import ROOT, eventually

CHART = ROOT / "deploy/chart"


def lab():
    folder = os.environ.get("LAB")
    if not folder or os.environ.get("KUBECONFIG") != f"{folder}/kubeconfig":
        raise RuntimeError("these tests change their cluster, so they run only under tests/lab/with-cluster: make e2e")
    return Path(folder)


def _run(*command, stdin=None, check=True):
    lab()
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    assert not check or done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}"
    return done


def kubectl(*arguments, stdin=None, check=True):
    return _run("kubectl", *arguments, stdin=stdin, check=check)


def helm(*arguments, check=True):
    return _run("helm", *arguments, check=check)


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "-o", "json").stdout)


def _as_list(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def apply(*objects):
    kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=_as_list(objects))


def create(obj, *flags):
    """The object as it was stored."""
    return json.loads(kubectl("create", "-f", "-", "-o", "json", *flags, stdin=json.dumps(obj)).stdout)


def namespace(name, **labels):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}, account)
    return name


def rendered(*settings, flags=()):
    values = [part for setting in settings for part in ("--set", setting)]
    text = helm("template", "gpuledger", CHART, "-n", "gpuledger", *values, *flags).stdout
    return [obj for obj in yaml.safe_load_all(text) if obj]


def kubeconfig_for(account, of_namespace, folder):
    """A kubeconfig with only that service account's rights."""
    config = yaml.safe_load((lab() / "kubeconfig").read_text())
    config["users"][0]["user"] = {"token": kubectl("create", "token", account, "-n", of_namespace).stdout.strip()}
    config["contexts"][0]["context"]["namespace"] = of_namespace
    path = Path(folder, f"{of_namespace}-{account}.kubeconfig")
    path.write_text(yaml.safe_dump(config))
    return path


def install_crd(kind):
    """The project's real CRD where SAMPLES names a folder that has it; otherwise one that accepts any spec."""
    real = sorted(Path(os.environ.get("SAMPLES", "/nonexistent"), "crds").glob(f"{kind.group}_{kind.plural}.*yaml"))
    if real:
        kubectl("apply", "--server-side", "-f", real[-1])
    else:
        version = {"name": kind.versions[0], "served": True, "storage": True, "subresources": {"status": {}}}
        version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        names = {"kind": kind.name, "plural": kind.plural}
        spec = {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]}
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        apply(head | {"metadata": {"name": str(kind)}, "spec": spec})
    eventually(lambda: kubectl("get", str(kind), check=False).returncode == 0)


def stop_component(name):
    """Kill one of the lab's own processes. Returns what starts it again."""
    pid_file = lab() / f"{name}.pid"
    pid = int(pid_file.read_text())
    command = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    assert Path(command[0]).name == name
    os.kill(pid, signal.SIGKILL)

    def start_again():
        with (lab() / "log" / f"{name}.log").open("a") as log:
            pid_file.write_text(
                str(
                    os.posix_spawnp(
                        name,
                        command,
                        os.environ,
                        file_actions=[(os.POSIX_SPAWN_DUP2, log.fileno(), 1), (os.POSIX_SPAWN_DUP2, log.fileno(), 2)],
                    )
                )
            )

    return start_again
