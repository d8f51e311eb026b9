"""Proofs between the versions of one merge, on the ends that they share and in a bounded time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from textir.errors import Error
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.ir.names import Namer, all_values, rename_values
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.value_type import is_size
from textir.ir.walk import all_constants
from textir.matching.compare import compare_copies
from textir.merging.joining import Joined
from textir.merging.version import INPUT, OUTPUT, Item, Key, Version, items_of
from textir.passes.cleanup import remove_dead
from textir.proving.alignment import Alignment
from textir.proving.proof import Proof, Unproved
from textir.proving.prove import SECONDS, prove

#: For all the proofs of one merge together.
BUDGET = 3 * SECONDS
#: Gives a weight that is known by its hash alone with its bytes, if they can be had.
WeightFinder = Callable[[Blob], Blob]


class KeyedPlace(NamedTuple):
    """An unproved place, with the keys of its nodes in both versions."""

    place: Unproved
    old: set[Key]
    new: set[Key]


class KeyedProof(NamedTuple):
    """A proof, and its places by key."""

    proof: Proof
    places: list[KeyedPlace]


class VersionProver:
    """Inputs and outputs correspond by key, whichever side renamed, added or removed some."""

    def __init__(self, joined: Joined, find_weight: WeightFinder) -> None:
        self._joined, self._find_weight = joined, find_weight
        self._spent = 0.0
        #: Whether a proof was left out or given up for want of time.
        self.was_late = False

    def prove(
        self,
        old: Version,
        new: Version | Graph,
        within: Iterable[Version] = (),
        finds_places: bool = True,
    ) -> KeyedProof:
        """A graph is a merged one. Only sizes that the versions `within` take too are covered."""
        seconds, start = min(SECONDS, BUDGET - self._spent), time.monotonic()
        found = self._prove(old, new, within, seconds, finds_places) if seconds > 0 else None
        spent = time.monotonic() - start
        self._spent += spent
        self.was_late |= not found or bool(found.proof.reason and spent >= seconds)
        return found or KeyedProof(Proof(reason="no time is left"), [])

    def _prove(
        self,
        old: Version,
        new: Version | Graph,
        within: Iterable[Version],
        seconds: float,
        finds_places: bool,
    ) -> KeyedProof:
        ours, keys = self._copy(old)
        theirs, new_keys = self._copy(new) if isinstance(new, Version) else (new.copy(), {})
        for version in within:
            _narrow(ours, keys, version)
        keys |= new_keys
        _give_common_ends(ours, theirs)
        for constant in (*all_constants(ours), *all_constants(theirs)):
            if (blob := constant.data.blob) and blob.absent:
                constant.data = replace(constant.data, blob=self._find_weight(blob))
        try:
            aligned = Alignment(compare_copies(ours, theirs))
        except Error as error:
            return KeyedProof(Proof(reason=str(error)), [])
        proof = prove(aligned, seconds, finds_places)

        def keyed(nodes: list[Node], value: Tensor | None) -> set[Key]:
            # Where the other model has a node more, this one has only the value before it.
            near = nodes or ((value.readers or value.writers) if value else ())
            return {keys[step] for node in near for step in aligned.path(node) if step in keys} - {
                None
            }

        places = [
            KeyedPlace(p, keyed(p.old_nodes, p.old), keyed(p.new_nodes, p.new))
            for p in proof.unproved
        ]
        return KeyedProof(proof, places)

    def _copy(self, version: Version) -> tuple[Graph, dict[Item, Key]]:
        """Return a copy whose ends have the merged model's names, and the keys of its items."""
        graph = version.graph.copy()
        keys = dict(
            zip(items_of(graph), map(version.keys.get, items_of(version.graph)), strict=True)
        )
        items = {key: item for item, key in keys.items()}
        merged = {
            k: s.attrs["name"] for k, s in self._joined.steps.items() if s.op in (INPUT, OUTPUT)
        }
        wanted = {
            items[(*step.inputs, *step.outputs)[0]]: merged[key]
            for key, step in version.steps.items()
            if key in merged
        }
        values, reserved = all_values(graph), set(merged.values())
        namer = Namer([*reserved, *(tensor.name for tensor in values)])
        names = {
            tensor: wanted.get(tensor) or namer.fresh(tensor.name)
            for tensor in values
            if tensor in wanted or tensor.name in reserved
        }
        rename_values(graph, names)
        return graph, keys


def _narrow(graph: Graph, keys: dict[Item, Key], version: Version) -> None:
    """Fix the sizes of inputs that a version has fixed."""
    for tensor in true_inputs(graph):
        step, own = version.steps.get((INPUT, keys.get(tensor))), tensor.value_type
        other = step.attrs["type"] if step else None
        if isinstance(tensor, Variable) and own and other and other.shape and own.admits(other):
            dims = zip(own.shape or other.shape, other.shape, strict=True)
            tensor.value_type = own.with_shape(b if is_size(b) else a for a, b in dims)


def _give_common_ends(old: Graph, new: Graph) -> None:
    """Leave the outputs that both have, and give each the inputs of the other."""
    common = {t.name for t in old.outputs} & {t.name for t in new.outputs}
    for graph, other in ((old, new), (new, old)):
        if any(tensor.name not in common for tensor in graph.outputs):
            graph.outputs = [tensor for tensor in graph.outputs if tensor.name in common]
            remove_dead(graph)
        own = {tensor.name for tensor in graph.inputs}
        for tensor in other.inputs:
            if tensor.name not in own and not isinstance(tensor, Constant):
                graph.inputs.append(tensor.copy())
