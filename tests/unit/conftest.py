import pytest

from tests.testbed.simulated import Node


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def node(tmp_path):
    """Two cards, time-sliced four ways."""
    return Node(tmp_path)
