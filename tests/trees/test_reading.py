"""`info`, `layers` and `show` on ensembles, and what becomes of broken ones."""

import re

import numpy as np
import pytest
from onnx import helper
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from sklearn.ensemble import RandomForestClassifier

from tests.support import cli
from tests.trees.forests import (
    FORMS,
    MODES,
    around,
    converted,
    diff,
    ensemble,
    forest,
    saved,
    scores,
    split,
)
from textir.repl.completion import CommandCompleter
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session

TREES = [split(0, 0.5, split(1, 2, 1, 2), 3), split(2, -1, 4, 5)]


def said(model, commands, **options):
    result = cli(*saved(model=model), stdin=commands, **options)
    return result.out.split("\n", 1)[1] + result.err


def test_the_figures_are_those_of_scikit_learn():
    fitted, model = converted(RandomForestClassifier(30, random_state=0))
    trees = [each.tree_ for each in fitted[-1].estimators_]
    depths = [tree.max_depth for tree in trees]
    figures = (
        f"30 trees, {sum(t.node_count for t in trees):,} nodes, depth {min(depths)}-{max(depths)}"
    )
    count = sum(tree.node_count + 2 * tree.n_leaves for tree in trees)  # a leaf has three weights
    assert figures in said(model, "layers")
    assert figures in (info := said(model, "info"))
    assert f"{count:,} parameters" in info
    for command in ("show", "show TreeEnsembleClassifier", "show tree"):
        assert len(said(model, command)) < 3000


def as_python(shown):
    """Make a function of what `show` prints, so that its meaning can be judged."""
    code = re.sub(r"feature (\d+) (\S+) (\{.*\}|[^ :]+)", r"x[\1] \2 \3", shown.split("\n", 1)[1])
    code = re.sub(r"(x\[\d+\])(.*) or missing", r"\1\2 or \1 != \1", code)
    for sign, python in (("≤", "<="), ("≥", ">="), (" = ", " == "), ("≠", "!=")):
        code = code.replace(sign, python)
    code = re.sub(r"(?m)^( *)(-?\d)", r"\1return \2", code)
    exec("def tree(x):\n" + re.sub(r"(?m)^", "  ", code), names := {})
    return names["tree"]


@pytest.mark.parametrize("form", FORMS)
def test_a_tree_is_shown_as_onnxruntime_runs_it(form):
    generator, leaves = np.random.default_rng(0), iter(range(1, 100))

    def grown(depth):
        if not depth:
            return next(leaves)
        mode = MODES[generator.integers(7 if form == "v5" else 6)]
        value = (1, 3) if mode == "MEMBER" else generator.integers(1, 4)
        below = grown(depth - 1), grown(depth - 1)
        return split(generator.integers(4), value, *below, mode, int(generator.integers(2)))

    model = forest([grown(5)], form)
    rows = generator.choice([0, 1, 2, 3, 4, np.nan], (400, 4)).astype(np.float32)
    tree = as_python(said(model, "show tree 0"))
    assert [tree(row) for row in rows.tolist()] == scores(model, rows)[:, -1].tolist()


def test_a_tree_as_conditions():
    assert said(forest(TREES), "show tree 0").splitlines() == [
        "tree 0: 5 nodes, depth 2",
        "if feature 0 ≤ 0.5:  # node 0",
        "  if feature 1 ≤ 2:  # node 1",
        "    1                # node 3",
        "  else:",
        "    2                # node 4",
        "else:",
        "  3                  # node 2",
    ]
    assert "feature 1" not in said(forest(TREES), "show forest 0 --depth 1")
    assert said(forest([7], "v5"), "show tree 0") == "tree 0: 1 node, depth 0\n7  # leaf 0\n"


def test_several_ensembles_in_a_function_and_a_branch():
    opsets = [helper.make_opsetid("ai.onnx.ml", 3)]
    function = helper.make_function("own", "F", ["x"], ["a"], [ensemble(TREES, y="a")], opsets)
    branches = {
        f"{name}_branch": helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, 1, None)])
        for name, node in (("then", ensemble(TREES[1:], y="then")), ("else", helper.make_node("F", ["x"], ["else"], domain="own")))
    }  # fmt: skip
    condition = helper.make_tensor_value_info("c", 9, [])
    model = around(
        [helper.make_node("If", ["c"], ["y"], **branches)], inputs=[condition], functions=[function]
    )
    assert "3 trees, 11 nodes, depth 1-2, in 2 ensembles" in said(model, "info")
    assert "3 trees, 11 nodes, depth 1-2" in said(model, "layers")
    assert "feature 2 ≤ -1" in said(model, "show forest_then 0")
    assert "feature 2 ≤ -1" in said(model, "show forest_a 1")
    assert "name one ensemble, as in `show forest_then 0`" in said(
        model, "show tree 0", status=None
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show tree 2", "'forest' has no tree 2; it has 0-1"),
        ("show x 0", "'x' has no trees"),
        ("show tree one", "only the number of a tree may follow NAME, not 'one'"),
    ],
)
def test_a_tree_that_is_not_there(command, message):
    assert message in said(forest(TREES), command, status=None)


