"""What each construct of the source text stands for, judged by NumPy and by onnx.parser."""

import numpy as np
import onnx
import pytest

import textir
from tests.random_graphs import random_feeds, random_text
from tests.source.reference import run_source
from tests.source.support import START, TRANSFORMER, source, transformer_feed
from tests.support import HEADER, assert_allclose, assert_same_bits, assert_valid, ops, run, write

X = np.arange(1, 61, dtype="f").reshape(3, 4, 5) / 7
Z = np.arange(5, dtype="f") + 1


def of(expression, opset=18, body=""):
    start = START.replace("18", str(opset))
    return source(f"g (float[n,m,5] x, float[5] z) => (y) {{ {body}\n y = {expression} }}", start)


@pytest.mark.parametrize(
    "expression",
    [
        *("x + z * 2", "(x + z) * 2", "x - z - 1", "x - (z - 1)", "x / z / 2", "-x ** 2", "x -1"),
        *("2 ** -x", "-2 ** z", "(-z) ** 2", "x @ z * 3", "z * 64 ** -0.5", "1 / 3 + x", "- -x"),
        *("x[1:]", "x[:, -1:]", "x[..., ::2]", "x[::-1]", "x[:, 3:0:-2, :2]", "x[:, ::-1, 1:-1]"),
        *("x[0]", "x[:, -1]", "x[..., 1]", "x[1, :, 2]", "x[-1, ..., 0]", "x[..., 1, 2]"),
        *("x[None, ...]", "x[:, None]", "x[..., None]", "x[0, None, 1:, None]", "x[:, [0, 2]]"),
        *("x[:n - 1]", "x[:, m // 2:]", "x[(1 - m) // 2:]", "x[:, :m % 3]", "x[:, :min(n, m)]"),
        *("x[:, -m // 3:]", "x[:, :x.shape[2] - 3]", "x[n - 1, ...]", "x[:, ::n]", "x[:, :n][1:]"),
        *("x[:, None:2]", "x[1:None:None]"),
        *("x + .5", "x * 1e-3 + 2.", "x * [1, 2, 3, 4, -5]", "x + [[1], [2], [3], [4]]"),
    ],
)
def test_an_expression_computes_what_it_does_in_numpy(expression):
    expected = eval(expression, {"x": X, "z": Z, "n": 3, "m": 4})
    assert_allclose(run(of(expression), x=X, z=Z)[0], expected.astype("f"), rtol=1e-5)


@pytest.mark.parametrize("opset", [9, 10, 12])
def test_older_opsets_get_their_own_forms(opset):
    graph = of("Reshape (x[1:, None], [n - 1, -1])", opset)
    assert_allclose(run(graph, x=X, z=Z)[0], X[1:].reshape(2, -1))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ("[n, m * 5]", [3, 20]),
        ("x.shape", [3, 4, 5]),
        ("[x.shape[1:], -n]", [4, 5, -3]),
        ("[(n - 8) // 2, (n - 8) % 2, max(n, m, 2)]", [-3, 1, 4]),
        ("x.shape * 2", [6, 8, 10]),
        ("[k // 2, 1]", [2, 1]),
        ("half", 2),
    ],
)
def test_sizes(sizes, expected):
    graph = of(sizes, body="k = ArgMax (z)  half = m // 2")
    assert run(graph, x=X, z=Z)[0].tolist() == expected


def test_each_sign_is_one_node_in_order():
    graph = of("-(z - x) @ z / 2 ** x[:1, :, 0:1]")
    assert ops(graph) == ["Sub", "Neg", "MatMul", "Slice", "Pow", "Div"]


def test_a_literal_takes_its_type_from_each_call():
    graph = source(
        """g (float16[2] a, double[2] b, int32[2] c) => (float16[2] x, double[2] y, int32[2] z)
        { x = Twice (a)  y = Twice (b)  z = Twice (c) }
        Twice (x) => (y) { y = x * 2 }"""
    )
    assert_valid(graph)
    assert [n.inputs[1].values.dtype.name for n in graph.nodes] == ["float16", "float64", "int32"]


