"""Nodes whose counterpart on a side is a guess, since another would fit as well."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from textir.merging.conflict import Conflict
from textir.merging.edit import Edit
from textir.merging.version import INPUT, Key, Version, items_of


def ambiguous_nodes(edit: Edit, other: Edit) -> set[Key]:
    """`other` is the other side's edit, to which some guesses make no difference."""
    base, side = edit.base, edit.side
    moved = {(r.old, r.new) for r in edit.rewirings if r.old != r.new}
    found = _swapped_twins(edit, other) | _lookalikes(edit)
    for old, new in moved:
        found |= _above(edit, base.node_of(old), side.node_of(new))
    # Below a value, the readers that it lost can be taken for those that it gained.
    for value in {value for both in moved for value in both}:
        before, after = (set(version.readers.get(value, ())) for version in (base, side))
        found |= _below(edit, before - after, after - before)
    return found


def unsure_targets(edit: Edit, other: Edit) -> Iterator[Conflict]:
    """A change cannot be carried over to a node that could be either of two."""
    base = edit.base
    numbers = Counter(base.numbers.values()) if edit.ambiguous else Counter()
    for key in sorted(edit.ambiguous, key=repr):
        key = (INPUT, key) if (INPUT, key) in base.steps else key
        step = base.steps.get(key)
        if key in other.added or (key in other.removed and key in edit.removed):
            # Each side may have meant another of the row. Between twins it makes no difference.
            if numbers[base.numbers.get(base.result_of(key), -1)] < 2:
                did, what = ("removed", base) if step else ("added", edit.side)
                reason = f"both sides {did} one of several like {what.describe(key)}"
                yield Conflict(f"{reason}, and it may not be the same", (key,))
        elif other.touches(key) or (step and step.is_node and other.alters(key)):
            if not (edit.touches(key) and edit.shares(key, other)):
                reason = f"{other.who} changed {base.describe(key)}"
                yield Conflict(f"{reason}, and {edit.who} has several that it could be", (key,))


def _above(edit: Edit, old: Key, new: Key) -> set[Key]:
    """Return the nodes along which a new or a removed stretch could slide up, as a hunk can."""
    base, side = edit.base, edit.side
    chain: set[Key] = set()
    # Past a fork, it can slide only if the whole stretch is a copy of what lies above it.
    forked: set[Key] = set()
    waiting, seen = [(old, new, chain)], {(old, new)}
    for a, b, found in waiting:
        if a is None or b is None or base.form(a) != side.form(b):
            if found is forked and (a in edit.removed or b in edit.added):
                return chain
        elif a != b:
            found |= {a, b}
            inputs = zip(base.steps[a].inputs, side.steps[b].inputs, strict=True)
            pairs = {(base.node_of(x), side.node_of(y)) for x, y in inputs if x != y}
            pairs -= {(None, None)}
            if len(pairs) > 1 and found is chain:
                chain -= {a, b}
                forked |= {a, b}
                found = forked
            waiting += [(*pair, found) for pair in pairs - seen]
            seen |= pairs
    return chain | forked


def _below(edit: Edit, lost: set[Key], gained: set[Key]) -> set[Key]:
    """Likewise downward. It cannot slide past a fork that leads to another layer's weights."""
    base, side = edit.base, edit.side
    chain: set[Key] = set()
    found = chain
    waiting: list[tuple[Collection[Key], Collection[Key]]] = [(lost, gained)]
    seen = set()
    for old, new in waiting:
        if found is chain and min(len({*old}), len({*new})) > 1:
            found = set(chain)
        alike = {side.form(key): key for key in sorted(new, key=repr) if side.steps[key].is_node}
        for a in (key for key in old if base.steps[key].is_node):
            b = alike.get(base.form(a), a)
            if a != b and (a, b) not in seen:
                seen.add((a, b))
                found |= {a, b}
                results = zip(base.steps[a].outputs, side.steps[b].outputs, strict=False)
                waiting += [(base.readers.get(x, ()), side.readers.get(y, ())) for x, y in results]
            elif a == b and found is not chain and any(_are_of_two_layers(edit, a, k) for k in new):
                return chain
    return found


def _are_of_two_layers(edit: Edit, old: Key, new: Key) -> bool:
    """Whether one node came or went with weights of its own, and the other has kept its own."""
    base, side = edit.base, edit.side
    kept = new if old in edit.removed else old if new in edit.added else None
    if kept not in base.steps or kept not in side.steps or edit.alters(kept):
        return False
    before, after = base.steps[old], side.steps[new]
    return before.op == after.op and any(
        a in base.weights and b in side.weights and base.content(a) != side.content(b)
        for a, b in zip(before.inputs, after.inputs, strict=False)
        if not edit.is_literal(a)
    )


def _lookalikes(edit: Edit) -> set[Key]:
    """Return the nodes that seem changed, while one just like them has come up beside."""
    base, side = edit.base, edit.side
    altered = [key for key, _ in base.nodes() if edit.alters(key)]
    come_up: dict[tuple[Key, object], Key] = {}
    for key in (*altered, *edit.added):
        step = side.steps[key]
        for value in {*step.inputs, *step.outputs} - side.weights.keys() - {None}:
            come_up[value, side.form(key)] = key
    found: set[Key] = set()
    for key in altered:
        step, own = base.steps[key], base.form(key)
        for value in (*step.inputs, *step.outputs):
            if (value, own) in come_up:
                found |= {key, come_up[value, own]}
    return found


def _swapped_twins(edit: Edit, other: Edit) -> set[Key]:
    """Of two nodes that compute the same, only the names and the order tell which is which."""
    base, side = edit.base, edit.side
    twins: dict[int, list[Key]] = {}
    for key, step in base.nodes():
        if key in side.steps and step.standard_op != "Identity":
            if (value := base.result_of(key)) is not None:
                twins.setdefault(base.numbers[value], []).append(key)
    places = {item: n for v in (base, side) for n, item in enumerate(items_of(v.graph))}
    operands = _twin_operands(base)
    diverted = {r.old for r in other.rewirings if not base.are_twins(r.old, r.new)}
    found: set[Key] = set()
    for keys in twins.values():
        old, new = (sorted(keys, key=lambda k: places[v.items[k]]) for v in (base, side))
        before, after = ([version.name(key) for key in keys] for version in (base, side))
        if old == new or before == after:
            continue
        values = [base.result_of(key) for key in keys]
        kept = [v for key, v in zip(keys, values, strict=True) if key not in other.removed]
        is_told_apart = any(not other.side.are_twins(kept[0], value) for value in kept) or (
            kept and not diverted.isdisjoint(values)
        )
        if is_told_apart:
            # With new names and a new order, only swapped operands are likely enough to fear.
            found |= set(keys) if set(before) == set(after) else operands.intersection(keys)
    return found


def _twin_operands(base: Version) -> set[Key]:
    """Return the twins whose results meet in one node, and the twins that lead to those."""
    waiting: list[Key] = []
    for step in base.steps.values():
        counts = Counter(base.numbers.get(value) for value in set(step.inputs))
        waiting += [v for v in step.inputs if counts[base.numbers.get(v)] > 1]
    found: set[Key] = set()
    for value in waiting:
        if (key := base.node_of(value)) is not None and key not in found:
            found.add(key)
            waiting += base.steps[key].inputs
    return found
