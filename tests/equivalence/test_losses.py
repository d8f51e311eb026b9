"""Conversions to a coarser type: the same but for precision, or else with the fault first."""

import json

import numpy as np
import pytest

import textir
from tests.equivalence.test_pieces import numbers
from tests.support import model, run
from textir.equivalence.verifying import verify_comparison
from textir.matching.compare import compare
from textir.sampling.arrays import Tolerance

LAYERS = 4


def network(ranges=None):
    """`ranges` has the scale and zero point of a quantiser that stands for each layer's Relu."""
    stored, lines, last = [], [], "x"
    for n in range(LAYERS):
        weight = np.random.default_rng(n).normal(size=(8, 8)).round(1) / 2
        stored.append(f"float[8,8] w{n} = {numbers(weight)}")
        lines.append(f'["/l{n}/MatMul"] m{n} = MatMul ({last}, w{n})')
        last = f"a{n}"
        if ranges:
            stored.append("float s{0} = {{{1}}}, int8 z{0} = {{{2}}}".format(n, *ranges[n]))
            lines.append(f'["/l{n}/Q"] q{n} = QuantizeLinear (m{n}, s{n}, z{n})')
            lines.append(f'["/l{n}/DQ"] a{n} = DequantizeLinear (q{n}, s{n}, z{n})')
        else:
            lines.append(f'["/l{n}/Relu"] a{n} = Relu (m{n})')
    lines.append(f'["/head/MatMul"] y = MatMul ({last}, w0)')
    return model(
        f"g (float[32,8] x) => (float[32,8] y) <{', '.join(stored)}> {{ {' '.join(lines)} }}"
    )


def quantized(**odd):
    return network([odd.get(f"l{n}", (0.05, -128)) for n in range(LAYERS)])


def verdict_on(new, **tolerance):
    return verify_comparison(compare(network(), new), None, Tolerance(**tolerance))


def test_a_right_quantisation_is_the_same_but_for_precision():
    verdict = verdict_on(quantized())
    assert verdict.proof.but_for_precision and verdict.status == "different"
    lines = list(verdict.lines())
    assert lines[0].startswith("run: the outputs differ, by precision alone; worst of 4 pieces")
    assert lines[1].startswith("  each weight is within its step; the error of y is 0.0")
    assert lines[2].startswith("  the quantisers' ranges cut off at most")
    assert {piece.layer for piece in verdict.pieces} == {f"l{n}" for n in range(LAYERS)}
    assert verdict_on(quantized(), atol=0.5).status == "close"


def test_the_loss_is_what_onnxruntime_gives():
    verdict = verdict_on(quantized())
    results = [[run(each, t.feed)[0] for each in (network(), quantized())] for t in verdict.trials]
    loss = json.loads(json.dumps(verdict.json(), allow_nan=False))["loss"]
    errors = [np.linalg.norm(new - old) / np.linalg.norm(old) for old, new in results]
    assert loss["error"] == pytest.approx(max(errors), rel=0.05)
    same = sum((old.argmax(1) == new.argmax(1)).sum() for old, new in results)
    assert (loss["top"], loss["rows"]) == ("class", 96) and abs(loss["same_top"] - same) <= 1


def test_a_range_that_cuts_off_much_is_named():
    verdict = verdict_on(quantized(l2=(0.002, -128)))
    assert verdict.pieces[0].layer == "l2"
    lines = list(verdict.lines())
    assert "by precision alone" not in lines[0]
    assert lines[2].startswith("  the range of a2 in l2 cuts off much: ")


def test_a_wrong_zero_point_comes_first_though_another_layer_errs_more():
    verdict = verdict_on(quantized(l1=(0.05, -126), l2=(1.5, -128)))
    first, second = verdict.pieces[:2]
    assert (first.layer, first.proved, second.layer) == ("l1", False, "l2")
    assert first.error < second.error


def test_a_wrong_zero_point_is_shown_and_spoils_no_later_piece():
    verdict = verdict_on(quantized(l1=(0.05, 0)))
    first, *others = verdict.pieces
    assert "+ q1 = QuantizeLinear (m1, 0.05, 0)" in first.lines
    assert first.error > 0.5 and max(piece.error for piece in others) < 0.1
    assert not verdict.loss.cuts_off_much


def test_float16_is_the_same_but_for_precision():
    half = network()
    textir.precision(half, "float16")
    verdict = verdict_on(half, atol=0.05)
    assert verdict and verdict.proof.but_for_precision
    assert 0 < verdict.loss.error < 0.01 and verdict.loss.cut_off is None
