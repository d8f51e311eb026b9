"""Blame: the unproved places as pieces, and the error of each step between equal values."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from textir.analysis.dependence import Level
from textir.analysis.layers.layer import common_layer
from textir.equivalence.excerpts import Excerpt, changed_weights, without_common_ends
from textir.equivalence.losses import CutOff
from textir.equivalence.pairs import ModelPair
from textir.equivalence.parts import behind
from textir.equivalence.places import half_type
from textir.equivalence.record import PlaceRecord
from textir.equivalence.verdict import Piece
from textir.errors import clip, plural
from textir.ir.node import Node
from textir.ir.tensor import Tensor
from textir.operators.traits import MEASURING, RELAYING
from textir.proving.proof import Proof
from textir.runtime.run import RUN_SECONDS
from textir.sampling.arrays import Gap, Tolerance, is_float, is_mask
from textir.sampling.distance import Distance, distance, inner_gap
from textir.sampling.given import Feed
from textir.sampling.stepping import SteppedRun, Steps


def _piece(layer: str, where: str, gap: Gap, far: Distance) -> Piece:
    return Piece(layer, where, far.error, not gap.diverges, *far[1:], gap.problem)


def _layer(pair: ModelPair, old: list[Node]) -> str:
    """Return the innermost layer that holds the old nodes that serve one piece alone."""
    own = set(old[-1:])
    for node in reversed(old[:-1]):
        readers = (reader for tensor in node.outputs for reader in tensor.readers)
        if all(reader in own or reader.op in MEASURING for reader in readers):
            own.add(node)
    working = [
        n for n in own if n.op not in RELAYING and pair.models[0](n.outputs[0]) == Level.DATA
    ]
    layers = [pair.aligned.layers[node] for node in working or own]
    return (reduce(common_layer, layers).name or pair.aligned.layers[old[-1]].name) if old else ""


def _spell(piece: Piece, pair: ModelPair, proof: Proof, old: list[Node], new: list[Node]) -> None:
    inner = {tensor for node in old for tensor in node.outputs}
    matched = {theirs: ours for ours, theirs in pair.aligned.hints.items() if ours in inner}
    # Or a value that was put in would be named as its own input.
    made = (tensor for node in new for tensor in node.outputs)
    added = {t: t for t in made if t in proof.equal and proof.equal[t] not in inner}
    excerpt = Excerpt(ChainMap(added, proof.equal, matched), (pair.old, pair.new))
    shown = without_common_ends(old, new)
    # Sums on shapes come first, and so are the first to be left out.
    ours, theirs = (
        sorted(nodes, key=lambda node: model(node.outputs[0]) == Level.DATA)
        for nodes, model in zip(shown, pair.models, strict=True)
    )
    piece.lines = excerpt.lines(ours, theirs)
    if left_out := len(old) + len(new) - len(ours) - len(theirs):
        piece.lines.append(f"  and {plural(left_out, 'line')} that do the same, or move values")
    if weights := list(changed_weights(old, new)):
        piece.where = (weight := weights[0][0]).name
        piece.layer = _layer(pair, [node for node in old if weight in node.inputs]) or piece.layer
        piece.lines += [f"  {clip(tensor.name, 70)}: {how}" for tensor, how in weights]


def piece_of(record: PlaceRecord, pair: ModelPair, proof: Proof) -> Piece:
    place = record.models.place
    layer = _layer(pair, record.models.shown[0]) or place.layer
    piece = _piece(layer, place.where, record.gap, record.distance)
    piece.proved = False
    if record.failure:
        piece.agrees, piece.error = False, np.inf
        piece.problem = f"the new model fails here: {record.failure}"
    if not piece.agrees or pair.is_lossy:
        _spell(piece, pair, proof, *record.models.shown)
    return piece


class StepErrors:
    """Runs the new model with the old one's values wherever the proof has found them equal.

    So no error is handed on, and each is measured where it arises.
    """

    def __init__(
        self, pair: ModelPair, proof: Proof, tolerance: Tolerance, feeds: list[Feed]
    ) -> None:
        self._pair, self._proof = pair, proof
        self._tolerance = replace(tolerance, least_size=0)
        assumed = {place.new: place.old for place in proof.unproved if place.old and place.new}
        self._equal = (
            proof.equal | assumed | {theirs: ours for ours, theirs in pair.outputs.items()}
        )
        #: For each old value, the worst step that ends in it.
        self.pieces: dict[Tensor, tuple[Piece, Gap]] = {}
        self.cut_offs: list[CutOff] = []
        #: How many quantised values have no counterpart, so that their ranges were not measured.
        self.unmeasured = 0
        #: The values of both models at which a step has ended.
        self._met: set[Tensor] = set()
        self._new = SteppedRun(Steps(pair.new, pair.outputs.values()), [*map(pair.for_new, feeds)])
        self._old = SteppedRun(Steps(pair.old, pair.outputs), feeds)
        kept = set(self._equal.values())
        for node in self._old.steps.nodes:
            self._old.step(node, RUN_SECONDS)
            self._old.forget_behind(node, kept)
        for node in self._new.steps.nodes:
            for tensor, values in self._new.step(node, RUN_SECONDS).items():
                self._compare(node, tensor, values)
            self._new.forget_behind(node, ())

    def _compare(self, node: Node, tensor: Tensor, values: list[Any]) -> None:
        model, ours = self._pair.models[1], self._equal.get(tensor)
        has_range = _has_fixed_range(node, self._pair)
        if ours not in self._old.held or ours is None or model(tensor) == Level.FIXED:
            self.unmeasured += has_range
            return
        old = self._old.values(ours)
        pairs = list(zip(old, values, strict=True))
        if not all(is_float(a) and is_float(b) and a.shape == b.shape for a, b in pairs):
            return
        earlier = self._met.__contains__
        nodes = behind([ours], earlier), behind([tensor], earlier)
        self._met |= {ours, tensor}
        with np.errstate(all="ignore"):
            exact = [np.where(is_mask(a) & is_mask(b), b, a.astype(b.dtype)) for a, b in pairs]
        self._new.held[tensor] = self._new.steps.hold(exact)
        layer = (
            _layer(self._pair, nodes[0] or [*ours.writers]) or self._pair.aligned.layers[node].name
        )
        if has_range:
            numbers = self._new.values(node.inputs[0])
            share = max(_cut_off(q, *each) for q, each in zip(numbers, pairs, strict=True))
            self.cut_offs.append(CutOff(share, layer, ours.name))
        coarse = half_type(nodes[1], model) if self._pair.is_lossy else None
        gap = max((inner_gap(*each, self._tolerance, coarse) for each in pairs), key=Gap.severity)
        far = distance(old, values)
        is_moved = all(each.op in RELAYING for each in nodes[1])
        if far.error > (self.pieces[ours][0].error if ours in self.pieces else 0) and not is_moved:
            piece = _piece(layer, ours.name, gap, far)
            if not piece.agrees:
                _spell(piece, self._pair, self._proof, *nodes)
            self.pieces[ours] = piece, replace(gap, name=ours.name)

    def worst_first(self, known: set[Tensor]) -> Iterator[Piece]:
        """Leave out the steps that end in a `known` value."""
        found = (piece for end, (piece, _) in self.pieces.items() if end not in known)
        return iter(sorted(found, key=lambda piece: -piece.error))


def _has_fixed_range(node: Node, pair: ModelPair) -> bool:
    model = pair.models[1]
    if node.op != "DequantizeLinear" or model(node.inputs[0]) != Level.DATA:
        return False
    return model(node.inputs[1]) == Level.FIXED


def _cut_off(numbers: Any, old: Any, new: Any) -> float:
    """`numbers` are the quantised form of `new`. At their limits, the range has cut `old`."""
    if is_float(numbers):
        top = ml_dtypes.finfo(numbers.dtype).max
        at_end = abs(numbers) >= top
    else:
        limits = ml_dtypes.iinfo(numbers.dtype)
        at_end = (numbers == limits.min) | (numbers == limits.max)
    far = distance([old], [np.where(at_end & ~is_mask(old), new, old)])
    return min(far.error, 1.0)
