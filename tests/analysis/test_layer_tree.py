"""One tree of layers, through branches, loops and calls."""

import re

import numpy as np
import onnx
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import textir
from tests.stacks import FORMS, STYLES, Masked, Plain
from tests.support import cli, model, run, wire, write
from textir.analysis.layers import tree as finding
from textir.analysis.layers.layer import spell_layers
from textir.analysis.selection import Index
from textir.ir.walk import all_nodes
from textir.lsp.symbols import outline
from textir.matching.compare import compare
from textir.repl.completion import CommandCompleter
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session
from textir.review.places import Places, spell

BOTH = """g (float[2] x, bool[1] use_cache_branch) => (float[2] y) {
  y = If (use_cache_branch) <
    then_branch = with_past () => (float[2] t2) {
      ["/layers.0/Relu"] t0 = Relu (x)  ["/layers.0/Neg"] t1 = Neg (t0)
      ["/layers.1/Relu"] t1b = Relu (t1)  ["/layers.1/Neg"] t2 = Neg (t1b) },
    else_branch = no_past () => (float[2] e2) {
      ["/layers.0/Relu"] e0 = Relu (x)  ["/layers.0/Neg"] e1 = Neg (e0)
      ["/layers.1/Relu"] e1b = Relu (e1)  ["/layers.1/Neg"] e2 = Neg (e1b) }> }"""


def side(result, name="b", body=None):
    return f"{name} () => (float {result}) {{ {body or neg('/l.0', result)} }}"


def neg(folder, result):
    return f'["{folder}/Neg"] {result} = Neg (x)'


def either(result, one, other, label=""):
    return f'["{label}"] {result} = If (c) <then_branch = {one}, else_branch = {other}>'


def graph_of(*statements):
    return model(f"g (float x, bool c) => (float y) {{ {' '.join(statements)} }}")


def made(graph, name):
    """Return what the nodes of the layers so named compute."""
    layers = Index(graph).layers_matching(name)
    return " ".join(node.outputs[0].name for layer in layers for node in layer.nodes())


NESTED = either("y", side("u", body=either("u", side("p"), side("q"))), side("v"))
AWKWARD = {
    "nested, with graphs of one name": [NESTED],
    "two Ifs": [either("z", side("p"), side("q")), either("y", side("u"), side("v"))],
    "inside and outside": [neg("/l.0", "z"), either("y", side("u"), side("v"), "/If")],
    "a graph named as a module": [either("y", side("u", "l"), side("v", "g"))],
    "a module named as a branch": [neg("/then_branch", "z"), either("y", side("u"), side("v"))],
    "graphs named crosswise": [either("y", side("u", "else_branch"), side("v", "then_branch"))],
    "graphs with odd names": [either("y", side("u", '"a.b"'), side("v", '"*"'))],
    "within a layer and around it": [
        either("z", side("p", body=neg("/a/b", "p")), side("q"), "/a/If"),
        either("y", side("u", body=neg("/a/b", "u")), side("v"), "/If"),
    ],
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("layers.1", "t1b t2 e1b e2"),
        ("with_past.layers.1", "t1b t2"),
        ("else_branch/layers.1", "e1b e2"),
        ("no_past.layers.[0-1]", "e0 e1 e1b e2"),
        ("*_past.layers.0", "t0 t1 e0 e1"),
        ("then_branch.*.1", "t1b t2"),
        ("no_past", "e0 e1 e1b e2"),
        ("no_past.with_past.layers.1", ""),
        ("no_past.layers.2", ""),
    ],
)
def test_a_name_means_every_branch_and_a_longer_one_picks(name, expected):
    assert made(model(BOTH), name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("l.0", "p q v"),
        ("then_branch.l.0", "p q"),
        ("else_branch.l.0", "v"),
        ("then_branch.else_branch.l.0", "q"),
    ],
)
def test_nested_branches(name, expected):
    assert made(graph_of(NESTED), name) == expected


@pytest.mark.parametrize("case", AWKWARD)
def test_every_name_that_is_shown_is_taken(case):
    index = Index(graph_of(*AWKWARD[case]))
    layers = index.tree.root.walk()[1:]
    assert sum(not layer.children for layer in layers) >= 2
    for layer in layers:
        assert index.layers_matching(layer.name) == [layer]
        assert layer in index.layers_matching(layer.path)
        if layer.twins:
            assert set(index.layers_matching(spell_layers(layer.twins))) == set(layer.twins)


