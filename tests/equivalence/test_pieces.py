"""Each case is a model in which `OLD|NEW` within « » marks the edit."""

import json
import random
import re
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import textir
from tests.equivalence.test_verdicts import FLOOR, verdict_on
from tests.stacks import Masked
from tests.support import cli, model, write
from textir.equivalence import feeder
from textir.equivalence.verifying import verify_comparison
from textir.ir.walk import all_nodes
from textir.matching.compare import compare

X = "g (float[N,4] x) => (float[N,4] y) "
CONTRIB = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
FUSED = """g (float[1,1,4,4] x) => (float[1,1,4,4] y)
    <float[1,1,1,1] w = {«2|6»}, float[1] s = {3}, float[1] z = {0}, float[1] v = {1}, float k = {«1|2»}> {
    «c = Conv (x, w)  n = BatchNormalization <epsilon = 0.0> (c, s, z, z, v)|n = Conv (x, w)»
    r = Relu (n)  y = Add (r, k) }"""


def numbers(array):
    return "{" + ", ".join(f"{value:.6g}" for value in np.ravel(array)) + "}"


def stack(fused, changes=(), depth=5, prefix="/layer.{}/"):
    """Residual blocks. The fused form has transposed weights, a moved factor, and other names."""
    weights, lines, last = ["float two = {2}", "float three = {3}"], [], "x"
    for layer in range(depth):
        generator, change = np.random.default_rng(layer), dict(changes).get(layer)
        w, b = generator.normal(size=(4, 4)).round(2) / 2, generator.normal(size=4).round(2)
        w = w[::-1] if change == "shuffled" else w * 1.05 if change == "tuned" else w
        p = f"f{layer}_" if fused else prefix.format(layer)
        weights += [f'float[4,4] "{p}w" = {numbers(w.T * 2 if fused else w)}']
        weights += [f'float[4] "{p}b" = {numbers(b * 2 if fused else b)}']
        if fused:
            alpha = ", alpha = -1.0" * (change == "attribute")
            lines += [f'"{p}s" = Gemm <transB = 1{alpha}> ({last}, "{p}w", "{p}b")']
        else:
            lines += [f'["{p}MatMul"] "{p}m" = MatMul ({last}, "{p}w")']
            lines += [f'["{p}Add"] "{p}a" = Add ("{p}m", "{p}b")']
            lines += [f'["{p}Mul"] "{p}s" = Mul ("{p}a", two)']
        operands = ["x" if change == "rerouted" else last, f'"{p}d"']
        operands = ", ".join(operands[::-1] if change == "swapped" else operands)
        lines += [f'["{p}Sin"] "{p}t" = Sin ("{p}s")']
        lines += [f'["{p}Div"] "{p}d" = Div ("{p}t", {"three" if change == "constant" else "two"})']
        last = "y" if layer == depth - 1 else f'"{p}o"'
        lines += [f'["{p}Sub"] {last} = Sub ({operands})']
    return model(X + f"<{', '.join(weights)}> {{ {' '.join(lines)} }}")


def culprits(verdict):
    return [piece.layer or piece.where for piece in verdict.pieces if not piece.agrees]


def test_a_harmless_fusion_is_told_from_the_culprit():
    verdict = verdict_on(FUSED)
    lines = list(verdict.lines())
    assert lines[0] == "run: the outputs differ; 1 piece differs: y"
    assert [line for line in lines if line[0] in "+-"] == [
        "- y = Add (r, 1.0)",
        "+ y = Add (r, 2.0)",
    ]
    data = verdict.json()
    assert [(p["where"], p["agrees"]) for p in data["pieces"]] == [("y", False)]
    assert [place["where"] for place in data["proof"]["unproved"]] == ["y"]
    assert data["first_divergence"]["name"] == "y"
    assert data["first_divergence"]["max_abs_diff"] == pytest.approx(1, abs=1e-5)


