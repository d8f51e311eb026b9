"""`layers`, and the commands that take a layer as a NAME."""

import numpy as np
import onnx
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import textir
from tests.stacks import STYLES, Masked, anonymous
from tests.support import assert_valid, cli, floats, model, names, ops, run, wire, write
from textir.analysis import selection
from textir.repl.completion import CommandCompleter
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session

FEED, HEAD, through = Masked.feed(), Masked.HEAD, Masked.through
RELU = "/net/layers.1/mlp/act/Relu_output_0"


def apply(style, commands, status=0):
    onnx.save(Masked(style).proto(), "m.onnx")
    commands = commands.replace("layers.", "block.") if style == "bare" else commands
    return cli("apply", "m.onnx", "-c", commands, "-o", "out.onnx", status=status)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_the_tree():
    onnx.save(Masked("dynamo").proto(), "m.onnx")
    assert cli("layers", "m.onnx").out.splitlines() == [
        "layer             class   nodes  parameters  output",
        "g                 Net        36         848  float[N,2]",
        "├ embed           Linear      1          64  float[N,8]",
        "├ layers.0        Block       9         192  float[N,8]",
        "├ layers.1-3  ×3  Block       8         192  float[N,8]",
        "│ └ mlp           MLP         5         192  float[N,8]",
        "│   ├ up          Linear      1          96  float[N,12]",
        "│   ├ act         ReLU        1              float[N,12]",
        "│   └ down        Linear      1          96  float[N,8]",
        "└ head            Linear      1          16  float[N,2]",
        "found in PyTorch's metadata; 4 inner layers not shown; try `layers layers.0`",
    ]
    assert "layers.1-2.mlp  ×2  MLP" in cli("layers", "m.onnx", "layers.[1-2].mlp").out
    assert "did you mean 'head'" in cli("layers", "m.onnx", "haed", status=2).err


def test_the_tree_fits_a_screen_and_counts_the_rest():
    nodes = [f'["/a{"x" * n}\x1b[2J/N"] v{n + 1} = Neg (v{n})' for n in range(100)]
    write("m.onnx", f"g (float v0) => (float v100) {{ {' '.join(nodes)} }}")
    for name, shown in (((), 36), (("a*",), 38)):
        out = cli("layers", "m.onnx", *name).out
        assert len(out.splitlines()) <= 41
        assert f"… {100 - shown} more layers" in out
        assert "\x1b" not in out


def test_a_model_without_layers_says_so():
    write("m.onnx", "g (float x) => (float y) { y = Neg (x) }")
    assert "no run of them repeats" in cli("layers", "m.onnx").out


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
def test_show_and_find(style):
    shown = apply(style, "show layers.2.mlp --flat").out
    assert (shown.count(" = MatMul"), shown.count("  # input")) == (2, 1)
    assert ("net.py:11" in shown, "name_scopes" in shown) == (style == "dynamo", False)
    assert " = Reshape" in apply(style, "show layers.2.mlp --depth 1 --flat").out
    for pattern in ("*layers.2*", "layers.2.mlp", "layers.[2-2]", "ayers.2.ml"):
        assert "\n2 found" in apply(style, f"find {pattern} --op MatMul").out
    assert "Add has no attribute" in apply(style, "set layers.2 axis=1", 2).err
    assert "did you mean 'layers.2.mlp'" in apply(style, "show layers.2.mpl", 2).err


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("layers.2", [0, 1, 3]),
        ("layers.0", [1, 2, 3]),
        ("layers.[1-3]", [0]),
        ("layers.1 layers.2 layers.1", [0, 3]),
        ("layers.*", []),
    ],
)
def test_remove(style, name, left):
    said = apply(style, f"remove {name}")
    assert ("kept 1 node of 'layers.0'" in said.out + said.err) == (
        name == "layers.0" and style != "bare"
    )
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_close(run("out.onnx", FEED)[0], through(left) @ HEAD)
    graph = onnx.load("out.onnx").graph
    assert len(graph.initializer) == 2 + 2 * len(left)
    assert len(graph.node) == 2 + 2 * bool(left) + 8 * len(left)


