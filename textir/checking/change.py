"""Whether a small change can have altered a model's problems, from a look at that change alone."""

from __future__ import annotations

from textir.analysis.cache import AnalysisCache
from textir.analysis.sizes.inference import lone_node_model
from textir.checking.model import attribute_faults, inference_complaint
from textir.checking.operators import check_nodes
from textir.checking.sizes import size_problems
from textir.diagnostics import Diagnostic
from textir.ir.node import Node
from textir.ir.onnx_parts import native
from textir.ir.structure import LocalChange
from textir.ir.tensor import Tensor
from textir.ir.walk import reads

#: What these find about one node can be mended by a change to another.
_FAR_REACHING = {"undefined", "order", "twice", "cycle", "outer", "unlisted", "label", "onnx"}
#: Asking ONNX about more nodes than this one by one is slower than about the whole model.
_MOST_NODES = 300


def keeps_problems(
    problems: list[Diagnostic], change: LocalChange, revisited: list[Node], known: AnalysisCache
) -> bool:
    """Whether the model surely has the same `problems` after the change. False says nothing."""
    renamed = [tensor for tensor, fields in change.fields.items() if "name" in fields]
    nodes = [*change.nodes, *revisited]
    if len(nodes) > _MOST_NODES or _touches(problems, {*nodes, *change.removed}, change):
        return False
    for tensor, fields in change.fields.items():
        # The checks of the model's ends and of its weights are not made node by node.
        if fields != {"name"} and (tensor in known.structure.ends or not tensor.writers):
            return False
    written = [tensor for node in change.nodes for tensor in node.outputs if tensor.name]
    if not all(_has_its_own_name(tensor, known) for tensor in (*renamed, *written)):
        return False
    if any(len(known.index.nodes_named(node.name)) > 1 for node in change.nodes):
        return False
    unfit = check_nodes(change.nodes, known.graph, known.facts.calls, known.facts.opsets)
    if any(unfit) or any(any(attribute_faults(node)) for node in change.nodes):
        return False
    is_typed = all(_is_well_typed(node, known) for node in dict.fromkeys(nodes))
    return is_typed and _keeps_sizes([p for p in problems if p.rule == "shape"], nodes, known)


def _keeps_sizes(before: list[Diagnostic], nodes: list[Node], known: AnalysisCache) -> bool:
    """A demand anywhere can decide whether an output's sizes hold, so all are looked at again."""
    makes_output = any(not known.structure.ends.isdisjoint(node.outputs) for node in nodes)
    is_narrowed = any(tensor in known.facts.narrowed for node in nodes for tensor in node.outputs)
    if not (before or makes_output or is_narrowed or known.took_other_demands):
        return True
    after = size_problems(known.facts)
    return before == after and [*map(_place, before)] == [*map(_place, after)]


def _place(problem: Diagnostic) -> object:
    return getattr(problem.subject, "tensor", problem.subject)


def _touches(problems: list[Diagnostic], nodes: set[Node], change: LocalChange) -> bool:
    values = set(change.values)
    for problem in problems:
        subject = problem.subject
        if problem.rule in _FAR_REACHING:
            return True
        if isinstance(subject, Node):
            if subject in nodes or not values.isdisjoint(subject.inputs + subject.outputs):
                return True
            if subject.graph is None or subject.bodies():
                return True
        elif _place(problem) in values:
            return True
    # A node within a subgraph is inferred again with the node that holds it.
    return bool(problems) and any(node.bodies() for node in nodes)


def _has_its_own_name(tensor: Tensor, known: AnalysisCache) -> bool:
    taken = len(known.index.values_named(tensor.name)) > 1
    return not taken and tensor.name not in known.structure.loose_names


def _is_literal(tensor: Tensor) -> bool:
    return tensor.producer is None or tensor.producer.standard_op == "Constant"


def _is_well_typed(node: Node, known: AnalysisCache) -> bool:
    facts, checker = known.facts, native().checker
    if node in facts.failures or any(tensor in facts.conflicts for tensor in node.outputs):
        return False
    if node.bodies() or node.callee in facts.calls.functions:
        return False  # what ONNX makes of a body depends on the scopes around it
    types = {t: stated for t in reads(node) if (stated := facts.stated(t))}
    # ONNX computes no values, and checks some shapes only where it has none.
    values = {t: facts.values[t] for t in reads(node) if t in facts.values and _is_literal(t)}
    context = checker.CheckerContext()
    context.ir_version, context.opset_imports = known.graph.ir_version or 0, facts.opsets
    try:
        model, _ = lone_node_model(node, types, values, facts.opsets, facts.calls)
        wire = model.graph.node[0].SerializeToString()
        checker.check_node(wire, context, checker.LexicalScopeContext())
    except Exception:  # ONNX raises several unrelated types
        return False
    declared = [tensor.value_type for tensor in node.outputs if tensor.name]
    for output, value_type in zip(model.graph.output, declared, strict=True):
        if value_type:
            value_type.write(output.type)
    return inference_complaint(model) is None
