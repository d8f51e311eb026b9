"""What the source text shows of a model."""

import re

import numpy as np
import onnx
import pytest

import textir
from tests.source.support import START, Stored, assert_round_trip, code, source, transformer
from tests.stacks import FORMS, STYLES, Masked, Normed
from tests.support import model, wire
from textir.source.layout import wrapped
from textir.source.loops import in_families
from textir.source.reading import code_of
from textir.source.text import Source


def as_binary(text, start=START):
    """Return the model of a text, with nothing left that tells how it was written."""
    return textir.import_onnx(textir.export_onnx(source(text, start)))


def lines(graph):
    return [line.partition("  #=")[0].strip() for line in code(graph).splitlines()]


@pytest.mark.parametrize(
    "expression",
    [
        *("x - (z - 1.0)", "(x + z) * 2.0", "x / (z * z)", "-x ** 2.0", "(-x) ** z", "(-2.0) ** x"),
        *("x ** z ** x", "(x ** z) ** x", "(x * z) @ z", "(x @ z) * 0.5", "x - -1.0", "-(-x)"),
        *("x[1:]", "x[:, 0:]", "x[..., ::2]", "x[:n - 1, ::-1]", "(x + z)[:, :(m + 1) // 2]"),
        *("x ** int64 {2}", "x * float[1,1] {2.0}", "Add (1.0, 2.0) * x", "x * -inf", "x * -0.0"),
        *("Cast <to = float16> (x) * 0.1", "Cast <to = uint8> (x) * 3", "Where (true, x, z)"),
        *(
            "Reshape (x, [m * n, -1])",
            "Reshape (x, [min(m, 4), 2 * n + 1, -1])",
            "x * Cast <to = float> (n)",
        ),
        *(
            "Reshape (NonZero (x), [-1])",
            "Softmax (x)",
            "Softmax <axis = 0> (x)",
            "Range (0, n / m, 1)",
        ),
        *('Clip (x, "", 6.0)', 'my.Op <names = ["a"]> (x) * float {0.5}', "x * float {nan}"),
    ],
)
def test_an_expression_is_written_as_it_was_read(expression):
    graph = as_binary(f"g (float[n,m,5] x, float[5] z) => (y) {{ y = {expression} }}")
    shown = {"Range (0, n / m, 1)": "Range (0, Div (n, m), 1)", "x * float {nan}": "x * constant"}
    assert f"y = {shown.get(expression, expression)}" in lines(graph)
    assert assert_round_trip(textir.export_onnx(graph))


def test_a_far_end_is_an_open_one():
    graph = as_binary("g (float[n] x) => (y) { y = x[:-9223372036854775807:-1] }")
    assert "y = x[::-1]" in lines(graph)
    assert assert_round_trip(textir.export_onnx(graph))


def test_a_size_without_a_name_is_a_values_dim():
    graph = as_binary("g (float[?,4] x) => (y) { y = Reshape (x, [x.shape[0] * 2, 2]) }")
    assert "y = Reshape (x, [2 * x.shape[0], 2])" in lines(graph)


def test_a_dim_that_an_input_hides_is_measured():
    graph = as_binary(
        "g (float[n,4] x, float n) => (y) { y = Reshape (x, [x.shape[0], 2, 2]) * n }"
    )
    assert "y = Reshape (x, [x.shape[0], 2, 2]) * n" in lines(graph)


def test_defaults_are_left_out_and_come_back():
    attributes = "dilations = [1], group = 1, kernel_shape = [3], pads = [0, 0], strides = [2]"
    graph = model(f"g (float[1,1,9] x, float[1,1,3] w) => (y) {{ y = Conv <{attributes}> (x, w) }}")
    assert "y = Conv <kernel_shape = [3], strides = [2]> (x, w)" in lines(graph)
    assert assert_round_trip(textir.export_onnx(graph))


def test_the_transformer_reads_as_it_was_written():
    shown = lines(transformer())
    assert "for i in 0..1 {" in shown
    assert "y = self.gain * x / Sqrt (ReduceMean (x ** 2.0, [-1]) + 1e-05)" in shown
    assert not re.search(r"Shape|Constant|Gather \((?!embed)", code(transformer()))
    assert {"scores", "mask", "key", "value"} <= {line.partition(" =")[0] for line in shown}


@pytest.mark.parametrize("form", FORMS[:3])
@pytest.mark.parametrize("style", STYLES[:2])
def test_a_stack_is_one_loop_over_one_function(style, form):
    text = code(Masked(style, 5, form=form).graph())
    assert text.count("for i in 0..4 {") == 1 + (form == "if")
    assert max(map(len, text.splitlines())) <= 120


