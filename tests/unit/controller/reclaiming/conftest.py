import pytest

from tests.testbed.reclaiming import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
