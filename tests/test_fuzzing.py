import pytest

from tests.fuzzing import fuzz_once


@pytest.mark.parametrize("kind", ["text", "binary"])
def test_a_short_seeded_run(kind):
    # The last three once failed, on names that are not UTF-8.
    assert sum(fuzz_once(kind, seed) for seed in [*range(1200), 100134, 128280, 135016]) > 100
