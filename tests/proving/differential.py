"""Holds the normal forms of random nodes and graphs against onnxruntime.

`python -m tests.proving.differential 500 [KIND...]` tries 500 of each kind, or of each operator.
"""

import random
import sys
from collections import Counter
from functools import partial

import numpy as np
import onnx
from onnx import helper

import textir
from tests.analysis import sized_graphs
from tests.analysis.differential import core, untyped
from tests.analysis.sized_nodes import MAKERS
from tests.proving.chains import NAMES, chain
from tests.proving.formulas import protos
from tests.proving.interpreting import NormalForms, OpaqueAtom, assert_close, random_feed
from textir.proving.node_view import DEFINITIONS


def _node(op, seed):
    r, rng = random.Random(f"{op} {seed}"), np.random.default_rng(seed)
    opset = r.choice(MAKERS[op][1])
    _, nodes, feed, results = core(r, op, opset)
    share, inputs = r.choice([0, 0.3, 1]), []
    for name, array in feed.items():
        if array.dtype.kind == "f" and not array.any():
            feed[name] = np.asarray(rng.normal(size=array.shape), array.dtype)
        shape = [f"n{dim}" if r.random() < share else dim for dim in array.shape]
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(helper.make_tensor_value_info(name, kind, shape))
    graph = helper.make_graph(nodes, "g", inputs, untyped(results))
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), [feed]


def _at_many_sizes(make, seed):
    proto, r = make(seed), random.Random(seed)
    graph, choices = textir.import_onnx(proto), [0, 1, 1, 1, 2, 2, 3, 3, 3, 4, 5]
    sizes = [{name: r.choice(choices) for name in NAMES} for _ in range(4)]
    sizes += [dict.fromkeys(NAMES, 3) | {r.choice(NAMES): 1}, dict.fromkeys(NAMES, 4)]
    return proto, [random_feed(graph, each, seed) for each in sizes]


def _pointwise(r, depth):
    if not depth:
        return r.choice(["x", "x", "y", "Cast(p, to=FLOAT)", "Cast(i, to=FLOAT)"])
    a, b = _pointwise(r, depth - 1), _pointwise(r, r.randrange(depth))
    c, d = r.choices(["0.0", "1.0", "-1.0", "0.5", "2.0", "-4.0", "f32([0, 1, -2, 4])"], k=2)
    forms = [f"({a} {sign} {other})" for sign in "+-*/" for other in (b, c)]
    forms += [f"{op}({a}, {other})" for op in ("Max", "Min") for other in (b, c)]
    forms += [f"{op}({a})" for op in ("Relu", "Neg", "Abs", "Sqrt", "Tanh", "Reciprocal")]
    forms += [
        f"Where({test}, {a}, {r.choice([b, d])})" for test in ("p", f"x < {c}", f"Equal(y, {c})")
    ]
    return r.choice([*forms, f"({a} ** {r.choice([2.0, -1.0, 3.0, 0.5])})", f"({c} - {a})"])


def _with_weights(r, depth):
    """Its products are multiples, parts and joins of each other, so that they share atoms."""
    if not depth:
        return "x"
    a = _with_weights(r, depth - 1)

    def product():
        weight = r.choice(["W", "U", "W.T", "np.hstack([W, U])", "np.hstack([U, W * 2])", "np.hstack([W[:, :2], U])"])  # fmt: skip
        factor = r.choice(["", "", " * -2", " * R[:, None]", " * f32([[0], [1], [1], [1]])"])
        start = r.choice([0, 2] if "hstack" in weight else [0])
        found = f"Slice({a} @ ({weight}{factor}), [{start}], [{start + 4}], [1])"
        found += r.choice(["", "", " * P", " * R", " + S", " * f32([0, 1, 1, 2])", " * R + S * R"])
        return r.choice(["({})", "Relu({})", "Relu({})", "Tanh({})", "ReduceMax({}, [0])"]).format(found)  # fmt: skip

    return f"({product()} {r.choice('+-*')} {product()})"


def _of_formula(make, depths, seed):
    """The inputs are few and round, so that zeros and ties are common."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    (proto,) = protos(make(r, r.choice(depths)))
    feed = random_feed(textir.import_onnx(proto), {"N": 12}, seed)
    for name in sorted(feed.keys() & {"x", "y"}):
        feed[name] = np.float32(rng.choice([0, 1, -1, 0.5, 2, -4], feed[name].shape))
    return proto, [feed]


GRAPHS = {
    "pointwise": partial(_of_formula, _pointwise, [2, 3, 4]),
    "weights": partial(_of_formula, _with_weights, [1, 2]),
    "layout": partial(_at_many_sizes, partial(chain, calculates=False)),
    "arithmetic": partial(_at_many_sizes, partial(chain, calculates=True)),
    "sizes": partial(_at_many_sizes, lambda seed: sized_graphs.Maker(seed).model()),
}
KINDS = GRAPHS | {op: partial(_node, op) for op in MAKERS if op in DEFINITIONS}


def verdicts(proto, feeds):
    """Yield "agrees" or "opaque" for each run. Raises an AssertionError if a form is wrong."""
    session, graph = sized_graphs.watching(proto), textir.import_onnx(proto)
    runs = [(feed, sized_graphs.values_of(session, feed)) for feed in feeds] if session else []
    runs = [(f, v) for f, v in runs if v and not sized_graphs.is_forbidden(graph, v)]
    forms = NormalForms(graph) if runs else None
    for feed, values in runs:
        expected = [values[output.name] for output in proto.graph.output]
        got = []
        try:
            assert_close(got := forms.outputs(feed), expected, 1e-3)
            yield "agrees"
        except OpaqueAtom:
            yield "opaque"
        except (AssertionError, ArithmeticError):
            # Where a value is empty, onnxruntime and the standard often part.
            if not all(np.size(value) for value in (*got, *values.values())):
                yield "differs where a size is 0"
            elif any(np.isinf(value).any() for value in values.values()):
                yield "differs after a division by 0"  # exact arithmetic has no -0
            else:
                raise


def tally(kind, count):
    counts = Counter()
    for seed in range(count):
        proto, feeds = KINDS[kind](seed)
        try:
            counts.update(verdicts(proto, feeds))
        except Exception as error:
            counts["wrong"] += 1
            print(kind, seed, repr(error)[:300], onnx.printer.to_text(proto), file=sys.stderr)
    return counts


if __name__ == "__main__":
    for kind in sys.argv[2:] or KINDS:
        print(kind, dict(tally(kind, int(sys.argv[1]))), flush=True)
