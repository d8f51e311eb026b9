"""The layered text within an If, a Loop and a model's own functions."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.analysis.test_layer_tree import called_twice
from tests.layered.test_round_trip import assert_round_trip
from tests.repl.test_layered_editing import editor  # noqa: F401
from tests.stacks import FORMS, STYLES, Normed, Stack
from tests.support import assert_same_bits, assert_valid, cli, model, run, wire
from textir.ir.walk import all_nodes

NESTED = FORMS[1:]
TEXT = Path("m.onnxtxt")


def layered(proto, **options):
    return textir.to_text(textir.import_onnx(proto), layered=True, **options)


def assert_computes_as(got, expected, form):
    for branch in (True, False)[: 1 + (form == "if")]:
        assert_same_bits(*(run(each, Normed.feed(form, branch)) for each in (got, expected)))


def with_tanh(proto):
    graph = textir.import_onnx(proto)
    for node in all_nodes(graph):
        node.op = node.op.replace("Relu", "Tanh")
    return graph


def store(proto):
    onnx.save(proto, "m.onnx")
    cli("convert", "--layered", "m.onnx", TEXT)
    return TEXT.read_text("utf-8")


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("form", NESTED)
def test_each_layer_is_written_once_and_comes_back(style, form):
    proto = Normed(style, form=form).proto()
    assert assert_round_trip(proto)
    text = layered(proto, inline="all")
    assert text.count("= Relu") == text.count("= Pow") == 1
    standard = onnx.parser.parse_model(text)
    onnx.checker.check_model(standard, full_check=True)
    assert_computes_as(standard, proto, form)
    assert_computes_as(textir.parse(text), proto, form)
    assert layered(Normed(style, form=form, counter=700).proto(), inline="all") == text


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
@pytest.mark.parametrize("form", NESTED)
def test_weights_and_functions_are_those_of_the_flat_graph(style, form):
    flat, nested = (
        onnx.parser.parse_model(layered(Normed(style, form=each).proto(), inline="all"))
        for each in ("flat", form)
    )
    weights = [{w.name: w.float_data for w in each.graph.initializer} for each in (flat, nested)]
    assert weights[0] == weights[1]
    assert [f.name for f in nested.functions if f.name != "Block"] == [
        f.name for f in flat.functions if f.name != "Block"
    ]
    assert [f for f in nested.functions if f.name.upper() == "MLP"] == flat.functions[2:]
    if form != "calls":
        assert nested.functions == flat.functions


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
@pytest.mark.parametrize("form", NESTED)
def test_an_edit_of_a_function_lands_in_every_call_and_nowhere_else(style, form):
    proto = Normed(style, form=form).proto()
    TEXT.write_text(store(proto).replace("= Relu", "= Tanh"), "utf-8")
    assert cli("check", TEXT).out == ""
    assert wire(textir.load(TEXT)) == wire(with_tanh(proto))


@pytest.mark.parametrize("form", NESTED)
def test_a_changed_literal_goes_back_to_the_graph_that_held_it(form):
    style = "legacy" if form == "calls" else "dynamo"
    text = store(Normed(style, form=form).proto())
    TEXT.write_text(text.replace("float {0.5}", "float {0.25}"), "utf-8")
    assert wire(textir.load(TEXT)) == wire(Normed(style, form=form, gains=[0.25] * 4).graph())


@pytest.mark.parametrize("form", NESTED)
def test_a_stored_text_keeps_its_lines_through_a_command(form):
    text = store(Normed("legacy", form=form).proto()).replace("= Relu (up)", "= Relu(up)  # kept")
    TEXT.write_text(text, "utf-8")
    cli("apply", TEXT, "-c", "set model producer_name=me", "-o", TEXT)
    assert TEXT.read_text("utf-8").replace(', producer_name: "me"', "") == text


@pytest.mark.parametrize("form", NESTED)
def test_a_report_shows_the_function_once(form):
    proto = Normed("legacy", form=form).proto()
    onnx.save(proto, "a.onnx")
    textir.save(with_tanh(proto), "b.onnx")
    shown = cli("diff", "--layered", "a.onnx", "b.onnx", status=1).out
    assert re.findall(r"^([-+]) +relu = (\w+) \(up\)", shown, re.M) == [
        ("-", "Relu"),
        ("+", "Tanh"),
    ]
    assert "# Mlp · " in shown


def test_a_report_tells_the_branches_apart():
    graph = Normed("legacy", form="if").graph()
    textir.save(graph, "a.onnx")
    branch = graph.nodes[0].attrs["else_branch"]
    next(node for node in branch.nodes if node.name == "/blocks.2/mlp/Relu").op = "Tanh"
    branch.nodes[-1].op = "LogSoftmax"
    textir.save(graph, "b.onnx")
    shown = cli("diff", "a.onnx", "b.onnx", status=1).out
    assert "· no_past.blocks.2.mlp" in shown
    assert re.findall(r"^([-+]) +\w+ = (\w+)", shown, re.M) == [
        *[("-", "Relu"), ("+", "Tanh")],
        *[("-", "Softmax"), ("+", "LogSoftmax")],
    ]


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(("name", "count"), [("blocks.2", 2), ("no_past.blocks.2", 1)])
def test_a_layer_is_edited_alone_in_the_branches_that_its_name_means(
    editor,  # noqa: F811
    is_stored,
    name,
    count,
):
    store(Normed("legacy", form="if").proto())
    source = TEXT if is_stored else "m.onnx"
    editor.will((r"(\nMlp_\w+ \(.*?)= Relu", r"\1= Tanh"))
    cli(source, stdin=f"edit --layered {name}\nhistory s.textir\nsave a.onnx")
    changed = [node for node in all_nodes(textir.load("a.onnx")) if node.op == "Tanh"]
    assert [node.name for node in changed] == ["/blocks.2/mlp/Relu"] * count
    assert "no_past" in [node.graph.name for node in changed]
    cli("apply", source, "-f", "s.textir", "-o", "b.onnx")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


def change_at_cursor(session, path, line):
    lines = path.read_text().splitlines(keepends=True)
    rest = "".join(lines[line - 1 :]).replace("= Sin", "= Cos", 1)
    path.write_text("".join(lines[: line - 1]) + rest)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("labels", "name", "changed"),
    [
        (("enc", "dec"), "enc.a.m", 0),
        (("enc", "dec"), "dec.then_branch.m", 1),
        (("", ""), "Stack.1.a.m", 1),
    ],
)
def test_a_layer_of_one_call_is_edited_alone(monkeypatch, is_stored, labels, name, changed):
    store(textir.export_onnx(model(called_twice(*labels))))
    source = TEXT if is_stored else "m.onnx"
    monkeypatch.setattr("textir.repl.editor._run_editor", change_at_cursor)
    said = cli(source, stdin=f"edit --layered {name}\nhistory s.textir\nsave a.onnx").out
    assert "copied 'Stack' to 'Stack_1'" in said
    x = np.float32([0.5, 2])
    for taken in (0, 1):
        expected = x
        for call in (0, 1):
            wave = np.cos if call == taken == changed else np.sin
            expected = np.sqrt(np.exp(-wave(np.tanh(expected))))
        feed = {"x": x, "c": np.array(taken == 0), "d": np.array(taken == 1)}
        np.testing.assert_allclose(run(onnx.load("a.onnx"), feed)[0], expected, 1e-5)
    assert cli("layers", "a.onnx", name).out  # as before, though its function has another name
    assert re.search(r"^\+.*Cos \(", said, re.MULTILINE)
    assert "Cos (" in cli("apply", "a.onnx", "-c", f"show {name}").out
    cli("apply", source, "-f", "s.textir", "-o", "b.onnx")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("form", NESTED)
def test_outline_follows_suit(style, form):
    graph, proto = Normed(style, form=form).graph(), Normed(style, form=form).proto()
    textir.outline(graph)
    assert [node.op for node in all_nodes(graph)].count("Relu") == 1
    assert ("layers" in [f.domain for f in graph.functions]) == ((form, style) != ("calls", "bare"))
    for edit in (lambda same: same, textir.inline):
        assert_valid(edit(graph))
        assert_computes_as(graph, proto, form)
    if form != "calls" and style != "bare":
        assert layered(textir.export_onnx(graph)).count("blocks.3") == layered(proto).count(
            "blocks.3"
        )


def own_function(opset=18, declared=""):
    """`Net` has three layers, each with a weight, a factor of its own and the call's attribute."""
    nodes = " ".join(
        f'["/part.{i}/w"] w{i} = Constant <value = float[40] {{{", ".join([f"{i}.5"] * 40)}}}> ()'
        f' ["/part.{i}/c"] c{i} = Constant <value_float = {i}.25> ()'
        f' ["/part.{i}/a"] a{i} = Add (v{i}, w{i}) ["/part.{i}/m"] m{i} = Mul (a{i}, c{i})'
        f' ["/part.{i}/l"] l{i} = LeakyRelu <alpha: float = @slope> (m{i})'
        f' ["/part.{i}/n"] v{i + 1} = Neg (l{i})'
        for i in range(3)
    )
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18, "own" : 1]> g (float[40] x) => (float[40] y)'
        " { t = own.Net <slope = 0.5> (x)  y = own.Net (t) }"
        f' <domain: "own", opset_import: ["" : {opset}], doc_string: "three parts">'
        f" Net <slope: float = 0.125> (v0) => (v3) {declared} {{ {nodes} }}"
    )


