"""Finding what a NAME means: a name, a unique ending, a glob, a layer, or what textir shows."""

from __future__ import annotations

import re
from bisect import bisect_left, insort
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple

from textir.analysis.keyed import grouped
from textir.analysis.layers.branches import SEPARATOR, exclude_each_other, subgraphs_named
from textir.analysis.layers.inlined import Inlined
from textir.analysis.layers.layer import Layer, spell_layers
from textir.analysis.layers.lookup import LayerNames
from textir.analysis.layers.tree import Layers, layer_tree
from textir.analysis.shown_names import ShownNames
from textir.analysis.shown_selection import is_own, shown_as
from textir.errors import Error, clip, quoted, suggestion
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.structure import LocalChange, Structure
from textir.ir.tensor import Constant, Tensor
from textir.ir.walk import all_graphs, defined, nested, roots
from textir.numbered import glob_matcher


class Found(NamedTuple):
    """A node or a value that a name selected, with the graph in which it lies."""

    scope: Graph
    item: Node | Tensor

    @property
    def node(self) -> Node | None:
        """The node itself, or the one that produces the value."""
        return self.item if isinstance(self.item, Node) else self.item.producer

    @property
    def values(self) -> list[Tensor]:
        """The value itself, or those that the node produces."""
        if isinstance(self.item, Node):
            return [tensor for tensor in self.item.outputs if tensor.name]
        return [self.item]


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def live_values(scope: Graph) -> list[Tensor]:
    """Return the values that a graph defines, without the weights that an edit has orphaned."""
    returned = {*scope.inputs, *scope.outputs}
    own = defined(scope) | {t: None for t in scope.mentioned() if isinstance(t, Constant)}
    return [
        t
        for t in own
        if t.readers or not isinstance(t, Constant) or t in returned or scope.initializers.get(t)
    ]


