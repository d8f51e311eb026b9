"""Where each flat node and weight stood in a layered text, so that it can go back there."""

from __future__ import annotations

from dataclasses import dataclass

from textir.ir.function import Function
from textir.ir.node import Node
from textir.ir.origin import Origin
from textir.ir.tensor import Constant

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


class Placement(Origin):
    """An item's origin in a layered text, with the call that it was expanded from.

    Edits hand an origin on to a node's replacement, so that one takes its place in the text too.
    """

    def __init__(self, item: Node | Constant, site: CallSite | None, rank: int) -> None:
        assert item.origin
        super().__init__(item.origin.document, item.origin.start, item.origin.end)
        self.before, self.inner, self.after = (
            item.origin.before,
            item.origin.inner,
            item.origin.after,
        )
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


def placement_of(item: Node | Constant | None) -> Placement | None:
    origin = None if item is None else item.origin
    return origin if isinstance(origin, Placement) else None
