"""Finding the cluster as kubectl does, or from inside a pod."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
import yaml

from gpuledger.cluster.errors import NoClusterError
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.objects import text

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Connection(NamedTuple):
    host: str
    namespace: str
    pool: urllib3.PoolManager
    authorization: Callable[[], str | None]  # asked before every request, since tokens rotate
    is_in_a_pod: bool = False  # as against by a kubeconfig


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextmanager
def _failing_on_logged_errors() -> Iterator[None]:
    """The library logs a failed credential plugin and goes on without credentials; kubectl stops."""
    handler = _Messages()
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
    if handler.messages:
        raise GpuledgerError(f"the kubeconfig's credential plugin failed: {' '.join(handler.messages[0].split())}")


def _kubeconfig_files(kubeconfig: str | None) -> list[Path]:
    if kubeconfig:
        if not Path(kubeconfig).expanduser().is_file():
            raise GpuledgerError(f"kubeconfig {kubeconfig} does not exist")
        return [Path(kubeconfig).expanduser()]
    listed = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [Path(os.path.expanduser(path)) for path in listed if path]
    return [path for path in paths if os.path.isfile(path) and path.stat().st_size]


def _load_files(files: list[Path], context: str | None, configuration: Any) -> str:
    from kubernetes.config import kube_config

    library: Any = kube_config
    # The library lets the last file name the current context; kubectl, the first.
    named = (text(yaml.safe_load(file.read_bytes()), "current-context") for file in files)
    context = context or next(filter(None, named), None)
    if not context:
        raise NoClusterError(f"no cluster: {files[0]} has no current context; pass --context")
    merged = library.KubeConfigMerger(os.pathsep.join(map(str, files))).config
    contexts = [entry["name"] for entry in merged["contexts"].value]
    if context not in contexts:
        raise GpuledgerError(f"the kubeconfig has no context {context!r}; it has: {', '.join(contexts) or 'none'}")
    loader = library.KubeConfigLoader(merged, active_context=context, config_base_path=None)
    with _failing_on_logged_errors():
        loader.load_and_set(configuration)
    return text(loader.current_context, "context", "namespace") or "default"


def connect(kubeconfig: str | None = None, context: str | None = None) -> Connection:
    files = _kubeconfig_files(kubeconfig)
    if not files and not (os.environ.get("KUBERNETES_SERVICE_HOST") and _POD_NAMESPACE.exists()):
        raise NoClusterError("no cluster: no kubeconfig was found; pass --kubeconfig or set KUBECONFIG")

    # Imported here, because it costs most of a second and 35 MB.
    import kubernetes

    library: Any = kubernetes
    configuration = library.client.Configuration()
    # As with kubectl, NO_PROXY applies to the environment's proxy and not to the kubeconfig's.
    configuration.proxy = configuration.no_proxy = None
    try:
        if files:
            namespace = _load_files(files, context, configuration)
        else:
            library.config.load_incluster_config(configuration)
            namespace = _POD_NAMESPACE.read_text().strip()
    except (library.config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError) as error:
        where = os.pathsep.join(map(str, files)) or "the pod's service account"
        # A YAML error quotes the line, which may hold a credential.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else " ".join(str(error).split())
        raise GpuledgerError(f"cannot use {where}: {cause}") from error
    server = urlsplit(configuration.host)
    if not configuration.proxy and not proxy_bypass(server.netloc):
        configuration.proxy = getproxies().get(server.scheme)
    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    configuration.connection_pool_maxsize = 48

    def authorization() -> str | None:
        value: str | None = configuration.auth_settings().get("BearerToken", {}).get("value")
        return value and value.strip()

    pool = library.client.rest.RESTClientObject(configuration).pool_manager
    return Connection(configuration.host, namespace, pool, authorization, not files)
