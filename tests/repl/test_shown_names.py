"""A name that textir shows is a name that it takes."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.repl import shown
from tests.source.support import TRANSFORMER, source, transformer, transformer_feed
from tests.stacks import FORMS, Masked, Normed
from tests.support import assert_valid, cli, floats, model, names, run, wire, write
from textir import analysis
from textir.analysis.selection import Index
from textir.grammar.display.terminal import Screen
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session

MODELS = {
    **{form: lambda form=form: Masked("legacy", form=form).proto() for form in FORMS},
    "dynamo": lambda: Normed("dynamo").proto(),
    "bare": lambda: Masked("bare").proto(),
    "cached": lambda: textir.export_onnx(transformer()),
}


def assert_taken(index, name):
    """If it is ambiguous, each of the choices that the error lists is taken."""
    try:
        assert index.functions(name) or index.layers_named(name) or index.all(name)
    except textir.Error as error:
        assert "could mean any of these" in str(error), error
        layers = str(error).partition("layers: ")[2]
        for choice in layers.split(", ") if layers else ():
            assert index.layers_named(choice), choice
        others = re.findall(r"(?m)^  (\S+)  \(", str(error))
        assert layers or len({index.one(choice).item for choice in others}) == len(others) > 1


def harvest(path):
    graph = textir.load(path)
    cli("draw", path, "-o", "m.dot")
    return {
        "source": shown.in_text(textir.to_text(graph, source=True)),
        "layered": shown.in_text(textir.to_text(graph, layered=True)),
        "layers": shown.in_table(cli("layers", path).out),
        "profile": shown.in_table(cli("profile", path).out),
        "picture": shown.in_picture(Path("m.dot").read_text("utf-8")),
        "find": shown.in_found(cli("apply", path, "-c", "find").out),
    }


@pytest.mark.parametrize("kind", [*MODELS, "stored"])
def test_every_name_that_is_shown_is_taken(kind):
    path = str(TRANSFORMER) if kind == "stored" else "m.onnx"
    if kind != "stored":
        onnx.save(MODELS[kind](), path)
    index = Index(textir.load(path))
    for output, harvested in harvest(path).items():
        assert harvested, output
        for name in harvested:
            assert_taken(index, name)


@pytest.mark.parametrize("form", ["source", "layered"])
def test_a_name_means_the_value_that_the_text_gives_it(form):
    """The table and the declarations tell each weight's type."""
    graph = textir.import_onnx(Masked("dynamo").proto())
    rows = re.findall(r'float\[([\d,]+)\] "?([\w.]+)"? =', textir.to_text(graph, **{form: True}))
    index = Index(graph)
    weights = [index.one(name).item for _, name in rows]
    assert len(set(weights)) == len(rows) > 8
    assert [",".join(map(str, weight.shape)) for weight in weights] == [dims for dims, _ in rows]


STACK = """g (float[2] x, float[2] attention_mask) => (float[2] y) {
  mask = attention_mask * 2
  scale = x + mask
  for i in 0..1 { [layers.{i}] x = Layer (x, mask, scale) }
  y = Neg (x)
}
Layer (x, bias, scale) => (y) {
  [mlp] h = Mlp (x + bias)
  h = h * scale
  y = h + h * bias
}
Mlp (x) => (y) {
  gate = x * self.gain
  y = gate * Relu (gate)
}
weights {
  float[2] layers.0.mlp.gain = {1, 2}
  float[2] layers.1.mlp.gain = {3, 4}
}"""
FEED = {"x": floats(1, 2), "attention_mask": floats(1, 0)}


def renamed():
    """Return the stored text's model, in which no value has the text's name."""
    return textir.rename(source(STACK), short=True)


