"""Reports on forests, and on the other operators that keep their weights in attributes."""

import copy
import json
import re

import numpy as np
import pytest
from onnx import helper
from sklearn import ensemble as sklearn_trees
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tests.support import ROOT, cli, run, shell
from tests.trees.forests import (
    FORMS,
    around,
    arrays,
    attributes,
    converted,
    diff,
    ensemble,
    forest,
    saved,
    scores,
    shuffled,
    split,
    wine,
)  # fmt: skip

DEEP = split(1, 2, 1, split(3, 7, 2, 6))
OTHER = split(2, -1, 4, 5)


def details(old, new):
    return [change.detail for change in diff(old, new).changes if change.category == "weights"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("tree", "words"),
    [
        (split(0, 16.9, DEEP, 3), "feature 0 ≤ 16.8 → 16.9"),
        (split(0, 16.800001, DEEP, 3), "feature 0 ≤ 16.8 → 16.800001"),
        (split(2, 16.8, DEEP, 3), "feature 0 ≤ 16.8 → feature 2 ≤ 16.8"),
        (split(0, 16.8, DEEP, 3, "LT"), "feature 0 ≤ 16.8 → feature 0 < 16.8"),
        (split(0, 16.8, DEEP, 3, missing=1), "feature 0 ≤ 16.8, for a missing value: false → true"),
        (split(0, 17, DEEP, 3, missing=1), "feature 0 ≤ 16.8 → feature 0 ≤ 17 or missing"),
        (split(0, 16.8, DEEP, 3.5), "leaf 3 → 3.5"),
        (split(0, 16.8, DEEP, float("nan")), "leaf 3 → nan"),
        (split(0, 16.8, 3, DEEP), "feature 0 ≤ 16.8; its two branches have changed places"),
        (split(0, 16.8, DEEP, OTHER), "leaf 3 → feature 2 ≤ -1"),
        (split(2, 0, 9, split(0, 16.8, DEEP, 3)), "a new split above it, feature 2 ≤ 0, leads to leaf 9 if true"),
        (DEEP, "feature 0 ≤ 16.8 is gone; its true branch stays"),
    ],
)  # fmt: skip
def test_one_edit_is_one_line(form, tree, words):
    found = diff(forest([OTHER, split(0, 16.8, DEEP, 3)], form), forest([tree, OTHER], form))
    (edit,) = (change.detail for change in found.changes if ", " in change.detail[:8])
    assert re.fullmatch(rf"tree 1, \w+ \d \(now tree 0, \w+ \d\): {re.escape(words)}", edit)
    is_number = re.fullmatch(r"(feature 0 ≤ 16.8|leaf 3) → \S+", words)
    assert found.categories == ({"weights"} if is_number else {"weights", "computation"})


def mirrored(tree):
    if not isinstance(tree, tuple):
        return tree
    feature, value, yes, no, mode, missing = tree
    opposite = {"LEQ": "GT", "LT": "GTE", "EQ": "NEQ"}[mode]
    return split(feature, value, mirrored(no), mirrored(yes), opposite, 1 - missing)


@pytest.mark.parametrize("form", FORMS)
def test_a_mirror_image_is_the_same_tree(form):
    def tree(leaf):
        return split(0, 1, split(1, 2, 7, split(2, 0, leaf, 5, "EQ"), "LT", 1), OTHER)

    old, new = forest([tree(3)], form), forest([mirrored(tree(3))], form)
    rows = np.random.default_rng(0).choice([-1, 0, 1, 2, 3, np.nan], (500, 4)).astype("f")
    np.testing.assert_array_equal(scores(old, rows), scores(new, rows))
    assert diff(old, new).categories == diff(new, old).categories == {"cosmetic"}
    edited = forest([mirrored(tree(4))], form)
    (line,) = details(old, edited)
    assert line.endswith("leaf 3 → 4")
    assert "the outputs differ" in str(diff(old, edited, run=True))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (split(0, 1, 2, 3), split(0, 1, 3, 2, "GT"), "for a missing value: false → true"),
        (split(0, 1, 2, 3), split(0, 1, 2, 3, "GT", 1), "≤ 1 → feature 0 > 1 or missing"),
        (split(0, np.nan, 2, 3), split(0, np.nan, 3, 2, "GT", 1), "have changed places"),
    ],
)
def test_what_only_looks_like_a_mirror_image(old, new, words):
    models, rows = (forest([old]), forest([new])), np.float32([[0] * 4, [np.nan] * 4])
    assert (scores(models[0], rows) != scores(models[1], rows)).any()
    (line,) = details(*models)
    assert line.endswith(words)


def test_a_shared_split_is_turned_for_one_partner_only():
    old = forest([split(0, 0, split(1, 3, 1, 2), split(1, 0, 5, 6, "GT", 1))], "v5")
    shared = forest([split(0, 0, split(1, 0, 7, 8), 0)], "v5", nodes_falseleafs=[0, 1], nodes_falsenodeids=[1, 2])  # fmt: skip
    assert details(old, shared)[1] == "tree 0, node 1: feature 1 ≤ 3 → 0"


