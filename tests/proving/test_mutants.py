"""A part of what `python -m tests.proving.mutants` tries."""

from collections import Counter

import pytest

from tests.proving.hosts import HOSTS
from tests.proving.mutants import mutant, verdict
from tests.proving.planting import KINDS
from tests.support import needs


@needs("onnxruntime", "1.24")
@pytest.mark.parametrize("host", HOSTS)
def test_no_mutant_is_proved_that_differs(host):
    seeds = range([*HOSTS].index(host), len(HOSTS) * len(KINDS), len(HOSTS))
    outcomes = Counter(verdict(mutant(seed))[0] for seed in seeds)
    assert outcomes.keys() <= {"equivalent", "placed", "placed elsewhere", "but for precision"}
    assert outcomes["placed"]
