"""`retype`: change the element type of an input or an output, with one Cast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from textir.analysis.describe import describe_type
from textir.analysis.literals import converted, element_named
from textir.analysis.sizes.facts import inferred_types
from textir.diagnostics import Reporter, ignore, note
from textir.errors import Error, listing, quoted, suggestion
from textir.ir.contents import import_standard_domain
from textir.ir.data import TensorData
from textir.ir.dtypes import ELEMENT_TYPES, STRING, element_code, type_name
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.rewiring import (
    add_initializer,
    discard,
    pinned_values,
    redirect_everywhere,
    redirect_readers,
    take_over_output,
    true_inputs,
)
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.transaction import transaction
from textir.ir.value_type import TENSOR
from textir.ir.walk import nested
from textir.numbered import by_member
from textir.operators.schemas import signature


def retype(
    graph: Graph,
    types: Mapping[str, Any] | None = None,
    /,
    *,
    report: Reporter = ignore,
    **more: Any,
) -> Graph:
    """Give inputs or outputs other element types, by name or dtype. The inside stays as it is."""
    ends = {tensor.name: tensor for tensor in (*graph.outputs, *true_inputs(graph))}
    with transaction():
        for name, wanted in by_member({**(types or {}), **more}, ends).items():
            if name not in ends:
                hint = suggestion(name, ends) or f"; they are {listing(ends)}"
                raise Error(f"no input or output is named {quoted(name)}{hint}")
            tensor = ends[name]
            new = element_named(wanted) if isinstance(wanted, str) else element_code(wanted)
            old = _castable(graph, tensor, new)
            if new == old:
                continue
            is_input = tensor in set(true_inputs(graph))
            inner = (_cast_input if is_input else _cast_output)(graph, tensor, old, new)
            _restate(graph, tensor, new, report)
            source, target = (new, inner) if is_input else (inner, new)
            if not _holds(target, source):
                cast = f"{type_name(source)} to {type_name(target)}"
                report(note(f"{quoted(name)} is cast from {cast}, which holds fewer values"))
    return graph


def _castable(graph: Graph, tensor: Tensor, new: int) -> int:
    """Return the present element type, if the model's Cast knows both it and the new one."""
    stated, cast = tensor.value_type, signature("Cast", graph.opset)
    if stated is None or stated.kind != TENSOR or not stated.elem_type:
        raise Error(f"{quoted(tensor.name)} is {describe_type(stated)}, which cannot be cast")
    for code in (stated.elem_type, new):
        if not (cast and cast.inputs.at(0).takes(code)):
            raise Error(f"the Cast of opset {graph.opset} does not take {type_name(code)}")
    return stated.elem_type


def _holds(wide: int, narrow: int) -> bool:
    """Whether every value of one type is a value of the other."""
    if wide not in ELEMENT_TYPES or narrow not in ELEMENT_TYPES:
        return False
    to, of = ELEMENT_TYPES[wide], ELEMENT_TYPES[narrow]
    is_wider = to.bits > of.bits > 0 and np.can_cast(of.dtype, to.dtype)
    return is_wider or wide == narrow or of.name == "bool"


def _cast(graph: Graph, source: Tensor, result: Tensor, code: int) -> Node:
    import_standard_domain(graph, graph.opset)
    to = code if graph.opset >= 6 else type_name(code).upper()
    return Node("Cast", attrs={"to": to}, inputs=[source], outputs=[result])


def _inner_twin(graph: Graph, tensor: Tensor, old: int) -> Tensor:
    return Variable(Namer.of_values(graph).fresh(f"{tensor.name}_{type_name(old)}"))


def _cast_input(graph: Graph, tensor: Tensor, old: int, new: int) -> int:
    """Return the type that the input is now cast to."""
    cast, pinned = next(iter(tensor.readers), None), pinned_values(graph)
    if cast and len(tensor.readers) == 1 and cast.standard_op == "Cast" and tensor not in pinned:
        to = cast.attrs.get("to")
        # One Cast does the work of two if the type between them loses nothing that matters.
        if _holds(old, new) or (isinstance(to, int) and _holds(to, old) and _holds(to, new)):
            if to == new and cast.graph and cast.outputs[0] not in pinned:
                redirect_readers(cast.outputs[0], tensor)
                discard(cast.graph.nodes.pop(cast.graph.nodes.index(cast)))
            return to if isinstance(to, int) else new
    inner, bodies = _inner_twin(graph, tensor, old), nested(graph)[1:]
    if tensor.readers or any(tensor in set(body.outputs) for body in bodies):
        redirect_everywhere(bodies, tensor, inner)
        graph.nodes.insert(0, _cast(graph, tensor, inner, old))
        return old
    return new


def _cast_output(graph: Graph, tensor: Tensor, old: int, new: int) -> int:
    """Return the type that the output is now cast from."""
    inner, producer = _inner_twin(graph, tensor, old), tensor.producer
    if producer and STRING not in (old, new) and (source := _widened_type(graph, producer, old)):
        operand = producer.inputs[0]
        if source == new and operand.producer and operand not in pinned_values(graph):
            discard(graph.nodes.pop(graph.nodes.index(producer)))
            take_over_output(operand, tensor)
        else:
            producer.attrs["to"] = new
        return source
    if isinstance(tensor, Constant):
        add_initializer(graph, inner.to_constant(tensor.data))
        graph.initializers.pop(tensor, None)
        graph.inputs = [other for other in graph.inputs if other is not tensor]
        tensor.to_variable(old, tensor.shape)
    take_over_output(tensor, inner)
    redirect_everywhere(nested(graph)[1:], tensor, inner)
    place = graph.nodes.index(producer) + 1 if producer else len(graph.nodes)
    graph.nodes.insert(place, _cast(graph, inner, tensor, new))
    return old


def _widened_type(graph: Graph, node: Node, old: int) -> int:
    """Return the type that a Cast reads, if it loses nothing and serves only the model's output."""
    if node.standard_op != "Cast" or node.attrs.get("to") != old or node.outputs[0].readers:
        return 0
    if any(node.outputs[0] in set(body.outputs) for body in nested(graph)[1:]):
        return 0
    known = inferred_types(graph).get(node.inputs[0])
    return known.elem_type if known and _holds(old, known.elem_type) else 0


def _restate(graph: Graph, tensor: Tensor, new: int, report: Reporter) -> None:
    entries = [e for role in graph.declared.values() for e in role if e.tensor is tensor]
    stated = [entry.type for entry in entries]
    if isinstance(tensor, Constant):
        values = converted(tensor.data.array(), new, f"the new {quoted(tensor.name)}", report)
        tensor.data = TensorData.from_array(values)
    else:
        tensor.elem_type = new
    for entry, old in zip(entries, stated, strict=True):
        entry.stated, entry.basis = old and old.changed(new, old.shape, old.kind), tensor.value_type
