"""Models from formulas such as `Softmax(x @ W + 1.0, axis=0)`, and onnxruntime's verdict on two.

A formula is Python. Capitalised calls are nodes, `INPUTS` are inputs, and the rest are constants.
"""

import itertools
import re
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

import textir
from tests.analysis.sized_graphs import values_of, watching
from tests.proving.interpreting import proof_of, random_feed

INPUTS = {
    **dict.fromkeys("xyz", "float[N,4]"),
    "u": "float[M,4]",
    "s": "float[N,N]",
    "t": "float[N,M,4]",
    "image": "float[N,2,H,M]",
    "h": "float16[N,4]",
    "g": "float16[N,4]",
    "d": "double[N,4]",
    "wide": "float[N,200]",
    "i": "int64[N,4]",
    "j": "int64[N,4]",
    "k": "int32[N,4]",
    "b": "int8[N,4]",
    "p": "bool[N,4]",
    "q": "bool[N,4]",
    "flag": "bool",
    "other": "bool",
    "keep": "bool[N,N]",
    "Q": "float[B,4,N,4]",
    "K": "float[B,2,N,4]",
    "V": "float[B,2,N,4]",
    "past": "float[B,2,M,4]",
    "flat": "float[B,N,8]",
    "places": "int64[B,N]",
}
_DICE = np.random.default_rng(0)


def normal(*shape):
    return _DICE.standard_normal(shape, np.float32)


def changed(values, place, by=1.001):
    values = values.copy()
    values[place] *= by
    return values


CONSTANTS = {
    "W": normal(4, 4), "U": normal(4, 4), "R": normal(4), "S": normal(4), "F": normal(4, 2, 3, 3),
    "P": abs(normal(4)) + 1, "BIG": normal(200, 1500), "ANGLES": normal(9, 2),
    "np": np, "f16": np.float16, "f32": np.float32, "i8": np.int8, "i32": np.int32,
    "inf": np.inf, "nan": np.nan, "LOWEST": float(np.finfo(np.float32).min), "END": 2**63 - 1,
    **{name: getattr(onnx.TensorProto, name) for name in ["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT8", "UINT8", "INT32", "INT64", "BOOL"]},
    "changed": changed,
}  # fmt: skip


@dataclass(eq=False)
class Formula:
    """A node's result; or, without an `op`, a value that has a name."""

    op: str
    operands: tuple = ()
    attributes: dict = field(default_factory=dict)
    name: str = ""
    __array_ufunc__ = None

    def __neg__(self):
        return _node("Neg", self)


def _node(op, *operands, **attributes):
    return Formula(op, operands, attributes)


_SIGNS = {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "matmul": "MatMul"}
for _sign, _op in (_SIGNS | {"pow": "Pow", "lt": "Less", "gt": "Greater"}).items():
    setattr(Formula, f"__{_sign}__", lambda a, b, op=_op: _node(op, a, b))
    setattr(Formula, f"__r{_sign}__", lambda a, b, op=_op: _node(op, b, a))


def _size(x, axis=0):
    return _node("Gather", _node("Shape", x), axis)


def _repeated(start, step, turns=2, elem_type=onnx.TensorProto.FLOAT):
    return _node("Loop", turns, True, start, body=(step, elem_type))


_WORDS = {schema.name: partial(_node, schema.name) for schema in onnx.defs.get_all_schemas()}
_WORDS |= {name: Formula("", name=name) for name in INPUTS} | CONSTANTS
_WORDS |= {"size": _size, "count": lambda x: _node("Range", 0, _size(x), 1), "repeated": _repeated}
_WORDS["choose"] = lambda test, a, b: _node("If", test, then_branch=a, else_branch=b)


