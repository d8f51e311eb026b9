"""Value numbering: the one answer to "is it the same computation?", in one model or in several.

Expressions are interned, so numbers are equal by no accident of hashing. Unequal numbers prove
nothing. Names never count, nor whether a constant is an initializer or a Constant node.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from textir.ir.attributes import AttributeKind, AttributeRef, NoValue
from textir.ir.contents import opset_versions
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import CycleError, running_order, sorted_functions
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import nested, roots, with_nested
from textir.ir.wire import narrow, narrow_all
from textir.operators.constants import stored_value
from textir.operators.schemas import domain_of, find_schema, schema_attributes
from textir.operators.traits import COMMUTATIVE, is_random
from textir.storage.writer import as_attribute


def _outline(body: Graph) -> Hashable:
    return tuple(sorted(node.op for node in body.nodes))


def attribute_key(
    name: str, value: Any, subgraph_key: Callable[[Graph], Hashable] = _outline
) -> Hashable:
    """Equal for attribute values that would be saved as the same bits, and hashed as well.

    A subgraph counts by its operators, unless `subgraph_key` says otherwise.
    """
    if type(value) is int or value is None or isinstance(value, NoValue):
        return repr(value)
    if isinstance(value, AttributeRef):
        return value.name, str(value.type)
    if type(value) is list and set(map(type, value)) == {int}:
        return repr(value)
    kind, value = as_attribute(name, value, None)
    if kind in (AttributeKind.INT, AttributeKind.INTS):
        return repr(value)  # hash(-1) == hash(-2)

    if kind is AttributeKind.FLOATS:
        return kind, tuple(np.frombuffer(narrow_all(value), "V4").tolist())
    if kind is AttributeKind.STRINGS:
        return kind, tuple(value)

    def key(item: Any) -> Hashable:
        if isinstance(item, Constant):
            return repr(item.data.content_key())
        if isinstance(item, Graph):
            return subgraph_key(item)
        if isinstance(item, float):
            return narrow(item)
        return item if isinstance(item, str) else bytes(item.SerializeToString())

    return kind, tuple(map(key, value)) if isinstance(value, list) else key(value)


def attributes_key(
    holder: Node | Function, subgraph_key: Callable[[Graph], Hashable] = id
) -> tuple[tuple[str, Hashable], ...]:
    """Return each attribute's name and key. Subgraphs go by identity, unless told otherwise."""
    attrs = holder._attrs
    if not attrs:
        return ()
    return tuple([(name, attribute_key(name, attrs[name], subgraph_key)) for name in sorted(attrs)])


def _signature(body: Graph) -> Hashable:
    return len(body.inputs), len(body.outputs)


def operator_key(node: Node, subgraph_key: Callable[[Graph], Hashable] = id) -> tuple[Any, ...]:
    """Equal for nodes that are written alike but for names and operands.

    Nothing is remembered, so this serves while a graph is being changed.
    """
    given = tuple([bool(tensor.name) for tensor in node.outputs])
    return domain_of(node), node.op, node.overload or "", given, attributes_key(node, subgraph_key)


class Fragment(NamedTuple):
    """Some nodes as a formula. Equal numbers mean equal results from equal `operands`."""

    number: int
    operands: list[Tensor]  # what the nodes read from outside, but for constants