def test_a_restructured_model_that_is_proved_has_no_pieces():
    verdict = verify_comparison(compare(stack(False), stack(True)))
    assert verdict and verdict.proof.proved and not verdict.pieces


def test_a_change_within_the_tolerance_is_still_a_piece():
    verdict = verdict_on(
        X + "<float k = {«1|1.00001»}> { e = Cos (x)  a = Mul (e, k)  y = Sin (a) }"
    )
    assert [(piece.where, piece.agrees) for piece in verdict.pieces] == [("a", True)]
    assert next(verdict.lines()).endswith("; 1 unproved place agrees")


@pytest.mark.parametrize("change", ["shuffled", "attribute", "rerouted", "swapped", "constant"])
def test_a_planted_change_is_the_only_culprit(change):
    layer = random.Random(change).randrange(1, 5)
    verdict = verify_comparison(compare(stack(False), stack(True, {layer: change})))
    assert (verdict.outcome, culprits(verdict)) == ("differ", [f"layer.{layer}"])
    assert len(verdict.pieces) == 1  # the rest is proved, also behind it


def test_cuts_need_no_matched_nodes():
    result = compare(stack(False), stack(True, {1: "attribute", 3: "swapped"}))
    result.results.clear()
    result.values = {result.old.inputs[0]: result.new.inputs[0]}
    assert sorted(culprits(verify_comparison(result))) == ["layer.1", "layer.3"]


def test_many_changes_make_a_table_that_counts_what_it_leaves_out():
    changes = dict.fromkeys(range(24), "tuned") | {9: "shuffled"}
    verdict = verify_comparison(compare(stack(False, depth=24), stack(False, changes, 24)))
    assert culprits(verdict)[0] == "layer.9" and len(set(culprits(verdict))) == 24
    lines = list(verdict.lines())
    assert len(lines) <= 22
    shown = sum(bool(re.match(r"  layer\.\d+ ", line)) for line in lines)
    assert f"  and {24 - shown} more layers, none of them worse" in lines
    assert sum(bool(re.match(r"  layer\.\d+ ", line)) for line in verdict.lines(full=True)) == 24


def test_lines_stay_short_and_printable():
    prefix = "/" + "\x1b長" * 90 + ".{}/"
    old, new = (stack(False, changes, prefix=prefix) for changes in ({}, {2: "swapped"}))
    lines = list(verify_comparison(compare(old, new)).lines())
    assert max(map(textir.columns.width, lines)) <= 160 and "\x1b" not in "".join(lines)


