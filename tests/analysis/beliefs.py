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

    def demands(self, nodes):
        return [demand for node in nodes for demand in self.facts.demands.get(node, ())]

    def doubtful_joins(self):
        """onnxruntime runs a Concat whose empty operand does not fit. The standard forbids that."""
        joins = self.demands(node for node in self.facts.demands if node.op == "Concat")
        return [demand for demand in joins if not demand.holds(self.sizes)]

    def verdict(self, graph):
        """Nothing is promised for sizes that break an assumption."""
        assumed = [d for d in self.demands(self.facts.demands) if not d.is_enforced]
        if any(demand.holds(self.sizes) is False for demand in assumed):
            return []
        for join in self.doubtful_joins():
            if self.facts.fitting or int in (type(join.left), type(join.right)):
                return []
        asked = self.demands(node for node in graph.nodes if node.op != "Concat")
        return self.faults + [f"it ran, yet {d}" for d in asked if d.holds(self.sizes) is False]
