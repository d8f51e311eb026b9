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


GRAPHS = {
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
        try:
            assert_close(forms.outputs(feed), expected, 1e-3)
            yield "agrees"
        except OpaqueAtom:
            yield "opaque"
        except (AssertionError, ArithmeticError):
            # Where a value is empty, onnxruntime and the standard often part.
            if all(np.size(value) for value in values.values()):
                raise
            yield "differs where a size is 0"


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
