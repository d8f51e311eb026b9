"""The rules of the text format, and its error messages."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from pygments.lexers import get_lexer_for_filename
from pygments.token import Error, Name

import textir
from tests.edge_models import edge_models
from tests.support import SAMPLES, cli, model, wire

#: Format 1 as released. This text must always open to this model.
FORMAT_1 = """\
#: textir 1
<
  ir_version: 10,
  opset_import: ["" : 18],
  doc_string: "two␊lines"  #: doc_string: "two\\nlines"
>
classifier (
  float[N,4] x  #: doc_string: "one row a flower"
) => (
  float[N,4] y
)
<
  float16[2] half = {15872, 49152},  #= {1.5, -2.0}
  float gain = {0.5}  #: typed: true
>
#: doc_string: "about the graph"
{
  # A person's comment.
  ["/fc/Mul"] t = Mul (x, gain)  #: metadata_props { key: "a" value: "b" }  # and another
  y = Elu <alpha = nan> (t)  #: attribute["alpha"].f: 0x7fc00123
}
"""


def test_format_1():
    graph = textir.parse(FORMAT_1)
    proto = textir.export_onnx(graph)
    assert proto.doc_string == "two\nlines"
    assert proto.graph.doc_string == "about the graph"
    assert proto.graph.input[0].doc_string == "one row a flower"
    assert proto.graph.initializer[0].raw_data == np.float16([1.5, -2]).tobytes()
    assert proto.graph.initializer[1].float_data == [0.5]
    assert proto.graph.node[0].metadata_props[0].value == "b"
    assert not proto.graph.node[0].HasField("domain")
    assert b"\x23\x01\xc0\x7f" in proto.graph.node[1].SerializeToString()
    graph.layout.hand_written = False
    assert textir.to_text(graph) == FORMAT_1


@pytest.mark.parametrize(
    ("name", "seen", "typed", "read", "expected"),
    [
        ("subgraph_names_needing_quotes", "torch_jit_export1", "other",
         lambda graph: graph.nodes[0].attrs["then_branch"].name, "other"),
        ("attr_tensor_name_needing_quotes", "float[2] {", "float[2] k {",
         lambda graph: graph.nodes[0].attrs["value"].name, "k"),
        ("nan_payloads_typed", "payload = -nan", "payload = 2.0",
         lambda graph: graph.nodes[0].attrs["payload"], 2.0),
        ("tensor_size_mismatch", "{}", "{3, 4}",
         lambda graph: graph.tensors()["w"].values.tolist(), [3, 4]),
        ("defaults_left_unset", "axis = 0", "axis = 2",
         lambda graph: textir.export_onnx(graph).graph.node[0].attribute[0].i, 2),
        ("attr_sparse_tensors", "one: sparse_tensors = []", "one = 1",
         lambda graph: len(textir.export_onnx(graph).graph.node[0].attribute[0].ListFields()), 3),
    ],
)  # fmt: skip
def test_what_a_person_sees_wins(name, seen, typed, read, expected):
    text = textir.to_text(textir.import_onnx(edge_models()[name]))
    graph = textir.parse(text.replace(seen, typed, 1))
    assert read(graph) == expected
    assert "no longer agrees" in graph.layout.document.warnings[0].message


def test_a_note_goes_with_its_line():
    lines = FORMAT_1.splitlines()
    lines.insert(-1, lines[-3].replace("t = ", "u = "))
    nodes = textir.export_onnx(textir.parse("\n".join(lines))).graph.node
    assert [len(node.metadata_props) for node in nodes] == [1, 0, 1]


def test_a_plain_text_gains_the_first_line_only_when_it_needs_it():
    graph = model("g (float x) => (float y) { y = Relu (x) }")
    graph.layer(op="Neg", inputs=graph.inputs, outputs=["z"])
    assert "#:" not in textir.to_text(graph)
    graph.doc_string = "why"
    assert textir.to_text(graph).startswith("#: textir 1 typed-tensors")
    assert wire(textir.parse(textir.to_text(graph))) == wire(graph)


def weighted(values):
    weight = textir.Constant("w", values)
    return textir.Graph(outputs=[weight], opset=18)


def test_weights_stay_out():
    values = np.arange(33, dtype=np.float32)
    digest = hashlib.sha256(values.tobytes()).hexdigest()[:32]
    textir.save(weighted(values), "m.onnxtxt")
    assert f'["location": "weights/{digest}"]' in Path("m.onnxtxt").read_text()
    assert Path("weights", digest).read_bytes() == values.tobytes()
    assert onnx.load("m.onnxtxt").graph.initializer[0].raw_data == values.tobytes()
    assert "weights/" not in textir.to_text(weighted(values[:32]))
    assert "weights/" not in textir.to_text(weighted(values), inline="all")

    cli("convert", "m.onnxtxt", "m.onnx")
    Path("weights", digest).write_bytes(bytes(132))
    assert "was altered" in cli("convert", "m.onnxtxt", "x.onnx", status=2).err
    Path("weights", digest).unlink()
    assert "is missing" in cli("convert", "m.onnxtxt", "x.onnx", status=2).err
    cli("convert", "m.onnxtxt", "x.onnx", "--weights", "m.onnx")
    assert Path("x.onnx").read_bytes() == Path("m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float x) => (y) {\n  y = Relu (x\n}", "2:14: error: expected ')' or ','"),
        ("g (flaot[2] x) => () {}", "1:4: error: 'flaot' is not a type; did you mean 'float'?"),
        (
            "g () => () { y = Op (a.b) }",
            "1:23: error: expected ')' or ',', found '.b'; a name with",
        ),
        ('g () => () { y = Op <a = "x> () }', "1:26: error: this string has no closing quote"),
        ("g () => () { y = Op <a = “x”> () }", "1:26: error: this is a curly quote"),
        ("g ()\xa0=> () {}", "1:5: error: this is a non-breaking space"),
        ("g () => () {\n<<<<<<< HEAD\n}", "2:1: error: this is a merge conflict marker"),
        ("g () => () {\n y = A ()\n=======\n}", "3:1: error: this is a merge conflict marker"),
        ("g () => () {", "1:13: error: expected a name, ',', '=', '[' or '}', but the text ends"),
        ("", "1:1: error: there is no model here"),
        ("<ir_versoin: 1> g () => () {}", "did you mean 'ir_version'?"),
        ("g () => () <float16 w = {1e9}> {}", "1:26: error: float16 cannot hold '1e9'"),
        ("#: textir 4\n???", "1:1: error: this text is in format 4, newer than 3"),
        ('#: textir 1\ng () => () {\n y = A ()  #: doc: "x"\n}', "3:15: error: in this note"),
        ('#: textir 1\ng () => () {\n #: doc_string: "x"\n}', "3:2: error: this note has no item"),
        ("g () => () {" + "y = A <g = h () => () {" * 40 + "}> ()" * 40 + "}", "nested over 33"),
    ],
)
def test_syntax_errors(text, message):
    with pytest.raises(textir.Error) as caught:
        textir.parse(text)
    assert message in str(caught.value)


def test_the_excerpt_is_clipped_and_has_a_caret():
    with pytest.raises(textir.Error) as caught:
        textir.parse("g () => () { y = Op (" + "x, " * 5000 + "$" + ", x" * 5000 + ") }")
    _, excerpt, carets = str(caught.value).split("\n")
    assert len(excerpt) < 110
    assert excerpt[carets.index("^")] == "$"


def test_pygments_finds_the_lexer():
    tokens = list(
        get_lexer_for_filename("m.onnxtxt").get_tokens(
            (SAMPLES / "square_root.onnxtxt").read_text()
        )
    )
    assert (Name.Function, "samples.Blend") in tokens
    assert all(kind is not Error for kind, _ in tokens)
