"""The API server of `api.py`, with the proxy through which the CLI reaches readers, sidecars and Prometheus."""

from gpuledger.reader.export.exposition import render
from tests.testbed.api import api_of
from tests.testbed.objects import container, obj, pod, stored
from tests.testbed.processes import http_get


def reader_pod(node):
    labels = {"app.kubernetes.io/name": "gpuledger", "app.kubernetes.io/component": "reader"}
    return stored(pod(f"reader-{node}", container(), namespace="gpuledger", labels=labels, hostPID=True, nodeName=node))


class ProxyingApi:
    """`pods` has the exporter behind each pod's name, and `stores` the URL behind each Service's."""

    def __init__(self, objects, pods=None, stores=None, only_namespace=None):
        self._pods, self._stores, self._only = pods or {}, stores or {}, only_namespace
        labels = {"operated-prometheus": "true"}
        services = [obj("v1", "Service", name, namespace="monitoring", labels=labels) for name in self._stores]
        self._api, self.asked = api_of([*objects, *services]), []

    def __call__(self, request):
        self.asked.append(request.path)
        before, is_proxied, rest = request.path.partition("/proxy/")
        name = before.rpartition("/")[2].partition(":")[0]
        is_open = "/services" in before or before.count("/") < 4 - before.startswith("/api/")
        if self._only and f"/namespaces/{self._only}/" not in before and not is_open:
            return 403, {"message": "forbidden"}
        if not is_proxied:
            return self._api(request)
        if name in self._stores:
            status, text = http_get(f"{self._stores[name]}/{rest}")
            return status, text.encode()
        return (200, render(self._pods[name])) if name in self._pods else (500, {"message": "connection refused"})