def test_the_ends_of_the_integers():
    graph = source(
        """g (uint64[2] a, int64 b) => (x, y)
        { x = a + [1, 18446744073709551615]  y = b + -9223372036854775808 }"""
    )
    assert [node.inputs[1].values.tolist() for node in graph.nodes] == [[1, 2**64 - 1], -(2**63)]


def test_a_literal_beside_an_unknown_type_is_cast_like_it():
    assert ops(of("my.Op (x) * 0.5")) == ["Op", "CastLike", "Mul"]
    with pytest.raises(textir.Error, match="type is not known"):
        of("my.Op (x) * 0.5", opset=13)


def test_an_output_is_the_last_binding_and_a_subgraph_has_its_own():
    graph = source(
        """g (float[5] z, bool c) => (float[5] y, float[5] same, float[5] kept, float one) {
          y = z + 1
          kept = If (c) <then_branch = a () => (float[5] y) { y = y * 10 },
                         else_branch = b () => (float[5] y) {}>
          y = y * 2
          same = y
          one = 1
        }"""
    )
    assert_valid(graph)
    for flag, kept in ((True, (Z + 1) * 10), (False, Z + 1)):
        got = run(graph, z=Z, c=np.array(flag))
        assert_allclose(got[:3], [(Z + 1) * 2, (Z + 1) * 2, kept])
        assert got[3].dtype == np.float32


def test_loops_families_and_ends_that_take_turns():
    graph = source(
        """g (for i in 0..1 { float[1] a.{i}.{p,q}, float[2] b.{i} }) => (float[n] y, float[1] s.{1..2}) {
          for i in 0..1 { s.{i + 1} = a.{i}.p * i + w.{i} }
          y = Concat <axis = 0> (a.{0..1}.q)
        }
        weights { float[1] w.{0..1} = {5} }"""
    )
    assert [t.name for t in graph.inputs] == ["a.0.p", "a.0.q", "b.0", "a.1.p", "a.1.q", "b.1"]
    feed = {t.name: np.full(t.shape, at + 1, "f") for at, t in enumerate(graph.inputs)}
    assert [each.tolist() for each in run(graph, feed)] == [[2, 5], [5], [9]]


def test_a_layer_takes_attributes_and_owns_weights():
    graph = source(
        """g (float[n,m,5] x) => (y) { [a] x = Unit <axis = 0> (x)  [b.0] y = Outer (x) }
        Outer (x) => (y) { [c] y = Unit (Plain (x)) }
        Plain (x) => (y) { y = x + self.bias }
        Unit <axis, keepdims = 1> (x) => (y) { y = Softmax <axis = @axis> (x * self.gain) }
        weights { float a.gain = {2}  float b.0.bias = {1}  b.0.c.gain = a.gain  float unread = {0} }"""
    )
    assert [node.attrs for node in graph.nodes if node.op == "Softmax"] == [{"axis": 0}, {}]
    assert [constant.name for constant in graph.initializers] == ["a.gain", "b.0.bias"]


def test_the_table_gives_defaults_and_long_attributes():
    graph = source(
        """g (float[n,m,5] x, float[1] gain) => (y) { y = Transpose <perm = order> (x) * gain }
        weights { float[1] gain = {3}  int64[3] order = {2, 0, 1} }"""
    )
    assert_allclose(run(graph, x=X)[0], X.transpose(2, 0, 1) * 3)
    assert graph.inputs[1].values.tolist() == [3]


@pytest.mark.parametrize("seed", range(10))
def test_standard_text_keeps_its_reading(seed):
    text = random_text(seed, 25)
    theirs = textir.import_onnx(textir.export_onnx(textir.parse(text)))
    write("m.onnxsrc", text)
    graph = textir.load("m.onnxsrc")
    assert ops(graph) == ops(theirs)
    assert [n.outputs for n in graph.nodes] == [n.outputs for n in theirs.nodes]
    for feed in random_feeds():
        assert_same_bits(run(graph, feed), run(theirs, feed))


