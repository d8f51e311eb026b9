"""What has been worked out about a model, kept between edits and mended only where it is stale."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property

from textir.analysis.selection import Index
from textir.analysis.sizes.derivations import DerivationTable
from textir.analysis.sizes.facts import Facts
from textir.ir.changes import Changes
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.structure import LocalChange, Structure
from textir.ir.tensor import Variable
from textir.ir.transaction import Transaction, only_reading

_SERVING: ContextVar[tuple[AnalysisCache, Transaction] | None] = ContextVar("cache", default=None)


class AnalysisCache:
    """Each part is worked out on first use. Whoever keeps this must tell it of every change."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: Since `take`: the local changes in turn, or None after one that was not.
        self._steps: list[LocalChange] | None = []
        #: The nodes inferred again in those steps, or None if one came before the facts did.
        self._revisited: dict[Node, None] | None = {}
        self.derivations = DerivationTable()  # as of the last look at `facts`
        #: Whether the changes that `take` last gave altered a demand, and whether any has since.
        self.took_other_demands = self._has_other_demands = False
        self._seen = Changes()  # of the running edit

    @cached_property
    def structure(self) -> Structure:
        with only_reading():
            return Structure(self.graph)

    @cached_property
    def index(self) -> Index:
        return Index(self.graph)

    @cached_property
    def facts(self) -> Facts:
        """Of the main graph and its subgraphs, trusting what the model declares."""
        with only_reading():
            facts = Facts(self.graph, self.graph, trusting=True)
            facts.watcher = self.derivations.see
            facts.gather(self.graph)
        return facts

    @property
    def has_facts(self) -> bool:
        return "facts" in vars(self)

    def infer(self) -> None:
        """Work out the facts now, and what it takes to follow a change of them."""
        _ = self.structure, self.facts

    def prepare(self) -> None:
        """Call this before a change, for `take` to tell of it."""
        _ = self.structure
        self.take()

    def forget(self) -> None:
        for part in ("structure", "index", "facts"):
            vars(self).pop(part, None)
        self._steps = None

    def advance(self, changes: Changes) -> None:
        if not changes:
            return
        with only_reading():
            try:
                change = self.structure.advance(changes) if "structure" in vars(self) else None
                if change is None:
                    self.forget()
                    return
                if "index" in vars(self):
                    self.index.update(change, self.structure)
                if not self.has_facts:
                    self._revisited = None
                elif self._infer_again(change) and self.facts.has_stale_signature():
                    self.forget()
            except BaseException:
                self.forget()
                raise
        if self._steps is not None:
            self._steps.append(change)

    def _infer_again(self, change: LocalChange) -> bool:
        """Revisit the stale nodes in running order, going on only while their results change.

        Return whether the names of the inputs' dims may stand for other sizes now.
        """
        facts, structure = self.facts, self.structure
        is_in_doubt = bool(facts.signature.overruled) or any(
            tensor in change.fields for tensor in self.graph.inputs if isinstance(tensor, Variable)
        )
        for node in change.removed:
            self._has_other_demands |= node in facts.demands
            facts.forget(node)
        stale = set(change.nodes)
        for tensor in change.values:
            writer = structure.writer(tensor)
            if writer is None and not structure.is_used(tensor) and isinstance(tensor, Variable):
                facts.drop(tensor)
            elif writer is None:
                if tensor in change.fields or tensor not in facts.types:
                    if facts.reenter(tensor, self.graph):
                        stale.update(structure.readers(tensor))
            elif tensor in change.fields:
                stale.add(writer)
        waiting = [(structure.rank[node], id(node), node) for node in stale]
        heapq.heapify(waiting)
        while waiting:
            node = heapq.heappop(waiting)[2]
            if self._revisited is not None:
                self._revisited[node] = None
            demands = facts.demands.get(node)
            for tensor in facts.revisit(node):
                for reader in structure.readers(tensor):
                    if reader not in stale:
                        stale.add(reader)
                        heapq.heappush(waiting, (structure.rank[reader], id(reader), reader))
            if facts.demands.get(node) != demands:
                is_in_doubt = self._has_other_demands = True
        return is_in_doubt

    def take(self) -> tuple[LocalChange, list[Node] | None] | None:
        """Return all that changed since the last call, with the nodes inferred again, if local."""
        steps, revisited = self._steps, self._revisited
        self._steps, self._revisited = [], {}
        self.took_other_demands, self._has_other_demands = self._has_other_demands, False
        if steps is None:
            return None
        rank = self.structure.rank
        if any(node in rank for step in steps for node in step.removed):
            return None  # it may have come back in another place
        touched = {node: None for step in steps for node in (*step.nodes, *step.removed)}
        change = LocalChange(
            sorted((node for node in touched if node in rank), key=rank.__getitem__),
            [node for node in touched if node not in rank],
            list({tensor: None for step in steps for tensor in step.values}),
            {},
        )
        for step in steps:
            for tensor, names in step.fields.items():
                change.fields.setdefault(tensor, set()).update(names)
        return change, None if revisited is None else [node for node in revisited if node in rank]

    @contextmanager
    def serving(self, edit: Transaction) -> Iterator[None]:
        """Give this to the edits within that call `analysis_cache`."""
        outer = _SERVING.get()
        try:
            _SERVING.set((self, edit))
            yield
        finally:
            _SERVING.set(outer)

    def catch_up(self, changes: Changes, last: bool = False) -> None:
        """Take in what the running edit has changed so far. It may have taken some of that back."""
        changes |= self._seen
        self._seen = Changes() if last else changes
        self.advance(changes)


def analysis_cache(graph: Graph) -> AnalysisCache:
    """Return what is known of a model as it is now. Ask again after changing it."""
    serving = _SERVING.get()
    if serving is None or serving[0].graph is not graph:
        return AnalysisCache(graph)
    kept, edit = serving
    kept.catch_up(edit.changes())
    return kept


def kept_during(graph: Graph, edit: Transaction) -> AbstractContextManager[None]:
    """Make sure that `analysis_cache` gives one and the same throughout an edit."""
    serving = _SERVING.get()
    if serving is not None and serving[0].graph is graph:
        return nullcontext()
    return AnalysisCache(graph).serving(edit)
