"""From the nodes of a graph to those that its source text shows, each with its operands."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from textir.analysis.calls import Calls
from textir.analysis.sizes.algebra import Size, Term, is_variable
from textir.analysis.sizes.facts import Facts
from textir.grammar.literals import is_identifier, quote, spell_name
from textir.grammar.source.places import written_as
from textir.grammar.source.sizes import SLICE_OPERANDS
from textir.grammar.source.subscripts import BEFORE_FIRST, LAST, NEGATIVE_AXES
from textir.grammar.source.syntax import SIGNS, SIZE_FUNCTIONS
from textir.ir.contents import stated_types
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor
from textir.ir.value_type import TENSOR
from textir.operators.traits import MEASURING
from textir.source import parts as p
from textir.source.layout import spell_path
from textir.source.literals import LiteralSpeller
from textir.source.parts import Attributes, Manner, Part, ShownNode, SizeEntry, StoredUse, Use
from textir.source.size_forms import Finder, SizeSpeller
from textir.source.size_nodes import Bounds, computes_sizes, sizes_in, slice_bounds
from textir.source.stored_values import NoSugar, StoredValues, own_words

#: Each operator with a sign: how tightly it binds, and what its operands need.
_INFIX = {
    "Add": (p.SUM, p.SUM, p.MATRIX),
    "Sub": (p.SUM, p.SUM, p.MATRIX),
    "MatMul": (p.MATRIX, p.SIGNED, p.SIGNED),
    "Mul": (p.PRODUCT, p.PRODUCT, p.SIGNED),
    "Div": (p.PRODUCT, p.PRODUCT, p.SIGNED),
    "Pow": (p.POWER, p.ATOM, p.SIGNED),
}
_SIGN_OF = {op: sign for sign, op in SIGNS.items()}
_MOST_ENTRIES = 16
#: Before this opset, Add and its like take attributes, and align their operands in another way.
_WITH_BROADCASTING = 7


class Condenser:
    """Of the main graph or a function."""

    def __init__(
        self,
        root: Graph,
        calls: Calls,
        nodes: dict[Graph, list[Node]],
        stored: StoredValues,
        manner: Manner,
    ) -> None:
        is_cautious = manner is Manner.CAUTIOUS
        self.stored, self._is_cautious, self._quotes = stored, is_cautious, manner is Manner.QUOTING
        # The reader has no declared types yet when it proves sizes, so they do not count here.
        self.facts = facts = Facts(root, root, fitting=True, calls=calls)
        facts.reads_declared = False
        facts.gather(root)
        #: The spelling of each of the inputs' dims.
        self.dims = _dims(root, facts)
        self._literals = LiteralSpeller(root, facts.opsets, self._code)
        self._is_own = calls.functions.__contains__
        self.hidden: dict[Node, None] = {}
        for node in () if is_cautious else (node for listed in nodes.values() for node in listed):
            if self._may_hide(node):
                self.hidden[node] = None
        self.sizes = SizeSpeller(facts, self.dims, set(self.hidden), stored.data)
        self._show_what_is_needed({tensor for scope in nodes for tensor in scope.outputs})

    def _code(self, tensor: Tensor) -> int:
        known = self.facts.types.get(tensor)
        return known.elem_type if known else 0

    def _may_hide(self, node: Node) -> bool:
        if node in self.stored.nodes or written_as(node):
            return False
        is_measuring = node.op in MEASURING
        for tensor in () if is_measuring else node.inputs:
            if tensor.name and not (
                tensor.producer in self.hidden or self.stored.is_literal(tensor)
            ):
                return False
        return computes_sizes(node, self.facts)

    def _show_what_is_needed(self, returned: set[Tensor]) -> None:
        """A node stays if it is dead or gives an output, or if its readers cannot spell it."""
        for node in reversed(list(self.hidden)):
            outputs = node.outputs
            shown = [t for t in outputs if not all(map(self.hidden.__contains__, t.readers))]
            is_used = any(t.readers for t in outputs) and returned.isdisjoint(outputs)
            if not (is_used and all(map(self._can_spell, shown))):
                del self.hidden[node]

    def _can_spell(self, tensor: Tensor) -> bool:
        found = sizes_in(tensor, self.facts)
        if found is None or len(found[0]) > 1 or len(found[1]) > _MOST_ENTRIES:
            return False
        return all(self.sizes.phrase(tensor, *entry) for entry in enumerate(found[1]))

    def is_shown(self, node: Node) -> bool:
        return node not in self.hidden and node not in self.stored.nodes

    def flows(self, tensor: Tensor) -> bool:
        """Whether a value is an input or the result of a node that is shown."""
        is_written_in = tensor in self.stored.data or tensor.producer in self.hidden
        return bool(tensor.name) and not is_written_in

    def shown(self, node: Node, nearby: Finder) -> ShownNode:
        op, inputs = node.standard_op, node.inputs
        found = ((name, self._literals.attribute(node, name)) for name in node.attrs)
        attributes = Attributes({name: parts for name, parts in found if parts is not None})
        is_bare = not (node.attrs or node.domain or node.overload is not None)
        is_bare &= len(node.outputs) == 1 and not self._is_own(node.callee)
        if is_bare and op == "Slice" and (subscript := self._subscript(node, nearby)):
            return ShownNode(node, subscript)
        operands = self._operands(node, nearby)
        has_data = any(isinstance(o[0], Use) or _is_weight(o[0]) for o in operands)
        if is_bare and has_data and all(tensor.name for tensor in inputs):
            if op == "Neg" and len(inputs) == 1:
                return ShownNode(node, ["-", *_needing(operands[0], p.POWER)], p.SIGNED)
            if op in _INFIX and len(inputs) == 2 and self.facts.opset >= _WITH_BROADCASTING:
                binds, left, right = _INFIX[op]
                first, second = _needing(operands[0], left), _needing(operands[1], right)
                return ShownNode(node, [*first, f" {_SIGN_OF[op]} ", *second], binds)
        listed: list[Part] = [" (", *_joined(operands), ")"]
        rest = [*listed, attributes] if node.bodies() else [attributes, *listed]
        return ShownNode(node, [_operator(node), *rest], p.ATOM, attributes)

    def _operands(self, node: Node, nearby: Finder) -> list[list[Part]]:
        stored, operands = self.stored, list[list[Part]]()
        literals: dict[int, TensorData] = {}
        for slot, tensor in enumerate(node.inputs):
            if not tensor.name:
                operands.append(['""'])
            elif self._quotes and not self.flows(tensor) and (words := own_words(node, slot)):
                operands.append([words])
            elif tensor in stored.data:
                use = self.stored_use(tensor, node, slot)
                operands.append([use])
                if not use.name and stored.is_literal(tensor):
                    literals[slot] = use.data
            elif tensor.producer in self.hidden:
                shape, terms = sizes_in(tensor, self.facts) or ((), ())
                entries = [[self._entry(tensor, *each, nearby)] for each in enumerate(terms)]
                operands.append(["[", *_joined(entries), "]"] if shape else [*entries[0]])
                if all(isinstance(term, int) for term in terms):
                    literals[slot] = TensorData.from_array(np.array(terms, np.int64).reshape(shape))
            else:
                operands.append([Use(tensor)])
        spelled = self._literals.operands(node, literals, not self._is_cautious) if literals else {}
        for slot, text in spelled.items():
            if isinstance(first := operands[slot][0], StoredUse):
                first.literal = text
            elif text and text[0].isalpha():
                operands[slot] = [text]
        return operands

    def stored_use(self, tensor: Tensor, reader: Node | None, slot: int) -> StoredUse:
        use = StoredUse(self.stored.data[tensor], self.stored.holder[tensor], reader, slot)
        if reader is None and self.stored.is_literal(tensor):
            use.literal = self._literals.typed(use.data)
        elif reader and (written := written_as(reader)) and slot < len(written.weights):
            use.name = written.weights[slot]
        return use

    def _entry(self, tensor: Tensor, index: int, term: Term, nearby: Finder) -> SizeEntry:
        phrase = self.sizes.phrase(tensor, index, term, nearby)
        assert phrase
        return SizeEntry(tensor, index, term, phrase)

    def _subscript(self, node: Node, nearby: Finder) -> list[Part] | None:
        """Spell a Slice as NumPy would, if its bounds are all sizes."""
        inputs, facts = node.inputs, self.facts
        if self._is_cautious or facts.opset < SLICE_OPERANDS or not inputs:
            return None
        is_weight = inputs[0] in self.stored.data and not self.stored.is_literal(inputs[0])
        given = (tensor for tensor in inputs[1:] if tensor.name)
        if not all(t.producer in self.hidden or self.stored.is_literal(t) for t in given):
            return None
        if not (is_weight or self.flows(inputs[0])):
            return None
        bounds = slice_bounds(inputs, facts) or []
        axes = [int(each[0]) for each in bounds]
        if not axes or len(set(axes)) < len(axes) or min(axes) < 0 <= max(axes):
            return None
        if not all(isinstance(step, int) and step for *_, step in bounds):
            return None
        rank = len(facts.shape(inputs[0]) or ())
        if min(axes) > 1 and max(axes) == rank - 1 and facts.opset >= NEGATIVE_AXES:
            axes = [axis - rank for axis in axes]
        if max(map(abs, axes)) > _MOST_ENTRIES or (min(axes) < 0 and facts.opset < NEGATIVE_AXES):
            return None
        ranges = {
            axis: self._range(node, index, each, nearby)
            for index, (axis, each) in enumerate(zip(axes, bounds, strict=True))
        }
        places = range(min(axes), 0) if min(axes) < 0 else range(max(axes) + 1)
        indices: list[list[Part]] = [["..."]] * (min(axes) < 0)
        indices += [ranges.get(axis, [":"]) for axis in places]
        sliced = self.stored_use(inputs[0], node, 0) if is_weight else Use(inputs[0], p.ATOM)
        return [sliced, "[", *_joined(indices), "]"]

    def _range(self, node: Node, index: int, bounds: Bounds, nearby: Finder) -> list[Part]:
        _, start, end, step = bounds
        usual = (0, LAST) if int(step) > 0 else (-1, BEFORE_FIRST)
        ends: list[list[Part]] = []
        for tensor, term, default in zip(node.inputs[1:3], (start, end), usual, strict=True):
            if term == default and not (not ends and (start, end, step) == (*usual, 1)):
                ends.append([])
            elif tensor.producer in self.hidden:
                ends.append([self._entry(tensor, index, term, nearby)])
            else:
                ends.append([str(term)])
        return [*ends[0], ":", *ends[1], f":{step}" * (step != 1)]


def _dims(root: Graph, facts: Facts) -> dict[str, str]:
    """A function of the model's own cannot see the inputs. An end's name hides a dim's."""
    taken = {tensor.name for tensor in (*root.inputs, *root.outputs)}
    dims: dict[str, str] = {}
    stated = stated_types(root, "input", root.inputs)
    for tensor in true_inputs(root) if not isinstance(root, Function) else ():
        known = stated[tensor]
        declared = (known.shape or ()) if known and known.kind == TENSOR else ()
        for name, size in zip(declared, facts.shape(tensor) or (), strict=False):
            if isinstance(name, str) and name and name.isprintable() and name not in taken:
                taken.add(name)
                if isinstance(size, Size) and is_variable(size):
                    dims.setdefault(size, spell_path(name))
    return dims


