"""Writing the statements of one graph or one layer's function."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from textir.grammar.source.places import LayerCall, Written, written_as
from textir.grammar.writing.render import STEP
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.layered import naming
from textir.layered.runs import Run
from textir.source.bindings import Bindings
from textir.source.layout import spell_label, spell_path, wrapped
from textir.source.loops import Loop, find_loops, in_families
from textir.source.parts import StoredUse, Use
from textir.source.statements import Statements
from textir.source.subjects import SPARES, STREAM

if TYPE_CHECKING:
    from textir.source.writer import SourceWriter

#: A value of the stream that outlives so many others gets a name of its own.
_LONG_LIVED = 4
_SUBGRAPH = "\0"


@dataclass(eq=False)
class LayerFunction:
    """The function of alike runs. Its ends are places in a run's `inputs` and `outputs`."""

    name: str
    runs: list[Run]
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)  # the names of its inputs
    results: list[str] = field(default_factory=list)  # the names of its outputs
    lines: list[str] = field(default_factory=list)
    #: For each statement of a run and each of its results, the name that the text gives it.
    names: dict[tuple[int, int], str] = field(default_factory=dict)


class _Spelled(NamedTuple):
    """A statement on one line, with a mark where each of its subgraphs goes."""

    text: str
    remark: str = ""
    subgraphs: tuple[list[str], ...] = ()
    is_rolled: bool | None = None  # whether a stored text had it in a loop


