"""What an edit wrote: the properties of the base that no longer hold after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from textir.ir.value_type import is_size
from textir.merging.edit import INERT, Edit
from textir.merging.version import ENDS, Computation, Key
from textir.operators import traits


class Aspect(Enum):
    """What there is to know about an item. `Property.detail` narrows some of them."""

    # Of a value:
    CONTENT = auto()  # what a fold would make of it
    TYPE = auto()  # its element type and rank
    SHAPE = auto()  # its type and all of its sizes
    SIZE = auto()  # one fixed size, or any
    AXES = auto()  # their order
    RANK = auto()
    SOURCE = auto()  # the node that computes it, or that no new node of one form does
    MEANING = auto()  # that it is the value that any reader means
    PURPOSE = auto()  # that it suits other readers than those it had
    # Of a node:
    WORK = auto()  # all that it does, or its work of one kind
    SETTINGS = auto()  # its operator, attributes and literals
    ATTRIBUTE = auto()  # one by name, which for a function's ends is the default
    # Of a function or subgraph:
    BODY = auto()
    SIGNATURE = auto()
    SHARE = auto()  # which work is its own, and which its callers'


class Property(NamedTuple):
    """One aspect of one item of the base."""

    aspect: Aspect
    key: Key
    detail: Hashable = None


class Write(NamedTuple):
    """`did` ends a sentence. `result` is the new state, where two can be compared."""

    what: Property
    did: str
    result: Hashable = None


#: One of a family can make its neighbour needless, as a Sigmoid does a Relu.
_FAMILIES = (
    traits.MOVING - INERT,
    traits.NONNEGATIVE | (traits.SELECTING & traits.ELEMENTWISE),
    traits.CASTS | traits.QUANTIZATION | traits.ROUNDING,
)


def kinds_of_work(step: Computation) -> list[Hashable]:
    families = (n for n, family in enumerate(_FAMILIES) if step.standard_op in family)
    return [step.op, *(("family", n) for n in families)]


def writes(edit: Edit) -> dict[Property, Write]:
    found: dict[Property, Write] = {}
    for kind in (_of_values, _of_types, _of_nodes, _of_graphs):
        for write in kind(edit):
            found.setdefault(write.what, write)
    return found


def _of_values(edit: Edit) -> Iterator[Write]:
    base = edit.base
    for value in edit.refolded - {None}:
        did = f"changed the value of {base.describe(value)}"
        yield Write(Property(Aspect.CONTENT, value), did)
    seen: set[Key] = set()
    for value in dict.fromkeys(old for _, old, new in edit.rewirings if old == new):
        yield Write(Property(Aspect.SOURCE, value), "computes it in a new way")
        cone = [edit.side.node_of(value)]
        for key in cone:
            if key in edit.added and key not in seen:
                seen.add(key)
                cone += (
                    edit.side.node_of(v) for v in edit.side.steps[key].inputs if v not in base.items
                )
                did = f"put the like {edit.side.describe(key)} before it, so it would be done twice"
                yield Write(Property(Aspect.SOURCE, value, edit.side.form(key)), did)
    for value in edit.superseded:
        yield Write(Property(Aspect.MEANING, value), "put another value in its place")
    for value, lost in edit.fusions[1].items():
        yield Write(Property(Aspect.MEANING, value), f"moved {base.describe(lost)} across it")
    for weight in edit.revalued:
        did = "changed it for its own readers"
        if edit.is_refitted(weight):
            yield Write(Property(Aspect.MEANING, weight), did)
        elif edit.is_literal(weight) or edit.is_filler(weight):
            yield Write(Property(Aspect.PURPOSE, weight), did, edit.side.content(weight))
    for key in edit.ambiguous:
        for value in base.steps[key].outputs if key in base.steps else (key,):
            yield Write(Property(Aspect.MEANING, value), "has several values that it could be")


def _of_types(edit: Edit) -> Iterator[Write]:
    base = edit.base
    for value, is_more_than_a_size in edit.retyped.items():
        before, after = base.types[value], edit.side.types[value]
        old, new = before.shape or (), after.shape or ()
        did = f"changed the type or shape of {base.describe(value)}"
        yield Write(Property(Aspect.SHAPE, value), did, after)
        if is_more_than_a_size:
            yield Write(Property(Aspect.TYPE, value), did, after)
        if edit.replaced:
            yield Write(Property(Aspect.PURPOSE, value), "changed its type or shape", after)
        if old != new and Counter(old) == Counter(new):
            yield Write(Property(Aspect.AXES, value), "changed their order", after)
        if before.shape is not None and len(old) != len(new):
            yield Write(Property(Aspect.RANK, value), "changed their number", after)
        for was, now in zip(old, new, strict=False):
            for size in (was, None) if was != now and is_size(was) else ():
                yield Write(Property(Aspect.SIZE, value, size), "changed them", after)


def _of_nodes(edit: Edit) -> Iterator[Write]:
    base = edit.base
    redefined = {key: step for key, step in base.nodes() if edit.redefines(key)}
    inner = {
        kind
        for step in redefined.values()
        if step.home in edit.graphs
        for kind in kinds_of_work(step)
    }
    for key, step in base.nodes():
        if key in edit.changed or edit.alters(key):
            yield Write(Property(Aspect.WORK, key), "changed that")
        kinds = list(inner) if edit.alters_within(key) else []
        if key in redefined:
            yield Write(Property(Aspect.SETTINGS, key), f"changed {base.describe(key)}")
            kinds += kinds_of_work(step)
        for kind in kinds:
            yield Write(Property(Aspect.WORK, key, kind), "changed that")
    for key, step in edit.changed.items():
        for name in edit.changed_attributes(key):
            did = f"changed it for {base.describe(key)}"
            yield Write(Property(Aspect.ATTRIBUTE, key, name), did, step.attrs.get(name))


def _of_graphs(edit: Edit) -> Iterator[Write]:
    base = edit.base
    refitted = {step.op for step in edit.changed.values()}
    refitted |= {base.steps[key].op for key in edit.fusions[0]}
    for graph in edit.graphs:
        yield Write(Property(Aspect.BODY, graph), f"changed {base.describe(graph)}")
        old, new = base.steps[ENDS, graph], edit.side.steps.get((ENDS, graph))
        if new and _signature(old, old) != _signature(new, old):
            did = f"changed {base.describe((ENDS, graph))}"
            yield Write(Property(Aspect.SIGNATURE, graph), did)
        if new and graph in refitted:
            did = f"changed {base.describe(graph)} along with its calls"
            yield Write(Property(Aspect.SHARE, graph), did)


def _signature(ends: Computation, old: Computation) -> Hashable:
    """A result that is computed in another way is still in its place."""
    results = [
        v if v in old.inputs else was for v, was in zip(ends.inputs, old.inputs, strict=False)
    ]
    return ends.outputs, len(ends.inputs), tuple(results), tuple(sorted(ends.attrs))
