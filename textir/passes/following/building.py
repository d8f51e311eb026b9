"""The nodes and constants that repairs add, and the run-time size of an axis."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from textir.analysis.sizes.algebra import Size, Term, size_of_atom, terms_of
from textir.errors import quoted
from textir.ir.data import TensorData
from textir.ir.dtypes import INT64, Array
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.rewiring import drop_unread_weights, new_constant, pinned_values
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.walk import all_graphs
from textir.operators.constants import replaceable_weights, stored_value
from textir.passes.following.choices import Choices, Stuck
from textir.passes.following.tracking import Tracker
from textir.passes.weight import store
from textir.rewriting.unread import discard_unread, unlist

#: An entry of a list of sizes: a term, or an int64[1] that is computed.
Entry = Term | Tensor
#: The first opsets in which these take the operands that repairs give them.
_SINCE = {"Expand": 8, "Slice": 10, "Range": 11, "Where": 9, "Less": 9, "Add": 7, "Mul": 7}


@dataclass
class BodyFrame:
    """A graph that is being walked, with what its next node can read."""

    scope: Graph
    namer: Namer
    made: ChainMap[Hashable, Tensor] = field(default_factory=ChainMap)
    #: For each size, an axis that has it.
    witnesses: ChainMap[Term, tuple[Tensor, int]] = field(default_factory=ChainMap)
    #: Within a function: gets a size from the caller, through a new input.
    ask_caller: Callable[[Size], Tensor] | None = None
    nodes: list[Node] = field(default_factory=list)

    def inner(self, body: Graph) -> BodyFrame:
        chains = self.made.new_child(), self.witnesses.new_child()
        return BodyFrame(body, self.namer, *chains, self.ask_caller)


class RepairBuilder:
    """What it adds stands before the `node` that is being repaired, and is tracked at once."""

    node: Node

    def __init__(self, model: Graph, tracker: Tracker, choices: Choices) -> None:
        self.model, self.tracker, self.choices = model, tracker, choices
        self.frame = BodyFrame(model, Namer.of_values(model))
        #: Each node that was changed, with what it held.
        self.repairs: dict[Node, str] = {}
        #: What a run cannot confirm.
        self.warnings: list[str] = []
        #: Constants that others rely on, so that they are not changed in place.
        self.shared = pinned_values(model)
        self._defaults = replaceable_weights(model)
        #: What may be left unread, each with the model's own value that it is a part of.
        self._replaced: dict[Tensor, Tensor] = {}

    @contextmanager
    def within(self, frame: BodyFrame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        try:
            yield
        finally:
            self.frame = outer

    def add(self, node: Node) -> None:
        self.frame.nodes.append(node)
        self.tracker.observe(node)

    def note_witnesses(self, tensor: Tensor) -> None:
        for axis, dim in enumerate(self.tracker.dims(tensor)):
            if isinstance(dim, Size):
                self.frame.witnesses.setdefault(dim, (tensor, axis))

    def require(self, op: str) -> None:
        if self.model.opset < _SINCE.get(op, 5):
            raise Stuck(self.node, "can follow only from opset 11 on; `opset 11` converts", True)

    def emit(self, op: str, *operands: Any, name: str = "", **attrs: Any) -> Tensor:
        """Return the output of a node, whose operands are values, arrays or int64 literals."""
        self.require(op)
        inputs = [o if isinstance(o, Tensor) else self.constant(o) for o in operands]
        key = op, *map(id, inputs), *attrs.items()
        if key not in self.frame.made:
            stem = name or f"{self.node.outputs[0].name or self.node.label}_{op.lower()}"
            self.frame.made[key] = output = Variable(self.frame.namer.fresh(stem))
            self.add(Node(op, "", attrs, inputs, [output]))
        return self.frame.made[key]

    def constant(self, values: Any, like: Tensor | None = None) -> Tensor:
        array = np.asarray(values, getattr(values, "dtype", np.int64))
        data = TensorData.from_array(array)
        key = data.content_key(), id(like)
        if key not in self.frame.made:
            is_short = array.size <= 6 and array.dtype.kind == "i"
            spelled = "_".join(map(str, array.flat)).replace("-", "m") if is_short else "values"
            name = self.frame.namer.fresh(self.source(like).name if like else f"const_{spelled}")
            tensor, nodes = new_constant(self.frame.scope, self.model, name, data)
            self.frame.nodes += nodes
            self.frame.made[key] = tensor
            self.shared.add(tensor)
            self._replaced[tensor] = self.source(like or tensor)
            for facts in self.tracker.both:
                facts.learn(tensor, data)
        return self.frame.made[key]

    def source(self, tensor: Tensor) -> Tensor:
        return self._replaced.get(tensor, tensor)

    def stored(self, tensor: Tensor | None) -> TensorData | None:
        return None if tensor is None or tensor in self._defaults else stored_value(tensor)

    def size(self, size: Entry) -> Tensor:
        """Return an int64[1] that holds a size when the model runs."""
        if not isinstance(size, Size):
            return size if isinstance(size, Tensor) else self.constant([size])
        if size in self.frame.witnesses:
            tensor, axis = self.frame.witnesses[size]
            shape = self.emit("Shape", tensor, name=f"{tensor.name}_shape")
            name = f"{size}_dim" if size.isidentifier() else f"{tensor.name}_dim_{axis}"
            return self.emit("Gather", shape, [axis], name=name)
        (atoms, coefficient), *others = terms_of(size)
        first = size_of_atom(atoms[0])
        if others:
            leading = math.prod(map(size_of_atom, atoms), start=coefficient)
            return self.emit("Add", self.size(leading), self.size(size - leading))
        if first != size:
            return self.emit("Mul", self.size(first), self.size(size // first))
        if atoms[0].op == "//":
            return self.emit("Div", *map(self.size, atoms[0].operands))
        if self.frame.ask_caller:
            return self.frame.ask_caller(size)
        raise Stuck(self.node, "needs a size that no value before it has")

    def count(self, size: Term, elem_type: int = INT64) -> Tensor:
        """Return a size as a scalar."""
        return self.cast(self.emit("Reshape", self.size(size), []), elem_type)

    def cast(self, tensor: Tensor, elem_type: int) -> Tensor:
        is_alike = self.tracker.before.types[tensor].elem_type == elem_type
        return tensor if is_alike else self.emit("Cast", tensor, to=elem_type)

    def positions(self, size: Term, axis: int, rank: int) -> Tensor:
        """Return 0, 1, 2 and so on, along one axis of a tensor of this rank."""
        ramp = self.emit("Range", 0, self.count(size), 1)
        shape = [-1 if index == axis else 1 for index in range(rank)]
        return ramp if rank == 1 else self.emit("Reshape", ramp, shape)

    def first_row(self, tensor: Tensor, *axes: int) -> Tensor:
        for axis in [axis for axis in axes if self.tracker.dims(tensor)[axis] != 1]:
            if (values := self.array(tensor)) is None:
                tensor = self.emit("Gather", tensor, [0], axis=axis)
            else:
                tensor = self.constant(values.take([0], axis), tensor)
        return tensor

    def joined(self, entries: Sequence[Entry], like: Tensor | None = None) -> Tensor:
        """Return the entries as one int64 list."""
        if all(isinstance(entry, int) for entry in entries):
            return self.constant(entries, like)
        pieces: list[Any] = []
        for is_number, run in groupby(entries, lambda entry: isinstance(entry, int)):
            piece = list(run)
            pieces += [piece] if is_number else map(self.size, piece)
        if len(pieces) == 1:
            return self.size(entries[0])
        return self.emit("Concat", *pieces, name=like.name if like else "", axis=0)

    def entry(self, sizes: Tensor, index: int) -> Entry:
        """Return one entry of a list, from where it is made if that is plain."""
        if data := self.stored(sizes):
            return int(data.array().reshape(-1)[index])
        if sizes.producer and sizes.producer.standard_op == "Concat":
            for piece in sizes.producer.inputs:
                if index < (count := len(self.tracker.entries(piece))):
                    return self.entry(piece, index)
                index -= count
        listed = self.cast(sizes, INT64)
        return listed if self.tracker.dims(sizes) == [1] else self.emit("Gather", listed, [index])

    def set_entries(self, node: Node, slot: int, changes: Mapping[int, Entry], what: str) -> None:
        """Change some entries of a node's list of sizes. `what` is the word for that list."""
        sizes = node.input(slot)
        if not changes or sizes is None or sizes not in self.tracker.before.values:
            return
        held = self.tracker.before.values[sizes].array()
        entries = [changes[i] if i in changes else self.entry(sizes, i) for i in range(held.size)]
        is_plain = self.stored(sizes) and all(isinstance(entry, int) for entry in entries)
        is_own = list(sizes.readers.values()) == [1] and sizes not in self.shared
        if is_plain and is_own and sizes not in self._replaced and held.dtype == np.int64:
            data = TensorData.from_array(np.array(entries, np.int64).reshape(held.shape))
            store(sizes, data)
            for facts in self.tracker.both:
                facts.drop(sizes)
                facts.learn(sizes, data)
            self.repairs.setdefault(node, f"the fixed {what} {held.tolist()}")
        else:
            new = self.joined(entries, sizes)
            new = new if held.ndim else self.emit("Reshape", new, [])
            self.replace(node, slot, new, f"{what} {held.tolist()}")

    def replace(self, node: Node, slot: int, new: Tensor, what: str = "") -> None:
        old = node.inputs[slot]
        if new is not old:
            shape = self.tracker.old_dims(old)
            held = what or f"operand {quoted(old.name)}, of shape {shape}"
            self.repairs.setdefault(node, f"the fixed {held}")
            self._replaced.setdefault(old, old)
            node.inputs[slot] = new

    def array(self, tensor: Tensor) -> Array | None:
        data = self.stored(tensor)
        return data.array() if data else None

    def drop_replaced(self) -> None:
        """Remove what only the repaired nodes read."""
        pinned, released = pinned_values(self.model) | self._defaults, list(self._replaced)
        dropped = set(discard_unread(released, pinned, lambda _: True))
        unlist(dropped, all_graphs(self.model))
        self.choices.doubts = [doubt for doubt in self.choices.doubts if doubt.node not in dropped]
        unread = [t for t in {*released} - pinned if isinstance(t, Constant) and not t.readers]
        for scope in all_graphs(self.model):
            for constant in unread:
                scope.initializers.pop(constant, None)
        drop_unread_weights(self.model, unread)
