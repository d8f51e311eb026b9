"""Families of numbered names: their spelling, and what it selects."""

import random
from fnmatch import fnmatchcase

import pytest

from textir.errors import listing
from textir.numbered import families, selected, spellings, split_names

CACHE = [f"past.{layer}.{part}" for layer in range(30) for part in ("key", "value")]


@pytest.mark.parametrize(
    ("names", "spelled"),
    [
        (["ids", *CACHE, "mask"], ["ids", "past.[0-29].{key,value}", "mask"]),
        (CACHE[:-1], ["past.[0-29].key", "past.[0-28].value"]),
        (CACHE[:8] + CACHE[10:], ["past.[0-3,5-29].{key,value}"]),
        ([f"past_key_{n:02}" for n in range(12)], ["past_key_[00-11]"]),
        ([f"state.{n}.{k}" for n in range(12) for k in (0, 1)], ["state.[0-11].[0-1]"]),
        (["p.5.a.k", "p.5.a.v", "p.5.b.k", "p.5.b.v"], ["p.5.{a,b}.{k,v}"]),
        (["x1", "x2"], ["x1", "x2"]),
        (["7", "8", "9"], ["7", "8", "9"]),
        (["a.q", "a.k", "a.v"], ["a.q", "a.k", "a.v"]),
        (["a*1", "a*2", "a*3"], ["a*1", "a*2", "a*3"]),
    ],
)
def test_spellings(names, spelled):
    assert spellings(names) == spelled


def test_a_member_of_another_kind_stands_apart():
    found = families(CACHE[::2], kind=lambda name: name == "past.7.key")
    assert [family.spelling for family in found] == ["past.[0-6,8-29].key", "past.7.key"]


def test_a_spelling_selects_its_members_and_no_others():
    pick = random.Random(0)
    numbers = [*map(str, range(25)), "00", "01", "007", "99", "100", "101", "1" * 12]
    every = [f"{a}{n}.{b}" for a in ("p.", "p_", "q", "") for n in numbers for b in "kv01"]
    for _ in range(60):
        names = pick.sample(every, pick.randrange(len(every)))
        found = families(names)
        assert sorted(name for family in found for name in family.names) == sorted(names)
        for family in found:
            assert sorted(selected(family.spelling, every)) == sorted(family.names)
        assert split_names(",".join(spellings(names))) == spellings(names)


def test_ranges_select_by_number():
    names = [f"x{n}" for n in range(1300)]
    for low, high in [(0, 10), (7, 123), (100, 199), (99, 1001), (26, 999999999), (20, 10)]:
        assert selected(f"x[{low}-{high}]", names) == names[low : high + 1]


@pytest.mark.parametrize(
    "glob",
    ["*.[12].key", "*.[0-9]*", "past.[!1]*", "p[a[0,1]]*", "*", "past.1[0,2-4].key", "past.[1,2]*"],
)
def test_sets_of_characters_mean_what_they_do_in_any_glob(glob):
    assert selected(glob, CACHE) == [name for name in CACHE if fnmatchcase(name, glob)]


def test_a_message_counts_the_names_that_it_leaves_out():
    assert listing(["ids", *CACHE]) == "'ids', 'past.[0-29].{key,value}'"
    assert listing(["ids", *CACHE], 1) == "'ids' and 60 more"
