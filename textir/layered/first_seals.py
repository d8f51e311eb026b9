"""The seals of the first maps, which sum up a node with what inference then knew around it.

It knew less than it does now, so such a seal fits if it does once some sizes are forgotten.
"""

from __future__ import annotations

import zlib
from collections.abc import Container, Hashable, Iterator, Sequence
from itertools import chain, combinations, islice, product, zip_longest
from typing import Any

from textir.analysis.numbering import attributes_key
from textir.analysis.sizes.algebra import Size, is_variable
from textir.analysis.sizes.derivations import short_list
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.reading import is_name
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.ir.value_type import Dim, Shape, ValueType
from textir.operators.constants import stored_value

_SPELLING = "({!a}, Grounds(inferred={!a}, callee={!a}, shapes={!a}, settings={!a}))"
_MAX_TRIES, _LIKELY = 1024, 5


def first_seals(
    facts: Facts,
    node: Node,
    operands: Sequence[Tensor],
    types: tuple[ValueType, ValueType | None],
    changed: Container[Tensor],
) -> Iterator[int]:
    """Yield what the seal of a declared and an inferred type may be, the likeliest first.

    Nothing is forgotten of the operands that an edit has `changed`.
    """
    declared, inferred = types
    if node in facts.failures:
        yield zlib.crc32(f"({declared!a}, None)".encode())
        return
    shapes: list[Sequence[Shape | None]] = []
    contents: list[Sequence[Hashable]] = []
    for tensor in operands:
        recalled = _recalled(facts, facts.shape(tensor), tensor.shape)
        entries = facts.symbolic_value(tensor)
        listed = _recalled(facts, None if entries is None else tuple(entries.flat), None)
        if tensor in changed and (recalled[0] is None or None in recalled[0] + (listed[0] or ())):
            return
        end = 1 if tensor in changed or not tensor.writers or stored_value(tensor) else None
        shapes.append(recalled[:end])
        contents.append([*filter(None, [short_list(tensor, facts)]), *listed][:end])
    attributes, count = None if node.bodies() else attributes_key(node), len(operands)
    choices = [_results(facts, operands, declared, inferred), *shapes, *contents]
    for result, *read in islice(_likely_first(choices), _MAX_TRIES):
        settings = attributes, tuple(read[count:])
        text = _SPELLING.format(declared, result, node.callee, tuple(read[:count]), settings)
        yield zlib.crc32(text.encode())


def _likely_first(choices: Sequence[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Yield picks of one option from each choice, by how many of them are not the first."""
    varied = [i for i, options in enumerate(choices) if len(options) > 1]
    for end in (_LIKELY, None):
        for places in chain.from_iterable(combinations(varied, n) for n in range(len(varied) + 1)):
            yield from product(*(c[1:end] if i in places else c[:1] for i, c in enumerate(choices)))


def _results(
    facts: Facts, operands: Sequence[Tensor], declared: ValueType, inferred: ValueType | None
) -> list[ValueType | None]:
    """A size that was not known went by the name that the result or an operand declared."""
    if inferred is None:
        return [None]
    pairs = (zip(facts.shape(t) or (), t.shape or (), strict=False) for t in operands)
    names = {size: name for size, name in chain.from_iterable(pairs) if is_name(name)}
    passed_on = tuple(names.get(size, size) for size in inferred.shape or ())
    both = (_recalled(facts, inferred.shape, stated) for stated in (declared.shape, passed_on))
    shapes = dict.fromkeys(chain.from_iterable(zip_longest(*both)))
    return [*(inferred.changed(inferred.elem_type, s, inferred.kind) for s in shapes), None]


def _recalled(facts: Facts, known: Shape | None, declared: Shape | None) -> list[Shape | None]:
    """Return what may have been known of a shape. Where its declaration says less, so may that."""
    if known is None:
        return [None]
    plain = tuple(_plain(facts, dim) for dim in known)
    stated = declared if declared and len(declared) == len(known) else plain
    pairs = list(zip(plain, stated, strict=True))
    agreed = tuple(dim if dim == name else None for dim, name in pairs)
    named = tuple(name if is_name(name) or dim == name else None for dim, name in pairs)
    mixed = product(*map(dict.fromkeys, zip(plain, named, [None] * len(plain), strict=True)))
    return list(dict.fromkeys([plain, agreed, named, None, *islice(mixed, _MAX_TRIES // 8)]))


def _plain(facts: Facts, dim: Dim) -> Dim:
    """No expression was known, unless an input had it for a name."""
    if not isinstance(dim, Size):
        return dim
    spelled = facts.signature.spelled(dim)
    return spelled if is_variable(dim) or spelled in facts.signature.sizes else None
