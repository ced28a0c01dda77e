"""Starting a command in the lab as a pod would be: with a service account's files, and no kubeconfig."""

import os
import shutil
from urllib.parse import urlsplit

import yaml

from tests.testbed.kube import kubectl, lab

# In a mount namespace of its own, so the machine's /run stays as it is.
_MOUNT = 'mount -t tmpfs tmpfs /run && mkdir -p "$0" && cp "$1"/* "$0" && shift && exec "$@"'


def as_a_pod(folder, namespace, account):
    """What goes before the command."""
    (files := folder / f"{namespace}-{account}").mkdir(exist_ok=True)
    (files / "token").write_text(kubectl("create", "token", account, "-n", namespace).stdout.strip())
    (files / "namespace").write_text(namespace)
    shutil.copy(lab() / "pki/apiserver.crt", files / "ca.crt")
    server = urlsplit(yaml.safe_load((lab() / "kubeconfig").read_text())["clusters"][0]["cluster"]["server"])
    variables = f"KUBERNETES_SERVICE_HOST={server.hostname}", f"KUBERNETES_SERVICE_PORT={server.port}"
    mounting = "unshare", "--mount", "sh", "-c", _MOUNT, "/run/secrets/kubernetes.io/serviceaccount", files
    return "env", f"KUBECONFIG={os.devnull}", *variables, *mounting
