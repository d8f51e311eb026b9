"""fold, why, cleanup, toposort, simplify, infer, inline, opset and strip."""

import numpy as np
import onnx
import pytest

import textir
from tests.edge_models import edge_models
from tests.support import assert_same_bits, assert_valid, floats, model, names, ops, run, wire

PARTLY_DYNAMIC = """g (float[N,3,5] x) => (int64[2] tail, int64[1] rows, int64 width, int64 n)
<int64[1] one = {1}, int64[1] far = {9}, int64 last = {-1}, int64 first = {0}> {
  s = Shape (x)
  doubled = Add (s, s)
  tail = Slice (doubled, one, far)
  rows = Shape <start = 1, end = -1> (x)
  width = Gather (s, last)
  n = Gather (s, first)
}"""


def test_fold_takes_the_static_entries_of_dynamic_shapes():
    graph = textir.fold(model(PARTLY_DYNAMIC))
    assert ops(graph) == ["Shape", "Gather"]
    assert [value.tolist() for value in run(graph, x=np.ones((2, 3, 5), "f"))] == [
        [6, 10],
        [3],
        5,
        2,
    ]
    assert len(textir.fold(model(PARTLY_DYNAMIC), shapes=False).nodes) == 6


GROWING = """g (float x) => (float[400] big, float total, float[1000000000,100] huge)
<int64[1] size = {400}, int64[2] vast = {1000000000, 100}, float two = {2}> {
  big = Expand (two, size)
  passing = Expand (two, size)
  total = ReduceSum <keepdims = 0> (passing)
  huge = Expand (two, vast)
}"""


def test_fold_minds_growth_but_sees_through_it():
    graph = textir.fold(model(GROWING))
    assert [node.outputs[0].name for node in graph.nodes] == ["big", "huge"]
    assert graph.outputs[1].values == 800
    assert ops(textir.fold(model(GROWING), max_growth=2000)) == ["Expand"]
    assert "ReduceSum" in ops(textir.fold(model(GROWING), exclude="tot*"))
    assert "would store 400.0 GB" in textir.why(model(GROWING), "huge")


def test_a_node_that_cannot_be_evaluated_does_not_stop_the_rest():
    text = """g () => (float a, int64 b, float c) <float[1] w = {4}, int64 i = {7}, int64 zero = {0}> {
      a = Gather (w, i)  b = Mod (i, zero)  c = ReduceL1 <keepdims = 0> (w) }"""
    said = []
    assert ops(textir.fold(model(text), report=said.append)) == ["Gather", "Mod"]
    assert "cannot be evaluated" in said[0]
    graph = model(text.replace("a = Gather (w, i)", "v = Neg (w)  a = Gather (v, i)"))
    with pytest.raises(textir.Error, match="cannot fold 'a'"):
        graph.fold_constants(error_ok=False)
    assert_valid(graph)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("a", "depends on the model's input 'x'"),
        ("b", "'k', which is an input with a default"),
        ("c", "RandomNormal that is random"),
        ("d", "reads 'x', which is float[N]; `dims` can fix"),
        ("e", "nothing: `fold` makes 'e' a constant"),
    ],
)
def test_why(name, reason):
    graph = model("""g (float[N] x, float k = {1}) => (a, b, c, d, f) <float w = {1}> {
      a = Neg (x)  b = Neg (k)  r = RandomNormal <shape = [1]> ()  c = Neg (r)  d = Shape (x)
      e = Neg (w)  f = Neg (e) }""")
    assert reason in textir.why(graph, name)


def test_cleanup_keeps_the_outputs_that_decide_an_operator():
    graph = model("""<ir_version: 10, opset_import: ["" : 18]>
    g (float[2,2] x, float[2] v, float unused) => (float[1,2] b, float[2,2] d, float[2,2] n, int64[?] at)
    <float stale> {
      a, b = Split <num_outputs = 2> (x)
      d, mask = Dropout (x)
      n, mean, var = BatchNormalization <training_mode = 1> (x, v, v, v, v)
      u, i, at, counts = Unique (x)
    }
    <domain: "lib"> Idle (p) => (q) { q = Neg (p) }""")
    textir.cleanup(graph)
    assert (len(graph.inputs), graph.functions, "stale" in textir.to_text(graph)) == (3, [], False)
    textir.cleanup(graph, inputs=True, node_outputs=True)
    assert names(graph.inputs) == ["x", "v"]
    assert [names(n.outputs) for n in graph.nodes] == [
        ["a", "b"],
        ["d"],
        ["n", "mean", "var"],
        ["u", "", "at"],
    ]
    assert_valid(graph)


def test_training_and_annotations_follow_edits():
    for name in ("training_info", "quantization_annotation", "device_configurations"):
        graph = textir.prefix(textir.simplify(textir.import_onnx(edge_models()[name])), "p_")
        text = textir.to_text(graph)
        assert not any(f'"{old}"' in text for old in ("w", "x", "y", "scale")), text


