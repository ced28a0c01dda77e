"""What the webhook, a node reader and `top -r` ask of the real API server while nothing happens."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result, audited_requests, create_all
from gpuledger.workloads.kinds import NODE, POD
from tests.testbed.driver import DriverServer
from tests.testbed.kube import apply, kubeconfig_for, kubectl, namespace, rendered
from tests.testbed.objects import GPU, cards, node, obj, pod
from tests.testbed.processes import eventually, free_port, running
from tests.testbed.webhook import issue, served

QUIET_SECONDS = 600
_ACCOUNTS = {
    "gpuledger-webhook": "Lists by the webhook in ten quiet minutes",
    "gpuledger-reader": "Lists by a node reader in them",
    "gpuledger-top": "Lists by `top job -A -r` in them, after its first screen",
}


def _asked(verb: str) -> Counter[str]:
    return Counter(each["user"]["username"].rpartition(":")[2] for each in audited_requests() if each["verb"] == verb)


def quiet_lists(folder: Path) -> Iterator[Result]:
    namespace("gpuledger", **{"resource.kubernetes.io/admin-access": "true"})
    chart = [
        each for each in rendered("sidecar.enabled=true") if "Role" in each["kind"] or each["kind"] == "ServiceAccount"
    ]
    apply(*chart, obj("v1", "ServiceAccount", "gpuledger-top", namespace="gpuledger"))
    kubectl(
        "create",
        "clusterrolebinding",
        "top",
        "--clusterrole=gpuledger-operator",
        "--serviceaccount=gpuledger:gpuledger-top",
    )
    create_all(NODE, [node("quiet", {GPU: "8"})])
    create_all(POD, [pod("waits", namespace=namespace("team-a"), schedulerName="nobody")])
    webhook, reader, top = (f"--kubeconfig={kubeconfig_for(each, 'gpuledger', folder)}" for each in _ACCOUNTS)
    with contextlib.ExitStack() as stack:
        driver = stack.enter_context(DriverServer(folder, cards(8)))
        of_reader = reader, "--node-name=quiet", f"--listen=127.0.0.1:{free_port()}", f"--kubelet-socket={folder}/none"
        processes = [
            stack.enter_context(served(issue(folder), webhook, "--sidecar-image=gpuledger")).process,
            stack.enter_context(running("gpuledger-reader", *of_reader, **driver.environment)),
            stack.enter_context(running("gpuledger", "top", "job", "-A", "-r", top)),
        ]
        eventually(lambda: "waits" in processes[2].log() and _asked("list").keys() == _ACCOUNTS.keys(), 60, 1)
        time.sleep(10)
        at_first, watches = _asked("list"), _asked("watch")
        time.sleep(QUIET_SECONDS)
        lists, watches = _asked("list") - at_first, _asked("watch") - watches
        assert all(each.poll() is None for each in processes), [each.log() for each in processes]
    for account, what in _ACCOUNTS.items():
        yield Result(
            what, f"{at_first[account]} at its start; {watches[account]} watches renewed", lists[account], "", 0
        )
