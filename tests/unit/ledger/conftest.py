import pytest

from gpuledger.ledger.stored import read_entries
from tests.testbed.histories import World, period


@pytest.fixture
def read():
    def entries_of(source, start=0, end=48, **options):
        return read_entries(source.store() if isinstance(source, World) else source, period(start, end), **options)

    return entries_of
