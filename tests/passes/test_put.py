"""The source text's expressions at the prompt."""

import numpy as np
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import textir
from tests.support import assert_valid, cli, model, names, run, wire, write
from textir.analysis.sizes.facts import Facts
from textir.repl import commands
from textir.repl.completion import CommandCompleter
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session

TEXT = """g (float[batch,seq,4] x, float t) => (float[?,?,?] y)
<float[4,4] "model.fc.weight" = {1, 2, 0, 1, 0, 1, 3, 0, 2, 0, 1, 1, 1, 1, 0, 2}> {
  ["/fc/MatMul"] h = MatMul (x, "model.fc.weight")
  [last] y = Relu (h)
}"""
X, T = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f"), np.array(0.7, "f")
W = np.array([1, 2, 0, 1, 0, 1, 3, 0, 2, 0, 1, 1, 1, 1, 0, 2], "f").reshape(4, 4)
H = X @ W
Y = np.maximum(H, 0)


def softmax(values):
    return np.exp(values) / np.exp(values).sum(-1, keepdims=True)


def at(opset, text=TEXT, ir=8):
    return textir.parse(f'<ir_version: {ir}, opset_import: ["" : {opset}]>\n{text}')


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y = y[:, -1:]", Y[:, -1:]),
        ("y = Softmax (h / t)", softmax(H / T)),
        ("y = -y ** 2 * 0.5 + h", -(Y**2) * 0.5 + H),
        ("h = Tanh (h * 2) / 3", np.maximum(np.tanh(H * 2) / 3, 0)),
        ("x = Transpose <perm = [1, 0, 2]> (x) / 255", Y.transpose(1, 0, 2) / 255),
        ("x = x / 2 / 4", Y / 8),
        ("y = Reshape (y, [seq, batch, -1])", Y.reshape(3, 2, 4)),
        ("y = Reshape (y, [1, h.shape[2] // 2, -1])  # two rows", Y.reshape(1, 2, -1)),
        ("x = x[:, :(seq + 1) // 2]", Y[:, :2]),
        ("n = h.shape[1]  y = y[:, n // 2:]", Y[:, 1:]),
        ("y = y[:, 0, None, ::-1]", Y[:, 0, None, ::-1]),
        ("y = y @ fc.weight", Y @ W),
        ("fc.weight = fc.weight * 2", Y * 2),
        ("y = h", H),
        ("y = Where ([True, False, true, false], h, -infinity)", np.where([1, 0] * 2, H, -np.inf)),
        ("k = float[4] {1, 2, 3, 4}  y = y * k", Y * [1, 2, 3, 4]),
        ("h = [[[1, -1]]]", [[[1, 0]]]),
        ("for i in 1..3 { y = y + i }", Y + 6),
        ("a.{0..1} = Split <axis = 2> (h, [2, 2])  y = a.1 - a.0", H[..., 2:] - H[..., :2]),
        ("y = Cast <to = float> (Cast <to = int32> (y) / 2) * 0.5", Y.astype("i") // 2 * 0.5),
        (
            "y = If (true) <then_branch = a () => (r) { r = y * 2  r = r[:, :seq - 1] + 1 },"
            " else_branch = b () => (r) { r = h }>",
            Y[:, :2] * 2 + 1,
        ),
    ],
)
def test_a_statement_computes_what_numpy_does(opset, text, expected):
    graph = textir.put(at(opset), text)
    assert_valid(graph)
    assert "CastLike" not in [node.op for node in graph.nodes]
    np.testing.assert_allclose(run(graph, x=X, t=T)[0], expected, rtol=1e-5, atol=1e-6)


def test_early_opsets_get_their_own_forms():
    text = "g (float[batch,4] x) => (float[?,?] y) { y = Relu (x) }"
    graph = textir.put(at(9, text, ir=3), "y = Reshape (y[:, 1:3] * 2, [-1, batch])")
    assert_valid(graph)
    np.testing.assert_allclose(run(graph, x=H[0])[0], (Y[0][:, 1:3] * 2).reshape(-1, 3))


def test_the_last_node_is_the_heir_and_the_others_are_named_for_it():
    graph = textir.put(model(TEXT), "y = Relu (h * 2) * Relu (h)")
    assert [node.name for node in graph.nodes] == ["/fc/MatMul", "", "", "", "last"]
    made = names(node.outputs[0] for node in graph.nodes)
    assert made == ["h", "y_mul", "y_relu", "y_relu_1", "y"]
    assert textir.put(graph, "[a.b] z = h + y").nodes[-1].name == "a.b"


def test_a_value_hides_a_dim_or_a_word():
    graph = textir.put(model(TEXT), "seq = t  inf = t  y = y * seq + inf")
    np.testing.assert_allclose(run(graph, x=X, t=T)[0], Y * T + T, rtol=1e-6)


