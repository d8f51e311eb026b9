"""The source text in a report."""

import json
import re
from pathlib import Path

import pytest

import textir
from tests.git.test_source import CHAIN, LONGER, TEXT, edited, weighted
from tests.source.support import transformer
from tests.support import cli, model


def shown(old, new, *options):
    """Return the lines of the report's text."""
    for name, graph in (("old.onnx", old), ("new.onnx", new)):
        textir.save(graph, name)
    said = cli("diff", "old.onnx", "new.onnx", *options, status=1).out
    return said.partition("\n\n")[2].splitlines()


def changed(lines):
    return [" ".join(line.split()) for line in lines if line.startswith(("+", "-", "  #"))]


def read(text):
    Path("m.onnxsrc").write_text(text)
    return textir.load("m.onnxsrc")


def test_one_layer_of_a_stack_is_one_statement_under_its_name():
    new = read(TEXT)
    [node for node in new.nodes if node.op == "Abs"][1].op = "Neg"
    heading, before, after = changed(shown(read(TEXT), new, "--full"))
    assert heading.endswith(" · blocks.1")
    assert before[1:].replace("Abs (x)", "-x") == after[1:]


def test_a_stored_text_is_shown_in_its_own_words():
    Path("a.onnxsrc").write_text(TEXT)
    Path("b.onnxsrc").write_text(edited(TEXT, ("1.5", "2.5")))
    assert changed(cli("diff", "a.onnxsrc", "b.onnxsrc", status=1).out.splitlines()) == [
        "# Block · blocks.0-2",
        "- gate = Elu <alpha = 1.5> (x) * self.gain",
        "+ gate = Elu <alpha = 2.5> (x) * self.gain",
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_another_layer_changes_the_loop_and_the_table(order):
    lines = changed(shown(*[read(TEXT), read(edited(TEXT, *LONGER))][::order], "--full"))
    assert [line[2:] for line in lines[1:3]] == ["for i in 0..2 {", "for i in 0..3 {"][::order]
    assert (lines[0], lines[3], len(lines)) == ("# the graph", "# the weights", 5)


def test_a_change_of_size_nodes_alone_is_shown_in_the_flat_text():
    new = model(CHAIN.replace("Shape (four)", "Shape (x)"))
    heading, before, after = changed(shown(model(CHAIN), new))
    assert "leaves out" in heading
    assert (before[-12:], after[-9:]) == ("Shape (four)", "Shape (x)")


def test_a_size_that_changed_is_shown_where_it_is_read():
    heading, before, after = changed(shown(model(CHAIN), model(CHAIN.replace("{4}", "{2}"))))
    assert heading == "# the graph"
    assert before[1:].replace("4", "2") == after[1:]


def test_a_long_attribute_is_shown_in_the_table():
    text = "g (float[1,400] x) => (float[1,400] y) { y = own.Scale <scale = [%s]> (x) }"
    text = '<ir_version: 10, opset_import: ["" : 18, "own" : 1]>' + text
    old, new = (textir.parse(text % ", ".join([last] + ["1.0"] * 399)) for last in ("2.0", "3.0"))
    heading, _, after = changed(shown(old, new))
    assert heading == "# the weights"
    assert "{3.0, 1.0" in after
    assert len(after) < 160


def test_a_branchs_result_keeps_the_name_of_the_output():
    text = """g (bool c, float[2] x) => (float[2] y) { y = If (c) <
      then_branch = a () => (float[2] y) { y = Relu (x) },
      else_branch = b () => (float[2] y) { y = Abs (x) }> }"""
    for option in ([], ["--flat"]):
        lines = changed(shown(model(text), model(text.replace("Abs", "Exp")), "--full", *option))
        assert [line for line in lines if line[0] != "#"] == ["- y = Abs (x)", "+ y = Exp (x)"]


def test_names_and_notes_are_still_reported():
    new = model(CHAIN.replace("[second]", "[other]").replace("Relu (x)", "Tanh (x)"))
    new.doc_string = "a note of mine"
    shown(model(CHAIN), new)
    said = cli("diff", "old.onnx", "new.onnx", "--full", "--names", status=1).out
    assert "renamed second → other" in said
    assert "a note of mine" in said


@pytest.mark.parametrize(("option", "call"), [("--layered", True), ("--flat", False)])
def test_the_other_texts(option, call):
    old, new = transformer(), transformer()
    next(node for node in new.nodes if node.op == "Softmax").op = "Hardmax"
    lines = changed(shown(old, new, option))
    assert re.search(r"= Hardmax (<.*> )?\(\S+\)", lines[-1])
    assert lines[0].startswith("#") == call
    reports = [
        cli("diff", "old.onnx", "new.onnx", "--format", "json", *options, status=1).out
        for options in ([], [option])
    ]
    assert json.loads(reports[0]) == json.loads(reports[1])


def test_without_its_data_files_only_the_new_weight_has_changed():
    for name, weights in (("a.onnx", "ab"), ("b.onnx", "abc")):
        textir.save(weighted(*weights), name, external_data=True)
        Path(f"{name}.data").unlink()
    said = cli("diff", "a.onnx", "b.onnx", "--full", status=1).out
    table = said.partition("# the weights")[2].partition("# what")[0]
    assert changed(table.splitlines()) == ['+ float[400] c.weight = "in a data file"']


def test_each_link_of_the_page_leads_to_a_changed_statement():
    page = textir.diff(read(TEXT), read(edited(TEXT, ("Abs", "Tanh"))))._repr_html_()
    targets = set(re.findall(r'href="#(\w+r\d+)"', page))
    assert targets
    for target in targets:
        assert "Tanh" in page.partition(f'id="{target}"')[2].partition("<a")[0]


def test_a_calls_result_has_the_name_that_the_changed_layer_gives_it():
    text = edited(TEXT, ("  h = Leaky", "  [inner] g = Inner (gate)\n  h = g / Leaky"))
    text = edited(text, ("weights {", "Inner (x) => (z) { z = Exp (Sin (x)) }\nweights {"))
    Path("a.onnxsrc").write_text(text)
    Path("b.onnxsrc").write_text(edited(text, ("Abs (x)", "Abs (g)")))
    assert "→ g" in cli("diff", "a.onnxsrc", "b.onnxsrc", status=1).out
