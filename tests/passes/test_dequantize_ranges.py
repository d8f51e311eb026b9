"""`dequantize` on models that other tools and people write: ranges, scopes, and what must stay."""

import numpy as np
import pytest

import textir
from tests.passes.test_dequantize import dequantized, quantized_ops, warnings
from tests.stacks import FORMS, Masked
from tests.support import assert_allclose, model, names, ops, run, wire

X = np.float32([[-9, -0.5, 0.25, 9]])
MICROSOFT = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>\n'


def pair(before, scale, zero, opset=18, kind="float", after="y = Identity (d)"):
    return model(f"""<ir_version: 10, opset_import: ["" : {opset}]>
    g ({kind}[1,4] x) => ({kind}[1,4] y) <{kind} s = {{{scale}}}, {zero}> {{
      {before}  q = QuantizeLinear (c, s, z)  d = DequantizeLinear (q, s, z)  {after} }}""")


@pytest.mark.parametrize("opset", [10, 18])
@pytest.mark.parametrize(
    ("scale", "zero", "low", "high"),
    [
        (0.0313, "int8 z = {-128}", 0, None),
        (0.02, "uint8 z = {0}", 0, None),  # 5.1 wide, but by a round scale
        (6 / 255, "uint8 z = {0}", 0, 6),
        (5.997 / 255, "uint8 z = {0}", 0, 6),  # as a calibration by percentiles leaves it
        (6.01 / 255, "uint8 z = {0}", 0, None),
        (1 / 255, "int8 z = {-128}", 0, 1),
        (2 / 255, "uint8 z = {128}", -1, 1),
        (7 / 255, "uint8 z = {73}", -2, 5),
        (0.0313, "uint8 z = {1}", None, None),
        (0.0313, "int8 z = {0}", None, None),
        (0.0313, "int8 z = {127}", None, None),
    ],
)
def test_what_a_range_stood_for(scale, zero, low, high, opset):
    result, _ = dequantized(pair("c = Neg (x)", scale, zero, opset))
    expected = np.clip(-X, -99 if low is None else low, 99 if high is None else high)
    assert_allclose(run(result, x=X)[0], expected)
    assert len(result.nodes) == 2 + (low is not None)


def test_a_relu6_in_float16():
    scale = float(np.float16(6 / 255))
    graph = pair("c = Neg (x)", 0, "uint8 z = {0}", 21, "float16")
    graph.tensors()["s"].values = np.array(scale, np.float16)
    assert run(dequantized(graph)[0], x=X.astype("f2"))[0].tolist() == [[6, 0.5, 0, 0]]


@pytest.mark.parametrize(
    "before",
    [
        "c = Sigmoid (x)",
        "c = Softmax (x)",
        "c = Identity (x)",
        "t = Tanh (x)  r = Sigmoid (t)  c = Flatten (r)",
    ],
)
def test_a_range_that_was_merely_calibrated(before):
    result, _ = dequantized(pair(before, 1 / 255, "uint8 z = {0}"))
    assert not {"Relu", "Clip"} & set(ops(result))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("c = Mul (x, x)", "y = Neg (d)"),
        ("a = Abs (x)  c = Add (a, a)", "y = Neg (d)"),
        ("c = Neg (x)", "y = Relu (d)"),
    ],
)
def test_no_relu_is_added_that_would_do_nothing(before, after):
    graph = pair(before, 0.0313, "uint8 z = {0}", after=after)
    assert ops(dequantized(graph)[0]).count("Relu") == ops(graph).count("Relu")


def test_a_value_less_than_half_a_step_below_zero_explains_its_range():
    assert "Relu" not in ops(dequantized(pair("c = Tanh (x)", 2.13, "uint8 z = {0}"))[0])


def test_other_readers_keep_the_value_before_the_relu():
    graph = pair("c = Neg (x)", 0.0313, "uint8 z = {0}", after="y = Add (d, c)")
    assert_allclose(run(dequantized(graph)[0], x=X)[0], np.maximum(-X, 0) - X)


