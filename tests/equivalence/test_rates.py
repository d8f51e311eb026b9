"""`verify` is right at least as often as it has been."""

import pytest

from tests.equivalence.corpus import FAMILIES
from tests.equivalence.rates import FULL, Rates, measure

pytestmark = pytest.mark.slow

PINNED = {
    "control flow": Rates(26, 10, 0, 35, 1, 0, 34, 29),
    "control flow, rewritten": Rates(23, 13, 0, 36, 0, 0, 32, 25),
    "functions": Rates(35, 1, 0, 36, 0, 0, 33, 29),
    "functions, rewritten": Rates(27, 9, 0, 36, 0, 0, 35, 21),
    "transformer": Rates(36, 0, 0, 36, 0, 0, 35, 27),
    "transformer, rewritten": Rates(36, 0, 0, 36, 0, 0, 36, 26),
    "convolutional": Rates(36, 0, 0, 36, 0, 0, 36, 35),
    "convolutional, rewritten": Rates(36, 0, 0, 36, 0, 0, 36, 24),
    "quantized": Rates(36, 0, 0, 36, 0, 0, 36, 35),
    "quantized, rewritten": Rates(36, 0, 0, 36, 0, 0, 35, 32),
}


def assert_no_worse(found, pinned):
    """Another CPU rounds otherwise, which may cost one verdict. It excuses no wrong one."""
    assert (found.false_differ, found.false_agree) == (0, 0)
    for count in ("agree", "detected", "shown", "named"):
        assert getattr(found, count) >= getattr(pinned, count) - 1, (count, found)


@pytest.mark.real
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family(family):
    assert_no_worse(measure(family, FULL, print), PINNED[family])


def test_the_first_pairs_of_all_families():
    table = [measure(family, 3, print) for family in FAMILIES]
    assert_no_worse(Rates(*map(sum, zip(*table, strict=True))), Rates(28, 2, 0, 30, 0, 0, 29, 23))
