"""The syntax tree, and the lark transformer that builds it. Every part knows its span."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from textir.grammar.document import Mistake
from textir.grammar.literals import read_integer, unquote
from textir.ir.dtypes import CODES
from textir.ir.proto import TypeProto
from textir.ir.value_type import Dim, ValueType

T = TypeVar("T")
#: Protobuf cannot load a model that is any deeper.
MAX_NESTING = 33
MAX_TYPE_NESTING = 47


@dataclass(slots=True)
class Token:
    """A terminal of the grammar, or a comment, with its offset."""

    type: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> str:
        return unquote(self.text)


@dataclass(slots=True)
class GroupSyntax(Generic[T]):
    """A list in brackets. One that was left out has an empty span where it would stand."""

    start: int
    end: int
    items: list[T]


@dataclass(slots=True)
class TypeSyntax:
    """A type, already read. `depth` counts the types nested in it."""

    start: int
    end: int
    type: ValueType
    depth: int = 0


@dataclass(slots=True)
class EntrySyntax:
    """`key: value`, in a header or in a list of pairs."""

    start: int
    end: int
    key: Token
    value: Token | GroupSyntax[EntrySyntax]


@dataclass(slots=True)
class ValueSyntax:
    """A declared value or a tensor."""

    start: int
    end: int
    type: TypeSyntax | None
    name: Token | None
    is_tensor: bool = False
    data: Token | GroupSyntax[EntrySyntax] | None = None


@dataclass(slots=True)
class ReferenceSyntax:
    """`@name`: an attribute of the function around it."""

    start: int
    end: int
    name: Token


@dataclass(slots=True)
class AttributeSyntax:
    """`name: annotation = value`."""

    start: int
    end: int
    name: Token
    annotation: Token | None
    value: Any


class Operator(NamedTuple):
    """`domain.op:overload`, with the token of `op`."""

    domain: str
    op: str
    overload: str | None
    token: Token | None


@dataclass(slots=True)
class NodeSyntax:
    """A node with all its tokens. None is an omitted input or output."""

    start: int
    end: int
    label: Token | None  # for `[]`, the opening bracket
    outputs: list[Token | None]
    operator: Operator
    attributes: GroupSyntax[AttributeSyntax] | None
    inputs: list[Token | None]


@dataclass(slots=True)
class PlainNodeSyntax:
    """A node that was taken as one token. Parsing its span as a `node` gives its own tokens."""

    start: int
    end: int


@dataclass(slots=True)
class GraphSyntax:
    """The main graph or a subgraph."""

    start: int
    end: int
    name: Token
    inputs: GroupSyntax[ValueSyntax]
    outputs: GroupSyntax[ValueSyntax]
    declarations: GroupSyntax[ValueSyntax]
    body: GroupSyntax[Any]  # nodes, or the statements of a source text


@dataclass(slots=True)
class FunctionSyntax(GraphSyntax):
    """A graph with a header and attribute parameters."""

    header: GroupSyntax[EntrySyntax]
    parameters: list[AttributeSyntax | Token]


@dataclass(slots=True)
class ModelSyntax:
    """A whole text."""

    header: GroupSyntax[EntrySyntax]
    graph: GraphSyntax
    functions: list[FunctionSyntax]


def _or_absent(group: GroupSyntax[T] | None, position: int) -> GroupSyntax[T]:
    return group or GroupSyntax(position, position, [])


def slots(parts: list[Any]) -> list[Any]:
    """Turn operands and commas into one entry for each slot, None where it is empty."""
    found: list[Any] = [None]
    for part in parts:
        if type(part) is Token and part.text == ",":
            found.append(None)
        else:
            found[-1] = part
    return found if found[-1] else found[:-1]


def _dim(token: Token) -> Dim:
    if token.type == "INTEGER":
        return read_integer(token.text, token.start)
    if token.type == "ARITHMETIC":
        return token.text.rstrip()
    return token.value if token.type == "NAME" else None


@lru_cache(maxsize=4096)
def _sizes(token: str) -> tuple[Dim, ...]:
    dims = token[1:-1].split(",")
    return tuple(int(dim) if dim.isdigit() else None if dim == "?" else dim for dim in dims)


def _composite(parts: list[Any], proto: TypeProto, inner: TypeProto) -> TypeSyntax:
    """Finish a type that holds another, which goes into the field `inner` of `proto`."""
    depth = 1
    if isinstance(parts[-2], TypeSyntax):
        depth += parts[-2].depth
        if depth > MAX_TYPE_NESTING:
            message = f"types are nested over {MAX_TYPE_NESTING} deep"
            raise Mistake(message, parts[0].start, parts[0].end)
        parts[-2].type.write(inner)
    return TypeSyntax(parts[0].start, parts[-1].end, ValueType.from_proto(proto), depth)


class SyntaxBuilder:
    """One method for each rule of the grammar. Each gets all of the rule's tokens."""

    def _separated(self, parts: list[Any]) -> GroupSyntax[Any]:
        return GroupSyntax(parts[0].start, parts[-1].start + 1, parts[1:-1:2])

    header = pairs = values = declarations = _separated
    parameters = signature = attributes = literals = _separated

    def model(self, parts: list[Any]) -> ModelSyntax:
        header, graph, functions = parts
        return ModelSyntax(_or_absent(header, graph.start), graph, functions)

    def _flat(self, parts: list[Any]) -> list[Any]:
        return parts

    functions = names = node_run = value_run = _flat

    def entry(self, parts: list[Any]) -> EntrySyntax:
        return EntrySyntax(parts[0].start, parts[2].end, parts[0], parts[2])

    pair = entry

    def graph(self, parts: list[Any]) -> GraphSyntax:
        name, inputs, _, outputs, declarations, body = parts
        inputs, declarations = _or_absent(inputs, name.end), _or_absent(declarations, outputs.end)
        return GraphSyntax(name.start, body.end, name, inputs, outputs, declarations, body)

    def function(self, parts: list[Any]) -> FunctionSyntax:
        header, name, parameters, inputs, _, outputs, declarations, body = parts
        header, declarations = _or_absent(header, name.start), _or_absent(declarations, outputs.end)
        parameters = parameters.items if parameters else []
        return FunctionSyntax(
            header.start, body.end, name, inputs, outputs, declarations, body, header, parameters
        )

    def value(self, parts: list[Any]) -> ValueSyntax:
        start, end = parts[0].start, parts[-1].end
        if len(parts) == 1:
            return ValueSyntax(start, end, None, parts[0])
        data = parts[3] if len(parts) > 3 else None
        return ValueSyntax(start, end, parts[0], parts[1], len(parts) > 2, data)

    argument = value

    def body(self, parts: list[Any]) -> GroupSyntax[NodeSyntax | PlainNodeSyntax]:
        return GroupSyntax(parts[0].start, parts[-1].end, parts[1:-1])

    def node(self, parts: list[Any]) -> NodeSyntax:
        label = None
        if type(parts[0]) is Token:
            start = parts[0].start
            label, at = (parts[1], 3) if parts[1].type == "NAME" else (parts[0], 2)
        else:
            start, at = (parts[0][0] if parts[0] else parts[1]).start, 0
        outputs, _, operator, *rest = parts[at:]
        if len(rest) == 3:
            attributes, inputs = None, rest[1]
        elif type(rest[0]) is Token:
            attributes, inputs = rest[3], rest[1]
        else:
            attributes, inputs = rest[0], rest[2]
        end = rest[-1].end
        return NodeSyntax(start, end, label, slots(outputs), operator, attributes, slots(inputs))

    def plain_node(self, parts: list[Token]) -> PlainNodeSyntax:
        return PlainNodeSyntax(parts[0].start, parts[0].end)

    def operator(self, parts: list[Token]) -> Operator:
        if len(parts) == 1:
            return Operator("", unquote(parts[0].text), None, parts[0])
        overload = None
        if parts and parts[-2].text == ":":
            parts, overload = parts[:-2], parts[-1].value
        names = [token for token in parts if token.type == "NAME"]
        domain = ""
        for token in names[:-1]:
            domain = f"{domain}.{token.value}" if domain else token.value
        last = names[-1] if names else None
        return Operator(domain, last.value if last else "", overload, last)

    def attribute(self, parts: list[Any]) -> AttributeSyntax:
        annotation = parts[2] if len(parts) > 3 else None
        return AttributeSyntax(parts[0].start, parts[-1].end, parts[0], annotation, parts[-1])

    def reference(self, parts: list[Token]) -> ReferenceSyntax:
        return ReferenceSyntax(parts[0].start, parts[1].end, parts[1])

    def tensor(self, parts: list[Any]) -> ValueSyntax:
        name = parts[1] if parts[1].type == "NAME" else None
        last = parts[-1]
        data = last if type(last) is GroupSyntax or last.type == "ELEMENTS" else None
        return ValueSyntax(parts[0].start, last.end, parts[0], name, True, data)

    def tensor_type(self, parts: list[Token]) -> TypeSyntax:
        shape: tuple[Dim, ...] | None = ()
        if len(parts) == 2:
            shape = _sizes(parts[1].text)
        elif len(parts) > 2:
            shape = tuple(map(_dim, parts[2:-1:2])) or None
        value_type = ValueType(CODES[parts[0].text], shape)
        if not value_type.elem_type:
            value_type = value_type._replace(wire=value_type.to_wire())
        return TypeSyntax(parts[0].start, parts[-1].end, value_type)

    def wrapper_type(self, parts: list[Any]) -> TypeSyntax:
        proto = TypeProto()
        wrapper = proto.sequence_type if parts[0].type == "SEQ" else proto.optional_type
        wrapper.SetInParent()
        return _composite(parts, proto, wrapper.elem_type)

    def map_type(self, parts: list[Any]) -> TypeSyntax:
        proto = TypeProto()
        proto.map_type.SetInParent()
        if key := CODES[parts[2].text]:
            proto.map_type.key_type = key
        return _composite(parts, proto, proto.map_type.value_type)

    def sparse_type(self, parts: list[Any]) -> TypeSyntax:
        proto = TypeProto()
        proto.sparse_tensor_type.SetInParent()
        dense = parts[2].type.to_proto().tensor_type
        proto.sparse_tensor_type.MergeFromString(dense.SerializeToString())
        return TypeSyntax(parts[0].start, parts[-1].end, ValueType.from_proto(proto))

    def opaque_type(self, parts: list[Any]) -> TypeSyntax:
        proto = TypeProto()
        proto.opaque_type.SetInParent()
        inner = parts[2:-1]
        if len(inner) > 1:
            proto.opaque_type.domain = inner[0]
        if len(inner) in (1, 3):
            proto.opaque_type.name = inner[-1]
        return TypeSyntax(parts[0].start, parts[-1].end, ValueType.from_proto(proto))

    def dotted(self, parts: list[Token]) -> str:
        return ".".join(token.value for token in parts[::2])
