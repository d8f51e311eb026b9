"""The one driver of rules: it tries them on a worklist of nodes, in running order.

A sweep tries one stage's rules on its worklist. Where a rule fires, the readers join the worklists
at once. The record of the whole sweep then adds the other neighbours of what changed. There is one
record for a sweep, since one for each rule would copy a shared value's readers again and again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from textir.analysis.sizes.facts import Facts
from textir.ir.changes import Changes
from textir.ir.graph import Graph
from textir.ir.names import Namer, keep_scopes_apart
from textir.ir.node import Node
from textir.ir.rewiring import pinned_values
from textir.ir.tensor import Constant, Tensor
from textir.ir.transaction import only_reading, transaction
from textir.ir.walk import nested_nodes
from textir.operators.traits import qualified_op
from textir.rewriting.rule import Rule, Site


class Stage:
    """Rules that are tried together, in their order, on the nodes that it `accepts`.

    One that `waits` is swept only when those that do not have nothing left to do. It then keeps
    its turn until it is done, so that another such stage cannot undo its work step by step.
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        accepts: Callable[[Node], bool] | None = None,
        subgraphs: bool = True,
        waits: bool = False,
    ) -> None:
        self.rules, self.accepts, self.subgraphs, self.waits = rules, accepts, subgraphs, waits
        self.worklist: set[Node] = set()
        self._index: dict[tuple[str | None, str], tuple[list[Rule], list[Rule], int]] = {}

    def rules_for(self, node: Node) -> tuple[list[Rule], list[Rule], int]:
        """Return the rules to try before a node's subgraphs and after, and their longest reach."""
        key = node.domain, node.op
        if key not in self._index:
            operator = qualified_op(node)
            rules = [r for r in self.rules if r.operators is None or operator in r.operators]
            self._index[key] = (
                [rule for rule in rules if rule.outside_in],
                [rule for rule in rules if not rule.outside_in],
                max((rule.reach for rule in rules), default=-1),
            )
        return self._index[key]


