"""`check` on a source text."""

import random
from pathlib import Path

import pytest

import textir
from tests.support import cli, model
from textir.checking.source import check_source
from textir.grammar.document import Document
from textir.grammar.text import no_weights

TEXT = """#: textir 3 source
<ir_version: 10, opset_import: ["" : 18]>
main (float[batch,seq,2] x, float[batch,past,2] cache.{0..2}) => (
    float[batch,seq,2] y, float[batch,past + seq,2] present.{0..2})
{
  for i in 0..2 {
    [blocks.{i}] x, present.{i} =
        Block (x, cache.{i})
  }
  y = Softmax (x / 0.7)
}

Block (x, cache) => (y, kept)
{
  kept = Concat <axis = 1> (cache, x)
  h = Relu (x * self.gain)
  [out] y = x + Reshape (h, [batch, seq, 2])
}

weights {
  float[2] blocks.{0..1}.gain = {0.5, 1.5}
  blocks.2.gain = blocks.0.gain
}
"""
LINE = "h = Relu (x * self.gain)"


def check(*changes, text=TEXT):
    """Return what each problem points at, and its message."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    problems = check_source(Document(text), no_weights).problems
    return [(text[p.start : p.end], str(p)) for p in problems]


def test_a_sound_text_gives_its_model():
    graph, problems = check_source(Document(TEXT), no_weights)
    assert not problems
    assert textir.to_text(graph, source=False) == textir.to_text(textir.parse(TEXT), source=False)
    assert check_source(Document(TEXT.replace("cache, x", "c, x")), no_weights).model is None


@pytest.mark.parametrize(
    ("old", "new", "place", "said"),
    [
        ("Relu", "Rleu", "Rleu", "did you mean 'Relu'? (in blocks.0, i = 0, and 2 other layers)"),
        ("Block (x, cache.", "Blok (x, cache.", "Blok", "'Block'? (i = 0, and 2 other trips)"),
        ("self.gain", "self.gian", "self.gian", "did you mean 'blocks.0.gain'?"),
        ("axis", "axsi", "axsi", "Concat has no attribute 'axsi'"),
        ("x * self", "x * Not (x) * self", "x", "Not cannot take (float[batch,seq,2])"),
        ("self.gain)", "self.gain * int64 {1})", "int64 {1}", "Mul cannot take"),
        ("x * self.gain", "x * self.gain @ float[3] {1, 2, 3}", "@", "MatMul cannot take"),
        ("x / 0.7", "x[0, 0, 0, 0]", "[0, 0, 0, 0]", "Gather cannot take"),
        ("x / 0.7", "x * x.shape[7]", "x.shape[7]", "Gather cannot take"),
        ("2] y", "3] y", "y", "'y' is declared as float[batch,seq,3]"),
        ("float[batch,seq,2] y", "y", "y", "needs a type"),
        ("x / 0.7", "x.T", "x.T", "a value has only .shape"),
        ("x / 0.7", "x.relu()", "x.relu", "no methods"),
        ("x / 0.7", "Clip (x, None, 1)", "None", 'left out is ""'),
        ("x / 0.7", "x / (n // 2)", "n", "'n' is not defined"),
        ("gain = {0.5", "gain {0.5", "{", "expected '='"),
        ("in 0..2 {", "in range(3) {", "range(3)", "for i in 0..29"),
        ("in 0..2 {", "in 0..2:", ":", "for i in 0..29"),
        ("Block (x, cache) => (y, kept)", "def Block(x, cache):", "def", "a layer is written"),
        ("cache) =>", "cache) ->", "->", "'=>'"),
        ("x, cache.{i})", "x, cache.{i}", "(", "not closed"),
        ("x / 0.7)", "x / 0.7) +", "+", "expected a value"),
        ("(cache, x)", "(cache, x) *", "*", "expected a value after"),
        (LINE, "h = self.gain +", "+", "expected a value after"),
        (LINE, "h += x", "+=", "x = x + y"),
        (LINE, "h = Relu (x))", ")", "closes nothing"),
        (LINE, "h = Relu (x[n])", "[n]", "write [n, ...]"),
        (LINE, "h = x[n]", "[n]", "write [n, ...]"),
        (LINE, "h = Softmax (x, axis=1)", "axis", "attributes stand in < >"),
        (LINE, "h = Where (x < 0, x, 0)", "<", "Less (a, b)"),
        (LINE, "h = x > 0", ">", "Greater (a, b)"),
        (LINE, "h = x if x else x", "if", "Where"),
        (LINE, "h = not x", "not", "Not (x)"),
        (LINE, "h = x ^ 2", "^", "'**'"),
        (LINE, "h = Reshape (x, (1, 2))", "(", "a list stands in [ ]"),
        (LINE, "h = Relu x", "Relu", "operands in ( )"),
        (LINE, "h[0] = x", "[", "ScatterND"),
        (LINE, "h = x;", ";", "without ';'"),
        (LINE, "return h", "return", "no return"),
    ],
)
def test_one_fault_is_one_error_at_its_place(old, new, place, said):
    ((found, message),) = check(old, new)
    assert found == place and said in message and not message.startswith("warning")


def test_all_errors_are_reported():
    found = check("x / 0.7", "a / b", "(cache, x)", "(cache, x $)", "Reshape", "Reshpe")
    assert [place for place, _ in found] == ["a", "b", "$", "Reshpe"]


def test_a_loop_that_is_too_long_misses_its_weights_once():
    longer = TEXT.replace("0..2", "0..5").replace("self.gain", "self.gain + self.gain")
    ((_, message),) = check(text=longer)
    assert "nor any other of 'blocks.3'" in message and "i = 3" in message


def test_a_message_has_the_names_of_the_text():
    ((place, message),) = check("present.{0..2})\n", "present.{0..2})\n<int64[2] x>\n")
    assert place == "y" and "'y' is declared as int64[2]" in message


def test_what_nothing_uses_is_a_warning():
    found = check("weights {", "Spare (x) => (y) { y = x }\nweights {", " * self.gain", "")
    assert [place for place, _ in found] == ["Spare", "blocks.{0..1}.gain"]
    assert "warning: nothing reads 'blocks.1.gain' and 1 other weight" in found[1][1]


def test_a_stored_text_with_its_map():
    graph = model("g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Neg (x) }")
    textir.save(graph, "m.onnxsrc")
    assert cli("check", "m.onnxsrc").out == ""
    Path("m.onnxsrc.map").write_text("nonsense")
    assert "the map beside this text is unreadable" in cli("check", "m.onnxsrc").out
    Path("m.onnxsrc").write_text(TEXT.replace("Relu", "Rleu"), "utf-16", newline="\r\n")
    assert "m.onnxsrc:16:7: error: no operator" in cli("check", "m.onnxsrc", status=1).out


def test_random_slips_give_problems_within_the_text():
    chance = random.Random(0)
    for _ in range(300):
        at = chance.randrange(len(TEXT))
        text = TEXT[:at] + chance.choice(["", *'(){}[]<>,="x\n']) + TEXT[at + chance.randrange(4) :]
        graph, problems = check_source(Document(text), no_weights)
        assert graph or any(problem.severity == "error" for problem in problems)
        assert all(0 <= problem.start <= len(text) and "\0" not in problem for problem in problems)
