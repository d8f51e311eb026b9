"""A rule whose pattern and replacement are written in the model's own syntax."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from textir.analysis.facts import inferred_types
from textir.analysis.fingerprints import attribute_key
from textir.analysis.operators import (
    attribute_default,
    constant_value,
    domain_of,
    replaceable_weights,
    schema_attributes,
    stored_value,
)
from textir.errors import Error, listing, quoted
from textir.ir.attributes import AttributeRef
from textir.ir.copying import Copier
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import drop_habits
from textir.ir.tensor import Tensor, Variable
from textir.ir.transaction import only_reading
from textir.ir.walk import captured, defined
from textir.rewriting.driver import Driver
from textir.rewriting.matching import Match, Pattern, PatternNode, Slot
from textir.rewriting.rule import Rule, Site, operator_of

_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal")


def _is_given(tensor: Tensor) -> bool:
    return bool(tensor.name)


def _same(name: str, ours: Any, theirs: Any) -> bool:
    """Whether two values of an attribute agree. A text may write 1 for 1.0."""
    both = [ours, theirs]
    items = [item for value in both for item in (value if isinstance(value, list) else [value])]
    if {type(item) for item in items} == {int, float}:
        both = [list(map(float, v)) if isinstance(v, list) else float(v) for v in both]
    return attribute_key(name, both[0], id) == attribute_key(name, both[1], id)


def _attribute(node: Node, name: str, scope: Graph) -> Any:
    """Return an attribute's value, or else its default, or else None."""
    if name in node.attrs:
        return node.attrs[name]
    return attribute_default(node, name, scope)


