"""A stored source text keeps its comments, and the statements that an edit does not touch."""

import difflib
from pathlib import Path

import pytest

import textir
from tests.source.support import START, TRANSFORMER, source
from tests.stacks import STYLES, export
from tests.support import cli, wire

TEXT = TRANSFORMER.read_text("utf-8")


def saved(graph):
    textir.save(graph, "out.onnxsrc")
    assert wire(textir.load("out.onnxsrc")) == wire(graph)
    return Path("out.onnxsrc").read_bytes().decode()


def changes(old, new):
    found = difflib.ndiff(old.splitlines(), new.splitlines())
    return [f"{line[0]} {line[1:].strip()}" for line in found if line[0] in "+-"]


def nodes(graph, op):
    return [node for node in graph.nodes if node.op == op]


def test_an_unchanged_text_stays_as_it_is():
    assert saved(textir.load(TRANSFORMER)) == TEXT


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_change_in_every_layer_is_one_line(newline):
    graph = textir.parse(text := TEXT.replace("\n", newline))
    for node in nodes(graph, "Relu"):
        node.op = "Tanh"
    assert saved(graph) == text.replace("Relu", "Tanh")


def test_a_change_in_one_layer_gives_it_a_function():
    graph = textir.load(TRANSFORMER)
    nodes(graph, "Relu")[1].op = "Tanh"
    text = saved(graph)
    assert "Tanh (h @ self.mlp.up)" in text and "Relu (h @ self.mlp.up)" in text
    assert all(line in text for line in TEXT.splitlines() if "#" in line or "2 ** -0.5" in line)


def test_a_new_node_and_a_new_weight_leave_the_rest():
    graph = textir.load(TRANSFORMER)
    textir.put(graph, "logits = Mul (logits, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0])")
    found = changes(TEXT, saved(graph))
    assert [line[:10] for line in found] == ["+ logits =", "+ float[6]"]


def test_ones_own_spelling_stays_until_its_statement_changes():
    text = """g (float[n,4] x) => (y) {
      half=x.shape[1]//2   # a size
      eps = 1e-5
      a = Softmax<axis=-1>( x[:, :half]+eps )  # spaced oddly
      y = Relu (  # within
        a)  # at the end
    }
    Unused (x) => (y) { y = x }
    """
    graph = source(text)
    nodes(graph, "Relu")[0].op, nodes(graph, "Add")[0].op = "Tanh", "Sub"
    assert set(changes(START + text, saved(graph))) == {
        "- y = Relu (  # within",
        "- a)  # at the end",
        "- a = Softmax<axis=-1>( x[:, :half]+eps )  # spaced oddly",
        "+ a = Softmax (x[:, :2] - eps)  # spaced oddly",
        "+ # within",
        "+ y = Tanh (a)  # at the end",
    }


@pytest.mark.parametrize("style", STYLES)
def test_an_edit_of_a_generated_text_keeps_comments_and_the_map(style):
    cli("convert", export(style), "m.onnxsrc")
    text = Path("m.onnxsrc").read_text("utf-8").replace("\n{\n", "\n{\n  # mine\n")
    Path("m.onnxsrc").write_text(text, "utf-8")
    graph, binary = textir.load("m.onnxsrc"), textir.load("m.onnx")
    for node in (*nodes(graph, "Relu"), *nodes(binary, "Relu")):
        node.op = "Tanh"
    assert saved(graph) == text.replace("Relu", "Tanh")
    assert wire(textir.load("out.onnxsrc")) == wire(binary)


def test_a_layer_with_a_branch_stays_a_layer():
    text = """g (float[2] x, bool c) => (float[2] y) {
      for i in 0..2 { [l.{i}] x = L (x, c) }
      y = Relu (x)
    }
    L (x, c) => (y) {
      y = If (c) <then_branch = a () => (float[2] r) { r = Sin (x) },
                  else_branch = b () => (float[2] r) { r = -x }>
    }
    """
    graph = source(text)
    for node in nodes(graph, "If"):
        node.attrs["then_branch"].nodes[0].op = "Cos"
    assert saved(graph) == START + text.replace("Sin", "Cos")


def test_a_layer_that_takes_numbers_and_weights_keeps_them():
    text = """g (float[5] x) => (float[5] y) {
      [a] x = Affine (x, gain, 2)
      [b] y = Affine (x, other, 3)
    }
    Affine (x, w, k) => (y) {
      h = x * w + k  # linear
      y = Relu (h)
    }
    weights {
      float[5] gain = {1, 2, 3, 4, 5}
      float[5] other = {5, 4, 3, 2, 1}
    }
    """
    graph = source(text)
    for node in nodes(graph, "Relu"):
        node.op = "Tanh"
    assert saved(graph) == START + text.replace("Relu", "Tanh")


def test_what_the_model_does_not_use_outlives_a_text_that_is_written_afresh():
    spare = ["Spare (x) => (y) { y = -x }", "float old = {3}"]
    graph = source(
        f"""g (float[5] x) => (float[5] y) {{
          for i in 0..2 {{ [l.{{i}}] x = L (x, 2) }}
          y = Abs (x)
        }}
        L (x, k) => (y) {{ y = Relu (x * k + self.b) }}
        {spare[0]}
        weights {{ float[5] l.{{0..2}}.b = {{1, 2, 3, 4, 5}}
          {spare[1]}
        }}"""
    )
    nodes(graph, "Relu")[1].op = "Tanh"
    text = saved(graph)
    assert "for i" not in text and all(line in text for line in spare)
