"""Ensembles in each of their forms, from nested tuples or from scikit-learn."""

import copy
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import textir
from tests.support import run

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]
FORMS = ["lists", "tensors", "classifier", "v5"]


def split(feature, value, yes, no, mode="LEQ", missing=0):
    return feature, value, yes, no, mode, missing


def _rows(tree):
    """List the nodes from the top, each with the places of its children."""
    rows = [[tree, 0, 0]]
    for row in rows:
        if isinstance(row[0], tuple):
            row[1:] = len(rows), len(rows) + 1
            rows += [[row[0][2], 0, 0], [row[0][3], 0, 0]]
    return rows


def arrays(trees, prefix="target"):
    nodes = [(t, i, *row) for t, tree in enumerate(trees) for i, row in enumerate(_rows(tree))]
    splits = [n[2] if isinstance(n[2], tuple) else (0, 0, 0, 0, "", 0) for n in nodes]
    leaves = [n for n in nodes if not isinstance(n[2], tuple)]
    return {
        "nodes_treeids": [n[0] for n in nodes],
        "nodes_nodeids": [n[1] for n in nodes],
        "nodes_truenodeids": [n[3] for n in nodes],
        "nodes_falsenodeids": [n[4] for n in nodes],
        "nodes_featureids": [s[0] for s in splits],
        "nodes_values": [float(s[1]) for s in splits],
        "nodes_modes": [f"BRANCH_{s[4]}" if s[4] else "LEAF" for s in splits],
        "nodes_missing_value_tracks_true": [s[5] for s in splits],
        f"{prefix}_treeids": [n[0] for n in leaves],
        f"{prefix}_nodeids": [n[1] for n in leaves],
        f"{prefix}_ids": [0] * len(leaves),
        f"{prefix}_weights": [float(n[2]) for n in leaves],
    }


def _version_5(trees, dtype):
    splits, leaves, roots, sides = [], [], [], {"true": [], "false": []}
    for tree in trees:
        roots.append(len(splits))
        own = [tree if isinstance(tree, tuple) else None]
        for node in own:
            if node is None:
                leaves.append(tree)
            for side, below in zip(
                sides.values(), node[2:4] if node else (None, None), strict=True
            ):
                if isinstance(below, tuple):
                    side.append((0, len(splits) + len(own)))
                    own.append(below)
                else:
                    leaves += [below] * bool(node)
                    side.append((1, len(leaves) - 1))
        splits += [node or split(0, 0, 0, 0) for node in own]
    members = [value for s in splits if s[4] == "MEMBER" for value in (*s[1], np.nan)]
    tensors = {
        "nodes_modes": np.array([MODES.index(s[4]) for s in splits], np.uint8),
        "nodes_splits": np.array([0 if s[4] == "MEMBER" else s[1] for s in splits], dtype),
        "leaf_weights": np.array(leaves, dtype),
        "membership_values": np.array(members, dtype),
    }
    return {
        **{name: numpy_helper.from_array(array) for name, array in tensors.items() if array.size},
        **{f"nodes_{name}leafs": [flag for flag, _ in side] for name, side in sides.items()},
        **{f"nodes_{name}nodeids": [place for _, place in side] for name, side in sides.items()},
        "nodes_featureids": [s[0] for s in splits],
        "nodes_missing_value_tracks_true": [s[5] for s in splits],
        "leaf_targetids": [0] * len(leaves),
        "tree_roots": roots,
    }


def ensemble(trees, form="lists", x="x", y="y", dtype=np.float32, **changed):
    op, outputs, own = "TreeEnsembleRegressor", [y], {"n_targets": 1}
    if form == "classifier":
        op, outputs = "TreeEnsembleClassifier", ["label", y]
        own = arrays(trees, "class") | {"classlabels_int64s": [0, 1]}
    elif form == "v5":
        op, own = "TreeEnsemble", own | _version_5(trees, dtype)
    else:
        own |= arrays(trees)
    for name in ("nodes_values", "target_weights") if form == "tensors" else ():
        own[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(own.pop(name), dtype))
    name = "forest" if y == "y" else f"forest_{y}"
    return helper.make_node(op, [x], outputs, name, domain="ai.onnx.ml", **own | changed)


def around(nodes, form="lists", dtype=np.float32, batch="n", inputs=(), functions=()):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x = helper.make_tensor_value_info("x", code, [batch, 4])
    y = helper.make_tensor_value_info("y", code if form == "v5" else TensorProto.FLOAT, None)
    versions = {"": 17, "ai.onnx.ml": 5 if form == "v5" else 3} | {f.domain: 1 for f in functions}
    return helper.make_model(
        helper.make_graph(nodes, "g", [x, *inputs], [y]),
        opset_imports=[helper.make_opsetid(*entry) for entry in versions.items()],
        ir_version=10,
        functions=functions,
    )


def forest(trees, form="lists", dtype=np.float32, batch="n", **changed):
    return around([ensemble(trees, form, dtype=dtype, **changed)], form, dtype, batch)


def diff(old, new, **options):
    return textir.diff(textir.import_onnx(old), textir.import_onnx(new), **options)


def verify(old, new, **options):
    return textir.verify(textir.import_onnx(old), textir.import_onnx(new), **options)


def saved(**models):
    for name, model in models.items():
        onnx.save(model, f"{name}.onnx")
    return [f"{name}.onnx" for name in models]


def attributes(model):
    """Return those of the first ensemble, to change in place."""
    node = next(node for node in model.graph.node if node.op_type.startswith("TreeEnsemble"))
    return {attribute.name: attribute for attribute in node.attribute}


@cache
def wine():
    from sklearn.datasets import load_wine

    rows, labels = load_wine(return_X_y=True)
    return rows.astype(np.float32), labels


def converted(*steps, rows=None, labels=None):
    """Fit a pipeline, by default to the wines. Return it, and its ONNX model."""
    from skl2onnx import to_onnx
    from sklearn.pipeline import make_pipeline

    rows, labels = wine()[0] if rows is None else rows, wine()[1] if labels is None else labels
    fitted = make_pipeline(*steps).fit(rows, labels)
    return fitted, to_onnx(fitted, rows[:1], target_opset={"": 17, "ai.onnx.ml": 3})


def shuffled(model, seed=0):
    """Give the trees and their nodes another order and other numbers. Each root stays first."""
    model, generator = copy.deepcopy(model), np.random.default_rng(seed)
    found = attributes(model)
    lists = {name: a.ints or a.floats or a.strings for name, a in found.items()}
    trees = np.array(lists["nodes_treeids"])
    new_tree = generator.permutation(trees.max() + 1)
    new_node = [
        [0, *1 + generator.permutation((trees == t).sum() - 1)] for t in range(len(new_tree))
    ]
    for prefix in ("nodes_", "class_" if "class_ids" in found else "target_"):
        own = list(lists[f"{prefix}treeids"])
        for name in (
            name for name in lists if name.startswith(prefix) and name.endswith("nodeids")
        ):
            lists[name][:] = [new_node[t][n] for t, n in zip(own, lists[name], strict=True)]
        lists[f"{prefix}treeids"][:] = new_tree[own]
        order = np.lexsort((lists[f"{prefix}nodeids"], lists[f"{prefix}treeids"]))
        for name in (name for name in lists if name.startswith(prefix)):
            lists[name][:] = [lists[name][int(index)] for index in order]
    return model


def scores(model, rows):
    found = run(model, {model.graph.input[0].name: rows})[-1]
    return np.array([list(row.values()) for row in found]) if isinstance(found, list) else found
