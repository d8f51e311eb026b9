"""Choosing the form in which a report shows two models."""

from __future__ import annotations

from dataclasses import replace

from textir.grammar.display.line_diff import align_for_reading
from textir.grammar.text import print_lines
from textir.ir.rewiring import drop_habits
from textir.ir.walk import all_constants, all_graphs, all_nodes, nested_nodes
from textir.matching.aligned import adopt_old_names
from textir.matching.changes import Comparison
from textir.review.layer_view import LayerView
from textir.review.places import Places
from textir.review.source_lines import SourceVersion
from textir.review.source_texts import SourceTexts
from textir.review.texts import LayeredTexts, Texts
from textir.source.reading import stored_source

#: Laying out a larger model by layers would take longer than comparing it.
_MOST_NODES = 20_000


def _share_layers(result: Comparison, places: Places) -> None:
    """Make the new model's nodes say where they belong as the old one's do."""
    own, paired = places.layers[1].of, set(result.nodes.values())
    for ours, theirs in result.nodes.items():
        theirs.extra = ours.extra
    for node in nested_nodes(result.new):
        layer = places.of(node)
        if layer and node not in paired and layer.plain != own[node].plain:
            node.name, node.extra = "/".join(["", *layer.plain, node.op]), b""


def texts_of(result: Comparison, places: Places, with_notes: bool, layered: bool | None) -> Texts:
    """Return the source texts, unless `layered` asks for another form, or a model has none.

    The new model gets the old one's names and order, so this comes after all other uses.
    """
    adopt_old_names(result)
    models = result.old, result.new
    for constant in (constant for model in models for constant in all_constants(model)):
        if constant.data.external and not constant.data.fault():  # its place says nothing
            constant.data = replace(constant.data, external=())
    for model in () if with_notes else models:
        drop_habits(model)  # nor does a note on an encoding, for which the grammar would be loaded
    size = max(sum(len(scope.nodes) for scope in all_graphs(model)) for model in models)

    def flat() -> Texts:
        for node in () if with_notes else (node for model in models for node in all_nodes(model)):
            node.extra = b""
        old, new = (print_lines(model, inline=32, canonical=True) for model in models)
        return Texts(old, new, align_for_reading(old, new))

    has_layers = places.found and places.is_old
    if layered is False or size > _MOST_NODES or (layered and not has_layers):
        return flat()
    shown = flat() if with_notes and layered is None else None  # before the notes are shared
    if has_layers and places.layers[0].found_by != "structure":
        _share_layers(result, places)
    if layered is None:
        is_stored = all(map(stored_source, models))
        if len(versions := [v for m in models if (v := SourceVersion.of(m, is_stored))]) == 2:
            return SourceTexts(
                versions, result.changes, lambda: shown or flat(), has_layers, with_notes
            )
    result.old.stored_as = result.new.stored_as = None
    if has_layers and (before := LayerView.of(result.old)) and (after := LayerView.of(result.new)):
        return LayeredTexts(before, after)
    return shown or flat()