class _Writer:
    def __init__(self):
        self.names, self.weights = (f"v{n}" for n in itertools.count()), []

    def value(self, formula, nodes):
        if formula is None or (isinstance(formula, Formula) and not formula.op):
            return formula.name if formula else ""
        name = next(self.names)
        if isinstance(formula, Formula):
            operands = [self.value(each, nodes) for each in formula.operands]
            attributes = {key: self._attribute(each) for key, each in formula.attributes.items()}
            nodes.append(helper.make_node(formula.op, operands, [name], **attributes))
        else:
            array = np.array(formula)
            is_plain = array.dtype == float and not isinstance(formula, np.ndarray | np.generic)
            self.weights.append(
                numpy_helper.from_array(array.astype("f") if is_plain else array, name)
            )
        return name

    def graph(self, results, inputs=()):
        nodes = []
        names = [self.value(_node("Identity", each), nodes) for each in results]
        return helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name=n) for n in names])

    def _attribute(self, given):
        if isinstance(given, np.ndarray):
            return numpy_helper.from_array(given)
        if not isinstance(given, tuple):
            return self.graph([given]) if isinstance(given, Formula) else given
        (step, elem_type), (turn, go, held) = given, itertools.islice(self.names, 3)
        types = [(turn, onnx.TensorProto.INT64, []), (go, onnx.TensorProto.BOOL, [])]
        inputs = [
            helper.make_tensor_value_info(*each) for each in [*types, (held, elem_type, None)]
        ]
        return self.graph([Formula("", name=go), step(Formula("", name=held))], inputs)


def protos(*formulas, opset=21):
    """All get the same inputs. A formula may start with an opset of its own, as in `11: …`."""
    found, used = [], set()
    for formula in formulas:
        own, _, rest = formula.partition(": ")
        version, formula = (int(own), rest) if own.isdigit() else (opset, formula)
        writer = _Writer()
        used |= set(re.findall(r"\w+", formula))
        graph = writer.graph([eval(formula, dict(_WORDS))])
        graph.initializer.extend(writer.weights)
        graph.node[-1].output[0] = graph.output[0].name = "result"
        imports = [helper.make_opsetid("", version)]
        found.append(helper.make_model(graph, opset_imports=imports, ir_version=10))
    signature = ", ".join(f"{kind} {name}" for name, kind in INPUTS.items() if name in used)
    for proto in found:
        proto.graph.input.extend(onnx.parser.parse_graph(f"g ({signature}) => () {{}}").input)
    return found


def graph_of(formula, opset=21):
    return textir.import_onnx(*protos(formula, opset=opset))


def proof_between(old, new):
    return proof_of(*map(textir.import_onnx, protos(old, new)))


#: Values at which formulas part that agree elsewhere.
_EDGES = {
    "f": [0, 0, 1, -1, 0.5, 3, -3, 1e-3, 0.3, 300, 6e4, 1.0000001],
    "i": [0, 1, -1, 3, 127, -128, 2**31 - 1, -(2**31), 2**24 + 1, 2**53 + 1, 2**62],
}


def _feeds(graph, is_hard):
    rng = np.random.default_rng(0)
    sizes = [{}, {"N": 1}, {"M": 1, "B": 1}, {"N": 4, "M": 4, "H": 6}, {"N": 2, "M": 5, "H": 4}]
    for seed, each in enumerate(sizes * 2 + [{"N": 2100, "B": 1}] * is_hard):
        yield (feed := random_feed(graph, each, seed))
        for _ in range(4 * (is_hard and seed < 10)):
            yield {
                name: rng.choice(_EDGES[a.dtype.kind], a.shape).astype(a.dtype)
                if a.dtype.kind in _EDGES
                else a
                for name, a in feed.items()
            }


def hard_feeds(graph):
    return list(_feeds(graph, is_hard=True))


def runs_differ(old, new, is_hard):
    """Whether the new one fails, or gives other results: by more than rounding, unless `is_hard`."""
    both = protos(old, new)
    sessions, has_run = [*map(watching, both)], False
    tolerance = 0 if is_hard else 1e-4
    for feed in _feeds(textir.import_onnx(both[0]), is_hard):
        a, b = (session and values_of(session, feed) for session in sessions)
        if a is not None:
            has_run, a, b = True, a["result"], b and b["result"]
            if b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
                return True
            if not tolerance or a.dtype.kind != "f":
                if not np.array_equal(a, b, equal_nan=a.dtype.kind == "f"):
                    return True
            elif not np.allclose(a, b, *[max(tolerance, 1e-2 * (a.itemsize == 2))] * 2, True):
                return True
    assert has_run
    return False
