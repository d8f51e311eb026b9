"""What ONNX's schemas say of an operator."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from textir.ir.attribute_types import VALUE_FIELDS, python_type
from textir.ir.attributes import SINGULAR, AttributeKind, AttributeRef
from textir.ir.contents import opset_versions
from textir.ir.dtypes import type_name
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.onnx_parts import default_value, native

if TYPE_CHECKING:
    from onnx.defs import OpSchema

#: onnxruntime runs these in ONNX's own domain at any opset.
RUNTIME_OPERATORS = ("LayerNormalization", "SimplifiedLayerNormalization")


def domain_of(node: Node) -> str:
    return "" if node.domain == "ai.onnx" else node.domain or ""


@cache
def newest_opset() -> int:
    """Return the newest that the installed onnx knows. `find_schema` takes any later one for it."""
    return int(native().defs.schema_version_map()[""][1])


@cache
def find_schema(op: str, domain: str, version: int | None) -> OpSchema | None:
    defs = native().defs
    try:
        return None if version is None else defs.get_schema(op, version, domain)
    except (defs.SchemaError, TypeError):
        return None


class Formal(NamedTuple):
    """An input or an output of an operator. Its `types` are spelled as in "tensor(float)"."""

    name: str
    variable: str
    types: tuple[str, ...]
    option: str  # "Single", "Optional" or "Variadic"
    is_homogeneous: bool

    def takes(self, elem_type: int) -> bool:
        return f"tensor({type_name(elem_type)})" in self.types


class Formals(NamedTuple):
    """The inputs or the outputs of an operator, and how many a node may have."""

    listed: list[Formal]
    counts: range

    def at(self, slot: int) -> Formal:
        """The last one repeats."""
        return self.listed[min(slot, len(self.listed) - 1)]


class OperatorSignature(NamedTuple):
    """One version of an operator in plain Python, since every access to a schema copies it."""

    op: str
    since: int
    deprecated: bool
    attributes: dict[str, AttributeKind]
    required: list[str]
    inputs: Formals
    outputs: Formals


@cache
def signature(op: str, version: int | None, domain: str = "") -> OperatorSignature | None:
    schema = find_schema(op, domain, version)
    if schema is None:
        return None
    # onnx 1.20 cannot give a formal's `types`. One without a constraint names its type itself.
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}

    def formal(given: Any) -> Formal:
        types = tuple(allowed.get(given.type_str, [given.type_str]))
        return Formal(given.name, given.type_str, types, given.option.name, given.is_homogeneous)

    return OperatorSignature(
        op,
        schema.since_version,
        schema.deprecated,
        {name: attribute_kind(attribute) for name, attribute in schema.attributes.items()},
        [name for name, attribute in schema.attributes.items() if attribute.required],
        Formals([*map(formal, schema.inputs)], range(schema.min_input, schema.max_input + 1)),
        Formals([*map(formal, schema.outputs)], range(schema.min_output, schema.max_output + 1)),
    )


def signature_of(node: Node, opsets: Mapping[str, int]) -> OperatorSignature | None:
    return signature(node.op, opsets.get(domain_of(node)), domain_of(node))


def has_standard_body(op: str, domain: str, version: int | None) -> bool:
    """Whether the standard defines the operator by a function of others."""
    schema: Any = find_schema(op, domain, version)  # onnx's stubs lack both members
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


@cache
def operator_versions(domain: str) -> dict[str, int]:
    """Return each operator of a domain with the opset that brought it."""
    first: dict[str, int] = {}
    for schema in native().defs.get_all_schemas_with_history():
        if schema.domain == domain:
            first[schema.name] = min(schema.since_version, first.get(schema.name, 1 << 30))
    return first


def schema_attributes(node: Node, root: Graph) -> dict[str, tuple[AttributeKind, Any]] | None:
    """Return each attribute of a node's operator with its type and default, if ONNX knows it."""
    domain = domain_of(node)
    return attributes_of(
        node.op, domain, root.opset if not domain else opset_versions(root).get(domain)
    )


@cache
def attributes_of(
    op: str, domain: str, version: int | None
) -> dict[str, tuple[AttributeKind, Any]] | None:
    schema = find_schema(op, domain, version)
    if schema is None:
        return None
    return {name: (attribute_kind(a), _default(a)) for name, a in schema.attributes.items()}


def _default(attribute: OpSchema.Attribute) -> Any:
    """The standard's defaults are numbers, strings and lists of them."""
    default = default_value(attribute)
    kind = AttributeKind(default.type)
    if not kind:
        return None
    stored = getattr(default, VALUE_FIELDS[kind])
    values = stored if kind in SINGULAR else [stored]
    values = [value.decode() if isinstance(value, bytes) else value for value in values]
    return values if kind in SINGULAR else values[0]


def attribute_default(node: Node, name: str, root: Graph) -> Any:
    return (schema_attributes(node, root) or {}).get(name, (None, None))[1]


def attribute_defaults(op: str, version: int) -> dict[str, Any]:
    """Return each attribute of one of ONNX's own operators with its default, or None."""
    return {name: known[1] for name, known in (attributes_of(op, "", version) or {}).items()}


def is_runtime_operator(node: Node, opset: int) -> bool:
    """Whether this is one that onnxruntime adds to ONNX's own domain."""
    return node.standard_op in RUNTIME_OPERATORS and find_schema(node.op, "", opset) is None


def type_references(node: Node, root: Graph) -> None:
    """Give each bare `@name` the type that the schema has for its attribute."""
    for name, value in node.attrs.items():
        if isinstance(value, AttributeRef) and value.type is None:
            kind = (schema_attributes(node, root) or {}).get(name, (AttributeKind.UNDEFINED,))[0]
            node.attrs[name] = AttributeRef(value.name, python_type(kind))


def attribute_kind(attribute: OpSchema.Attribute) -> AttributeKind:
    return AttributeKind[str(attribute.type).rpartition(".")[2]]
