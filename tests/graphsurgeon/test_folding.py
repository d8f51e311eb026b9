"""`fold_constants` folds what GraphSurgeon's does, but for what would make the model wrong."""

import numpy as np
import onnx
import pytest

import textir.graphsurgeon as gs
from tests.graphsurgeon.both import agreed, load, parsed
from tests.support import floats, run

ROUND_TRIP = """g (int64[2] x) => (int64[2] y) <float k = {%s}> {
  f = Cast <to = 1> (x)  m = %s (f, k)  y = Cast <to = 7> (m) }"""
BRANCHES = """g (float[2] x) => (float[2] y) <bool c = {1}, float[2] w = {1, 4}> {
  n = Not (c)
  y = If (n) <then_branch = a () => (float[2] p) { p = Neg (x) },
              else_branch = b () => (float[2] q) { %s }> }"""
FAILING = """g (float[2] x) => (float[2] y) <float[2] w = {1, 4}, int64[1] s = {3}> {
  r = Sqrt (w)  bad = Reshape (w, s)  n = Neg (bad)  y = Sum (x, r, n) }"""
LARGE = """g (float[4] x) => (float[4] y) <float w = {2}, int64[1] s = {4}> {
  e = Expand (w, s)  t = ReduceSum (e)  y = Sum (x, e, t) }"""
SHAPES = """g (float[N,3,4] x, float[2,5] z) => (int64[?] y) <int64[1] one = {1}, int64[1] end = {9}, int64[1] zero = {0}> {
  s = Shape (x)  a = Gather (s, one)  b = Slice (s, one, end)  c = Gather (s, zero)  d = Shape (z)
  e = Mul (a, d)  y = Concat <axis = 0> (b, c, e) }"""
CASES = {
    "shapes": (SHAPES, {}, ["Shape", "Gather", "Concat"]),
    "no shapes": (SHAPES, {"fold_shapes": False}, ["Shape", "Gather", "Slice", "Gather", "Shape", "Mul", "Concat"]),
    "old slice": (
        '<ir_version: 5, opset_import: ["": 9]> g (float[N,3] x) => (int64[1] y) {'
        "s = Shape (x)  y = Slice <starts = [1], ends = [2]> (s) }",
        {},
        [],
    ),
    "constants": (
        "g (int64 x) => (int64 y) { a = Constant <value_int = 2> ()"
        " b = Constant <value = int64 {3}> ()  c = Mul (a, b)  y = Sum (x, c, b) }",
        {},
        ["Sum"],
    ),
    "several outputs": (
        "g (float[1] x) => (float[1] y) <float[2] w = {1, 2}> {"
        "a, b = Split <num_outputs = 2> (w)  y = Sum (x, a, b) }",
        {},
        ["Sum"],
    ),
    "quantized": (
        "g (float x) => (float y) <int8 q = {2}, float s = {0.5}> {"
        "d = DequantizeLinear (q, s)  n = Neg (d)  y = Add (x, n) }",
        {},
        ["DequantizeLinear", "Neg", "Add"],
    ),
    "casts": (ROUND_TRIP % (2, "Mul"), {}, ["Mul"]),
    "branch": (BRANCHES % "r = Sqrt (w)  q = Add (x, r)", {}, ["Add"]),
    "branch kept": (BRANCHES % "r = Sqrt (w)  q = Add (x, r)", {"flatten_subgraphs": False}, ["If"]),
    "failing": (FAILING, {}, ["Sqrt", "Reshape", "Neg", "Sum"]),
    "failing alone": (FAILING, {"partitioning": "recursive"}, ["Reshape", "Neg", "Sum"]),
    "large": (LARGE, {"size_threshold": 8}, ["Expand", "Sum"]),
    "large as declared": (LARGE.replace("{4}>", "{4}, float[4] e>"), {"size_threshold": 8}, ["Expand", "Sum"]),
    "excluded": (LARGE, {"should_exclude_node": lambda node: node.op == "ReduceSum"}, ["ReduceSum", "Sum"]),
}  # fmt: skip


def operators(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize(("text", "options", "left"), CASES.values(), ids=CASES)
def test_the_same_model(text, options, left):
    model = agreed(lambda gs: gs.export_onnx(load(gs, text).fold_constants(**options).cleanup()))
    assert operators(model) == left


def test_folded_nodes_stay_until_cleanup():
    model = agreed(lambda gs: gs.export_onnx(load(gs, LARGE).fold_constants()))
    assert [list(node.output) for node in model.graph.node] == [[], [], ["y"]]


def test_a_failure_on_request():
    with pytest.raises(gs.OnnxGraphSurgeonException, match="cannot fold 'bad'"):
        load(gs, FAILING).fold_constants(error_ok=False)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (ROUND_TRIP % (0.5, "Mul"), ["Cast", "Mul", "Cast"]),
        (ROUND_TRIP % (5, "Less"), ["Cast", "Less", "Cast"]),
        (
            "g (int64[2] x) => (int64[2] y, float[2] z) <float k = {2}> {"
            "f = Cast <to = 1> (x)  m = Mul (f, k)  y = Cast <to = 7> (m)  z = Add (f, k) }",
            ["Cast", "Mul", "Cast", "Add"],
        ),
        (BRANCHES % "d = Neg (x)  k = Sqrt (w)  q = Identity (k)", []),
        ("g (float[2] x) => (int64[0] y) { y = Shape <start = 1> (x) }", []),
        ("g (float[2] x) => (float[2] y) { k = Constant <value_float = 2.0> ()  y = Mul (x, k) }", ["Mul"]),
        (
            "g (float[2] x) => (float[2] y) <float w = {2}> {"
            "s = SequenceConstruct (w, w)  c = ConcatFromSequence <axis = 0, new_axis = 1> (s)  y = Add (x, c) }",
            ["Add"],
        ),
        (
            "g (float[2] x) => (float[2] y, float[2] z) <bool c = {1}> {"
            "y, z = If (c) <then_branch = a () => (float[2] p, float[2] q) { p = Neg (x)  q = Exp (p) },"
            "else_branch = b () => (float[2] r, float[2] s) { r = Abs (x)  s = Abs (x) }> }",
            ["Neg", "Exp"],
        ),
    ],
)  # fmt: skip
def test_results_stay_right_where_graphsurgeons_do_not(text, left):
    folded = gs.export_onnx(load(gs, text).fold_constants().cleanup())
    onnx.checker.check_model(folded, full_check=True)
    assert operators(folded) == left
    x = np.array([4, 7]) if "(int64[2] x)" in text else floats(4, 7)
    for got, wanted in zip(run(folded, x=x), run(parsed(text), x=x), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_random_values_are_not_folded():
    graph = load(gs, "g () => (float[2] y) { r = RandomNormal <shape = [2]> ()  y = Neg (r) }")
    assert operators(gs.export_onnx(graph.fold_constants().cleanup())) == ["RandomNormal", "Neg"]


def test_calls_and_the_functions_themselves():
    text = """<ir_version: 8, opset_import: ["": 18, "m": 1]>
    g (float[1] x) => (float[1] y) <float w = {2}> { a = m.F (w)  b = m.F (x)  y = Add (a, b) }
    <domain: "m", opset_import: ["": 18]> F (p) => (q) {
      k = Constant <value = float {9}> ()  r = Sqrt (k)  q = Mul (p, r) }"""
    model = gs.export_onnx(load(gs, text).fold_constants().cleanup())
    assert operators(model) == ["F", "Add"]
    assert [node.op_type for node in model.functions[0].node] == ["Constant", "Mul"]
    assert run(model, x=floats(1))[0].tolist() == [9]
