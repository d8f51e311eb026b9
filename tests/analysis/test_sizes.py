"""A size is used only where ONNX's inference and onnxruntime agree on it."""

import numpy as np
import onnx
import pytest

import textir
from tests.analysis.differential import trials
from tests.analysis.sized_nodes import MAKERS
from tests.support import assert_valid, model, ops, run
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.given import SHAPE_RULES
from textir.checking.model import all_problems

RESIZE = 'k = Constant <value = float[3] {1, 1, 0.9}> ()\n r = Resize (x, "", k)\n'
WIDE = "float[1,2,40] x"


@pytest.mark.parametrize("op", MAKERS)
def test_random_nodes_have_the_sizes_that_onnxruntime_computes(op):
    cases = list(trials(op, 12 if op in SHAPE_RULES and SHAPE_RULES[op].may_deviate else 3))
    assert [(seed, found) for seed, _, found in cases if found] == []
    assert cases or next(trials(op, 60))


def believed(graph, trusting=False):
    facts = Facts(graph, graph, trusting=trusting)
    facts.gather(graph)
    shape = facts.stated(graph.outputs[0].producer.inputs[0]).shape
    return shape and [dim if isinstance(dim, int) else None for dim in shape]


def with_shape_of(inputs, nodes, opset=18, stored="", functions=""):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n'
    stored = stored and f"<{stored}>"
    return model(
        f"{header}g ({inputs}) => (int64[?] y) {stored} {{ {nodes}\n y = Shape (r) }}{functions}"
    )


# The opset, the shapes of x and z, stored operands, the node, and the dims that stay known.
NODES = [
    (18, "1,2,40", "", "float[3] k = {1,1,0.9}", 'Resize (x, "", k)', [1, 2, None]),
    (18, "1,2,41", "", "float[3] k = {1,1,0.9}", 'Resize (x, "", k)', [1, 2, 36]),
    (
        18,
        "1,1,2,2",
        "",
        "int64[1] k = {6}",
        'Resize <axes=[-1], keep_aspect_ratio_policy="not_smaller"> (x, "", "", k)',
        [1, 1, 2, None],
    ),
    (9, "1,1,30,10", "", "float[4] k = {1,1,1.3,2}", "Upsample (x, k)", [1, 1, None, 20]),
    (
        19,
        "1,2,9",
        "",
        "",
        'MaxPool <kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"> (x)',
        [1, 2, None],
    ),
    (
        19,
        "1,2,4",
        "",
        "",
        "AveragePool <kernel_shape=[2], strides=[2], pads=[0,1], ceil_mode=1> (x)",
        [1, 2, None],
    ),
    (19, "1,2,5", "", "", "MaxPool <kernel_shape=[2], strides=[2], ceil_mode=1> (x)", [1, 2, 3]),
    (
        11,
        "1,1,9",
        "1,1,4",
        "",
        'ConvTranspose <strides=[4], output_padding=[2], auto_pad="SAME_UPPER"> (x, z)',
        [1, 1, None],
    ),
    (
        11,
        "1,1,9",
        "1,1,4",
        "",
        'ConvTranspose <strides=[4], auto_pad="SAME_UPPER"> (x, z)',
        [1, 1, 36],
    ),
    (
        13,
        "5,2",
        "",
        "int64[1] a = {-1}, int64[1] b = {2147483647}, int64[1] c = {0}",
        "Slice (x, a, b, c, a)",
        [None, 2],
    ),
    (
        11,
        "1",
        "",
        "float a = {1.4}, float b = {-10.5}, float c = {-0.7}",
        "Range (a, b, c)",
        [None],
    ),
    (11, "1", "", "float a = {0}, float b = {3}, float c = {0.5}", "Range (a, b, c)", [6]),
    (9, "1,2,1", "", "", "Squeeze <axes=[-1]> (x)", None),
    (9, "2", "", "", "Unsqueeze <axes=[-1]> (x)", None),
    (13, "1,3", "4,3", "", 'Einsum <equation="ij,ij->ij"> (x, z)', [None, 3]),
    (13, "2,1,3", "3,4", "", 'Einsum <equation="...j,jk"> (x, z)', [2, 1, 4]),
    (16, "1,3", "4,1", "", "PRelu (x, z)", [None, 3]),
]


@pytest.mark.parametrize(("opset", "x", "z", "stored", "node", "expected"), NODES)
def test_only_the_disputed_dim_is_unknown(opset, x, z, stored, node, expected):
    inputs = f"float[{x}] x" + f", float[{z}] z" * bool(z)
    graph = with_shape_of(inputs, f"r = {node}", opset, stored)
    feed = {tensor.name: np.ones(tensor.shape, np.float32) for tensor in graph.inputs}
    assert believed(graph) == believed(graph, trusting=True) == expected
    (before,) = run(graph, feed)
    textir.simplify(graph)
    assert run(graph, feed)[0].tolist() == before.tolist()
    assert ("Shape" in ops(graph)) == (expected is None or None in expected)


def test_a_function_is_followed_with_each_calls_operands():
    function = f'\n<domain: "local", opset_import: ["" : 18]>\nF (x) => (r) {{ {RESIZE} }}'
    nodes = "a = local.F (x)\n b = local.F (z)\n r = Concat <axis=0> (a, a)"
    graph = with_shape_of(f"{WIDE}, float[1,2,41] z", nodes, functions=function)
    textir.infer(graph)
    assert [node.outputs[0].shape for node in graph.nodes[:2]] == [[1, 2, None], [1, 2, 36]]


def test_the_size_that_onnx_declared_is_not_passed_on():
    graph = with_shape_of(WIDE, RESIZE.replace("r =", "a =") + "b = Relu (a)\n r = Neg (b)")
    graph = textir.import_onnx(onnx.shape_inference.infer_shapes(textir.export_onnx(graph)))
    assert graph.tensors()["b"].shape == [1, 2, 35]
    graph.tensors()["r"].shape = None
    assert not list(all_problems(graph))
    assert textir.infer(graph).tensors()["r"].shape == [1, 2, None]


def test_dims_writes_no_disputed_size():
    graph = model(f"g (float[1,2,W] x) => (float[?,?,?] r) {{ {RESIZE} }}")
    assert textir.dims(graph, x=[1, 2, 41]).outputs[0].shape == [1, 2, 36]
    assert textir.dims(graph, x=[1, 2, 40]).outputs[0].shape == [1, 2, None]
    assert_valid(graph)


def test_a_constant_of_a_disputed_size_is_not_folded():
    zeros = ",".join("0" * 40)
    graph = model(f"g () => (float[1,1,35] r) <float[1,1,40] x = {{{zeros}}}> {{ {RESIZE} }}")
    textir.fold(graph)
    assert ops(graph) == ["Resize"]
    assert_valid(graph)


def test_a_shape_that_is_sliced_backwards_to_an_open_end():
    stored = "int64[1] a = {-1}, int64[1] b = {9223372036854775807}, int64[1] c = {0}"
    nodes = "s = Shape (x)\n t = Slice (s, a, b, c, a)\n r = ConstantOfShape (t)"
    graph = textir.simplify(with_shape_of(WIDE, nodes, stored=stored))
    assert run(graph, x=np.ones([1, 2, 40], np.float32))[0].tolist() == [40, 2, 1]


def test_a_computed_size_of_0_is_neither_refused_nor_stored():
    graph = with_shape_of("float[0] x", "n = Size (x)\n r = HannWindow (n)")
    assert not list(all_problems(graph))
    textir.simplify(graph)
    assert run(graph, x=np.ones(0, np.float32))[0].tolist() == [0]
