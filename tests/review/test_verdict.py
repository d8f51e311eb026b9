"""A report opens with what changed in four classes, and places the changes by layer."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

import textir
from tests.review.bulk import blocks, listed, report
from tests.stacks import stack
from tests.support import cli, model, write

BASE = (
    '<ir_version: 10, opset_import: ["" : 18]> g (float[2] x) => (float[2] y)'
    " <float[2] w = {1, 2}, float k = {3}, float[2] t>"
    " { t = Add (x, w)  u = Mul (t, k)  y = Softmax (u) }"
)
CLASSES = ("interface", "computation", "weights", "cosmetic")


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("(float[2] x)", "(float[N] x)", "interface"),
        ("Add", "Sub", "computation"),
        ("{3}", "{4}", "computation"),
        ('"" : 18', '"" : 19', "computation"),
        ("Softmax", "Softmax <axis = 0>", "computation"),
        ("{1, 2}", "{1, 5}", "weights"),
        ("float k", "float[2] unused = {7, 8}, float k", "weights"),
        ("Softmax", "Softmax <axis = -1>", "cosmetic"),
        ("float[2] t", "float[?] t", "cosmetic"),
        ("ir_version: 10", "ir_version: 9", "cosmetic"),
        ('"" : 18', '"" : 18, "unused" : 1', "cosmetic"),
        ("u = Mul", "[named] u = Mul", "cosmetic"),
        (
            "float k = {3}, float[2] t> {",
            "float[2] t> { k = Constant <value_float = 3.0> ()",
            "cosmetic",
        ),
    ],
)
def test_each_change_has_one_class_and_fail_on_goes_by_it(before, after, changed):
    write("a.onnx", BASE), write("b.onnx", BASE.replace(before, after))
    found = json.loads(cli("diff", "a.onnx", "b.onnx", "--format", "json", status=1).out)
    assert [name for name in CLASSES if found["classes"][name]] == [changed]
    others = ",".join(name for name in CLASSES if name != changed)
    cli("diff", "a.onnx", "b.onnx", "--fail-on", others, status=0)
    lines = cli("diff", "a.onnx", "b.onnx", "--fail-on", changed, status=1).out.splitlines()
    if changed == "cosmetic":
        assert len(lines) == 2
    else:
        assert [line.partition(":")[0] for line in lines[:4]] == list(CLASSES)
        assert ["unchanged" not in line for line in lines[:3]] == [
            c == changed for c in CLASSES[:3]
        ]


def test_a_default_counts_as_the_opset_that_leaves_it_out_has_it():
    old = model(BASE.replace(": 18", ": 11"))
    new = model(BASE.replace("Softmax", "Softmax <axis = -1>"))
    assert "~ y: Softmax axis: (none) → -1" in listed(report(old, new))


def test_the_class_outputs_runs_the_models():
    write("a.onnx", BASE)
    write("same.onnx", BASE.replace("Add (x, w)", "Sum (w, x)"))
    write("other.onnx", BASE.replace("Add", "Sub"))
    write("random.onnx", BASE.replace("Softmax", "RandomNormalLike"))
    for name, status in (("a", 0), ("same", 0), ("other", 1), ("random", 1)):
        shown = cli(
            "diff", "a.onnx", f"{name}.onnx", "--fail-on", "interface, outputs", status=status
        )
        assert shown.out.startswith("run: ")
    assert (
        "'output' is not one of"
        in cli("diff", "a.onnx", "a.onnx", "--fail-on", "output", status=2).err
    )


def test_weights_that_cannot_be_read_are_not_called_unchanged():
    cli(
        "apply",
        write("a.onnxtxt", BASE),
        "-c",
        "weight big --zeros float[64,64]; save a.onnx --external-data",
    )
    cli("apply", "a.onnx", "-c", "rename t s; save b.onnx")
    cli("diff", "a.onnx", "b.onnx", "--fail-on", "weights", status=0)
    for path in Path().glob("*.data"):
        path.unlink()
    assert "1 not read" in cli("diff", "a.onnx", "b.onnx", "--fail-on", "weights", status=1).out


@pytest.mark.parametrize(("exporter", "source"), [("legacy", ""), ("dynamo", " (net.py:11)")])
def test_alike_layers_take_one_line_and_the_text_is_layered(exporter, source):
    lines = report(stack(exporter, 6), stack(exporter, 6, "Tanh"), layered=True)
    assert lines[1] == "computation: 6 changes in blocks.0-5"
    assert listed(lines) == [f"~ blocks.0-5: Relu → Tanh{source}"]
    assert [line for line in lines if line.startswith(("-  ", "+  ", "  #"))] == [
        "  # Block · blocks.0-5",
        "-   relu = Relu (up)",
        "+   relu = Tanh (up)",
    ]


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_a_layer_that_came_or_went(exporter):
    six, seven = stack(exporter, 6), stack(exporter, 7)
    assert re.match(
        r"\+ blocks\.6: \w+ of 5 nodes, like blocks\.0-5", listed(report(six, seven))[0]
    )
    assert re.match(r"- blocks\.6: \w+ of 5 nodes", listed(report(seven, six))[0])
    [node for node in seven.nodes if node.op == "Relu"][-1].op = "Tanh"
    first = listed(report(six, seven))[0]
    assert first.startswith("+ blocks.6: ")
    assert "Tanh" in first
    assert "like" not in first


@pytest.mark.parametrize("form", ["flat", "if", "loop"])
@pytest.mark.parametrize(
    ("before", "after", "line"),
    [
        (6, 7, "+ blocks.6: layer of 5 nodes, like blocks.0-5"),
        (7, 6, "- blocks.6: layer of 5 nodes, like blocks.0-5"),
        (6, 8, "+ blocks.6-7: layers of 10 nodes, like blocks.0-5"),
    ],
)
def test_whole_layers_read_alike_in_both_branches_and_in_a_loop(form, before, after, line):
    old, new = (stack("legacy", count, form=form) for count in (before, after))
    assert listed(report(old, new))[0] == line


def test_wider_layers():
    new = stack("dynamo", 6)
    for weight in new.initializers:
        if weight.shape:
            weight.values = weight.values.repeat(2, axis=list(weight.shape).index(32))
    lines = report(stack("dynamo", 6), new)
    assert listed(lines) == ["~ blocks.0-5.up: 32 → 64", "~ blocks.0-5.down: 32 → 64"]
    assert "unchanged" not in lines[1]


def test_moved_source_lines_and_another_exporter_are_cosmetic():
    for new in (stack("dynamo", line=12), stack("legacy"), stack("bare")):
        assert report(stack("dynamo"), new)[0].startswith("no changes")


def test_a_change_is_placed_by_whichever_model_has_layers():
    for old, new in (("bare", "dynamo"), ("dynamo", "bare"), ("legacy", "dynamo")):
        (line,) = listed(report(stack(old, 4), stack(new, 4, "Tanh")))
        assert line.startswith("~ blocks.0-3: Relu → Tanh")


class Page(HTMLParser):
    def __init__(self, lines):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed("\n".join(lines))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def having(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def test_the_page_has_a_verdict_a_tree_and_links_that_lead_somewhere():
    old = blocks()
    new = textir.fuse(old.copy())
    [node for node in new.nodes if node.op == "Gemm"][4].attrs["alpha"] = -1.0
    page = Page(report(old, new, format="html"))
    verdict, _, rest = page.text.partition("Layers")
    assert re.search(r"(?s)interface.*proved equivalent but for 1 place: \S+ in blocks\.2", verdict)
    order = ("blocks.2", "Changes", "alpha = -1.0", "Text")
    assert [rest.index(word) for word in order] == sorted(map(rest.index, order))
    targets = {link[1:] for link in page.having("href")}
    assert len(targets) > 4
    assert targets <= set(page.having("id"))
    assert "name changed" in page.having("class")
    assert any(tag == "details" and a.get("class") == "entry" for tag, a in page.tags)


def test_the_page_of_a_fine_tune_has_a_chart():
    page = Page(report(blocks(), blocks(seed=1), format="html"))
    assert len(page.having("style")) == 5
    assert "name weights" in page.having("class")


TABLES = "float[2] a = {1,2}, float[2] b = {3,4}, float[2,1] c = {5,6}, float spare = {3}"
STORING = (
    f"g (float[2] x) => (float[2] y) <{TABLES}> {{ k = Constant <value_float = 2.0> ()"
    " v = Constant <value_floats = [7.0, 8.0]> () t = Sum (x, k, v, a, b, c) y = Mul (t, a) }"
)


@pytest.mark.parametrize(
    ("before", "after", "classes"),
    [
        ("value_float = 2.0", "value = float {2}", {"cosmetic"}),
        ("value_float = 2.0", "value = float {3}", {"computation", "cosmetic"}),
        ("8.0", "9.0", {"weights"}),
        (", float spare = {3}", "", {"cosmetic"}),
        ("float[2] b", "float[1,2] b", {"computation"}),
        ("(t, a)", "(t, b)", {"weights"}),
        ("(t, a)", "(t, c)", {"computation"}),
    ],
)
def test_the_class_of_a_change_to_what_is_stored(before, after, classes):
    lines = report(model(STORING), model(STORING.replace(before, after)), format="json")
    assert {name for name, has in json.loads(lines[0])["classes"].items() if has} == classes