def test_toposort_is_stable_and_names_a_cycle():
    graph = model("g (x) => (d) { a = Neg (x)  d = Add (c, a)  b = Abs (x)  c = Relu (x) }")
    assert [node.outputs[0].name for node in textir.toposort(graph).nodes] == ["a", "c", "d", "b"]
    with pytest.raises(textir.Error, match="cycle: b → a → b"):
        textir.toposort(model("g (x) => (b) { a = Add (x, b)  b = Neg (a) }"))


def test_a_long_chain_needs_no_recursion():
    chain = [f"v{i + 1} = Identity (v{i})" for i in reversed(range(3000))]
    graph = model(f"g (float v0) => (float v3000) {{ {' '.join(chain)} }}")
    assert ops(textir.simplify(graph.copy().toposort())) == ["Identity"]


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("k = Constant <value_float = 1e-12> () t = Add (x, k)", ["Add"]),
        ("k = Constant <value_float = 0.0> () t = Add (x, k)", ["Add"]),
        ("k = Constant <value_float = 0.0> () t = Sub (x, k)", []),
        ("k = Constant <value = float[1,1,1] {1}> () t = Mul (x, k)", ["Mul"]),
        ("h = Cast <to = 10> (x) t = Cast <to = 1> (h)", ["Cast", "Cast"]),
        ("a = Relu (x) b = Relu (x) t = Add (a, b)", ["Relu", "Add"]),
        ("a = RandomNormalLike (x) b = RandomNormalLike (x) t = Add (a, b)", ["RandomNormalLike"] * 2 + ["Add"]),
        ("p = Constant <value_float = 0.0> () m = Constant <value_float = -0.0> () "
         "a = Mul (x, p) b = Mul (x, m) t = Div (a, b)", ["Mul", "Mul", "Div"]),
        ("s = Shape <end = 1> (x) k = Constant <value_ints = [2, 2]> () c = Concat <axis = 0> (s, k) "
         "t = Reshape (x, c)", ["Reshape"]),
    ],
)  # fmt: skip
def test_simplify_is_exact_for_every_input(nodes, left):
    assert ops(textir.simplify(model(f"g (float[N,4] x) => (y) {{ {nodes} y = Sin (t) }}"))) == [
        *left,
        "Sin",
    ]


def test_infer_agrees_with_onnx():
    graph = model("""g (float[N,4] x) => (y) <float[4,2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
      t = MatMul (x, w)  u = Transpose (t)  y = ArgMax (u) }""")
    theirs = onnx.shape_inference.infer_shapes(textir.export_onnx(graph)).graph
    ours = textir.export_onnx(textir.infer(graph)).graph
    assert (ours.value_info, ours.output) == (theirs.value_info[:2], theirs.output)


CALLING = """<ir_version: 8, opset_import: ["" : 11, "lib" : 1]>
g (float[2,2,2] x) => (float[2,2,2] y, float[2,2,2] same) {
  t = lib.Outer (x)
  y, same = lib.Pair (t)
}
<domain: "lib", opset_import: ["" : 11, "lib" : 1]>
Outer <slope: float = 0.25> (a) => (b) { m = lib.Inner <k: float = @slope> (a)  b = Softmax (m) }
<domain: "lib", opset_import: ["" : 11]>
Inner <k> (a) => (b) {
  u = Unsqueeze <axes = [0]> (a)  s = Squeeze <axes = [0]> (u)  b = LeakyRelu <alpha: float = @k> (s)
}
<domain: "lib", opset_import: ["" : 11]>
Pair (a) => (b, c) { b = Hardmax (a)  c = Identity (a) }"""


@pytest.mark.parametrize("edit", [textir.inline, lambda graph: textir.opset(graph, 21)])
def test_functions_keep_their_meaning(edit):
    x = floats(*range(-4, 4)).reshape(2, 2, 2)
    graph = edit(model(CALLING))
    assert_valid(graph)
    assert_same_bits(run(graph, x=x), run(model(CALLING), x=x))
    assert not graph.functions or (graph.ir_version, graph.functions[1].opset) == (10, 21)


def test_opset_keeps_what_the_converter_drops():
    for name in ("doc_strings_everywhere", "metadata_props_everywhere", "sparse_initializer"):
        proto = edge_models()[name]
        graph = textir.opset(textir.opset(textir.import_onnx(proto), 22), 21)
        graph.ir_version = proto.ir_version
        assert wire(graph) == proto.SerializeToString()


@pytest.mark.parametrize("name", ["doc_strings_everywhere", "metadata_props_everywhere"])
def test_strip(name):
    stripped = str(textir.export_onnx(textir.strip(textir.import_onnx(edge_models()[name]))))
    assert "doc_string" not in stripped
    assert "metadata" not in stripped


@pytest.mark.parametrize(
    "nodes",
    [
        "<float[5] t> { t = Neg (x)",
        "<int64[1,1] t> { t = NonZero (x)",
        "{ t = If (c) <then_branch = a () => (float[5] r) { r = Neg (x) }, else_branch = b () => (float[5] s) { s = Abs (x) }>",
    ],
)
def test_a_stale_declaration_is_never_folded_in(nodes):
    assert "Shape" in ops(
        textir.simplify(model(f"g (float[N] x, bool c) => (y) {nodes} y = Shape (t) }}"))
    )