def test_outputs_keep_their_names():
    result, _ = dequantized(
        model("""g (float[1,4] x) => (float[1,4] a, float[1,4] c, float[1,4] b, float[2] v)
        <float s = {0.5}, int8 z = {3}, int8[2] w = {5, 7}> {
          q = QuantizeLinear (x, s, z)  a = DequantizeLinear (q, s, z)  c = Neg (a)
          r = QuantizeLinear (c, s, z)  b = DequantizeLinear (r, s, z)
          v = DequantizeLinear (w, s, z) }""")
    )
    assert (names(result.outputs), quantized_ops(result)) == (["a", "c", "b", "v"], [])
    assert [each.tolist() for each in run(result, x=X)] == [
        X.tolist(),
        *[(-X).tolist()] * 2,
        [1, 2],
    ]


def test_pytorchs_export_of_a_quantised_module():
    """It casts between Q and DQ, and computes the zero point of a bias."""
    graph = model("""g (float[1,4] x) => (float[1,4] y)
    <float s = {0.0313}, uint8 z = {0}, int32[4] b = {1, 2, 3, 4}, float[1] t = {0.5}, int64[1] one = {1}> {
      zeros = ConstantOfShape <value = int32[1] {0}> (one)  zero = Cast <to = 6> (zeros)
      bias = DequantizeLinear (b, t, zero)  c = Add (x, bias)
      q = QuantizeLinear (c, s, z)  same = Cast <to = 2> (q)  y = DequantizeLinear (same, s, z) }""")
    result, said = dequantized(graph)
    assert (ops(result), warnings(said)) == (["Add", "Relu"], [])
    assert_allclose(run(result, x=X)[0], np.maximum(X + np.float32([0.5, 1, 1.5, 2]), 0))


def clipped(ends, scale=0.0313):
    return model(f"""g (float[1,4] x) => (float[1,4] y) <float s = {{{scale}}}, uint8 z = {{0}},
      uint8 top = {{127}}, uint8 some = {{100}}> {{ c = Neg (x)  ["/fake/Q"] q = QuantizeLinear (c, s, z)
      ["/fake/Clip"] n = Clip (q, {ends})  ["/fake/DQ"] y = DequantizeLinear (n, s, z) }}""")


@pytest.mark.parametrize("name", [(), ("fake",)])
@pytest.mark.parametrize("ends", ['"", top', "z, top"])
def test_pytorchs_fake_quantisation_in_seven_bits(ends, name):
    result, said = dequantized(clipped(ends, 6 / 127), *name)
    assert (ops(result), warnings(said)) == (["Neg", "Clip"], [])
    assert_allclose(run(result, x=X)[0], np.clip(-X, 0, 6))


@pytest.mark.parametrize("ends", ['"", some', "some, top", "some"])
def test_any_other_clip_of_the_integers_stays(ends):
    assert "'/fake/Clip' works on its integers" in warnings(dequantized(clipped(ends))[1])[0]


def test_a_pair_with_a_cast_that_a_neighbour_needs_is_no_fault():
    graph = model("""g (float[4] x) => (float[4] y) <float s = {0.0313}, int8 z = {0}> {
      q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  ["/a/Add"] a = Add (d, d)
      ["/a/Q"] r = QuantizeLinear (a, s, z)  ["/b/Cast"] c = Cast <to = 3> (r)
      ["/b/DQ"] e = DequantizeLinear (c, s, z)  ["/b/Neg"] y = Neg (e) }""")
    assert warnings(dequantized(graph, "b")[1]) == []


@pytest.mark.parametrize(
    ("dims", "first", "scale", "is_clipped"),
    [
        ("9,32", "DequantizeLinear (i, t, z)", 0.00313, True),
        ("9,32", "Identity (w)", 0.00313, False),  # nothing tells how large the input is
        ("9,32", "DequantizeLinear (i, t, z)", 0.003, False),  # someone has picked the scale
        ("9,32,1", "DequantizeLinear (i, t, z)", 0.00313, False),  # as after pooling
        ("1,4", "DequantizeLinear (i, t, z)", 0.00313, False),  # too few values
    ],
)
def test_when_a_run_is_evidence_of_a_clip(dims, first, scale, is_clipped):
    more = f", float[{dims}] w" * ("w" in first)
    graph = model(f"""g (float[{dims}] x{more}) => (float[{dims}] y)
      <float t = {{0.0313}}, float s = {{{scale}}}, int8 z = {{0}}> {{ i = QuantizeLinear (x, t, z)
      a = {first}  c = Neg (a)  q = QuantizeLinear (c, s, z)  y = DequantizeLinear (q, s, z) }}""")
    assert ("Clip" in ops(dequantized(graph)[0])) == is_clipped


