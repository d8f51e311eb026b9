"""Finding things, and the small edits."""

from pathlib import Path

import numpy as np
import pytest

import textir
from tests.random_graphs import random_text
from tests.support import assert_valid, cli, floats, model, names, run, wire, write
from textir.grammar.display.marked_line import MarkedLine

TEXT = """g (float[N,2] x) => (float[N,2] y) <float[2] "block.bias" = {1, 2}> {
  ["/block/Add"] "/block/Add_output_0" = Add (x, "block.bias")
  ["/block/Sigmoid"] gate = Sigmoid ("/block/Add_output_0")
  ["/block/Mul"] gated = Mul (gate, "/block/Add_output_0")
  ["/head/Elu"] soft = Elu <alpha = 0.5> (gated)
  ["/head/Add"] y = Add (soft, x)
}"""


@pytest.fixture(autouse=True)
def source(folder):
    write("m.onnx", TEXT)


def apply(commands, status=0):
    return cli("apply", "m.onnx", "-c", commands, "-o", "out.onnxtxt", status=status)


@pytest.mark.parametrize(
    ("commands", "present", "absent"),
    [
        ("rename soft a/b", '"a/b" = Elu', "soft"),
        ("rename /block/* b.*", '["b.Add"] "b.Add_output_0" = Add', "/block"),
        (r"rename --regex '_output_\d+$' ''", '"/block/Add" = Add', "output"),
        ("rename --short", "add_1 = Add (x, add_1_w1)", "gate"),
        ("set Elu alpha=2", "<alpha = 2.0>", "0.5"),
        ("set Elu alpha = 1e-3 doc_string='a b'", '<alpha = 0.001> (gated)  #: doc_string: "a b"', "0.5"),
        ("set soft alpha=", "Elu (gated)", "alpha"),
        ("set x type=float[batch, 2]", "float[batch,2] x", "float[N,2] x"),
        ('set metadata.license="MIT" model_version=3', '["license" : "MIT"]', "doc_string"),
        ("remove Elu", "Add (gated, x)", "soft"),
        ("remove /head/Add", "y = Elu", "soft"),
        ("expose gate", "float[N,2] gate", "Identity"),
        ("expose gate; remove y; cleanup", "float[N,2] gate\n)", "Elu"),
        ("soft = Tanh (gate)", '["/head/Elu"] soft = Tanh (gate)', "alpha"),
        ("y = Relu (y)", "y = Relu (y_before)", "] y = Add"),
        ("n = Neg (Add_output_0)\ngate = Abs (n)", 'n = Neg ("/block/Add_output_0")\n  ["/block/Sigmoid"] gate = Abs (n)', "= Sigmoid"),
        ("gate = Neg (x)", "gate = Neg (x)", "= Sigmoid"),
        ("rewrite { t = Sigmoid (x)  y = Mul (x, t) } => { y = ext.Swish (x) }", '"ext" : 1', "= Sigmoid"),
        ("rewrite { y = Elu (x) } => { y = LeakyRelu <alpha = @alpha> (x) }", "LeakyRelu <alpha = 0.5>", "= Elu"),
        ("rewrite { y = Elu <alpha = @a> (x) } =>\n { t = Neg (x)\n y = Selu <gamma = @a> (t) }", "Selu <gamma = 0.5> (soft_t)", "= Elu"),
        ("rewrite { y = Elu <alpha = 1> (x) } => { y = Relu (x) }", "= Elu", "Relu"),
        ("rewrite { k = Constant <value = float[2] {1, 2}> () y = Add (x, k) } => { y = Abs (x) }", "= Abs (x)", "bias"),
    ],
)  # fmt: skip
def test_edits(commands, present, absent):
    apply(commands)
    text = Path("out.onnxtxt").read_text()
    assert present in text
    assert absent not in text
    assert_valid(textir.load("out.onnxtxt"))


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("show Add", "'Add' could mean any of these:\n  /block/Add  (Add)\n  /head/Add  (Add)"),
        ("show gaet", "did you mean 'gate'"),
        ("rename soft gate", "two values would be named 'gate'"),
        ("rename --regex ( x", "give OLD and NEW"),
        ("set Elu alpah=1", "Elu has no attribute 'alpah'; did you mean 'alpha'?"),
        ("set Elu alpha=[1]", "takes float, not ints"),
        ("set model producer=me", "did you mean 'producer_name'"),
        ("remove x", "'x' is still read"),
        ("gate = Neg (soft)", "form a cycle"),
        ("z = Neg (sfot)", "did you mean 'soft'"),
        ("z = Neg (soft", "but the text ends"),
        ("rewrite { y = Elu (x) } => { z = Relu (x) }", "must make 'y'"),
        ("rewrite { y = Elu (x) } => { y = Add (x, q) }", "'q' is in neither"),
        ("fold --max-growth lots", "expected a size"),
    ],
)
def test_refusals(commands, message):
    assert message in apply(commands, status=2).err


def test_a_match_whose_inner_value_is_used_elsewhere_is_skipped_and_counted():
    result = apply("expose gate; rewrite { t = Sigmoid (x)  y = Mul (x, t) } => { y = Relu (x) }")
    assert "skipped 1 where an inner value is used elsewhere" in result.out


