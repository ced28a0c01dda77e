import time

import pytest


@pytest.fixture
def zone():
    """Local time is UTC, until it is called with another zone."""
    with pytest.MonkeyPatch.context() as patch:

        def move_to(name):
            patch.setenv("TZ", name)
            time.tzset()

        move_to("UTC")
        yield move_to
    time.tzset()
