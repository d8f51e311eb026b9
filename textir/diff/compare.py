"""Comparing two models: the header, the functions, and then graph by graph."""

from __future__ import annotations

from collections.abc import Hashable

from textir.analysis.fingerprints import Callee, Fingerprints
from textir.diff.changes import Change, Comparison
from textir.diff.details import field_changes
from textir.diff.graph_diff import DiffContext, GraphDiff
from textir.diff.weight_pairs import WeightPairs
from textir.errors import clip
from textir.ir.contents import ContentsTable, model_header, opset_versions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.proto import ModelProto
from textir.ir.walk import all_constants, bulk_allocation
from textir.storage.binary import fingerprint

#: These can break a model's callers, so a report opens with them.
_FIRST = ("interface", "header")


def compare(old: Graph, new: Graph) -> Comparison:
    """Return all that differs between two models, which are left as they are."""
    with bulk_allocation():
        result = Comparison(old.copy(), new.copy())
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
    _compare_opsets(old, new, "", result)
    headers = [model_header(model) for model in (old, new)]
    for header in headers:
        header.ClearField("opset_import")
    wires = [header.SerializeToString() for header in headers]
    for name, text in field_changes(wires[0], wires[1], ModelProto):
        result.changes.append(Change("doc" if name == "doc_string" else "header", "model", text))
    functions = _pair_functions(old, new, result)
    aliases = {theirs.key: ours.key for ours, theirs in functions}
    habits = old.habits, new.habits
    context = DiffContext(result, ContentsTable(), aliases, habits, WeightPairs(result.values))
    GraphDiff(context, old, new, "").run()
    for ours, theirs in functions:
        _compare_opsets(ours, theirs, f"function {clip(ours.name)}: ", result)
        GraphDiff(context, ours, theirs, f"{ours.name}: ").run()
    result.changes.sort(key=lambda c: _FIRST.index(c.kind) if c.kind in _FIRST else len(_FIRST))
    if not (result.changes or result.renames or result.reordered or result.encoding):
        result.encoding["field presence or order"] = None


def _compare_opsets(old: Graph, new: Graph, prefix: str, result: Comparison) -> None:
    ours, theirs = opset_versions(old), opset_versions(new)
    for domain in ours | theirs:
        if ours.get(domain) != theirs.get(domain):
            text = f"{ours.get(domain, '(none)')} → {theirs.get(domain, '(none)')}"
            where = f"{prefix}opset {clip(str(domain))}".strip()
            result.changes.append(Change("header", where, text, gist=f"opset {text}"))


def _outline(function: Function) -> Hashable:
    """Equal for functions that differ by names alone."""
    seeds = {tensor: index for index, tensor in enumerate(function.inputs)}
    fingerprints = Fingerprints(function, seeds, {})
    return function.domain, tuple(sorted(fingerprints.past.values()))


def _pair_functions(old: Graph, new: Graph, result: Comparison) -> list[tuple[Function, Function]]:
    """Pair by name and then by body, and report the functions that are left over."""
    waiting: dict[Callee, list[Function]] = {}
    for function in new.functions:
        waiting.setdefault(function.key, []).append(function)
    pairs = [(f, waiting[f.key].pop(0)) for f in old.functions if waiting.get(f.key)]
    paired = {ours for ours, _ in pairs}
    spare: dict[Hashable, list[Function]] = {}
    for function in (function for functions in waiting.values() for function in functions):
        spare.setdefault(_outline(function), []).append(function)
    for function in (function for function in old.functions if function not in paired):
        if twins := spare.get(_outline(function)):
            pairs.append((function, twins.pop(0)))
            result.renames.append((function.name, pairs[-1][1].name))
        else:
            where = f"function {function.name}"
            result.changes.append(Change("node-removed", where, "function", sign="-"))
    for function in (function for functions in spare.values() for function in functions):
        result.changes.append(
            Change("node-added", f"function {function.name}", "function", sign="+")
        )
    return pairs
