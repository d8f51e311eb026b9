"""Models of awkward shapes, where cost could outgrow size: `shapes.py SHAPE SIZE FILE`."""

from __future__ import annotations

import sys

import onnx

HEADER = '<ir_version: 10, opset_import: ["" : 18, "lib" : 1]>'
FUNCTION = '<domain: "lib", opset_import: ["" : 18, "lib" : 1]>'


def listed(pattern: str, size: int, separator: str = ", ") -> str:
    return separator.join(pattern.format(i=i, next=i + 1) for i in range(size))


def equal_nodes(size: int) -> str:
    """One Concat reads many nodes that are all the same."""
    nodes = listed("v{i} = Relu (x)", size, " ")
    concat = f"y = Concat <axis = 0> ({listed('v{i}', size)})"
    return f"g (float[2] x) => (float[N] y) {{ {nodes} {concat} }}"


def wide_if(size: int) -> str:
    """An If whose condition is constant has many outputs."""

    def branch(name: str, op: str) -> str:
        nodes = listed(f"{name}{{i}} = {op} <alpha = {{i}}.0> (x)", size, " ")
        return (
            f"{name}_branch = {name} () => ({listed(f'float[2] {name}{{i}}', size)}) {{ {nodes} }}"
        )

    branches = f"{branch('then', 'LeakyRelu')}, {branch('else', 'Elu')}"
    signature = f"g (float[2] x) => ({listed('float[2] y{i}', size)}) <bool yes = {{1}}>"
    return f"{signature} {{ {listed('y{i}', size)} = If (yes) <{branches}> }}"


def symbolic_chain(size: int) -> str:
    """Each Add of a chain brings in another symbolic size."""
    inputs = f"float[M] v0, {listed('float[N{i}] x{i}', size)}"
    nodes = listed("v{next} = Add (v{i}, x{i})", size, " ")
    return f"g ({inputs}) => (float[K] v{size}) {{ {nodes} }}"


def functions(size: int) -> str:
    """The main graph calls each of many functions once."""
    calls = listed("v{next} = lib.F{i} (v{i})", size, " ")
    bodies = listed(FUNCTION + " F{i} (p) => (q) {{ r = Identity (p) q = Tanh (r) }}", size, " ")
    return f"g (float[2] v0) => (float[2] v{size}) {{ {calls} }} {bodies}"


def doubling_calls(size: int) -> str:
    """Each function calls the next one twice."""
    body = " F{i} (p) => (q) {{ r = lib.F{next} (p) q = lib.F{next} (r) }}"
    bodies = listed(FUNCTION + body, size, " ")
    last = f"{FUNCTION} F{size} (p) => (q) {{ q = Tanh (p) }}"
    return f"g (float[2] x) => (float[2] y) {{ y = lib.F0 (x) }} {bodies} {last}"


if __name__ == "__main__":
    shape, size, path = sys.argv[1:]
    shapes = (equal_nodes, wide_if, symbolic_chain, functions, doubling_calls)
    text = {make.__name__: make for make in shapes}[shape](int(size))
    onnx.save(onnx.parser.parse_model(f"{HEADER} {text}"), path)
