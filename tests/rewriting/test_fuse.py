"""`fuse`, `rules`, `why` and `rewrite` as commands, and rules that a user writes."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.rewriting.fusing import Dice, assert_close, build
from tests.support import ROOT, assert_valid, cli, floats, model, ops, run, wire
from textir.rewriting.functions import FUNCTIONS
from textir.rewriting.library import Library

GELU = """[div] d = Div (x, '1.4142135')  [erf] e = Erf (d)  a = Add (e, '1.0')  m = Mul (x, a)
          y = Mul (m, '0.5')"""
FEED = {"x": Dice()(2, 3)}


def net(nodes=GELU, feed=FEED, **more):
    return textir.import_onnx(build(nodes, feed, **more))


def said(edit, graph, *arguments, **options):
    remarks = []
    edit(graph, *arguments, report=remarks.append, **options)
    return "\n".join(remark.message for remark in remarks)


def rules(text):
    Path("my.rules").write_text(text, "utf-8")
    return "my.rules"


def test_choosing_rules():
    nodes = f"{GELU}  p = MatMul (y, w)  z = Add (p, '1.5')"
    onnx.save(build(nodes, FEED, outputs="z", w=Dice()(3, 3)), "m.onnx")
    for command, made in {
        "fuse": {"Gelu", "Gemm"},
        "fuse gelu*": {"Gelu"},
        "fuse --skip gelu": {"Gemm"},
        "fuse --exclude erf": {"Gemm"},
        "fuse gelu --skip gelu": set(),
        "fuse; undo": set(),
        "simplify": set(),
    }.items():
        cli("apply", "m.onnx", "-c", command, "-o", "out.onnx")
        assert set(ops(textir.load("out.onnx"))) & {"Gelu", "Gemm"} == made, command
    for command in ("fuse gleu", "fuse --skip gleu", "rules gleu", "why gleu y"):
        assert re.search("'gleu'.*gelu", cli("apply", "m.onnx", "-c", command, status=2).err)


def test_it_says_what_it_did_and_what_a_newer_opset_would_add():
    assert said(textir.fuse, net()) == "fused: gelu ×1"
    old = net(opset=17)
    assert said(textir.fuse, old) == "no rule matched\nopset 20 would add: gelu ×1"
    assert (old.opset, len(old.nodes)) == (17, 5)
    assert "need opset 7" in said(textir.fuse, net("y = Relu (x)", opset=6))


def test_a_second_run_changes_nothing():
    once = wire(graph := textir.fuse(net()))
    assert wire(textir.fuse(graph)) == once


def test_in_subgraphs_and_functions():
    graph = model("""<ir_version: 10, opset_import: ["" : 20, "lib" : 1]>
    g (float[1,2,3] x, bool c) => (float[1,2,3] y)
      <float[2,2,1] w = {1, 2, 3, 4}, float[2,1] k = {5, 6}> {
      u = lib.Act (x)
      y = If (c) <
        then_branch = a () => (float[1,2,3] p) { t = Conv (u, w)  p = Mul (t, k) },
        else_branch = b () => (float[1,2,3] q) { s = Conv (x, w)  q = Add (s, k) }>
    }
    <domain: "lib", opset_import: ["" : 20]>
    Act (x) => (y) {
      root = Constant <value_float = 1.4142135> ()  one = Constant <value_float = 1.0> ()
      half = Constant <value_float = 0.5> ()
      d = Div (x, root)  e = Erf (d)  a = Add (e, one)  m = Mul (x, a)  y = Mul (m, half)
    }""")
    feeds = [{"x": Dice()(1, 2, 3), "c": np.array(flag)} for flag in (True, False)]
    expected = [run(graph, feed) for feed in feeds]
    assert_valid(textir.fuse(graph))
    assert sorted(ops(graph)) == ["Act", "Conv", "Conv", "Gelu", "If"]
    for feed, outputs in zip(feeds, expected, strict=True):
        assert_close(run(graph, feed), outputs)


def test_a_function_that_is_called_at_two_ranks_is_not_fused_for_one():
    graph = model("""<ir_version: 10, opset_import: ["" : 20, "lib" : 1]>
    g (float[2,2] a, float[2,2,2] b) => (float[2,2] y, float[2,2,2] z) {
      y = lib.F (a, a)  z = lib.F (b, a)
    }
    <domain: "lib", opset_import: ["" : 20]>
    F (x, w) => (y) { t = MatMul (x, w)  y = Add (t, w) }""")
    assert "Gemm" not in ops(textir.fuse(graph))


def test_a_weight_that_a_caller_may_replace_is_no_constant():
    graph = model("""g (float[1,1,2] x, float[1] k) => (float[1,1,2] y)
      <float[1,1,1] w = {2}, float[1] k = {3}> { t = Conv (x, w)  y = Mul (t, k) }""")
    assert ops(textir.fuse(graph)) == ["Conv", "Mul"]


@pytest.mark.parametrize(
    ("graph", "rule", "name", "reason"),
    [
        ({}, "gelu", "erf", "nothing: gelu matches at 'erf'"),
        ({"opset": 17}, "gelu", "erf", "it needs opset 20, and the model has 17"),
        ({"outputs": "y, e"}, "gelu", "y", "'e' is used elsewhere"),
        ({"nodes": GELU.replace("1.4142135", "2.0")}, "gelu", "erf", "(factor is 0.5,"),
        ({"nodes": GELU.replace("'1.0'", "'1.5'")}, "gelu", "erf", "reads 1.5, not 1"),
        ({"nodes": GELU.replace("Erf", "Sin")}, "gelu", "a", "comes from Sin, not from Erf"),
        ({"opset": 17}, "pad_conv", "erf", "its pattern has no Erf"),
        ({}, "swish", "y", "is replaced by the rule gelu instead"),
        ({"nodes": "t = Identity (x)  y = Neg (t)"}, "gelu", "t", "gone before any rule"),
        ({}, "gelu", "x", "no node makes it"),
    ],
)
def test_why(graph, rule, name, reason):
    before = wire(graph := net(**graph))
    assert reason in textir.why(graph, name, rule=rule)
    assert wire(graph) == before


LEAKY = """# A comment
rule leaky "max(x, a * x)" {
  small = Mul (x, a)
  y = Max (x, small)
  where scalar(a, x), a < 1
} => {
  y = LeakyRelu <alpha = @a> (x)
}
optional rule flip { y = Neg (x) } => { y = Mul (x, -1) }
"""


def test_a_users_rules():
    proto = build("s = Mul ('0.25', x)  t = Max (x, s)  y = Neg (t)", FEED)
    onnx.save(proto, "m.onnx")
    Path("my.rules").write_text(LEAKY, "utf-8-sig", newline="\r\n")
    for chosen, left in (("", ["LeakyRelu", "Neg"]), ("flip", ["Mul", "Max", "Mul"])):
        cli("apply", "m.onnx", "-c", f"fuse {chosen} --rules my.rules", "-o", "out.onnx")
        assert ops(textir.load("out.onnx")) == left
        assert_close(run("out.onnx", FEED), run(proto, FEED))
    shown = cli("m.onnx", stdin="rules --rules my.rules\nwhy flip y --rules my.rules\nwhy y").out
    assert re.search(r"leaky +max\(x, a \* x\) \(my.rules\)\nflip +\(optional, my.rules\)", shown)
    assert "`fuse flip --rules my.rules` applies it" in shown


def test_a_users_rule_takes_the_place_of_ours():
    own = rules("rule gelu { y = Erf (x) } => { y = Tanh (x) }")
    assert ops(textir.fuse(net(), "gelu", rules=own)) == ["Div", "Tanh", "Add", "Mul", "Mul"]


def test_a_misspelt_operator_in_a_pattern_gets_a_warning():
    own = rules("rule r { y = Sigmiod (x) } => { y = Tanh (x) }")
    assert re.search("'Sigmiod'.*Sigmoid", said(textir.fuse, net(), rules=own))
    assert "looks for" not in said(
        textir.fuse, model("g (x) => (y) { y = Sigmiod (x) }"), rules=own
    )


def test_each_printed_rule_is_a_file_of_rules():
    assert re.search(r"\ngelu +x .* \(opset 20\)\n", cli(stdin="rules").out)
    for name, entry in Library().entries.items():
        if not entry.python:
            copy = Library(rules(cli(stdin=f"rules {name}").out)).entries[name]
            assert (copy.file, len(copy.forms)) == ("my.rules", len(entry.forms))


def test_the_manual_has_every_rule_and_function_and_its_examples_work():
    page = (ROOT / "docs" / "rules.md").read_text("utf-8")
    for name in (*Library().entries, *FUNCTIONS):
        assert re.search(rf"`{name}[`(]", page), name
    examples = rules("".join(re.findall(r"```rules\n(.*?)```", page, re.DOTALL)))
    nodes = (
        "h = Mul (x, '0.5')  c = Conv <strides = [2]> (h, w)  s = Mul (c, '0.2')  y = Max (c, s)"
    )
    feed = {"x": Dice()(1, 2, 5)}
    expected = run(graph := net(nodes, feed, w=Dice()(3, 2, 2)), feed)
    assert ops(textir.fuse(graph, rules=examples)) == ["Conv", "LeakyRelu"]
    assert_close(run(graph, feed), expected)


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("opset >= 21, type(x) == float, rank(x) == 2, readers(x) == 1", True),
        ("opset < 21", False),
        ("shape(x)[1] == 3, shape(x)[0] == shape(y)[0], not static(shape(x))", True),
        ("shape(x)[0] == 2", False),
        ("not shape(x)[0] == 2", False),  # what is not known stays so
        ("shape(x)[0] == 2 or true", True),
        ("sqrt(shape(x)[1:]) > 1.7", True),
        ("constant(c), not constant(x), c == [1, 2, 4], c > 0", True),
        ("c > 1", False),
        ("close(exp(log(c)), abs(-c)), min(c) + max(c) == 5, 2 ** 3 % 5 == 3", True),
        ("transpose(reshape(range(0, 4), [2, 2]))[0] == [0, 2]", True),
        ("c[7] == 1", False),
        ("size(full([100000, 100000], 0)) > 0", False),
    ],
)
def test_conditions(condition, holds):
    graph = net("y = Sub (x, c)", dims={"x": ["N", 3]}, c=floats(1, 2, 4))
    own = rules(f"rule r {{ y = Sub (x, c)  where {condition} }} => {{ y = Sum (x, c) }}")
    assert ops(textir.fuse(graph, "r", rules=own)) == ["Sum" if holds else "Sub"]


def test_the_known_part_of_a_shape_is_a_constant():
    graph = net("y = Neg (x)", dims={"x": ["N", 3]})
    own = rules("rule r { y = Neg (x) } => { t = Mul (x, -1)  y = Expand (t, shape(x)[1:]) }")
    assert_close(run(textir.fuse(graph, rules=own), FEED), [-FEED["x"]])
    assert "Neg" not in ops(graph)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rule r { y = Erf (x) ‸=> { y = Neg (x) }", "closing bracket"),
        ("rule r { y = Erf (x)  where rank(‸xx) == 2 } => { y = Neg (x) }", "not in the pattern"),
        ("rule r { y = Erf (x)  where ‸rnak(x) == 2 } => { y = Neg (x) }", "rank"),
        ("rule r { y = Erf (x)  where ‸rank(x, x) == 2 } => { y = Neg (x) }", "too many"),
        ("rule r { y = Erf (x) } => { y = Neg (‸q) }", "'q' is not in the pattern"),
        ("rule r { y = Erf (x) } => { y = Neg (‸e) }", "'e' is not in the pattern"),
        ("rule ‸r { y = Erf (x) } => { z = Neg (x) }", "must make"),
        ("rule ‸r { y = Erf (x)  b = Neg (a) } => { y = Neg (x) }", "connected"),
        ("rule ‸r { t = Erf (x)  y = Neg (t) } => { y = Abs (t) }", "removes"),
        ("rule r { y = Erf (x) } => ‸{ y = Neg (x)  where true }", "only nodes and `let`"),
        ("rule r { ‸y = scaled (x) } => { y = Neg (x) }", "1 input and 2 outputs"),
        ("pattern p (x) => (y) { ‸y = p (x) }", "uses itself"),
        ("pattern ‸p (x) => (y) { z = Neg (x) }", "no value to 'y'"),
        ("rule r { y = Erf (x) } => { y = ‸Sigmiod (x) }", "Sigmoid"),
        ("rule r { y = Erf (x) } => { y = Elu <‸alhpa = 1.0> (x) }", "alpha"),
    ],
)
def test_a_mistake_in_a_file_has_a_place_and_a_cause(text, cause):
    before = wire(graph := net())
    with pytest.raises(textir.Error) as raised:
        textir.fuse(graph, rules=rules("# mine\n" + text.replace("‸", "")))
    assert f"my.rules:2:{text.index('‸') + 1}:" in str(raised.value)
    assert cause in str(raised.value)
    assert wire(graph) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "has no rule"),
        ("#" * 2**20 + "\n", "over 1 MiB"),
        ("rule r { y = Erf (x) } => { t = Neg (x)  y = Erf (t) }", "never ends"),
        ("rule r { y = Erf (x)  where " + "-" * 99 + "1 } => { y = x }", "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_files_that_are_refused(text, cause):
    before = wire(graph := net())
    with pytest.raises(textir.Error, match=cause):
        textir.fuse(graph, "*", skip="gelu", rules=rules(text))
    assert wire(graph) == before


def test_rewrite_inherits_attributes():
    feed, nodes = {"x": Dice()(1, 1, 4, 4)}, "c = Conv <strides = [2,2], pads = [1,1,1,1]> (x, w)"
    graph, w = net(f"{nodes}  y = Relu (c)", feed, w=Dice()(1, 1, 3, 3)), Dice()(1, 1, 3, 3)
    pattern, replacement = "c = Conv (x, w)  y = Relu (c)", "d = Conv (x, w)  y = Abs (d)"
    assert said(textir.rewrite, graph, pattern, replacement) == "rewrote 1 place"
    assert_close(run(graph, feed), run(build(f"{nodes}  y = Abs (c)", feed, w=w), feed))


@pytest.mark.parametrize(
    ("axis", "new", "warns"),
    [(0, "LogSoftmax", True), (-1, "LogSoftmax", False), (0, "LogSoftmax <axis = @axis>", False)],
)
def test_rewrite_warns_of_a_lost_attribute(axis, new, warns):
    expected = run(graph := net(f"s = Softmax <axis = {axis}> (x)  y = Log (s)"), FEED)
    remarks = said(textir.rewrite, graph, "s = Softmax (x)  y = Log (s)", f"y = {new} (x)")
    assert ("loses Softmax's axis = 0" in remarks) == warns
    assert np.allclose(run(graph, FEED), expected, atol=1e-6) != warns


def test_rewrite_knows_defaults_that_the_schema_gives_in_words():
    nodes = "a = Conv <dilations = [1]> (x, w)  b = Conv (x, w)  c = Conv <dilations = [2]> (x, w)"
    graph = net(nodes, {"x": Dice()(1, 1, 3)}, outputs="a, b, c", w=Dice()(1, 1, 2))
    textir.rewrite(graph, "y = Conv <dilations = [1]> (x, w)", "t = Conv (x, w)  y = Abs (t)")
    assert [output.inputs[0].op for output in graph.outputs] == ["Abs", "Abs", "Conv"]


@pytest.mark.parametrize("dtype", ["e", "f", "d"])
@pytest.mark.parametrize(("stored", "matches"), [(2**0.5, True), (1.4142, True), (1.42, False)])
def test_a_number_matches_at_any_float_type(dtype, stored, matches):
    graph = net(f"y = Div (x, '{stored}')", {"x": FEED["x"].astype(dtype)})
    assert_valid(textir.rewrite(graph, "y = Div (x, sqrt(2))", "y = Mul (x, sqrt(0.5))"))
    assert ops(graph)[-1] == ("Mul" if matches else "Div")


@pytest.mark.parametrize(
    ("edit", "name", "is_known"),
    [(textir.fuse, "N", True), (textir.fuse, "M", False), (textir.simplify, "N", False)],
)
def test_only_fuse_takes_dims_of_one_name_to_cancel_in_a_reshape(edit, name, is_known):
    nodes = """n = Shape (mask)  target = Concat <axis = 0> (n, '[-1, 2]')  t = Reshape (x, target)
               y = Shape <start = 1> (t)"""
    feed = {"x": Dice()(4, 6), "mask": Dice()(4)}
    graph = edit(net(nodes, feed, dims={"x": ["N", 6], "mask": [name]}))
    assert ("Reshape" not in ops(graph)) == is_known
    assert run(graph, feed)[0].tolist() == [3, 2]
