"""Whether each part of a joined weight serves what it served before."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from functools import cache

from textir.analysis.dataflow import closure
from textir.analysis.quantization.stored import as_stored
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators import traits
from textir.operators.traits import qualified_op

#: These change a value's layout or type, where exporters and quantisers differ.
_NEUTRAL = traits.RELAYING | traits.CASTS | traits.QUANTIZATION
#: So many operators after a part tell it from the others, and so many nodes lead to an attention.
_DEEP, _FAR = 6, 100
#: The operands that queries, keys and values are: of two products, or of one fused operator.
_ROLES = ([0, 1, 1], [0, 1, 2])

_Operand = tuple[Node, int]


def _operands(tensor: Tensor) -> Iterator[_Operand]:
    for node in dict.fromkeys(tensor.readers):
        if node.standard_op not in traits.MEASURING:
            yield from ((node, slot) for slot, each in enumerate(node.inputs) if each is tensor)


def _passes(node: Node, slot: int) -> bool:
    """A bias may be added on either side of a Split."""
    is_bias = node.standard_op == "Add" and bool(as_stored(node.input(1 - slot)))
    return is_bias or (not slot and qualified_op(node) in _NEUTRAL)


def _uses(tensor: Tensor) -> list[_Operand]:
    """Return the operands that a value becomes, whatever its layout and type by then."""

    def onwards(value: Tensor) -> Iterator[Tensor]:
        passing = (node for node, slot in _operands(value) if _passes(node, slot))
        return (output for node in passing for output in node.outputs[:1])

    values = closure([tensor], onwards)
    return [each for value in values for each in _operands(value) if not _passes(*each)]


def sole_use(tensor: Tensor) -> Node | None:
    """Return the node that computes with a value, if there is only one."""
    uses = _uses(tensor)
    return uses[0][0] if len(uses) == 1 and uses[0][0].outputs else None


def _are_permuted(old: Sequence[Tensor], new: Sequence[Tensor]) -> bool:
    """Whether the same operators follow both, but after other ones of them."""

    @cache
    def fate(tensor: Tensor, depth: int) -> Hashable:
        return frozenset(step(*each, depth) for each in _uses(tensor)) if depth else None

    def step(node: Node, slot: int, depth: int) -> Hashable:
        op = qualified_op(node)
        after = tuple(fate(output, depth - 1) for output in node.outputs if output.name)
        return op, op in traits.COMMUTATIVE or slot, after

    for depth in range(1, _DEEP + 1):
        ours, theirs = ([fate(tensor, depth) for tensor in side] for side in (old, new))
        if ours != theirs:
            return Counter(ours) == Counter(theirs)
    return False


def _role(result: Tensor) -> _Operand | None:
    """Return the nearest operand of a product or an attention that a value leads to."""
    waiting, seen = deque([result]), set[Node]()
    while waiting and len(seen) < _FAR:
        for node, slot in _operands(waiting.popleft()):
            if qualified_op(node) in traits.PRODUCTS | traits.ATTENTION:
                return node, slot
            if node not in seen:
                seen.add(node)
                waiting += node.outputs
    return None


def _are_out_of_order(results: Sequence[Tensor]) -> bool:
    """Whether these were queries, keys and values, but in another order."""
    roles = [role for role in map(_role, results) if role]
    slots = [slot for _, slot in roles]
    if len(roles) < len(results) or sorted(slots) not in _ROLES:
        return False
    return slots not in _ROLES or roles[0][0] is not roles[1][0]


def _are_in_series(products: Sequence[Node]) -> bool:
    """Whether one needs the result of another, so that no single product can do both."""
    if len({node.input(0) for node in products}) == 1:
        return False

    def readers(node: Node) -> Iterator[Node]:
        return (reader for output in node.outputs for reader, _ in _operands(output))

    later = closure((each for node in products for each in readers(node)), readers)
    return any(node in later for node in products)


def is_misjoined(parts: Sequence[Tensor], whole: Tensor) -> bool:
    """Whether what takes a join apart again, a Split or an attention, shows it to be wrong."""
    products = [node for node in map(sole_use, parts) if node]
    taker = sole_use(whole)
    if len(products) < len(parts):
        return False
    # An integer product is followed by its scale.
    for ops in (traits.PRODUCTS, {"Mul"}):
        if taker and qualified_op(taker) in ops:
            taker = sole_use(taker.outputs[0])
    results = [node.outputs[0] for node in products]
    if taker and qualified_op(taker) in traits.ATTENTION:
        return _are_out_of_order(results) or _are_in_series(products)
    if taker and taker.standard_op == "Split" and not as_stored(taker.input(0)):
        return _are_permuted(results, taker.outputs) or _are_in_series(products)
    return False
