import pytest

from tests.testbed.controller import Rig


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)
