"""From a place in the text to what stands there, and from a value to all its places."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from textir.check.places import name_token, node_syntax, origin_of
from textir.grammar.reading.syntax import Token
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.origin import Origin
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import all_graphs, defined, roots


class Spot(NamedTuple):
    """A value's name, or else a node's operator or attribute."""

    token: Token
    root: Graph
    tensor: Tensor | None = None
    node: Node | None = None
    attribute: str | None = None


def _holds(span: Origin | Token | None, offset: int) -> bool:
    return bool(span and span.start <= offset <= span.end)


def scopes_at(graph: Graph, offset: int) -> list[Graph]:
    """Return the graphs around a place, from the outermost inwards."""
    chain = [next((root for root in roots(graph) if _holds(root.origin, offset)), graph)]
    while inner := next(
        (body for body in chain[-1].subgraphs() if _holds(body.origin, offset)), None
    ):
        chain.append(inner)
    return chain


def _declared(scope: Graph) -> Iterator[tuple[Tensor, Origin | None, bool]]:
    """Yield each declaration's value and origin, and whether it defines the value."""
    yield from ((constant, constant.origin, True) for constant in scope.initializers)
    for role, entries in scope.declared.items():
        yield from ((entry.tensor, entry.origin, role == "input") for entry in entries)


def spot_at(graph: Graph, text: str, offset: int) -> Spot | None:
    """Return the name, operator or attribute at an offset."""
    chain = scopes_at(graph, offset)
    for tensor, origin, _ in _declared(chain[-1]):
        if _holds(origin, offset) and (token := name_token(origin, text)):
            return Spot(token, chain[0], tensor)
    for node in chain[-1].nodes:
        if _holds(node.origin, offset) and (syntax := node_syntax(node, text)):
            for token, tensor in zip(
                syntax.outputs + syntax.inputs, node.outputs + node.inputs, strict=False
            ):
                if token and _holds(token, offset):
                    return Spot(token, chain[0], tensor)
            for attribute in syntax.attributes.items if syntax.attributes else ():
                if _holds(attribute.name, offset):
                    return Spot(attribute.name, chain[0], None, node, attribute.name.value)
            if (token := syntax.operator.token) and _holds(token, offset):
                return Spot(token, chain[0], None, node)
    return None


def occurrences(graph: Graph, text: str, tensor: Tensor) -> list[tuple[Token, bool]]:
    """Return every place that names a value, and whether it defines it."""
    found: dict[int, tuple[Token, bool]] = {}
    for scope in all_graphs(graph):
        for other, origin, defines in _declared(scope):
            if other is tensor and (token := name_token(origin, text)):
                found.setdefault(token.start, (token, defines))
    for node in (*tensor.writers, *tensor.readers):
        if syntax := node_syntax(node, text):
            for tokens, tensors in ((syntax.outputs, node.outputs), (syntax.inputs, node.inputs)):
                for token, other in zip(tokens, tensors, strict=False):
                    if token and other is tensor:
                        found[token.start] = (token, tokens is syntax.outputs)
    return [found[start] for start in sorted(found)]


def values_in_scope(graph: Graph, offset: int) -> list[Tensor]:
    """Return what a node at this place can read, the nearest first."""
    visible = [
        tensor
        for scope in scopes_at(graph, offset)
        for tensor in defined(scope)
        if isinstance(tensor, Constant)
        or not tensor.producer
        or origin_of(tensor.producer).end < offset
    ]
    return list({tensor.name: tensor for tensor in visible}.values())[::-1]