def test_a_set_of_one_is_an_equality():
    old = forest([split(0, (3,), 1, 2, "MEMBER")], "v5")
    assert diff(old, forest([split(0, 3, 1, 2, "EQ")], "v5")).categories == {"cosmetic"}
    (line,) = details(old, forest([split(0, 3, 1, 5, "EQ")], "v5"))
    assert line.endswith("leaf 2 → 5")


@pytest.mark.parametrize(("target", "weight"), [(0, -1.0), (1, 1.0)])
def test_an_unused_leaf_can_change_how_two_classes_are_read(target, weight):
    def model(target, weight):
        own = arrays([split(0, 1, 0.25, split(1, 1, 0.75, weight))], "class")
        own["nodes_falsenodeids"][0], own["class_ids"][-1] = 3, target
        return forest([0], "classifier", **own)

    old, new, rows = model(0, 1.0), model(target, weight), np.zeros((1, 4), "f")
    assert (run(old, x=rows)[0] != run(new, x=rows)[0]).any() or (
        scores(old, rows) != scores(new, rows)
    ).any()
    assert diff(old, new).categories == {"weights"}
    assert "reads the leaves as one score, cut at 0.5 → " in str(diff(old, new))
    assert diff(old, model(0, 2.0)).categories == {"cosmetic"}


def test_sets_and_doubles():
    old, new = (forest([split(0, s, 1, 2, "MEMBER")], "v5") for s in ((1, 2, 5), (5, 1, 3)))
    assert details(old, new) == ["tree 0, node 0: feature 0 in {1, 2, 5} gains {3} and loses {2}"]
    assert not details(old, forest([split(0, (5, 2, 1), 1, 2, "MEMBER")], "v5"))
    trees = [split(0, 0.1, 1, 2)]
    assert details(forest(trees), forest(trees, "tensors", np.float64))[-1].endswith(
        "≤ 0.10000000149011612 → 0.1"
    )


@pytest.mark.parametrize(
    ("form", "changed", "category", "words"),
    [
        ("lists", {"base_values": [0.5]}, "weights", "base values: [] → [0.5]"),
        ("lists", {"base_values": [0.0]}, "cosmetic", "the same trees"),
        ("classifier", {"base_values": [0.0, 0.0]}, "weights", "base values: [] → [0, 0]"),
        ("lists", {"target_ids": [0, 1]}, "weights", "leaf (target 0: 5) → (target 1: 5)"),
        ("lists", {"aggregate_function": "MAX"}, "computation", "aggregate_function"),
        ("v5", {"post_transform": 2}, "computation", "post_transform"),
        ("classifier", {"classlabels_int64s": [1, 0]}, "computation", "[0, 1] → [1, 0]"),
        ("lists", {"nodes_hitrates": [1.0] * 3}, "cosmetic", "other hit rates"),
    ],
)
def test_nothing_beside_the_trees_is_hidden(form, changed, category, words):
    found = diff(forest([OTHER], form), forest([OTHER], form, **changed))
    assert found.categories == {category}
    assert words in str(found)


def test_another_form_has_the_same_weights():
    assert diff(forest([DEEP, 7]), forest([7, DEEP], "tensors")).categories == {"cosmetic"}
    assert "weights" not in diff(forest([DEEP, 7]), forest([7, DEEP], "v5")).categories
    assert any("leaf 7 → 8" in line for line in details(forest([DEEP, 7]), forest([DEEP, 8], "v5")))


@pytest.fixture(scope="module")
def grown():
    return [
        converted(StandardScaler(), RandomForestClassifier(n, random_state=0))[1] for n in (20, 21)
    ]


@pytest.mark.parametrize("kind", ["ExtraTreesClassifier", "GradientBoostingRegressor"])
def test_order_and_numbers_do_not_count(kind):
    _, old = converted(getattr(sklearn_trees, kind)(n_estimators=12, random_state=0))
    new = shuffled(old)
    np.testing.assert_allclose(scores(new, wine()[0]), scores(old, wine()[0]), atol=1e-5)
    assert diff(old, new).categories == {"cosmetic"}
    cli("diff", *saved(old=old, new=new), "--fail-on", "interface,computation,weights")
    attributes(old)["nodes_values"].floats[0] += 1
    (line,) = details(old, new)
    assert line.startswith("tree 0, node 0 (now tree ")


def test_one_more_tree(grown):
    old, new = grown
    lines = details(old, shuffled(new))
    assert lines[0].startswith("20 → 21 trees, ")
    assert re.fullmatch(r"trees 0-19: \d+ leaves × 20/21, to within rounding", lines[1])
    assert [line.split()[0] for line in lines[2:]] == ["tree"]
    shown = cli("diff", *saved(old=old, new=new), "--fail-on", "computation", status=1).out
    assert "computation: graph unchanged; trees of another structure" in shown
    page = cli("diff", "old.onnx", "new.onnx", "--format", "html", status=1).out
    assert "in the flat text" not in page


