"""Declared types follow an edit; the model's outputs are reported instead."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.support import assert_valid, cli, floats, model, run, write
from textir.analysis.describe import describe_type
from textir.ir.walk import all_graphs

LOOKUP = """g (int64[B,S] ids) => (float[B,S,2] y)
<float[3,2] table = {1,2,3,4,5,6}, int64[B,S] v, float[B,S,2] h>
{ v = Identity (ids)  h = Gather (table, v)  y = Relu (h) }"""
DOUBLED = """g (float[1,4] x) => (float[?,?] y) <float[1,4] a, float[2,4] b, float[2,4] c>
{ a = Relu (x)  b = Concat <axis = 0> (a, a)  c = Neg (b)  y = Abs (c) }"""
NESTED = """g (float[2] x, bool go, int64 n) => (float[2] y) <float[2] a>
{
  a = If (go) <
    then_branch = t () => (float[2] p) <float[2] k> { k = Neg (x)  p = Abs (k) },
    else_branch = e () => (float[2] q) { q = Neg (x) }>
  y = Loop (n, "", a) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] r)
    { d = Identity (c)  r = Add (s, s) }>
}"""


def declared(graph):
    tensors = (t for scope in all_graphs(graph) for t in scope.tensors().values())
    return {t.name: describe_type(t.value_type) for t in tensors}


def test_an_inputs_element_type_reaches_what_is_declared_downstream():
    write("m.onnx", LOOKUP)
    assert cli("apply", "m.onnx", "-c", "set ids type=int32[B,S]", "-o", "out.onnx").err == ""
    onnx.checker.check_model("out.onnx", full_check=True)
    assert run("out.onnx", ids=np.array([[2, 0]], np.int32))[0].tolist() == [[[5, 6], [1, 2]]]


def test_it_reaches_subgraphs_and_the_outputs_element_type():
    graph = textir.set(model(NESTED), "x", type="double[2]")
    assert {declared(graph)[name] for name in "apkqsry"} <= {"double[2]", "double[]"}
    assert_valid(graph)
    (y,) = run(graph, x=np.array([1.0, -2]), go=np.array(True), n=np.array(2))
    assert y.tolist() == [4, 8]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (
            lambda g: textir.set(g, "x", type="float[N,4]"),
            "float[N,4] float[2*N,4] float[2*N,4]",
        ),
        (lambda g: textir.set(g, "x", type="float[3,4]"), "float[3,4] float[6,4] float[6,4]"),
        (lambda g: textir.set(g, "b", axis=1), "float[1,4] float[1,8] float[1,8]"),
        (lambda g: textir.put(g, "a = Transpose (x)"), "float[4,1] float[8,1] float[8,1]"),
        (lambda g: textir.remove(g, "b"), "float[1,4] None float[1,4]"),
        (
            lambda g: textir.rewrite(g, "q = Relu (p)", "q = Transpose (p)"),
            "float[4,1] float[8,1] float[8,1]",
        ),
    ],
)
def test_shapes_follow_every_edit(edit, expected):
    graph = model(DOUBLED)
    edit(graph)
    assert " ".join(str(declared(graph).get(name)) for name in "abc") == expected
    assert_valid(graph)


def test_shapes_follow_a_reshaped_weight():
    graph = model(LOOKUP.replace("float[B,S,2] y", "float[B,S,?] y"))
    textir.weight(graph, "table", np.zeros((3, 5), "f"), reshape=True)
    assert declared(graph)["h"] == "float[B,S,5]"


def test_what_the_edit_does_not_reach_keeps_what_only_its_declaration_knows():
    graph = model(
        """g (float[N,4] x) => (float[?] y) <int64[1] all = {-1}, float["4*N"] a, float["4*N"] b>
        { r = Relu (x)  a = Reshape (r, all)  b = Neg (a)  y = Abs (b) }"""
    )
    before = declared(graph)
    textir.set(textir.put(textir.put(graph, "r = Tanh (x)"), "b = Abs (a)"), "a", doc_string="d")
    assert declared(graph) == before
    assert declared(textir.set(graph, "x", type="float[N,8]"))["b"] == "float[8*N]"


def test_sizes_after_a_custom_operator_are_dropped_only_when_its_inputs_change():
    graph = model(
        """<ir_version: 10, opset_import: ["" : 18, "c" : 1]>
        g (float[2] x) => (float[?] y) <float[2] b> { a = Neg (x)  b = c.Op (a)  y = Abs (b) }"""
    )
    assert declared(textir.put(graph, "a = Abs (x)"))["b"] == "float[2]"
    assert declared(textir.set(graph, "x", type="float[3]"))["b"] == "float[]"


def test_a_conflict_within_a_function_is_restated():
    graph = model(
        """<ir_version: 10, opset_import: ["" : 18, "l" : 1]>
        g (float[2,3] x) => (float[?,?] y) { y = l.f (x) }
        <domain: "l", opset_import: ["" : 18]>
        f (float[2,3] p) => (q) <float[2,3] k> { k = Neg (p)  q = Abs (k) }"""
    )
    assert declared(textir.put(graph, "k = Transpose (p)"))["k"] == "float[3,2]"


def test_they_follow_an_edit_of_the_text_but_not_over_its_author(monkeypatch):
    write("m.onnx", DOUBLED)
    monkeypatch.setenv("EDITOR", "sed -i s/Relu/Transpose/")
    cli("edit", "m.onnx", "-o", "out.onnx")
    assert declared(textir.load("out.onnx"))["c"] == "float[8,1]"
    monkeypatch.setenv("EDITOR", "sed -i -e s/Relu/Transpose/ -e 's/2,4. c/7,7] c/'")
    assert "'c' is declared as float[7,7]" in cli("edit", "m.onnx", status=2).err


def test_an_output_is_reported_with_a_hint_that_mends_it():
    write("m.onnx", DOUBLED.replace("float[?,?] y", "float[2,4] y"))
    refused = cli("apply", "m.onnx", "-c", "set b axis=1", "-o", "out.onnx", status=2).err
    hint = refused.rpartition("; `")[2].partition("`")[0]
    cli("apply", "m.onnx", "-c", f"set b axis=1; {hint}", "-o", "out.onnx")
    assert run("out.onnx", x=floats([1, 2, 3, 4]))[0].shape == (1, 8)


@pytest.mark.parametrize(
    ("output", "body", "holds"),
    [
        ("[1,M]", "y = Relu (x)", False),
        ("[2,M]", "y = Concat <axis = 0> (x, x)", False),
        ("[N,M]", "y = Concat <axis = 0> (x, x)", False),
        ("[N,M]", "y = Transpose (x)", False),
        ("[N,M]", "y = ReduceMax (x)", False),
        ("[N,M]", "y = Relu (x)", True),
        ("[twice,M]", "y = Concat <axis = 0> (x, x)", True),
        ("[1,1]", "y = ReduceMax (x)", True),
        ("[2,N]", "y = NonZero (x)", True),
    ],
)
def test_check_reports_an_output_whose_shape_holds_only_by_chance(output, body, holds):
    element = "int64" if "NonZero" in body else "float"
    write("m.onnx", f"g (float[N,M] x) => ({element}{output} y) {{ {body} }}")
    said = cli("check", "m.onnx").out
    assert ("'y' is declared as" in said) == (not holds)
    assert bool(said) == (not holds)


def test_an_edit_says_so_when_it_leaves_such_an_output():
    write("m.onnx", DOUBLED.replace("float[?,?] y", "float[2,4] y"))
    said = cli("apply", "m.onnx", "-c", "set x type=float[N,4]; a = Abs (x)").err
    assert said.count("'y' is declared as float[2,4], but its dim 0 is 6 at N=3") == 1


def test_infer_restates_inner_values_that_do_not_fit():
    Path("m.onnxtxt").write_text(textir.to_text(model(LOOKUP.replace("int64[B,S] v", "int8[] v"))))
    assert "restated 'v'" in cli("apply", "m.onnxtxt", "-c", "infer", "-o", "out.onnx").out
    onnx.checker.check_model("out.onnx", full_check=True)


RESHAPED = """g (float[N,4] x, int64[2] free) => (float[?,?] y)
<float[?,2] t, int64[2] s, float[?,2] e, float[?,4] a>
{ k = Constant <value_ints = [-1, 2]> ()  t = Reshape (x, k)  q = Shape (t)  s = Identity (q)
  e = Reshape (x, s)  a = Relu (x)  y = Neg (e) }"""


@pytest.mark.parametrize(
    ("node", "name", "expected"),
    [
        ("s = Abs (q)", "e", "float[?,2]"),
        ("s = Max (q, free)", "e", "float[?,?]"),
        ("s = Neg (q)", "e", "float[?,?]"),
        ("e, mask = Dropout (x)", "e", "float[N,4]"),
        ("a = Abs (x)", "a", "float[?,4]"),  # its author left a dim open that was known
    ],
)
def test_what_provably_holds_is_stated_and_no_more(node, name, expected):
    graph = model(RESHAPED)
    textir.put(graph, node)
    assert declared(graph)[name] == expected
    assert_valid(graph)
