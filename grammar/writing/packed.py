"""The layered text's layout: signatures and calls packed, and wrapped at 120 columns."""

from __future__ import annotations

import re
from collections.abc import Mapping

from textir.grammar.literals import STRING
from textir.grammar.notes import subjects as notes
from textir.grammar.origin import VALUES_MARK
from textir.grammar.writing.items import Group, Item, Nested
from textir.grammar.writing.printer import Printer
from textir.grammar.writing.render import CONTINUATION, STEP
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.habits import Habits
from textir.ir.node import Node
from textir.ir.origin import Origin
from textir.ir.proto import GraphProto

WIDTH = 120
_SHORT_LIST = r'[\[{][^][{}"]{0,48}[]}]'
_OPERATOR = r" [\w.]+ [(<]"
#: Up to a place where a line may end: after a comma, or before an operator or a bracket.
_STRETCH = re.compile(
    rf"(?:{STRING}|{_SHORT_LIST}|[^,= ]|,(?! )|=(?!{_OPERATOR})| (?![(<]))*+[,=]? ?", re.DOTALL
)


class PackedPrinter(Printer):
    """`remarks` are the `#=` comments of nodes and functions; None repeats those that were read."""

    def __init__(
        self, habits: Habits, inline: int | None, domain: str, remarks: Mapping[object, str] | None
    ) -> None:
        super().__init__(habits, inline)
        self.layers_domain, self._remarks = domain, remarks
        self._column = 0  # where the lines of the present graph start

    def _remark(self, item: Node | Function) -> str:
        """A line that has been read without a generated comment does not gain one."""
        origin: Origin | None = item.origin
        stored = origin.values_comment if origin else None
        if self._remarks is None:
            return stored.text if stored else ""
        is_read = origin is not None and origin.is_layered
        remark = self._remarks.get(item, "") if stored or not is_read else ""
        return remark and f"{VALUES_MARK} {remark}"

    def model(self, graph: Graph) -> Item:
        return _packed(super().model(graph), 0)

    def graph(
        self, graph: Graph, subject: notes.Subject[GraphProto] = notes.SUBGRAPH_FRAME
    ) -> Item:
        column = self._column
        # A subgraph is within a node, within its attributes.
        self._column += 0 if subject is notes.GRAPH else 2 * len(STEP)
        try:
            lead = 0 if subject is notes.GRAPH else len("else_branch = ")
            return _packed(super().graph(graph, subject), self._column, lead)
        finally:
            self._column = column

    def function(self, function: Function) -> Item:
        item = _packed(super().function(function), 0, remark=self._remark(function))
        item.name = function.name
        return item

    def node(self, node: Node) -> Item:
        item = super().node(node)
        room = WIDTH - self._column - len(STEP)
        if isinstance(item.parts, str) and "\n" not in item.parts and len(item.parts) > room:
            item.parts = _wrapped(item.parts, room)
        remark = "" if item.note or not isinstance(item.parts, str) else self._remark(node)
        if remark and len(str(item.parts).rpartition("\n")[2]) + len(f"  {remark}") <= room:
            item.note = remark
        return item


def _wrapped(text: str, room: int) -> str:
    lines = [""]
    for stretch in filter(None, _STRETCH.findall(text)):
        if lines[-1] and len(lines[-1]) + len(stretch.rstrip()) > room:
            lines.append(CONTINUATION)
        lines[-1] += stretch
    return "\n".join(line.rstrip() for line in lines)


def _can_pack(group: Group, frame: Origin | None) -> bool:
    if group.role not in ("header", "input", "output"):
        return False
    if frame and frame.groups[group.role].closing:
        return False
    for item in group.items:
        origin = item.origin
        if item.note or not isinstance(item.parts, str) or "\n" in item.parts:
            return False
        if origin and (origin.before or origin.inner or origin.after):
            return False
    return True


def _packed(item: Item, indent: int, lead: int = 0, remark: str = "") -> Item:
    """Say where the lines of a frame's header and signature end."""
    assert not isinstance(item.parts, str)
    parts: list[str | Group | Nested] = []
    column = indent + lead
    # What follows a closing bracket on its line: the first output, or the remark.
    outputs = next((p.items for p in item.parts if isinstance(p, Group) and p.role == "output"), [])
    first = len(" => ()") + sum(len(output.parts) for output in outputs[:1])
    tails = {"output": len(f"  {remark}".rstrip())}
    tails["input"] = min(first + tails["output"] * (len(outputs) == 1), WIDTH // 2)
    for part in item.parts:
        if isinstance(part, str):
            column = (
                indent + len(part) - part.rfind("\n") - 1 if "\n" in part else column + len(part)
            )
        elif isinstance(part, Group) and _can_pack(part, item.origin):
            tail = tails.get(part.role, 0)
            breaks, column = _breaks(part, column + 1, indent + len(CONTINUATION), tail + 1)
            part = part._replace(breaks=breaks)
            column = indent if part.role == "header" else column + 1
        elif isinstance(part, Group):
            column = indent + 1
        parts.append(part)
        if remark and isinstance(part, Group) and part.role == "output":
            parts.append(f"  {remark}")
    item.parts = tuple(parts)
    return item


def _breaks(group: Group, column: int, indent: int, tail: int) -> tuple[frozenset[int], int]:
    breaks = set()
    for index, item in enumerate(group.items):
        width = len(item.parts)
        after = tail if index == len(group.items) - 1 else len(",")
        column += bool(index) * len(", ")
        if column + width + after > WIDTH:
            breaks.add(index)
            column = indent
        column += width
    return frozenset(breaks), column
