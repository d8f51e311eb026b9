"""The rows that `verify` builds for a forest."""

import copy

import numpy as np
import pytest
from onnx import helper, numpy_helper
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer

from tests.support import run
from tests.trees.forests import (
    FORMS,
    around,
    attributes,
    converted,
    diff,
    ensemble,
    forest,
    shuffled,
    split,
    verify,
    wine,
)  # fmt: skip


def above(value, dtype=np.float32):
    return float(np.nextafter(dtype(value), dtype(np.inf)))


def deep(bottom):
    """No row comes to the bottom by chance."""
    for feature, value in ((1, 500), (2, -70), (3, 0.125)):
        bottom = split(feature, value, 0, split(feature, value + 0.001, bottom, 0))
    # In the other order, onnxruntime 1.22 takes the root of a TreeEnsemble for a leaf.
    return [bottom, split(0, 0, 1, 2)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "bottom",
    [
        split(0, above(16.8), 1, 2),
        split(0, 16.8, 1, 2, "LT"),
        split(0, 16.8, 1, 2, missing=1),
        split(0, 16.8, 1, 2.01),
        split(0, 16.8, 1, split(0, 4e4, 2, 3)),
    ],
    ids=["ulp", "mode", "missing", "leaf", "grown"],
)
def test_a_deep_change_is_found(form, bottom):
    verdict = verify(forest(deep(split(0, 16.8, 1, 2)), form), forest(deep(bottom), form))
    assert verdict.outcome == "differ"
    assert "rows reached 1 of 1 change in trees" in repr(verdict)


def test_doubles_sets_and_a_fixed_batch():
    values = 0.1, above(0.1, np.float64)
    assert (
        verify(*(forest(deep(split(0, v, 1, 2)), "v5", np.float64) for v in values)).outcome
        == "differ"
    )
    sets = (3, 77), (3, 77, 78)
    assert (
        verify(*(forest(deep(split(0, s, 1, 2, "MEMBER")), "v5") for s in sets)).outcome == "differ"
    )
    assert verify(*(forest(deep(leaf), batch=8) for leaf in (1, 2))).outcome == "differ"


def test_the_same_trees_agree():
    trees = deep(split(0, 16.8, 1, 2))
    assert verify(forest(trees), shuffled(forest(trees)))
    assert verify(forest(trees[::-1]), forest(trees, "v5"))
    assert verify(forest(deep(1)), forest(deep(above(1))))


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda v: [split(0, 1, split(0, 2, 0, v), 0)], "no row passes the splits above it"),
        (lambda v: [split(0, 0, split(0, v, 1, 2), 0)], "no row that gets there tells the two splits apart"),
        (lambda v: [split(0, v, 5, 5)], "no way below it was found that ends in different leaves"),
    ],
)  # fmt: skip
def test_what_cannot_be_reached_is_named(make, why):
    verdict = verify(forest(make(1)), forest(make(2)))
    assert verdict.outcome == "no verdict"
    assert f"was not reached: {why}" in repr(verdict)


def test_a_leaf_that_is_reached_but_hidden_gives_no_verdict():
    verdict = verify(*(forest([100, *deep(leaf)], aggregate_function="MAX") for leaf in (1, 2)))
    assert verdict.outcome == "no verdict"
    assert "was reached, but the other trees hid that" in repr(verdict)
    models = [forest(deep(leaf), "classifier") for leaf in (1, 2)]
    for model in models:
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info("label", 7, None))
    assert "the choice of a label hid that" in repr(verify(*models))


def test_a_change_that_never_shows_gives_no_verdict():
    """These two make up for each other, and a runtime may misread a tree."""
    verdict = verify(forest(deep(1) + deep(5)), forest(deep(2) + deep(4)))
    assert verdict.outcome == "no verdict"
    assert "was reached, but the scores did not move" in repr(verdict)
    assert verify(*(forest(deep(leaf)[::-1], "v5") for leaf in (1, 2))).outcome != "agree"


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE"])
def test_a_change_that_shows_may_be_within_the_tolerance(aggregate):
    models = (forest(deep(leaf) + [1] * 5, aggregate_function=aggregate) for leaf in (1, 1.01))
    assert verify(*models, atol=0.1).outcome == "agree"


@pytest.mark.parametrize(
    ("aggregate", "outcome"), [("SUM", "agree"), ("MIN", "no verdict"), ("AVERAGE", "no verdict")]
)
def test_a_new_tree_of_zeros_counts_unless_trees_are_summed(aggregate, outcome):
    trees = [deep(-1)[0], 0]
    models = (forest(own, aggregate_function=aggregate) for own in (trees, [*trees, 0]))
    assert verify(*models, atol=0.5).outcome == outcome


def test_rows_reach_leaves_that_share_a_factor():
    def model(factor):
        tree = 0
        for step in range(9):
            tree = split(0, step, tree, factor * (step + 1))
        return forest(deep(tree) + [split(2, 0, 5, 6)] * 300)

    assert "rows reached 9 of 9 changes" in repr(verdict := verify(model(1), model(2)))
    assert verdict.outcome == "differ"


@pytest.mark.parametrize(("leaf", "outcome"), [(2, "differ"), (1, "no verdict")])
def test_forests_that_read_other_values(leaf, outcome):
    """The features are the same on the rows that are tried, but not above 1,000,000."""
    limit = helper.make_node("Constant", [], ["limit"], value_float=1e6)
    nodes = [limit, helper.make_node("Min", ["x", "limit"], ["z"])]
    new = around([*nodes, ensemble(deep(leaf), "v5", x="z")], "v5")
    assert verify(forest(deep(1)), new).outcome == outcome


