"""A small stack of layers, written out as each of PyTorch's exporters would."""

import itertools
import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper

STYLES = ["dynamo", "legacy", "bare"]
WIDTH = 8
FEED = {"x": np.random.default_rng(0).normal(size=(3, WIDTH)).astype(np.float32)}


class _Exporter:
    def __init__(self, style, counter):
        self.style, self.counter = style, itertools.count(counter)
        self.nodes, self.weights, self.shared, self.scopes, self.names = [], [], {}, [], {}

    def weight(self, name, *shape):
        path = ".".join([*(step for step, _ in self.scopes), name])
        values = np.random.default_rng(zlib.crc32(path.encode())).normal(size=shape) / 3
        if len(shape) == 2 or self.style == "bare":  # transposed, so it has lost its name
            path = f"{'onnx::MatMul' if self.style == 'legacy' else 'val'}_{next(self.counter)}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), path))
        return path

    def literal(self, values, dtype=np.float32):
        array = np.array(values, dtype)
        if self.style == "legacy":
            return self.node("Constant", value=numpy_helper.from_array(array))
        if repr(array) not in self.shared:
            name = self.shared[repr(array)] = f"val_{next(self.counter)}"
            self.weights.append(numpy_helper.from_array(array, name))
        return self.shared[repr(array)]

    def node(self, op, *inputs, output=None, **attributes):
        number, steps = next(self.counter), [step for step, _ in self.scopes]
        name, result = f"node_{op}_{number}", f"{op.lower()}_{number}"
        if self.style == "legacy":
            name = "/".join(["", *steps, op])
            self.names[name] = self.names.get(name, -1) + 1
            name += f"_{self.names[name]}" if self.names[name] else ""
            result = f"{name}_output_0"
        node = helper.make_node(op, inputs, [output or result], name, **attributes)
        if self.style == "dynamo":
            paths = [".".join(steps[: i + 1]) for i in range(len(steps))]
            kinds = ["net.Net", *(f"net.{kind}" for _, kind in self.scopes), f"aten.{op}"]
            for key, value in (
                ("name_scopes", repr(["", *paths, result])),
                ("class_hierarchy", repr(kinds)),
                ("stack_trace", f'File "net.py", line {number}, in forward\n    return x'),
            ):
                node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
        self.nodes.append(node)
        return node.output[0]

    def within(self, step, kind, build, *arguments):
        self.scopes.append((step, kind))
        result = build(*arguments)
        self.scopes.pop()
        return result

    def linear(self, x, rows, columns):
        product = self.node("MatMul", x, self.weight("weight", rows, columns))
        return self.node("Add", product, self.weight("bias", columns))

    def norm(self, x):
        square = self.node("Pow", x, self.literal(2))
        mean = self.node(
            "ReduceMean", square, self.literal([-1], np.int64), keepdims=1, noop_with_empty_axes=0
        )
        root = self.node("Sqrt", self.node("Add", mean, self.literal(1e-5)))
        return self.node("Mul", self.node("Div", x, root), self.weight("weight", WIDTH))

    def mlp(self, x):
        up = self.within("up", "Linear", self.linear, x, WIDTH, 40)
        return self.within("down", "Linear", self.linear, self.node("Relu", up), 40, WIDTH)

    def block(self, x, gain):
        y = self.within("mlp", "MLP", self.mlp, self.within("norm", "Norm", self.norm, x))
        return self.node("Add", x, self.node("Mul", y, self.literal(gain)))


def net(style, blocks=4, counter=0, early=None, gains=None):
    """`counter` is where the exporter's numbers start, and `early` an operator before the stack."""
    exporter = _Exporter(style, counter)
    x = exporter.within("embed", "Linear", exporter.linear, "x", WIDTH, WIDTH)
    x = exporter.node(early, x) if early else x
    for index in range(blocks):
        gain = gains[index] if gains else 0.5
        x = exporter.within(f"blocks.{index}", "Block", exporter.block, x, gain)
    exporter.node("Softmax", x, output="y", axis=-1)
    ends = [[helper.make_tensor_value_info(name, 1, ["batch", WIDTH])] for name in "xy"]
    graph = helper.make_graph(exporter.nodes, "main_graph", *ends, exporter.weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    return onnx.shape_inference.infer_shapes(model) if style == "dynamo" else model


def export(style, path="m.onnx", **options):
    external = {"save_as_external_data": style == "dynamo", "size_threshold": 100}
    onnx.save(net(style, **options), path, location=f"{path}.data", **external)
    return path
