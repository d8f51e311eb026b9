"""Seeded pairs of models, in families: harmless edits and planted faults, as onnxruntime judges."""

import random
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

import textir
from tests import random_graphs
from tests.equivalence import mutants, networks


class Pair(NamedTuple):
    """Two models, the inputs that the judge tries, and the old model's names for what changed."""

    old: onnx.ModelProto
    new: onnx.ModelProto
    feeds: object
    culprits: frozenset = frozenset()

    def really_differs(self):
        """Ask plain onnxruntime."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        sessions = [onnxruntime.InferenceSession(m.SerializeToString(), options) for m in self[:2]]
        return any(
            a.shape != b.shape or not np.allclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=True)
            for feed in self.feeds
            for a, b in zip(*(session.run(None, feed) for session in sessions), strict=True)
        )


def _recipes(model):
    """Return how each value is made, with constants and functions spelt out."""
    nodes = list(model.graph.node)
    for node in nodes:
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
    spelt = {weight.name: weight.raw_data for weight in model.graph.initializer}
    spelt |= {n.output[0]: str(n.attribute) for n in nodes if n.op_type == "Constant"}
    functions = {function.name: function for function in model.functions}
    recipes = defaultdict(list)  # two branches may use one name
    for node in nodes:
        operands = [spelt.get(operand, operand) for operand in node.input]
        for name in node.output:
            operator = functions.get(node.op_type, node.op_type)
            recipes[name].append((operator, list(node.attribute), operands))
    return recipes


def _planted(old, new, feeds):
    before, after = _recipes(old), _recipes(new)
    changed = {name for name in before if before[name] != after.get(name)}
    weights = {w.name for w in old.graph.initializer if w not in new.graph.initializer}
    return Pair(old, new, feeds, frozenset(changed | weights))


def control_flow(generator, is_fault):
    old = mutants.random_model(generator)
    new = (mutants.with_fault if is_fault else mutants.with_harmless_edit)(old, generator)
    return _planted(*map(onnx.parser.parse_model, (old, new)), mutants.judging_feeds())


def functions(generator, is_fault):
    old = random_graphs.random_text(generator.getrandbits(32), 8)
    new = (mutants.with_fault if is_fault else mutants.with_harmless_edit)(old, generator)
    feeds = [feed for feed in random_graphs.random_feeds() if feed["x"].size]
    return _planted(*map(onnx.parser.parse_model, (old, new)), feeds)


def _marked(make, generator, is_fault):
    old = make(generator)
    new = old.with_fault(generator) if is_fault else old.edited(networks.HARMLESS, generator)
    return _planted(old.proto(), new.proto(), old.feeds)


SOURCES = {
    "control flow": control_flow,
    "functions": functions,
    "transformer": partial(_marked, networks.transformer),
    "convolutional": partial(_marked, networks.convolutional),
    "quantized": partial(_marked, networks.quantized),
}
#: Taken by turns. Each is followed by a renaming, so that names are no help.
PASSES = (
    textir.fuse,
    textir.simplify,
    lambda graph: textir.fuse(textir.inline(textir.opset(graph, 21))),
)
#: In a "rewritten" family, the new model has also been through one of the passes.
FAMILIES = [f"{source}{form}" for source in SOURCES for form in ("", ", rewritten")]


def pairs(family, is_fault, count):
    """Yield the first pairs of a family that the judge confirms, each with its seed."""
    source, _, is_rewritten = family.partition(", ")
    for seed in range(20 * count):
        pair = SOURCES[source](random.Random(f"{family} {seed}"), is_fault)
        if is_rewritten:
            graph = PASSES[seed % len(PASSES)](textir.import_onnx(pair.new))
            graph = textir.prefix(graph, "new_", keep_io=True)
            pair = pair._replace(new=textir.export_onnx(graph))
        if pair.old != pair.new and pair.really_differs() == is_fault:
            yield seed, pair
            if not (count := count - 1):
                return
    raise AssertionError(f"the judge confirms too few pairs of {family}")