X = {"x": np.linspace(-9, 9, 40, dtype=np.float32)}


@pytest.mark.parametrize("declared", ["", "<float[40] a1, float[40] v0, float[40] v2>"])
@pytest.mark.parametrize("opset", [18, 17])
def test_a_functions_attributes_weights_types_and_opset_reach_its_layers(opset, declared):
    proto = own_function(opset, declared)
    assert assert_round_trip(proto)
    text = layered(proto, inline="all")
    assert text.count("= LeakyRelu") == 1
    assert f'<domain: "layers", opset_import: ["" : {opset}]>' in text
    for same in (onnx.parser.parse_model(text), textir.outline(textir.import_onnx(proto))):
        assert_valid(same if isinstance(same, textir.Graph) else textir.import_onnx(same))
        assert_same_bits(run(same, X), run(proto, X))
    text = store(proto)
    cli("apply", TEXT, "-c", "set model producer_name=me", "-o", TEXT)
    assert TEXT.read_text("utf-8").replace(', producer_name: "me"', "") == text
    cli("apply", TEXT, "-c", "inline", "-o", TEXT)
    assert_same_bits(run(textir.load(TEXT), X), run(proto, X))


def test_a_type_declared_in_a_function_follows_an_edit():
    text = store(own_function(declared="<float[40] v0, float[40] l0>"))
    TEXT.write_text(re.sub(r"= LeakyRelu <.*?>", "= ReduceSum", text), "utf-8")
    _, declared = textir.export_onnx(textir.load(TEXT)).functions[0].value_info
    assert [dim.dim_value for dim in declared.type.tensor_type.shape.dim] == [1]


