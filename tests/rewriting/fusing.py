"""Small models that ONNX's own parser reads, and onnxruntime's verdict on what `fuse` makes."""

import ast
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import textir
from tests.support import assert_allclose, assert_valid, ops, run


class Dice:
    """Seeded sizes and values."""

    def __init__(self, seed=0):
        self._random = np.random.default_rng(seed)

    def __call__(self, *shape):
        return self._random.standard_normal(shape, np.float32)

    def positive(self, *shape):
        return np.abs(self(*shape)) + np.float32(0.5)

    def ints(self, low, high, count=None):
        """Both ends are included."""
        return np.asarray(self._random.integers(low, high + 1, count)).tolist()


def build(nodes, feed, opset=21, outputs="y", dims=None, **weights):
    """An operand in single quotes is a constant, whose floats have the first input's type.

    `dims` gives inputs other dims than those of their values in `feed`.
    """

    def constant(match):
        name, value = f"literal{len(weights)}", np.array(ast.literal_eval(match[1]))
        is_float = value.dtype.kind == "f"
        weights[name] = value.astype(next(iter(feed.values())).dtype) if is_float else value
        return name

    if opset > 22:
        pytest.importorskip("onnxruntime", "1.24")
    nodes = re.sub(r"'([^']*)'", constant, nodes)
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    proto = onnx.parser.parse_model(f"{header} g () => ({outputs}) {{ {nodes} }}")
    graph = proto.graph
    graph.initializer.extend(numpy_helper.from_array(np.asarray(v), n) for n, v in weights.items())
    graph.input.extend(_declared(n, v, (dims or {}).get(n, v.shape)) for n, v in feed.items())
    for output, value in zip(graph.output, run(proto, feed), strict=True):
        output.CopyFrom(_declared(output.name, value, [None] * value.ndim))
    return proto


def _declared(name, value, dims):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), dims)


def assert_close(got, expected, tolerance=1e-4):
    """Within a part of the largest value."""
    for ours, theirs in zip(got, expected, strict=True):
        largest = np.abs(theirs[np.isfinite(theirs)]).max()
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)


def fused(nodes, feed, *rules, tolerance=1e-4, **more):
    """Return the operators that all rules leave, having checked that the outputs are the same."""
    proto = build(nodes, feed, **more)
    graph = textir.fuse(textir.import_onnx(proto), *rules or "*")
    assert_valid(graph)
    assert_close(run(graph, feed), run(proto, feed), tolerance)
    return ops(graph)