def test_given_rows_count():
    old, new = (forest([split(0, 5, 1, leaf)]) for leaf in (2, above(2)))
    assert verify(old, new, inputs={"x": np.arange(16).reshape(4, 4)})
    assert "was not reached" in repr(verify(old, new, inputs={"x": np.arange(8).reshape(2, 4)}))


def scaled(threshold, offset=14.0):
    scaler = helper.make_node("Scaler", ["x"], ["z"], domain="ai.onnx.ml", offset=[offset] * 4, scale=[0.3] * 4)  # fmt: skip
    return around([scaler, ensemble([split(1, 900, 0, split(0, threshold, 1, 2))], x="z")])


def test_one_ulp_through_a_scaler_is_found_if_any_input_shows_it():
    """Near its offset, a Scaler gives only some of the floats."""
    near = (np.float32(15).view(np.int32) + np.arange(-50, 50, dtype=np.int32)).view(np.float32)
    rows = np.stack([near, *[np.full_like(near, 1e4)] * 3], 1)
    threshold, outcomes = np.float32(0.29999995), set()
    for _ in range(6):
        old, new = scaled(threshold), scaled(threshold := above(threshold))
        can_show = (run(old, x=rows)[0] != run(new, x=rows)[0]).any()
        verdict = verify(old, new)
        assert verdict.outcome == ("differ" if can_show else "no verdict")
        assert can_show or f"feature 0 is {np.float32(threshold)!s}" in repr(verdict)
        outcomes.add(verdict.outcome)
    assert len(outcomes) == 2


def test_a_change_before_the_forest_is_led_to_its_splits():
    assert verify(scaled(50), scaled(50, offset=15.0)).outcome == "differ"

    def imputing(value):
        imputer = helper.make_node("Imputer", ["x"], ["z"], domain="ai.onnx.ml", imputed_value_floats=[value], replaced_value_float=np.nan)  # fmt: skip
        return around([imputer, ensemble([split(0, 50, 1, 2)], x="z")])

    assert verify(imputing(40.0), imputing(60.0)).outcome == "differ"


@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.MinMaxScaler(), SelectKBest(k=5)],
        [SimpleImputer(), preprocessing.RobustScaler()],
        [preprocessing.KBinsDiscretizer(encode="ordinal")],
        [preprocessing.StandardScaler(), PCA(4)],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
@pytest.mark.filterwarnings("ignore")
def test_every_leaf_behind_a_pipeline_is_reached(steps):
    """Training has led a row to each."""
    fitted, old = converted(*steps, RandomForestClassifier(3, random_state=0))
    new = copy.deepcopy(old)
    weights = attributes(new)["class_weights"].floats
    weights[:] = np.random.default_rng(0).random(len(weights))
    count = sum(tree.tree_.n_leaves for tree in fitted[-1].estimators_)
    assert f"rows reached {count} of {count} changes" in repr(verify(old, new))


@pytest.mark.filterwarnings("ignore")
def test_missing_values_of_gradient_boosting():
    rows = wine()[0].copy()
    rows[np.random.default_rng(0).random(rows.shape) < 0.2] = np.nan
    _, old = converted(HistGradientBoostingRegressor(max_iter=3), rows=rows)
    new = copy.deepcopy(old)
    attributes(new)["nodes_missing_value_tracks_true"].ints[0] ^= 1
    assert "the outputs differ" in str(diff(old, new, run=True))


def test_columns_of_several_types():
    def model(leaf):
        nodes = [
            helper.make_node("OneHotEncoder", ["city"], ["hot"], domain="ai.onnx.ml", cats_strings=list("abcdefgh")),
            helper.make_node("Flatten", ["hot"], ["flat"]),
            helper.make_node("Cast", ["count"], ["number"], to=1),
            helper.make_node("Concat", ["x", "flat", "number"], ["z"], axis=1),
            ensemble([split(10, 0.5, 0, split(12, 7000.5, 0, split(12, 7001.5, leaf, 0)))], x="z"),
        ]  # fmt: skip
        inputs = [
            helper.make_tensor_value_info(n, t, ["n", 1]) for n, t in (("city", 8), ("count", 7))
        ]
        return around(nodes, inputs=inputs)

    assert verify(model(1), model(2)).outcome == "differ"


def test_a_model_that_takes_one_row_only():
    def model(leaf):
        shape = helper.make_node("Constant", [], ["shape"], value=numpy_helper.from_array(np.array([1, 4])))  # fmt: skip
        nodes = [shape, helper.make_node("Reshape", ["x", "shape"], ["z"])]
        return around([*nodes, ensemble(deep(leaf), x="z")], batch=1)

    assert verify(model(1), model(2)).outcome == "differ"


@pytest.mark.parametrize("other", [2, above(1)])
def test_in_a_branch(other):
    def model(leaf):
        nodes = {"then": ensemble(deep(leaf), x="z", y="then"), "else": ensemble([3], y="else")}
        branches = {
            f"{name}_branch": helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, 1, None)])
            for name, node in nodes.items()
        }  # fmt: skip
        outer = [
            helper.make_node("Neg", ["x"], ["z"]),
            helper.make_node("If", ["c"], ["y"], **branches),
        ]
        return around(outer, inputs=[helper.make_tensor_value_info("c", 9, [])])

    assert verify(model(1), model(other)).outcome == ("differ" if other == 2 else "agree")


def test_very_many_features():
    old, new = (forest([split(1999, 500, 0, split(7, value, 1, 2))]) for value in (70, 70.001))
    for model in (old, new):
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 2000
    assert verify(old, new).outcome == "differ"
