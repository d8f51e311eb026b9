import itertools
import random
import time

import pytest

from textir.analysis.sizes.demands import AT_LEAST, BROADCASTS, EQUAL, Demand
from textir.analysis.sizes.reading import read_size
from textir.analysis.sizes.solving import breaking_sizes, fitting_sizes, is_met

KINDS = {" = ": EQUAL, " >= ": AT_LEAST, " ~ ": BROADCASTS}


def demand(text):
    sign = next(sign for sign in KINDS if sign in text)
    sides = (int(side) if side.isdigit() else read_size(side) for side in text.split(sign))
    return Demand(KINDS[sign], *sides)


def solved(texts, preferred, **fixed):
    return fitting_sizes(map(demand, texts), preferred, fixed)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([], (7, 9, 11)),
        (["b = 3"], (7, 3, 11)),
        (["a = b + c"], (20, 9, 11)),
        (["a ~ b + c"], (20, 9, 11)),
        (["a ~ c"], (7, 9, 7)),
        (["a >= 32", "b >= 32"], (32, 33, 11)),
        (["a % 32 = 0", "b % 32 = 0"], (32, 64, 11)),
        (["(a + 15) // 48 = 1"], (33, 9, 11)),
        (["a*b = 3136"], (7, 448, 11)),
        (["a*b = 169"], (13, 13, 11)),
        (["c = 480000"], (7, 9, 480000)),
        (["a = 4", "a = 5", "b = 2*a"], (4, 8, 11)),
    ],
)
def test_the_sizes_are_near_the_preferred_ones_and_stay_apart(texts, expected):
    assert tuple(solved(texts, {"a": 7, "b": 9, "c": 11}).values()) == expected


def test_a_part_of_a_sum_is_empty_only_if_it_must_be():
    preferred, sums = {"seq": 128, "past": 128, "total": 128}, ["total = past + seq"]
    assert solved(sums, preferred, total=10) == {"seq": 8, "past": 2, "total": 10}
    assert solved(sums, preferred, total=10, seq=10)["past"] == 0


def test_no_demand_is_met_by_an_empty_batch():
    waived = demand("seq = 8")._replace(cases=read_size("batch"))
    assert fitting_sizes([waived], {"batch": 2, "seq": 7}, {"seq": 5}) == {"batch": 2, "seq": 5}


def test_sizes_that_break_one_demand_meet_the_others():
    limit, even = demand("n ~ min(n, 512)"), demand("n % 2 = 0")
    assert breaking_sizes(limit, [even], {"n": 7}, {}, 4096) == {"n": 514}
    assert breaking_sizes(limit, [demand("100 >= n")], {"n": 7}, {}, 4096) is None


def test_a_hopeless_search_ends_soon():
    names, started = "abcdef", time.process_time()
    odd = [f"{' + '.join(f'2*{name}' for name in names)} = {2 * n + 101}" for n in range(50)]
    assert solved(odd, dict.fromkeys(names, 7)) == dict.fromkeys(names, 7)
    assert time.process_time() - started < 20


def test_it_evaluates_as_the_algebra_does():
    chance, forms = random.Random(0), ("{} + {}", "{} - {}", "{}*{}", "min({}, {})", "max({}, {})")
    forms += ("({}) // 3 + {}", "({}) % 4 + {}", "({} == {})", "({} < {})")

    def term(depth):
        return (
            f"({chance.choice(forms).format(term(depth - 1), term(depth - 1))})"
            if depth
            else chance.choice("ab2")
        )

    for _ in range(60):
        each = demand(f"2*a + 9*{term(2)}{chance.choice(list(KINDS))}2*b + 9*{term(1)}")
        for a, b in itertools.product(range(4), repeat=2):
            assert is_met(each, {"a": a, "b": b}) == bool(each.holds({"a": a, "b": b})), each