def test_the_commands_take_a_layer_of_both_branches():
    path = write("m.onnx", BOTH)
    assert cli("layers", path).out.splitlines()[:5] == [
        "layer               class      nodes  output",
        "g                                  9  float[2]",
        "├ with_past         If branch      4  float[2]",
        "│ └ layers.0-1  ×2                 2  float[2]",
        "└ no_past           If branch      4  float[2]",
    ]
    assert re.findall(r"\w+\.layers\.1", cli("layers", path, "layers.1").out) == [
        "with_past.layers.1",
        "no_past.layers.1",
    ]
    for command in ("show --flat", "draw", "find"):
        shown = cli("apply", path, "-c", f"{command} layers.1").out
        assert set(re.findall(r"\b[te](?:0|1b)\b", shown)) == {"t1b", "e1b"}
        shown = cli("apply", path, "-c", f"{command} no_past.layers.1").out
        assert set(re.findall(r"\b[te](?:0|1b)\b", shown)) == {"e1b"}
        assert "no_past" in shown


def test_a_node_of_one_name_in_both_branches_means_both():
    assert [f.scope.name for f in Index(model(BOTH)).all("layers.1/Relu")] == [
        "with_past",
        "no_past",
    ]
    with pytest.raises(textir.Error, match="could mean any of these"):
        Index(graph_of(*AWKWARD["two Ifs"])).all("/l.0/Neg")


def waves(one="a", other="b"):
    """Return an If whose branches have the same names within, but for their results."""
    sides = [
        f"""{name} () => (float[2] y{name}) {{
          ["/e/A"] e0 = {op} (x)  ["/e/B"] e1 = Tanh (e0)  ["/m/Sin"] m0 = Sin (e1)
          ["/m/Neg"] m1 = Neg (m0)  ["/m/Exp"] m2 = Exp (m1)  ["/m/Sqrt"] y{name} = Sqrt (m2) }}"""
        for name, op in ((one, "Abs"), (other, "Relu"))
    ]
    return either("y", *sides)


def called_twice(first="enc", second="dec", callee="Stack"):
    head = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'
    outer = f"{head} Outer (x, c) => (y) {{ y = my.Stack (x, c) }}" * (callee == "Outer")
    return f"""<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
    g (float[2] x, bool c, bool d) => (float[2] y) {{
      ["{first}"] z = my.{callee} (x, c)  ["{second}"] y = my.{callee} (z, d) }}
    {head} Stack (x, c) => (y) {{ {waves()} }} {outer}"""


def with_waves(*names):
    return f"g (float[2] x, bool c) => (float[2] y) {{ {waves(*names)} }}"


@pytest.mark.parametrize("callee", ["Stack", "Outer"])
def test_a_call_is_as_large_as_all_that_it_runs(callee):
    index = Index(model(called_twice(callee=callee)))
    assert [layer.name for layer in index.tree.root.children] == ["enc", "dec"]
    with pytest.raises(textir.Error, match="could mean any of these layers"):
        index.layers_matching("m")
    paths = [layer.path for layer in index.layers_matching("my.Stack.a.m")]
    assert [(path[:3], path[-3:]) for path in paths] == [("enc", "a.m"), ("dec", "a.m")]


@pytest.mark.parametrize("names", [("a", "b"), ("else_branch", "then_branch"), ("body", "b")])
@pytest.mark.parametrize("name", ["then_branch", "then_branch.e", "y/then_branch"])
def test_an_attribute_means_its_own_branch(names, name):
    index = Index(model(with_waves(*names)))
    assert [layer.nodes()[0].op for layer in index.layers_named(name)] == ["Abs"]
    assert index.layers_matching("body") == []


@pytest.mark.parametrize(
    "name", ["then_branch.m0", "a./m/Sin", "then_branch/m/Sin", "a.Sin", "y/then_branch: m0"]
)
def test_a_longer_name_picks_a_node_or_a_value_of_one_branch(name):
    [found] = Index(model(with_waves())).all(name)
    assert (found.scope.name, found.node.op) == ("a", "Sin")


def test_a_node_is_picked_in_nested_branches_and_in_those_without_layers():
    index = Index(graph_of(NESTED.replace("/l.0/Neg", "neg")))
    for name, expected in [("then_branch", "pq"), ("else_branch", "v"), ("u/else_branch", "q")]:
        assert "".join(x.values[0].name for x in index.all(f"{name}.neg")) == expected
    assert index.one("then_branch.else_branch.neg").values[0].name == "q"
    with pytest.raises(textir.Error, match="nothing is named"):
        Index(model(called_twice())).all("enc.a.m0")  # which is dec's too


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("remove a.m0", "Relu Tanh Sin Neg Exp Sqrt Abs Tanh Neg Exp Sqrt If"),
        ('put "a.m0" = Cos (e1)', "Relu Tanh Sin Neg Exp Sqrt Abs Tanh Cos Neg Exp Sqrt If"),
        ("extract --outputs a.m0", "Abs Tanh Sin"),
    ],
)
def test_the_commands_take_a_node_of_one_branch(command, left):
    cli("apply", write("m.onnx", with_waves()), "-c", command, "-o", "n.onnx")
    onnx.checker.check_model("n.onnx", full_check=True)
    assert sorted(node.op for node in all_nodes(textir.load("n.onnx"))) == sorted(left.split())


