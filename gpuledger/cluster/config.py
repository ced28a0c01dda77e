"""Finding the cluster as kubectl does, or from inside a pod."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import urllib3

from gpuledger.cluster.errors import NoClusterError
from gpuledger.cluster.kubeconfig import SECTIONS, Kubeconfig, NamedEntry, impersonation, merged
from gpuledger.cluster.urls import base_url, environments_proxy, pool_through
from gpuledger.errors import GpuledgerError
from gpuledger.workloads.objects import Json, text

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Connection(NamedTuple):
    host: str
    namespace: str
    pool: urllib3.PoolManager
    authorization: Callable[[], str | None]  # asked before every request, since tokens rotate
    is_in_a_pod: bool = False  # as against by a kubeconfig
    impersonation: tuple[tuple[str, str], ...] = ()  # headers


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


def _chosen(config: Kubeconfig, context: str | None, first: Path) -> tuple[Json, NamedEntry, NamedEntry | None]:
    """The context, its cluster and its user."""
    if not (name := context or config.current_context):
        raise NoClusterError(f"no cluster: {first} has no current context; pass --context")
    if name not in (contexts := config.sections["contexts"]):
        raise GpuledgerError(f"the kubeconfig has no context {name!r}; it has: {', '.join(contexts) or 'none'}")
    chosen = contexts[name].body
    cluster = config.sections["clusters"].get(text(chosen, "cluster"))
    if cluster is None or "server" not in cluster.body:
        raise GpuledgerError(f"the kubeconfig's context {name!r} names no cluster that has a server")
    return chosen, cluster, config.sections["users"].get(text(chosen, "user"))


def _load_files(files: list[Path], context: str | None, configuration: Any) -> tuple[str, Json]:
    """The library is left with the credentials. Returns the namespace and the user."""
    from kubernetes.config import kube_config

    library: Any = kube_config
    chosen, cluster, user = _chosen(merged((str(each), each.read_bytes()) for each in files), context, files[0])
    server = cluster.body["server"]
    has_tls = any(key.startswith(("certificate-authority", "insecure-skip")) for key in cluster.body)
    cluster.body["server"] = server if "://" in server else f"{'https' if has_tls else 'http'}://{server}"
    entries = {"clusters": cluster, "users": user, "contexts": NamedEntry("", {"cluster": "it", "user": "it"})}
    config = {
        section: [library.ConfigNode(section, {"name": "it", SECTIONS[section]: entry.body}, entry.file)]
        for section, entry in entries.items()
        if entry
    }
    with _failing_on_logged_errors():
        library.KubeConfigLoader(config, active_context="it", config_base_path=None).load_and_set(configuration)
    return text(chosen, "namespace") or "default", user.body if user else {}


def _pool(configuration: Any, server: str) -> urllib3.PoolManager:
    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    named = {"server_hostname": configuration.tls_server_name} if configuration.tls_server_name else {}
    return pool_through(
        # As with kubectl, NO_PROXY applies to the environment's proxy and not to the kubeconfig's.
        configuration.proxy or environments_proxy(server),
        cert_reqs="CERT_REQUIRED" if configuration.verify_ssl else "CERT_NONE",
        ca_certs=configuration.ssl_ca_cert,
        cert_file=configuration.cert_file,
        key_file=configuration.key_file,
        maxsize=48,
        **named,
    )


def connect(kubeconfig: str | None = None, context: str | None = None) -> Connection:
    files = _kubeconfig_files(kubeconfig)
    if not files and not (os.environ.get("KUBERNETES_SERVICE_HOST") and _POD_NAMESPACE.exists()):
        raise NoClusterError("no cluster: no kubeconfig was found; pass --kubeconfig or set KUBECONFIG")

    # Imported here, because it costs most of a second and 35 MB.
    import kubernetes

    library: Any = kubernetes
    configuration = library.client.Configuration()
    configuration.proxy = None
    try:
        if files:
            namespace, user = _load_files(files, context, configuration)
        else:
            library.config.load_incluster_config(configuration)
            namespace, user = _POD_NAMESPACE.read_text().strip(), {}
    except (library.config.ConfigException, OSError, ValueError, TypeError, AttributeError, LookupError) as error:
        where = os.pathsep.join(map(str, files)) or "the pod's service account"
        # Any other error may quote a credential.
        is_safe = isinstance(error, (library.config.ConfigException, OSError))
        cause = " ".join(str(error).split()) if is_safe else "its certificates or credentials are malformed"
        raise GpuledgerError(f"cannot use {where}: {cause}") from None
    server = base_url(configuration.host, "the kubeconfig's server")

    def authorization() -> str | None:
        value: str = (configuration.auth_settings().get("BearerToken", {}).get("value") or "").strip()
        if not (value.isascii() and value.isprintable()):
            raise GpuledgerError("the token must be one line of ASCII")
        return value or server.authorization or None

    pool = _pool(configuration, server.shown)
    return Connection(server.shown, namespace, pool, authorization, not files, impersonation(user))