def test_a_map_cannot_rename_a_function_of_the_models_own():
    store(own_function())
    path = Path(f"{TEXT}.map")
    frame = '"at":["","own","Net",""]'
    assert frame in path.read_text("utf-8")
    # In a graph these bytes are a doc string, but in a function they are the domain.
    path.write_text(path.read_text("utf-8").replace(frame, frame + ',"note":"R\\u0001z"'), "utf-8")
    assert wire(textir.load(TEXT)) == own_function().SerializeToString()


def test_a_function_without_layers_stays_as_it_is():
    graph = model(
        '<ir_version: 10, opset_import: ["" : 18, "own" : 1]> g (float x) => (float y) { y = own.F (x) }'
        ' <domain: "own", opset_import: ["" : 18]> F (a) => (b) { [first] t_7 = Neg (a)  b = Abs (t_7) }'
    )
    assert "[first] t_7 = Neg (a)" in textir.to_text(graph, layered=True)


def test_calls_of_one_label_in_a_branch_and_around_it_get_names_of_their_own():
    graph = textir.parse(
        '#: textir 2 layered\n<ir_version: 10, opset_import: ["" : 18, "layers" : 1]>'
        " g (float[40] x, bool c) => (float[40] y) {"
        " t = If (c) <then_branch = a () => (float[40] p) { [half] p = layers.Half (x) },"
        " else_branch = b () => (float[40] q) { q = Neg (x) }>  [half] y = layers.Half (t) }"
        ' <domain: "layers", opset_import: ["" : 18]>'
        " Half (x) => (y) { k = Constant <value = float {0.5}> ()  y = Mul (x, k) }"
    )
    assert_same_bits(run(graph, **X, c=np.array(True)), [X["x"] / 4])


