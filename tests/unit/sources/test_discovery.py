"""Which of a cluster's Prometheus Services is taken."""

import pytest

from gpuledger.cli.flags import TargetFlags
from gpuledger.sources.session import Session
from tests.testbed.api import kubeconfig
from tests.testbed.proxying import ProxyingApi

SIGNS = {"gpuledger": "gpuledger_reader_info", "sidecar": "gpuledger_sidecar_reader_info", "dcgm": "DCGM_FI_DEV_"}


def store(request):
    """It has the kind that is in its path. With `once-`, it has only past samples of that."""
    name = request.path.split("/")[1]
    kind = name.removeprefix("once-")
    has = kind in SIGNS and SIGNS[kind] in request.path and (kind == name or "last_over_time" in request.path)
    return 200, {"status": "success", "data": {"result": [{"metric": {"kind": kind}, "value": [0, "1"]}] * has}}


@pytest.mark.parametrize(
    ("stores", "source", "taken"),
    [
        (("empty", "sidecar"), "auto", "sidecar"),
        (("empty", "dcgm"), "auto", "dcgm"),
        (("dcgm", "sidecar", "gpuledger"), "auto", "gpuledger"),
        (("gpuledger", "dcgm"), "dcgm", "dcgm"),
        (("empty", "once-sidecar"), "auto", "once-sidecar"),
        (("dcgm",), "gpuledger", None),
    ],
)
def test_the_one_with_the_best_source_is_taken(serve, tmp_path, monkeypatch, stores, source, taken):
    monkeypatch.delenv("PROMETHEUS_ADDRESS", raising=False)
    url = serve(store)
    config = kubeconfig(tmp_path / "k", serve(ProxyingApi([], stores={name: f"{url}/{name}" for name in stores})))
    found = Session(TargetFlags(kubeconfig=config, source=source)).prometheus
    assert (found and found.service.name) == (taken and f"monitoring/{taken}:9090")
