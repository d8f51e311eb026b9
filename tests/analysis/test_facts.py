"""Facts that are kept up to date through edits equal facts that are gathered afresh."""

import random

import numpy as np
import pytest

import textir
from tests.random_graphs import random_text
from tests.support import model
from textir.analysis.sizes.algebra import is_unnamed
from textir.analysis.sizes.facts import Facts
from textir.ir.rewiring import redirect_readers
from textir.ir.walk import defined, nested, reads


def gathered(graph, trusting):
    facts = Facts(graph, graph, trusting=trusting)
    facts.gather(graph)
    return facts


def summary(facts, graph):
    """All that is known, with unnamed symbols numbered in the order in which they appear."""
    numbers = {}

    def renumbered(item):
        if isinstance(item, list | tuple):
            return [renumbered(part) for part in item]
        return f"#{numbers.setdefault(item, len(numbers))}" if is_unnamed(item) else item

    tensors = [tensor for scope in nested(graph) for tensor in defined(scope)]
    known = [(t.name, renumbered((facts.of(t), facts.conflicts.get(t)))) for t in tensors]
    return known, facts.failures, set(facts.conflicts)


def edit(graph, facts, rng):
    """Change something. Return the nodes that were changed, and the values whose facts were."""
    index = rng.randrange(len(graph.nodes))
    node, roll = graph.nodes[index], rng.random()
    if roll < 0.15:
        tensor = rng.choice(graph.inputs[:2])
        tensor.shape = rng.choice([["N", 4], [None, 4], [3, 4], ["M", "K"], None])
    elif roll < 0.3:
        tensor = next(iter(graph.initializers))
        tensor.values = np.ones(rng.choice([1, 4, 5]), np.float32)
    elif roll < 0.45 and node.inputs and node.outputs[0] not in graph.outputs:
        readers = {n for n in graph.nodes if any(t is node.outputs[0] for t in reads(n))}
        redirect_readers(node.outputs[0], node.inputs[0])
        graph.nodes.remove(node)
        facts.forget(node)
        return readers, {*node.outputs}
    else:
        inner = rng.choice([node, *(n for body in node.subgraphs(True) for n in body.nodes)])
        if len(inner.inputs) == 1 and not inner.attrs:
            inner.op = rng.choice(["Shape", "NonZero", "Relu", "Not", "Size"])
        elif inner.inputs:
            earlier = [*graph.inputs, *(t for n in graph.nodes[:index] for t in n.outputs)]
            inner.inputs[-1] = rng.choice(earlier)
        return {node}, set()
    return set(), {tensor} if facts.reenter(tensor, graph) else set()


@pytest.mark.parametrize("trusting", [True, False])
def test_revisiting_what_is_stale_gives_fresh_facts(trusting):
    for seed in range(25):
        graph, rng = textir.parse(random_text(seed)), random.Random(seed)
        facts = gathered(graph, trusting)
        assert [tensor for node in graph.nodes for tensor in facts.revisit(node)] == []
        for step in range(8):
            nodes, changed = edit(graph, facts, rng)
            for node in graph.nodes:
                if node in nodes or changed.intersection(reads(node)):
                    changed.update(facts.revisit(node))
            assert summary(facts, graph) == summary(gathered(graph, trusting), graph), (seed, step)


def test_a_value_keeps_its_facts_while_it_is_defined():
    graph = model("g (float[N] x, float[2] z) => (float[N] y) { y = Relu (x) }")
    facts, (old,), (y,) = gathered(graph, True), graph.nodes, graph.outputs
    graph.nodes = [textir.Node("Neg", inputs=old.inputs, outputs=[y])]
    facts.forget(old)
    assert not facts.reenter(y, graph) and facts.shape(y) == ("N",)
    z = graph.inputs.pop()
    assert facts.reenter(z, graph) and z not in facts.types
