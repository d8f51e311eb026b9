"""freeze, retype, input, merge --before, new weights and literal operands."""

from pathlib import Path

import numpy as np
import pytest
from prompt_toolkit.document import Document

import textir
from tests.support import assert_valid, cli, floats, model, names, ops, run, wire, write
from textir.repl import commands
from textir.repl.completion import CommandCompleter
from textir.repl.console import Console
from textir.repl.session import Session

BRANCHES = """g (float[1,2] x, int64 rate) => (float[1,2] y) <int64 high = {48}> {
  fast = Equal (rate, high)
  y = If (fast) <then_branch = a () => (float[1,2] p) { p = Neg (x) },
                 else_branch = b () => (float[1,2] q) { q = Abs (x) }> }"""
LOOKUP = """g (int64[N] ids) => (float[N] y, int64[N] next) <float[3] table = {5, 6, 7}> {
  y = Gather (table, ids)  next = Add (ids, ids) }"""
PAIR = """g (float[N,2] x, float[N,2] z, float[2] b = {1, 2}) => (float[N,2] y) {
  s = Add (x, z)  y = Add (s, b) }"""
CALLING = """<ir_version: 10, opset_import: ["" : OPSET, "f" : 1]>
g (float[2] x) => (float[2] y) { y = f.F (x) }
<domain: "f", opset_import: ["" : OPSET]> F (a) => (b) { b = Neg (a) }"""


def applied(text, script):
    """Return the edited model. It must be valid, and come of its history again."""
    write("m.onnx", text)
    said = cli("m.onnx", stdin=f"{script}\nsave out.onnx\nhistory s.textir")
    assert "error" not in said.err
    cli("apply", "m.onnx", "-f", "s.textir", "-o", "again.onnx")
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()
    assert_valid(graph := textir.load("out.onnx"))
    return graph


def test_a_frozen_input_lets_its_branch_go():
    graph = applied(BRANCHES, "freeze rate=48; simplify")
    assert (names(graph.inputs), ops(graph)) == (["x"], ["Neg"])


@pytest.mark.parametrize(
    ("second", "branches", "expected"), [("rate", 0, [1, 2]), ("n", 1, [-2, -4])]
)
def test_a_frozen_input_reaches_a_function_if_all_calls_pass_it(second, branches, expected):
    header = '<domain: "f", opset_import: ["" : 18, "f" : 1]>'
    text = f"""<ir_version: 10, opset_import: ["" : 18, "f" : 1]>
    g (float[2] x, int64 rate, int64 n) => (float[2] y) {{ z = f.Outer (rate, x)  y = f.F ({second}, z) }}
    {header} Outer (r, a) => (o) {{ o = f.F (r, a) }}
    {header} F (r, a) => (b) {{ high = Constant <value_int = 48> ()  fast = Equal (r, high)
      b = If (fast) <then_branch = t () => (float[2] p) {{ p = Neg (a) }},
                     else_branch = e () => (float[2] q) {{ q = Add (a, a) }}> }}"""
    graph = applied(text, "freeze rate=48; simplify")
    assert ops(graph).count("If") == branches
    assert run(graph, x=floats(1, 2), n=np.array(0))[0].tolist() == expected


@pytest.mark.parametrize(
    ("script", "inputs", "added"),
    [
        ("freeze z=10", ["x", "b"], [11, 12]),
        ("freeze z=[[10, 20]] --defaults", ["x"], [11, 22]),
        ("freeze z=z.npy b=3", ["x"], [7, 8]),
    ],
)
def test_freeze(script, inputs, added):
    np.save("z.npy", np.array([[4, 5]], ">f8"))
    graph, x = applied(PAIR, script), np.zeros((3, 2), "f")
    assert names(graph.inputs) == inputs
    assert run(graph, x=x)[0].tolist() == [added] * 3


def test_freeze_says_when_it_fixes_a_shared_dim():
    said = []
    textir.freeze(model(PAIR), z=[[1, 2]], report=said.append)
    assert "warning: 'z' fixes 'N' at 1, also for 'x'" in said


