"""Which nodes only compute sizes, and when two ways to a size are proved equal.

The writer hides such nodes, and the reader lets a map bring only such nodes back.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache

from textir.analysis.sizes.algebra import Size, Term, at_least, terms_of
from textir.analysis.sizes.facts import Facts
from textir.grammar.source.subscripts import BEFORE_FIRST, LAST
from textir.ir import dtypes
from textir.ir.attributes import AttributeRef, classify
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.schemas import signature
from textir.operators.traits import MEASURING
from textir.source.forms import is_incidental

#: The algebra does not wrap around, so a size must fit int64 for dims up to this one.
_LARGE_DIM = 2**16
#: One axis of a Slice: its number, and the start, the end and the step.
Bounds = tuple[Term, Term, Term, Term]


def computes_sizes(node: Node, facts: Facts) -> bool:
    """Whether the algebra knows all that a node gives, and it can fail on no input."""
    if not node.standard_op or node.overload or node.bodies() or not node.outputs:
        return False
    if not fits_schema(node, facts.opset):
        return False
    if node in facts.failures or node in facts.demands or node.callee in facts.calls.functions:
        return False
    results = [facts.entries(tensor) for tensor in node.outputs]
    if any(entries is None or not all(map(_fits, entries.flat)) for entries in results):
        return False
    if node.op in MEASURING:
        return len(node.inputs) == 1
    operands = [facts.entries(tensor) for tensor in node.inputs if tensor.name]
    if not operands or any(entries is None for entries in operands):
        return False
    divisors = operands[-1] if node.op in ("Div", "Mod") else None
    return divisors is None or all(at_least(getattr(d, "above", d), 1) for d in divisors.flat)


def fits_schema(node: Node, opset: int) -> bool:
    """Whether a node has the operands and the attributes that its operator takes."""
    known = signature(node.op, opset)
    if (
        known is None
        or known.deprecated
        or not all(map(is_incidental, (node.forms or {}).values()))
        or not node.attrs.keys() >= {*known.required}
    ):
        return False
    if len(node.inputs) not in known.inputs.counts or len(node.outputs) not in known.outputs.counts:
        return False
    if any(
        not t.name and known.inputs.at(i).option != "Optional" for i, t in enumerate(node.inputs)
    ):
        return False
    return all(
        not isinstance(value, AttributeRef)
        and classify(name, value)[0] == known.attributes.get(name)
        for name, value in node.attrs.items()
    )


def _fits(entry: object) -> bool:
    return not isinstance(entry, Size) or _magnitude(entry) < 2**63


@lru_cache(maxsize=4096)
def _magnitude(term: Term) -> int:
    total = 0
    for monomial, coefficient in terms_of(term):
        for atom in monomial:
            coefficient *= max(map(_magnitude, atom.operands), default=_LARGE_DIM)
        total += abs(coefficient)
    return total


def sizes_in(tensor: Tensor, facts: Facts) -> tuple[tuple[int, ...], tuple[Term, ...]] | None:
    """Return the shape and the entries of an int64 tensor that sizes decide."""
    known = facts.types.get(tensor)
    entries = facts.entries(tensor) if known and known.elem_type == dtypes.INT64 else None
    return None if entries is None else (entries.shape, tuple(entries.flat))


def slice_bounds(operands: Sequence[Tensor], facts: Facts) -> list[Bounds] | None:
    """Return what a Slice does to each axis, in its own order, if sizes decide all of that."""
    lists: list[Sequence[Term]] = []
    if not 3 <= len(operands) <= 5:
        return None
    for slot in range(1, 5):
        if slot < len(operands) and operands[slot].name:
            found = sizes_in(operands[slot], facts)
            if found is None or len(found[0]) != 1:
                return None
            lists.append(found[1])
        elif slot < 3:
            return None
        else:
            lists.append(range(len(lists[0])) if slot == 3 else [1] * len(lists[0]))
    starts, ends, axes, steps = lists
    if len(set(map(len, lists))) > 1 or not all(isinstance(axis, int) for axis in axes):
        return None
    if (shape := facts.shape(operands[0])) is not None:
        if not all(-len(shape) <= int(axis) < len(shape) for axis in axes):
            return None
        axes = [int(axis) % len(shape) for axis in axes]
    return list(zip(axes, starts, map(_open_if_far, ends, steps), steps, strict=True))


def _open_if_far(end: Term, step: Term) -> Term:
    """Exporters spell an open end in several ways, as PyTorch's flip does with -(2**63 - 1)."""
    if isinstance(end, int) and isinstance(step, int) and end * step > 0 and abs(end) > 2**62:
        return LAST if step > 0 else BEFORE_FIRST
    return end


def slice_key(operands: Sequence[Tensor], facts: Facts) -> Hashable:
    """Equal for operands with which a Slice does the same. None proves nothing."""
    bounds = slice_bounds(operands, facts)
    return tuple(sorted(bounds, key=lambda each: int(each[0]))) if bounds else None