def test_rewriting_reaches_subgraphs_and_functions():
    for seed in range(10):
        graph = textir.rewrite(
            textir.parse(random_text(seed, 20)),
            "y = Mul (a, b)",
            "t = Mul (b, a)  y = Identity (t)",
        )
        assert_valid(graph)
        assert [node.op for node in graph.functions[0].nodes][-2:] == ["Mul", "Identity"]
        assert_valid(textir.rename(graph, short=True))
        assert wire(textir.rename(graph.copy(), short=True)) == wire(graph)


def test_a_failed_python_edit_changes_nothing():
    graph = model(TEXT)
    for edit in (
        lambda: textir.put(graph, "gate = Neg (soft)"),
        lambda: textir.set(graph, "Elu", alpha=1, beta=2),
    ):
        with pytest.raises(textir.Error):
            edit()
    assert wire(graph) == wire(model(TEXT))


def test_weight():
    assert "min 1, max 2, mean 1.5, std 0.5" in apply("weight bias; weight bias --save b.npy").out
    np.save("c.npy", np.load("b.npy").astype(np.float64) * 10)
    apply("weight /block/Add --load c.npy")
    np.testing.assert_array_equal(
        textir.load("out.onnxtxt").tensors()["block.bias"].values, floats(10, 20), strict=True
    )
    np.save("c.npy", np.ones(3))
    assert "has the shape [2], not [3]" in apply("weight bias --load c.npy", status=2).err


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("", 7),
        ("--op add", 2),
        ("/head/*", 2),
        ("--attr alpha=0.5", 1),
        ("--shape [2] --dtype float32", 1),
        ("Sigmoid", 1),
        ("--dtype int64", 0),
    ],
)
def test_find(query, count):
    assert f"\n{count} found" in "\n" + apply(f"find {query}").out


def test_info_and_show():
    shown = apply("info; show Elu --flat").out
    for expected in (
        "float[N,2] x",
        "Add 2",
        "2 parameters",
        '> ["/head/Elu"] soft = Elu <alpha = 0.5> (gated)  # float[N,2]',
        "= Mul",
    ):
        assert expected in shown
    assert "Sigmoid (" not in shown
    assert "Sigmoid (" in apply("show Elu --depth 2 --flat").out


def test_a_failed_script_is_taken_back():
    Path("s").write_text("rename soft a\n\nrename nothing b\n")
    assert (
        "s:3: error: nothing is named"
        in cli("m.onnx", stdin="source s\nsave same.onnx", status=2).err
    )
    assert Path("same.onnx").read_bytes() == Path("m.onnx").read_bytes()


@pytest.mark.parametrize("width", [60, 80, 120])
def test_a_long_line_fits_and_keeps_its_change(width):
    scope = "/model/encoder/layers.11/self_attention/projection"
    line = f'  ["{scope}/Gemm"] "{scope}/Gemm_output_0" = Gemm <transB = 1> ("{scope}/Add_output_0", "{scope}/w")  #: doc_string: "{"x" * 90}"'
    for old, new in (
        ("transB = 1", "transB = 7"),
        ("projection/w", "projection/changed"),
        ('Gemm"]', 'other"]'),
    ):
        fitted = MarkedLine(line.replace(old, new), line).fit(width)
        assert len(fitted.text) <= width, fitted.text
        assert "".join(text for text, _, marked in fitted.runs() if marked) in (
            "7",
            "changed",
            "other",
        )


def test_outputs_keep_working_after_a_removal():
    graph = textir.remove(model("g (float[2] x) => (float[2] y) { y = Dropout (x) }"), "y")
    assert names(graph.outputs) == ["y"]
    assert run(graph, x=floats(1, 2))[0].tolist() == [1, 2]


SHADOWING = """g (float[2] x) => (float[2] y) <int64 n = {2}> {
  b = Identity (x)
  y = Loop (n, "", x) <body = step (int64 i, bool c, float[2] x) => (bool d, float[2] o) {
    d = Identity (c)  o = Add (x, b) }>
}"""


@pytest.mark.parametrize(
    "edit", [lambda g: textir.remove(g, "b"), lambda g: textir.put(g, "o = Add (x, b)")]
)
def test_an_inner_name_never_captures_an_outer_value(edit):
    assert run(edit(model(SHADOWING)), x=floats(1, 2))[0].tolist() == [3, 6]


def test_a_variable_does_not_match_an_omitted_input():
    graph = model('g (float x) => (float y) <float m = {1}> { y = Clip (x, "", m) }')
    textir.rewrite(graph, "y = Clip (x, lo, hi)", "t = Max (x, lo)  y = Min (t, hi)")
    assert [node.op for node in graph.nodes] == ["Clip"]


def test_remove_never_reconnects_to_a_condition():
    graph = model("g (bool c, float x, float u) => (float y) { a = Where (c, x, u)  y = Neg (a) }")
    assert names(textir.remove(graph, "a").nodes[0].inputs) == ["x"]


def test_typed_nodes_mend_declarations_and_can_follow_a_weight():
    graph = model(
        "g (float x) => (int64[0] y) <float t, float w = {1}> { t = Add (x, w)  y = Shape (t) }"
    )
    assert_valid(textir.put(textir.put(graph, "w = Neg (w)"), "t = Cast <to = 11> (w)"))


def test_functions_can_be_shown_renamed_and_edited():
    write("m.onnx", random_text(1))
    assert (
        "Scale <by> ("
        in apply("show Scale; rename lib.Scale Gain; half = Elu <alpha = @by> (p)").out
    )
    assert "Elu <alpha: float = @by>" in Path("out.onnxtxt").read_text()
    assert textir.load("out.onnxtxt").functions[0].name == "Gain"