def test_standard_text_may_be_unsorted_and_have_any_comment():
    text = f"""{HEADER}g (float[2 // n
      ] x) => (float[2] y) <float[2] inf = {{1, 2}}, float[2] t> {{
      [first] y = Add (t // x
        , inf) // 2
      t = Softmax (x) <axis = 0> // 2
    }}"""
    write("m.onnxsrc", text)
    graph = textir.load("m.onnxsrc")
    assert [(node.name, node.op) for node in graph.nodes] == [("", "Softmax"), ("first", "Add")]
    theirs = onnx.parser.parse_model(text.replace("//", "#"))
    assert textir.export_onnx(graph).graph.value_info == theirs.graph.value_info
    assert_same_bits(run(graph, x=Z[:2]), run(theirs, x=Z[:2]))


def test_standard_text_needs_no_space_before_a_label():
    graph = source("g (x) => (y) { t = Neg (x)[last] y = Abs (t) }")
    assert [node.name for node in graph.nodes] == ["", "last"]


def test_a_dim_keeps_its_meaning_until_it_is_bound_again():
    graph = of("a[:, :m]", body="a = Reshape (x, [m, -1])  m = 2")
    assert run(graph, x=X, z=Z)[0].shape == (4, 2)


def test_a_weight_does_not_hide_the_dims_of_a_value():
    graph = source(
        """g (float[?] x) => (y) { y = x.shape[0] + "x.shape" }
        weights { int64[1] "x.shape" = {100} }"""
    )
    assert run(graph, x=Z)[0].tolist() == [105]


def test_an_input_does_not_hide_the_dims_of_a_value():
    graph = source('g (float[?] x, int64 "x.shape") => (y) { y = x.shape[0] + "x.shape" }')
    assert run(graph, {"x": Z, "x.shape": np.array(100)})[0] == 105


def test_slashes_start_a_comment_only_where_they_cannot_divide():
    graph = of("Relu (x[:half]) // half\n + z // add the rest\n", body="half = n // 2 // two words")
    assert run(graph, x=X, z=Z)[0].shape == (1, 4, 5)


LAYER = "\nBlock (x) => (y) {\n  y = x * self.gain\n}\nweights { float b.0.gain = {1} }"


