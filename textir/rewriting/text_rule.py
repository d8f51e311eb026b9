"""Running a rule that is written as text: matching it, checking a match, and replacing it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from textir.diagnostics import Diagnostic, warning
from textir.errors import Error, clip, plural, quoted
from textir.ir.attributes import AttributeRef
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.tensor import Tensor, Variable
from textir.ir.transaction import only_reading
from textir.ir.walk import defined
from textir.rewriting.attributes import inherit
from textir.rewriting.cycles import fed_back
from textir.rewriting.driver import Driver
from textir.rewriting.forms import Form
from textir.rewriting.matching import Match, Pattern, PatternNode
from textir.rewriting.merging import Excluded
from textir.rewriting.replacement import Prepared, element_type
from textir.rewriting.rule import Rule, Site
from textir.rewriting.schemas import check_against_schema
from textir.rewriting.splice import Splice, size_source
from textir.rewriting.values import FreeDim, RuleScope, Unknown

#: `rewrite` does as it is told. The others emit only operators of the model's opset, and the
#: library's own do not match where an attribute would be lost.
Manner = Literal["rewrite", "user", "library"]
#: How often what a rule made may be rewritten again, before the rules count as endless.
_MAX_GENERATIONS = 100
_ESCAPES = "an inner value is used elsewhere"


@dataclass
class RuleLog:
    """What the rules of one edit did, and what they share while they run."""

    excluded: Excluded = None
    replaced: Counter[str] = field(default_factory=Counter)
    #: Why matches were left, by the node at which they were found.
    skipped: dict[Node, str] = field(default_factory=dict)
    #: The same for a user's named rules, with the rule.
    declined: dict[Node, tuple[str, str]] = field(default_factory=dict)
    #: The rule that would match at a node and the opset that it needs; None at its other nodes.
    newer: dict[Node, tuple[str, int] | None] = field(default_factory=dict)
    #: For each rule, operator and attribute that was lost: the nodes, with the value.
    lost: dict[tuple[str, str, str], list[str]] = field(default_factory=dict)
    #: The rules that changed each node or took it away, in turn.
    changed_by: dict[Node, list[str]] = field(default_factory=dict)
    made_by: dict[Node, str] = field(default_factory=dict)
    #: How many replacements, one after another, led to each value.
    generations: dict[Tensor, int] = field(default_factory=dict)
    #: How many more replacements rules can make, if they are to come to an end.
    budget: float = float("inf")
    _places: dict[Driver, _Place] = field(default_factory=dict)

    def place(self, driver: Driver) -> _Place:
        if driver not in self._places:
            root = driver.root
            outer = {tensor.name: tensor for tensor in defined(root)}
            self._places = {
                driver: _Place(RuleScope(root, driver.facts), Namer.of_nodes(root), outer)
            }
        return self._places[driver]

    def warnings(self) -> Iterator[Diagnostic]:
        for (rule, op, name), nodes in self.lost.items():
            others = f", and in {plural(len(nodes) - 1, 'more place')}" if nodes[1:] else ""
            yield warning(
                f"{rule} loses {clip(op)}'s {clip(name)} = {nodes[0]}{others}; "
                f"carry it over as @{clip(name)}, or state it in the pattern"
            )


@dataclass
class _Place:
    """What rules share within one main graph or function."""

    scene: RuleScope
    node_names: Namer
    values: dict[str, Tensor]


@dataclass
class _Ready:
    """A match that can be replaced, with the attributes of each new node."""

    match: Match
    plan: Prepared
    results: dict[str, Tensor]
    nodes: list[Node]  # copies of the template's, not yet connected
    lost: list[tuple[Node, str]]


class TextRule(Rule):
    """Replaces the matches of one form. Within a sweep, no new node is part of a match."""

    def __init__(self, name: str, form: Form, ledger: RuleLog, manner: Manner) -> None:
        self.name, self.form, self._ledger, self._manner = name, form, ledger, manner
        self.operators, self.reach = {wanted.operator for wanted in form.roots}, form.reach
        self._changed: set[Graph] = set()
        self._opsets: dict[int, int | None] = {}

    def needed_opset(self, scene: RuleScope) -> int | None:
        opset = scene.facts.opset
        if opset not in self._opsets:
            if self._manner == "rewrite":
                self._opsets[opset] = None if self.form.opset_objection(scene, opset) else opset
            else:
                self._opsets[opset] = self.form.first_opset(scene)
        return self._opsets[opset]

    def enter(self, site: Site) -> None:
        self._ledger.place(site.driver)  # while the graph's nodes are still as listed

    def apply(self, node: Node, site: Site) -> bool:
        scene = self._ledger.place(site.driver).scene
        needed = self.needed_opset(scene)
        if needed is None:
            return False
        with only_reading():
            found = self.search(node, self.form.roots, site.driver, site.scope, None, site.passed)
            ready = next(found, None)
        if ready is None:
            return False
        if needed > scene.facts.opset:
            newer, going = self._ledger.newer, ready.match.owned
            if not any(other in newer for other in going):
                newer |= {**dict.fromkeys(going), node: (self.name, needed)}
            return False
        self._replace(ready, node, site)
        return True

    def search(
        self,
        node: Node,
        roles: Iterable[PatternNode],
        driver: Driver,
        scope: Graph,
        on_miss: Callable[[Match, str], None] | None = None,
        earlier: Collection[Node] | None = None,
    ) -> Iterator[_Ready]:
        """Yield the matches that can be replaced, in which `node` has one of the `roles`.

        `earlier` has all the nodes of `scope` that a match may depend on.
        """
        earlier = set(scope.nodes) if earlier is None else earlier
        excluded, place = self._ledger.excluded, self._ledger.place(driver)

        def may_take(other: Node) -> bool:
            is_here = any(home is scope for home in other.homes)
            return is_here and not (excluded and excluded(other))

        pattern = Pattern(self.form.goals, may_take, on_miss)
        for role in roles:
            if not role.accepts(node):
                continue
            for match in pattern.matches_at(role, node, Match(place.scene)):
                try:
                    yield self._prepare(match, driver, place, earlier)
                except Unknown as unknown:
                    is_escape = str(unknown).endswith(" is used elsewhere")
                    self._ledger.skipped[node] = _ESCAPES if is_escape else str(unknown)
                    if self._manner == "user":
                        self._ledger.declined.setdefault(node, (self.name, str(unknown)))
                    if on_miss:
                        on_miss(match, str(unknown))

    def _prepare(
        self, match: Match, driver: Driver, place: _Place, earlier: Collection[Node]
    ) -> _Ready:
        """Raise Unknown to say what stands in the way."""
        form, scene, going = self.form, place.scene, match.owned
        if escaping := match.escaping(form.results.values(), driver.pinned):
            raise Unknown(f"{quoted(escaping.name)} is used elsewhere")
        opset = self.needed_opset(scene) or scene.facts.opset
        results: dict[str, Tensor] = {}
        for name, slot in form.results.items():
            result = match.values.get(slot)
            if isinstance(result, Tensor) and any(result.producer is n for n in going):
                results[name] = result
            elif result is not None or not form.replacement.may_omit(name, opset):
                raise Unknown(f"no node that goes makes {quoted(name)}")
        if self._manner == "library" and any(n in scene.facts.failures for n in going):
            raise Unknown("one of the nodes is not valid")
        plan = form.replacement.plan(match, place.values, opset)
        sources: dict[Tensor, list[Tensor]] = {}
        for tensor, operand in plan.operands.items():
            if isinstance(operand, Tensor) and any(operand.producer is n for n in going):
                raise Unknown(f"the replacement reads {quoted(operand.name)}, which would go")
            if isinstance(operand, list):
                sizes = [size for size in operand if isinstance(size, FreeDim)]
                sources[tensor] = [size_source(size, set(going), scene)[0] for size in sizes]
            elif isinstance(operand, Tensor):
                sources[tensor] = [operand]
        if result := fed_back(form.replacement.template, sources, results, going, earlier):
            raise Unknown(f"{quoted(result.name)} would be computed from itself")
        new: dict[Node, list[object]] = {}
        for template in form.replacement.template.nodes:
            attributes = {**template.attrs, **plan.attributes[template]}
            node = Node(template.op, attrs=attributes, domain=template.domain)
            node.overload = template.overload
            made = [match.values.get(form.results.get(t.name), t) for t in template.outputs]
            new[node] = [*(plan.operands.get(t, t) for t in template.inputs), *made]
        old = {
            node: [*form.stated[wanted], *(name for n, name in plan.carried if n is node)]
            for wanted, node in match.nodes.items()
            if not wanted.shared
        }
        lost = list(inherit(new, old, scene))
        if lost and self._manner == "library":
            raise Unknown(f"{quoted(lost[0][0].label)} has the attribute {quoted(lost[0][1])}")
        if self._manner != "rewrite":
            for node, template in zip(new, form.replacement.template.nodes, strict=True):
                types = [
                    element_type(t, plan, scene) if t.name and plan.operands.get(t, t) else None
                    for t in template.inputs
                ]
                check_against_schema(node, types, len(template.outputs), opset)
        return _Ready(match, plan, results, list(new), lost)

    def _replace(self, ready: _Ready, root: Node, site: Site) -> None:
        ledger, place, going = self._ledger, self._ledger.place(site.driver), ready.match.owned
        template, results = self.form.replacement.template, ready.results
        omitted = {name: Variable("") for name in self.form.results.keys() - results.keys()}
        self._count(ready, [tensor for node in going for tensor in node.outputs], results)
        splice = Splice(site, place.scene, root, going, place.node_names)
        copier = splice.connect(template, ready.plan, results | omitted)
        nodes = [copier.connected(node) for node in template.nodes]
        for node, prepared, source in zip(nodes, ready.nodes, template.nodes, strict=True):
            for name, value in prepared.attrs.items():
                if name not in source.attrs or isinstance(source.attrs[name], AttributeRef):
                    node.attrs[name] = copier.value(value)
            node.attrs = {name: value for name, value in node.attrs.items() if value is not None}
            node.forms = {**(prepared.forms or {}), **(node.forms or {})} or None
            for ports, written in ((node.inputs, source.inputs), (node.outputs, source.outputs)):
                while ports and not ports[-1].name and written[len(ports) - 1].name:
                    ports.pop()
        age = max(ledger.generations[result] for result in results.values())
        ledger.generations.update({t: age for node in nodes for t in node.outputs if t.name})
        ledger.made_by.update(dict.fromkeys(nodes, self.name))
        splice.name(nodes, as_fused=self._manner != "rewrite")
        splice.finish(nodes)
        if not all(node.standard_op for node in nodes):
            # Inference stops at a custom operator, so what is known of its results gets declared.
            for result in results.values():
                if isinstance(result, Variable) and result.value_type is None:
                    is_main = site.driver.root is site.driver.model
                    result.value_type = place.scene.facts.stated(result) if is_main else None
        self._changed.add(site.scope)

    def _count(self, ready: _Ready, made: list[Tensor], results: dict[str, Tensor]) -> None:
        ledger = self._ledger
        # A later step of one fusion is not counted again.
        if not any(ledger.made_by.get(node) == self.name for node in ready.match.owned):
            ledger.replaced[self.name] += 1
        ledger.budget -= 1
        age = 1 + max(ledger.generations.get(tensor, 0) for tensor in made)
        ledger.generations.update(dict.fromkeys(results.values(), age))
        is_endless = age > _MAX_GENERATIONS or ledger.budget < 0
        if is_endless and self._manner == "user":
            raise Error(f"the rule {quoted(self.name)} never ends: what it makes is matched again")
        for node in ready.match.owned:
            ledger.changed_by.setdefault(node, []).append(self.name)
            ledger.skipped.pop(node, None)
        for node, name in ready.lost:
            subject = f"the rule {quoted(self.name)}" if self.name else "the replacement"
            place = f"{clip(str(node.attrs[name]), 60)} at {quoted(node.label)}"
            ledger.lost.setdefault((subject, node.op, name), []).append(place)

    def leave(self, site: Site) -> None:
        # A match with several results may have had readers of one before its last node.
        if site.scope in self._changed:
            self._changed.remove(site.scope)
            site.scope.nodes = sorted_nodes(site.scope)