FORK = X + "{ s = Sin (x)  EDIT  a = Cos (r)  b = Tanh (r)  c = Mul (a, b)  y = Neg (c) }"
SHOWN = {
    "inserted": (FORK.replace("(r)", "(«s|r»)").replace("EDIT", "«|r = Relu (s)»"), ["+ r = Relu (s)"]),
    "removed": (FORK.replace("(r)", "(«r|s»)").replace("EDIT", "«r = Relu (s)|»"), ["- r = Relu (s)"]),
    "transposed": ("""g (float[N,4] x) => (float[N,4] y) <float k = {«2|3»}> {
        «a = Sin (x)  b = Mul (a, k)  c = Cos (b)  y = Tanh (c)|
         t = Transpose (x)  a = Sin (t)  b = Mul (a, k)  c = Cos (b)  d = Tanh (c)  y = Transpose (d)» }""",
        ["- b = Mul (a, 2.0)", "+ b = Mul (a, 3.0)"]),
    "wrong axes": ("""g (float[3,3,3] x) => (float[3,3,3] y) {
        s = Sin (x)  t = Transpose <perm = [«0, 2, 1|1, 0, 2»]> (s)  a = Sub (t, x)  y = Cos (a) }""",
        ["- t = Transpose <perm = [0, 2, 1]> (s)", "+ t = Transpose <perm = [1, 0, 2]> (s)"]),
    "in a branch": ("""g (float[2] x, bool c) => (float[2] y) {
        z = If (c) <then_branch = t () => (float[2] a) { a = «Sin|Cos» (x) },
                    else_branch = e () => (float[2] b) { b = Neg (x) }>  y = Tanh (z) }""",
        ["- a = Sin (x)", "+ a = Cos (x)"]),
    "contrib": (CONTRIB + X + """{ a = «Gelu|com.microsoft.Gelu» (x)  b = «Sin|Cos» (a)  y = Tanh (b) }""",
        ["- b = Sin (a)", "+ b = Cos (a)"]),
    "bfloat16": (CONTRIB + X + "{ h = Cast <to = 16> (x)  f = Cast <to = 1> (h)  y = «Sin|Cos» (f) }",
        ["- y = Sin (f)", "+ y = Cos (f)"]),
    "sequence": (X + "{ s = SplitToSequence (x)  c = ConcatFromSequence <axis = 0> (s)  y = «Sin|Cos» (c) }",
        ["- y = Sin (c)", "+ y = Cos (c)"]),
    "behind a draw": (X + "{ r = RandomNormalLike (x)  a = «Add|Sub» (x, r)  y = Sin (a) }",
        ["- a = Add (x, r)", "+ a = Sub (x, r)"]),
    "only on large inputs": (X + "<float k = {«50|60»}> { a = Min (x, k)  y = Neg (a) }",
        ["- a = Min (x, 50.0)", "+ a = Min (x, 60.0)"]),
}  # fmt: skip


@pytest.mark.parametrize("name", SHOWN)
def test_only_the_culprits_lines_are_shown(name):
    text, expected = SHOWN[name]
    verdict = verdict_on(text)
    assert [line for line in verdict.lines() if line[0] in "+-"] == expected
    assert len(culprits(verdict)) == 1
    assert verdict.status == ("random" if "Random" in text else "different")
    assert bool(verdict.unchecked) == (name == "behind a draw")


def test_a_piece_in_a_function():
    verdict = verdict_on(
        '<ir_version: 8, opset_import: ["" : 17, "f" : 1]>' + X + """{ a = f.F (x)  y = Tanh (a) }
        <domain: "f", opset_import: ["" : 17]> F (p) => (q) { s = Neg (p)  q = «Sin|Cos» (s) }"""
    )  # fmt: skip
    assert culprits(verdict) == ["a"]


def test_a_changed_row_is_reached_in_a_fused_lookup():
    table = np.random.default_rng(0).normal(size=(900, 2)).round(2)
    changed = table + (np.arange(900) == 777)[:, None] * [9, -9]
    verdict = verdict_on(
        f"""g (int64[B,T] i) => (float[B,T,2] y)
        <float[900,2] t = «{numbers(table)}|{numbers(changed)}», int64[1] k = {{-1}}, int64[3] z = {{0, 0, 0}}> {{
        «e = Gather (t, i)|u = Unsqueeze (i, k)  e = GatherND (t, u)»  y = Sin (e) }}"""
    )
    assert (verdict.outcome, verdict.pieces[0].where) == ("differ", "t")
    assert any("t: 1 of 900 rows (777) changed" in line for line in verdict.lines())


def test_a_change_that_fades_is_found_where_it_is_made():
    verdict = verdict_on(
        X + "<float k = {«1|1.01»}, float small = {0.002}> "
        "{ s = Sin (x)  a = Mul (s, k)  b = Tanh (a)  c = Mul (b, small)  y = Exp (c) }"
    )
    assert [piece.lines for piece in verdict.pieces if not piece.agrees] == [
        ["- a = Mul (s, 1.0)", "+ a = Mul (s, 1.01)"]
    ]


def test_a_change_too_small_for_its_piece_is_still_named():
    verdict = verdict_on(FLOOR.replace("NEW", "Max (r, f)").replace("LAST", "Log (s)"))
    assert verdict.outcome == "differ" and "s (Max)" in verdict.reason