def test_completion():
    session = Session(Console())
    run_commands(session, f"open {saved(model=forest(TREES))[0]}")

    def offered(text):
        found = CommandCompleter(session).get_completions(Document(text), CompleteEvent())
        return {each.text: each.display_meta_text for each in found}

    assert "tree" in offered("show tr")
    assert offered("show tree ") == {"0": "5 nodes, depth 2", "1": "3 nodes, depth 1"}


@pytest.mark.parametrize(
    ("form", "changed", "message"),
    [
        ("lists", {"nodes_values": [0.5]}, "nodes_values has 1 value, but nodes_nodeids has 8"),
        ("lists", {"nodes_truenodeids": [1, 0, 0, 0, 0, 1, 0, 0]}, "tree 0 has a cycle through node 0"),
        ("lists", {"nodes_truenodeids": [9, 3, 0, 0, 0, 1, 0, 0]}, "names node 9 of tree 0, which is not there"),
        ("lists", {"target_treeids": [0, 0, 0, 1, 5]}, "names node 2 of tree 5, which is not there"),
        ("lists", {"nodes_nodeids": [0, 1, 2, 3, 3, 0, 1, 2]}, "two nodes of tree 0 have one number"),
        ("lists", {"nodes_treeids": [0, 0, 0, 0, 1, 0, 1, 1]}, "the nodes of tree 0 do not stand together"),
        ("lists", {"nodes_truenodeids": [3, 0, 0, 0, 0, 1, 0, 0]}, "the first node of tree 0 is not its root"),
        ("lists", {"nodes_modes": ["LEAVES"] * 8}, "unknown mode LEAVES"),
        ("lists", {"nodes_modes": [1] * 8}, "nodes_modes is no list of strings"),
        ("lists", {"nodes_featureids": [-1] * 8}, "nodes_featureids has a negative value"),
        ("lists", {"nodes_featureids": 3}, "nodes_featureids is no list of integers"),
        ("lists", {"nodes_missing_value_tracks_true": [2] * 8}, "has 2, which is neither 0 nor 1"),
        ("v5", {"nodes_trueleafs": [2, 1, 1]}, "has 2, which is neither 0 nor 1"),
        ("tensors", {"nodes_values": [1.0] * 8}, "both nodes_values and nodes_values_as_tensor"),
        ("v5", {"tree_roots": [7]}, "tree_roots names node 7, which is not there"),
        ("v5", {"nodes_falsenodeids": [-1, 0, 0]}, "names leaf -1, which is not there"),
        ("v5", {"nodes_modes": helper.make_tensor("", 2, [3], [6, 0, 0])}, "has 0 sets, for 1 node"),
        ("v5", {"nodes_modes": helper.make_tensor("", 2, [3], [7, 0, 0])}, "unknown mode 7"),
    ],
)  # fmt: skip
def test_broken_arrays_are_named_and_compared_as_arrays(form, changed, message):
    broken = forest(TREES, form, **changed)
    shown = " ".join(said(broken, "info; layers; show forest; show tree 0", status=None).split())
    assert shown.count(message) == 3
    found = diff(forest(TREES, form), broken)
    assert found.categories == {"weights", "computation"}
    fault, array = (change.detail for change in found.changes if change.category == "weights")
    assert message in fault
    assert array.startswith(*changed)


def test_a_deep_chain():
    def chain(last):
        tree = last
        for level in range(1500):
            tree = split(0, level, tree, level)
        return forest([tree])

    assert "depth 1500" in said(chain(1), "info")
    assert len(said(chain(1), "show tree 0").splitlines()) < 125
    assert max(map(len, said(chain(1), "show tree 0 --full").splitlines())) < 130
    assert [c.detail for c in diff(chain(1), chain(2)).changes] == ["tree 0, node 2999: leaf 1 → 2"]


def test_shared_nodes_are_walked_once():
    """LightGBM's sets of categories lead several splits to one node. Here are 2**60 ways."""

    def ladder(leaf):
        nodes = range(61)
        below = [*nodes[1:], 0]
        return forest(
            [1], nodes_treeids=[0] * 61, nodes_nodeids=nodes, nodes_featureids=[0] * 61,
            nodes_values=[float(n) for n in nodes], nodes_modes=["BRANCH_EQ"] * 60 + ["LEAF"],
            nodes_truenodeids=below, nodes_falsenodeids=below, nodes_missing_value_tracks_true=[0] * 61,
            target_nodeids=[60], target_weights=[leaf],
        )  # fmt: skip

    assert said(ladder(1.0), "show tree 0 --full").count("as above") == 59
    found = diff(ladder(1.0), ladder(2.0), run=True)
    assert [change.detail for change in found.changes] == ["tree 0, node 60: leaf 1 → 2"]
    assert "the outputs differ" in str(found)