def test_a_pair_that_changes_the_type():
    graph = model("""<ir_version: 10, opset_import: ["" : 21]>
    g (float[1,4] x) => (float16[1,4] y) <float s = {0.5}, int8 z = {0}, float16 h = {0}> {
      q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, h, z) }""")
    graph.tensors()["h"].values = np.array(0.5, np.float16)
    assert_allclose(run(dequantized(graph)[0], x=X)[0], X.astype("f2"))


STORED = (
    "float s = {0.5}, float t = {0.25}, uint8 z = {18}, uint8[4,2] w = {1, 2, 3, 4, 5, 6, 7, 8}"
)


@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear (x, s, z)  p = MatMulInteger (q, w, z)  c = Cast <to = 1> (p)  y = Mul (c, t)",
        "q = QuantizeLinear (x, s, z)  p = MatMulInteger (q, w, z)  c = Cast <to = 1> (p)  m = Mul (c, s)  y = Mul (each, m)",
        "q = QuantizeLinear (x, s, z)  p = MatMulInteger (q, w, z)  a = Add (p, b)  c = Cast <to = 1> (a)  y = Mul (c, each)",
        "q = QuantizeLinear (x, s, z)  p = MatMulInteger (q, w, z)  both = Mul (s, t)  d = Div (each, both)  f = Floor (d)"
        "  i = Cast <to = 6> (f)  a = Add (p, i)  c = Cast <to = 1> (a)  y = Mul (c, both)",
        "v = Cast <to = 1> (w)  r = QuantizeLinear (v, t, z)  q = QuantizeLinear (x, s, z)  p = MatMulInteger (q, r, z, z)"
        "  c = Cast <to = 1> (p)  m = Mul (c, s)  y = Mul (m, t)",
        "q = QuantizeLinear (x, s, z)  y = com.microsoft.QGemm <alpha = 0.5> (q, s, z, w, t, z, b)",
        "q = QuantizeLinear (x, s, z)  y = com.microsoft.MatMulIntegerToFloat (q, w, s, each, z, \"\", each)",
        "q = QuantizeLinear (x, s, z)  a = com.microsoft.QLinearAdd (q, s, z, z, t, z, s, z)  d = DequantizeLinear (a, s, z)"
        "  v = DequantizeLinear (w, t)  y = MatMul (d, v)",
    ],
)  # fmt: skip
def test_values_on_the_grid_come_out_the_same(body):
    stored = f"{STORED}, int32[2] b = {{7, -9}}, float[2] each = {{0.125, 2}}"
    graph = model(f"{MICROSOFT}g (float[1,4] x) => (float[1,2] y) <{stored}> {{ {body} }}")
    result, said = dequantized(graph)
    assert (quantized_ops(result), warnings(said)) == ([], [])
    x = np.float32([[-3, 0.5, 1, 7]])
    assert_allclose(run(result, x=x)[0], run(graph, x=x)[0])


