"""Comparing two models: the header, the functions, and then graph by graph."""

from __future__ import annotations

from collections.abc import Hashable

from textir.errors import clip
from textir.ir.contents import model_header, opset_versions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.proto import ModelProto
from textir.ir.rewiring import true_inputs
from textir.ir.walk import all_constants, all_nodes, bulk_allocation
from textir.matching.changes import Change, ChangeKind, Comparison
from textir.matching.details import field_changes, operators
from textir.matching.function_pairs import pair_functions
from textir.matching.graph_diff import DiffContext, GraphDiff
from textir.matching.learned import report_unpaired_learned
from textir.operators.schemas import domain_of
from textir.storage.binary import fingerprint

#: These can break a model's callers, so a report opens with them.
_FIRST = ("interface", "header")


def compare(old: Graph, new: Graph) -> Comparison:
    """Return all that differs between two models, which are left as they are."""
    with bulk_allocation():
        return compare_copies(old.copy(), new.copy())


def compare_copies(old: Graph, new: Graph) -> Comparison:
    """Like `compare`, for models that the caller has copied already."""
    result = Comparison(old, new)
    with bulk_allocation():
        _compare(result)
    return result


def _external_content(graph: Graph, result: Comparison) -> list[Hashable]:
    """Return keys for the external tensors' bytes, and count those that cannot be read."""
    tensors = [data for constant in all_constants(graph) if (data := constant.data).external]
    result.unread = max(result.unread, sum(data.fault() is not None for data in tensors))
    return [data.content_key() for data in tensors]


def _compare(result: Comparison) -> None:
    old, new = result.old, result.new
    same_data = _external_content(old, result) == _external_content(new, result)
    result.identical = same_data and fingerprint(old) == fingerprint(new)
    if result.identical:
        return
    result.fed = {*true_inputs(old), *true_inputs(new)}
    _compare_opsets(old, new, "", result)
    _compare_headers(result)
    functions, aliases = pair_functions(old, new)
    context = DiffContext(result, aliases)
    GraphDiff(context, old, new, "").run()
    for ours, theirs in functions.items():
        if ours.name != theirs.name:
            result.renames.append((ours.name, theirs.name))
        _compare_opsets(ours, theirs, f"function {clip(ours.name)}: ", result)
        GraphDiff(context, ours, theirs, f"{ours.name}: ").run()
    context.finish()
    report_unpaired_learned(result)
    _report_lone_functions({*functions, *functions.values()}, result)
    result.changes.sort(key=lambda c: _FIRST.index(c.kind) if c.kind in _FIRST else len(_FIRST))
    if not (result.changes or result.renames or result.reordered or result.encoding):
        result.encoding["field presence or order"] = None


def _compare_headers(result: Comparison) -> None:
    headers = [model_header(model) for model in (result.old, result.new)]
    for header in headers:
        header.ClearField("opset_import")
    wires = [header.SerializeToString() for header in headers]
    for name, text in field_changes(wires[0], wires[1], ModelProto):
        kind: ChangeKind = "doc" if name == "doc_string" else "header"
        change = Change(kind, "model", text, text if name == "ir_version" else name)
        change.counts_as = "computation" if name == "training_info" else "cosmetic"
        result.changes.append(change)


def _compare_opsets(old: Graph, new: Graph, prefix: str, result: Comparison) -> None:
    ours, theirs = opset_versions(old), opset_versions(new)
    if ours == theirs:
        return
    used = {domain_of(node) for graph in (old, new) for node in all_nodes(graph)}
    for domain in ours | theirs:
        if ours.get(domain) != theirs.get(domain):
            text = f"{ours.get(domain, '(none)')} → {theirs.get(domain, '(none)')}"
            where = f"{prefix}opset {clip(str(domain))}".strip()
            change = Change("header", where, text, f"opset {text}", exact=domain)
            if domain not in used:
                change.counts_as, change.gist = "cosmetic", "unused opset import"
            result.changes.append(change)


def _report_lone_functions(paired: set[Function], result: Comparison) -> None:
    sides: tuple[tuple[Graph, ChangeKind, str], ...] = (
        (result.old, "node-removed", "-"),
        (result.new, "node-added", "+"),
    )
    for model, kind, sign in sides:
        for function in model.functions:
            if function not in paired:
                text = f"function of {operators(function.nodes[:]) or 'no nodes'}"
                change = Change(kind, f"function {function.name}", text, "function", sign)
                change.exact = id(function)
                result.changes.append(change)