@pytest.mark.parametrize(
    ("body", "message", "at"),
    [
        ("y = Relu (x + zz)", "'zz' is not defined here; did you mean 'z'?", "zz"),
        ("y = y + 1", "'y' is not defined here", "y"),
        ("for i in 0..1 { [b.{i}] x = Block (x) }", "no weight 'b.1.gain'", "self.gain"),
        ("for i in 0..1 { [b.{i}] x = Block (x) }", "(in b.1, i = 1)", "self.gain"),
        ("[b.0] y = Block (x, z)", "Block takes 1 input, not 2", "Block"),
        ("[b.0] y, w = Block (x)", "Block gives 1 output, not 2", "Block"),
        ("[b.0] y = Block <k = 1> (x)", "Block has no attribute 'k'", "k"),
        ("y = Cast <to = int32> (x) * 0.5", "is int32, which cannot hold 0.5", "0.5"),
        ("y = x // 2", "'//' divides only sizes", "//"),
        ("y = x % 2", "for values, use Mod", "%"),
        ("y = x[:n // 0]", "divides by zero", "//"),
        ("y = x * (1 / 0)", "gives no number", "/"),
        ("y = x * 10 ** 30", "over 64 bits", "**"),
        ("y = x + -9223372036854775809", "over 64 bits", "-"),
        ("y = x[::0]", "a step cannot be 0", "::0"),
        ("y = x[:1.5]", "one whole number", "1.5"),
        ("y = x[::n - m]", "needs both of its ends", "::n - m"),
        ("y = x[..., 0, ...]", "one '...' at most", "..."),
        ("y = x[[0], [1]]", "several indices", "x[[0], [1]]"),
        ("y = Reshape (x, [n, 0.5])", "only whole numbers", "0.5"),
        ("y = x + [[1], [2, 3]]", "not of one length", "[[1], [2, 3]]"),
        ("y = a.{j}", "no loop around this counts with 'j'", "j"),
        ("y = a.{0..1} + 1", "not a family", "a.{0..1}"),
        ("for i in 3..1 { y = x }", "counts upwards", "for i in 3..1 "),
        ("for x in 0..1 { y = z }", "'x' is taken", "for x in 0..1 "),
        ("self.gain = x", "only the table can set", "self.gain"),
        ("a, b = x + z", "one value, but it has 2 names", "x + z"),
        ("y = Cast <to = flaot> (x)", "did you mean 'float'?", "flaot"),
        ("y = Elu <alpha = 1.0, alpha = 2.0> (x)", "given twice", "alpha"),
        ("k = 1  y = x[k]\n  w = -x", "to index, write [k, ...]", "[k]"),
        ("y = Reshape (x, x.shape[:1] + [-1])", "to join lists of sizes", "+"),
        ("y = Pad (x, [[n, m], [1, 2]])", "only whole numbers", "[n, m]"),
        ("w = x", "nothing computes the output 'y'", "y"),
    ],
)
def test_an_error_points_at_its_characters(body, message, at):
    with pytest.raises(textir.Error) as error:
        source(f"g (float[n,m,5] x, float[5] z) => (y) {{\n  {body}\n}}{LAYER}")
    heading, line, carets = str(error.value).split("\n")
    assert message in heading
    assert line[carets.index("^") : len(carets)] == at


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (x) => (x) { x = Relu (x) }", "'x' is an input"),
        ("g (x, x) => (y) { y = x }", "listed twice"),
        ("g (x) => (y) { y = F (x, -x) } F (a, a) => (y) { y = a }", "listed twice"),
        ("g (x) => (y) { y = F (x) } F (x) => (y) { y = F (x) }", "'F' calls itself"),
        ("g (x) => (y) { y = x } F (x) => (y) {} F (x) => (y) {}", "defined twice"),
        ("g (x) => (y) { y = x } weights { float a = {1} float a = {2} }", "in the table twice"),
        ("g (x) => (y) { y = x } weights { a = b  b = a }", "no line gives the values"),
        ('g (x) => (y) { y = x } weights { float a = "77" }', "32 hex digits"),
        ("g (x) => (y) { for i in 0..2000000 { y = -x } }", "limit of 2,000,000 nodes"),
        ("g (x) => (y) { for i in 0..999999999999999999 {} }", "limit of"),
        ("g (x) => (y) { for i in 0..2000 { for j in 0..2000 { y = -x } } }", "limit of"),
        ("g (float x.{0..99999}.{0..99999}) => (y) {}", "limit of"),
        ("g (x) => (y) { y = Sum (a.{0..999999999}) }", "limit of"),
        ("g (x) => (y) { y = x } weights { float w.{0..999999999} = {1} }", "limit of"),
        ("g (x) => (y) { y = " + "x + " * 5000 + "x }", "nested over 100 deep"),
        ("g (x) => (y) { y = 1  for i in 0..7 { y = [" + "y, " * 50 + "] } }", "1,000,000 numbers"),
        (
            "g (x) => (y) { y = F0 (x) }"
            + "".join(f"F{i} (x) => (y) {{ y = F{i + 1} (F{i + 1} (x)) }}" for i in range(40)),
            "limit of",
        ),
        (
            "g (x) => (y) { y = F0 (x) }"
            + "".join(f"F{i} (x) => (y) {{ y = F{i + 1} (x) }}" for i in range(120)),
            "nested",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_text_is_refused(text, message):
    with pytest.raises(textir.Error, match=message):
        source(text)


def test_the_sample_transformer_gives_the_same_with_and_without_its_cache():
    graph = textir.load(TRANSFORMER)
    assert_valid(graph)
    feed = transformer_feed(past=0, seq=4)
    whole = run(graph, feed)
    assert_allclose(whole[0], run_source(TRANSFORMER.read_text("utf-8"), feed)[0], atol=1e-5)
    first = run(graph, feed | {"tokens": feed["tokens"][:, :3]})
    cache = dict(zip(list(feed)[1:], first[1:], strict=True))
    last = run(graph, cache | {"tokens": feed["tokens"][:, 3:]})
    assert_allclose(last[0], whole[0][:, 3:], atol=1e-5)
