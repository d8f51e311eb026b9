"""Bringing what lies in subgraphs out to the main graph, so that an edit can treat it as flat."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable

from textir.analysis.dependence import Dependence, Level
from textir.analysis.describe import describe_type
from textir.analysis.layers.caches import handed_on
from textir.analysis.sizes.facts import facts_of_every_turn
from textir.analysis.sizes.given import in_common
from textir.analysis.sizes.turns import may_resize
from textir.diagnostics import Reporter, note
from textir.errors import Error, quoted
from textir.ir.graph import Graph
from textir.ir.names import Namer, rename_values
from textir.ir.node import Node
from textir.ir.rewiring import ancestors, redirect_readers
from textir.ir.splicing import Splicer
from textir.ir.tensor import Tensor, Variable
from textir.ir.value_type import TENSOR, ValueType, is_size
from textir.ir.walk import defined, nested, nested_nodes
from textir.operators.traits import CONTROL_FLOW
from textir.passes.cleanup import remove_dead

#: For each subgraph of a node, some of the values that it defines.
_Within = list[list[Tensor]]


def holders_of(graph: Graph) -> dict[Graph, Node]:
    """Return the node that holds each subgraph, outer ones first."""
    return {body: node for node in nested_nodes(graph) for body in node.bodies()}


def homes_of(graph: Graph) -> dict[Tensor, Graph]:
    """Return the main graph or subgraph that defines each value."""
    return {tensor: scope for scope in nested(graph) for tensor in defined(scope)}


def around(scopes: Iterable[Graph | None], holders: dict[Graph, Node]) -> set[Graph]:
    """Return the subgraphs that these are or lie in."""
    found: set[Graph] = set()
    for scope in scopes:
        while scope is not None and scope in holders and scope not in found:
            found.add(scope)
            scope = holders[scope].graph
    return found


def keep_outputs(branching: Node, wanted: Container[Tensor]) -> None:
    """Drop the other outputs of an If, and what its branches return for them."""
    slots = [slot for slot, tensor in enumerate(branching.outputs) if tensor in wanted]
    branching.outputs = [branching.outputs[slot] for slot in slots]
    for body in branching.bodies():
        body.outputs = [body.outputs[slot] for slot in slots]


def branch_results(outputs: Iterable[Tensor]) -> dict[Tensor, list[Tensor]]:
    """Return the outputs that nothing reads, each followed by what an If's branches give for it."""
    found: dict[Tensor, list[Tensor]] = {}
    for tensor in (tensor for tensor in outputs if not tensor.readers):
        found[tensor] = handed_on(tensor)
        found |= branch_results(found[tensor])
    return found


class OneSided(Error):
    """One branch of an If computes a value, and the other nothing like it."""


class Lifting:
    """Puts each of some subgraphs in its node's place, but for Ifs of which both are meant."""

    def __init__(self, graph: Graph, scopes: Iterable[Graph | None], report: Reporter) -> None:
        self._graph, holders = graph, holders_of(graph)
        #: The Ifs that stay, the last first.
        self.kept: list[Node] = []
        #: The If's output that has replaced one of a branch.
        self.replaced: dict[Tensor, Tensor] = {}
        #: What the loops gave after their last turn, which nothing computes now, with their names.
        self.lost: dict[Tensor, str] = {}
        if not (meant := around(scopes, holders)):
            return
        self._splicer, self._types = Splicer(graph), facts_of_every_turn(graph).stated_types()
        for holder in reversed(dict.fromkeys(holders.values())):
            bodies, name = [body for body in holder.bodies() if body in meant], quoted(holder.label)
            if bodies and holder.standard_op not in CONTROL_FLOW:
                raise Error(f"it is not known how {name} runs its subgraphs, so no part can leave")
            if bodies[1:]:
                self.kept.append(holder)
            elif bodies and holder.op == "If":
                report(note(f"the piece is that of the branch {quoted(bodies[0].name)} alone"))
                self._lift(holder, bodies[0])
            elif bodies:
                report(note(f"the piece is one turn of the {holder.op} {name}"))
                self._feed(holder, bodies[0])
                self._lift(holder, bodies[0])

    def _feed(self, loop: Node, body: Graph) -> None:
        """What a loop handed its body becomes inputs. These need a rank: that of the first turn."""
        for slot, tensor in enumerate(body.inputs):
            known, first = self._types.get(tensor), self._types.get(loop.input(slot) or tensor)
            if known and known.shape is None and first and first.shape is not None:
                known = known.with_shape(None for _ in first.shape)
            if isinstance(tensor, Variable):
                tensor.value_type = known
        self._graph.inputs += body.inputs
        self.lost |= dict.fromkeys(loop.outputs, loop.label)
        loop.outputs.clear()

    def _lift(self, holder: Node, body: Graph) -> None:
        scope = holder.graph
        assert scope is not None
        for other in holder.bodies():
            if other is not body:
                self._splicer.forget(other)
        pairs = [(t, r) for t, r in zip(body.outputs, holder.outputs, strict=False) if t.writers]
        for tensor, result in zip(body.outputs, holder.outputs, strict=False):
            # What the If declares may be true only of the other branch, as for an empty cache.
            known = self._types.get(tensor)
            if known and known.shape and all(map(is_size, known.shape)):
                if isinstance(result, Variable) and result.value_type:
                    result.value_type = known
        nodes, place = scope.nodes[:], scope.nodes.index(holder)
        nodes[place : place + 1] = self._splicer.splice(scope, holder, body)
        scope.nodes = nodes
        moved = {old: new for old, new in reversed(pairs) if new.name and not old.writers}
        self.replaced = {old: moved.get(new, new) for old, new in self.replaced.items()} | moved

    def narrow(self, scope: Graph, results: list[Tensor], starts: list[Tensor]) -> None:
        """Let the Ifs that stay compute no more than what leads from `starts` to `results`."""
        for holder in [node for node in self.kept if node.graph is scope]:
            needed = ancestors(results, stop=starts)[1]
            keep_outputs(holder, needed)
            for body in holder.bodies():
                self.narrow(body, body.outputs, starts)
                remove_dead(body, functions=False)


