import pytest

from tests.fuzzing import fuzz_once


@pytest.mark.parametrize("kind", ["text", "binary"])
def test_a_short_seeded_run(kind):
    assert sum(fuzz_once(kind, seed) for seed in range(1200)) > 100
