"""Each node agrees with its operator's schema, or with the function that it calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from textir.analysis.calls import Calls
from textir.diagnostics import Diagnostic, Severity
from textir.errors import Error, clip, plural, quoted, suggestion
from textir.grammar.reading.interpreter import UNREADABLE
from textir.ir.attribute_types import reference_kind
from textir.ir.attributes import AttributeKind, AttributeRef, NoValue, RepeatedName
from textir.ir.contents import opset_versions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import DEFAULT_DOMAINS, Node
from textir.ir.proto import ModelProto
from textir.operators.schemas import (
    RUNTIME_OPERATORS,
    OperatorSignature,
    domain_of,
    find_schema,
    is_runtime_operator,
    operator_versions,
    signature,
)
from textir.operators.traits import CONTROL_FLOW
from textir.storage.writer import as_attribute

#: The domains whose operators ONNX itself defines.
_STANDARD_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.training", "ai.onnx.preview.training")
#: Experimental operators of old, which `onnx.checker` still takes. onnxruntime runs some of them,
#: but none from this opset on.
_RETIRED_SINCE = 10
_RETIRED = {
    *("ATen", "Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill"),
    *("ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"),
}
_APART = "onnxruntime"
_OPEN_TO_ATTRIBUTES = ("LayerNormalization",)


def check_nodes(
    nodes: Iterable[Node],
    root: Graph,
    calls: Calls | None = None,
    opsets: dict[str, int] | None = None,
) -> Iterator[Diagnostic]:
    """`root` is the main graph or the function that the nodes lie in."""
    opsets = opset_versions(root) if opsets is None else opsets
    functions = (calls or Calls(root.functions)).functions
    for node in nodes:
        domain = domain_of(node)
        yield from _check_attribute_forms(node, root)
        if not node.op:
            yield Diagnostic("operator", "this node has no operator", node)
        elif (opset := opsets.get(domain)) is None:
            if opsets or domain:
                message = f"the domain {quoted(domain)} is not in opset_import"
                yield _at_operator(node, "domain", message + suggestion(domain, opsets))
        elif known := signature(node.op, opset, domain):
            yield from _check_operands(node, known, opset)
            yield from _check_attributes(node, known, opset)
        elif node.callee in functions:
            yield from _check_call(node, functions[node.callee])
        elif is_runtime_operator(node, opset):
            since = operator_versions("").get(node.op)
            message = f"{node.op} needs opset {since}" if since else f"ONNX has no {node.op}"
            message += f", so in opset {opset}" if since else ", so"
            yield _at_operator(node, "runtime", f"{message} only onnxruntime runs it", "warning")
        elif domain in _STANDARD_DOMAINS and node.op in _RETIRED:
            if not domain and opset >= _RETIRED_SINCE:
                message = f"ONNX has dropped {node.op}, and onnxruntime refuses it in this opset"
                yield _at_operator(node, "runtime", message, "warning")
        elif domain in _STANDARD_DOMAINS:
            first = operator_versions(domain)
            message = f"unknown operator {quoted(node.op)}{suggestion(node.op, first)}"
            if node.op in first:
                message = f"{node.op} needs opset {first[node.op]}, but this is opset {opset}"
            yield _at_operator(node, "operator", message)
        elif siblings := [name for own, name, _ in functions if own == domain]:
            if hint := suggestion(node.op, siblings):
                message = f"no function is named {quoted(node.op)}{hint}"
                yield _at_operator(node, "operator", message, "warning")


def _at_operator(node: Node, rule: str, message: str, severity: Severity = "error") -> Diagnostic:
    return Diagnostic(rule, message, node, ("op", 0), severity)


def _check_attribute_forms(node: Node, root: Graph) -> Iterator[Diagnostic]:
    for name, value in node.attrs.items():
        part = ("attribute", str(name))
        if isinstance(name, RepeatedName):
            message = f"the attribute {quoted(name)} is given twice"
            yield Diagnostic("attribute", message, node, part)
        elif isinstance(value, AttributeRef) and value.name != UNREADABLE:
            known = root.attrs if isinstance(root, Function) else {}
            if value.name not in known:
                hint = suggestion(value.name, known)
                message = f"@{clip(value.name)} is no attribute of a function here{hint}"
                severity: Severity = "warning" if isinstance(root, Function) else "error"
                yield Diagnostic("reference", message, node, part, severity)


def _kind(node: Node, name: str) -> AttributeKind:
    value = node.attrs[name]
    if isinstance(value, AttributeRef):
        return reference_kind(value.type)
    if isinstance(value, NoValue):
        return AttributeKind.UNDEFINED
    try:
        return as_attribute(name, value, node.forms.get(name) if node.forms else None)[0]
    except Error:
        return AttributeKind.UNDEFINED


def _check_operands(node: Node, known: OperatorSignature, opset: int) -> Iterator[Diagnostic]:
    op = node.op
    if known.deprecated:
        yield _at_operator(node, "operator", f"{op} is deprecated in opset {opset}")
    sides = ("input", node.inputs, known.inputs), ("output", node.outputs, known.outputs)
    for role, tensors, (formals, counts) in sides:
        if len(tensors) not in counts:
            least, most = counts[0], counts[-1]
            count = plural(least, role) if least == most else f"{least} to {plural(most, role)}"
            count = f"at least {plural(least, role)}" if most > 1 << 20 else count
            yield _at_operator(node, "count", f"{op} takes {count}, not {len(tensors)}")
            continue
        for tensor, formal in zip(tensors, formals, strict=False):
            if not tensor.name and formal.option == "Single":
                message = f"{op} cannot do without its {role} {quoted(formal.name)}"
                yield _at_operator(node, "count", message)
    only_repeats = len(known.inputs.listed) == 1 and known.inputs.counts[-1] > 1
    if only_repeats and not all(t.name for t in node.inputs):
        yield _at_operator(node, "count", f"{op} cannot have an omitted input")


def _check_attributes(node: Node, known: OperatorSignature, opset: int) -> Iterator[Diagnostic]:
    op, misspelt = node.op, ""
    for name in node.attrs:
        wanted, part = known.attributes.get(str(name)), ("attribute", str(name))
        if wanted is None:
            if not name.startswith("__") and op not in _OPEN_TO_ATTRIBUTES:
                hint = suggestion(name, known.attributes)
                if not hint and any(formal.name == name for formal in known.inputs.listed):
                    hint = f"; in opset {opset} that is an input"
                misspelt += hint
                message = f"{op} has no attribute {quoted(name)}{hint}"
                yield Diagnostic("attribute", message, node, part)
        elif (found := _kind(node, name)) not in (wanted, AttributeKind.UNDEFINED):
            message = f"{op}'s {quoted(name)} takes {wanted.name.lower()}, not {found.name.lower()}"
            if "FLOAT" in wanted.name and "INT" in found.name:
                message += "; write it with a point, as in 1.0"
            yield Diagnostic("attribute", message, node, part)
    for name in known.required:
        if name not in node.attrs and quoted(name) not in misspelt:
            yield _at_operator(node, "required", f"{op} needs the attribute {quoted(name)}")


def _check_call(node: Node, function: Function) -> Iterator[Diagnostic]:
    name = clip(function.name)
    sides = ("input", node.inputs, function.inputs), ("output", node.outputs, function.outputs)
    for role, given, taken in sides:
        if len(given) > len(taken):
            message = f"{name} takes {plural(len(taken), role)}, not {len(given)}"
            yield _at_operator(node, "count", message)
    for key in node.attrs:
        if key not in function.attrs:
            message = f"{name} has no attribute {quoted(key)}{suggestion(key, function.attrs)}"
            yield Diagnostic("attribute", message, node, ("attribute", str(key)), "warning")


def set_runtime_operators_apart(model: ModelProto) -> None:
    """Move onnxruntime's operators out of ONNX's domain, so that its checker looks at the rest."""
    holders: list[Any] = [model, *model.functions]
    for holder in holders:
        opset = next((e.version for e in holder.opset_import if e.domain in DEFAULT_DOMAINS), 1)
        nodes = list((model.graph if holder is model else holder).node)
        domains = {entry.domain for entry in holder.opset_import}
        for node in nodes:
            if node.op_type in RUNTIME_OPERATORS:
                if node.domain in DEFAULT_DOMAINS and not find_schema(node.op_type, "", opset):
                    node.domain = _APART
                    if _APART not in domains:
                        domains.add(_APART)
                        holder.opset_import.add(domain=_APART, version=1)
            elif node.op_type in CONTROL_FLOW:
                nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