class Crossing:
    """Takes values of subgraphs outward. Counterparts in the branches of an If become one."""

    def __init__(
        self, graph: Graph, report: Reporter, types: dict[Tensor, ValueType] | None = None
    ) -> None:
        """`types`, if they are at hand, gain those of the new values."""
        self._graph, self._report, self._types = graph, report, types or {}
        #: For each new value, the inner one that it stands for.
        self._origins: dict[Tensor, Tensor] = {}

    def as_outputs(self, values: Iterable[Tensor]) -> list[Tensor]:
        """Return values of the main graph that hold these. A loop stacks those of its turns."""
        return self._outward(values, self._returned)

    def as_inputs(self, values: list[Tensor]) -> list[Tensor]:
        """Return values that their readers read instead, which are inputs if they are new."""
        found = self._outward(values, self._fed)
        new = set(found).difference(values)
        self._graph.inputs += [tensor for tensor in found if tensor in new and tensor.value_type]
        return found

    def _outward(
        self, values: Iterable[Tensor], cross: Callable[[Node, _Within], dict[Tensor, Tensor]]
    ) -> list[Tensor]:
        graph, found = self._graph, list(values)
        homes = homes_of(graph)
        if all(homes.get(tensor, graph) is graph for tensor in found):
            return found
        self._types = self._types or facts_of_every_turn(graph).stated_types()
        self._names = Namer.of_values(graph)
        for holder in reversed(dict.fromkeys(holders_of(graph).values())):
            within = [[t for t in found if homes.get(t) is body] for body in holder.bodies()]
            if any(within):
                outer = cross(holder, within)
                homes |= dict.fromkeys(outer.values(), holder.graph or graph)
                found = list(dict.fromkeys(outer.get(tensor, tensor) for tensor in found))
        self._take_over_names([tensor for tensor in found if tensor in self._origins])
        return found

    def _take_over_names(self, new: list[Tensor]) -> None:
        graph = self._graph
        outer = Namer(tensor.name for tensor in defined(graph))
        names = {tensor: outer.fresh(self._origins.pop(tensor).name) for tensor in new}
        self._names.taken |= (taken := set(names.values()))
        inner = [tensor for tensor in homes_of(graph) if tensor.name in taken]
        rename_values(graph, {tensor: self._names.fresh(tensor.name) for tensor in inner} | names)

    def _paired(
        self, within: _Within, *keys: Callable[[Tensor], Hashable]
    ) -> list[tuple[Tensor, ...]]:
        """Group an If's values by `keys`, then names, then order. The types must be alike."""
        groups: list[tuple[Tensor, ...]] = []
        # Values of one name are each other's counterparts, or nobody's.
        shared = set(map(self._name, within[0])) & set(map(self._name, within[-1]))
        keys += (self._name, self._producer_name, lambda t: self._name(t) in shared and t)
        for key in keys:
            alike: dict[Hashable, tuple[list[Tensor], list[Tensor]]] = {}
            taken = {tensor for group in groups for tensor in group}
            for side, tensors in enumerate(within):
                for tensor in (tensor for tensor in tensors if tensor not in taken):
                    sort = self._sort(tensor), key(tensor)
                    alike.setdefault(sort, ([], []))[side].append(tensor)
            for ones, others in alike.values():
                groups += zip(ones, others, strict=True) if len(ones) == len(others) else ()
        taken = {tensor for group in groups for tensor in group}
        return groups + [(t,) for tensors in within for t in tensors if t not in taken]

    def _sort(self, tensor: Tensor) -> Hashable:
        known = self._types.get(tensor) or ValueType(0, None)
        return known.kind, known.elem_type, len(known.shape or ())

    def _name(self, tensor: Tensor) -> str:
        return self._origins.get(tensor, tensor).name

    def _producer_name(self, tensor: Tensor) -> Hashable:
        producer = self._origins.get(tensor, tensor).producer
        return (producer and producer.name) or tensor

    def _outer_value(self, group: tuple[Tensor, ...]) -> Variable:
        """Return a new value with the type that is true of all these."""
        outer = Variable(self._names.fresh(group[0].name))
        self._origins[outer] = self._origins.get(group[0], group[0])
        if all(tensor in self._types for tensor in group):
            self._types[outer] = in_common(self._types[group[0]], self._types[group[-1]].shape)
        return outer

    def _fed(self, holder: Node, within: _Within) -> dict[Tensor, Tensor]:
        outer: dict[Tensor, Tensor] = {}
        for group in self._paired(within):
            fed = self._outer_value(group)
            fed.value_type = self._types.get(fed)
            for tensor in group:
                redirect_readers(tensor, fed)
                outer[tensor] = fed
        return outer

    def _returned(self, holder: Node, within: _Within) -> dict[Tensor, Tensor]:
        if holder.standard_op not in CONTROL_FLOW:
            inner = next(tensor for tensors in within for tensor in tensors)
            raise Error(
                f"{quoted(inner.name)} lies within {quoted(holder.label)}, "
                "of which it is not known how it returns a value"
            )
        if holder.op != "If":
            if holder.op != "SequenceMap":  # which gives sequences
                self._require_one_shape(holder, within[0])
            return {tensor: self._stacked(holder, tensor) for tensor in within[0]}
        slots = {t: slot for body in holder.bodies() for slot, t in enumerate(body.outputs)}
        outer: dict[Tensor, Tensor] = {}
        groups = self._paired(within, lambda tensor: slots.get(tensor, tensor))
        for group in groups:
            slot, *others = {slots.get(tensor) for tensor in group}
            if slot is not None and not others and holder.outputs[slot].name:
                outer |= dict.fromkeys(group, holder.outputs[slot])
            elif group[1:]:
                outer |= dict.fromkeys(group, self._new_output(holder, group))
            else:
                side = group[0] in set(within[0])
                lone = [tensor for tensor in within[side] if (tensor,) in groups]
                why = self._mismatch(group[0], lone, quoted(holder.bodies()[side].name))
                raise OneSided(f"{why}, so it has no value outside {quoted(holder.label)}")
        return outer

    def _mismatch(self, tensor: Tensor, lone: list[Tensor], branch: str) -> str:
        """Say why a value has been paired with none of the `lone` ones of the other branch."""
        name, types = self._name(tensor), self._types
        others = [other for other in lone if self._name(other) == name] or lone
        if len(others) != 1 or self._sort(others[0]) == self._sort(tensor):
            return f"{quoted(name)} has no counterpart in the branch {branch}"
        return (
            f"{quoted(name)} has the type {describe_type(types.get(tensor))}, but "
            f"{quoted(self._name(others[0]))} in the branch {branch} "
            f"has {describe_type(types.get(others[0]))}"
        )

    def _require_one_shape(self, loop: Node, values: list[Tensor]) -> None:
        """Turns stack only if they differ in nothing that sizes a value, or its dims are known."""
        body, facts = loop.bodies()[0], facts_of_every_turn(self._graph)
        shapes = {t: Level.DATA if may_resize(facts, t) else Level.FIXED for t in body.inputs}
        turns = Dependence(body, {t: (Level.DATA, level) for t, level in shapes.items()})
        inner = homes_of(body)
        outer = {dim for t in facts.types if t not in inner for dim in facts.shape(t) or ()}
        for tensor in values:
            name, shape = quoted(self._name(tensor)), facts.shape(tensor)
            where = f"the turns of the {loop.op} {quoted(loop.label)}"
            if tensor in facts.types and facts.types[tensor].kind != TENSOR:
                raise Error(f"{name} is no tensor, so it cannot be stacked over {where}")
            is_known = shape is not None and all(is_size(dim) or dim in outer for dim in shape)
            if turns.of_shape(tensor) and not is_known:
                raise Error(
                    f"{name} cannot be stacked, since its shape may differ between {where}: "
                    f"it is {describe_type(facts.stated(tensor))}"
                )

    def _stacked(self, loop: Node, tensor: Tensor) -> Tensor:
        outer = self._new_output(loop, (tensor,))
        for name in {"scan_output_axes", "scan_output_directions"} & loop.attrs.keys():
            loop.attrs[name] = [*loop.attrs[name], 0]
        if (known := self._types.get(outer)) and known.shape is not None:
            self._types[outer] = known.with_shape((None, *known.shape))
        turns = f"each turn of the {loop.op} {quoted(loop.label)}"
        self._report(note(f"{quoted(self._name(outer))} has one entry for {turns}"))
        return outer

    def _new_output(self, holder: Node, group: tuple[Tensor, ...]) -> Tensor:
        holder.outputs.append(outer := self._outer_value(group))
        for body, tensor in zip(holder.bodies(), group, strict=True):
            result = tensor
            if tensor.producer is None or tensor in body.outputs:
                result = Variable(self._names.fresh(tensor.name))
                body.nodes.append(Node("Identity", inputs=[tensor], outputs=[result]))
            if isinstance(result, Variable):
                result.value_type = result.value_type or self._types.get(tensor)
            body.outputs.append(result)
        return outer
