"""One seeded change of an operator, an attribute, a wire or a constant, in any ONNX model."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

#: Operators that can stand in each other's place.
KIN = [
    "Add Sub Mul Div Max Min Pow Mod PRelu MatMul",
    "Relu Abs Neg Tanh Sigmoid Floor Ceil Sin Cos Softsign Identity Erf Sqrt Exp Reciprocal HardSwish Elu Selu LeakyRelu HardSigmoid",
    "Less LessOrEqual Greater GreaterOrEqual Equal",
    "And Or Xor",
    "Not Identity",
    "Softmax LogSoftmax Hardmax",
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceProd",
    "MaxPool AveragePool",
    "GlobalMaxPool GlobalAveragePool",
    "Conv ConvTranspose",
    "Reshape Expand Tile",
    "Gather GatherElements",
    "LayerNormalization RMSNormalization",
]
_WORDS = {
    "auto_pad": ["SAME_UPPER", "SAME_LOWER", "VALID"],
    "mode": ["edge", "reflect", "linear"],
    "approximate": ["none", "tanh"],
}


class Planted(NamedTuple):
    """What was done, and the names of the nodes that it was done to."""

    kind: str
    words: str
    nodes: set


def scopes(proto):
    """Return the main graph, the functions and all subgraphs."""
    found = [proto.graph, *proto.functions]
    for scope in found:
        found += [a.g for node in scope.node for a in node.attribute if a.HasField("g")]
    return found


def name_nodes(proto):
    for number, node in enumerate(node for scope in scopes(proto) for node in scope.node):
        node.name = f"{node.name or node.op_type}.{number}"


def _operator(r, proto, scope, node):
    kin = r.choice([row.split() for row in KIN if node.op_type in row.split()])
    was, node.op_type = node.op_type, r.choice([op for op in kin if op != node.op_type])
    return f"{was} to {node.op_type}", {node.name}


def _attribute(r, proto, scope, node):
    given = {a.name: a for a in node.attribute}
    versions = {entry.domain: entry.version for entry in proto.opset_import}
    with suppress(onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(node.op_type, versions[node.domain], node.domain)
        defaults = {name: a.default_value for name, a in sorted(schema.attributes.items())}
        given = {name: a for name, a in defaults.items() if a.type} | given
    name = r.choice([name for name, a in given.items() if not a.ref_attr_name])
    if name == "saturate":  # with 2, onnxruntime's Cast hands on memory that it never wrote
        raise LookupError
    was = helper.get_attribute_value(given[name])
    match given[name].type:
        case AttributeProto.FLOAT:
            value = r.choice([was * 1.001 or 0.01, was * 2 + 0.5])
        case AttributeProto.INT:
            value = r.choice([1, 6, 7, 10, 11] if name == "to" else [was + 1, was - 1, 1 - was])
        case AttributeProto.INTS:
            value, a, b = list(was), r.randrange(len(was)), r.randrange(len(was))
            value[a], value[b] = was[b], was[a] + (a == b)
        case _:
            value = r.choice(_WORDS[name]).encode()
    if value == was:
        raise LookupError
    kept = [a for a in node.attribute if a.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])
    return f"{node.op_type} {name} from {was} to {value}", {node.name}


def _wire(r, proto, scope, node):
    slot, was = r.choice([*enumerate(node.input)])
    if r.random() < 0.3:
        other = r.choice([n for n, name in enumerate(node.input) if name != was])
        node.input[slot], node.input[other] = node.input[other], was
        return f"{node.op_type} swaps operands {slot} and {other}", {node.name}
    before = scope.node[: list(scope.node).index(node)][-12:]
    near = [name for earlier in before for name in (*earlier.input, *earlier.output)]
    node.input[slot] = r.choice([name for name in near if name not in ("", was)])
    return f"{node.op_type} reads {node.input[slot]} for {was}", {node.name}


def _constant(r, proto, scope, node):
    everywhere = scopes(proto)
    stored = {w.name: w for s in everywhere for w in getattr(s, "initializer", ())}
    made = (n for n in scope.node if n.op_type == "Constant" and n.attribute[0].HasField("t"))
    stored |= {n.output[0]: n.attribute[0].t for n in made}
    name = r.choice([name for name in node.input if name in stored])
    values = numpy_helper.to_array(stored[name]).copy()
    flat, place = values.reshape(-1), r.randrange(values.size)
    was = flat[place]
    place = slice(None) if r.random() < 0.2 else slice(place, place + 1)
    with np.errstate(all="ignore"):
        if values.dtype.kind == "f":
            factor = r.choice([1.01 if values.itemsize == 2 else 1.0001, 1.01, 2, -1, 0])
            flat[place] = flat[place] * factor if was else 0.5
        else:
            flat[place] = (
                ~flat[place]
                if values.dtype == bool
                else flat[place] + np.array(r.choice([1, -1])).astype(values.dtype)
            )
    stored[name].CopyFrom(numpy_helper.from_array(values, stored[name].name))
    readers = {n.name for s in everywhere for n in s.node if name in n.input}
    return f"{node.op_type} {name}: {was} and the like to {flat[place][:2]}", readers


KINDS = {"operator": _operator, "attribute": _attribute, "wire": _wire, "constant": _constant}


def _live(scope):
    """Yield the nodes that lead to an output, but those that could make a loop all but endless."""
    needed = {getattr(end, "name", end) for end in scope.output}
    counts = {node.input[0] for node in scope.node if node.op_type == "Loop"}
    for node in reversed(scope.node):
        if not needed.isdisjoint(node.output):
            inner = onnx.ModelProto(graph=onnx.GraphProto(node=[node]))
            needed.update(name for s in scopes(inner) for n in s.node for name in n.input)
            if counts.isdisjoint(node.output) and node.op_type != "Loop":
                yield scope, node
            for attribute in node.attribute:
                yield from _live(attribute.g)


def planted(source, kind, r):
    """Return a changed copy, which need not be valid, and what changed; or None."""
    proto = onnx.ModelProto()
    proto.CopyFrom(source)
    places = [*_live(proto.graph)]
    called = {node.op_type for _, node in places}
    places += [place for body in proto.functions if body.name in called for place in _live(body)]
    for scope, node in r.sample(places, len(places)):
        with suppress(LookupError, ValueError):  # the node has nothing of the kind
            return proto, Planted(kind, *KINDS[kind](r, proto, scope, node))
    return None
