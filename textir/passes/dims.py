"""`dims`: change the sizes of inputs and outputs, and leave no shape stale."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral

from textir.analysis.describe import describe_type, inference_gist
from textir.analysis.keyed import grouped
from textir.analysis.sizes.algebra import is_variable, named, substitute
from textir.analysis.sizes.facts import Facts, gather_facts
from textir.analysis.sizes.reading import (
    declared_form,
    is_name,
    names_in,
    read_size,
    read_size_among,
)
from textir.diagnostics import Reporter, ignore, warning
from textir.errors import Error, clip, listing, plural, quoted, suggestion
from textir.ir.contents import stated_types
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor, Variable
from textir.ir.transaction import transaction
from textir.ir.value_type import Dim, Shape, ValueType, as_shape, is_size
from textir.ir.walk import all_graphs, defined, nested_nodes, reads
from textir.numbered import by_member, selected
from textir.passes.following import follow as following
from textir.passes.following.changes import ChangedDim, changed_dims, with_held_sizes
from textir.passes.following.choices import Rulings
from textir.passes.following.trials import random_node

Setting = Sequence[Dim] | int | str
_MOST_OF_A_KIND = 3


def dims(
    graph: Graph,
    settings: Mapping[str, Setting] | None = None,
    /,
    *,
    follow: bool | None = None,
    lengths: Collection[str] = (),
    keep: Collection[str] = (),
    adapt: Collection[str] = (),
    report: Reporter = ignore,
    **more: Setting,
) -> Graph:
    """Give an input or an output a list of dims, or a symbol a size or another name.

    In a list, -1 makes a fresh symbol. All other shapes are then inferred afresh.

    If a fixed size of an input changes, the constants that hold it are repaired, and the result is
    run to confirm it. `follow=False` only declares; `follow=True` also repairs for the named dims
    that are already free. `lengths` are the dims that must not be taken for the batch. `keep` and
    `adapt` settle the constants that may or may not stand for an old size.
    """
    shapes, symbols = _read_settings(graph, {**(settings or {}), **more})
    labels = _Labels(graph, symbols)
    inputs = _new_input_shapes(graph, shapes, labels)
    lengths, keep, adapt = ([w] if isinstance(w, str) else w for w in (lengths, keep, adapt))
    is_repair = follow and not changed_dims(inputs, (), ())
    named_axes = [
        (tensor.name, axis)
        for tensor in (inputs if is_repair else ())
        for axis, dim in enumerate(tensor.shape)
        if tensor in shapes or dim in symbols
    ]
    changed = changed_dims(inputs, lengths, named_axes)
    changed = with_held_sizes(graph, changed) if is_repair else changed
    is_followed = bool(changed) and follow is not False
    if (keep or adapt) and follow is False:
        raise Error("there is nothing to keep or adapt if the sizes are only declared")
    if (follow or keep or adapt) and not is_followed:
        raise Error("there is nothing to follow: the graph holds no size that changes")
    if follow and (random := random_node(graph)):
        reason = f"{quoted(random.label)} is random, so no run can confirm it"
        raise Error(f"{following.refusal(changed)}: {reason}")

    def restate(given: Mapping[Tensor, Shape] | None) -> None:
        if given is None:
            _set_dims(graph, shapes, labels, report)
        else:
            _set_dims(graph, given, _Labels(graph, {}), ignore)

    for tensor, shape in inputs.items() if follow is not False else ():
        if any(old == 0 != new for old, new in zip(tensor.shape or (), shape, strict=False)):
            empty = f"{quoted(tensor.name)} was empty"
            report(warning(f"{empty}, so the constants that hold its size are not repaired"))
            break
    with transaction():
        if is_followed:
            try:
                following.follow(graph, changed, Rulings(keep, adapt), restate, report)
                return graph
            except following.Unrunnable as error:
                if follow:
                    raise Error(f"{following.refusal(changed)}: {error}") from None
                report(warning(f"the new sizes are only declared, and unchecked: {error}"))
        _declare(graph, shapes, labels, changed, report)
    return graph


class _Labels:
    """What the declared names of dims become when some symbols are set."""

    def __init__(self, graph: Graph, symbols: Mapping[str, Dim]) -> None:
        self._symbols = symbols
        self._signature = Facts(graph, graph).signature if symbols else None
        self._names = _names_of_dims(graph)
        after = (self._names.keys() - symbols.keys()) | set(symbols.values())
        self._values = {
            named(name): read_size_among(new, after) if isinstance(new, str) else new or 0
            for name, new in symbols.items()
        }

    def shape(self, shape: Sequence[Dim]) -> Shape:
        return tuple(map(self._dim, shape))

    def _dim(self, dim: Dim) -> Dim:
        if not (self._signature and isinstance(dim, str)):
            return dim
        if dim in self._symbols:
            return self._symbols[dim]
        size, claimed = self._signature.size(dim), read_size(dim)
        if is_variable(size) and dim not in self._signature.overruled:
            size = claimed if names_in(claimed) <= self._names.keys() else size
        if self._values.keys().isdisjoint(size.variables | claimed.variables):
            return dim
        new = substitute(size, self._values)
        if isinstance(new, int):
            return new if 0 <= new < 2**63 else None
        return declared_form(new)


def _new_input_shapes(
    graph: Graph, shapes: Mapping[Tensor, Shape], labels: _Labels
) -> dict[Tensor, Shape]:
    found, types = dict[Tensor, Shape](), _end_types(graph)
    for tensor in true_inputs(graph):
        if tensor not in types or (old := types[tensor].shape) is None:
            continue
        shape = shapes.get(tensor) or labels.shape(old)
        for before, after in zip(old, () if tensor in shapes else shape, strict=False):
            if after is None and is_name(before):
                raise Error(
                    f"{quoted(str(before))}, a dim of {quoted(tensor.name)}, would be no size"
                )
        if isinstance(tensor, Variable):
            found[tensor] = shape
        elif tensor.value_type and not tensor.value_type.admits(ValueType(0, shape)):
            default = describe_type(tensor.value_type)
            raise Error(f"{quoted(tensor.name)} has a default of {default}, which would not fit")
    return found


def _set_dims(
    graph: Graph, shapes: Mapping[Tensor, Shape], labels: _Labels, report: Reporter
) -> Facts:
    stated = _end_types(graph)
    resized = [
        tensor
        for tensor, shape in shapes.items()
        if any(
            is_size(old) and old != new
            for old, new in zip(stated[tensor].shape or (), shape, strict=False)
        )
    ]
    _forget_stale_sizes(graph, [tensor for tensor in resized if not tensor.writers], labels)
    for tensor, known in stated.items():
        if tensor in shapes or not tensor.writers:
            shape = shapes.get(tensor, known.shape and labels.shape(known.shape))
            _restate(graph, tensor, known.changed(known.elem_type, shape, known.kind))
    after = gather_facts(graph)
    for tensor in filter(after.conflicts.__contains__, shapes):
        computed = describe_type(after.stated(tensor))
        report(warning(f"{quoted(tensor.name)} is computed as {computed}"))
    for tensor in (tensor for node in nested_nodes(graph) for tensor in node.outputs):
        if isinstance(tensor, Variable) and tensor not in shapes:
            _update(tensor, after.stated(tensor))
            _forget_refuted_claims(tensor, stated.get(tensor), after)
    return after


def _end_types(graph: Graph) -> dict[Tensor, ValueType]:
    types = stated_types(graph, "output", graph.outputs)
    types |= stated_types(graph, "input", true_inputs(graph))
    return {tensor: known for tensor, known in types.items() if known}


def _restate(graph: Graph, tensor: Tensor, new: ValueType) -> None:
    if isinstance(tensor, Variable):
        tensor.value_type = new
        return
    for entry in (*graph.declared["input"], *graph.declared["output"]):
        if entry.tensor is tensor:
            entry.stated, entry.basis = new, tensor.value_type


def _names_of_dims(graph: Graph) -> dict[str, None]:
    shapes = (known.shape or () for known in _end_types(graph).values())
    return {dim: None for shape in shapes for dim in shape if isinstance(dim, str)}


def _read_settings(
    graph: Graph, settings: Mapping[str, Setting]
) -> tuple[dict[Tensor, Shape], dict[str, Dim]]:
    ends = {tensor.name: tensor for tensor in (*graph.outputs, *true_inputs(graph))}
    types = _end_types(graph)
    known = _names_of_dims(graph)
    shapes: dict[Tensor, Shape] = {}
    symbols: dict[str, Dim] = {}
    sizes = {name: s for name, s in settings.items() if isinstance(s, Integral | int | str)}
    lists = {name: setting for name, setting in settings.items() if name not in sizes}
    for name, setting in (*sizes.items(), *by_member(lists, ends).items()):
        if isinstance(setting, Integral | int | str):
            if name not in known:
                hint = suggestion(name, known) or (
                    f"; the symbols are {listing(known)}" * bool(known)
                )
                if selected(name, ends):
                    hint = f"; an input or an output takes a list, as in {name[:60]}=[1,N]"
                raise Error(f"no dim is named {quoted(name)}{hint}")
            if not isinstance(setting, str) and not 0 <= int(setting) < 2**63:
                raise Error(f"{quoted(name)} cannot have the size {setting}")
            symbols[name] = setting if isinstance(setting, str) else int(setting)
            continue
        if name not in ends:
            hint = suggestion(name, ends) or f"; they are {listing(ends)}"
            raise Error(f"no input or output is named {quoted(name)}{hint}")
        stated, given = types.get(ends[name]), as_shape(setting) or ()
        if stated is None:
            raise Error(f"{quoted(name)} has no type yet; give it one with `set`")
        if stated.shape is not None and len(stated.shape) != len(given):
            count = plural(len(given), "dim")
            raise Error(f"{quoted(name)} is {describe_type(stated)}, so it cannot take {count}")
        shapes[ends[name]] = tuple(
            _fresh_symbol(f"{name}_{axis}", known) if isinstance(dim, int) and dim < 0 else dim
            for axis, dim in enumerate(given)
        )
    return shapes, symbols


def _fresh_symbol(wanted: str, taken: Mapping[str, None]) -> str:
    return _fresh_symbol(f"{wanted}_", taken) if wanted in taken else wanted


def _forget_stale_sizes(graph: Graph, resized: list[Tensor], labels: _Labels) -> None:
    """A declared size may follow from an input's old one, if it lies downstream of that input."""
    stale = set(resized)
    for node in sorted_nodes(graph) if stale else ():
        if not stale.isdisjoint(reads(node)):
            stale.update(node.outputs)
    for scope in all_graphs(graph):
        for tensor in defined(scope):
            if (
                isinstance(tensor, Variable)
                and tensor.shape
                and (tensor.writers or scope is not graph)
            ):
                doubtful = tensor in stale or (bool(stale) and scope is not graph)
                kept = tuple(None if doubtful and is_size(dim) else dim for dim in tensor.shape)
                # A function's or a subgraph's names for dims are its own.
                tensor.shape = list(labels.shape(kept) if scope is graph else kept)