@pytest.mark.parametrize("style", STYLES)
def test_a_removed_layers_outputs_keep_their_names(style):
    apply(style, "expose layers.[1-2]")
    outputs = names(onnx.load("out.onnx").graph.output)
    apply(style, "expose layers.[1-2]; remove layers.[1-2]")
    assert names(onnx.load("out.onnx").graph.output) == outputs
    _, first, second = run("out.onnx", FEED)
    assert_close([first, second], [through([0])] * 2)


def test_without_its_head_a_model_gives_the_stream():
    said = apply("dynamo", "remove head")
    assert "'y' is now float[N,8]" in said.out + said.err
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_close(run("out.onnx", FEED)[0], through(range(4)))


@pytest.mark.parametrize(
    ("layer", "others"),
    [
        ('["/unit/Neg"] n = Neg (r)  ["/unit/Add"] s = Add (n, x)', "y = Mul (s, x)"),
        ('["/unit/Mul"] s = Mul (m, x)', "y = Mul (s, m)"),
    ],
)
def test_remove_passes_on_the_residual_or_the_layers_own_input(layer, others):
    start = '["/Abs"] r = Abs (m)'
    graph = model(f'g (float x, float m) => (float y) {{ {start} {layer} ["/end"] {others} }}')
    assert textir.remove(graph, "unit").nodes[-1].inputs[0].name == "x"


def test_remove_warns_if_two_inputs_fit_alike():
    write("m.onnx", 'g (float a, float b) => (float y) { ["/l/Sub"] s = Sub (b, a)  y = Neg (s) }')
    said = cli("apply", "m.onnx", "-c", "remove l")
    assert "'b' stands in for 'l', but 'a' fits as well" in said.out + said.err


def test_remove_takes_every_call_of_a_module():
    graph = model("""g (float[2] x) => (float[2] y) {
        ["/act/Relu"] a = Relu (x)  ["/n/Neg"] b = Neg (a)  ["/act_1/Relu"] y = Relu (b) }""")
    assert ops(textir.remove(graph, "act")) == ["Neg"]
    assert_close(run(graph, x=floats(1, -2))[0], [-1, 2])


def test_remove_takes_weights_out_of_the_inputs():
    graph = model("""<ir_version: 3, opset_import: ["" : 8]>
        g (float[2] x, float[2] w = {1, 2}) => (float[2] y) {
        ["/a/Mul"] h = Mul (x, w)  ["/b/Neg"] y = Neg (h) }""")
    assert names(textir.remove(graph, "a").inputs) == ["x"]
    assert_valid(graph)


def test_layers_within_a_subgraph():
    text = """g (float[2] x, bool c) => (float[2] y) { y = If (c) <
        then_branch = p () => (float[2] u) { ["/one/Neg"] h = Neg (x)  ["/two/Abs"] u = Abs (h) },
        else_branch = q () => (float[2] v) { v = Neg (x) }> }"""
    assert "└ two" in cli("layers", write("m.onnx", text)).out
    graph = textir.remove(model(text), "two")
    assert_close(run(graph, x=floats(1, -2), c=np.array(True))[0], [-1, 2])
    with pytest.raises(textir.Error, match="no counterpart in the branch 'q'"):
        textir.expose(model(text), "one")
    assert_close(run(textir.extract(model(text), "one"), x=floats(1, -2))[0], [-1, 2])


@pytest.mark.parametrize(
    ("exposed", "name", "reason"),
    [
        ("y", "layers.1.mlp.up", r"gives float\[N,12\], but takes float\[N,8\]"),
        ("layers.1.mlp.act", "layers.1", f"weights also go into '{RELU}', which is an output"),
    ],
)
def test_a_refusal_changes_nothing(exposed, name, reason):
    graph = textir.expose(Masked("legacy").graph(), exposed)
    before = wire(graph)
    with pytest.raises(textir.Error, match=reason):
        textir.remove(graph, name, "layers.3", "/net/Tanh")
    assert wire(graph) == before


def test_remove_refuses_to_keep_weights_for_another_layer():
    graph = Masked("dynamo").graph()
    inner = graph.tensors()["matmul_9"]
    graph.nodes.append(textir.Node("Neg", "/layers.3/Neg", {}, [inner], [textir.Variable("n")]))
    with pytest.raises(
        textir.Error, match=r"also go into 'matmul_9', which is read by '/layers.3/"
    ):
        textir.remove(graph, "layers.0")


