import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.testbed")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
# For a longer search: pytest --hypothesis-profile=fuzz -k any_
settings.register_profile("fuzz", deadline=None, database=None, max_examples=5000)
settings.load_profile("seeded")