def test_a_script_finds_its_arrays_beside_it():
    write("m.onnx", PAIR)
    Path("job").mkdir()
    np.save("job/b.npy", floats(5, 6))
    Path("job/s").write_text("freeze b=b.npy z=0")
    cli("apply", "m.onnx", "-f", "job/s", "-o", "out.onnx")
    assert run("out.onnx", x=floats([0, 0]))[0].tolist() == [[5, 6]]


def test_retype_keeps_names_and_adds_one_cast_each():
    graph = applied(LOOKUP, "retype ids=int32 y=float64")
    assert ops(graph) == ["Cast", "Gather", "Cast", "Add"]
    assert names(graph.inputs + graph.outputs) == ["ids", "y", "next"]
    y, twice = run(graph, ids=np.array([2, 0], "i4"))
    assert (y.dtype, y.tolist(), twice.dtype, twice.tolist()) == ("f8", [7, 5], "i8", [4, 0])


def test_retype_back_takes_the_cast_away():
    assert wire(applied(LOOKUP, "retype ids=int32; retype ids=int64")) == wire(model(LOOKUP))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("retype x=float16 y=float16", ["Neg"]),
        ("retype y=double", ["Cast", "Neg", "Cast"]),
        ("z = Abs (y); expose z; retype y=float16", ["Cast", "Neg", "Cast", "Cast", "Abs"]),
    ],
)
def test_retype_uses_the_cast_that_widens_an_output(script, expected):
    text = "g (float[1] x) => (float[1] y) { y = Neg (x) }"
    graph = applied(text, f"precision float16 --keep-io --no-run; {script}")
    assert ops(graph) == expected
    assert run(graph, x=np.array([2], graph.inputs[0].dtype))[0].tolist() == [-2]


def test_retype_speaks_only_of_a_cast_that_is_there():
    graph, said = textir.retype(model(LOOKUP), ids="int32"), []
    textir.retype(graph, ids="int64", report=said.append)
    assert said == []


@pytest.mark.parametrize(
    "script", ["retype x=double", "retype y=double", "x = Neg (x)", "freeze z=1"]
)
def test_a_model_without_onnxs_domain_gets_it(script):
    text = """<ir_version: 8, opset_import: ["ai.onnx.ml" : 2]>
        g (float[N,2] x, float[N,2] z) => (float[N,2] y, float[N,2] w) {
        y = ai.onnx.ml.Binarizer (x)  w = ai.onnx.ml.Binarizer (z) }"""
    graph = applied(text, script)
    assert len(run(graph, {t.name: np.ones((3, 2), t.dtype) for t in graph.inputs})) == 2


@pytest.mark.parametrize("dtype", ["i4,f4", "datetime64[s]"])
@pytest.mark.parametrize("script", ["freeze b=a.npy", "weight b --load a.npy"])
def test_records_and_times_are_no_numbers(script, dtype):
    write("m.onnx", PAIR)
    np.save("a.npy", np.zeros(2, dtype))
    assert "which cannot hold" in cli("apply", "m.onnx", "-c", script, status=2).err


def test_merge_passes_on_the_warnings_of_a_conversion():
    front = model("""<ir_version: 10, opset_import: ["" : 22]>
        f (float[2] r) => (float[2] o) { o = Neg (r) }""")
    graph, said = model("g (float[2] x) => (float[2] y) { y = RandomNormalLike (x) }"), []
    textir.merge(graph, front, {"o": "x"}, before=True, report=said.append)
    assert any("onnxruntime" in line for line in said)


def test_an_input_that_nothing_reads_needs_no_cast():
    text = "g (bool on, int64[1] x, int64 z) => (bool y) { y = Not (on) }"
    graph = applied(text, "retype x=INT32; freeze on=False")
    assert ops(graph) == ["Not"]
    assert run(graph, x=np.zeros(1, "i4"), z=np.array(0))[0]


def test_retype_keeps_a_cast_that_rounds():
    graph = applied("g (int32[1] x) => (float[1] y) { y = Cast <to = 1> (x) }", "retype x=float")
    assert run(graph, x=floats(2.5))[0] == 2


def test_retype_reaches_subgraphs_defaults_and_stored_outputs():
    graph = applied(BRANCHES, "retype x=float16 rate=uint8")
    assert run(graph, x=np.array([[1, 2]], "f2"), rate=np.array(48, "u1"))[0].tolist() == [[-1, -2]]
    graph = applied(PAIR, "retype b=int8")
    assert run(graph, x=floats([0, 0]), z=floats([0, 0]))[0].tolist() == [[1, 2]]
    graph = applied("g () => (float[1] w) <float[1] w = {2.5}> {}", "retype w=int32")
    assert run(graph)[0].tolist() == [2]


