"""Sums of constants alone, such as a product of two weights that is then broadcast."""

from __future__ import annotations

import math

import numpy as np

from textir.proving.atoms import Atoms
from textir.proving.indices import Position, linear, variable
from textir.proving.parameters import Terms, primitive_of
from textir.proving.tables import Coefficient, ComputedTable, TableEntry

#: A sum with more results, or more products in all, stays an atom.
_MAX_RESULTS, _MAX_PRODUCTS = 1 << 18, 1 << 26


def summed_table(atoms: Atoms, summand: Coefficient, over: Position) -> Coefficient | None:
    """Return the sum over a variable as a table, with an axis for each other part of an index."""
    axes: dict[Terms, tuple[Position, int, int]] = {}

    def inner(index: Position) -> Position:
        held = tuple(term for term in index.terms if term[0].variables == over.variables)
        free, scale = primitive_of(tuple(term for term in index.terms if term not in held))
        if not free:
            return index
        low, high = linear(free).span
        if over.digit in linear(free).variables or not math.isfinite(high - low):
            raise LookupError
        own = variable(f"s{len(axes)}"), int(low), int(high - low) + 1
        return linear(held, index.offset) + axes.setdefault(free, own)[0] * scale

    try:
        entries = tuple(TableEntry(table, tuple(map(inner, at))) for table, at in summand.entries)
        dims, count = [dim for _, _, dim in axes.values()], over.span[1] + 1
        if not dims or math.prod(dims) > _MAX_RESULTS or math.prod(dims) * count > _MAX_PRODUCTS:
            return None
        grid = zip(axes.values(), np.indices(dims, sparse=True), strict=True)
        at = {name.digit: places + low for (name, low, _), places in grid}
        values = slack = np.zeros(dims, np.int64)
        for step in range(int(count)):
            atoms.tick()
            one, off, exists = summand._replace(entries=entries).at(at | {over.digit: step})
            if not np.all(exists):
                return None
            values, slack = values + one, slack + off
    except LookupError:
        return None
    key = "sum", entries, over, tuple(axes.values())
    table = ComputedTable(key, dims, lambda places: (values[tuple(places)], slack[tuple(places)]))
    indices = tuple(linear(terms, -low) for terms, (_, low, _) in axes.items())
    return Coefficient(1, 0, (TableEntry(atoms.table(table), indices),))
