"""The lines of a piece in both models, with short names and with constants in place."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from textir.analysis.describe import describe_tensor
from textir.analysis.numbering import operator_key
from textir.equivalence.tables import row_changes
from textir.errors import clip, plural
from textir.grammar.writing.speller import Speller
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.operators.constants import stored_value
from textir.operators.learned import is_ensemble, learned_names, tree_count
from textir.operators.schemas import attribute_default
from textir.operators.traits import RELAYING

_LITERAL = 6
_NAME = 40


def _weights(nodes: list[Node]) -> dict[Hashable, tuple[Tensor, TensorData]]:
    read = (tensor for node in _flattened(nodes) for tensor in node.inputs)
    stored = ((tensor, stored_value(tensor)) for tensor in read)
    return {
        d.content_key(): (t, d) for t, d in stored if d and d.count > _LITERAL and not d.fault()
    }


def _flattened(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        for body in node.bodies():
            yield from _flattened([inner for inner in body.nodes if inner.op != "Constant"])
        yield node


def changed_weights(old: list[Node], new: list[Node]) -> Iterator[tuple[Tensor, str]]:
    """Yield each old weight whose place another of its type and shape has taken, and how."""
    ours, theirs = _weights(old), _weights(new)
    fresh = [data for key, (_, data) in theirs.items() if key not in ours]
    for tensor, data in (pair for key, pair in ours.items() if key not in theirs):
        alike = [d for d in fresh if (d.elem_type, d.dims) == (data.elem_type, data.dims)]
        if len(alike) != 1 or data.elem_type == dtypes.STRING:
            continue
        if data.count < 1 << 24 and len(data.dims) == 2 and data.dims[0] == data.dims[1]:
            if np.array_equal(data.array().T, alike[0].array()):
                continue
        changes = row_changes(data.array(), alike[0].array())
        rows = np.flatnonzero(changes)
        noun = "row" if len(data.dims) > 1 else "value"
        which = f" ({', '.join(map(str, rows))})" if len(rows) <= 4 else ""
        count = f"{len(rows):,} of {plural(len(changes), noun)}{which}"
        yield tensor, f"{count} changed, by up to {changes.max():.3g}"


def _step(node: Node) -> Hashable:
    """Equal for nodes that do the same to one computed operand."""
    stored = [(data := stored_value(tensor)) and data.content_key() for tensor in node.inputs]
    return (operator_key(node), *stored) if stored.count(None) == 1 else node


def without_common_ends(old: list[Node], new: list[Node]) -> tuple[list[Node], list[Node]]:
    """Leave out what both do first and last, though in other layouts, if anything else remains."""
    ours, theirs = ([n for n in nodes if n.standard_op not in RELAYING] for nodes in (old, new))
    count = len(ours)
    for end in (0, -1):
        while ours and theirs and _step(ours[end]) == _step(theirs[end]):
            del ours[end], theirs[end]
    return (ours, theirs) if (ours or theirs) and len(ours) < count else (old, new)


class Excerpt:
    """Spells one piece. `partners` give new values their old counterparts' names."""

    def __init__(self, partners: Mapping[Tensor, Tensor], models: tuple[Graph, Graph]) -> None:
        self._partners, self._models = partners, models
        self._fed = {tensor for model in models for tensor in true_inputs(model)}
        self._names: dict[str, str] = {}
        self._stored: dict[Hashable, str] = {}
        self._speller = Speller(Habits(), _LITERAL)

    def _name(self, tensor: Tensor) -> str:
        """Return the shortest ending of a name that no other value in the piece has."""
        name = self._partners.get(tensor, tensor).name
        if data := stored_value(tensor):
            name = self._stored.setdefault(data.content_key(), tensor.name)
        if name not in self._names:
            joint = "/" if "/" in name else "."
            parts = re.sub(r"_output_0$", "", name).strip("/").split(joint)
            endings = [clip(joint.join(parts[-n:]), _NAME) for n in range(2, len(parts) + 2)]
            used = set(self._names.values())
            self._names[name] = next((e for e in endings if e not in used), clip(name, 2 * _NAME))
        return self._names[name]

    def _operand(self, tensor: Tensor) -> str:
        data = stored_value(tensor)
        if data is None or data.fault() or tensor in self._fed:
            return self._name(tensor) if tensor.name else '""'
        if data.count > _LITERAL:
            return f"{describe_tensor(data)} {self._name(tensor)}"
        values = ", ".join(clip(str(value), 24) for value in data.array().flat)
        return f"[{values}]" if data.dims else values

    def _line(self, node: Node, model: Graph) -> str:
        arrays = learned_names(node) if is_ensemble(node) else []
        attributes = ", ".join(
            clip(self._speller.attribute(name, value, None), 60)
            for name, value in sorted(node.attrs.items())
            if not isinstance(value, Graph) and name not in arrays
            if value != attribute_default(node, name, model)
        )
        if arrays:
            attributes = ", ".join(filter(None, (plural(tree_count(node), "tree"), attributes)))
        results = ", ".join(self._name(tensor) for tensor in node.outputs if tensor.name)
        operands = ", ".join(map(self._operand, node.inputs))
        return f"{results} = {clip(node.op, _NAME)}{attributes and f' <{attributes}>'} ({operands})"

    def lines(self, old: list[Node], new: list[Node]) -> list[str]:
        """Return the lines that only one model has, or if there are none, those of both."""
        ours, theirs = (
            [self._line(node, model) for node in _flattened(nodes)]
            for nodes, model in zip((old, new), self._models, strict=True)
        )
        common = set(ours) & set(theirs)
        removed = [f"- {line}" for line in ours if line not in common]
        added = [f"+ {line}" for line in theirs if line not in common]
        if not (removed or added):
            return [f"  {line}" for line in ours]
        return (
            removed + added + [f"  and {plural(len(common), 'line')} that both have"] * bool(common)
        )
