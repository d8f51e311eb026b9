"""Compares the sizes that textir believes with those that plain onnxruntime computes.

`python -m tests.analysis.differential 500 [OPERATOR...]` tries 500 nodes of each operator.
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
from tests.analysis.sized_nodes import MAKERS, Fed, ints
from textir.analysis.sizes.facts import Facts
from textir.checking.model import all_problems

ML = {s.name for s in onnx.defs.get_all_schemas() if s.domain == "ai.onnx.ml"}
PLACES = ("main", "main", "declared", "branch", "function", "loop", "scan")


def constant(name, array):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def untyped(names):
    return [onnx.ValueInfoProto(name=name) for name in names]


def from_shapes(name, array, feeds):
    """Return nodes that compute an array's small entries from the sizes of new inputs."""
    nodes, parts = [], [f"{name}_{index}" for index in range(array.size)]
    for part, entry in zip(parts, array.reshape(-1).tolist(), strict=True):
        if 0 <= entry < 100:
            feeds[f"{part}_long"] = np.zeros(entry, np.float32)
            nodes.append(helper.make_node("Shape", [f"{part}_long"], [part]))
        else:
            nodes.append(constant(part, ints([entry])))
    nodes.append(helper.make_node("Concat", parts, [f"{name}_all"], axis=0))
    nodes.append(constant(f"{name}_dims", ints(array.shape)))
    return [*nodes, helper.make_node("Reshape", [f"{name}_all", f"{name}_dims"], [name])]


def core(r, op, opset):
    """Return the node under test, those around it, its feeds, and the names of its tensors."""
    operands, attrs, count = MAKERS[op][0](r, op, opset)
    names = ["" if operand is None else f"in{i}" for i, operand in enumerate(operands)]
    nodes, feeds, results = [], {}, [f"out{i}" for i in range(count)]
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, Fed):
            zeros = np.zeros(operand.shape, np.int64)
            feeds[name] = zeros.astype(str if operand.dtype is object else int).astype(
                operand.dtype
            )
        elif name and r.random() < 0.1:
            feeds[name] = operand
        elif name and operand.dtype == np.int64 and operand.size and r.random() < 0.25:
            nodes += from_shapes(name, operand, feeds)
        elif name:
            nodes.append(constant(name, operand))
    node = helper.make_node(op, names, results, domain="ai.onnx.ml" if op in ML else "")
    for name, value in attrs.items():
        kind = onnx.AttributeProto.INTS if value == [] else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    nodes.append(node)
    if "Sequence" not in op:
        return node, nodes, feeds, results
    return node, [*nodes, *out_of_sequence(r, opset)], feeds, ["taken"]


def out_of_sequence(r, opset):
    """Return nodes that may change the sequence `out0`, and then make a tensor of it."""
    make = helper.make_node
    each = helper.make_graph([make("Neg", ["a"], ["b"])], "each", untyped("a"), untyped("b"))
    changes = [
        [],
        [
            constant("new", np.zeros([2, 2], np.float32)),
            make("SequenceInsert", ["out0", "new"], ["s"]),
        ],
        [make("SequenceErase", ["out0"], ["s"])],
        [make("SequenceMap", ["out0"], ["s"], body=each)] if opset >= 17 else [],
    ]
    nodes = r.choice(changes)
    source = "s" if nodes else "out0"
    if r.random() < 0.5:
        at = constant("at", ints(r.choice([0, -1])))
        return [*nodes, at, make("SequenceAt", [source, "at"], ["taken"])]
    join = {"axis": r.randint(-1, 1), "new_axis": r.randint(0, 1)}
    return [*nodes, make("ConcatFromSequence", [source], ["taken"], **join)]


