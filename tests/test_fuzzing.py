import pytest

from tests.fuzzing import fuzz_once

#: Seeds that once failed: on names that are not UTF-8, and on a Shape that has no schema.
ONCE_FAILED = [100134, 128280, 135016, 322057]


@pytest.mark.parametrize("kind", ["text", "binary"])
def test_a_short_seeded_run(kind):
    assert sum(fuzz_once(kind, seed) for seed in [*range(1200), *ONCE_FAILED]) > 100
