"""Changes to the weights that nodes keep in attributes: trees, scales and coefficients."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cache
from typing import Any

from textir.analysis.keyed import paired
from textir.analysis.numbering import attribute_key
from textir.analysis.trees.reading import forest_or_fault
from textir.errors import clip, plural
from textir.ir.attributes import AttributeRef
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Constant
from textir.ir.walk import all_nodes, nested_nodes
from textir.matching.changes import Change, Comparison
from textir.matching.details import attribute_change, tensor_change
from textir.matching.forests import ForestDiff
from textir.operators.learned import (
    as_tensor,
    is_ensemble,
    learned_count,
    learned_names,
    tree_count,
    value_count,
)


def _content(node: Node) -> Hashable:
    return frozenset((name, attribute_key(name, node.attrs[name])) for name in learned_names(node))


def _differ(name: str, old: Any, new: Any) -> bool:
    if type(old) is list and old == new and set(map(type, old + new)) in ({int}, {str}):
        return False  # which is quicker to see than by their keys
    return attribute_key(name, old) != attribute_key(name, new)


def _change(ours: Node | None, theirs: Node | None, where: str, text: str) -> Change:
    sign = "~" if ours and theirs else "-" if ours else "+"
    change = Change("attribute", where, text, sign=sign, counts_as="weights", is_learned=True)
    change.old, change.new = [ours] if ours else [], [theirs] if theirs else []
    return change


def _reshaping(ours: Node, theirs: Node, where: str, text: str) -> Change:
    """Like the shape of a weight, the structure of what is learnt is computation too."""
    change = _change(ours, theirs, where, text)
    change.counts_as = "computation"
    return change


def _handed_on(call: Node, model: Graph) -> set[str]:
    """Return the attributes of a call that its function gives to a node as learnt ones."""
    found: set[str] = set()
    for function in (f for f in model.functions if f.key == call.callee):
        values = (n.attrs[name] for n in nested_nodes(function) for name in learned_names(n))
        found.update(value.name for value in values if isinstance(value, AttributeRef))
    return found


def report_learned(result: Comparison, ours: Node, theirs: Node, where: str) -> set[str]:
    """Add the changes to what two nodes have learnt. Return the attributes that this covers."""
    names = {*learned_names(ours), *learned_names(theirs)}
    if ours.domain and not names:
        names = _handed_on(ours, result.old) | _handed_on(theirs, result.new)
    values = {name: (ours.attrs.get(name), theirs.attrs.get(name)) for name in sorted(names)}
    changed = [name for name, (a, b) in values.items() if _differ(name, a, b)]
    if changed and is_ensemble(ours) and is_ensemble(theirs):
        if _report_forests(result, ours, theirs, where, changed):
            return names
    for name in changed:
        text, facts = _list_change(result, name, *values[name])
        result.changes.append(change := _change(ours, theirs, where, text))
        change.facts = {"attribute": name, **facts}
    if any(len({*map(value_count, values[name])}) > 1 for name in changed):
        result.changes.append(_reshaping(ours, theirs, where, "attributes of other sizes"))
    # Equal tensors may still be named or stored otherwise.
    return {name for name in names if name in changed or not isinstance(values[name][0], Constant)}


def _list_change(result: Comparison, name: str, old: Any, new: Any) -> tuple[str, dict[str, Any]]:
    if (before := as_tensor(old)) and (after := as_tensor(new)):
        text, facts = tensor_change(before, after, result.deltas)
        return f"{clip(name)}: {text}", facts
    return attribute_change(name, old, new), {}


def _report_forests(
    result: Comparison, ours: Node, theirs: Node, where: str, changed: list[str]
) -> bool:
    """Return whether both could be read as trees."""
    old, new = forest_or_fault(ours), forest_or_fault(theirs)
    if isinstance(old, str) or isinstance(new, str):
        side, fault = ("new", new) if isinstance(new, str) else ("old", old)
        text = f"compared as arrays, since in the {side} model {fault}"
        result.changes.append(_change(ours, theirs, where, text))
        result.changes.append(_reshaping(ours, theirs, where, "trees that cannot be compared"))
        return False
    result.changes.append(change := _change(ours, theirs, where, "the trees differ"))
    change.trees = ForestDiff(old, new)
    if change.trees.is_restructured:
        result.changes.append(_reshaping(ours, theirs, where, "trees of another structure"))
    elif not change.trees.differs:
        change.counts_as, change.gist = "cosmetic", "rearranged forest"
        change.text = "the same trees, in another order, numbering or encoding"
        if all(name.startswith("nodes_hitrates") for name in changed):
            change.text = "the same trees, with other hit rates"
        elif old.unused or new.unused:
            change.text += f"; unused nodes {old.unused:,} → {new.unused:,}"
    return True


def report_unpaired_learned(result: Comparison) -> None:
    """Report what came or went with a node, unless the other model has learnt the same."""
    old, new = ([n for n in all_nodes(m) if learned_names(n)] for m in (result.old, result.new))
    taken, content = set(result.nodes.values()), cache(_content)
    ours, theirs = [n for n in old if n not in result.nodes], [n for n in new if n not in taken]
    if ours:
        known = set(map(content, new))
        ours = [node for node in ours if content(node) not in known]
    if theirs:
        known = set(map(content, old))
        theirs = [node for node in theirs if content(node) not in known]
    # An ensemble may have become another kind of ensemble, or have moved into a function.
    pairs = paired(ours, theirs, lambda node: is_ensemble(node) or node.op)
    for node, other in pairs.items():
        report_learned(result, node, other, node.label)
    result.changes += _lone([node for node in ours if node not in pairs], is_new=False)
    partners = set(pairs.values())
    result.changes += _lone([node for node in theirs if node not in partners], is_new=True)


def _lone(nodes: list[Node], is_new: bool) -> Iterator[Change]:
    for node in nodes:
        text = plural(learned_count([node]), "parameter")
        text = f"{plural(tree_count(node), 'tree')}, {text}" if is_ensemble(node) else text
        yield _change(None if is_new else node, node if is_new else None, node.label, text)