def placed(place, node, nodes, feeds, results, imports):
    """Move the nodes into a subgraph or a function. Return nodes, results and functions."""
    outer, make = [f"outer_{name}" for name in results], helper.make_node
    if place == "function":
        call = make("Inner", list(feeds), outer, domain="local")
        for attribute in node.attribute:
            if not attribute.HasField("g"):
                call.attribute.append(attribute)
                name, kind = attribute.name, attribute.type
                attribute.CopyFrom(onnx.AttributeProto(name=name, type=kind, ref_attr_name=name))
        given = [attribute.name for attribute in call.attribute]
        function = helper.make_function("local", "Inner", feeds, results, nodes, imports, given)
        return [call], outer, [function]
    if place == "branch":
        branch = helper.make_graph(nodes, "branch", [], untyped(results))
        feeds["flag"] = np.array(True)
        return [make("If", ["flag"], outer, then_branch=branch, else_branch=branch)], outer, []
    if place == "loop":
        ends = [("trip", TensorProto.INT64), ("go", TensorProto.BOOL)]
        inputs = [helper.make_tensor_value_info(name, kind, []) for name, kind in ends]
        nodes = [*nodes, make("Identity", ["go"], ["on"])]
        body = helper.make_graph(nodes, "loop", inputs, untyped(["on", *results]))
        return (
            [constant("trips", ints(2)), make("Loop", ["trips", ""], outer, body=body)],
            outer,
            [],
        )
    if place == "scan":
        feeds["rows"] = np.zeros([2, 1], np.float32)
        body = helper.make_graph(nodes, "scan", untyped(["one"]), untyped(results))
        return [make("Scan", ["rows"], outer, body=body, num_scan_inputs=1)], outer, []
    return nodes, results, []


def random_case(op, seed):
    """Return a model whose outputs are the shapes of one node's results, and its feeds."""
    r = random.Random(f"{op} {seed}")
    opset, place = r.choice(MAKERS[op][1]), r.choice(PLACES)
    versions = {"": 18, "ai.onnx.ml": opset} if op in ML else {"": opset}
    imports = [helper.make_opsetid(*pair) for pair in (versions | {"local": 1}).items()]
    node, nodes, feeds, results = core(r, op, opset)
    nodes, results, functions = placed(place, node, nodes, feeds, results, imports)
    symbolic, inputs, outputs = r.choice([0, 0, 0.3, 1]), [], []
    for name, array in feeds.items():
        shape = [f"n{dim}" if r.random() < symbolic else dim for dim in array.shape]
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(helper.make_tensor_value_info(name, kind, shape))
    for name in results:
        nodes.append(helper.make_node("Identity", [name], [f"after_{name}"]))
        nodes.append(helper.make_node("Shape", [f"after_{name}"], [f"shape_{name}"]))
        outputs.append(helper.make_tensor_value_info(f"shape_{name}", TensorProto.INT64, [None]))
    graph = helper.make_graph(nodes, "g", inputs, outputs)
    model = helper.make_model(graph, opset_imports=imports, functions=functions, ir_version=10)
    return onnx.shape_inference.infer_shapes(model) if place == "declared" else model, feeds


def run(model, feeds):
    """Return the outputs as lists, or None if onnxruntime refuses the model."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_mem_reuse = False  # it would share buffers by the sizes that ONNX infers
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, enable_fallback=0
        )
        return [output.tolist() for output in session.run(None, feeds)]
    except Exception:
        return None


def false_beliefs(model, feeds, shapes, trusting):
    """Say which sizes and demands the run has refuted."""
    graph = textir.import_onnx(model)
    facts = Facts(graph, graph, trusting=trusting)
    facts.gather(graph)
    measured = [output.producer.inputs[0] for output in graph.outputs]
    actual = [*(feeds[t.name].shape for t in graph.inputs), *shapes]
    refutation = Refutation(facts)
    for tensor, shape in zip([*graph.inputs, *measured], actual, strict=True):
        refutation.shape(tensor, shape)
    return refutation.verdict(graph)


def faults(model, feeds, shapes):
    """Return what goes wrong with a model for which onnxruntime gives `shapes`."""
    found = {}
    for trusting in (False, True):
        for belief in false_beliefs(model, feeds, shapes, trusting):
            found["belief"] = belief
    for edit in (textir.fold, textir.simplify):
        graph = textir.import_onnx(model)
        edit(graph)
        if (after := run(textir.export_onnx(graph), feeds)) != shapes:
            found["edit"] = f"{edit.__name__} turns {shapes} into {after}"
    problems = [p for p in all_problems(textir.import_onnx(model)) if p.severity == "error"]
    if problems and is_accepted(model):
        found["check"] = problems[0].message
    return found


def is_accepted(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def trials(op, count):
    """Yield the seed, model and faults of each case that onnxruntime runs."""
    for seed in range(count):
        model, feeds = random_case(op, seed)
        if (shapes := run(model, feeds)) is not None:
            yield seed, model, faults(model, feeds, shapes)


if __name__ == "__main__":
    for op in sys.argv[2:] or MAKERS:
        counts = Counter()
        for seed, model, found in trials(op, int(sys.argv[1])):
            counts.update(["ran", *found])
            if found:
                print(f"{op} {seed}: {found}\n{onnx.printer.to_text(model)}", file=sys.stderr)
        print(op, dict(counts), flush=True)