@pytest.mark.parametrize(
    ("statement", "old", "new"),
    [
        ("mask = mask + 1", "attention_mask * 2", "attention_mask * 2 + 1"),
        ("mask = attention_mask", "attention_mask * 2", "attention_mask"),
        ("scale = x", "x + mask", "x"),
        ("g.mask = -attention_mask", "attention_mask * 2", "-attention_mask"),
        ("layers.1.mlp.gain = layers.0.mlp.gain * 2", "{3, 4}", "{2, 4}"),
        ("layers.1.mlp.gate = layers.1.mlp.gate / 2", "{3, 4}", "{1.5, 2}"),
        ("for i in 0..1 { layers.{i}.mlp.gate = -layers.{i}.mlp.gate }", "x * self", "-x * self"),
        ("y = layers.0", "0..1", "0..0"),
    ],
)
def test_a_statement_does_what_the_same_edit_of_the_text_does(statement, old, new):
    graph = textir.put(renamed(), statement)
    assert_valid(graph)
    text = STACK.replace(old, new).replace("Neg (x)", "x" if "y =" in statement else "Neg (x)")
    np.testing.assert_allclose(run(graph, FEED)[0], run(source(text), FEED)[0])


def test_several_meanings_are_listed_or_all_taken():
    index = Index(graph := renamed())
    assert len(index.all("gate")) == len(index.all("Mlp.gate")) == 2
    assert [layer.path for layer in index.layers_named("Mlp")] == ["layers.0.mlp", "layers.1.mlp"]
    with pytest.raises(textir.Error, match=r"'layers\.1\.h' could mean") as raised:
        textir.put(graph, "z = layers.1.h * 2")
    choices = re.findall(r"(?m)^  (\w+)  \(", str(raised.value))
    assert len({index.one(choice).item for choice in choices}) == 2
    with pytest.raises(textir.Error, match="could mean"):
        textir.rename(graph, "gate", "both")


def test_own_names_win_and_need_no_text(monkeypatch):
    graph = textir.rename(renamed(), "attention_mask", "in/flags")
    graph.stored_as = None
    monkeypatch.setattr(analysis, "text_names", None)
    index = Index(graph)
    assert names(found.item for found in map(index.one, ["x", "flags"])) == ["x", "in/flags"]
    assert index.one("layers.0.mlp").node.op == "Mul"
    assert not index.layers_named("flags")
    textir.put(graph, "gate = x * flags  scale = Relu (gate)")


def test_an_ending_within_a_word_yields_only_to_a_shown_name():
    index = Index(renamed())
    assert index.one("mask").node.op == "Mul"
    assert index.one("n_mask").item.name == "attention_mask"


def test_a_word_that_is_shown_and_ends_another_name_is_refused_for_a_change():
    graph = textir.import_onnx(textir.export_onnx(textir.rename(source(STACK), "mask", "val_1")))
    graph.nodes[0].name = ""
    assert Index(graph).all("mask", only_looks=True)[0].node.op == "Mul"
    with pytest.raises(textir.Error, match=r"could mean 'attention_mask'.* as in g\.mask"):
        textir.rename(graph, "mask", "other")
    assert Index(graph).one("g.mask").node.op == "Mul"


def test_a_new_name_never_replaces_a_shown_one():
    graph = textir.import_onnx(Masked("legacy").proto())
    taken = shown.in_text(textir.to_text(graph, source=True)) - {*graph.tensors()}
    before = run(graph, Masked.feed())[0]
    for name in filter(str.isidentifier, taken):
        textir.put(graph, f"{name} = Neg (x)")
    np.testing.assert_array_equal(run(graph, Masked.feed())[0], before)


def test_commands_take_them():
    onnx.save(Masked("dynamo").proto(), "m.onnx")
    script = (
        "weight layers.1.mlp.up.weight --zeros float[8,12]; why layers.1.mlp.up;"
        "rename layers.2.mlp.act relu; find layers.3.mlp.up.weight"
    )
    assert "\n1 found" in cli("apply", "m.onnx", "-c", script, "-o", "out.onnx").out
    old, new = textir.load("m.onnx"), textir.load("out.onnx")
    assert names(new.initializers) == names(old.initializers)
    assert [not c.values.any() for c in new.initializers if c.shape == (8, 12)] == [0, 1, 0, 0]
    assert Index(new).one("relu").node is Index(new).one("layers.2.mlp.act").node