class Index:
    """A model's nodes, values and layers by name, as when first asked for or last updated."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._names: dict[Node | Tensor, str] = {}  # under which each is in `_by_name`
        self.whole = self  # of which this may show only a part

    def within(self, scopes: Container[Graph]) -> Index:
        """Return an index of what lies in some of the graphs."""
        view = Index(self.graph)
        view.everything = [found for found in self.everything if found.scope in scopes]
        view.whole = self
        return view

    @cached_property
    def everything(self) -> list[Found]:
        found: list[Found] = []
        seen: set[Tensor] = set()
        for scope in all_graphs(self.graph):
            values = [t for t in live_values(scope) if t not in seen]
            seen.update(values)
            found += [Found(scope, tensor) for tensor in values]
            found += [Found(scope, node) for node in scope.nodes if node.name]
        return found

    @cached_property
    def _by_name(self) -> dict[str, list[Found]]:
        self._names = {found.item: found.item.name for found in self.everything}
        return grouped(self.everything, lambda found: found.item.name)

    @cached_property
    def _backwards(self) -> list[str]:
        """Each name spelled backwards, in order, so that those with one ending stand together."""
        return sorted([name[::-1] for name in self._by_name])

    def update(self, change: LocalChange, structure: Structure) -> None:
        for part in ("everything", "tree", "inlined", "_layer_names", "shown_names"):
            vars(self).pop(part, None)
        if "_by_name" in vars(self):
            for node in (*change.removed, *change.nodes):
                self._move(node, node.name if node in structure.rank else "")
            for tensor in change.values:
                self._move(tensor, tensor.name if structure.is_stored(tensor) else "")

    def _move(self, item: Node | Tensor, name: str) -> None:
        old, backwards = self._names.get(item, ""), vars(self).get("_backwards")
        if old == name:
            return
        if old:
            del self._names[item]
            self._by_name[old] = [found for found in self._by_name[old] if found.item is not item]
            if not self._by_name[old]:
                del self._by_name[old]
                if backwards is not None:
                    del backwards[bisect_left(backwards, old[::-1])]
        if name:
            if backwards is not None and name not in self._by_name:
                insort(backwards, name[::-1])
            self._names[item] = name
            self._by_name.setdefault(name, []).append(Found(self.graph, item))

    def named(self, name: str) -> list[Found]:
        return self._by_name.get(name, [])

    def values_named(self, name: str) -> list[Found]:
        return [found for found in self.named(name) if isinstance(found.item, Tensor)]

    def nodes_named(self, name: str) -> list[Found]:
        return [found for found in self.named(name) if isinstance(found.item, Node)]

    def ending_in(self, ending: str) -> list[Found]:
        wanted, backwards = ending[::-1], self._backwards
        position, found = bisect_left(backwards, wanted), []
        while position < len(backwards) and backwards[position].startswith(wanted):
            found += self._by_name[backwards[position][::-1]]
            position += 1
        return found

    def all(self, name: str, only_looks: bool = False) -> list[Found]:
        """Return all that a glob or a shown name means, or what another means in each branch."""
        exact = self.named(name)
        if not exact and (shown := self.shown(name, only_looks=only_looks)):
            return self._one_of_each_branch(name, shown) if "…" in name else shown
        if exact or not is_glob(name):
            exact = exact or self.within_branch(name)
            return self._in_each_branch(name, exact) or [self._single(name, exact)]
        matches = glob_matcher(name).match
        if found := [found for found in self.everything if matches(found.item.name)]:
            return found
        raise Error(self._only_layers(name) or f"no name matches {quoted(name)}")

    def one(self, name: str) -> Found:
        found = self.all(name)
        return self._single(name, found) if is_glob(name) else self._only(name, found)

    def one_per_branch(self, name: str) -> list[Found]:
        """Return the one thing that a name or a glob means, or the one so named in each branch."""
        if is_glob(name) and not self.named(name):
            return [self.one(name)]
        return self._one_of_each_branch(name, self.all(name))

    def _one_of_each_branch(self, name: str, found: list[Found]) -> list[Found]:
        scopes = {each.scope for each in found}
        is_apart = len(found) == len(scopes) > 1 and exclude_each_other(self.graph, scopes)
        return found if is_apart else [self._only(name, found)]

    def only_ending(self, ending: str) -> str:
        """Return the one name that an ending means, if there is one."""
        found = self.narrowed(ending, [])
        return found[0].item.name if len(found) == 1 or self._in_each_branch(ending, found) else ""

    def ends_a_name(self, ending: str) -> bool:
        """Whether it is the last steps of just one name, as "fc.bias" is, but not "c.bias"."""
        name = self.only_ending(ending)
        return bool(name) and not re.match(r"\w\w", name[-len(ending) - 1 :])

    def matches_a_name(self, name: str) -> bool:
        """Whether it is a glob that selects a node or a value."""
        return is_glob(name) and any(map(glob_matcher(name).match, self._by_name))

    def located(self, items: Sequence[Node | Tensor]) -> list[Found]:
        """Return those of some nodes and values that the model has, each with its graph."""
        homes = {each.item: each for each in self.everything} if items else {}
        homes |= {x: Found(x.graph, x) for x in items if isinstance(x, Node) and x.graph}
        return [homes[item] for item in items if item in homes]

    @cached_property
    def shown_names(self) -> ShownNames:
        return ShownNames(self.graph) if self.whole is self else self.whole.shown_names

    def shown(self, name: str, in_full: bool = False, only_looks: bool = False) -> list[Found]:
        """Return what a name stands for where textir shows it, if it is not the model's own.

        A layer stands for its result. `in_full` leaves out what a function calls its values.
        Unless the caller `only_looks`, a word that is also the last of another name is refused.
        """
        return shown_as(self, name, in_full, only_looks)

    def within_branch(self, name: str) -> list[Found]:
        """Return what BRANCH.NAME may mean, unless all of it is the ending of a name."""
        for gap in () if self.ending_in(name) else SEPARATOR.finditer(name):
            lead, rest = name[: gap.start()], name[gap.end() :]
            found = self.ending_in(rest) if lead and rest else []
            if any(each.scope is not self.graph for each in found):
                # A node is the same in all calls of its function, so no call can pick it.
                bodies = [x.body for same in self._layer_names.meanings(lead) for x in same]
                branches = [body.graph for body in bodies if body and not body.calls]
                scopes = {s for branch in branches or self._subgraphs(lead) for s in nested(branch)}
                if found := [each for each in found if each.scope in scopes]:
                    return [f for f in found if f.item.name == rest] or _whole(found, rest)
        return []

    def named_in_full(self, name: str) -> list[Found]:
        """Like `named`, but a branch may come first."""
        return self.named(name) or [
            found for found in self.within_branch(name) if name.endswith(found.item.name)
        ]

    def _subgraphs(self, name: str) -> list[Graph]:
        return [body for root in roots(self.graph) for body in subgraphs_named(name, root)]

    def narrowed(self, name: str, found: list[Found]) -> list[Found]:
        """Return what a name may mean, of those `found` by it or else of those that end in it."""
        if not found and name:
            found = _whole(self.ending_in(name), name)
        elif any(each.scope is self.graph for each in found) and not is_glob(name):
            found = [each for each in found if each.scope is self.graph]
        # A node and its own output are one thing; the value is the more precise of the two.
        nodes = {each.item for each in found if isinstance(each.item, Node)}
        values = [each for each in found if isinstance(each.item, Tensor)]
        return values if len(values) == 1 and nodes <= {values[0].node} else found

    def _in_each_branch(self, name: str, found: list[Found]) -> list[Found]:
        """Return the one thing in each of an If's branches that has one and the same name."""
        by_scope = grouped(self.narrowed(name, found), lambda each: each.scope)
        if len(by_scope) < 2:
            return []
        meant = [each for same in by_scope.values() for each in self.narrowed(name, same)]
        if len(meant) > len(by_scope) or len({each.item.name for each in meant}) > 1:
            return []
        return meant if exclude_each_other(self.graph, by_scope) else []

    def _single(self, name: str, found: list[Found]) -> Found:
        return self._only(name, self.narrowed(name, found))

    def _only(self, name: str, found: list[Found]) -> Found:
        if len(found) == 1:
            return found[0]
        if not found:
            raise Error(
                self._only_layers(name) or f"nothing is named {quoted(name)}{self._hint(name)}"
            )
        meant = {each.item for each in found}
        found = [each for each in self.everything if each.item in meant]  # in the model's order
        lines = [f"\n  {self._describe(each)}" for each in found[:8]]
        more = f"\n  and {len(found) - 8:,} more" if len(found) > 8 else ""
        raise Error(f"{quoted(name)} could mean any of these:{''.join(lines)}{more}")

    def _hint(self, name: str) -> str:
        names = [found.item.name for found in self.everything]
        holding = sorted((n for n in names if name and name.lower() in n.lower()), key=len)
        if holding:
            return f"; did you mean {' or '.join(map(quoted, holding[:3]))}?"
        if "/" not in name:
            names += self.layer_names()
        depth = name.count("/") + 1
        return suggestion(name, names, 3) or suggestion(
            name, {"/".join(known.split("/")[-depth:]) for known in names}, 3
        )

    def _describe(self, found: Found) -> str:
        what = found.item.op if isinstance(found.item, Node) else "value"
        where = "" if found.scope is self.graph else f" in {clip(found.scope.name)}"
        is_shared = isinstance(found.scope, Function) and any(
            other.scope is not found.scope for other in self.named(found.item.name)
        )
        lead = f"{found.scope.name}." * is_shared
        return f"{clip(lead + found.item.name)}  ({clip(what)}{where})"

    @cached_property
    def tree(self) -> Layers:
        """The layers of the whole model."""
        return layer_tree(self.graph)

    @cached_property
    def inlined(self) -> Inlined | None:
        """The model without its calls, if it has any."""
        return Inlined(self.tree) if any(each.is_call for each in self.tree.instances) else None

    @cached_property
    def _layer_names(self) -> LayerNames:
        return LayerNames(self.tree.root)

    def layer_names(self) -> dict[str, Layer]:
        """Return the names to offer: outer layers first, and those within one branch last."""
        layers = sorted(self.tree.root.walk()[1:], key=lambda layer: len(layer.plain))
        return {x.common_name or x.name: x for x in layers} | {x.name: x for x in layers}

    def layers_named(self, name: str) -> list[Layer]:
        """Return the layers that a name means, in every branch; none if a node or value wins."""
        if self.named(name):
            return []
        if is_glob(name):
            return [] if self.matches_a_name(name) else self.layers_matching(name)
        rivals = self.narrowed(name, [])
        if rivals and self._subgraphs(name):  # a branch has no longer name to go by
            rivals = []
        if len(rivals) == 1 or (rivals and len(self.layer_meanings(name)) > 1):
            return []
        return self.layers_matching(name)

    def layers_matching(self, name: str) -> list[Layer]:
        """Like `layers_named`, where nothing but a layer can be meant."""
        meanings = self.layer_meanings(name)
        if len(meanings) > 1:
            spelled = spell_layers(layer for meaning in meanings for layer in meaning)
            raise Error(f"{quoted(name)} could mean any of these layers: {clip(spelled, 300)}")
        return meanings[0] if meanings else []

    def require_layers(self, name: str) -> list[Layer]:
        """Like `layers_matching`, but it is an error if there are none."""
        if layers := self.layers_matching(name):
            return layers
        raise Error(f"no layer is named {quoted(name)}{suggestion(name, self.layer_names(), 3)}")

    def layer_meanings(self, name: str) -> list[list[Layer]]:
        """Return the layers for each way to read a name."""
        if (own := self.own_layers(name)) or is_glob(name) or is_own(self, name):
            return own
        layers = self.shown_names.layers(name, self.tree)
        return [layers] if layers else []

    def own_layers(self, name: str) -> list[list[Layer]]:
        """Like `layer_meanings`, but by their paths alone."""
        return self._layer_names.meanings(name) or self._as_in_a_diff(name)

    def _as_in_a_diff(self, name: str) -> list[list[Layer]]:
        """Read "y/else_branch", or "domain.Function.layer", which means that in every call."""
        for function in self.graph.functions:
            title = ".".join([function.domain, function.name, *filter(None, [function.overload])])
            if name.startswith(f"{title}."):
                homes = dict.fromkeys(call.root for call in self.tree.by_graph.get(function, ()))
                readings = [LayerNames(home).meanings(name[len(title) + 1 :]) for home in homes]
                if any(readings):
                    return [[*chain(*same)] for same in zip_longest(*readings, fillvalue=[])]
        bodies = set(self._subgraphs(name))
        layers = [x for x in self.tree.root.walk() if x.body and x.body.graph in bodies]
        return [layers] if layers else []

    def _only_layers(self, name: str) -> str:
        if not self.layers_matching(name):
            return ""
        return f"{quoted(name)} means a layer, but a node or a value is needed here"

    def functions(self, name: str) -> list[Function]:
        """Return the overloads of the function so named, unless a node or a value has the name."""
        named = [f for f in self.graph.functions if name in (f.name, f"{f.domain}.{f.name}")]
        return named if named and not self.named(name) else []

    def value_names(self, names: Iterable[str]) -> list[str]:
        """Return the full names of the values that these mean, or BRANCH.NAME as it is given."""
        full = []
        for name in names:
            values = [tensor.name for found in self.all(name) for tensor in found.values]
            full += [name] if self.within_branch(name) else values
        return [*dict.fromkeys(full)]

    def value_name_or_as_given(self, name: str) -> str:
        """For an edit that has a better message of its own for an unknown name."""
        is_known = name and (self.ending_in(name) or self.shown(name))
        values = self.one(name).values if is_known else []
        return values[0].name if len(values) == 1 else name


def _whole(found: list[Found], ending: str) -> list[Found]:
    """The ending "Add" means ".../Add" rather than ".../BiasAdd"."""
    return [f for f in found if not f.item.name[-len(ending) - 1].isalnum()] or found


def nodes_of(layers: Iterable[Layer]) -> list[Found]:
    """Return the nodes of the layers' portions."""
    portions = (portion for layer in layers for portion in layer.portions())
    return [Found(instance.graph, node) for instance, nodes in portions for node in nodes]
