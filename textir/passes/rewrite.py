"""`rewrite`: replace every match of a pattern, written in the model's own syntax."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from textir.analysis.facts import inferred_types
from textir.analysis.operators import (
    attribute_default,
    constant_value,
    domain_of,
    schema_attributes,
    stored_value,
)
from textir.diagnostics import Reporter, ignore, note, warning
from textir.errors import Error, listing, plural, quoted
from textir.grammar.reading.fragments import read_nodes
from textir.ir.attributes import AttributeRef
from textir.ir.copying import Copier
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer, keep_scopes_apart
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import discard, drop_habits, pinned_values, rehearsal_then, true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import captured, defined, nested, roots
from textir.rewriting.matching import Match, Pattern, PatternNode, Slot

_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal")


def rewrite(graph: Graph, pattern: str, replacement: str, *, report: Reporter = ignore) -> Graph:
    """Replace each match of the nodes in `pattern` by those in `replacement`.

    Names are variables. An attribute that the pattern leaves out matches anything, and `@name`
    carries one over. A match whose inner value is used elsewhere is skipped.
    """
    rule = _Rule(*(read_nodes(_unbraced(text)) for text in (pattern, replacement)))
    for model in rehearsal_then(graph):
        rule.replaced = rule.skipped = 0
        for root in roots(model):
            rule.apply(root)
        keep_scopes_apart(model)
    if rule.skipped:
        report(note(f"skipped {rule.skipped:,} where an inner value is used elsewhere"))
    report(
        note(f"rewrote {plural(rule.replaced, 'place')}")
        if rule.replaced
        else warning("nothing was rewritten")
    )
    return graph


def _unbraced(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text.startswith("{") and text.endswith("}") else text


def _is_given(tensor: Tensor) -> bool:
    return bool(tensor.name)


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, Constant) and isinstance(theirs, Constant):
        return ours.data.content_key() == theirs.data.content_key()
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    if isinstance(ours, float) or isinstance(theirs, float):
        numbers = isinstance(ours, int | float) and isinstance(theirs, int | float)
        return numbers and bool(np.float32(ours) == np.float32(theirs))
    return bool(ours == theirs)


def _attribute(node: Node, name: str, scope: Graph) -> Any:
    """Return an attribute's value, or else its default, or else None."""
    if name in node.attrs:
        return node.attrs[name]
    return attribute_default(node, name, scope)


class _Rule:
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

    def _accepts(self, wanted: Node, scope: Graph, node: Node) -> bool:
        if (domain_of(node), node.op) != (domain_of(wanted), wanted.op):
            return False
        fixed = {name: v for name, v in wanted.attrs.items() if not isinstance(v, AttributeRef)}
        return all(_same(value, _attribute(node, name, scope)) for name, value in fixed.items())

    def apply(self, root: Graph) -> None:
        pinned, fed = pinned_values(root), set(true_inputs(root))
        namers = Namer.of_values(root), Namer.of_nodes(root)
        outer = {tensor.name: tensor for tensor in defined(root)}
        # Inference stops at a custom operator, so what is known of its results gets declared.
        custom = not all(node.standard_op for node in self._replacement.nodes)
        types = inferred_types(root) if custom and not isinstance(root, Function) else {}

        def holds(data: TensorData, tensor: Tensor) -> bool:
            value = None if tensor in fed else stored_value(tensor)
            return value is not None and value.content_key() == data.content_key()

        tests: dict[Slot, Callable[[Tensor], bool]] = {
            n: partial(holds, d) for n, d in self._constants.items()
        }
        tests |= dict.fromkeys(self._bound - self._constants.keys(), _is_given)
        wanted = {
            PatternNode(
                partial(self._accepts, node, root),
                [tensor.name or None for tensor in node.inputs],
                [tensor.name or None for tensor in node.outputs],
                node.standard_op in _COMMUTATIVE,
            ): node
            for node in reversed(self._nodes)
        }
        pattern = Pattern(list(wanted), tests)
        for scope in reversed(nested(root)):
            free, stand_ins = set(scope.nodes), dict[Node, list[Node]]()
            for node in scope.nodes:
                found = [
                    (m, self._references(m, wanted, root)) for m in pattern.matches_at(node, free)
                ]
                matches = [(match, carried) for match, carried in found if carried is not None]
                usable = [pair for pair in matches if not pair[0].escapes(self._results, pinned)]
                self.skipped += bool(matches and not usable)
                for match, carried in usable[:1]:
                    released = [t for old in match.nodes.values() for t in old.inputs]
                    stand_ins |= {old: [] for old in match.nodes.values()}
                    stand_ins[node] = self._instantiate(match, carried, root, outer, namers)
                    free -= set(match.nodes.values())
                    unread = (
                        t for t in released if not t.readers and t not in pinned and stored_value(t)
                    )
                    stand_ins |= {t.producer: [] for t in unread if t.producer in free}
                    self.replaced += 1
                    for result in (match.values[name] for name in self._results):
                        if isinstance(result, Variable) and result.value_type is None:
                            result.value_type = types.get(result)
            if stand_ins:
                scope.nodes = [new for node in scope.nodes for new in stand_ins.get(node, [node])]
                scope.nodes = sorted_nodes(scope)

    def _references(
        self, match: Match, wanted: dict[PatternNode, Node], root: Graph
    ) -> dict[str, Any] | None:
        """Return the value of each `@name`, or None if one would need two values."""
        carried: dict[str, Any] = {}
        for pattern_node, node in match.nodes.items():
            for name, reference in wanted[pattern_node].attrs.items():
                if isinstance(reference, AttributeRef):
                    value = _attribute(node, name, root)
                    if not _same(carried.setdefault(reference.name, value), value):
                        return None
        return carried

    def _carried(self, name: str, match: Match, carried: dict[str, Any], root: Graph) -> Any:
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

    def _instantiate(
        self,
        match: Match,
        carried: dict[str, Any],
        root: Graph,
        outer: dict[str, Tensor],
        namers: tuple[Namer, Namer],
    ) -> list[Node]:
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
        for old in match.nodes.values():
            discard(old)
        return nodes
