"""`opset`: convert a model to another version of ONNX's operators.

ONNX's converter drops functions, annotations and sparse initializers. So it gets one node at a
time, and only what it changes is taken back.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from textir.analysis.facts import Facts, gather_facts
from textir.analysis.fingerprints import attributes_key
from textir.analysis.inference import lone_node_model
from textir.analysis.operators import Calls, find_schema
from textir.errors import Error, clip, quoted
from textir.ir.attributes import AttributeRef
from textir.ir.graph import Graph
from textir.ir.linking import LooseNode
from textir.ir.names import Namer
from textir.ir.node import DEFAULT_DOMAINS, Node
from textir.ir.proto import GraphProto, OperatorSetIdProto
from textir.ir.rewiring import constant_node, raise_ir_version
from textir.ir.tensor import Tensor, Variable
from textir.ir.walk import nested, roots
from textir.storage.light import LightReader, LightWriter

_ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "Hardmax")


@dataclass
class _Replacement:
    """What the converter made of a node whose inputs are "in0"… and whose outputs "out0"…"""

    graph: GraphProto
    writer: LightWriter


@dataclass
class Conversion:
    """Planning changes nothing and can fail; applying cannot."""

    root: Graph
    version: int
    replacements: dict[Node, _Replacement] = field(default_factory=dict)

    def apply(self) -> None:
        values, nodes = Namer.of_values(self.root), Namer.of_nodes(self.root)
        for scope in nested(self.root):
            scope.nodes = [
                new
                for node in scope.nodes
                for new in (
                    _instantiate(node, self.replacements[node], values, nodes)
                    if node in self.replacements
                    else [node]
                )
            ]
        imports = self.root.import_domains
        if imports is not None and not any(entry.domain in DEFAULT_DOMAINS for entry in imports):
            imports.append(OperatorSetIdProto(domain="", version=self.version))
        for scope in nested(self.root):
            scope.opset = self.version


def opset(graph: Graph, version: int) -> Graph:
    """Convert to another opset, functions included, and raise the IR version if it needs that."""
    apply_conversions(graph, plan_conversions(graph, version), version)
    return graph


def plan_conversions(graph: Graph, version: int) -> list[Conversion]:
    from onnx import defs

    if not 1 <= version <= defs.onnx_opset_version():
        raise Error(f"there is no opset {version}; the newest is {defs.onnx_opset_version()}")
    calls = Calls.of(graph)
    return [plan_conversion(root, calls, version) for root in roots(graph)]


def apply_conversions(graph: Graph, conversions: list[Conversion], version: int) -> None:
    from onnx.helper import find_min_ir_version_for

    for conversion in conversions:
        conversion.apply()
    needed = find_min_ir_version_for([OperatorSetIdProto(version=version)], ignore_unknown=True)
    raise_ir_version(graph, needed)


def plan_conversion(root: Graph, calls: Calls, version: int) -> Conversion:
    """Work out how one main graph or function would be converted."""
    conversion, old = Conversion(root, version), root.opset
    if old == version:
        return conversion
    facts = gather_facts(root, calls=calls)
    known: dict[Hashable, _Replacement | None] = {}
    for node in (node for scope in nested(root) for node in scope.nodes):
        if not node.standard_op or node.callee in facts.calls.functions:
            continue
        operands = [(facts.stated(t), facts.values.get(t)) if t.name else None for t in node.inputs]
        key = (
            node.op,
            attributes_key(node),
            tuple(operands),
            tuple(bool(t.name) for t in node.outputs),
        )
        try:
            if key not in known:
                known[key] = _convert(node, facts, old, version)
        except Error as error:
            where = f"{quoted(node.label)} ({clip(node.op)})"
            raise Error(f"cannot convert {where} from opset {old} to {version}: {error}") from None
        if replacement := known[key]:
            conversion.replacements[node] = replacement
    return conversion


def _convert(node: Node, facts: Facts, old: int, new: int) -> _Replacement | None:
    """Return what stands for the node in the new opset, or None if it can stay as it is."""
    from onnx import shape_inference, version_converter

    before, after = find_schema(node.op, "", old), find_schema(node.op, "", new)
    if before is None:
        raise Error(f"opset {old} has no such operator")
    if after is None:
        raise Error(f"opset {new} has no such operator")
    if before.since_version == after.since_version:
        return None
    if node.bodies():
        # Later versions of If, Loop and Scan only take more types, but for Scan's of opset 9.
        if node.op == "Scan" and min(old, new) < 9:
            raise Error("Scan changed its meaning in opset 9")
        return None
    if node.op in _ALONG_AN_AXIS and new < 13 <= old:
        # The converter relabels these, though the older ones work across all later axes too.
        axis, shape = node.attrs.get("axis", -1), facts.shape(node.inputs[0])
        if axis != -1 and not (shape and axis == len(shape) - 1):
            raise Error("before opset 13 it can work along the last axis only")
    references = [name for name, value in node.attrs.items() if isinstance(value, AttributeRef)]
    attrs = {name: value for name, value in node.attrs.items() if name not in references}
    if node.op in _ALONG_AN_AXIS and new < 13 <= old and "axis" not in node.attrs:
        attrs["axis"] = -1  # the default differs too
    inputs = [Variable(t.name and f"in{i}") for i, t in enumerate(node.inputs)]
    outputs = [Variable(t.name and f"out{i}") for i, t in enumerate(node.outputs)]
    stand_in = Node(node.op, "", attrs, inputs, outputs)
    stand_in.forms = node.forms
    pairs = list(zip(inputs, node.inputs, strict=True))
    types: dict[Tensor, Any] = {
        ours: known for ours, theirs in pairs if (known := facts.stated(theirs))
    }
    values: dict[Tensor, Any] = {ours: facts.values.get(theirs) for ours, theirs in pairs}
    model, writer = lone_node_model(stand_in, types, values, {"": old}, Calls([]))
    for declared, tensor in zip(
        model.graph.output, filter(lambda t: t.name, node.outputs), strict=True
    ):
        if result := facts.stated(tensor):
            result.write(declared.type)
    # The converter takes Softmax's sibling for unchanged, though both changed in the same way.
    sibling = node.op == "Hardmax"
    try:
        if sibling:
            model.graph.node[0].op_type = "Softmax"
        converted = version_converter.convert_version(model, new)
        if (
            len(types) == sum(bool(t.name) for t in inputs)
            and not references
            and node not in facts.failures
        ):
            shape_inference.infer_shapes(converted, check_type=True, strict_mode=True)
    except Exception as error:  # ONNX raises several unrelated types
        raise Error(_gist(error)) from None
    graph = converted.graph
    for proto in graph.node:
        schema = find_schema(proto.op_type, "", new)
        for name in (*(attribute.name for attribute in proto.attribute), *references):
            if schema and name not in schema.attributes and proto.op_type == node.op:
                raise Error(f"in opset {new} it has no attribute {quoted(name)}")
    unchanged = len(graph.node) == 1 and _outline(graph.node[0]) == _outline(model.graph.node[0])
    unchanged &= attrs.keys() <= node.attrs.keys()
    if references and not (unchanged and node.op not in _ALONG_AN_AXIS):
        raise Error(f"its attribute {quoted(references[0])} is not known until it is called")
    if sibling:
        for proto in graph.node:
            proto.op_type = node.op if proto.op_type == "Softmax" else proto.op_type
    return None if unchanged else _Replacement(graph, writer)


def _outline(proto: Any) -> tuple[Any, ...]:
    attributes = {attribute.name: attribute.SerializeToString() for attribute in proto.attribute}
    return proto.op_type, list(proto.input), list(proto.output), attributes


def _gist(error: Exception) -> str:
    message = " ".join(str(error).split())
    return clip(re.sub(r"^.*?Assertion `.*?` failed:? ?", "", message) or message, 200)


def _instantiate(node: Node, replacement: _Replacement, values: Namer, labels: Namer) -> list[Node]:
    """Return the replacement's nodes, connected in the place of `node`."""
    reader = LightReader(replacement.writer)
    tensors: dict[str, Tensor] = {f"in{i}": tensor for i, tensor in enumerate(node.inputs)}
    tensors |= {f"out{i}": tensor for i, tensor in enumerate(node.outputs)}
    stem = next((tensor.name for tensor in node.outputs if tensor.name), node.op)
    loose: list[LooseNode] = [reader.node(proto) for proto in replacement.graph.node]
    made = []
    for proto in replacement.graph.initializer:
        if proto.name not in tensors:
            tensors[proto.name] = Variable(values.fresh(f"{stem}_constant"))
            made.append(constant_node(reader.tensor(proto).data, tensors[proto.name]))
    heir = next((each.node for each in loose if each.node.op == node.op), loose[-1].node)
    for new, inputs, outputs in loose:
        for name in outputs:
            if name and name not in tensors:
                tensors[name] = Variable(values.fresh(f"{stem}_{new.op.lower()}"))
        new.inputs = [tensors[name] if name else Variable.empty() for name in inputs]
        new.outputs = [tensors[name] if name else Variable.empty() for name in outputs]
        new.domain, new.loaded_domain = node.domain, node.loaded_domain
        new.name = (
            node.name and labels.fresh(f"{node.name}_{new.op}") if new is not heir else node.name
        )
        for value in new.attrs.values():
            if isinstance(value, Tensor):
                value.name, value.blank_name = "", None  # type: ignore[attr-defined]
        made.append(new)
    heir.extra, heir.origin = node.extra, node.origin
    return made
