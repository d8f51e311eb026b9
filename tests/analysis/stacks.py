"""A small stack of layers as each exporter would write it, and what it computes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import textir

STYLES = ("dynamo", "legacy", "bare")
FEED = {
    name: np.random.default_rng(seed).normal(size=(3, 8)).astype("f")
    for seed, name in enumerate(("x", "m"))
}
_CLASSES = {"net": "Net", "layers": "Block", "mlp": "MLP", "act": "ReLU"}


def weight(name, *shape):
    return np.random.default_rng(list(name.encode())).normal(size=shape).astype("f") / 3


def metadata(steps):
    paths = [".".join(steps[:depth]) for depth in range(len(steps) + 1)]
    classes = [f"net.{_CLASSES.get(step.split('.')[0], 'Linear')}" for step in steps]
    return {
        "pkg.torch.onnx.name_scopes": repr([*paths, "op_1"]),
        "pkg.torch.onnx.class_hierarchy": repr(["net.Call", *classes, "aten.op.default"]),
        "pkg.torch.onnx.stack_trace": (
            'File "/home/me/net.py", line 11, in forward\n  y = f(x)\n'
            'File "/lib/torch/nn/modules/linear.py", line 134, in forward\n  return linear(x)'
        ),
    }


def stack_proto(style, count=4):
    """The first layer computes a shape for all, and each reads a mask of the stream's own type."""
    nodes, weights = [], []

    def add(folder, op, *inputs, output=None, **attributes):
        number, steps = len(nodes), ["net", *filter(None, folder.split("/"))]
        name = f"node_{number}"
        if style == "legacy" and op != "Constant":
            name = f"/{'/'.join(steps)}/{op}_{number}"
        nodes.append(helper.make_node(op, inputs, [output or f"v{number}"], name, **attributes))
        if style == "dynamo" and op != "Constant":
            helper.set_metadata_props(nodes[-1], metadata(steps))
        return nodes[-1].output[0]

    def linear(folder, value, *shape):
        weights.append(numpy_helper.from_array(weight(folder, *shape), f"w{len(weights)}"))
        return add(folder, "MatMul", value, weights[-1].name)

    stream, mask = linear("embed", "x", 8, 8), add("", "Tanh", "m")
    for number in range(count):
        layer = f"layers.{number}"
        if not number:
            shape = add(layer, "Shape", stream)
        inner = linear(f"{layer}/mlp/up", add(layer, "Mul", mask, stream), 8, 12)
        inner = linear(f"{layer}/mlp/down", add(f"{layer}/mlp/act", "Relu", inner), 12, 8)
        inner = add(f"{layer}/mlp", "Mul", inner, add("", "Constant", value_float=0.5))
        stream = add(layer, "Add", stream, add(layer, "Reshape", inner, shape))
    linear("head", stream, 8, 2)
    nodes[-1].output[0] = "y"
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", size]) for name in names]
        for names, size in (("xm", 8), ("y", 2))
    ]
    graph = helper.make_graph(nodes, "g", *ends, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def stack(style, count=4):
    return textir.import_onnx(stack_proto(style, count))


def through(numbers, stream=None):
    """Return the stream after these layers, by numpy."""
    stream = FEED["x"] @ weight("embed", 8, 8) if stream is None else stream
    for number in numbers:
        inner = (np.tanh(FEED["m"]) * stream) @ weight(f"layers.{number}/mlp/up", 8, 12)
        stream = stream + 0.5 * np.maximum(inner, 0) @ weight(f"layers.{number}/mlp/down", 12, 8)
    return stream


def anonymous(graph):
    """Take away all that tells of layers."""
    for number, node in enumerate(graph.nodes):
        node.name, node.extra = f"n{number}", b""
    return graph