class BodyWriter:
    """`given` are the names of what comes in, and `fixed` those that results must have."""

    def __init__(
        self,
        writer: SourceWriter,
        run: Run,
        returned: list[Tensor],
        given: Mapping[Tensor, str],
        fixed: Mapping[Tensor, str],
        site: LayerCall | None = None,
    ) -> None:
        self._writer, self._plan, self._subjects = writer, writer.plan, writer.subjects
        self._run, self._returned, self._fixed, self._site = (
            run,
            dict.fromkeys(returned),
            fixed,
            site,
        )
        self._is_call = run is not writer.plan.trees[run.scope]
        statements = Statements(self._plan, run, returned, self._subjects, given, site)
        self._statements = statements
        is_stream = (any(self._subjects[t] == STREAM for t in r.outputs) for r in statements.roots)
        #: How many statements, up to each, give a value of the stream.
        self._streams = list(accumulate(map(int, is_stream)))
        self._last_use: dict[Tensor, float] = {}
        for now, root in enumerate(statements.roots):
            self._last_use |= dict.fromkeys(statements.reads(root), now)
        self._last_use |= dict.fromkeys(returned, math.inf)
        self._bindings = Bindings(self._last_use, writer.reserved)
        self.names = self._bindings.names
        for tensor, name in given.items():
            self._bindings.bind(tensor, name, -1)
        self._written: list[_Spelled] = []
        self._stacks = self._find_stacks()
        self._results: dict[Run, list[str]] = {}

    def _find_stacks(self) -> dict[Run, Run]:
        """Return, for each call in a stack, the one before it."""
        before: dict[Run, Run] = {}
        calls: dict[tuple[int, str], Run] = {}
        for run in (item for item in self._statements.roots if isinstance(item, Run)):
            label = self._plan.label(run, self._run)
            calls[run.likeness, label] = run
            for number in re.finditer(r"\d{1,9}", label):
                former = f"{label[: number.start()]}{int(number[0]) - 1}{label[number.end() :]}"
                earlier = calls.get((run.likeness, former))
                if earlier and not set(earlier.outputs).isdisjoint(run.inputs):
                    before[run] = earlier
        long = {r for run, former in before.items() if former in before for r in (run, former)}
        return {run: former for run, former in before.items() if run in long or run.outputs[1:]}

    def lines(self, indent: str) -> list[str]:
        following = {former: run for run, former in self._stacks.items()}
        for now, root in enumerate(self._statements.roots):
            if isinstance(root, Run):
                self._call(root, now, following.get(root))
            else:
                self._node(root, now, indent)
        for tensor in self._returned:
            if use := self._plan.returned.get(tensor):
                name = self._name(tensor, len(self._statements.roots))
                self._written.append(_Spelled(f"{spell_path(name)} = {use.literal or use.name}"))
        for tensor, name in (
            self._fixed.items() if self._plan.root_of[self._run.scope] is self._run.scope else ()
        ):
            if self.names[tensor] != name:  # a stored text had another value under that name
                self._rename(self.names[tensor], name)
        return self._laid_out(indent)

    def _hint(self, tensor: Tensor) -> str:
        maker = tensor.producer
        written = written_as(maker) if maker else None
        if maker is None or written is None or {maker.op, tensor.name}.isdisjoint(written.known_as):
            return ""
        slot = next(at for at, output in enumerate(maker.outputs) if output is tensor)
        return written.results[slot].get(self._site, "") if slot < len(written.results) else ""

    def _is_long_lived(self, tensor: Tensor, now: int) -> bool:
        last = self._last_use.get(tensor, now)
        if self._is_call or not now < last < math.inf:
            return False
        return self._streams[int(last)] - self._streams[now] >= _LONG_LIVED

    def _name(self, tensor: Tensor, now: int, anchor: str = "", is_call: bool = False) -> str:
        """The `anchor` tells a value of the stream from others."""
        bindings, subject = self._bindings, self._subjects[tensor]
        if not tensor.name:
            return ""
        for name in filter(None, (self._fixed.get(tensor), self._hint(tensor))):
            if bindings.can_take(name, now):
                return bindings.bind(tensor, name, now)
        wishes = [subject, SPARES.get(subject, "")]
        if tensor in self._returned and (subject == STREAM or len(self._returned) == 1):
            wishes.insert(0, "y")
        elif subject == STREAM and self._is_long_lived(tensor, now):
            wishes.insert(0, anchor)
        if (own := self._subjects.chosen.get(tensor)) and not (self._is_call or is_call):
            wishes.insert(0, own)
        return bindings.choose(tensor, wishes, now)

    def _expression(self, item: Node | Run, needs: int = 0) -> str:
        if isinstance(item, Run):
            function = self._writer.function(item, self.names)
            arguments = [self._operand(Use(item.inputs[place])) for place in function.inputs]
            settings = ", ".join(self._plan.arguments(item))
            return f"{function.name}{settings and f' <{settings}>'} ({', '.join(arguments)})"
        shown, words = self._plan.shown[item], []
        for piece in shown.pieces():
            if isinstance(piece, StoredUse):
                words.append(piece.literal or piece.name)
            elif isinstance(piece, Use):
                words.append(self._operand(piece))
            else:
                words.append(piece if isinstance(piece, str) else _SUBGRAPH)
        return "".join(words) if shown.binds >= needs else f"({''.join(words)})"

    def _operand(self, use: Use) -> str:
        if inner := self._statements.nested.get(use.tensor):
            return self._expression(inner, use.needs)
        return spell_path(self.names[use.tensor])

    def _assign(self, label: str | None, names: list[str], expression: str) -> str:
        entries = [("", spell_path(name)) for name in names]
        targets = ", ".join(in_families(entries, self._writer.variable, may_loop=False))
        head = "" if label is None else spell_label(label)
        return " ".join(filter(None, [head, targets, "=", expression]))

    def _node(self, node: Node, now: int, indent: str) -> None:
        expression, subgraphs = self._expression(node), []
        seen = {
            tensor: self.names[tensor] for tensor in self._plan.reads(node) if tensor in self.names
        }
        names = [self._name(t, now, self._subjects.anchors.get(t, "")) for t in node.outputs]
        for piece in self._plan.shown[node].pieces():
            if isinstance(piece, Graph):
                inner = indent + STEP
                subgraphs.append(self._writer.subgraph(piece, seen, names, inner, self._site))
        written = written_as(node)
        label = written.label if written and written.site is self._site else None
        text, remark = (
            self._assign(label, names, expression),
            "" if subgraphs else self._remark(node),
        )
        self._written.append(_Spelled(text, remark, tuple(subgraphs), _is_rolled(written)))

    def _remark(self, root: Node | Run) -> str:
        results = self._writer.function(root, {}).outputs[:1] if isinstance(root, Run) else [0]
        source = next(iter(self._statements.reads(root)), None)
        return self._writer.remark(self._run, root, results[0], source) if root.outputs else ""

    def _call(self, run: Run, now: int, following: Run | None) -> None:
        """The calls of a stack get the same names, so that they can be a loop."""
        function, bindings = self._writer.function(run, self.names), self._bindings
        label, former = self._plan.label(run, self._run), self._stacks.get(run)
        anchor = naming.identifier(label) if label else ""
        results = [run.outputs[place] for place in function.outputs]
        names, leaving = [], []
        for slot, tensor in enumerate(results):
            usual = self._results[former][slot] if former else ""
            is_usual = self._hint(tensor) in ("", usual) and not (
                following and tensor in self._fixed
            )
            if usual and is_usual and bindings.can_take(usual, now):
                names.append(bindings.bind(tensor, usual, now))
                if tensor in self._fixed or (not following and self._is_long_lived(tensor, now)):
                    leaving.append(tensor)
            else:
                names.append(self._name(tensor, now, anchor, bool(following)))
        self._results[run] = names
        own = self._enter_stack(run, following) if following and not former else {}
        text = self._assign(label or None, names, self._expression(run))
        self.names.update(own)
        self._written.append(
            _Spelled(text, self._remark(run), (), _is_rolled(self._plan.sites.get(run.layer)))
        )
        for tensor in leaving:
            was, stack = self.names[tensor], re.sub(r"(?:_layers?|_blocks?)?_\d+$", "", anchor)
            if (name := self._fixed.get(tensor)) and bindings.can_take(name, now):
                self._rename(was, bindings.bind(tensor, name, now))
            else:
                self._rename(was, bindings.choose(tensor, [f"{stack}_out"], now))
            bindings.release(was)

    def _rename(self, old: str, new: str) -> None:
        self._written.append(_Spelled(f"{spell_path(new)} = {spell_path(old)}"))

    def _enter_stack(self, first: Run, second: Run) -> dict[Tensor, str]:
        """Lend what the first call takes the name under which the calls hand it on.

        Return the names that those values have otherwise.
        """
        own: dict[Tensor, str] = {}
        for tensor, carried in zip(first.inputs, second.inputs, strict=True):
            is_carried = any(carried is result for result in first.outputs)
            if is_carried and tensor in self.names and carried not in self._fixed:
                if self.names[carried] not in map(self.names.get, self._statements.reads(first)):
                    own[tensor], self.names[tensor] = self.names[tensor], self.names[carried]
                    self._rename(own[tensor], self.names[tensor])
        return own

    def _laid_out(self, indent: str) -> list[str]:
        written, variable = self._written, self._writer.variable
        texts = [None if w.subgraphs or w.is_rolled is False else w.text for w in written]
        lines: list[str] = []
        position = 0
        for loop in find_loops(texts, variable, 1):
            if not (_reads_better(loop, variable) or written[loop.start].is_rolled):
                continue
            lines += [line for w in written[position : loop.start] for line in _lines(w, indent)]
            lines.append(f"{indent}{loop.heading(variable)} {{")
            for at, text in enumerate(loop.body):
                remarks = {w.remark for w in written[loop.start + at : loop.stop : len(loop.body)]}
                lines += wrapped(text, indent + STEP, remarks.pop() if len(remarks) == 1 else "")
            lines.append(f"{indent}}}")
            position = loop.stop
        return [*lines, *(line for w in written[position:] for line in _lines(w, indent))]


def _reads_better(loop: Loop, variable: str) -> bool:
    """A loop does if it saves lines, or is a stack: of three layers, or of two with caches."""
    numbered = [text.count(f"{{{variable}}}") for text in loop.body if text.startswith("[")]
    is_stack = max(numbered, default=0) > (0 if len(loop.trips) > 2 else 1)
    return is_stack or loop.stop - loop.start - len(loop.body) > 2


def _is_rolled(place: Written | LayerCall | None) -> bool | None:
    return None if place is None else bool(place.trip)


def _lines(written: _Spelled, indent: str) -> list[str]:
    """Each attribute that is a subgraph starts a line."""
    if not written.subgraphs:
        return wrapped(written.text, indent, written.remark)
    head, _, rest = written.text.partition(") <")
    lines = wrapped(f"{head}) <", indent)
    *leads, tail = rest.split(_SUBGRAPH)
    for place, (lead, (heading, *inner)) in enumerate(zip(leads, written.subgraphs, strict=True)):
        if place:
            closing, _, lead = lead.partition(", ")
            lines[-1] += f"{closing},"
        lines += [*wrapped(lead + heading, indent + STEP), *inner]
    lines[-1] += tail.removesuffix(">")
    return [*lines, f"{indent}>"]