def test_an_expression_within_a_function_reads_the_inputs_dims():
    graph = textir.parse(
        """<ir_version: 8, opset_import: ["" : 18, "lib" : 1]>
        g (float[batch,seq,4] x) => (float[?,?] y) { y = lib.F (x) }
        <domain: "lib", opset_import: ["" : 18]> F (a) => (b) { b = Relu (a) }"""
    )
    assert_valid(textir.put(graph, "b = Reshape (b * 2, [batch, -1])"))
    np.testing.assert_allclose(run(graph, x=H)[0], Y.reshape(2, -1) * 2)


@pytest.mark.parametrize(
    ("text", "culprit", "message"),
    [
        ("y = Relu (h) + Tanh (hh * 2)", "hh", "nothing is named 'hh'"),
        ("y = h + hh.shape[0]", "hh.shape", "nothing is named 'hh'"),
        ("y = Cast <to = int32> (h) * 0.25", "0.25", "is int32, which cannot hold 0.25"),
        ("y = h // 2", "//", "divides only sizes"),
        ("y = h[::0]", "::0", "a step cannot be 0"),
        ("a, b = h + 1", "h + 1", "this gives one value"),
        ("z = h * 2\ny = z + nowhere", "nowhere", "nothing is named"),
        ("for i in 3..1 { y = y + i }", "for i in 3..1 ", "counts upwards"),
        ("for i in 0..99999999 { y = y + i }", "f", "passes the limit"),
    ],
)
def test_an_error_points_at_the_character(text, culprit, message):
    graph = model(TEXT)
    with pytest.raises(textir.Error, match=message) as raised:
        textir.put(graph, text)
    line, carets = str(raised.value).split("\n")[-2:]
    assert line[carets.index("^") : len(carets)] == culprit
    assert wire(graph) == wire(model(TEXT))


def test_a_script_keeps_its_separators(folder):
    write("m.onnx", TEXT)
    script = (
        "y = y[:, :(seq + 1) // 2]; fc.weight = fc.weight / 2  # half; y = Neg (y)\n"
        "for i in 0..1 {\n  y = y * 2  # twice\n}\nhistory s.textir"
    )
    cli("apply", "m.onnx", "-c", script, "-o", "out.onnx")
    np.testing.assert_allclose(run("out.onnx", {"x": X, "t": T})[0], Y[:, :2] * 2, rtol=1e-5)
    cli("apply", "m.onnx", "-f", "s.textir", "-o", "again.onnx")
    assert wire(textir.load("again.onnx")) == wire(textir.load("out.onnx"))


def test_a_statement_infers_only_what_it_changes(folder, monkeypatch):
    nodes = "\n".join(f"v{i + 1} = Neg (v{i})" for i in range(300))
    write("m.onnx", f"g (float[2] v0) => (float[2] v300) {{ {nodes} }}")
    session = Session(Console())
    run_commands(session, "open m.onnx; v100 = Abs (v99)")
    visited, visit = [], Facts.visit
    monkeypatch.setattr(Facts, "visit", lambda *call: visited.append(visit(*call)))
    run_commands(session, "v200 = Relu (v200 * v3) + Sigmoid (v199)")
    assert 0 < len(visited) < 100


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("y = Soft", "Softmax"),
        ("y = h * Relu (x @ model.f", "model.fc.weight"),
        ("y = Reshape (y, [ba", "batch"),
        ("y = y[:, :se", "seq"),
        ("y = x + Transpose <pe", "perm"),
        ("y = Relu (Softmax (x[:, 1:]) <", "axis"),
        ("y = 2 * Cast <to = bfl", "bfloat16"),
        ('y = Relu (x) + "model.f', "model.fc.weight"),
        ("y = h * 1.", None),
        ("y = h  # Soft", None),
    ],
)
def test_completion_within_an_expression(folder, typed, offered):
    write("m.onnx", TEXT)
    commands.load()
    session = Session(Console())
    run_commands(session, "open m.onnx")
    found = CommandCompleter(session).get_completions(Document(typed), CompleteEvent())
    texts = [completion.text for completion in found]
    assert offered in texts if offered else not texts


def test_each_literal_has_a_constant_of_its_own():
    graph = textir.put(at(18), "z = Slice (h, [0], [1], int64[1] {1}, [1])")
    operands = [tensor.name for tensor in graph.tensors()["z"].producer.inputs[1:]]
    assert operands == ["z_operand_1", "z_operand_2", "z_operand", "z_operand_3"]


def test_a_typed_statement_keeps_its_comments():
    graph = textir.put(at(18), "# above\nz = Neg (h) // beside\nu = Abs (z)")
    assert "  # above\n  z = Neg (h)  # beside\n  u = Abs (z)\n" in textir.to_text(graph)
