"""The reader's short cuts give what its full rules give: models, places and errors."""

import random
import re
from functools import cache
from typing import get_args

import onnx
import pytest

import textir
from tests.edge_models import edge_models
from tests.fuzzing import PIECES, corpus, mutated_text
from tests.support import wire
from textir.checking.files import Reading
from textir.errors import Error
from textir.grammar.document import Document
from textir.grammar.literals import STRING
from textir.grammar.reading import builder, parser
from textir.grammar.reading.syntax import PlainNodeSyntax
from textir.grammar.text import remember_form

TEXT = r"""#: textir 1
<ir_version: 10, opset_import: ["" : 21, "my.ops" : 1]>
g (float[N,3,?] x) => (float[N,3] y)
<
  int64[1,seq] a  #: metadata_props { key: "k" value: "" }
>
{
  [first] a = Constant <value = int64[2] {-1, 1}> ()
  [""] "b, = c" = Constant <value = int64[2] {-1, 1}> ()
  ["/m/(T) <"] float, "q\"" = Split <axis = -1, s = "a> (b", f = [1.5, 2e3]> ("b, = c", a, "")
  c = my.ops.Op <k = 1, k = inf, t = float {0.5}> (x)  #: metadata_props { key: "a\n\x41" value: "é#" } metadata_props { key: "b" value: "\\" }
  d = Cast <to = 99999999999999999999> (c) e = Cast <to = 99999999999999999999> (d)
  f = Softmax (e)  # about f
    <axis = 1>
  y = Relu (f)
}
"""


@cache
def full_grammar(of_rules):
    grammar = parser._Grammar(of_rules)
    grammar.terminals = [t for t in grammar.terminals if t.name not in ("PLAIN_NODE", "SIZES")]
    return grammar


def no_weights(digest):
    raise Error("absent")


def outcome(text):
    reading = Reading.of(Document(text), no_weights, None)
    said = [(p.severity, p.message, p.span) for p in reading.diagnostics(())]
    if reading.graph is None:
        return said
    places = [
        {name: value for name, value in vars(origin).items() if name not in ("document", "groups")}
        for origin in reading.graph.layout.origins
    ]
    try:
        return said, places, wire(reading.graph)
    except Error as error:
        return said, places, str(error)


def assert_agree(texts, monkeypatch):
    quick = list(map(outcome, texts))
    monkeypatch.setattr(parser, "_grammar", full_grammar)
    monkeypatch.setattr(builder, "read_metadata", lambda note, descriptor: None)
    monkeypatch.delattr(builder.PlainNodeReader, "node")
    for text, result in zip(texts, quick, strict=True):
        assert result == outcome(text), text


def test_printed_nodes_take_the_short_cut():
    nodes = parser.parse_syntax(TEXT.replace("\n    <axis = 1>", ""))[0].graph.body.items
    assert [type(node) for node in nodes] == [PlainNodeSyntax] * 8


def test_valid_and_mutated_models(monkeypatch):
    texts = [text for text, _ in corpus()]
    texts += [mutated_text(random.Random(seed)).decode() for seed in range(150)]
    assert_agree(texts, monkeypatch)


@pytest.mark.slow
def test_slips_in_plain_nodes(monkeypatch):
    texts, generator = [TEXT, TEXT.replace("\n", "\r\n")], random.Random(0)
    for base in (TEXT, TEXT.replace("9" * 20, "1").replace("\n    <axis = 1>", "")):
        tokens = re.findall(r"\w+|\s+|.", base)
        for _ in range(400):
            changed, place = tokens[:], generator.randrange(30, len(tokens))
            typed = generator.choice(generator.choice([[""], [" "], PIECES, tokens]))
            changed[place : place + generator.choice([0, 1, 1, 2])] = [typed]
            texts.append("".join(changed))
    assert_agree(texts, monkeypatch)


def test_nodes_with_the_same_attributes_share_nothing():
    line = "Op <ints = [1, 2], value = int64[1] {7}> ()"
    first, second = textir.parse(f"g () => () {{ a = {line} b = {line} }}").nodes
    first.attrs["ints"].append(3)
    first.attrs["value"].values = first.attrs["value"].values + 1
    first.attrs["more"] = 1
    assert list(second.attrs) == ["ints", "value"]
    assert (second.attrs["ints"], second.attrs["value"].values.tolist()) == ([1, 2], [7])


def test_the_grammar_has_the_one_pattern_for_a_string():
    terminals = parser._grammar(get_args(parser.Start)).terminals
    patterns = {terminal.name: terminal.pattern for terminal in terminals}
    assert patterns["STRING"].to_regexp() == STRING
    assert STRING in patterns["ELEMENTS"].to_regexp()


@pytest.mark.parametrize("name", edge_models())
def test_a_form_recovered_after_an_edit_is_the_one_remembered_before(name, tmp_path):
    path = tmp_path / "m.onnxtxt"
    textir.save(textir.import_onnx(edge_models()[name]), path, inline=0)
    spaced = path.read_bytes().replace(b"\n  ", b"\n     ")
    path.write_bytes(spaced)
    early, late = textir.load(path), textir.load(path)
    remember_form(early)
    for weight in tmp_path.glob("weights/*"):
        weight.unlink()
    late = late.copy()
    for graph in (early, late):
        graph.nodes.append(textir.Node("Added", outputs=[textir.Variable("added")]))
    assert textir.to_text(late) == textir.to_text(early)


@pytest.mark.parametrize("word", ["f", "float", 'a "b" \\ #', "é", "", "\n"])
def test_a_function_comes_back_whether_or_not_its_head_is_plain(word):
    for field in ("name", "domain", "input", "output", "opset", "unset", "doc_string"):
        function = onnx.FunctionProto(name="F", domain="d", input=["p", "p"], output=["p"])
        function.opset_import.add(domain=word if field == "opset" else "", version=18)
        if field == "unset":
            function.opset_import[0].ClearField("domain")
        elif field in ("input", "output"):
            getattr(function, field).append(word)
        elif field != "opset":
            setattr(function, field, word)
        proto = onnx.ModelProto(ir_version=10, graph={"name": "g"}, functions=[function])
        text = textir.to_text(textir.import_onnx(proto))
        assert wire(textir.parse(text)) == proto.SerializeToString(), field
