"""The sizes that a call gives, found by following it into its function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.calls import has_references
from textir.analysis.numbering import attributes_key
from textir.analysis.sizes.algebra import (
    Size,
    Term,
    as_size,
    is_unnamed,
    opaque,
    size_of_atom,
    substitute,
)
from textir.analysis.sizes.bodies import bound
from textir.analysis.sizes.demands import Demand
from textir.analysis.sizes.given import KnownOperands, preferred
from textir.analysis.sizes.inference import Inferred, is_small
from textir.analysis.sizes.polynomials import Atom
from textir.analysis.sizes.unreliable import may_deviate_within
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.transaction import only_reading
from textir.ir.value_type import Shape, ValueType

#: So many of a function's demands become its call's. Calls of calls could make them endless.
_MAX_DEMANDS = 32


class _Result(NamedTuple):
    """What is known of one output of a function."""

    shape: Shape | None
    entries: Array | None
    believes_onnx: bool


class CallSizes:
    """Calls that differ only in their opaque atoms are followed once."""

    def __init__(self) -> None:
        self._followed: dict[Hashable, tuple[list[_Result], list[Demand]]] = {}

    def follow(self, given: KnownOperands, by_onnx: Inferred) -> Inferred:
        """Return the types of a call's outputs. Its entries and demands go to `given`."""
        if not any(by_onnx):
            return by_onnx
        call, facts = given.node, given.facts
        stand_ins: dict[Atom, Term] = {}

        def inward(atom: Atom) -> Term:
            stand_in = opaque("operand", len(stand_ins), signed=atom.least < 0)
            return stand_ins.setdefault(atom, stand_in)

        types = [
            t.with_shape(_renamed(dim, inward) for dim in t.shape) if t and t.shape else t
            for t in map(facts.types.get, call.inputs)
        ]
        values = [d if d and is_small(d) else None for d in map(facts.values.get, call.inputs)]
        entries = [
            None if data else _all_renamed(facts.symbolic_value(tensor), inward)
            for tensor, data in zip(call.inputs, values, strict=True)
        ]
        contents = [
            data.content_key() if data else None if e is None else tuple(map(_signed, e.flat))
            for data, e in zip(values, entries, strict=True)
        ]
        key = call.callee, attributes_key(call), tuple(types), tuple(contents), facts.trusting
        if key not in self._followed:
            with only_reading():
                self._followed[key] = self._gather(given, types, values, entries)
        results, demands = self._followed[key]
        passed: dict[Any, Term] = {
            stand_in: size_of_atom(atom) for atom, stand_in in stand_ins.items()
        }

        def outward(atom: Atom) -> Term:
            return passed.get(atom) or facts.unknown((call, atom), atom.least < 0)

        for demand in demands:
            demand = demand.at({a: outward(a) for a in sorted(demand.variables) if is_unnamed(a)})
            if not demand.holds():
                given.demands[demand] = None
        given.passed_entries = [_all_renamed(result.entries, outward) for result in results]
        kept = list(by_onnx)
        for index, (known, (shape, _, believes)) in enumerate(zip(by_onnx, results, strict=False)):
            if known:
                dims = shape and [_renamed(dim, outward) for dim in shape]
                kept[index] = preferred(known, dims, believes)
        return kept

    def _gather(
        self,
        given: KnownOperands,
        types: Sequence[ValueType | None],
        values: Sequence[TensorData | None],
        entries: Sequence[Array | None],
    ) -> tuple[list[_Result], list[Demand]]:
        call, facts = given.node, given.facts
        function = facts.calls.functions[call.callee]
        if any(map(has_references, function.nodes)):
            function = bound(function, call)
        inner = type(facts)(function, function, fitting=facts.fitting, calls=facts.calls)
        inner.reads_declared = facts.reads_declared
        inner.call_sizes = self
        inner.gather_call(function, types, values, entries)
        # ONNX believes what the function and its subgraphs declare.
        within = facts.calls.reach([call])[0][1:]
        declares = any(
            t.shape is not None for node in within for t in (*node.inputs, *node.outputs)
        )
        may_differ = may_deviate_within(facts, call)
        results = [
            _Result(
                inner.types[tensor].shape if tensor in inner.types else None,
                inner.symbolic_value(tensor),
                (facts.trusting or not declares)
                and not (
                    may_differ and (tensor in inner.unreliable.values or tensor not in inner.types)
                ),
            )
            for tensor in function.outputs
        ]
        demands = {
            demand: None for node in function.nodes for demand in inner.demands.get(node, ())
        }
        return results, list(demands)[:_MAX_DEMANDS]


def _signed(entry: Term) -> Hashable:
    return (entry, entry.least) if isinstance(entry, Size) else entry


def _renamed(term: Any, atom_for: Callable[[Atom], Term]) -> Any:
    if not (isinstance(term, Size) and is_unnamed(term)):
        return term
    renamed = substitute(term, {a: atom_for(a) for a in sorted(term.variables) if is_unnamed(a)})
    return as_size(renamed) if term.least >= 0 else renamed


def _all_renamed(entries: Array | None, atom_for: Callable[[Atom], Term]) -> Array | None:
    if entries is None:
        return None
    return np.array([_renamed(e, atom_for) for e in entries.flat], object).reshape(entries.shape)
