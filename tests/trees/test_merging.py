"""Two edits of one forest: the result computes what both do, or a conflict says where."""

import numpy as np
import pytest

import textir
from tests.trees.forests import FORMS, attributes, forest, scores, shuffled, split
from textir.merging.merge import merge

ROWS = np.random.default_rng(0).choice([-1, 0.5, 1.5, 2.5, 9, np.nan], (400, 4)).astype("f")


def trees(first=1, second=1, leaf=3, missing=0):
    return [
        split(0, first, split(1, 0, 1, 2), leaf, missing=missing),
        split(2, second, split(3, 0, 10, 20), 30),
    ]


def merged(*models):
    return merge(*map(textir.import_onnx, models))


def assert_merges(base, one, other, wanted):
    for sides in ((one, other), (other, one)):
        result = merged(base, *sides)
        assert not result.conflicts
        found = scores(textir.export_onnx(result.graph), ROWS)
        np.testing.assert_array_equal(found, scores(wanted, ROWS))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("other", [{"second": 2}, {"leaf": 4}])
def test_edits_of_different_nodes(form, other):
    edits = {}, {"first": 2}, other, {"first": 2, **other}
    assert_merges(*(forest(trees(**edit), form) for edit in edits))


@pytest.mark.parametrize("form", FORMS)
def test_an_edit_stays_with_its_tree_when_the_other_side_reorders(form):
    """The order leaves the array of missing values as it is, and the edit changes only that."""
    edited = forest(trees(missing=1), form)
    assert_merges(forest(trees(), form), forest(trees()[::-1], form), edited, edited)


def test_the_same_edit_under_other_numbers():
    edited = forest(trees(first=2))
    assert_merges(forest(trees()), edited, shuffled(edited, 3), edited)


def test_new_trees_and_new_base_values():
    grown, base = [*trees(), 5], {"base_values": [0.5]}
    assert_merges(forest(trees()), forest(grown), forest(trees(), **base), forest(grown, **base))


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (trees(first=2), "in tree 0, node 0"),
        (trees(second=2)[::-1], "added, moved or rebuilt"),
        ([*trees(), 5], "added, moved or rebuilt"),
        ([split(3, 7, split(2, 8, 5, 6), 7), trees()[1]], "added, moved or rebuilt"),
    ],
)
def test_conflicts(theirs, words):
    (conflict,) = merged(forest(trees()), forest(trees(missing=1)), forest(theirs)).conflicts
    assert words in conflict.reason


def test_weights_that_moved_within_their_arrays_are_not_mixed_up():
    base = [split(0, 1, 1, 1), split(1, 1, 2, 3)]
    ours, theirs = forest([split(0, 1, 5, 1), base[1]]), forest(base)
    attributes(theirs)["target_nodeids"].ints[:2] = [2, 1]
    assert_merges(forest(base), ours, theirs, ours)
    attributes(theirs)["nodes_values"].floats[3] = 2
    assert merged(forest(base), ours, theirs).conflicts


def test_arrays_that_are_no_trees():
    models = [forest(own) for own in (trees(), trees(first=2), trees(leaf=4))]
    attributes(models[2])["nodes_truenodeids"].ints[0] = 77
    (conflict,) = merged(*models).conflicts
    assert "cannot be read as trees" in conflict.reason
