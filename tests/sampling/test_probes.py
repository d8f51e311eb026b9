"""Each model squares `x` in each run of an inner scope, as `square`."""

import numpy as np
import pytest

from tests.support import HEADER, floats, model, wire
from textir.ir.walk import all_nodes
from textir.sampling.probes import probed, probed_for_peaks
from textir.sampling.wiring import NOT_REACHED

IF = """y = If (on) <then_branch = t () => (float[N] a) { square = Mul (x, x)  a = Neg (square) },
                     else_branch = e () => (float[N] b) { b = Neg (x) }>"""
LOOP = """y = Loop (two, on, x) <body = b (int64 i, bool c, float[N] s) => (bool d, float[N] t) {
    d = Identity (c)  square = Mul (s, s)  t = Neg (square) }>"""
SCAN = """y = Scan (x) <num_scan_inputs = 1, body = b (float e) => (float t) {
    square = Mul (e, e)  t = Neg (square) }>"""
IF_IN_LOOP = """y = Loop (two, , x) <body = b (int64 i, bool c, float[N] s) => (bool d, float[N] t) {
    d = Identity (c)  late = Cast <to = 9> (i)  now = And (late, on)
    t = If (now) <then_branch = p () => (float[N] a) { square = Mul (s, s)  a = Neg (square) },
                  else_branch = q () => (float[N] z) { z = Add (s, s) }> }>"""
FUNCTION = """<domain: "lib", opset_import: ["" : 18]>
    F (p) => (q, spare) { square = Mul (p, p)  q = Neg (square)  spare = Abs (p) }"""


def squaring(nodes, functions=""):
    header = HEADER.replace("18", '18, "lib" : 1')
    ends = "(float[N] x, bool on) => (float[N] y) <int64 two = {2}>"
    graph = model(f"{header} g {ends} {{ {nodes} }} {functions}")
    return graph, next(n.outputs[0] for n in all_nodes(graph) if n.op == "Mul")


def feed(on):
    return {"x": floats(2, -3), "on": np.array(on)}


@pytest.mark.parametrize(
    ("nodes", "on", "squares"),
    [
        *((nodes, False, []) for nodes in (IF, LOOP, IF_IN_LOOP)),
        (IF, True, [4, 9]),
        (LOOP, True, [4, 9, 16, 81]),
        (SCAN, True, [4, 9]),
        (IF_IN_LOOP, True, [16, 36]),
    ],
)
def test_values_and_peaks_come_out_of_subgraphs(nodes, on, squares):
    graph, square = squaring(nodes)
    before = wire(graph)
    for stepwise in (False, True):
        with probed(graph, [square], stepwise=stepwise) as running:
            assert running.run(feed(on), {square})[square].tolist() == squares
    with probed_for_peaks(graph, {square}) as run:
        assert run(feed(on)) == {square: max(squares, default=NOT_REACHED)}
    assert wire(graph) == before


def test_a_peak_in_a_function_is_that_of_all_its_calls():
    graph, square = squaring("h = lib.F (x)  k = lib.F (h)  y = lib.F (x)", FUNCTION)
    with probed_for_peaks(graph, {square}) as run:
        assert run(feed(True)) == {square: 81}


def test_each_run_of_an_inner_value_keeps_its_shape():
    graph, square = squaring(LOOP)
    with probed(graph, [square]) as running:
        runs = running.run(feed(True), {square}).runs(square)
    assert [run.tolist() for run in runs] == [[4, 9], [16, 81]]
