"""All the checks of a model. The quick ones need no inference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from textir.analysis.calls import Calls
from textir.analysis.describe import describe_conflict, describe_type, inference_gist
from textir.analysis.sizes.facts import Facts, gather_facts
from textir.analysis.sizes.inference import infer_model
from textir.checking.data import oversized_data
from textir.checking.names import NameCheck
from textir.checking.operators import check_nodes, set_runtime_operators_apart
from textir.checking.parts import PART_FUNCTIONS, Parts
from textir.checking.sizes import describe_operands, size_problems
from textir.diagnostics import Diagnostic
from textir.errors import clip, first_line, quoted
from textir.ir.contents import ContentsTable, opset_versions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.onnx_parts import native
from textir.ir.order import CycleError, running_order, sorted_functions
from textir.ir.proto import IR_VERSION, ModelProto
from textir.ir.tensor import Constant
from textir.ir.value_type import TENSOR
from textir.ir.walk import (
    all_graphs,
    attribute_tensors,
    bulk_allocation,
    nested_nodes,
    roots,
)
from textir.operators.schemas import newest_opset
from textir.storage.light import LightWriter

#: Strict inference says these of valid models: after a custom operator, of a weight that we left
#: out, of the signal that PyTorch gives STFT, and in onnx 1.19 of an operator's own default axes.
_FALSE_ALARMS = (
    *("type but instead is null", "external", "(signal) must have rank 3"),
    "MeanVarianceNormalization): [ShapeInferenceError] Inference error(s): (op_type:Constant)",
)
#: Up to this one, an older onnx lacks only element types, and says so if it meets one.
_NEWEST_IR_VERSION = 14


def quick_problems(graph: Graph) -> list[Diagnostic]:
    contents, calls = ContentsTable(), Calls.of(graph)
    problems = [*_check_header(graph, contents)]
    for root in roots(graph):
        problems += NameCheck(contents).scope(root)
        problems += check_nodes(nested_nodes(root), root, calls)
    return problems + list(_check_tensors(graph, contents))


def all_problems(graph: Graph, facts: Facts | None = None) -> list[Diagnostic]:
    """`facts` are the main graph's, if they are at hand."""
    with bulk_allocation():
        problems = quick_problems(graph)
        errors = [problem for problem in problems if problem.severity == "error"]
        calls = Calls.of(graph)
        reported = {id(problem.subject) for problem in errors}
        problems += _check_types(graph, calls, reported, facts)
        # ONNX's checker stops at its first problem, so it has the last word only.
        if not any(p.severity == "error" and p.rule != "data" for p in problems):
            problems += _ask_onnx(graph, calls)
        problems += _beyond_onnx(graph)
        problems += oversized_data(graph)
    return problems


def newly(problems: list[Diagnostic], *known: list[Diagnostic]) -> list[Diagnostic]:
    """Return the errors beyond those that are `known`, which may have been renamed since."""
    allowed: Counter[tuple[str, str]] = Counter()
    for earlier in known:
        allowed |= Counter(problem.key for problem in earlier if problem.severity == "error")
    if allowed:  # then ONNX's checker may not have been asked before
        problems = [problem for problem in problems if problem.rule != "onnx"]
    said = {str(problem) for earlier in known for problem in earlier}
    fresh = []
    # Those that read just as before use up the allowance first.
    for problem in sorted(problems, key=lambda problem: str(problem) not in said):
        if problem.severity == "error":
            allowed[problem.key] -= 1
            fresh += [problem] if allowed[problem.key] < 0 else []
    return fresh


def new_problems(graph: Graph, *earlier: Graph) -> list[Diagnostic]:
    problems = all_problems(graph)
    return newly(problems, *map(all_problems, earlier)) if newly(problems) else []


def _check_header(graph: Graph, contents: ContentsTable) -> Iterator[Diagnostic]:
    if graph.loaded and not graph.ir_version:
        yield Diagnostic("header", "the header has no ir_version")
    if graph.import_domains == [] and (graph.ir_version or 3) >= 3:
        yield Diagnostic("header", 'the header has no opset_import, such as ["" : 18]')
    for role, entries in (("input", contents[graph].inputs), ("output", contents[graph].outputs)):
        for entry in entries:
            known, end = entry.type, f"the model's {role} {quoted(entry.tensor.name)}"
            if known is None or not known.kind or (known.kind == TENSOR and not known.elem_type):
                yield Diagnostic("untyped", f"{end} needs a type", entry)
            elif known.kind == TENSOR and known.shape is None:
                yield Diagnostic("untyped", f"{end} needs a rank, as in [?,?]", entry)
    seen = set()
    for function in graph.functions:
        if function.key in seen:
            yield Diagnostic(
                "twice", f"the function {quoted(function.name)} is defined twice", function
            )
        seen.add(function.key)
    try:
        sorted_functions(graph.functions)
    except CycleError as cycle:
        yield Diagnostic("cycle", str(cycle), cycle.members[0])


def _fault(constant: Constant) -> str | None:
    data = constant.data
    return None if data.blob and data.blob.absent else data.fault()  # said when it was read