def _update(tensor: Variable, found: ValueType | None) -> None:
    stated = tensor.value_type
    if stated and found and found.shape is not None:
        shape = found.shape
        if stated.shape is not None and len(stated.shape) == len(shape):
            shape = tuple(
                old if new is None else new for old, new in zip(stated.shape, shape, strict=True)
            )
        tensor.value_type = stated.changed(stated.elem_type, shape, stated.kind)


def _forget_refuted_claims(tensor: Variable, stated: ValueType | None, facts: Facts) -> None:
    """An exporter may label an If's result `past + seq`, though one branch has no past."""
    node = tensor.producer
    if node and node.standard_op == "If" and stated and stated.shape and tensor.shape:
        index = next(i for i, output in enumerate(node.outputs) if output is tensor)
        shapes = [facts.shape(body.outputs[index]) or () for body in node.bodies()]
        dims = list(tensor.shape)
        for axis, (label, *sizes) in enumerate(zip(stated.shape, *shapes, strict=False)):
            is_claim = isinstance(label, str) and not is_variable(read_size(label))
            if is_claim and is_size(dims[axis]) and len({*filter(is_size, sizes)}) > 1:
                dims[axis] = None
        tensor.shape = dims


def _declare(
    graph: Graph,
    shapes: Mapping[Tensor, Shape],
    labels: _Labels,
    changed: list[ChangedDim],
    report: Reporter,
) -> None:
    """Change the declarations alone, and warn of the nodes that do not go with them."""
    stale, mixing = following.stale_nodes(graph, changed) if changed else ({}, None)
    before: dict[Node, str] = {}
    with transaction() as edit:
        if after := _faults(graph, _set_dims(graph, shapes, labels, report)):
            edit.roll_back()  # only now is it worth inferring the model as it was
    if after:
        before = _faults(graph, gather_facts(graph))
        _set_dims(graph, shapes, labels, ignore)
    for op, nodes in grouped(stale, lambda node: node.op).items():
        lines = {f"the {clip(op)} {quoted(n.label)} still has {stale[n]}": None for n in nodes}
        for line in list(lines)[:_MOST_OF_A_KIND]:
            report(warning(line))
        if len(lines) > _MOST_OF_A_KIND:
            report(warning(f"so have {len(lines) - _MOST_OF_A_KIND:,} more {clip(op)}s"))
    if mixing:
        report(warning(str(mixing)))
    for node in [node for node in after if node not in before and node not in stale][
        :_MOST_OF_A_KIND
    ]:
        report(warning(f"{quoted(node.label)} cannot take these sizes: {after[node]}"))


def _faults(graph: Graph, facts: Facts) -> dict[Node, str]:
    """Return the nodes that fail whenever they run, each with the reason."""
    unmet = {
        node: str(demand)
        for node in graph.nodes
        for demand in facts.demands.get(node, ())
        if demand.is_enforced and demand.holds() is False
    }
    return unmet | {node: inference_gist(reason) for node, reason in facts.failures.items()}