def test_a_factor_hides_no_leaf_that_lacks_it(grown):
    old, new = grown[0], copy.deepcopy(grown[1])
    weights = attributes(new)["class_weights"].floats
    first, second = np.flatnonzero(weights)[:2].tolist()
    weights[first] *= 1.00001
    weights[second] = attributes(old)["class_weights"].floats[second]
    assert re.search(r"tree 0, node \d+: leaf class \d: 0.05 → 0.0476195", str(diff(old, new)))
    assert "but not 1 other leaf" in str(diff(old, new))


def test_a_rare_edit_stands_out_among_many(grown):
    old, new = grown[0], copy.deepcopy(grown[0])
    values = attributes(new)["nodes_values"].floats
    values[:] = [value + 0.01 for value in values]
    attributes(new)["nodes_featureids"].ints[0] += 1
    short, full = (
        cli("diff", *saved(a=old, b=new), *more, status=1).out for more in ([], ["--full"])
    )
    count = list(attributes(old)["nodes_modes"].strings).count(b"BRANCH_LEQ")
    assert len(short.splitlines()) < 10
    assert "tree 0, node 0: feature" in short
    assert f"{count - 1} splits with another threshold in trees 0-19" in short
    assert full.count(", node ") == len(details(old, new)) == count


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json", "unified"])
def test_every_format(form):
    files = saved(a=forest([OTHER, DEEP]), b=forest([OTHER, split(1, 2.5, *DEEP[2:4])]))
    shown = cli("diff", *files, "--format", form, "--fail-on", "weights", status=1).out
    if form == "json":
        (change,) = json.loads(shown)["changes"]
        assert (change["tree"], change["node"], change["edit"]) == (1, 0, "threshold")
        shown = change["detail"]
    assert "tree 1, node 0: feature 1 ≤ 2 → 2.5" in shown


def test_an_ensemble_that_comes_or_goes():
    def summed(*trees):
        nodes = [ensemble([tree], y=f"t{number}") for number, tree in enumerate(trees)]
        return around([*nodes, helper.make_node("Sum", [n.output[0] for n in nodes], ["y"])])

    assert "1 → 2 trees: 1 the same, 1 new" in str(diff(summed(DEEP), summed(DEEP, OTHER)))
    assert "weights" in diff(summed(DEEP, OTHER), summed(DEEP)).categories


def test_weights_that_a_call_hands_to_its_function():
    def calling(threshold):
        node = ensemble([OTHER])
        values = next(each for each in node.attribute if each.name == "nodes_values")
        values.CopyFrom(helper.make_attribute_ref("nodes_values", values.type))
        values.ref_attr_name = "cuts"
        opsets = [helper.make_opsetid("ai.onnx.ml", 3)]
        function = helper.make_function("own", "F", ["x"], ["y"], [node], opsets, ["cuts"])
        call = helper.make_node("F", ["x"], ["y"], domain="own", cuts=[threshold, 0.0, 0.0])
        return around([call], functions=[function])

    found = diff(calling(50.0), calling(50.001), run=True)
    assert found.categories == {"weights"}
    assert "the outputs differ" in str(found)


@pytest.mark.parametrize(
    ("make", "is_reshaped"),
    [
        (lambda n: [StandardScaler(with_mean=bool(n)), RandomForestClassifier(3, random_state=0)], False),
        (lambda n: [StandardScaler(), LogisticRegression(C=1 + n)], False),
        (lambda n: [StandardScaler(), SVC(C=1 + n, gamma=0.1)], True),
        (lambda n: [sklearn_trees.IsolationForest(n_estimators=5, random_state=n)], True),
    ],
    ids=["scaler", "linear", "svm", "isolation"],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_retraining_changes_weights_and_leaves_the_graph(make, is_reshaped):
    found = diff(*(converted(*make(n))[1] for n in (0, 1)))
    assert found.categories == {"weights", *["computation"] * is_reshaped}
    assert "graph unchanged" in str(found)
    assert len(str(found).splitlines()) <= 25


def test_the_recipe_for_a_retrained_forest():
    page = (ROOT / "docs" / "recipes.md").read_text("utf-8")
    (command,) = re.findall(r"(?m)^\$ textir (diff forest\.onnx .*)", page)
    rows, labels = wine()
    models = [
        converted(StandardScaler(), RandomForestClassifier(100 + n, random_state=n), rows=rows[n * 9 :], labels=labels[n * 9 :])[1]
        for n in (0, 1)
    ]  # fmt: skip
    saved(forest=models[0], retrained=models[1])
    assert np.abs(scores(models[0], rows) - scores(models[1], rows)).max() > 0.01
    shown = cli(*command.split(), status=1).out
    assert len(shown.splitlines()) <= 25
    for part in ("the outputs differ", "100 → 101 trees", "Scaler: offset", "graph unchanged"):
        assert part in shown


def test_git_shows_the_trees():
    git = "git -c user.name=a -c user.email=a@b"
    saved(model=forest([DEEP]))
    shell(f"git init -q . && textir git install && git add . && {git} commit -qm first")
    saved(model=forest([split(1, 2.5, *DEEP[2:4])]))
    for shown in (shell("git diff").out, cli("review", "HEAD", status=None).out):
        assert "tree 0, node 0: feature 1 ≤ 2 → 2.5" in shown
