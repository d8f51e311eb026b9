"""`verify` is right at least as often as it has been."""

import pytest

from tests.equivalence.corpus import FAMILIES
from tests.equivalence.rates import FULL, Rates, measure

pytestmark = pytest.mark.slow

PINNED = {
    "control flow": Rates(33, 3, 0, 35, 1, 0, 35, 35),
    "control flow, rewritten": Rates(33, 3, 0, 36, 0, 0, 36, 36),
    "functions": Rates(36, 0, 0, 36, 0, 0, 35, 29),
    "functions, rewritten": Rates(36, 0, 0, 36, 0, 0, 33, 30),
    "transformer": Rates(36, 0, 0, 36, 0, 0, 36, 31),
    "transformer, rewritten": Rates(36, 0, 0, 36, 0, 0, 36, 28),
    "convolutional": Rates(36, 0, 0, 36, 0, 0, 36, 28),
    "convolutional, rewritten": Rates(36, 0, 0, 36, 0, 0, 36, 24),
    "quantized": Rates(36, 0, 0, 36, 0, 0, 36, 35),
    "quantized, rewritten": Rates(36, 0, 0, 36, 0, 0, 36, 33),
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
    assert_no_worse(Rates(*map(sum, zip(*table, strict=True))), Rates(29, 1, 0, 30, 0, 0, 29, 24))