@pytest.mark.parametrize("values", ["--zeros float[2]", "--load w.npy"])
def test_a_weight_of_one_branch_is_replaced_rather_than_added(values):
    np.save("w.npy", np.zeros(2, np.float32))
    text = with_waves().replace("Sin (e1)", "Mul (e1, w)")
    text = text.replace('["/e/A"]', 'w = Constant <value = float[2] {1, 2}> ()  ["/e/A"]')
    cli("apply", write("m.onnx", text), "-c", f"weight a.w {values}", "-o", "n.onnx")
    for taken in (True, False):
        [y] = run(onnx.load("n.onnx"), {"x": np.float32([1, 2]), "c": np.array(taken)})
        assert (y == 1).all() == taken


def test_the_layer_that_a_run_blames_is_one_of_the_model():
    text = """<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
    g (float[2] x) => (float[2] y) {
      ["/blocks.0/Block"] z = my.Block (x)  ["/blocks.1/Block"] y = my.Block (z) }
    <domain: "my", opset_import: ["" : 18]> Block (x) => (o) {
      ["/attn/Exp"] a = Exp (x)  ["/mlp/Sin"] b = Sin (a)  ["/mlp/Tanh"] o = Tanh (b) }"""
    paths = write("m.onnx", text), write("n.onnx", text.replace("= Sin", "= Cos"))
    report = cli("diff", *paths, "--run", status=1).out
    assert re.search(r"run:.*blocks\.0\S*\.mlp", report) and "Block.mlp" not in report


@pytest.mark.parametrize("label", ["/a/b/If", ""])
def test_a_small_if_is_part_of_its_layer(label):
    chain = " ".join(
        f'["/a/b/N{n}"] h{n + 1} = {["Abs", "Neg", "Exp"][n % 3]} (h{n})' for n in range(6)
    )
    long = side("h6", body=f"{neg('/a/b', 'h0')} {chain}")
    others = (neg("/a/b", f"o{n}") for n in range(4)), (neg("/head", f"e{n}") for n in range(4))
    graph = graph_of(
        *others[0], either("y", long, side("v", body="v = Abs (x)"), label), *others[1]
    )
    tree = Index(graph).tree
    assert [layer.path for layer in tree.root.walk()] == ["", "a", "a.b", "head"]
    assert tree.of[graph.nodes[4].bodies()[0].nodes[3]].path == "a.b"


def figures(graph):
    table = repr(textir.layers(graph)).splitlines()
    layers = {".".join(x.plain) for x in Index(graph).tree.root.walk()}
    return layers, table[1].split("  ")[-2:]


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("style", STYLES[:2])
def test_every_form_has_the_layers_of_the_flat_one(style, form):
    flat, graph = Masked(style).graph(), Masked(style, form=form).graph()
    before = wire(graph)
    assert figures(graph) == figures(flat)
    theirs, ours = textir.layers(flat), textir.layers(graph)
    for layer in theirs:
        assert ours[layer.path].parameters == layer.parameters
    assert wire(graph) == before


@pytest.mark.parametrize("form", FORMS[1:])
def test_layers_without_names_are_found_too(form):
    layers = textir.layers(Plain("bare", form=form).graph())
    blocks = [x for x in layers if re.search(r"[bB]lock\.\d$", x.name)]
    assert [x.parameters for x in blocks] == [1024] * Plain.blocks * (1 + (form == "if"))


@pytest.mark.parametrize("style", STYLES)
def test_outline_keeps_the_tree(style):
    flat = Masked(style).graph()
    outlined = textir.layers(textir.outline(flat.copy()))
    assert "call " in repr(outlined)
    assert [(x.path, x.parameters) for x in outlined] == [
        (x.path, x.parameters) for x in textir.layers(flat)
    ]


def test_a_layer_within_a_function_is_that_of_one_call():
    graph = Masked(form="calls").graph()
    (layer,) = Index(graph).layers_named("layers.2.mlp.up")
    ((instance, (node,)),) = layer.portions()
    assert [call.name.split("/")[2] for call in instance.calls] == ["layers.2"]
    weight = instance.arguments[node.inputs[1]]
    assert weight is not node.inputs[1] and list(weight.readers) == list(instance.calls)
    textir.save(graph, "m.onnx")
    shown = cli("apply", "m.onnx", "-c", "show layers.2.mlp.up --flat").out
    assert "(3 calls):" in shown and f"here {weight.name}" in shown and "float[N,12]" in shown


