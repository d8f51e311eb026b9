"""A small stack of alike blocks, named as either of PyTorch's exporters would name it."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import textir

X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(2, 16)


def stack(exporter="legacy", blocks=3, activation="Relu", line=11, ir_version=10):
    """`exporter` may be "bare", which leaves only the structure."""
    nodes, weights = [], [numpy_helper.from_array(np.float32(0.5), "half")]
    chance = np.random.default_rng(0)

    def add(op, path, classes, *inputs):
        name = {"legacy": "/".join(["", *path, op]), "dynamo": f"node_{op}_{len(nodes)}"}
        node = helper.make_node(op, inputs, [f"val_{len(nodes)}"], name.get(exporter))
        if exporter == "dynamo":
            scopes = [".".join(path[:depth]) for depth in range(len(path) + 1)]
            notes = {
                "name_scopes": str([*scopes, node.output[0]]),
                "class_hierarchy": str(["net.Net", *classes, f"aten.{op}"]),
                "stack_trace": f'File "net.py", line {line}, in forward',
            }
            for key, value in notes.items():
                node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
        nodes.append(node)
        return node.output[0]

    def linear(block, name, x, *shape):
        values = chance.normal(size=shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"{block}.{name}.weight"))
        return add("MatMul", [block, name], ["net.Block", "nn.Linear"], x, weights[-1].name)

    x = "x"
    for block in (f"blocks.{index}" for index in range(blocks)):
        hidden = add(activation, [block], ["net.Block"], linear(block, "up", x, 16, 32))
        scaled = add("Mul", [block], ["net.Block"], linear(block, "down", hidden, 32, 16), "half")
        x = add("Add", [block], ["net.Block"], x, scaled)
    nodes.append(helper.make_node("Softmax", [x], ["y"], "last"))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 16])] for name in "xy"
    )
    if ir_version < 4:
        inputs += [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights]
    graph = helper.make_graph(nodes, "g", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", 18 if ir_version > 3 else 8)]
    return textir.import_onnx(helper.make_model(graph, ir_version=ir_version, opset_imports=opsets))