@pytest.mark.parametrize(
    ("ends", "body", "reason"),
    [
        ("(uint8[4] x) => (float[4] y)", "y = DequantizeLinear (x, s, z)", "the input 'x' holds integers"),
        ("(float[4] x) => (uint8[4] y)", "y = QuantizeLinear (x, s, z)", "the output 'y' holds integers"),
        ("(float[4] x) => (float[4] y)", "q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, t, z)", "differ in scale"),
        ("(float[4] x) => (float[4] y)", "q = QuantizeLinear (x, s, z)  a = Add (q, q)  y = DequantizeLinear (a, s, z)", "'a' works on its integers"),
        ("(float[4] x) => (float[4] y)", "q = QuantizeLinear (x, s, z)  a = Identity (q)  y = DequantizeLinear (a, t, z)", "'a' works on its integers"),
        ("(float[4] x, float u) => (float[4] y)", "n = Neg (x)  q = QuantizeLinear (n, u)  y = DequantizeLinear (q, u)", "range is not stored"),
        ("(float[4] x, float s) => (float[4] y)", "q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, s, z)", "run `freeze` first"),
        ("(uint8[4,2] w) => (float[4,2] y)", "y = DequantizeLinear (w, s, z)", "run `freeze` first"),
        ("(uint8[1,4] x) => (int32[1,2] y)", "y = MatMulInteger (x, w)", "no Cast and Mul after it"),
        ("(float[4,4] x) => (float[4,2] y)", "q = QuantizeLinear (x, s, z)  p = MatMulInteger (q, w)  c = Cast <to = 1> (p)"
         "  rows = Constant <value = float[4,1] {1, 2, 3, 4}> ()  y = Mul (c, rows)", "no Cast and Mul after it"),
        ("(uint8[1,4] x) => (float[1,2] y)", "y = com.microsoft.QGemm (x, s)", "lacks an operand"),
        ("(uint8[1,2,2,1] x) => (uint8[1,1,1,1] y)", "y = com.microsoft.QLinearGlobalAveragePool <channels_last = 1> (x, s, z, s, z)", "channels come last"),
        ("(int16[1,1] x) => (int32[1,1] y)", "y = com.microsoft.MatMulInteger16 (x, x)", "no float operator"),
        ("(uint8[2,2,2] x) => (uint8[2,2,2] y)", "y = com.microsoft.QLinearSoftmax <axis = 1, opset = 11> (x, s, z, s, z)", "another opset"),
        ("(float[1,4] x, float[2] u) => (float[1,2] y)", "y = com.microsoft.MatMulNBits <K = 4, N = 2, block_size = 16> (x, w, u)", "not stored"),
        ("(float[1,4] x) => (float[1,2] y)", "y = com.microsoft.MatMulNBits <K = 4, N = 2, block_size = 16> (x, w, s)", "cannot read w"),
    ],
)  # fmt: skip
def test_what_cannot_be_returned_is_named_and_stays(ends, body, reason):
    graph = model(f"{MICROSOFT}g {ends} <{STORED}> {{ {body} }}")
    before, said = wire(graph), []
    textir.dequantize(graph, report=said.append)
    assert wire(graph) == before
    assert any(each.startswith("cannot return '") and reason in each for each in warnings(said)), (
        said
    )


def test_a_pair_that_is_named_goes_although_neighbours_need_it():
    graph = model("""g (float[4] x) => (float[4] y) <float s = {0.0313}, int8 z = {0}> {
      q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  [add] a = Add (d, d)
      r = QuantizeLinear (a, s, z)  e = DequantizeLinear (r, s, z)  [mul] m = Mul (e, e)
      u = QuantizeLinear (m, s, z)  y = DequantizeLinear (u, s, z) }""")
    result, said = dequantized(graph, "r")
    assert len(quantized_ops(result)) == 4
    assert warnings(said) == ["without those Qs and DQs, 'add', 'mul' will compute in float too"]


def test_a_shared_weight_stays_quantised_for_the_other_reader():
    graph = model(f"""g (float[1,4] x) => (float[1,2] a, float[1,2] b) <{STORED}> {{
      v = DequantizeLinear (w, s, z)  a = MatMul (x, v)  b = MatMul (x, v) }}""")
    result, _ = dequantized(graph, "a")
    assert [node.inputs[1].producer is None for node in result.nodes[-2:]] == [True, False]
    assert_allclose(*run(result, x=X))