def test_new_inputs_and_weights_can_be_read():
    np.save("w.npy", floats(10, 20))
    script = "input float32[1] heat; weight w --load w.npy; weight le --zeros float[2]\n"
    graph = applied(LOOKUP, script + "y = Sum (y, heat, w, le)")
    assert run(graph, ids=np.array([0, 1]), heat=floats(1))[0].tolist() == [16, 27]


def test_a_node_goes_after_an_input():
    script = "x = Cast <to = float> (x); set x type=uint8[1,2]; x_cast = Div (x_cast, 2)"
    graph = applied(BRANCHES, script)
    assert names(graph.inputs) == ["x", "rate"]
    assert run(graph, x=np.array([[1, 4]], "u1"), rate=np.array(48))[0].tolist() == [[-0.5, -2]]
    graph = applied(CALLING.replace("OPSET", "18"), "a = Mul (a, 3)")
    assert run(graph, x=floats(1, 2))[0].tolist() == [-3, -6]


def test_a_literal_follows_a_value_whose_type_is_not_known():
    graph = applied(CALLING.replace("OPSET", "18"), "b = Mul (b, 0.5)")
    assert run(graph, x=floats(1, 2))[0].tolist() == [-0.5, -1]


def test_a_function_gets_new_inputs_and_weights_through_its_calls():
    text = """<ir_version: 10, opset_import: ["" : 18, "f" : 1]>
    g (float[2] x) => (float[2] y) { p = f.Outer (x)  y = f.F (p) }
    <domain: "f", opset_import: ["" : 18, "f" : 1]> Outer (heat) => (o) { o = f.F (heat) }
    <domain: "f", opset_import: ["" : 18]> F (a, spare) => (b) { b = Neg (a) }"""
    np.save("w.npy", floats(1, 2))
    script = "input float[1] t; weight w --load w.npy; b = Div (b, t); b = Add (b, w)"
    graph = applied(text, script)
    assert [names(f.inputs) for f in graph.functions] == [
        ["heat", "t", "w"],
        ["a", "spare", "t", "w"],
    ]
    assert run(graph, x=floats(8, 16), t=floats(2))[0].tolist() == [2.5, 5]


def test_a_function_reads_what_its_calls_already_pass():
    graph = applied(CALLING.replace("OPSET", "18"), "b = Mul (b, x)")
    assert names(graph.functions[0].inputs) == ["a"]
    assert run(graph, x=floats(2, 3))[0].tolist() == [-4, -9]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("r = Mul (x, 0.5)", np.array([0.5, 1.5, 1], "f2")),
        ("r = Pow (x, 2)", np.array([1, 9, 4], "f2")),
        ("r = Pow (2, x)", np.array([2, 8, 4], "f2")),
        ("r = Pow (4, [0.5, -1])", floats(2, 0.25)),
        ("r = Pow (2, -1)", np.array(0.5, "f")),
        ("r = Pow (2, 3)", np.array(8)),
        ("r = QuantizeLinear (float[1] {1}, 0.5, 128)", np.array([130], "u1")),
        ("r = Clip (x, , +2.)", np.array([1, 2, 2], "f2")),
        ("r = Max (-inf, x, [[2], [.5e1]])", np.array([[2, 3, 2], [5, 5, 5]], "f2")),
        ("v, r = TopK (x, [2])", np.array([1, 2])),
        ("r = Slice (x, [1], [3])", np.array([3, 2], "f2")),
        ("r = Gather (x, -1)", np.array(2, "f2")),
        ("r = Where ([true, false], 1, 0.5)", floats(1, 0.5)),
        ("r = Where (false, 1, 2)", np.array(2)),
        ("r = Add (int8[2] {1, 2}, 3)", np.array([4, 5], "i1")),
        ("r = Cast <to = float64> (x) # (1, 2)", np.array([1.0, 3, 2])),
        ("r = Cast <to = INT8> (x)", np.array([1, 3, 2], "i1")),
        ("r = Cast <to = 1> (x); set r to=uint8", np.array([1, 3, 2], "u1")),
        ("r = If (true) <then_branch = a () => (float16[3] p) { n = Neg (x) p = Add (n, 1) },"
         " else_branch = b () => (float16[3] q) { q = Abs (x) }>", np.array([0, -2, -1], "f2")),
    ],
)  # fmt: skip
def test_a_literal_takes_the_type_that_the_operator_demands(node, expected):
    graph = applied("g (float16[3] x) => (float16[3] y) { y = Neg (x) }", f"{node}\nexpose r")
    np.testing.assert_array_equal(run(graph, x=np.array([1, 3, 2], "f2"))[1], expected, strict=True)