def _is_weight(part: Part) -> bool:
    return isinstance(part, StoredUse) and part.literal is None


def _needing(operand: list[Part], needs: int) -> list[Part]:
    """Put an operand of a sign in brackets, if it does not bind so tightly."""
    first = operand[0]
    if isinstance(first, Use):
        return [first._replace(needs=needs)]
    binds = p.ATOM
    if isinstance(first, SizeEntry):
        binds = p.SUM if isinstance(first.term, int) and first.term < 0 else first.phrase.binds
    elif isinstance(first, StoredUse) and (first.literal or "").startswith("-"):
        binds = p.SIGNED
    return operand if binds >= needs else ["(", *operand, ")"]


def _joined(operands: Iterable[Iterable[Part]]) -> list[Part]:
    return [part for operand in operands for part in (", ", *operand)][1:]


def _operator(node: Node) -> str:
    domain = node.domain or ""
    if not node.op or (not domain and node.op in SIZE_FUNCTIONS):
        raise NoSugar
    if not f"{domain}{node.op}{node.overload or ''}".isprintable():
        raise NoSugar
    is_plain = all(map(is_identifier, domain.split(".")))
    steps = [domain if is_plain else quote(domain)] * bool(domain)
    overload = "" if node.overload is None else f":{spell_name(node.overload)}"
    return ".".join([*steps, spell_name(node.op)]) + overload
