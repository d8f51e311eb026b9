"""From the IR to items: each one's standard text, with its note."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Any, TypeVar

from textir.errors import Error
from textir.grammar.notes import subjects as notes
from textir.grammar.notes.field_tree import FieldEdit
from textir.grammar.notes.note_text import spell_edits
from textir.grammar.origin import VALUES_MARK
from textir.grammar.writing.items import Group, Item, Nested
from textir.grammar.writing.speller import SUBGRAPH, Speller, spell_header
from textir.ir.contents import ContentsTable, model_functions, model_header
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.linking import LooseValue
from textir.ir.node import Node
from textir.ir.origin import Origin
from textir.ir.proto import FunctionProto, GraphProto, ModelProto
from textir.ir.tensor import Constant
from textir.storage.messages import fields_of
from textir.storage.writer import Writer

T = TypeVar("T")
Parts = tuple[str | Group | Nested, ...]


class Printer:
    """Prints one state of a model. Its speller collects the weights that the items refer to."""

    layers_domain: str | None = None  # if it prints a layered text

    def __init__(self, habits: Habits, inline: int | None = None) -> None:
        self.speller = Speller(habits, inline)
        self._notes = notes.NoteWriter(self.speller)
        self._contents = ContentsTable()

    def model(self, graph: Graph) -> Item:
        if isinstance(graph, Function):
            raise Error("a function prints only as part of a model")
        origin = graph.layout.origin if graph.layout else None
        header = model_header(graph)
        main = self.graph(graph, notes.GRAPH)
        has_content = any(vars(self._contents[graph]).values())
        if graph.name or graph.extra or graph.doc_string or has_content:
            header.graph.SetInParent()
        edits = [] if self._is_plain(header) else self._notes.edits(notes.MODEL, header)
        entries, rest = _header_items(header, edits, origin)
        lines = "".join(f"{line}\n" for line in _frame_lines(origin, rest))
        functions = Group("functions", [self.function(f) for f in model_functions(graph)])
        return _frame((entries, lines, Nested(main), functions), origin, edits)

    def _is_plain(self, header: ModelProto | FunctionProto) -> bool:
        """A short cut that spares most models the loading of the grammar."""
        fields, unset = fields_of(header).keys(), self.speller.habits.unset_opset_domain
        texts: list[Any]
        if isinstance(header, ModelProto):
            plain = {"ir_version", "producer_name", "producer_version", "graph", "opset_import"}
            texts, is_whole = [header.producer_name, header.producer_version], "graph" in fields
        else:
            plain, unset = {"name", "domain", "input", "output", "opset_import"}, False
            texts = [header.name, header.domain, *header.input, *header.output]
            is_whole = all(texts)
        for entry in header.opset_import:
            wanted = {"version"} if unset and not entry.domain else {"domain", "version"}
            if fields_of(entry).keys() != wanted:
                return False
            texts.append(entry.domain)
        printable = all(isinstance(text, str) and text.isprintable() for text in texts)
        return printable and is_whole and fields <= plain

    def graph(
        self, graph: Graph, subject: notes.Subject[GraphProto] = notes.SUBGRAPH_FRAME
    ) -> Item:
        contents = self._contents[graph]
        frame = GraphProto()
        Writer(self.speller.habits).graph_frame(graph, contents.initializers, frame)
        if subject is notes.GRAPH and not graph.header.HasField("graph") and not frame.ByteSize():
            frame.name = ""  # a graph that is absent has no name to note
        edits = self._notes.edits(subject, frame)
        waiting = [constant for constant in contents.initializers if not constant.is_sparse]
        waiting.reverse()
        inputs = [
            self.initializer(waiting.pop(), entry.origin)
            if waiting and _gives_values(entry, waiting[-1])
            else self.value(entry, entry.origin)
            for entry in contents.inputs
        ]
        initializers = [self.initializer(c, _unless_joined(c.origin)) for c in reversed(waiting)]
        declared = [self.value(entry, entry.origin) for entry in contents.value_info]
        if graph.origin:
            declared = _interleave(initializers, declared, graph.origin)
        else:
            declared = initializers + declared
        outputs = [self.value(entry, entry.origin) for entry in contents.outputs]
        if subject is notes.GRAPH:
            for kind, ends in (("input", inputs), ("output", outputs)):
                for item in ends:
                    item.kind = kind
        title = subject.spell(self.speller, frame)
        parts = self._definition(graph, (title,), inputs, outputs, declared, edits)
        return _frame(parts, graph.origin, edits)

    def function(self, function: Function) -> Item:
        contents, header = self._contents[function], notes.function_header(function)
        edits = [] if self._is_plain(header) else self._notes.edits(notes.FUNCTION, function)
        entries, rest = _header_items(header, edits, function.origin)
        self.speller.begin()
        title = self._with_subgraphs(self.speller.function_title(function))
        has_weights = self.speller.has_weights
        waiting = contents.value_info[::-1]

        def argument(entry: Declaration) -> Item:
            # A type in the signature stands for the next entry of value_info.
            typed = waiting[-1] if waiting and waiting[-1].tensor is entry.tensor else None
            if typed and typed.type and entry.origin and typed.origin is entry.origin:
                return self.value(waiting.pop(), entry.origin)
            name = entry.tensor.name
            return Item(self.speller.value(name, None), entry.origin, kind="value", name=name)

        inputs = list(map(argument, contents.inputs))
        outputs = list(map(argument, contents.outputs))
        declared = [self.value(entry, _unless_joined(entry.origin)) for entry in reversed(waiting)]
        parts = self._definition(function, (entries, *title), inputs, outputs, declared, rest)
        item = _frame(parts, function.origin, edits)
        item.needs_format_line |= has_weights
        return item

    def _definition(
        self,
        graph: Graph,
        title: Parts,
        inputs: list[Item],
        outputs: list[Item],
        declared: list[Item],
        edits: list[FieldEdit],
    ) -> Parts:
        lines = "".join(f"\n{line}" for line in _frame_lines(graph.origin, edits))
        return (
            *(*title, " ", Group("input", inputs), " => ", Group("output", outputs)),
            *(Group("value_info", declared), f"{lines}\n"),
            Group("node", [self.node(node) for node in self._contents[graph].nodes]),
        )

    def _with_subgraphs(self, text: str) -> Parts:
        first, *pieces = text.split(SUBGRAPH)
        parts: list[str | Nested] = [first]
        for graph, piece in zip(self.speller.subgraphs, pieces, strict=True):
            parts += [Nested(self.graph(graph), "  "), piece]
        return tuple(parts)

    def _item(
        self, text: str, origin: Origin | None, subject: notes.Subject[T], item: T, extra: bytes
    ) -> Item:
        speller = self.speller
        note = None
        if speller.exact:
            note = notes.hidden_note(extra, subject.message) if extra else ""
        if note is None:
            note = " ".join(spell_edits(self._notes.edits(subject, item)))
        result = Item(text, origin, note and f"#: {note}", bool(note) or speller.has_weights)
        if speller.decoded:
            result.note = f"{result.note}  {VALUES_MARK} {' '.join(speller.decoded)}".lstrip()
        if speller.subgraphs:
            result.parts = self._with_subgraphs(text)
        return result

    def node(self, node: Node) -> Item:
        self.speller.begin()
        item = self._item(self.speller.node(node), node.origin, notes.NODE, node, node.extra)
        item.kind = f"{node.domain}.{node.op}" if node.domain else node.op
        item.name = node.outputs[0].name if node.outputs else ""
        return item

    def value(self, entry: Declaration, origin: Origin | None) -> Item:
        self.speller.begin()
        value = LooseValue(entry.tensor.name, entry.type, entry.extra)
        text = self.speller.value(value.name, value.type)
        item = self._item(text, origin, notes.VALUE, value, entry.extra)
        item.kind, item.name = "value", value.name
        return item

    def initializer(self, constant: Constant, origin: Origin | None) -> Item:
        self.speller.begin()
        text = self.speller.initializer(constant)
        item = self._item(text, origin, notes.INITIALIZER, constant, b"")
        item.kind, item.name = "weight", constant.name
        return item


def _frame(parts: Parts, origin: Origin | None, edits: list[FieldEdit]) -> Item:
    return Item(parts, origin, "", bool(edits), " ".join(spell_edits(edits)))


def _frame_lines(origin: Origin | None, edits: list[FieldEdit]) -> list[str]:
    return [*(origin.inner if origin else ()), *(f"#: {entry}" for entry in spell_edits(edits))]


def _unless_joined(origin: Origin | None) -> Origin | None:
    return None if origin and origin.joined else origin


def _gives_values(entry: Declaration, constant: Constant) -> bool:
    """Whether an input was written with its values, and still can be."""
    joined = entry.origin and entry.origin.joined and entry.tensor.name == constant.name
    stated = entry.type
    same = stated is not None and stated[:3] == constant.value_type[:3]
    return bool(joined and same and entry.origin is constant.origin)


def _interleave(first: list[Item], second: list[Item], frame: Origin) -> list[Item]:
    """Mix two lists as their text did, keeping the order within each."""
    group = frame.groups["value_info"]

    def keyed(items: list[Item]) -> Iterator[tuple[int, Item]]:
        position = -1 if items is first else group.end
        for item in items:
            origin = item.origin
            if origin and origin.document is frame.document:
                position = origin.start if group.start < origin.start < group.end else position
            yield position, item

    return [item for _, item in heapq.merge(keyed(first), keyed(second), key=lambda pair: pair[0])]


def _header_items(
    proto: ModelProto | FunctionProto, edits: list[FieldEdit], frame: Origin | None
) -> tuple[Group, list[FieldEdit]]:
    """Return the header, each entry with its own note, and the edits that no entry takes."""
    entries = spell_header(proto)
    written = {origin.key: origin for origin in frame.groups["header"].items} if frame else {}
    order = [key for key in written if key in entries]
    order += [key for key in entries if key not in written]
    items = []
    for key in order:
        note = " ".join(spell_edits(edit for edit in edits if edit.path[0].field.name == key))
        items.append(Item(entries[key], written.get(key), note and f"#: {note}", bool(note)))
        items[-1].kind = f"{key}:"
    return Group("header", items), [e for e in edits if e.path[0].field.name not in entries]
