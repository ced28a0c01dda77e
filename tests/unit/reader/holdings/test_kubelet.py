"""The PodResources client, over a real socket."""

import tempfile
from pathlib import Path

import grpc
import pytest

from gpuledger.reader.holdings import podresources_pb2 as wire
from gpuledger.reader.holdings.kubelet import _OPTIONS, KubeletError, KubeletSocket
from tests.testbed.plugins import serve
from tests.testbed.simulated import wire_replies

CAPTURED = wire_replies("device-plugin-exclusive/two-cards")["List"]


@pytest.fixture
def socket():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket's path
        yield Path(folder, "kubelet.sock")


def kubelet_at(socket, *replies):
    """None is the rate limit's refusal."""
    remaining = list(replies)

    def answer(request, context):
        return remaining.pop(0) or context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")

    return serve(socket, {"v1.PodResourcesLister": {"List": grpc.unary_unary_rpc_method_handler(answer)}})


def test_the_rate_limit_is_retried_and_never_read_as_no_pods(socket):
    server = kubelet_at(socket, None, None, CAPTURED, None, None, None)
    assert [each.pod for each in KubeletSocket(socket).allocations()] == ["two"]
    with pytest.raises(KubeletError, match="resource exhausted"):
        KubeletSocket(socket).allocations()
    server.stop(0)


def test_a_reply_of_6_mib_is_read(socket):
    server = kubelet_at(socket, CAPTURED + wire.ListResponse(pods=[wire.Pod(name="x" * 6 * 2**20)]).SerializeToString())
    assert len(KubeletSocket(socket).allocations()) == 1
    server.stop(0)


def test_a_failed_channel_that_grpc_has_not_freed_yet_does_not_delay_the_next(socket):
    with grpc.insecure_channel(f"unix://{socket}", _OPTIONS) as lingering:
        with pytest.raises(grpc.RpcError):
            lingering.unary_unary("/v1.PodResourcesLister/List")(b"", 2)
        server = kubelet_at(socket, CAPTURED)
        assert len(KubeletSocket(socket).allocations()) == 1
    server.stop(0)


def test_a_kubelet_that_comes_back_is_found_at_the_next_call(socket):
    client = KubeletSocket(socket)
    with pytest.raises(KubeletError, match="unavailable"):
        client.allocations()
    server = kubelet_at(socket, CAPTURED)
    assert len(client.allocations()) == 1
    server.stop(0)