class TextRule(Rule):
    """Replaces matches of a pattern. Within one sweep, no node is part of two matches.

    Names are variables. An attribute that the pattern leaves out matches anything, and `@name`
    carries one over. A match whose inner value is used elsewhere is skipped.
    """

    def __init__(self, pattern: Graph, replacement: Graph) -> None:
        drop_habits(replacement)
        self._replacement = replacement
        self.replaced = self.skipped = 0
        # A Constant in a pattern matches any constant of that value, node or initializer.
        self._constants = {
            n.outputs[0].name: data for n in pattern.nodes if (data := constant_value(n))
        }
        self._nodes = [node for node in pattern.nodes if constant_value(node) is None]
        if not self._nodes or any(node.bodies() for node in self._nodes):
            raise Error("a pattern needs a node that is no Constant, and can have no subgraph")
        made = {
            tensor.name: tensor for node in self._nodes for tensor in node.outputs if tensor.name
        }
        self._results = {tensor.name for tensor in defined(replacement)} & made.keys()
        if not self._results:
            raise Error(
                f"the replacement must make {listing(n for n, t in made.items() if not t.readers)}"
            )
        self._bound = {t.name for node in self._nodes for t in node.inputs if t.name} - made.keys()
        for tensor in captured(replacement):
            if tensor.name in made:
                raise Error(
                    f"the replacement reads {quoted(tensor.name)}, which the rewrite removes"
                )
        # A name that is an inner value on both sides means two different things.
        inner = {t.name for t in defined(replacement) if t.readers and made.get(t.name, t).readers}
        self._results = self._results - inner or self._results
        self.operators, self.reach = (operator_of(self._nodes[-1]),), len(self._nodes)
        self._driver: Driver | None = None
        self._free: dict[Graph, set[Node]] = {}  # the nodes that a match may still take
        self._changed: set[Graph] = set()

    def _accepts(self, wanted: Node, scope: Graph, node: Node) -> bool:
        if (domain_of(node), node.op) != (domain_of(wanted), wanted.op):
            return False
        fixed = {name: v for name, v in wanted.attrs.items() if not isinstance(v, AttributeRef)}
        return all(
            _same(name, value, _attribute(node, name, scope)) for name, value in fixed.items()
        )

    def enter(self, site: Site) -> None:
        if site.driver is not self._driver:
            self._driver = site.driver
            self._prepare(site.driver.root)
        self._free[site.scope] = set(site.ahead)

    def _prepare(self, root: Graph) -> None:
        """Fit the pattern to a main graph or function, whose opset gives the defaults."""
        fed = replaceable_weights(root)
        self._namers = Namer.of_values(root), Namer.of_nodes(root)
        self._outer = {tensor.name: tensor for tensor in defined(root)}
        # Inference stops at a custom operator, so what is known of its results gets declared.
        custom = not all(node.standard_op for node in self._replacement.nodes)
        self._types = inferred_types(root) if custom and not isinstance(root, Function) else {}

        def holds(data: TensorData, tensor: Tensor) -> bool:
            value = None if tensor in fed else stored_value(tensor)
            return value is not None and value.content_key() == data.content_key()

        tests: dict[Slot, Callable[[Tensor], bool]] = {
            n: partial(holds, d) for n, d in self._constants.items()
        }
        tests |= dict.fromkeys(self._bound - self._constants.keys(), _is_given)
        self._wanted = {
            PatternNode(
                partial(self._accepts, node, root),
                [tensor.name or None for tensor in node.inputs],
                [tensor.name or None for tensor in node.outputs],
                node.standard_op in _COMMUTATIVE,
            ): node
            for node in reversed(self._nodes)
        }
        self._pattern = Pattern(list(self._wanted), tests)

    def apply(self, node: Node, site: Site) -> bool:
        root, pinned, free = site.driver.root, site.driver.pinned, self._free[site.scope]
        with only_reading():
            found = [(m, self._references(m, root)) for m in self._pattern.matches_at(node, free)]
        matches = [(match, carried) for match, carried in found if carried is not None]
        usable = [pair for pair in matches if not pair[0].escapes(self._results, pinned)]
        if not usable:
            self.skipped += bool(matches)
            return False
        match, carried = usable[0]
        released = [tensor for old in match.nodes.values() for tensor in old.inputs]
        site.insert(self._instantiate(match, carried, root))
        for old in match.nodes.values():
            site.remove(old)
            free.remove(old)
        for tensor in released:
            unread = not tensor.readers and tensor not in pinned and stored_value(tensor)
            if unread and tensor.producer in free:
                site.remove(tensor.producer)
        for result in (match.values[name] for name in self._results):
            if isinstance(result, Variable) and result.value_type is None:
                result.value_type = self._types.get(result)
        self.replaced += 1
        self._changed.add(site.scope)
        return True

    def leave(self, site: Site) -> None:
        # A match with several results may have had readers of one before its last node.
        if site.scope in self._changed:
            site.scope.nodes = sorted_nodes(site.scope)

    def _references(self, match: Match, root: Graph) -> dict[str, Any] | None:
        """Return the value of each `@name`, or None if one would need two values."""
        carried: dict[str, Any] = {}
        for pattern_node, node in match.nodes.items():
            for name, reference in self._wanted[pattern_node].attrs.items():
                if isinstance(reference, AttributeRef):
                    value = _attribute(node, name, root)
                    if not _same(name, carried.setdefault(reference.name, value), value):
                        return None
        return carried

    def _carried(self, name: str, match: Match, carried: dict[str, Any], root: Graph) -> Any:
        """Return the value of `@name` in the replacement."""
        if name in carried:
            return carried[name]
        owners = [
            n
            for n in match.nodes.values()
            if name in n.attrs or name in (schema_attributes(n, root) or ())
        ]
        if len(owners) != 1:
            raise Error(
                f"@{name[:60]} is not the attribute of just one node; name it in the pattern"
            )
        return _attribute(owners[0], name, root)

    def _instantiate(self, match: Match, carried: dict[str, Any], root: Graph) -> list[Node]:
        """Return a copy of the replacement's nodes, connected to the values of a match."""
        outer, namers = self._outer, self._namers
        last, copier = next(iter(match.nodes.values())), Copier(root.functions)
        stem = next((tensor.name for tensor in last.outputs if tensor.name), last.op)
        for tensor in captured(self._replacement):
            if tensor.name not in self._bound and tensor.name not in outer:
                raise Error(f"{quoted(tensor.name)} is in neither the pattern nor the model")
            copier[tensor] = (
                match.values[tensor.name] if tensor.name in self._bound else outer[tensor.name]
            )
        for tensor in defined(self._replacement):
            result = tensor.name in self._results
            copier[tensor] = (
                match.values[tensor.name]
                if result
                else Variable(namers[0].fresh(f"{stem}_{tensor.name}"))
            )
        nodes = [copier.connected(node) for node in self._replacement.nodes]
        for node in nodes:
            node.name, node.origin = node.name and namers[1].fresh(node.name), None
            for name, value in list(node.attrs.items()):
                if isinstance(value, AttributeRef):
                    node.attrs[name] = copier.value(self._carried(value.name, match, carried, root))
            node.attrs = {name: value for name, value in node.attrs.items() if value is not None}
        nodes[-1].name, nodes[-1].origin = nodes[-1].name or last.name, last.origin
        return nodes