@pytest.mark.parametrize("form", FORMS)
def test_find_and_draw_reach_into_a_layer(form):
    onnx.save(Masked("dynamo", form=form).proto(), "m.onnx")
    copies = 1 + (form == "if")
    assert f"\n{2 * copies} found" in cli("apply", "m.onnx", "-c", "find layers.2 --op MatMul").out
    drawn = cli("apply", "m.onnx", "-c", "draw layers.2.mlp").out
    assert (drawn.count(" MatMul "), drawn.count("float[8,12]")) == (2 * copies, copies)
    assert not re.search(r" (If|Loop) ", drawn)


def test_the_function_of_a_legacy_export_has_the_names_of_one_call():
    graph = model("""<ir_version: 9, opset_import: ["" : 18, "m" : 1]> g (float x) => (float y) {
        ["/l.0/B"] h = m.B (x)  ["/l.1/B"] y, z = m.B (h) }
        <domain: "m", opset_import: ["" : 18]> B (a) => (c, a) {
        ["/l.1/act/Relu"] b = Relu (a)  ["/l.1/Neg"] c = Neg (b) }""")
    assert [(x.path, x.kind) for x in textir.layers(graph)] == [
        ("l.0", "B"),
        ("l.0.act", ""),
        ("l.1", "B"),
        ("l.1.act", ""),
    ]


@pytest.mark.parametrize("last", ["Neg", "m.f0"])
def test_endless_calls_are_not_followed(last, monkeypatch):
    monkeypatch.setattr(finding, "_MOST_NODES", 100)
    head = '<domain: "m", opset_import: ["" : 18, "m" : 1]>'
    twice = (
        f"{head} f{n} (a) => (c) {{ b = m.f{n + 1} (a) c = m.f{n + 1} (b) }}" for n in range(12)
    )
    graph = model(f"""<ir_version: 9, opset_import: ["" : 18, "m" : 1]>
        g (float x) => (float y) {{ y = m.f0 (x) }} {" ".join(twice)}
        {head} f12 (a) => (c) {{ c = {last} (a) }}""")
    assert len(Index(graph).tree.instances) < 120


@pytest.mark.parametrize(
    ("form", "changed", "place"),
    [
        ("flat", 1, "layers.2.mlp.act"),
        ("loop", 1, "layers.2.mlp.act"),
        ("if", 2, "layers.2.mlp.act"),
        ("if", 1, "no_past.layers.2.mlp.act"),
        ("calls", 1, "layers.1-3.mlp.act"),
    ],
)
def test_a_diff_tells_the_layer(form, changed, place):
    old, new = (Masked("dynamo", form=form).graph() for _ in range(2))
    for layer in Index(new).layers_named("layers.2.mlp.act")[:changed]:
        layer.nodes()[0].op = "Tanh"
    assert re.search(rf"computation.* in {re.escape(place)}$", str(textir.diff(old, new)), re.M)


@pytest.mark.parametrize("form", FORMS)
def test_a_diff_tells_the_layer_that_reads_a_weight(form):
    old, new = (Masked("dynamo", form=form).graph() for _ in range(2))
    instance, (node,) = Index(new).layers_named("layers.2.mlp.up")[0].portions()[0]
    weight = instance.arguments.get(node.inputs[1], node.inputs[1])
    weight.values = weight.values * 2
    result = compare(old, new)
    (change,) = result.changes
    assert spell(Places(result).of_change(change)) == "layers.2.mlp.up"


@pytest.mark.parametrize("form", FORMS)
def test_the_outline_of_an_editor(form):
    text = textir.to_text(Masked(form=form).graph(), inline=1000, layered=False)

    def paths(symbol, outer):
        own = (*outer, symbol.name) if symbol.kind.name == "Module" else outer
        return {".".join(own)}.union(*(paths(child, own) for child in symbol.children))

    graph = textir.parse(text)
    assert paths(outline(graph, text)[0], ()) == figures(Masked().graph())[0]


def test_completion_offers_a_layer_and_its_branches():
    session = Session(Console())
    run_commands(session, f"open {write('m.onnx', BOTH)}")
    offers = CommandCompleter(session).get_completions(Document("layers layers.1"), CompleteEvent())
    assert [offer.text for offer in offers] == [
        "layers.1",
        "with_past.layers.1",
        "no_past.layers.1",
    ]
