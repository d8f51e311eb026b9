"""What each name of a source text refers to. This needs only the syntax, so it is quick."""

from __future__ import annotations

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from textir.grammar.document import Mistake
from textir.grammar.reading.syntax import (
    FunctionSyntax,
    GraphSyntax,
    ReferenceSyntax,
    Token,
    ValueSyntax,
)
from textir.grammar.source.expander import is_layer
from textir.grammar.source.expressions import callee_of
from textir.grammar.source.limits import MAX_DEPTH
from textir.grammar.source.patterns import Trip, family_size, names_of
from textir.grammar.source.syntax import (
    AliasSyntax,
    AssignmentSyntax,
    CallSyntax,
    LoopSyntax,
    PathSyntax,
    SourceSyntax,
    SubscriptSyntax,
    inner_parts,
)

Kind = Literal["value", "weight", "dim", "layer", "attribute", "number"]
SELF = "self."
#: Past these, a loop counts as its first trip, and a family or a layer's calls are cut short.
_MOST_STEPS, _MOST_NAMES = 100_000, 20_000
_DIM = re.compile(r"(?<![\w.])[A-Za-z_][\w.]*+(?!\()")
_LOOP_NUMBER = re.compile(r"\{([A-Za-z_]\w*)[-+ \d]*\}")


@dataclass(eq=False)
class NameSite:
    """A name at one place. In a loop or a layer, it may refer to several definitions."""

    token: Token
    kind: Kind
    defines: bool
    targets: dict[NameSite, None] = field(default_factory=dict)
    #: For a definition, from where to where a statement can read it.
    reach: tuple[int, int] = (0, 0)


def spelled_out(token: Token, trip: Trip) -> list[str]:
    with suppress(Mistake):
        if family_size(token) <= _MOST_NAMES:
            return names_of(token, trip)
    return []


def _has_dims(function: GraphSyntax) -> bool:
    return not isinstance(function, FunctionSyntax) or is_layer(function)


