"""The seals of the first maps, which sum up a node with what inference then knew around it.

It knew less than it does now, so such a seal fits if it does once some sizes are forgotten.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterator, Sequence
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


def fits_first_seal(
    seal: int,
    facts: Facts,
    node: Node,
    operands: Sequence[Tensor],
    declared: ValueType,
    inferred: ValueType | None,
) -> bool:
    if seal == zlib.crc32(f"({declared!a}, None)".encode()):
        return node in facts.failures
    results: list[ValueType | None] = [None]
    if inferred:
        pairs = (zip(facts.shape(t) or (), t.shape or (), strict=False) for t in operands)
        aliases = {size: name for size, name in chain.from_iterable(pairs) if is_name(name)}
        passed_on = tuple(aliases.get(size, size) for size in inferred.shape or ())
        both = (_recalled(facts, inferred.shape, s) for s in (declared.shape, passed_on))
        shapes = dict.fromkeys(chain.from_iterable(zip_longest(*both)))
        results = [inferred.changed(inferred.elem_type, s, inferred.kind) for s in shapes]
        results.insert(1 if not node.standard_op else len(results), None)
    attributes, count = None if node.bodies() else attributes_key(node), len(operands)
    ways = [*(_shapes(facts, t) for t in operands), *(_contents(facts, t) for t in operands)]
    for result, *way in islice(_likely_first([results, *ways]), _MAX_TRIES):
        settings = attributes, tuple(way[count:])
        text = _SPELLING.format(declared, result, node.callee, tuple(way[:count]), settings)
        if zlib.crc32(text.encode()) == seal:
            return True
    return False


def _likely_first(choices: Sequence[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Yield picks of one option from each choice, by how many of them are not the first."""
    varied = [i for i, options in enumerate(choices) if len(options) > 1]
    for end in (_LIKELY, None):
        for places in chain.from_iterable(combinations(varied, n) for n in range(len(varied) + 1)):
            yield from product(*(c[1:end] if i in places else c[:1] for i, c in enumerate(choices)))


def _shapes(facts: Facts, tensor: Tensor) -> Sequence[Shape | None]:
    is_given = not tensor.writers or stored_value(tensor)
    return _recalled(facts, facts.shape(tensor), tensor.shape)[: 1 if is_given else None]


def _contents(facts: Facts, tensor: Tensor) -> Sequence[Hashable]:
    listed, entries = short_list(tensor, facts), facts.symbolic_value(tensor)
    recalled = _recalled(facts, None if entries is None else tuple(entries.flat), None)
    return [*([listed] if listed else ()), *recalled][: 1 if stored_value(tensor) else None]


def _recalled(facts: Facts, known: Shape | None, declared: Shape | None) -> list[Shape | None]:
    """Return what may have been known of a shape. Where its declaration says less, so may that."""
    if known is None:
        return [None]
    plain = tuple(_plain(facts, dim) for dim in known)
    stated = declared if declared and len(declared) == len(known) else plain
    named = tuple(
        s if is_name(s) else p if s == p else None for p, s in zip(plain, stated, strict=True)
    )
    agreed = tuple(p if p == s else None for p, s in zip(plain, named, strict=True))
    mixed = product(*map(dict.fromkeys, zip(plain, named, [None] * len(plain), strict=True)))
    return list(dict.fromkeys([plain, agreed, named, None, *islice(mixed, _MAX_TRIES // 8)]))


def _plain(facts: Facts, dim: Dim) -> Dim:
    """No sizes were computed with."""
    if not isinstance(dim, Size):
        return dim
    spelled = facts.signature.spelled(dim)
    return spelled if is_variable(dim) or spelled in facts.signature.sizes else None
