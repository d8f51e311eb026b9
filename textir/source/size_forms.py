"""Spelling a size: in the inputs' dims if that is short, and else as a value's own dim."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache

from textir.analysis.sizes.algebra import (
    Size,
    Term,
    bounds,
    is_variable,
    named,
    substitute,
    terms_of,
)
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.polynomials import Atom
from textir.ir.node import Node
from textir.ir.order import ordered
from textir.ir.tensor import Tensor
from textir.operators.traits import MEASURING
from textir.source.parts import ATOM, PRODUCT, SIGNED, SUM, Phrase, Use

#: A size of more names and operations reads better as the dim of a value nearby.
_SHORT, _LONGEST = 3, 12
#: From these opsets on, Mod exists, and Min and Max take integers.
_WITH_MOD, _WITH_MIN = 10, 12
#: Finds a value with a dim, and the axis.
Finder = Callable[[Term], tuple[Tensor, int] | None]
Leaf = Callable[[Atom], Phrase | None]


class SizeSpeller:
    """`dims` has the spelling of each of the inputs' dims. `computing` are the nodes of sizes."""

    def __init__(
        self,
        facts: Facts,
        dims: Mapping[str, str],
        computing: Collection[Node],
        stored: Collection[Tensor],
    ) -> None:
        self._facts, self._dims, self._computing, self._stored = facts, dims, computing, stored
        # The same nodes again, but with each measured dim as a variable of its own.
        self._local = facts.trial(Node(""))
        self._visited: set[Node] = set()
        self._measured: dict[str, tuple[Tensor, int]] = {}
        self._short = cache(self._in_dims)

    def phrase(
        self, tensor: Tensor, index: int, term: Term, nearby: Finder = lambda term: None
    ) -> Phrase | None:
        """Spell one entry of a size tensor, or return None if it cannot be."""

        def dim(size: Term) -> Phrase | None:
            found = None if (short := self._short(size)) else nearby(size)
            return short or (found and _measure(*found))

        def leaf(atom: Atom) -> Phrase | None:
            return dim(self._actual(atom)) or _measure(*self._measured[atom])

        return (
            dim(term) or self._as_measured(tensor, index, term, leaf) or self._in_dims(term, True)
        )

    def measured(self, tensor: Tensor, index: int, term: Term) -> Phrase | None:
        """Spell an entry as the model computes it, which may suit layers of several widths."""

        def leaf(atom: Atom) -> Phrase | None:
            size, (value, axis) = self._actual(atom), self._measured[atom]
            if isinstance(size, Size) and is_variable(size) and (short := self._short(size)):
                return short
            return None if value in self._stored else _measure(value, axis)

        return self._as_measured(tensor, index, term, leaf)

    def _in_dims(self, term: Term, may_be_long: bool = False) -> Phrase | None:
        if isinstance(term, Size) and term.weight > (_LONGEST if may_be_long else _SHORT):
            return None
        return self._spelled(term, lambda a: Phrase([self._dims[a]]) if a in self._dims else None)

    def _actual(self, atom: str) -> Term:
        value, axis = self._measured[atom]
        size = (self._facts.shape(value) or ())[axis]
        assert isinstance(size, int | Size)
        return size

    def _as_measured(self, tensor: Tensor, index: int, term: Term, leaf: Leaf) -> Phrase | None:
        self._follow(tensor)
        entries = self._local.symbolic_value(tensor)
        local = None if entries is None else entries.flat[index]
        if not isinstance(local, Size) or local.weight > _LONGEST:
            return None
        if not self._measured.keys() >= local.variables:
            return None
        is_same = substitute(local, {atom: self._actual(atom) for atom in local.variables}) == term
        return self._spelled(local, leaf) if is_same else None

    def _follow(self, tensor: Tensor) -> None:
        def sources(values: Iterable[Tensor]) -> list[Node]:
            makers = (value.producer for value in values)
            return [n for n in makers if n and n in self._computing and n not in self._visited]

        cone = sources([tensor])
        for node in cone:
            self._visited.add(node)
            cone += sources(node.inputs)
        needs = {node: [t.producer for t in node.inputs if t.producer] for node in cone}
        for node in ordered([*needs][::-1], needs.__getitem__, "nodes", lambda node: node.label):
            for operand in (t for t in node.inputs if t.name and t not in self._local.types):
                self._take_in(operand, node.op in MEASURING)
            self._local.visit(node)
            for result in node.outputs[:1]:
                if data := self._local.static_value(result):
                    self._local.learn(result, data)

    def _take_in(self, tensor: Tensor, is_measured: bool) -> None:
        facts, known = self._facts, self._facts.types.get(tensor)
        if tensor in facts.values and (not is_measured or facts.entries(tensor) is not None):
            self._local.learn(tensor, facts.values[tensor])
        elif known and known.shape is not None:
            sizes = [named(f"m{len(self._measured) + axis}") for axis in range(len(known.shape))]
            self._measured |= {str(size): (tensor, axis) for axis, size in enumerate(sizes)}
            self._local.types[tensor] = known.with_shape(sizes)

    def _spelled(self, term: Term, leaf: Leaf) -> Phrase | None:
        if isinstance(term, int):
            return Phrase([str(term)], SIGNED if term < 0 else ATOM)
        parts: list[str | Use] = []
        monomials = sorted(terms_of(term), key=lambda each: each[1] < 0)
        for monomial, coefficient in monomials:
            factors = [self._atom(atom, leaf) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, Phrase([str(abs(coefficient))]))
            is_alone = len(factors) == 1 and (coefficient > 0 or bool(parts))
            if is_alone and len(monomials) == 1:
                return factors[0]
            parts.append(
                (" - " if coefficient < 0 else " + ") if parts else "-" * (coefficient < 0)
            )
            for place, factor in enumerate(factors):
                if factor is None:
                    return None
                parts += [" * " * bool(place), *factor.within(PRODUCT if is_alone else SIGNED)]
        return Phrase(parts, SUM if len(monomials) > 1 else PRODUCT)

    def _atom(self, atom: Atom, leaf: Leaf) -> Phrase | None:
        if not atom.op:
            return leaf(atom)
        operands = [self._spelled(operand, leaf) for operand in atom.operands]
        given, opset = [each for each in operands if each], self._facts.opset
        if len(given) < len(operands):
            return None
        if atom.op == "//":
            above, below = atom.operands
            is_natural = all(coefficient > 0 for _, coefficient in terms_of(above))
            if bounds(below)[0] < 1 or not (is_natural or opset >= _WITH_MOD):
                return None
            return Phrase([*given[0].within(SIGNED), " // ", *given[1].within(SIGNED)], PRODUCT)
        if atom.op not in ("min", "max") or opset < _WITH_MIN:
            return None
        listed = [part for each in given for part in (", ", *each.parts)]
        return Phrase([f"{atom.op}(", *listed[1:], ")"])


def _measure(tensor: Tensor, axis: int) -> Phrase:
    return Phrase([Use(tensor, ATOM, is_measured=True), f".shape[{axis}]"])