@pytest.mark.parametrize("style", STYLES[:2])
def test_one_change_is_one_line(style):
    def changed(graph):
        return set(lines(graph)) - set(lines(Normed(style, 6).graph()))

    assert changed(Normed(style, 7).graph()) == {"for i in 0..6 {"}
    graph = Normed(style, 6).graph()
    for node in (node for node in graph.nodes if node.op == "Relu"):
        node.op = "Tanh"
    assert ["Tanh" in line for line in changed(graph)] == [True]


def test_what_the_first_layer_computes_for_all_stands_in_the_caller():
    nodes = ['["/l.0/mask"] shared = Neg (m)']
    for i in range(3):
        nodes += [
            f'["/l.{i}/a"] a{i} = Add ({f"c{i - 1}" if i else "x"}, shared)',
            f'["/l.{i}/b"] b{i} = Relu (a{i})  ["/l.{i}/c"] c{i} = Tanh (b{i})',
        ]
    graph = model(f"g (float[2] x, float[2] m) => (y) {{ {' '.join(nodes)} y = Abs (c2) }}")
    assert {"shared = -m", "for i in 0..2 {"} < set(lines(graph))


def test_a_layer_that_differs_stands_outside_the_loop():
    graph = Normed("dynamo", 8).graph()
    [node for node in graph.nodes if node.op == "Relu"][3].op = "Tanh"
    shown = lines(graph)
    assert {"for i in 0..2 {", "for i in 4..7 {"} < set(shown)
    assert Source(Normed("dynamo", 8).graph(), ["blocks.3"]).print().text.count("Relu") == 2


def test_a_shared_weight_has_a_line_for_each_layer():
    graph = as_binary(
        """g (float[5] x) => (y) { for i in 0..2 { [l.{i}] x = L (x) }  y = -x }
        L (x) => (y) { y = Relu (Tanh (x * self.gain)) }
        weights { float[5] l.{0..1}.gain = {1, 2, 3, 4, 5}  l.2.gain = l.0.gain }"""
    )
    assert textir.to_text(graph, source=True).endswith("  l.2.gain = l.0.gain\n}\n")


def test_layers_that_differ_in_a_number_or_an_attribute_share_a_function():
    graph = as_binary(
        """g (float[2,8,3] x) => (y) {
          [a] x = L <axis = 0> (x, 2)  [b] x = L <axis = 1> (x, 3)  [c] y = L (x, 4) }
        L <axis> (x, k) => (y) { y = Softmax <axis = @axis> (x[:, :x.shape[1] // 2] * k) }"""
    )
    assert "y = Softmax <axis = @axis> (x[:, :x.shape[1] // 2] * self.scale)" in lines(graph)
    assert assert_round_trip(textir.export_onnx(graph))


def test_a_long_attribute_is_a_line_of_the_table():
    values = np.arange(40, dtype="f").tolist()
    node = onnx.helper.make_node("Scaler", ["x"], ["y"], domain="ai.onnx.ml", scale=values)
    graph = model("g (float[1,40] x) => (y) { y = Relu (x) }")
    proto = textir.export_onnx(graph)
    proto.graph.node[0].CopyFrom(node)
    assert "y = ai.onnx.ml.Scaler <scale = scale> (x)" in lines(textir.import_onnx(proto))
    assert assert_round_trip(proto)


def test_a_name_that_is_defined_twice_is_written_without_sugar():
    graph = model("g (float[2] x) => (y) { y = Relu (x)  y = Neg (x) }")
    stored = Stored(graph)
    assert stored.text.startswith("#: textir 1") and wire(stored.read()) == wire(graph)


@pytest.mark.parametrize(
    ("names", "written"),
    [
        ("a.0.k a.0.v a.1.k a.1.v", "a.{0..1}.{k,v}"),
        ("a.0.k a.1.k a.2.k a.0.v a.1.v a.2.v", "a.{0..2}.k a.{0..2}.v"),
        ("a.0.p.k a.0.p.v a.0.q.k a.0.q.v a.1.p.k a.1.p.v a.1.q.k a.1.q.v", "a.{0..1}.{p,q}.{k,v}"),
        ("x1 x2 x3 x5", "x{1..3} x5"),
        ("x09 x10 x11", "x09 x10 x11"),
        ("a2 a1 a0", "a2 a1 a0"),
    ],
)
def test_numbered_names_are_written_once_in_their_order(names, written):
    assert in_families([("", name) for name in names.split()], "i", False) == written.split()


def test_a_long_line_is_broken_where_it_is_least_nested():
    text = f'y = Op <s = "{"a, " * 20}"> ({"x + " * 12}x, [{"past + seq, " * 8}1]) // 2'
    broken = wrapped(text, "  ", "float[2]")
    assert code_of("\n".join(broken)) == code_of(text)
    assert max(map(len, broken)) <= 120
    assert broken[0].endswith('">')
