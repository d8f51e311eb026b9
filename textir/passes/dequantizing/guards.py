"""Keeping a float Conv or Gemm in float between quantised neighbours."""

from __future__ import annotations

from textir.analysis.quantization.requantizing import has_float_weight, is_lone_sum, needs_guard
from textir.ir.node import Node
from textir.passes.dequantizing.workbench import Workbench


def place_guards(bench: Workbench, nodes: list[Node]) -> list[Node]:
    """Add the Sums that the edit calls for, and drop the outdated. Return who got one."""
    guarded = []
    for node in filter(has_float_weight, nodes):
        given = node.inputs[0]
        if (maker := given.producer) and is_lone_sum(maker):
            if not needs_guard(node, maker.inputs[0]):
                bench.redirect(node, given, maker.inputs[0])
        elif node in bench.chosen and needs_guard(node, given):
            bench.redirect(node, given, bench.add(node, "Sum", [given]))
            guarded.append(node)
    return guarded
