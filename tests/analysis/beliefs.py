"""Holds what textir believes of sizes against the values of one run."""

import numpy as np

from textir.analysis.sizes.algebra import Size, is_variable, substitute
from textir.analysis.sizes.entries import Ratio


class Refutation:
    """Variables get their values from the first dim that is nothing but that variable."""

    def __init__(self, facts):
        self.facts, self.sizes, self.faults, self.checked = facts, {}, [], 0
        self._rest = {}

    def _compare(self, what, believed, actual):
        self.checked += isinstance(believed, Size)
        value = substitute(believed, self.sizes)
        if is_variable(value):
            self.sizes[str(value)] = value = actual
        if (value if isinstance(value, int) else self._rest.setdefault(value, actual)) != actual:
            self.faults.append(f"{what} is {actual}, not {believed!r}, which is {value!r}")

    def shape(self, tensor, shape):
        believed = self.facts.shape(tensor)
        if believed is not None and len(believed) != len(shape):
            self.faults.append(f"{tensor.name} is {shape}, not {believed}")
        elif believed is not None:
            for axis, (dim, size) in enumerate(zip(believed, shape, strict=True)):
                self._compare(f"dim {axis} of {tensor.name}", dim, int(size))

    def value(self, tensor, array):
        self.shape(tensor, array.shape)
        entries = self.facts.entries(tensor)
        if entries is None or entries.shape != array.shape:
            return
        for entry, actual in zip(entries.flat, array.flat, strict=True):
            if not isinstance(entry, Ratio):
                self._compare(f"an entry of {tensor.name}", entry, int(actual))
                continue
            above, below = (substitute(part, self.sizes) for part in (entry.above, entry.below))
            if isinstance(above, int) and isinstance(below, int):
                if not below or np.array(above / below, array.dtype) != actual:
                    self.faults.append(f"{tensor.name} holds {actual}, not {above} / {below}")

    def broken_demands(self, nodes, enforced):
        demands = (d for node in nodes for d in self.facts.demands.get(node, ()))
        return [d for d in demands if d.is_enforced == enforced and d.holds(self.sizes) is False]

    def verdict(self, graph):
        """Nothing is promised for sizes that break an assumption."""
        if self.broken_demands(self.facts.demands, enforced=False):
            return []
        return self.faults + [f"it ran, yet {d}" for d in self.broken_demands(graph.nodes, True)]