class Driver:
    """Rewrites one main graph or function, with its subgraphs. At first every node is waiting."""

    def __init__(self, root: Graph, model: Graph, stages: Sequence[Stage], facts: Facts) -> None:
        self.root, self.model, self._stages = root, model, stages
        #: As fresh as the last sweep with `Inference` among its rules left them.
        self.facts = facts
        #: The values that must keep their name and stay defined.
        self.pinned: set[Tensor] = set()
        self._touched: set[Tensor] = set()  # their facts or their producers changed in this sweep
        self._namer: Namer | None = None
        self.wake(nested_nodes(root))

    def fresh_name(self, wanted: str) -> str:
        self._namer = self._namer or Namer.of_values(self.root)
        return self._namer.fresh(wanted)

    def wake(self, nodes: Collection[Node]) -> None:
        """Put nodes on every worklist."""
        for stage in self._stages:
            stage.worklist.update(nodes)

    def touch(self, tensors: Iterable[Tensor]) -> None:
        """Take note that the facts or the producers of these values have changed."""
        for tensor in tensors:
            self._touched.add(tensor)
            if tensor.readers:
                self.wake(tensor.readers)

    def settle(self) -> None:
        """Sweep the stages in turn until no node is waiting. The rules must come to an end."""
        first = self._stages[0]
        if not any(rule.reach for rule in first.rules):
            # It needs no record: these rules see no neighbours, and all nodes wait for the others.
            self.sweep(first)
            keep_scopes_apart(self.root)
        eager = [stage for stage in self._stages if not stage.waits]
        begun: list[Stage] = []
        while self._is_waiting():
            for stage in self._stages:
                is_early = stage.waits and any(s.worklist for s in eager + begun if s is not stage)
                if stage.worklist and not is_early:
                    begun = [stage] if stage.waits else begun
                    with transaction() as edit:
                        self.sweep(stage)
                        keep_scopes_apart(self.root)  # inference finds a captured value by name
                    self._wake_around(edit.changes())

    def _is_waiting(self) -> bool:
        # A node that has gone, or that no graph here lists, would wait for ever.
        present = set(nested_nodes(self.root))
        for stage in self._stages:
            stage.worklist &= present
        return any(stage.worklist for stage in self._stages)

    def sweep(self, stage: Stage, scopes: Iterable[Graph] | None = None) -> None:
        """Try a stage's rules once on each waiting node, of the root or else of `scopes`."""
        self.pinned, self._namer = pinned_values(self.root), None
        self._touched = set()
        for scope in scopes or [self.root]:
            self._sweep(stage, Site(self, stage.worklist, scope))

    def _sweep(self, stage: Stage, site: Site) -> None:
        for rule in stage.rules:
            rule.enter(site)
        ahead, removed, worklist = site.ahead, site.removed, stage.worklist
        try:
            while ahead:
                node = ahead[0]
                if node not in removed and (node in worklist or (node._attrs and node.bodies())):
                    self._visit(stage, site, node)
                    worklist.discard(node)
                ahead.popleft()
                if node not in removed:
                    site.passed[node] = None
        finally:
            # An error leaves a model that is rewritten in part, but computes the same.
            site.scope.nodes = [*site.passed, *(node for node in ahead if node not in removed)]
        for rule in stage.rules:
            rule.leave(site)

    def _visit(self, stage: Stage, site: Site, node: Node) -> None:
        early, late, _ = stage.rules_for(node)
        accepted = True
        if stage.accepts:
            with only_reading():
                accepted = stage.accepts(node)
        if early and accepted and not self._try(early, site, node):
            return
        if stage.subgraphs and node._attrs:
            for body in node.bodies():
                self._sweep(stage, Site(self, stage.worklist, body, node, site))
        if accepted:
            self._try(late, site, node)

    def _try(self, rules: list[Rule], site: Site, node: Node) -> bool:
        """Return whether the node is still there."""
        outputs = node.outputs[:]
        for rule in rules:
            if rule.apply(node, site):
                self.touch(outputs)
                if node in site.removed:
                    return False
        return True

    def _wake_around(self, changes: Changes) -> None:
        """Wake what changed, and the nodes whose rules can see it."""
        changed = [node for node in changes.nodes if node.homes]
        for tensor in changes.tensors:
            changed += tensor.writers
            if isinstance(tensor, Constant) and self.facts.values.get(tensor) is not tensor.data:
                if self.facts.reenter(tensor, self.root):
                    self.touch([tensor])
        self.wake(changed)
        farthest = max(rule.reach for stage in self._stages for rule in stage.rules)
        tensors = self._touched.union(*(node.outputs for node in changed))
        # A rule may ask whether a value is read at all, or by one node alone.
        near = {node for tensor in changes.relinked for node in tensor.writers}
        near.update(*(t.readers for t in changes.relinked if len(t.readers) == 1))
        self._wake_within_reach(near, 1)
        seen: set[Node] = set()
        for distance in range(1, farthest + 1):
            nodes = {node for tensor in tensors for node in tensor.readers} - seen
            self._wake_within_reach(nodes, distance)
            seen |= nodes
            tensors = {tensor for node in nodes for tensor in node.outputs if tensor.name}

    def _wake_within_reach(self, nodes: set[Node], distance: int) -> None:
        for stage in self._stages:
            if any(rule.reach >= distance for rule in stage.rules):
                waking = [n for n in nodes - stage.worklist if stage.rules_for(n)[2] >= distance]
                stage.worklist.update(waking)


class Inference(Rule):
    """Refreshes the facts of each waiting node, and wakes the readers of those that changed."""

    reach = 0

    def enter(self, site: Site) -> None:
        facts = site.driver.facts
        with only_reading():
            before = {tensor: facts.types.get(tensor) for tensor in site.scope.inputs}
            facts.enter(site.scope, site.owner)
        site.driver.touch(t for t, known in before.items() if facts.types.get(t) != known)

    def apply(self, node: Node, site: Site) -> bool:
        with only_reading():
            site.driver.touch(site.driver.facts.refresh(node))
        return False