def test_a_models_text_has_no_literals():
    with pytest.raises(textir.Error):
        model("g (float x) => (float y) { y = Mul (x, 2) }")


def test_merge_before():
    write("pre.onnx", "pre (uint8[N,2] x) => (float[N,2] s, uint8[N,2] e) {"
          " s = Cast <to = 1> (x)  e = Identity (x) }")  # fmt: skip
    graph = applied(PAIR, "merge --before pre.onnx s=x s=z")
    assert (graph.name, names(graph.inputs), names(graph.outputs)) == ("g", ["x", "b"], ["e", "y"])
    assert run(graph, x=np.array([[1, 2]], "u1"))[1].tolist() == [[3, 6]]


@pytest.mark.parametrize(
    ("text", "script", "message"),
    [
        (BRANCHES, "freeze rat=1", "no input is named 'rat'; did you mean 'rate'?"),
        (BRANCHES, "freeze rate=1.5", "'rate' is int64, which cannot hold 1.5"),
        (BRANCHES, "freeze x=[1,2]", "'x' is float[1,2], not float[2]"),
        (BRANCHES, "freeze x=no.npy", "no.npy"),
        (BRANCHES, "freeze --defaults", "no input has a default"),
        (LOOKUP, "freeze ids=0", "one number does not say its shape"),
        ("g (float[99999,99999] x) => (float[?,?] y) { y = Neg (x) }", "freeze x=0", "too much"),
        (LOOKUP, "retype ids=int33", "no element type is named 'int33'"),
        (LOOKUP, "retype table=double", "no input or output is named 'table'"),
        (LOOKUP, "retype y=int4", "the Cast of opset 18 does not take int4"),
        (LOOKUP, "input float table", "a value is already named 'table'"),
        (LOOKUP, "weight w --zeros float[N]", "needs an element type and sizes"),
        (LOOKUP, "weight w --zeros float[99999,99999]", "would take over 2.0 GB"),
        (LOOKUP, "ids = Abs (next)", "'ids' is an input"),
        (LOOKUP, "r = Mul (ids, 0.5)", "this operand of Mul is int64, which cannot hold 0.5"),
        (LOOKUP, "r = Add (uint64 {1}, -1)", "is uint64, which cannot hold -1"),
        (LOOKUP, "r = Add (y, [[1], [2, 3]])", "not of one length"),
        (LOOKUP, "r = Add ([1, 2, 3, 4], y y)", "r = Add ([1, 2, 3, 4], y y)"),
        (LOOKUP, "r = Cast <to = float[2]> (y)", "takes an element type"),
        (CALLING.replace("OPSET", "13"), "b = Mul (b, 2)", "is not known, so give this one's"),
        (PAIR, "merge --before m.onnx y=w", "the first model has no input 'w'"),
    ],
)
def test_refusals(text, script, message):
    write("m.onnx", text)
    assert message in cli("apply", "m.onnx", "-c", script, status=2).err


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("freeze r", ["rate="]),
        ("retype y", ["y="]),
        ("retype y=dou", ["double"]),
        ("input bf", ["bfloat16"]),
        ("weight w --zeros bo", ["bool"]),
        ("merge --before l.onnx n", ["next="]),
        ("merge --before l.onnx next=r", ["rate"]),
    ],
)
def test_completion(typed, offered):
    commands.load()
    session = Session(Console())
    session.open(write("m.onnx", BRANCHES))
    write("l.onnx", LOOKUP)
    found = CommandCompleter(session).get_completions(Document(typed), None)
    assert [completion.text for completion in found] == offered
