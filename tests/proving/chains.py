"""Seeded chains of layout operators with free sizes, with or without arithmetic between them."""

import math
import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FAR = 2**63 - 1
NAMES = ("a", "b", "c")


class Chain:
    """A dim of the value `x` is a list of factors: numbers, and the names of sizes."""

    def __init__(self, seed):
        self.r, self.values = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.earlier = [], [], {}, []
        choices = [2, 3, 4, 6, 1, *NAMES[:2] * (seed % 3)]
        self.x = self.fed([self.r.choice(choices) for _ in range(self.r.randint(2, 3))])
        self.dims = [self.factors(dim) for dim in self.inputs[self.x]]
        for axis, dim in enumerate(self.inputs[self.x]):
            if isinstance(dim, str):
                self.dims[axis] = [self.measured(axis)]

    @staticmethod
    def factors(dim):
        return {1: [], 4: [2, 2], 6: [2, 3], 8: [2, 4], 12: [3, 4]}.get(dim, [dim])

    def fed(self, shape):
        self.inputs[name := f"x{len(self.inputs)}"] = shape
        return name

    def add(self, op, *operands, **attributes):
        names = [each if isinstance(each, str) else self.stored(each) for each in operands]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def apply(self, op, *operands, **attributes):
        self.x = self.add(op, self.x, *operands, **attributes)

    def stored(self, values):
        array = np.array(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def measured(self, axis):
        return self.add("Shape", self.x, start=axis, end=axis + 1)

    def size(self, factors):
        found = [math.prod(each for each in factors if isinstance(each, int))]
        for name in (each for each in factors if isinstance(each, str)):
            found = self.add("Mul", name, found)
        return found

    def number(self, axis):
        """Return a dim, or None if it is free."""
        is_fixed = all(isinstance(each, int) for each in self.dims[axis])
        return math.prod(self.dims[axis]) if is_fixed else None

    def resized(self, axis, count):
        self.dims[axis] = [self.measured(axis)] if count is None else self.factors(count)

    def move(self):
        r, rank = self.r, len(self.dims)
        axis = r.randrange(rank)
        count = self.number(axis)
        match r.choice(["reshape", "transpose"] * 4 + ["slice", "join", "pad", "repeat", "gather", "triangle", "spread"]):  # fmt: skip
            case "reshape":
                factors = [each for dim in self.dims for each in dim]
                if r.random() < 0.3:
                    r.shuffle(factors)
                cuts = [0, *sorted(r.choices(range(len(factors) + 1), k=r.randint(1, 3))), None]
                self.dims = [factors[cuts[n] : cuts[n + 1]] for n in range(len(cuts) - 1)]
                target = self.add("Concat", *map(self.size, self.dims), axis=0)
                self.apply("Reshape", target, allowzero=1)
            case "transpose":
                order = r.sample(range(rank), rank)
                self.dims = [self.dims[each] for each in order]
                self.apply("Transpose", perm=order)
            case "slice":
                start, end, step = r.choice([(1, FAR, 1), (0, -1, 1), (0, FAR, 2), (-1, -FAR, -1), (-2, FAR, 1), (1, 3, 1), (0, 1, 1), (2, -FAR, -2)])  # fmt: skip
                left = count and len(range(count)[start:end:step])
                if left != 0:
                    self.apply("Slice", [start], [end], [axis], [step])
                    self.resized(axis, left)
            case "join":
                self.apply("Concat", self.add(r.choice(["Neg", "Tanh"]), self.x), axis=axis)
                self.dims[axis] = [2, *self.dims[axis]]
            case "pad":
                pads = [r.randint(0, 2), r.randint(0, 1)]
                self.apply("Pad", pads, r.choice([0.0, 0.0, 1.5]), [axis])
                self.resized(axis, count and count + sum(pads))
            case "repeat":
                self.apply("Tile", [1 + (each == axis) for each in range(rank)])
                self.dims[axis] = [2, *self.dims[axis]]
            case "gather" if count:
                places = r.choice([r.choices(range(-count, count), k=3), [*range(count)][::-1]])
                self.apply("Gather", places, axis=axis)
                self.resized(axis, len(places))
            case "triangle":
                self.apply("Trilu", np.array(r.randint(-1, 1)), upper=r.randint(0, 1))
            case "spread" if not self.dims[axis]:
                self.apply("Expand", [3 if each == axis else 1 for each in range(rank)])
                self.resized(axis, 3)

    def calculate(self):
        r, rank = self.r, len(self.dims)
        axis = r.randrange(rank)
        count, width = self.number(axis), self.number(-1)
        alike = r.choice([self.x, *(name for name, dims in self.earlier if dims == self.dims)])
        binary = r.choice(["Add", "Sub", "Mul", "Mul", "Max"])
        match r.choice(["unary", "scalar", "row", "row", "pair", "product", "product", "reduce", "softmax", "where", "broadcast", "window"]):  # fmt: skip
            case "unary":
                self.apply(r.choice(["Relu", "Tanh", "Neg", "Abs", "HardSigmoid", "Sigmoid"]))
            case "scalar":
                self.apply(r.choice([binary, "Div"]), r.choice([0.5, -2.0, 3.0]))
            case "row" if count:
                self.apply(binary, self.values.normal(size=[count] + [1] * (rank - axis - 1)))
            case "pair":
                self.apply(binary, self.add("Sin", alike))
            case "product" if width:
                columns = r.choice([1, 4, 6])
                self.apply("MatMul", self.values.normal(size=(width, columns)) / width)
                self.resized(rank - 1, columns)
            case "reduce":
                self.apply(r.choice(["ReduceSum", "ReduceMean", "ReduceMax"]), [axis])
                self.dims[axis] = []
            case "softmax":
                self.apply("Softmax", axis=axis)
            case "where":
                self.x = self.add("Where", self.add("Less", alike, 0.3), self.x, -1.0)
            case "broadcast" if not count:
                self.apply(binary, self.fed([r.choice(NAMES)] + [1] * (rank - axis - 1)))
                self.resized(axis, None)
            case "window" if rank == 3 and (channels := self.number(1)):
                kernel = self.values.normal(size=(2, channels, 2)) / channels
                self.apply("Conv", kernel, pads=[1, 0], strides=[stride := r.randint(1, 2)])
                self.resized(1, 2)
                self.resized(2, width and (width - 1) // stride + 1)

    def model(self, calculates):
        self.apply("Identity")
        for _ in range(self.r.randint(4, 12) if calculates else self.r.randint(2, 7)):
            self.earlier.append((self.x, self.dims[:]))
            (self.calculate if calculates and self.r.random() < 0.55 else self.move)()
        value = helper.make_tensor_value_info
        inputs = [value(name, TensorProto.FLOAT, shape) for name, shape in self.inputs.items()]
        result = value(self.x, TensorProto.FLOAT, [None] * len(self.dims))
        graph = helper.make_graph(self.nodes, "chain", inputs, [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def chain(seed, calculates) -> onnx.ModelProto:
    return Chain(seed).model(calculates)
