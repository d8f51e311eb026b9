"""The changes between one graph and its counterpart, once their nodes are paired."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress, count
from typing import Any, NamedTuple

from textir.analysis.describe import describe_tensor, describe_type
from textir.analysis.keyed import grouped
from textir.analysis.numbering import attribute_key
from textir.errors import clip
from textir.grammar.display.line_diff import increasing_run
from textir.ir.contents import ContentsTable
from textir.ir.data import TensorData
from textir.ir.declaration import Declaration
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.proto import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import captured
from textir.ir.wire import set_text
from textir.matching.changes import Change, ChangeKind, Comparison, NodeOrValue
from textir.matching.details import (
    attribute_change,
    field_changes,
    is_default,
    tensor_change,
)
from textir.matching.ends import Partners, by_name_or_place, without_unrelated
from textir.matching.fingerprints import Fingerprints
from textir.matching.function_pairs import Aliases
from textir.matching.learned import report_learned
from textir.matching.matcher import Matcher
from textir.matching.roles import Roles
from textir.matching.weight_pairs import WeightPairs
from textir.matching.weight_roles import is_weight
from textir.matching.wiring import Rewirings
from textir.numbered import spell_numbers
from textir.operators.constants import constant_value

_Holder = Node | Function


class _Topic(NamedTuple):
    """What a change is about: its name, and the item in each model that has one."""

    where: str
    old: NodeOrValue | None = None
    new: NodeOrValue | None = None


class DiffContext:
    """What the diffs of all the graphs and functions of two models share."""

    def __init__(self, result: Comparison, aliases: Aliases) -> None:
        self.result, self.aliases, self.contents = result, aliases, ContentsTable()
        self.weights, self.wiring = WeightPairs(result.values), Rewirings(result)
        self.roles = Roles(aliases)
        self.diffs: list[GraphDiff] = []

    def finish(self) -> None:
        """Report what can be told only once all graphs are paired."""
        self.wiring.finish()
        for diff in self.diffs:
            diff.report_lone_weights()


class GraphDiff:
    """Adds the changes of one pair of graphs, and of their subgraphs, to the comparison."""

    def __init__(self, context: DiffContext, old: Graph, new: Graph, prefix: str) -> None:
        context.diffs.append(self)
        self.context, self.result = context, context.result
        self.old, self.new, self.prefix = old, new, prefix
        self.ours, self.theirs = context.contents[old], context.contents[new]
        self.is_main = old is context.result.old

    def add(self, kind: ChangeKind, topic: _Topic, text: str, **more: Any) -> None:
        old, new = ([] if item is None else [item] for item in (topic.old, topic.new))
        where = self.prefix + topic.where
        self.result.changes.append(Change(kind, where, text, old=old, new=new, **more))

    def run(self, slots: Mapping[int, int] | None = None) -> None:
        """Pair first, from inputs to nodes to weights, since each step builds on the last.

        `slots` has the new place of each output of a branch, if some have moved.
        """
        result = self.result
        result.graphs[self.old] = self.new
        declared = (
            (self._fed(self.old), self._fed(self.new)),
            (self.ours.outputs, self.theirs.outputs),
        )
        # Callers of a model go by name; those of a subgraph or a function by position.
        fed, given = (
            by_name_or_place(*both) if self.is_main else dict(zip(*both, strict=False))
            for both in declared
        )
        if slots:
            before, after = declared[1]
            given = {before[a]: after[b] for a, b in slots.items()}
        sides, found = self._match(fed, given)
        roles = self.context.roles
        if self.is_main:
            related = roles.renumbered(without_unrelated(fed, given, sides, found), declared, found)
            if related != (fed, given):
                fed, given = related
                sides, found = self._match(fed, given)
        inputs = self._report_ends("input", *declared[0], fed)
        ends = self._report_ends("output", *declared[1], given)
        if self.is_main:
            result.inputs, result.outputs = dict(inputs), dict(ends)
        result.values.update(inputs)
        pairs = {node: found[node] for node in self.old.nodes if node in found}
        result.nodes |= pairs
        for ours, theirs in pairs.items():
            result.values |= {a: b for a, b in roles.outputs(ours, theirs) if a.name and b.name}
        weights = self.context.weights
        weights.taken.update(theirs for _, theirs in inputs)
        operands = [p for a, b in pairs.items() for p in zip(a.inputs, b.inputs, strict=False)]
        weights.by_slot(operands + ends)
        weights.by_content_or_name(self.ours.initializers, self.theirs.initializers)
        self.context.wiring.add((self.old, self.new), sides, pairs, ends, self.prefix)
        self._graph_fields()
        for ours, theirs in pairs.items():
            self._node(ours, theirs)
        for constant in self.ours.initializers:
            if isinstance(other := result.values.get(constant), Constant):
                self._tensor(_Topic(constant.name, constant, other), constant, other, other)
        self._declarations()
        position = {node: index for index, node in enumerate(self.new.nodes)}
        order = list(enumerate(position[theirs] for theirs in pairs.values()))
        result.reordered += len(order) - len(increasing_run(order))

    def _fed(self, graph: Graph) -> list[Declaration]:
        fed = set(true_inputs(graph))
        return [entry for entry in self.context.contents[graph].inputs if entry.tensor in fed]

    def _match(
        self, fed: Partners, given: Partners
    ) -> tuple[tuple[Fingerprints, Fingerprints], dict[Node, Node]]:
        """Pair the nodes, starting from these inputs and outputs."""
        inputs, values = {a.tensor: b.tensor for a, b in fed.items()}, self.result.values
        seen = [*self.old.inputs, *(captured(self.old) if self.prefix else ())]
        seeds = {a: b for a in seen if (b := inputs.get(a, values.get(a))) is not None}
        aliases = self.context.aliases
        sides = (
            Fingerprints(self.old, {ours: id(ours) for ours in seeds}, aliases[0]),
            Fingerprints(self.new, {b: id(a) for a, b in seeds.items()}, aliases[1]),
        )
        ends = [(a.tensor, given[a].tensor) for a in self.ours.outputs if a in given]
        return sides, Matcher(*sides, [*seeds.items(), *ends]).run()

    def _report_ends(
        self, role: str, ours: list[Declaration], theirs: list[Declaration], partner: Partners
    ) -> list[tuple[Tensor, Tensor]]:
        kind: ChangeKind = "interface" if self.is_main else "input"
        for entry in ours:
            if entry not in partner:
                self._lone(kind, entry.tensor, "-", f"{role} {describe_type(entry.type)}")
                continue
            old, new = entry.tensor, partner[entry].tensor
            topic = _Topic(old.name, old, new)
            if self.is_main and old.name != new.name:
                text = f"{role} renamed to {clip(new.name)}"
                self.add(kind, topic, text, gist=f"{role} renamed")
            elif old.name != new.name and role == "input":
                self.result.renames.append((old.name, new.name))
            if role == "input" and isinstance(old, Constant) != isinstance(new, Constant):
                change = "loses its" if isinstance(old, Constant) else "gains a"
                self.add(kind, topic, f"input {change} default")
            self._declaration(entry, partner[entry], kind if self.is_main else "type", f"{role} ")
        taken = set(partner.values())
        for entry in (entry for entry in theirs if entry not in taken):
            self._lone(kind, entry.tensor, "+", f"{role} {describe_type(entry.type)}")
        pairs = [(entry, partner[entry]) for entry in ours if entry in partner]
        if [other for _, other in pairs] != [entry for entry in theirs if entry in taken]:
            self.add(kind, _Topic(f"{role}s"), "reordered")
        return [(entry.tensor, other.tensor) for entry, other in pairs]

    def _lone(self, kind: ChangeKind, tensor: Tensor, sign: str, text: str, **more: Any) -> None:
        """Report something that only one model has."""
        items = (tensor, None) if sign == "-" else (None, tensor)
        self.add(kind, _Topic(tensor.name, *items), text, sign=sign, **more)

    def _declaration(
        self, ours: Declaration, theirs: Declaration, kind: ChangeKind, what: str
    ) -> None:
        topic = _Topic(ours.tensor.name, ours.tensor, theirs.tensor)
        if (before := ours.type) != (after := theirs.type):
            text = f"{describe_type(before)} → {describe_type(after)}"
            if before and after and describe_type(before) == describe_type(after):
                changes = field_changes(before.to_wire(), after.to_wire(), TypeProto)
                text = "; ".join(text for _, text in changes) or text
            gist = "" if kind == "interface" else "declared type"
            self.add(kind, topic, what + text, gist=gist)
        self._extras(topic, ValueInfoProto, ours.extra, theirs.extra)

    def _extras(self, topic: _Topic, message: Any, old: bytes, new: bytes) -> None:
        """Report changes in the protobuf fields that the IR does not model."""
        if old == new:
            return
        changes = list(field_changes(old, new, message))
        for name, text in changes:
            self.add("weight" if name.endswith("_data") else "doc", topic, text, gist=name)
        if not changes:
            self.result.encoding["empty fields"] = None

    def _graph_fields(self) -> None:
        old, new = self.old, self.new
        message = FunctionProto if isinstance(old, Function) else GraphProto
        wires = []
        for graph in (old, new):
            proto = message.FromString(graph.extra)
            if graph.doc_string:
                set_text(proto, "doc_string", graph.doc_string)
            wires.append(proto.SerializeToString())
        self._extras(_Topic(old.name or "graph"), message, *wires)
        if isinstance(old, Function) and isinstance(new, Function):
            self._attributes(_Topic("default"), old, new)
        elif old.name != new.name and self.is_main:
            text = f"name: {clip(old.name)} → {clip(new.name)}"
            self.add("header", _Topic("graph"), text, gist="graph name", counts_as="cosmetic")
        elif old.name != new.name:
            self.result.renames.append((old.name, new.name))

    def _node(self, ours: Node, theirs: Node) -> None:
        result, topic = self.result, _Topic(ours.label, ours, theirs)
        outputs = self.context.roles.outputs(ours, theirs)
        names = [(ours.name, theirs.name)]
        names += [(a.name, b.name) for a, b in outputs if a.name and b.name]
        result.renames += [pair for pair in dict.fromkeys(names) if pair[0] != pair[1]]
        weights = zip(ours.inputs, theirs.inputs, strict=False)
        names += [
            (a.name, b.name) for a, b in weights if not a.writers and result.values.get(a) is b
        ]
        result.renamed += any(old != new for old, new in names)
        given = tuple(tuple(bool(t.name) for t in node.outputs) for node in (ours, theirs))
        if given[0] != given[1]:
            used = (_spell_slots(list(compress(count(1), slots))) for slots in given)
            text = f"{clip(ours.op)} outputs: {' → '.join(used)}"
            self.add("operator", topic, text, exact=given)
        if (ours.domain, ours.blank_name) != (theirs.domain, theirs.blank_name):
            result.encoding["empty fields"] = None
        before, after = constant_value(ours), constant_value(theirs)
        if before and after and not ("value" in ours.attrs and "value" in theirs.attrs):
            if ours.attrs.keys() != theirs.attrs.keys():
                result.encoding["how constants are stored or shared"] = None
            self._values(topic, before, after, theirs.outputs[0])
        elif ours.attrs or theirs.attrs:
            self._attributes(topic, ours, theirs)
        self._extras(topic, NodeProto, ours.extra, theirs.extra)

    def _attributes(self, topic: _Topic, ours: _Holder, theirs: _Holder) -> None:
        before, after = _attributes_by_name(ours), _attributes_by_name(theirs)
        told: set[str] = set()
        if isinstance(ours, Node) and isinstance(theirs, Node):
            told = report_learned(self.result, ours, theirs, self.prefix + topic.where)
        for entry in before | after:
            name = entry[0]
            old, old_form = before.get(entry, (None, None))
            new, new_form = after.get(entry, (None, None))
            within = topic._replace(where=f"{topic.where}.{name}")
            extras = [form.extra if form else b"" for form in (old_form, new_form)]
            self._extras(within, AttributeProto, *extras)
            if name in told and not entry[1]:
                continue
            olds, news = (value if isinstance(value, list) else [value] for value in (old, new))
            alike = bool(olds) and len(olds) == len(news) and (olds is old) == (news is new)
            if alike and all(isinstance(value, Graph) for value in (*olds, *news)):
                prefix = f"{self.prefix}{topic.where}/{name}: "
                slots = None
                if isinstance(ours, Node) and isinstance(theirs, Node):
                    slots = self.context.roles.slots(ours, theirs)
                for body, other in zip(olds, news, strict=True):
                    GraphDiff(self.context, body, other, prefix).run(slots)
            elif alike and all(isinstance(value, Constant) for value in (*olds, *news)):
                for tensor, other in zip(olds, news, strict=True):
                    if isinstance(theirs, Node) and constant_value(theirs):
                        self._tensor(topic, tensor, other, theirs.outputs[0])
                    else:
                        self._tensor(within, tensor, other, None)
            elif (entry in before) != (entry in after) and old is new:
                verb = "removed" if entry in before else "added"
                self.add("attribute", topic, f"{clip(name)} {verb}")
            elif attribute_key(name, old) != attribute_key(name, new) or (
                old == [] and old_form and new_form and old_form.kind != new_form.kind
            ):
                self._attribute(topic, ours, name, old, new)

    def _attribute(self, topic: _Topic, holder: _Holder, name: str, old: Any, new: Any) -> None:
        op = f"{clip(holder.op)} " if isinstance(holder, Node) else ""
        text, gist, category = op + attribute_change(name, old, new), op + clip(name), None
        if isinstance(holder, Node) and (old is None or new is None):
            # What counts is the default of the opset that leaves the attribute out.
            if is_default(holder, name, *((new, self.old) if old is None else (old, self.new))):
                text, gist, category = f"{text}, the default", "default attribute", "cosmetic"
        exact = attribute_key(name, old, id), attribute_key(name, new, id)
        more = {"gist": gist, "facts": {"attribute": name}, "counts_as": category, "exact": exact}
        self.add("attribute", topic, text, **more)

    def _tensor(
        self, topic: _Topic, ours: Constant, theirs: Constant, value: Tensor | None
    ) -> None:
        old, new = ours.data, theirs.data
        if ours.name != theirs.name:
            self.result.renames.append((ours.name, theirs.name))
        self._values(topic, old, new, value)
        if old.content_key() == new.content_key():
            if _storage(old, self.result.old) != _storage(new, self.result.new):
                self.result.encoding["where or how tensors are stored"] = None
        self._extras(topic, TensorProto, old.extra, new.extra)

    def _values(
        self, topic: _Topic, old: TensorData, new: TensorData, value: Tensor | None
    ) -> None:
        """`value` is what nodes read the new tensor as; an attribute's has none."""
        if (exact := (old.content_key(), new.content_key()))[0] == exact[1]:
            return
        text, facts = tensor_change(old, new, self.result.deltas)
        if facts.get("differing") == 0 and old.elem_type == new.elem_type:  # one is sparse
            self.result.encoding["where or how tensors are stored"] = None
            return
        is_learned = value is not None and is_weight(value) and old.dims == new.dims
        more = {"gist": f"constant {describe_tensor(old)}", "facts": facts, "exact": exact}
        more["counts_as"] = "weights" if is_learned else "computation"
        self.add("attribute" if value is None else "weight", topic, text, **more)

    def report_lone_weights(self) -> None:
        """Report the initializers without a counterpart, unless they came or went with a node."""
        known = self.result.values, self.context.weights.taken, self.context.wiring.explained
        ends = {*self.old.outputs, *self.new.outputs}
        for contents, sign in ((self.ours, "-"), (self.theirs, "+")):
            for constant in contents.initializers:
                if not any(constant in tensors for tensors in known):
                    more = {"gist": "weight"}
                    if not (constant.readers or constant in ends or is_weight(constant)):
                        more = {"gist": "stored constant", "counts_as": "cosmetic"}
                    self._lone("weight", constant, sign, describe_tensor(constant.data), **more)

    def _declarations(self) -> None:
        """Report `value_info`, but not that of values which came or went."""
        values = self.result.values
        if not (self.ours.value_info or self.theirs.value_info):
            return
        theirs = grouped(self.theirs.value_info, lambda e: e.tensor.name if e.unused else e.tensor)
        for entry in self.ours.value_info:
            partner = entry.tensor.name if entry.unused else values.get(entry.tensor)
            if partner is not None and theirs.get(partner):
                self._declaration(entry, theirs[partner].pop(0), "type", "")
            elif partner is not None:
                self._unpaired_declaration(entry, "-")
        paired = {values[tensor] for tensor in self.old.mentioned() if tensor in values}
        for entry in (entry for entries in theirs.values() for entry in entries):
            if entry.unused or entry.tensor in paired:
                self._unpaired_declaration(entry, "+")

    def _unpaired_declaration(self, entry: Declaration, sign: str) -> None:
        text = f"declared as {describe_type(entry.type)}"
        self._lone("type", entry.tensor, sign, text, gist="declared type")


def _spell_slots(slots: list[int]) -> str:
    return spell_numbers(slots) if len(slots) > 4 else ", ".join(map(str, slots)) or "(none)"


def _attributes_by_name(holder: _Holder) -> dict[tuple[str, int], tuple[Any, Any]]:
    """Return each value with its form. A name that a file repeats is numbered."""
    return {
        (name, repeat): (holder.attrs[key], (holder.forms or {}).get(key))
        for name, keys in grouped(holder.attrs, str).items()
        for repeat, key in enumerate(keys)
    }


def _storage(data: TensorData, model: Graph) -> tuple[Any, ...]:
    typed = model.habits.typed_tensors if data.typed is None else data.typed
    return typed and not data.external, data.external