def test_a_shown_value_can_be_excluded():
    text = "g (float x) => (float y) { k = Neg (2.0)  y = x * k }"
    graph = textir.rename(source(text), short=True)
    assert [node.op for node in textir.fold(graph.copy()).nodes] == ["Mul"]
    assert [node.op for node in textir.fold(graph, exclude=["k"]).nodes] == ["Neg", "Mul"]


def test_a_long_attribute_stands_for_its_node():
    listed = ", ".join(f"{number}.5" for number in range(200))
    node = f"y = ai.onnx.ml.Scaler <offset = [{listed}], scale = [1.0]> (x)"
    header = '<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 1]>'
    graph = textir.parse(f"{header} g (float[200] x) => (float[200] y) {{ {node} }}")
    (name,) = shown.in_text(textir.to_text(graph, source=True)) - {"x", "y"}
    assert Index(graph).one(name).item is graph.nodes[0]
    with pytest.raises(textir.Error, match="is an attribute"):
        textir.put(graph, f"z = {name} * 2")


def test_a_layer_within_a_function_is_no_value():
    graph = textir.import_onnx(Masked("legacy", form="calls").proto())
    with pytest.raises(textir.Error, match="means a layer"):
        textir.put(graph, "layers.1.mlp.act = -layers.1.mlp.act")


def test_cut_names_and_families():
    index = Index(textir.load(TRANSFORMER))
    for name in ("cache.{0..1}.key", "cache.{i}.key", "cache.0-1.key", "cache.0,1.key"):
        assert names(found.item for found in index.all(name)) == ["cache.0.key", "cache.1.key"]
    assert index.one("…che.1.key").item.name == "cache.1.key"
    with pytest.raises(textir.Error, match="could mean"):
        index.all("…che.…key")
    assert [x.path for x in index.layers_named("…yers.1.attn")] == ["layers.1.attn"]
    assert len(index.layers_named("layers.{i}")) == 2


def test_looking_a_name_up_changes_nothing():
    graph = transformer()
    before, feed = wire(graph), transformer_feed()
    with pytest.raises(textir.Error, match="nothing is named"):
        textir.put(graph, "logits = logits * nowhere")
    assert wire(graph) == before
    assert run(graph, feed)[0].shape == (2, 3, 6)


@pytest.mark.parametrize("columns", [50, 80, 120, None])
def test_find_lists_distinct_names_without_defaults(columns, monkeypatch, capsys):
    paths = [f"/model.{n // 4}/cv{n % 2}/m.{n % 4 // 2}/conv/Conv" for n in range(8)]
    values = ["x", *(f'"{path}_output_0"' for path in paths)]
    attributes = "dilations = [1, 1], group = 1, kernel_shape = [1, 1], strides = [2, 2]"
    nodes = "\n".join(
        f'["{path}"] {result} = Conv <{attributes}> ({operand}, w)'
        for path, operand, result in zip(paths, values, values[1:], strict=False)
    )
    text = f"g (float[1,1,9,9] x) => (float[1,1,1,1] y) <float[1,1,1,1] w = {{2}}> {{{nodes}"
    write("m.onnx", text := f"{text} y = Relu ({values[-1]}) }}")
    monkeypatch.setattr(Console, "screen", Screen(False, columns))
    session = Session(Console())
    run_commands(session, "open m.onnx; find --op Conv")
    out, index = capsys.readouterr().out, Index(model(text))
    assert [index.one(name).node.name for name in shown.in_found(out)] == paths
    assert max(map(len, out.splitlines())) <= (columns or 999)
    assert not re.search(r'dilations|group|"[^" ]*…', out)
    assert ("strides" in out) == (columns is None or columns > 80)
    run_commands(session, "find --attr group=1")
    assert columns or capsys.readouterr().out.count("group = 1") == 8
