"""Random graphs that compute with the sizes of their inputs, each run at many sizes.

`python -m tests.analysis.sized_graphs 2000` tries 2,000 graphs. With a path and, if wanted, sizes
to choose from, it tries that model.
"""

import random
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import textir
from tests.analysis.beliefs import Refutation
from textir.analysis.sizes.algebra import is_variable, substitute, variables
from textir.analysis.sizes.demands import EQUAL
from textir.analysis.sizes.facts import Facts
from textir.ir.rewiring import true_inputs

NAMES = ("a", "b", "c")
FAR = 2**63 - 1


class Maker:
    """Adds one step at a time. `data` holds floats with their ranks, `numbers` lists of one."""

    def __init__(self, seed):
        self.r, self.nodes, self.count = random.Random(seed), [], 0
        self.shapes = {
            f"x{i}": [self.r.choice([*NAMES, *NAMES, 1, 2, 4]) for _ in range(self.r.randint(1, 3))]
            for i in range(2)
        }
        self.data = [(name, len(shape)) for name, shape in self.shapes.items()]
        self.numbers = []

    def add(self, op, *inputs, outputs=1, **attrs):
        names = [f"v{self.count + i}" for i in range(outputs)]
        self.count += outputs
        self.nodes.append(helper.make_node(op, inputs, names, **attrs))
        return self.r.choice(names)

    def constant(self, values, dtype=np.int64):
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    def dim(self, x, axis):
        return self.add("Gather", self.add("Shape", x), self.constant([axis]))

    def number(self, *fixed):
        if self.r.random() < 0.35:
            return self.constant([self.r.choice(fixed or (-2, -1, 0, 1, 1, 2, 3, 4))])
        if self.numbers and self.r.random() < 0.6:
            return self.r.choice(self.numbers)
        x, rank = self.r.choice(self.data)
        return self.dim(x, self.r.randrange(rank))

    def scalar(self, *fixed):
        return self.add("Squeeze", self.number(*fixed), self.constant([0]))

    def listed(self, count, *fixed):
        return self.add("Concat", *(self.number(*fixed) for _ in range(count)), axis=0)

    def calculation(self):
        r, a, b = self.r, self.number(), self.number()
        match r.randrange(8):
            case 0 | 1 | 2:
                return self.add(r.choice(["Add", "Add", "Sub", "Sub", "Mul", "Min", "Max"]), a, b)
            case 3:  # a division by 0 would end the process
                size = self.add("Max", b, self.constant([1]))
                by = r.choice([size, size, *(self.constant([n]) for n in (2, 3, 4, -2))])
                op, attrs = r.choice([("Div", {}), ("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
                return self.add(op, a, by, **attrs)
            case 4:
                return self.add(r.choice(["Neg", "Abs"]), a)
            case 5:
                return self.add("Where", self.condition(), a, b)
            case 6:
                return self.add("ReduceProd", self.add("Shape", r.choice(self.data)[0]))
        value = self.add("Cast", a, to=TensorProto.FLOAT)
        for _ in range(r.randint(0, 2)):
            factor = self.constant([r.choice([2, 3, 0.5, 1.5, 0.1, -2, 7])], np.float32)
            value = self.add(r.choice(["Div", "Div", "Mul", "Add", "Sub"]), value, factor)
        value = self.add(r.choice(["Floor", "Ceil", "Identity"]), value)
        return self.add("Cast", value, to=TensorProto.INT64)

    def condition(self):
        op = self.r.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
        found = self.add(op, self.number(), self.number())
        return self.add("Not", found) if self.r.random() < 0.2 else found

    def body(self, inputs, steps):
        outer = self.nodes, self.data[:], self.numbers[:]
        self.nodes = []
        outputs = [onnx.ValueInfoProto(name=self.add("Identity", name)) for name in steps()]
        graph = helper.make_graph(self.nodes, "body", inputs, outputs)
        self.nodes, self.data, self.numbers = outer
        return graph

    def resized(self, x, rank):
        """Return a value of the same rank."""
        r, axis = self.r, self.r.randrange(rank)
        match r.randrange(10):
            case 0 | 1:
                other = r.choice([x, self.resized(x, rank)]) if r.random() < 0.6 else x
                return self.add("Concat", x, other, axis=axis)
            case 2 | 3 | 4:
                ends = self.number(0, 0, 1, -1, -3, -FAR, FAR), self.number(FAR, -FAR, -1, 2, 5)
                step = self.constant([r.choice([1, 1, 1, 2, 3, -1, -2])])
                return self.add("Slice", x, *ends, self.constant([axis]), step)
            case 5:
                return self.add("Pad", x, self.listed(2, 0, 1, 2, -1), "", self.constant([axis]))
            case 6:
                return self.add("Tile", x, self.listed(rank, 1, 1, 2))
            case 7:
                return self.add("Split", x, outputs=2, num_outputs=2, axis=axis)
            case 8:
                scales = [r.choice([1, 1, 2, 0.5, 1.5, 0.9]) for _ in range(rank)]
                return self.add("Resize", x, "", self.constant(scales, np.float32))
        return self.add("Transpose", x)

    def window(self, x):
        r = self.r
        attrs = {"kernel_shape": [kernel := r.randint(1, 3)], "strides": [r.randint(1, 3)]}
        pads = {"pads": [r.randrange(kernel), r.randrange(kernel)]}
        attrs |= r.choice([pads, pads, {"auto_pad": "SAME_UPPER"}, {"dilations": [2]}])
        op = r.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
        if "Pool" in op:
            return self.add(op, x, ceil_mode=r.randint(0, 1), **attrs)
        one = self.add("ReduceSum", x, self.constant([1]))
        return self.add(op, one, self.constant(np.ones([1, 1, kernel]), np.float32), **attrs)

    def control(self, x, rank):
        if self.r.random() < 0.5:
            then, otherwise = (self.body([], lambda: [self.resized(x, rank)]) for _ in range(2))
            return self.add("If", self.condition(), then_branch=then, else_branch=otherwise), rank
        names = [f"{name}{self.count}" for name in ("turn", "go", "held")]
        types = (TensorProto.INT64, []), (TensorProto.BOOL, []), (TensorProto.FLOAT, None)
        inputs = [helper.make_tensor_value_info(n, *t) for n, t in zip(names, types, strict=True)]

        def turn():
            kept = self.r.choice([names[2], self.resized(names[2], rank)])
            return [names[1], kept, self.r.choice([x, kept])]

        trips = self.add("Min", self.scalar(0, 1, 2), self.constant(3))
        body = self.body(inputs, turn)
        self.add("Loop", trips, self.constant(True, bool), x, outputs=2, body=body)
        return f"v{self.count - 2}", rank

    def step(self):
        r, (x, rank) = self.r, self.r.choice(self.data[-4:])
        y, other_rank = r.choice(self.data)
        new_rank = r.randint(1, 3)
        match r.randrange(14):
            case 0 | 1 | 2 | 3:
                return self.resized(x, rank), rank
            case 4:
                return self.add("Add", x, y), max(rank, other_rank)
            case 5 | 6:
                parts = [self.dim(x, axis) for axis in range(rank)] + [self.number(1, 2, 0)]
                parts = [*r.sample(parts, new_rank - 1), self.constant([-1])]
                if r.random() < 0.4:
                    parts = [self.dim(x, axis) for axis in range(rank)]
                r.shuffle(parts)
                target = self.add("Concat", *parts, axis=0)
                return self.add("Reshape", x, target, allowzero=r.random() < 0.2), len(parts)
            case 7:
                return self.add("Expand", x, self.listed(new_rank, 1)), max(rank, new_rank)
            case 8:
                return self.add("ConstantOfShape", self.listed(new_rank, 1, 2)), new_rank
            case 9:
                step = self.constant(r.choice([1, 1, 1, 2, -1]))
                counted = self.add("Range", self.scalar(0, 0, 1), self.scalar(), step)
                if r.random() < 0.5:
                    return self.add("Cast", counted, to=TensorProto.FLOAT), 1
                moved = self.add(r.choice(["Add", "Sub", "Mul"]), counted, self.scalar())
                return self.add("Gather", x, moved, axis=r.randrange(rank)), rank
            case 10:
                return self.add("Flatten", x, axis=r.randint(0, rank)), 2
            case 11 | 12 if rank == 3:
                return self.window(x), 3
        return self.control(x, rank)

    def model(self):
        for _ in range(self.r.randint(2, 5)):
            for _ in range(self.r.randint(0, 3)):
                self.numbers.append(self.calculation())
            self.data.append(self.step())
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in self.shapes.items()
        ]
        outputs = [onnx.ValueInfoProto(name=self.data[-1][0])]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def watching(model):
    """Return a plain session that gives every value of the main graph, or None."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.graph.output[:], model.graph.value_info[:]
    names = [name for node in model.graph.node for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_mem_reuse = False
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    except Exception:
        return None


def values_of(session, feeds):
    try:
        arrays = session.run(None, feeds)
    except Exception:
        return None
    return feeds | {o.name: a for o, a in zip(session.get_outputs(), arrays, strict=True)}


def all_facts(graph):
    found = [Facts(graph, graph), Facts(graph, graph, fitting=True)]
    for facts in found:
        facts.gather(graph)
    return found


def held_against(graph, facts, values):
    refutation = Refutation(facts)
    for tensor in [*graph.inputs, *(t for node in graph.nodes for t in node.outputs)]:
        if isinstance(values.get(tensor.name), np.ndarray):
            refutation.value(tensor, values[tensor.name])
    return refutation


def is_forbidden(graph, values):
    """The standard forbids -1 beside a true 0, though onnxruntime makes something of it."""
    reshapes = [node for node in graph.nodes if node.attrs.get("allowzero")]
    return any({0, -1} <= set(values[node.inputs[1].name].tolist()) for node in reshapes)


def faults(seed, counts, runs=12):
    """Return the beliefs about one random graph that a run refutes, and what `simplify` changes."""
    maker = Maker(seed)
    model = maker.model()
    session, graph, found = watching(model), textir.import_onnx(model), []
    if session is None:
        return found
    beliefs, result = all_facts(graph), maker.data[-1][0]
    simple = textir.export_onnx(textir.simplify(textir.import_onnx(model)))
    simple = watching(simple) if any(result in n.output for n in simple.graph.node) else session
    ops_that_fail = {node.op for node in beliefs[0].failures}
    for _ in range(runs):
        sizes = {name: maker.r.choice([0, 1, 1, 2, 2, 3, 4, 5, 8]) for name in NAMES}
        shapes = {name: [sizes.get(d, d) for d in shape] for name, shape in maker.shapes.items()}
        feeds = {n: np.arange(np.prod(s), dtype=np.float32).reshape(s) for n, s in shapes.items()}
        if (values := values_of(session, feeds)) is None or is_forbidden(graph, values):
            continue
        counts["runs"] += 1
        for facts in beliefs:
            refutation = held_against(graph, facts, values)
            counts["expressions"] += refutation.checked
            found += [f"at {sizes}: {fault}" for fault in refutation.verdict(graph)[:1]]
        if refutation.doubtful_joins() or "Concat" in ops_that_fail:
            continue
        after = simple and values_of(simple, feeds)
        if after is None or after[result].shape != values[result].shape:
            found.append(f"at {sizes}: simplify changes the result")
    return found


def faults_of_model(path, counts, choices=(0, 1, 1, 2, 3, 5, 8), runs=40):
    """Return the beliefs about a real model that a run refutes. Sizes follow its signature."""
    graph, r = textir.load(path), random.Random(0)
    session, beliefs, found = watching(onnx.load(path)), all_facts(graph), []
    fitting = beliefs[-1]
    shapes = {tensor: fitting.shape(tensor) for tensor in true_inputs(graph)}
    free = sorted({name for shape in shapes.values() for dim in shape for name in variables(dim)})
    equal = [d for demands in fitting.demands.values() for d in demands if d.kind is EQUAL]
    for _ in range(runs):
        sizes = {name: r.choice(choices) for name in free}
        for demand in (d for d in equal if is_variable(d.left) and d.left in sizes):
            if isinstance(size := substitute(demand.right, sizes), int):
                sizes[demand.left] = size
        feeds = {
            tensor.name: np.ones([substitute(dim, sizes) for dim in shape], tensor.dtype)
            for tensor, shape in shapes.items()
        }
        if sum(array.size for array in feeds.values()) > 3e6:
            continue
        if (values := values_of(session, feeds)) is not None:
            counts["runs"] += 1
            for facts in beliefs:
                refutation = held_against(graph, facts, values)
                counts["expressions"] += refutation.checked
                found += [f"at {sizes}: {fault}" for fault in refutation.verdict(graph)[:1]]
    return found


if __name__ == "__main__":
    totals = Counter()
    if sys.argv[1].isdigit():
        for seed in range(*map(int, sys.argv[1:])):
            for problem in faults(seed, totals)[:1]:
                print(seed, problem, flush=True)
    else:
        given = [tuple(map(int, sys.argv[2:]))] if sys.argv[2:] else []
        print(*faults_of_model(sys.argv[1], totals, *given), sep="\n")
    print(dict(totals))