@pytest.mark.parametrize("style", STYLES)
def test_expose(style):
    apply(style, "expose layers.0 layers.2")
    assert_close(run("out.onnx", FEED)[1:], [through([0]), through([0, 1, 2])])


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("name", "kept"), [("layers.0", [0]), ("layers.[2-3]", [2, 3])])
def test_extract(style, name, kept):
    apply(style, f"extract {name}")
    onnx.checker.check_model("out.onnx", full_check=True)
    graph, stream = onnx.load("out.onnx").graph, FEED["x"]
    known = {Masked(style).proto().graph.node[1].output[0]: np.tanh(FEED["m"])}
    assert len(graph.input) == 2  # the shape that all layers share is taken from an input
    (result,) = run("out.onnx", {name: known.get(name, stream) for name in names(graph.input)})
    assert_close(result, through(kept, stream))
    assert len(graph.initializer) == 2 * len(kept)


@pytest.mark.parametrize(("dim", "inputs"), [("N", ["h"]), ("M", ["h", "s"]), ("?", ["h", "s"])])
def test_extract_measures_an_input_only_if_the_sizes_are_the_same(dim, inputs):
    graph = model(f"""g (float[{dim.replace("M", "N")}] x, float[{dim},1] z) => (float[?] y) {{
        ["/a/Neg"] h = Neg (x)  ["/a/Shape"] s = Shape <end = 1> (z)
        ["/b/Reshape"] y = Reshape (h, s) }}""")
    assert names(textir.extract(graph, "b").inputs) == inputs
    assert_valid(graph)


def test_extract_with_one_end_moved():
    apply("dynamo", "extract layers.1 --inputs x,m")
    assert_close(run("out.onnx", FEED)[0], through([0, 1]))
    apply("dynamo", "extract layers.3.mlp --outputs y")
    assert names(onnx.load("out.onnx").graph.output) == ["y"]
    assert ops(textir.extract(Masked("dynamo").graph(), "layers.1.mlp.up")) == ["MatMul"]


def opened(style):
    onnx.save(Masked(style).proto(), "m.onnx")
    session = Session(Console())
    run_commands(session, "open m.onnx")
    return session


def test_layers_follow_edits_and_undo():
    session = opened("legacy")

    def size():
        return len(session.state.index.layers_named("layers.1")[0].nodes())

    assert size() == 8
    run_commands(session, f"remove {RELU}")
    assert size() == 7
    run_commands(session, "undo")
    assert size() == 8


def test_an_edit_by_name_finds_no_layers(monkeypatch):
    session = opened("dynamo")
    monkeypatch.setattr(selection, "layer_tree", None)
    run_commands(
        session,
        "remove node_Relu_17; remove 27; expose matmul_9; show matmul_9; find node_MatMul_9",
    )
    assert ops(session.graph).count("Relu") == 2


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ("show layers.2.m", ["layers.2.mlp"]),
        ("layers hea", ["head"]),
        ("weight layers.2.m", ["layers.2.mlp.up.weight"]),
    ],
)
def test_completion(typed, first):
    offers = CommandCompleter(opened("dynamo")).get_completions(Document(typed), CompleteEvent())
    assert [offer.text for offer in offers][:1] == first


@pytest.mark.real
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_real_exports_against_pytorch(dynamo):
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    net = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).eval()
    for parameter in net.parameters():
        parameter.data = torch.randn_like(parameter) / 3
    x = torch.randn(2, 5, 16)
    torch.onnx.export(net, (x,), "m.onnx", dynamo=dynamo, input_names=["x"], external_data=False)
    for stem, graph in (
        ("layers", textir.load("m.onnx")),
        ("block", anonymous(textir.load("m.onnx"))),
    ):
        piece = textir.extract(graph.copy(), name=f"{stem}.[0-1]", inputs="x")
        np.testing.assert_allclose(
            run(piece, x=x.numpy())[0], net.layers[1](net.layers[0](x)).detach(), atol=1e-4
        )
        textir.remove(graph, f"{stem}.[0,2]")
        np.testing.assert_allclose(
            run(graph, x=x.numpy())[0], net.layers[3](net.layers[1](x)).detach(), atol=1e-4
        )