def _check_tensors(graph: Graph, contents: ContentsTable) -> Iterator[Diagnostic]:
    for scope in all_graphs(graph):
        for constant in contents[scope].initializers:
            if fault := _fault(constant):
                yield Diagnostic("data", f"{quoted(constant.name)}: {fault}", constant)
        if isinstance(scope, Function):
            yield from attribute_faults(scope)
        for node in scope.nodes:
            yield from attribute_faults(node)


def attribute_faults(holder: Node | Function) -> Iterator[Diagnostic]:
    """Yield a problem for each tensor in the attributes whose values cannot be read."""
    for name, value in holder.attrs.items():
        if isinstance(value, Constant | list):
            for fault in filter(None, map(_fault, attribute_tensors({name: value}))):
                yield Diagnostic("data", f"{quoted(name)}: {fault}", holder, ("attribute", name))


def _bodies_first(scope: Graph) -> Iterator[Node]:
    for node in running_order(scope):
        for body in node.bodies():
            yield from _bodies_first(body)
        yield node


def _check_types(
    graph: Graph, calls: Calls, reported: set[int], known: Facts | None
) -> Iterator[Diagnostic]:
    contents = ContentsTable()
    for root in roots(graph):
        facts = known if known and root is graph else gather_facts(root, graph, calls)
        failures, conflicts = facts.failures, facts.conflicts
        if facts is known and len(failures) + len(conflicts) > 1:  # they are in the order of edits
            nodes = list(_bodies_first(root))
            failures = {node: failures[node] for node in nodes if node in failures}
            conflicts = {t: conflicts[t] for node in nodes for t in node.outputs if t in conflicts}
        for node, failure in failures.items():
            # A node that reads a broken one has nothing to add.
            sources = (tensor.producer or tensor for tensor in node.inputs)
            if id(node) not in reported and not any(id(source) in reported for source in sources):
                operands = describe_operands(node, facts)
                message = f"{clip(node.op)} cannot take {operands}: {inference_gist(failure)}"
                yield Diagnostic("type", message, node, ("op", 0))
        for tensor, found in conflicts.items():
            message = describe_conflict(tensor, facts.stated(tensor) or found)
            if (maker := tensor.producer) is not None and id(maker) not in reported:
                yield Diagnostic("type", message, maker, ("output", maker.outputs.index(tensor)))
        if root is graph and not reported:
            yield from size_problems(facts)
    for entry in (*contents[graph].inputs, *contents[graph].outputs, *contents[graph].value_info):
        tensor, stated, own = entry.tensor, entry.type, entry.tensor.value_type
        if tensor.writers or (isinstance(tensor, Constant) and tensor.is_sparse):
            continue
        if stated and own and not stated.admits(own):
            types = f"{describe_type(stated)}, but is {describe_type(own)}"
            yield Diagnostic("type", f"{quoted(tensor.name)} is declared as {types}", entry)


def _beyond_onnx(graph: Graph) -> Iterator[Diagnostic]:
    opset = max(opset_versions(root).get("", 0) for root in roots(graph))
    for what, own, known in (
        ("opset", opset, newest_opset()),
        ("IR version", graph.ir_version or 0, IR_VERSION),
    ):
        if own > known:
            message = f"{what} {own} was checked as {known}, the newest that the installed onnx has"
            yield Diagnostic("newer", message, severity="warning")


def _ask_onnx(graph: Graph, calls: Calls) -> Iterator[Diagnostic]:
    model: ModelProto = LightWriter().model(graph)
    set_runtime_operators_apart(model)
    if IR_VERSION < model.ir_version <= _NEWEST_IR_VERSION:
        model.ir_version = IR_VERSION
    try:
        native().checker.check_model(model.SerializeToString())
    except Exception as error:  # ONNX raises several unrelated types
        yield Diagnostic("onnx", f"onnx.checker: {inference_gist(first_line(error, 400))}")
        return
    if calls.excess:
        message = (
            f"the types at calls, and what follows from them, were not checked: {calls.excess}"
        )
        yield Diagnostic("unchecked", message, severity="warning")
        return
    if complaint := inference_complaint(model):
        yield Diagnostic("onnx", f"onnx.checker: {complaint}")


def inference_complaint(model: ModelProto) -> str | None:
    """Return what the strict inference of `onnx.checker`'s full check has against a model."""
    if len(model.functions) <= PART_FUNCTIONS:
        return _infer(model, strict=True)[1]
    parts = Parts(model)
    for part in parts:
        inferred, complaint = _infer(part, strict=True)
        if complaint:
            return complaint
        parts.learn(ModelProto.FromString(inferred or _infer(part, strict=False)[0]))
    return None


def _infer(model: ModelProto, strict: bool) -> tuple[bytes, str | None]:
    """Return the model with its types, or else the complaint. A false alarm gives neither."""
    checker, shape_inference = native().checker, native().shape_inference
    try:
        return infer_model(model, strict), None
    except (shape_inference.InferenceError, checker.ValidationError, ValueError) as error:
        for line in str(error).splitlines():
            if "op_type:" in line or "rror]" in line:
                if not any(excuse in line for excuse in _FALSE_ALARMS):
                    return b"", inference_gist(line)
    return b"", None
