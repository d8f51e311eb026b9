"""Giving a source text's literals and weights back to the tensors that stored them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple

from textir.analysis.sizes.given import MAX_ENTRIES
from textir.grammar.source.target import Expansion
from textir.ir.blob import MemoryBlob
from textir.ir.data import TensorData
from textir.ir.node import Node
from textir.ir.tensor import Constant, Tensor, Variable
from textir.layered.constants import bare
from textir.layered.flattening import FlatScope
from textir.layered.restoring import HeldLiteral, ScopeRestorer, value_name
from textir.layered.source_map import Entry, SourceMap, address_in, checksum, get, texts_in


class Hidden(NamedTuple):
    """The entry of a node that the text leaves out."""

    owner: HolderRestorer
    place: int
    entry: Entry


def values_in(entry: Entry) -> TensorData | None:
    """Return the small tensor that an entry spells out."""
    given: Any = entry.get("values")
    try:
        code, dims, digits = given
        if type(code) is not int or len(dims) > 8 or not all(type(dim) is int for dim in dims):
            return None
        data = TensorData(code, tuple(dims), MemoryBlob(bytes.fromhex(digits)))
    except (TypeError, ValueError):
        return None
    is_small = 0 <= data.count <= MAX_ENTRIES and all(dim <= MAX_ENTRIES for dim in data.dims)
    return data if is_small and not data.fault() else None


class HolderRestorer(ScopeRestorer):
    """A holder takes its values from the text, and serves only readers that have those values."""

    def __init__(
        self,
        flat: FlatScope,
        outer: HolderRestorer | None,
        source_map: SourceMap,
        expansion: Expansion,
    ) -> None:
        super().__init__(flat, outer, source_map)
        self._expansion, self._fed = expansion, set(flat.graph.inputs)
        #: The holders that nothing read before either.
        self.unread: set[Tensor] = set()
        self._hidden: ChainMap[str, Hidden] = outer._hidden.new_child() if outer else ChainMap()
        #: The holders of each line of the table.
        self._lines: ChainMap[str, list[str]] = outer._lines.new_child() if outer else ChainMap()

    def note_sources(self) -> None:
        for place, entry in enumerate(self._entries):
            kind, at = get(entry, "is", ""), address_in(entry)
            if kind in ("initializer", "constant", "input") and len(at) == 1:
                self._restore_named(at[0], entry, place)
            elif kind in ("initializer", "constant") and (name := value_name(entry)):
                self._literals.maps[0].setdefault(name, HeldLiteral(self, place, entry))
                if line := get(entry, "table", ""):
                    self._lines.maps[0].setdefault(line, []).append(name)
            elif kind == "hidden":
                for name in filter(None, texts_in(entry, "outputs")):
                    self._hidden.maps[0].setdefault(name, Hidden(self, place, entry))

    def _restore_named(self, name: str, entry: Entry, place: int) -> None:
        """An input, or a stored value that the text has under a name of its own, as an output."""
        tensor, graph = self._in_text.get(name), self._graph
        if tensor is None or (entry["is"] != "input" and tensor in self._places):
            return
        self._claim(tensor, value_name(entry))
        if entry["is"] == "input" or not isinstance(tensor, Constant):
            return
        self._places[tensor], is_default = place, tensor in self._fed
        if not is_default:  # which a caller can override, so no literal may come to read it
            self._contents[tensor] = tensor.data.content_key()
        if entry["is"] == "initializer" or is_default:
            self._store(tensor, entry)
            return
        data, declared = tensor.data, [e for e in graph.declared["output"] if e.tensor is tensor]
        del graph.initializers[tensor]
        tensor.to_variable().value_type = next((e.stated for e in declared), None)
        for port in declared:
            port.basis, port.of_constant = tensor.value_type, False
        self._hold(tensor, bare(data), entry, place)

    def stored_operands(self) -> Iterator[tuple[Node, int, Constant, list[str]]]:
        """Yield each literal and weight that is still the text's, with the holders it may have."""
        recorded = {
            node: get(entry, "operands", dict[str, object]()) for node, entry in self._readers
        }
        for node in self._graph.nodes:
            for slot, tensor in enumerate(node.inputs):
                if isinstance(tensor, Constant) and self._is_the_texts(tensor):
                    names, weight = recorded.get(node, {}), self._expansion.weights.get(tensor)
                    own = [
                        get(names, str(slot), ""),
                        *(self._lines.get(weight.name, ()) if weight else ()),
                    ]
                    yield node, slot, tensor, own

    def _is_the_texts(self, constant: Constant) -> bool:
        return self._expansion.is_given(constant) and not self._is_holder(constant)

    def _is_holder(self, tensor: Tensor) -> bool:
        outer = self._outer
        return tensor in self._contents or (
            isinstance(outer, HolderRestorer) and outer._is_holder(tensor)
        )

    def share_stored(self, exact: bool) -> None:
        """The values that are as they were come first. A changed one takes what is left."""
        others = {
            n: list(get(e, "operands", dict[str, object]()).values()) for n, e in self._readers
        }
        for node, slot, constant, names in list(self.stored_operands()):
            # Operands may have changed places.
            names += [n for n in others.get(node, ())[:8] if isinstance(n, str)] if exact else []
            held = (self._provide(name, constant, exact) for name in filter(None, names))
            if holder := next(filter(None, held), None):
                node.inputs[slot] = holder

    def _provide(self, name: str, constant: Constant, exact: bool) -> Tensor | None:
        """Return the value of that name, if it holds these values or can be made to."""
        chain: dict[str, Hidden] = {}
        while (hidden := self._hidden.get(name)) and self.find(name) is None and name not in chain:
            inputs = texts_in(hidden.entry, "inputs")
            if (
                hidden.entry.get("op") != "Identity"
                or len(inputs) != 1
                or hidden.entry.get("attrs")
            ):
                return None
            chain[name], name = hidden, inputs[0]
        holder, data = self.find(name), constant.data
        if holder is None and (held := self._literals.get(name)):
            if not exact or get(held.entry, "checksum", -1) == checksum(data):
                holder = held.owner._new_holder(name, data, held.entry, held.place)
                (holder.producer or holder).origin = constant.origin
        if holder is None or self._content_of(holder) != data.content_key():
            return None
        for link, (owner, place, entry) in reversed(chain.items()):
            source = texts_in(entry, "inputs")[0]
            if owner.find(source) is not holder or texts_in(entry, "outputs") != [link]:
                return None
            node = Node("Identity", inputs=[holder], outputs=[holder := Variable(link)])
            owner.add_node(node, entry, place)
            owner._contents[holder] = data.content_key()
        return holder

    def _content_of(self, tensor: Tensor) -> object:
        outer = self._outer
        known = self._contents.get(tensor)
        return known or (outer._content_of(tensor) if isinstance(outer, HolderRestorer) else None)

    def add_node(self, node: Node, entry: Entry, place: int) -> None:
        self._restore_node(node, entry, place)
        self._added.append(node)

    def restore_unread(self) -> None:
        """A line that nothing reads is dropped, unless nothing read it before."""
        for name, (_, place, entry) in self._literals.maps[0].items():
            weight = self._expansion.table.get(get(entry, "table", ""))
            if weight and get(entry, "unread", False) and name not in self._recorded:
                holder = self._new_holder(name, weight.data, entry, place)
                if isinstance(holder, Constant):
                    self._graph.initializers[holder] = True
                self.unread.add(holder)