class Numbering:
    """Numbers that are comparable among all the models that are added. These must not change.

    Work is done on demand and once, so only the weights that a question reaches are read.

    - `constants` says what counts of a stored tensor. By default that is all of its bits.
    - With `schemas`, an attribute that is left out equals its default, and an operator counts by
      what it means at its opset. Without, attributes count as written, and `onnx` is not imported.
    - With `draws`, what a random operator gives equals nothing else.
    - `normalise` is asked about each computed value once its operands have numbers. It may return
      that of an equal value, or of a normal form that it has interned.
    """

    def __init__(
        self,
        constants: Callable[[TensorData], Hashable] = TensorData.content_key,
        schemas: bool = True,
        draws: bool = True,
        normalise: Callable[[Numbering, Tensor], int | None] | None = None,
    ) -> None:
        self._constant_key, self._normalise = constants, normalise
        self._uses_schemas, self._tells_draws = schemas, draws
        self._table: dict[Hashable, int] = {}
        self._leaves: dict[Tensor, Hashable] = {}
        self._constants: dict[Tensor, int | None] = {}
        self._values: dict[Tensor, int] = {}
        self._heads: dict[Node, int] = {}
        self._bodies: dict[Graph, Fragment] = {}
        self._roots: dict[Node, Graph] = {}
        self._schemas: dict[Hashable, tuple[Hashable, dict[str, Any]]] = {}
        self._callees: dict[Node, Function] = {}
        self._random: set[Function] = set()
        #: Equal for functions that differ by names alone, their callees' too.
        self.functions: dict[Function, int] = {}

    def intern(self, key: Hashable) -> int:
        return self._table.setdefault(key, len(self._table))

    def add(self, model: Graph, leaves: Mapping[Tensor, Hashable] | None = None) -> Numbering:
        """Take in a model's opsets and functions, so that its calls count by their bodies.

        `leaves` are values that count by these keys alone, even if they are stored or computed.
        By default they are the inputs, by name and element type.
        """
        if leaves is None:
            leaves = {tensor: (tensor.name, tensor.elem_type) for tensor in true_inputs(model)}
        self._leaves |= leaves
        functions = {function.key: function for function in model.functions}
        for root in roots(model):
            for scope in nested(root):
                self._roots |= dict.fromkeys(scope.nodes, root)
                self._callees |= {n: f for n in scope.nodes if (f := functions.get(n.callee))}
                if scope is not model:
                    self._leaves |= {tensor: object() for tensor in scope.inputs}
        callees_first = list(model.functions)
        with suppress(CycleError):
            callees_first = sorted_functions(callees_first)
        for function in callees_first:
            defaults = Node("", attrs=function.attrs)
            key = "function", self._body(function).number, self.operator(defaults)
            self.functions[function] = self.intern(key)
            if any(self._draws(node, function) for node in (defaults, *function.nodes)):
                self._random.add(function)
        return self

    def head(self, node: Node) -> int:
        """Of the operator and its attributes. Of a subgraph, only the signature counts."""
        if node not in self._heads:
            function, root = self._callees.get(node), self._roots.get(node)
            key = operator_key(node, _signature)
            if function is not None:  # one without a number yet is recursive
                key = "call", self.functions.get(function, function), *key[3:]
            elif root is not None and self._uses_schemas:
                meaning, defaults = self._schema(node, root)
                key = meaning, *key[:4], frozenset((defaults | dict(key[4])).items())
            self._heads[node] = self.intern(key)
        return self._heads[node]

    def operator(self, node: Node) -> int:
        """Equal for nodes that do the same to their `operands`, subgraphs included."""
        bodies = [self._body(body).number for body in _bodies(node)]
        return self.intern(("operator", self.head(node), *bodies)) if bodies else self.head(node)

    def operands(self, node: Node) -> list[Tensor]:
        """Return the inputs up to the last that is given, and then what the subgraphs capture."""
        found = node.inputs[:]
        while found and not found[-1].name:
            found.pop()
        return found + [t for body in _bodies(node) for t in self._body(body).operands]

    def value(self, tensor: Tensor) -> int:
        """Equal for values that are the same expression of the same leaves.

        An Identity does not count, nor does the order of a commutative operator's operands.
        """
        values, waiting, entered = self._values, [tensor], set[Node]()
        while waiting:
            top = waiting.pop()
            if top in values:
                continue
            if top in self._leaves:
                values[top] = self.intern(("leaf", self._leaves[top]))
            elif (constant := self._constant(top)) is not None:
                values[top] = constant
            elif (node := top.producer) is None:
                values[top] = self.intern(object() if top.name else None)
            elif node in entered:
                self._number_outputs(node)
            else:
                entered.add(node)
                waiting += [top, *self.operands(node)]
        return values[tensor]

    def fragment(
        self, nodes: Iterable[Node], inputs: Sequence[Tensor] = (), outputs: Sequence[Tensor] = ()
    ) -> Fragment:
        """Of some nodes of one graph, given in running order, and of how they are wired.

        Unlike `value`, this tells one node that is read twice from two equal nodes.
        """
        past: dict[Tensor, Hashable] = {tensor: slot for slot, tensor in enumerate(inputs)}
        ranks: dict[Node, int] = {}
        for node in nodes:
            if not node.outputs or self._constant(node.outputs[0]) is None:
                sources = [(past.get(t), self._constant(t)) for t in node.inputs]
                rank = ranks[node] = self.intern(("rank", self.operator(node), *sources))
                past.update([(tensor, (rank, slot)) for slot, tensor in enumerate(node.outputs)])
        places = {tensor: slot for slot, tensor in enumerate(inputs)}

        def place(tensor: Tensor) -> Hashable:
            if tensor not in places and (constant := self._constant(tensor)) is not None:
                return "constant", constant
            return places.setdefault(tensor, len(places)) if tensor.name else None

        stored = [(data := stored_value(t)) and self._constant_key(data) for t in inputs]
        lines: list[Hashable] = ["fragment", tuple(stored), tuple(map(place, outputs))]
        # From the results back, so that the order of independent nodes does not count.
        waiting = [*sorted(ranks, key=ranks.__getitem__), *(t.producer for t in outputs)]
        while waiting:
            if (last := waiting.pop()) in ranks:
                del ranks[last]
                read = self.operands(last)
                lines.append((self.operator(last), *map(place, (*last.outputs, *read))))
                waiting += [tensor.producer for tensor in read]
        return Fragment(self.intern(tuple(lines)), [t for t in places if t not in past])

    def _body(self, body: Graph) -> Fragment:
        if body not in self._bodies:
            self._bodies[body] = self.fragment(running_order(body), body.inputs, body.outputs)
        return self._bodies[body]

    def _constant(self, tensor: Tensor) -> int | None:
        """Of a stored value, or of the Identity with which an exporter shares one."""
        if tensor not in self._constants:
            source = _copied(tensor.producer) or tensor
            is_leaf = tensor in self._leaves or source in self._leaves
            data = None if is_leaf else stored_value(source)
            key = data and ("constant", self._constant_key(data))
            self._constants[tensor] = self.intern(key) if key else None
        return self._constants[tensor]

    def _number_outputs(self, node: Node) -> None:
        root, found = self._roots.get(node), [self._values.get(t) for t in self.operands(node)]
        operands = [number for number in found if number is not None]
        # A missing operand lies on a cycle.
        is_unique = len(operands) < len(found) or (self._tells_draws and self._draws(node, root))
        # Before opset 7, only the second operand is broadcast.
        if node.standard_op in COMMUTATIVE and "broadcast" not in node._attrs:
            operands.sort()
        # A function's nodes may refer to its attributes, which are not another's.
        home = root if isinstance(root, Function) else None
        whole = self.intern(("node", node if is_unique else home, self.operator(node), *operands))
        for slot, tensor in enumerate(node.outputs):
            if tensor.name and tensor not in self._leaves:
                number = None
                if not is_unique and _copied(node):
                    number = operands[0]
                elif not is_unique and self._normalise:
                    number = self._normalise(self, tensor)
                key = "output", whole, slot
                self._values[tensor] = self.intern(key) if number is None else number

    def _draws(self, node: Node, root: Graph | None) -> bool:
        return any(
            is_random(each, root.opset if root else 0, self._leaves)
            or self._callees.get(each) in self._random
            for each in with_nested([node])
        )

    def _schema(self, node: Node, root: Graph) -> tuple[Hashable, dict[str, Any]]:
        """Return what is equal for versions that differ only in their types, and the defaults."""
        if (root, node.callee) not in self._schemas:
            version = opset_versions(root).get(domain_of(node))
            schema = find_schema(node.op, domain_of(node), version)
            known = (schema_attributes(node, root) or {}).items()
            self._schemas[root, node.callee] = (
                version if schema is None else schema.doc or schema.since_version,
                {name: attribute_key(name, v) for name, (_, v) in known if v is not None},
            )
        return self._schemas[root, node.callee]


def _copied(node: Node | None) -> Tensor | None:
    return node.input(0) if node and node.standard_op == "Identity" else None


def _bodies(node: Node) -> list[Graph]:
    """Return the subgraphs by their attributes' names, since a file may have those in any order."""
    found = node.bodies()
    if len(found) > 1:
        return Node("", attrs={name: node._attrs[name] for name in sorted(node._attrs)}).bodies()
    return found
