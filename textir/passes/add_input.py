"""`input`: give the model one more input."""

from __future__ import annotations

from textir.errors import Error, quoted
from textir.ir.graph import Graph
from textir.ir.names import all_values
from textir.ir.tensor import Variable


def add_input(graph: Graph, name: str, type: str) -> Graph:
    """Add an input of a type such as "float[N,3]". Nothing reads it yet."""
    from textir.grammar.reading.fragments import read_type  # most edits need no lark

    stated = read_type(type)
    if not name:
        raise Error("an input needs a name")
    if any(tensor.name == name for tensor in all_values(graph)):
        raise Error(f"a value is already named {quoted(name)}")
    tensor = Variable(name)
    tensor.value_type = stated
    graph.inputs.append(tensor)
    return graph