def test_float16_is_a_table_with_the_overflow_first():
    verdict = verdict_on(
        X + """<float«|16» k = {«300|23728»}> { «a = Sin (x)  b = Mul (a, k)  c = Mul (b, b)  y = Sqrt (c)|
        h = Cast <to = 10> (x)  a = Sin (h)  b = Mul (a, k)  c = Mul (b, b)  d = Sqrt (c)  y = Cast <to = 1> (d)» }"""
    )  # fmt: skip
    worst = verdict.pieces[0]
    assert verdict.is_lossy and (worst.where, worst.agrees) == ("c", False) and worst.nans > 0
    assert ["layer", "error", "cosine", "NaNs", "range", "where"] in map(str.split, verdict.lines())
    json.dumps(verdict.json()["pieces"], allow_nan=False)


def test_a_node_that_only_runs_in_float16_is_in_the_table():
    text = "g («float|float16»[N,4] x) => («float|float16»[N,4] y) { s = Sin (x)  y = Cos (s) }"
    assert {piece.where for piece in verdict_on(text).pieces} == {"s", "y"}


def test_inputs_are_neither_pieces_nor_constants():
    text = "g (float[2] x, float k) => (float[2] x, float[2] y) <float k = {2}> { y = «Add|Sub» (x, k) }"
    assert [piece.lines for piece in verdict_on(text).pieces] == [
        ["- y = Add (x, k)", "+ y = Sub (x, k)"]
    ]


def test_a_shuffled_weight_is_first_among_quantized_ones():
    quantization = pytest.importorskip("onnxruntime.quantization")
    textir.save(stack(False), "old.onnx")
    textir.save(stack(False, {2: "shuffled"}), "shuffled.onnx")
    quantization.quantize_dynamic("shuffled.onnx", "new.onnx")
    shown = cli("diff", "old.onnx", "new.onnx", "--run", "--format", "json", status=1).out
    pieces = json.loads(shown)["run"]["pieces"]
    assert pieces[0]["layer"] == "layer.2" and pieces[0]["error"] > 10 * pieces[1]["error"] > 0
    assert {piece["layer"] for piece in pieces} == {f"layer.{i}" for i in range(5)}


def test_a_given_tolerance_judges_the_pieces_too():
    assert culprits(verdict_on(FUSED, atol=1.5)) == []


def test_the_repl_names_the_culprit():
    write("m.onnx", X + "{ a = Sin (x)  b = Cos (a)  y = Tanh (b) }")
    shown = cli("apply", "m.onnx", "-c", "b = Neg (a); verify --full", status=1).out
    assert "1 piece differs: b" in shown and "+ b = Neg (a)" in shown and "on x[1,4]" in shown


def test_memory_follows_a_piece(monkeypatch, tmp_path):
    def chain(factor):
        nodes = " ".join(f"s{i} = Sin (v{i})  v{i + 1} = Mul (s{i}, k)" for i in range(16))
        ends = "(float[524288] v0) => (float[524288] v16)"
        return model(f"g {ends} <float k = {{{factor}}}> {{ {nodes} }}")

    result, value = compare(chain(1.5), chain(1.25)), 4 * 524288
    verdict_on(FUSED)  # which imports all that is needed
    monkeypatch.setattr(feeder, "_AT_ONCE", value)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tracemalloc.start()
    verdict = verify_comparison(result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(culprits(verdict)) == 16
    assert peak < 32 * value  # half of one run's values
    assert not list(Path(tmp_path).glob("textir-*"))


@pytest.mark.parametrize("form", ["flat", "if", "loop"])
def test_a_change_within_a_subgraph_is_blamed_on_its_own_layer(form):
    old, new = (Masked("dynamo", form=form).graph() for _ in range(2))
    [node for node in all_nodes(new) if node.op == "Relu"][-1].op = "Abs"
    (layer,) = culprits(textir.verify(old, new))
    assert layer.endswith("layers.3.mlp.act")