class NameLinks:
    """Follows the statements as the reader does, but each layer once, whether called or not."""

    def __init__(self, syntax: SourceSyntax, text: str) -> None:
        self._text, self._steps = text, 0
        self._found: dict[int, NameSite] = {}
        self.table: dict[str, NameSite] = {}
        self.dims: dict[str, NameSite] = {}
        self.functions: dict[tuple[str, str], FunctionSyntax] = {}
        #: By the start of a function: its calls with their labels, and what it reads of `self`.
        self._calls: dict[int, dict[tuple[int, str], None]] = defaultdict(dict)
        self._owned: dict[int, dict[tuple[str, int], Token]] = defaultdict(dict)
        #: By the same, each thing that `self.` stands for.
        self.selves: dict[int, dict[str, None]] = defaultdict(dict)
        self._root: GraphSyntax = syntax.graph
        self._loops: dict[str, NameSite] = {}
        self._trip: dict[str, int] = {}
        self._later: list[tuple[str, Token, ChainMap[str, NameSite]]] = []
        for function in syntax.functions:
            stated = (e.value for e in function.header.items if e.key.value == "domain")
            domain = next((each.value for each in stated if isinstance(each, Token)), "")
            self.functions.setdefault((domain, function.name.value), function)
        self._read_table(syntax.table.items if syntax.table else [])
        for root in (syntax.graph, *syntax.functions):
            self._read_root(root)
        for root in (syntax.graph, *(f for f in syntax.functions if not is_layer(f))):
            self._follow_calls(root.start, "", 0)
        self.mentions = [self._found[start] for start in sorted(self._found)]

    def at(self, offset: int) -> NameSite | None:
        """The number in `present.{i}` is a name within a name, and the inner one counts."""
        around = (m for m in reversed(self.mentions) if m.token.start <= offset <= m.token.end)
        return next(around, None)

    def related(self, mention: NameSite) -> list[NameSite]:
        """Return all that must be spelled alike: a definition, its uses, and theirs in turn."""
        links: dict[NameSite, list[NameSite]] = defaultdict(list)
        for use in self.mentions:
            for target in use.targets:
                links[use].append(target)
                links[target].append(use)
        group, waiting = {mention}, [mention]
        while waiting:
            fresh = set(links[waiting.pop()]) - group
            group |= fresh
            waiting += fresh
        return [each for each in self.mentions if each in group]

    def _define(self, token: Token, kind: Kind) -> NameSite:
        return self._found.setdefault(token.start, NameSite(token, kind, True))

    def _use(self, token: Token, target: NameSite) -> None:
        use = self._found.setdefault(token.start, NameSite(token, target.kind, False))
        use.targets[target] = None

    def _names(self, token: Token) -> list[str]:
        self._steps += 1
        for found in _LOOP_NUMBER.finditer(token.text) if token.text[:1] != '"' else ():
            if loop := self._loops.get(found[1]):
                self._use(Token("NAME", found[1], token.start + found.start(1)), loop)
        return spelled_out(token, self._trip)

    def _read_table(self, rows: list[ValueSyntax | AliasSyntax]) -> None:
        for token in (row.name for row in rows if row.name):
            self.table |= dict.fromkeys(self._names(token), self._define(token, "weight"))
        for row in rows:
            if isinstance(row, AliasSyntax) and row.target.value in self.table:
                self._use(row.target, self.table[row.target.value])

    def _read_root(self, root: GraphSyntax) -> None:
        self._root, self._later = root, []
        if isinstance(root, FunctionSyntax):
            self._define(root.name, "layer")
            for token in parameters_of(root).values():
                self._define(token, "attribute")
        self._graph(root, ChainMap())
        for name, token, scope in self._later:  # standard text may be unsorted
            if name in scope:
                self._use(token, scope[name])

    def _trips(self, loop: LoopSyntax) -> Iterator[None]:
        around, name = (self._loops, self._trip), loop.variable.text
        self._loops = self._loops | {name: self._define(loop.variable, "number")}
        self._loops[name].reach = loop.body.start, loop.body.end
        for number in loop.trips or [0]:
            self._trip = around[1] | {name: number}
            yield
            self._steps += 1
            if self._steps > _MOST_STEPS:
                break
        self._loops, self._trip = around

    def _entries(self, items: Iterable[Any], states_dims: bool = False) -> Iterator[ValueSyntax]:
        for item in items:
            if isinstance(item, LoopSyntax):
                for _ in self._trips(item):
                    yield from self._entries(item.body.items, states_dims)
                continue
            if item.type and _has_dims(self._root):
                self._read_dims(item.type.start, item.type.end, states_dims)
            yield item

    def _read_dims(self, start: int, end: int, states_dims: bool) -> None:
        for found in _DIM.finditer(self._text, self._text.find("[", start, end) + 1 or end, end):
            token = Token("NAME", found[0], found.start())
            if (dim := self.dims.get(found[0])) and dim.token.start != token.start:
                self._use(token, dim)
            elif states_dims:
                self.dims[found[0]] = self._define(token, "dim")

    def _graph(self, graph: GraphSyntax, outer: ChainMap[str, NameSite]) -> None:
        scope = outer.new_child()
        is_main = graph is self._root and not isinstance(graph, FunctionSyntax)
        for entry in self._entries(graph.inputs.items, is_main):
            for name in self._bind(entry.name, scope, graph.body.start, graph):
                if is_main and name in self.table:  # its default
                    scope[name].targets[self.table[name]] = None
        for entry in self._entries(graph.declarations.items):
            if entry.is_tensor and entry.name and entry.name.value in scope.maps[0]:
                self._read(entry.name, scope)
            elif entry.is_tensor:
                self._bind(entry.name, scope, graph.body.start, graph)
        self._statements(graph.body.items, scope, graph)
        for entry in self._entries([*graph.outputs.items, *graph.declarations.items]):
            if entry.name and not entry.is_tensor:
                self._read(entry.name, scope)

    def _bind(
        self, token: Token | None, scope: ChainMap[str, NameSite], since: int, graph: GraphSyntax
    ) -> list[str]:
        if token is None or not token.value or token.text.startswith(SELF):
            return []
        mention, names = self._define(token, "value"), self._names(token)
        mention.reach = since, graph.body.end
        scope.update(dict.fromkeys(names, mention))
        return names

    def _statements(
        self, items: Iterable[Any], scope: ChainMap[str, NameSite], graph: GraphSyntax
    ) -> None:
        for item in items:
            if isinstance(item, AssignmentSyntax):
                labels = self._names(item.label) if item.label else []
                self._expression(item.value, scope, next(iter(labels), ""))
                for token in item.targets:
                    self._bind(token, scope, item.end, graph)
            else:
                for _ in self._trips(item):
                    self._statements(item.body.items, scope, graph)

    def _expression(self, whole: Any, scope: ChainMap[str, NameSite], label: str) -> None:
        waiting = [whole]
        while waiting:
            part = waiting.pop()
            if isinstance(part, GraphSyntax):
                self._graph(part, scope)
                continue
            if isinstance(part, PathSyntax):
                self._read(part.parts[0], scope)
            elif isinstance(part, CallSyntax):
                self._call(part, label if part is whole else "")
            inner = [*inner_parts(part)]
            if isinstance(part, SubscriptSyntax):
                new_axes = (each for each in inner[1:] if isinstance(each, PathSyntax))
                skipped = {id(each) for each in new_axes if each.parts[0].text == "None"}
                inner = [each for each in inner if id(each) not in skipped]
            waiting += inner

    def _read(self, token: Token, scope: ChainMap[str, NameSite]) -> None:
        if token.text.endswith(".shape") and not (token.text in scope or token.text in self.table):
            token = Token("NAME", token.text.removesuffix(".shape"), token.start)
        dims = self.dims if _has_dims(self._root) else {}
        for name in self._names(token):
            if token.text.startswith(SELF):
                self._owned[self._root.start][name.removeprefix(SELF), token.start] = token
                continue
            places = (scope, self._loops, self.table, dims)
            if target := next((place[name] for place in places if name in place), None):
                self._use(token, target)
            else:
                self._later.append((name, token, scope))

    def _call(self, call: CallSyntax, label: str) -> None:
        function = self.functions.get(callee_of(call))
        if function:
            self._use(callee_token(call), self._define(function.name, "layer"))
        if function and is_layer(function):
            self._calls[self._root.start][function.start, label] = None
        for attribute in call.attributes.items if call.attributes else ():
            self._parameter(attribute.name, function)
            if isinstance(given := attribute.value, ReferenceSyntax):
                self._parameter(given.name, self._root)
            elif isinstance(given, Token) and given.type == "NAME":
                if given.text.startswith(SELF) or self.table.keys() & self._names(given):
                    self._read(given, ChainMap())

    def _parameter(self, token: Token, function: GraphSyntax | None) -> None:
        if isinstance(function, FunctionSyntax) and token.value in parameters_of(function):
            self._use(token, self._define(parameters_of(function)[token.value], "attribute"))

    def _follow_calls(self, function: int, prefix: str, depth: int) -> None:
        selves = self.selves[function]
        if prefix in selves or len(selves) > _MOST_NAMES or depth > MAX_DEPTH:
            return
        selves[prefix] = None
        for (name, _), token in self._owned[function].items():
            if row := self.table.get(prefix + name):
                self._use(token, row)
        for callee, label in self._calls[function]:
            self._follow_calls(callee, f"{prefix}{label}." if label else prefix, depth + 1)


def parameters_of(function: FunctionSyntax) -> dict[str, Token]:
    tokens = (each if isinstance(each, Token) else each.name for each in function.parameters)
    return {token.value: token for token in tokens}


def callee_token(call: CallSyntax) -> Token:
    """Return the operator's own name, without its domain."""
    last = call.callee.parts[-1]
    name = last.text if last.text[0] == '"' else last.text.rpartition(".")[2]
    return Token("NAME", name, last.end - len(name))
