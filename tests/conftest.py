import gc

import pytest
from hypothesis import settings

gc.set_threshold(50_000)  # thousands of tests are in memory, and the default would search them for cycles too often
pytest.register_assert_rewrite("tests.testbed")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
# For a longer search: pytest --hypothesis-profile=fuzz -k any_
settings.register_profile("fuzz", deadline=None, database=None, max_examples=5000)
settings.load_profile("seeded")