def test_a_function_that_holds_its_own_scales_stays_a_function():
    graph = model("""<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
    g (float[1,4] x) => (float[1,4] y) { h = my.F (x)  y = my.F (h) }
    <domain: "my", opset_import: ["" : 18]>
    F (a) => (b) { s = Constant <value = float {0.023529412}> ()  z = Constant <value = uint8 {0}> ()
      one = Constant <value = uint8 {85}> ()  two = DequantizeLinear (one, s, z)  c = Add (a, two)
      q = QuantizeLinear (c, s, z)  b = DequantizeLinear (q, s, z) }""")
    result, _ = dequantized(graph)
    assert (len(result.functions), quantized_ops(result)) == (1, [])
    assert_allclose(run(result, x=X)[0], np.clip(np.clip(X + 2, 0, 6) + 2, 0, 6), 1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["layers.1.mlp", None])
def test_in_branches_loops_and_calls(form, name):
    """Each Relu is given as a range."""
    graph = textir.import_onnx(Masked(form=form).proto())
    source = graph.copy()
    scopes = [graph, *graph.functions]
    for scope in [inner for root in scopes for inner in (root, *root.subgraphs(recursive=True))]:
        for relu in [node for node in scope.nodes if node.op == "Relu"]:
            result, at = relu.outputs[0], scope.nodes.index(relu)
            scale = textir.Constant(f"{result.name}_scale", np.array(0.0313, np.float32))
            relu.op, relu.outputs = "QuantizeLinear", [textir.Variable(f"{result.name}_q")]
            relu.inputs.append(scale)
            inputs = [relu.outputs[0], scale]
            back = textir.Node("DequantizeLinear", f"{relu.name}_dq", {}, inputs, [result])
            back.extra = relu.extra
            scope.nodes.insert(at + 1, back)
    result, said = dequantized(graph, *filter(None, [name]))
    assert warnings(said) == []
    inlined = textir.inline(result.copy())
    counts = ops(inlined).count("Relu"), ops(inlined).count("QuantizeLinear")
    branches = 2 if form == "if" else 1
    assert counts == ((branches, 3 * branches) if name else (4 * branches, 0))
    feed = Masked.feed(form)
    assert_allclose(run(result, feed)[0], run(source, feed)[0], 0, 0.2 if name else 1e-6)


def test_weights_and_scales_that_a_call_hands_in():
    graph = model(f"""<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
    g (float[1,4] x) => (float[1,2] y) <{STORED}> {{
      [one] a = my.Linear (x, w, s)  [two] b = my.Linear (x, w, t)  y = Add (a, b) }}
    <domain: "my", opset_import: ["" : 18]>
    Linear (x, w, s) => (y) {{ v = DequantizeLinear (w, s)  y = MatMul (x, v) }}""")
    for chosen, left in (((), 0), (("two",), 1)):
        result, said = dequantized(graph, *chosen)
        assert (len(quantized_ops(result)), warnings(said)) == (left, [])
        assert_allclose(run(result, x=X)[0], run(graph, x=X)[0])


def test_a_mean_whose_axes_are_an_input_by_now():
    graph = model(f"""{MICROSOFT}g (float[1,4] x) => (float[1,1] y) <{STORED}> {{
      q = QuantizeLinear (x, s, z)  y = DequantizeLinear (m, s, z)
      m = com.microsoft.QLinearReduceMean <axes = [1], keepdims = 1> (q, s, z, s, z) }}""")
    assert_allclose(run(dequantized(graph)[0], x=X)[0], X.mean(1, keepdims=True))


def test_a_result_without_a_zero_point_keeps_its_type():
    graph = model(f"""{MICROSOFT}g (float[1,4] x) => (int8[1,4] y) <float s = {{0.25}}, int8 z = {{0}}> {{
      q = QuantizeLinear (x, s, z)  y = com.microsoft.QLinearAdd (q, s, z, q, s, z, s) }}""")
    assert_allclose(run(dequantized(graph)[0], x=X)[0], run(graph, x=X)[0])


@pytest.mark.parametrize(
    "body", ["y = DequantizeLinear ()", "y = com.microsoft.QGemm ()", "y = Cast (x)"]
)
def test_an_incomplete_node_is_refused(body):
    with pytest.raises(textir.Error, match=r"'y' \(\w+\) is incomplete"):
        textir.dequantize(model(f"{MICROSOFT}g (float[4] x) => (float[4] y) {{ {body} }}"))