def test_a_weight_of_a_function_is_not_taken_for_a_literal_that_equals_it():
    proto = own_function()
    nodes = proto.functions[0].node
    nodes[-1].output[0] = "last"
    nodes.append(onnx.parser.parse_node("k = Constant <value_float = 0.25> ()"))
    nodes.append(onnx.parser.parse_node("v3 = Mul (last, k)"))
    text = store(proto)
    cli("apply", TEXT, "-c", "set model producer_name=me", "-o", TEXT)
    assert TEXT.read_text("utf-8").replace(', producer_name: "me"', "") == text


def test_the_limit_on_nodes_counts_the_models_own_functions_together():
    header = '<domain: "{}", opset_import: ["" : 18, "layers" : 1]>'.format
    doubling = (
        f"{header('layers')} F{i} (a) => (c) {{ b = layers.F{i + 1} (a) c = layers.F{i + 1} (b) }}"
        for i in range(20)
    )
    own = (f"{header('own')} G{i} (a) => (b) {{ b = layers.F0 (a) }}" for i in range(2))
    with pytest.raises(textir.Error, match="pass the limits"):
        textir.parse(
            '#: textir 2 layered\n<ir_version: 10, opset_import: ["" : 18, "layers" : 1]>'
            f" g (float x) => (float y) {{ y = Neg (x) }} {' '.join([*doubling, *own])}"
            f" {header('layers')} F20 (a) => (b) {{ b = Neg (a) }}"
        )


class Fused(Stack):
    """As a runtime's optimiser leaves a decoder: few nodes, with many weights and a cache each."""

    name, inputs = "g", (("x", 8), *((f"past.{i}.key", 8) for i in range(4)))
    outputs = (("y", 8), *((f"present.{i}.key", 8) for i in range(4)))

    def step(self, name, *operands, output=None):
        with self.within(name, "Step"):
            weights = [self.parameter(role, 8) for role in ("weight", "scale", "bias")]
            return self.node("Sum", *operands, *weights, output=output)

    def block(self, x, index):
        normed = self.step("norm", x)
        key = self.step("attn", normed, f"past.{index}.key", output=f"present.{index}.key")
        return self.step("down", self.step("up", key), normed)

    def forward(self):
        self.node("Softmax", self.repeat("layers", "x"), output="y")


def test_a_layer_of_few_nodes_and_many_weights_is_written_once():
    proto = Fused().proto()
    assert assert_round_trip(proto)
    text = layered(proto)
    assert text.count("= Sum") == 4
    assert "Layer (x, past_key, norm_weight," in text


def test_a_layer_returns_only_what_is_read_outside_it():
    class Shared(Normed):
        def block(self, x, index):
            with self.within("norm", "Norm"):
                wide = self.node("Cast", x, to=1)
                y = self.node("Mul", wide, self.node("Sqrt", self.node("Abs", wide)))
            return self.node("Add", wide, y)

    signatures = re.findall(r"^(\w+) \(x\) => \((.*?)\)", layered(Shared().proto()), re.M)
    assert signatures == [("Block", "y"), ("Norm", "y, cast")]
