"""Where each flat node and weight stood in a layered text, so that it can go back there."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from textir.analysis.dataflow import closure
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import callees_among
from textir.ir.origin import Origin
from textir.ir.tensor import Constant, Tensor

#: The labels of the calls around a node, and then its own first output, as the text has them.
Address = tuple[str, ...]


@dataclass(eq=False)
class CallSite:
    """One expansion of a call in a layered text."""

    call: Node
    function: Function
    outer: CallSite | None
    wrappers: tuple[str, ...] = ()  # the steps of its layer's path that the label leaves out

    @property
    def label(self) -> str:
        return step_of(self.call)

    @property
    def kind(self) -> str:
        return self.function.name

    def chain(self) -> list[CallSite]:
        """Return the calls around it and itself, outermost first."""
        return [*self.outer.chain(), self] if self.outer else [self]

    @cached_property
    def results(self) -> dict[Tensor, Tensor]:
        """The outputs of the call, by those of its function."""
        pairs = zip(self.function.outputs, self.call.outputs, strict=False)
        return {inner: outer for inner, outer in pairs if outer.name}


class Placement(Origin):
    """An item's origin in a layered text, with the call that it was expanded from.

    Edits hand an origin on to a node's replacement, so that one takes its place in the text too.
    """

    def __init__(self, item: Node | Constant, site: CallSite | None, rank: int) -> None:
        origin = item.origin
        assert origin
        super().__init__(origin.document, origin.start, origin.end)
        self.before, self.inner, self.after = origin.before, origin.inner, origin.after
        self.item, self.site, self.rank = item, site, rank

    @property
    def is_weight(self) -> bool:
        return isinstance(self.item, Constant)


def step_of(node: Node, is_call: bool = True) -> str:
    """Return what a node of a layered text is called in an address."""
    if is_call and node.name:
        return node.name
    return next((tensor.name for tensor in node.outputs if tensor.name), node.op)


def body_steps(node: Node) -> list[str]:
    """Return the step of each of a node's subgraphs, in the order of `bodies`."""
    steps = []
    for name, value in node.attrs.items():
        count = len(Node("", attrs={name: value}).bodies())
        steps += [f"{name}[{index}]" if index else str(name) for index in range(count)]
    return steps


def attribute_order(node: Node) -> list[str]:
    """An exporter's own order can differ from run to run, so it is left to the map."""
    placement = placement_of(node)
    stored = list(placement.item.attrs) if placement and isinstance(placement.item, Node) else []
    kept = [name for name in stored if name in node.attrs]
    return kept + sorted(node.attrs.keys() - kept, key=lambda name: (name != "then_branch", name))


def written_bodies(node: Node) -> list[Graph]:
    """Return a node's subgraphs in the order of the text."""
    if not node.bodies():
        return []
    return Node("", attrs={name: node.attrs[name] for name in attribute_order(node)}).bodies()


def written_scopes(root: Graph) -> list[Graph]:
    """Like `nested`, but in the order of the text."""
    nodes = root.nodes if next(root.subgraphs(), None) else ()
    return [
        root,
        *(s for node in nodes for body in written_bodies(node) for s in written_scopes(body)),
    ]


def function_address(function: Function) -> Address:
    """Return the address of one of the model's own functions. No node has an empty step."""
    return ("", *function.key)


def layers_called(roots: Iterable[Graph], layers: list[Function]) -> set[Function]:
    """Return those of `layers` that these graphs call, themselves or through others of them."""
    callees = callees_among(layers)
    return set(closure((callee for root in roots for callee in callees(root)), callees))


def calls_around(node: Node) -> list[CallSite]:
    """Return the calls that a flat node was expanded from, outermost first."""
    placement = placement_of(node)
    return placement.site.chain() if placement and placement.site else []


def placement_of(item: Node | Constant | None) -> Placement | None:
    origin = None if item is None else item.origin
    return origin if isinstance(origin, Placement) else None
