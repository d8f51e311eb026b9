"""Ranking a quantised model's layers: each is really returned to float, and the model is run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import monotonic

from textir import progress
from textir.analysis.layers.layer import Layer
from textir.analysis.selection import Index
from textir.diagnostics import Diagnostic, ignore
from textir.equivalence.gains import Gain, Ranking
from textir.equivalence.pairs import ModelPair
from textir.equivalence.yardstick import Yardstick
from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_constants, all_nodes
from textir.matching.changes import Comparison
from textir.passes.dequantize import return_to_float
from textir.passes.dequantizing.choosing import is_quantized, uses_quantization
from textir.passes.dequantizing.links import is_dequantizer, is_quantizer
from textir.passes.dequantizing.originals import Originals
from textir.passes.dequantizing.pairs import is_fusable
from textir.proving.alignment import Alignment
from textir.sampling.given import Given

#: After so long, no further layer is begun.
SECONDS = 90
#: A larger float model is not built a second time in memory.
_WHOLE_BYTES = 1 << 30


@dataclass
class _Candidate:
    """A name for `dequantize`, and the smaller parts of what it means."""

    name: str
    parts: list[_Candidate] = field(default_factory=list)

    def walk(self) -> Iterator[_Candidate]:
        yield self
        for part in self.parts:
            yield from part.walk()


def _is_quantized(graph: Graph) -> bool:
    return any(map(is_quantized, all_nodes(graph)))


def can_rank(result: Comparison) -> bool:
    return _is_quantized(result.new) and not _is_quantized(result.old)


def _is_operator(node: Node) -> bool:
    return is_fusable(node) or (
        uses_quantization(node) and not (is_quantizer(node) or is_dequantizer(node))
    )


def _layer_name(index: Index, layer: Layer) -> str:
    """Return a name for it in all branches, and none that a node or a value has too."""
    path = ".".join(layer.plain)
    names = (layer.common_name or layer.name, path, f"{path}/")
    return next((name for name in names if not index.named(name)), path)


def _candidates(graph: Graph) -> list[_Candidate]:
    """Return the outermost layers that are a real choice, and the operators outside all layers."""
    index = Index(graph)
    root, seen = index.tree.root, set[str]()

    def count(layer: Layer) -> int:
        nodes = (node for inner in layer.walk() for node in inner.own)
        return sum(uses_quantization(node) or is_fusable(node) for node in nodes)

    total = count(root)

    def within(layer: Layer, outer: int) -> Iterator[_Candidate]:
        name, size = _layer_name(index, layer), count(layer)
        if not size:
            return
        is_leaf = not any(map(count, layer.children))
        # A branch, or a wrapper of most of the model, is no choice; nor is a second name for one.
        is_wrapper = layer is root or layer.body or (2 * size > total and not is_leaf)
        is_skipped = is_wrapper or name in seen or size == outer
        seen.add(name)
        parts = [
            x for child in layer.children for x in within(child, outer if is_skipped else size)
        ]
        if is_wrapper:
            labels = dict.fromkeys(node.label for node in layer.own if _is_operator(node))
            parts += [_Candidate(label) for label in labels if label not in seen]
            seen.update(labels)
        yield from parts if is_skipped else [_Candidate(name, parts)]

    return list(within(root, -1))


def _weight_bytes(graph: Graph) -> int:
    return sum(constant.data.nbytes for constant in all_constants(graph))


def rank_layers(aligned: Alignment, given: Given) -> Ranking:
    try:
        progress.announce("ranking the layers")
        return _ranking(aligned.original, Yardstick(ModelPair(aligned, given)))
    except Error as error:
        return Ranking(failure=str(error))
    finally:
        progress.announce("")


def _ranking(result: Comparison, yardstick: Yardstick) -> Ranking:
    """Measure the outer layers first, and then the parts of those that gained most."""
    old, graph = result.old, result.new
    originals, is_small = Originals(old), _weight_bytes(old) <= _WHOLE_BYTES
    floor = _floor(graph, originals, yardstick) if is_small else None
    deadline, before = monotonic() + SECONDS, yardstick.error
    level, gains, unmeasured = _candidates(graph), dict[str, Gain](), dict[str, str]()
    total, done = sum(1 for each in level for _ in each.walk()), 0
    while level:
        for name in (each.name for each in level):
            progress.announce(f"ranking layer {(done := done + 1):,} of {total:,}")
            try:
                if monotonic() >= deadline:
                    raise Error(f"the ranking stops after {SECONDS} s")
                gains[name] = _measured(graph, name, originals, yardstick, before)
            except Error as error:
                unmeasured[name] = str(error)
        level.sort(key=lambda each: gains[each.name].error if each.name in gains else math.inf)
        level = [part for each in level for part in each.parts]
    layers = sorted(gains.values(), key=lambda each: each.error)
    return Ranking(before, floor, list(yardstick.outputs), yardstick.inputs, layers, unmeasured)


def _floor(graph: Graph, originals: Originals, yardstick: Yardstick) -> float | None:
    """Return the error that is left with all in float, which no layer is to blame for."""
    try:
        return_to_float(whole := graph.copy(), [], originals, ignore)
        return None if _is_quantized(whole) else yardstick.error_of(whole)
    except Error:
        return None  # each layer then tells why


def _measured(
    graph: Graph, name: str, originals: Originals, yardstick: Yardstick, before: float
) -> Gain:
    trial, said = graph.copy(), list[Diagnostic]()
    if not return_to_float(trial, [name], originals, said.append):
        faults = (each.message for each in said if each.severity == "warning")
        raise Error(next(faults, "quantised neighbours need all the Qs and DQs there"))
    after = yardstick.error_of(trial)
    if math.isinf(before) or math.isinf(after) or not before:
        gain = float((after < before) - (after > before))
    else:
        gain = 1 - after / before
    return Gain(name, after, gain, _weight_bytes(trial) - _weight_bytes(graph))
