"""Every command has the same effect on one stack: flat, within an If, within a Loop, and as calls.

Each row's model is judged by ONNX's checker and by onnxruntime, in both branches if it has them.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import pytest

from tests.stacks import FORMS, Masked, weight
from tests.support import cli, run, write
from textir.repl import commands as built_in
from textir.repl.registry import COMMANDS

X, M = Masked.feed().values()
EMBEDDED = X @ weight("net.embed.weight", 8, 8)


def relu(x):
    return np.maximum(x, 0)


def mlp(number, x, act=relu):
    up, down = (f"net.layers.{number}.mlp.{name}.weight" for name in ("up", "down"))
    return 0.5 * act(x @ weight(up, 8, 12)) @ weight(down, 12, 8)


def stream(*acts, mask=None):
    """Return the stream after layers with these activations. None leaves a layer out."""
    x, mask = EMBEDDED, np.tanh(M) if mask is None else mask
    for number, act in enumerate(acts):
        x = x + mlp(number, mask * x, act) if act else x
    return x


def hollowed(x):
    """Return what a wider layer gives, whose weights are all 0.5."""
    return x + 0.5 * relu((np.tanh(M) * x) @ np.full((8, 20), 0.5)) @ np.full((20, 8), 0.5)


Y = stream(relu, relu, relu, relu) @ Masked.HEAD
WITHOUT_1 = stream(relu, None, relu, relu) @ Masked.HEAD
ALL_ABS = stream(abs, abs, abs, abs) @ Masked.HEAD
MLP_1_INPUT = np.tanh(M) * stream(relu)


@dataclass
class Row:
    """Commands, what the model must then give and run, and patterns for what they must say."""

    commands: str
    gives: list = field(default_factory=lambda: [Y])
    runs: dict = field(default_factory=dict)
    says: list = field(default_factory=list)
    #: By the end of an input's name. The stack's own need no mention.
    feed: dict = field(default_factory=dict)
    also: object = None
    atol: float = 1e-5
    status: int = 0


def nodes_that_run(model, branch):
    def within(graph):
        for node in graph.node:
            yield node
            for attribute in node.attribute:
                if attribute.name in ("body", "then_branch" if branch else "else_branch"):
                    yield from within(attribute.g)

    return list(within(onnx.inliner.inline_local_functions(model).graph))


def float32_products(model, branch):
    """Return the weights that products read in float32."""
    nodes = nodes_that_run(model, branch)
    stored = {w.name: w for w in model.graph.initializer if w.data_type == onnx.TensorProto.FLOAT}
    return [stored[n.input[1]] for n in nodes if n.op_type == "MatMul" and n.input[1] in stored]


def keeps_mlp_1(model, branch):
    kept = [onnx.numpy_helper.to_array(w) for w in float32_products(model, branch)]
    return len(kept) == 2 and (kept[0] == weight("net.layers.1.mlp.up.weight", 8, 12)).all()


def output_names(model):
    return [value.name for value in model.graph.output]


def everywhere(op, test):
    return lambda model, branch: all(
        test(node) for node in nodes_that_run(model, branch) if node.op_type == op
    )


RELU_TO_ABS = "rewrite { y = Relu (x) } => { y = Abs (x) }"
ZEROS = "weight onnx::MatMul_18 --zeros float[12,8]"  # of layers.1.mlp.down
ROWS = {
    "open": Row("remove layers.1; save a.onnx; undo; save b.onnx; open a.onnx", [WITHOUT_1]),
    "save": Row("save m.onnxtxt --layered; remove layers.1; undo; open m.onnxtxt"),
    "undo": Row("remove layers.1.mlp.act; undo", runs={"Relu": 4}),
    "redo": Row("remove layers.1; undo; redo", [WITHOUT_1]),
    "quit": Row("remove layers.1; save out.onnx; quit; undo", [WITHOUT_1]),
    "edit": Row("edit --layered", [ALL_ABS], {"Abs": 4}),
    "edit LAYER": Row(
        "edit layers.1.mlp --layered", [stream(relu, abs, relu, relu) @ Masked.HEAD], {"Abs": 1}
    ),
    "edit SOURCE": Row("edit --source", [ALL_ABS], {"Abs": 4}),
    "edit SOURCE LAYER": Row(
        "edit layers.1.mlp --source", [stream(relu, abs, relu, relu) @ Masked.HEAD], {"Abs": 1}
    ),
    "patch SOURCE": Row("edit --source; history s.textir; undo; source s.textir", [ALL_ABS]),
    "diff SOURCE": Row(
        f"{RELU_TO_ABS}; diff --full --source", [ALL_ABS], says=[r"(?s)\+.*Abs.*\+.*Abs"]
    ),
    "history": Row("remove layers.1; history s.textir; undo; source s.textir", [WITHOUT_1]),
    "source": Row("source script.textir", [WITHOUT_1]),
    "patch": Row("edit --layered; history s.textir; undo; source s.textir", [ALL_ABS]),
    "help": Row("help extract", says=["Keep only some layers"]),
    "info": Row("info", says=[r"float\[N,8\] x", "MatMul"]),
    "layers": Row("layers layers.1", says=[r"layers\.1 .* 192 ", r"up .* 96 "]),
    "find": Row("find layers.1.mlp --op Relu", says=[r"(?s)\A(?!.*= MatMul).*Relu"]),
    "show": Row("show layers.1.mlp", says=[r"layers\.1\.mlp", r"Relu \(.* @ "]),
    "show FLAT": Row("show layers.1.mlp --flat", says=["onnx::MatMul_15", "Relu"]),
    "show LAYERED": Row("show layers.1.mlp --layered", says=["= Relu"]),
    "show NODE": Row("show /net/Tanh", says=[r"> .* = Tanh \(m\)"]),
    "draw": Row(
        "draw layers.1.mlp -o m.dot",
        also=lambda *_: "Relu" in (text := Path("m.dot").read_text()) and "MatMul" in text,
    ),
    "why": Row("why y", says=["'y' does not fold", "'x'"]),
    "why NODE": Row(
        "why /net/Tanh; why gelu /net/Tanh", says=["Tanh_output_0' does not fold", "gelu does not"]
    ),
    "rules": Row("rules gelu", says=["Erf"]),
    "check": Row("check", says=["no problems"]),
    "diff": Row(f"{ZEROS}; diff", [WITHOUT_1], says=[r"(?s)weight.*layers\.1\.mlp\.down"]),
    "verify": Row("y = Add (y, 0.0); verify", says=["identical"]),
    "verify CHANGED": Row(f"{ZEROS}; verify", [WITHOUT_1], says=["differ"], status=1),
    "run": Row(
        "run --inputs feed.npz --save y.npz",
        also=lambda *_: np.allclose(np.load("y.npz")["y"], Y, atol=1e-5),
    ),
    "profile": Row(
        "profile layers.1.mlp N=1", says=[r"layers\.1\.mlp .* 4 +772 B +160 B +404 ", "1.85 k"]
    ),
    "rename": Row(
        "rename /net/Tanh_output_0 mask; expose mask",
        [Y, np.tanh(M)],
        also=lambda model, _: output_names(model) == ["y", "mask"],
    ),
    "set": Row(
        "set *Reshape allowzero=1; set /net/Tanh doc_string=mask",
        also=lambda *given: (
            everywhere("Reshape", lambda node: node.attribute[0].i == 1)(*given)
            and everywhere("Tanh", lambda node: node.doc_string == "mask")(*given)
        ),
    ),
    "renumber": Row(
        "rename y y.3; renumber y.*", also=lambda model, _: output_names(model) == ["y.0"]
    ),
    "remove": Row("remove layers.1", [WITHOUT_1], {"Relu": 3}),
    "remove FIRST, LAST": Row(
        "remove layers.0 layers.3",
        [stream(None, relu, relu) @ Masked.HEAD],
        {"Relu": 2, "Shape": 1},
    ),
    "remove PART, REST": Row(
        "remove layers.1.mlp.act; remove layers.2.mlp.act; remove layers.2",
        [stream(relu, np.positive, None, relu) @ Masked.HEAD],
        {"Relu": 2},
    ),
    "remove HEAD": Row("remove head", [stream(relu, relu, relu, relu)]),
    "remove NODE": Row("remove /net/Tanh", [stream(*[relu] * 4, mask=M) @ Masked.HEAD]),
    "expose": Row("expose layers.0 layers.1.mlp", [Y, stream(relu), mlp(1, MLP_1_INPUT)]),
    "weight": Row(ZEROS, [WITHOUT_1]),
    "rewrite": Row(RELU_TO_ABS, [ALL_ABS], {"Abs": 4}),
    "put": Row("y = Neg (y)", [-Y]),
    "put WITHIN": Row(
        'put t = Mul ("/net/Tanh", 2.0); put "/net/Tanh_output_0" = Neg ("/net/Tanh_output_0")',
        [stream(*[relu] * 4, mask=-np.tanh(M)) @ Masked.HEAD],
        {"Neg": 1},
    ),
    "fold": Row("dims N=3; fold --exclude layers.0", runs={"Shape": 1, "Relu": 4}),
    "cleanup": Row('y = MatMul (x, "onnx::MatMul_44"); cleanup', [X @ Masked.HEAD], {"Relu": 0}),
    "toposort": Row("toposort"),
    "simplify": Row(
        "rewrite { y = Relu (x) } => { t = Identity (x)  y = Abs (t) }; simplify",
        [ALL_ABS],
        also=everywhere("Identity", lambda node: node.name == "keep_going"),
    ),
    "infer": Row("infer; show /net/Tanh", says=[r"float\[N,8\]"]),
    "inline": Row("inline; remove layers.1", [WITHOUT_1], also=lambda m, _: not m.functions),
    "outline": Row("outline; remove layers.1", [WITHOUT_1], also=lambda m, _: m.functions),
    "strip": Row(
        "set *Relu doc_string=x; strip", also=everywhere("Relu", lambda n: not n.doc_string)
    ),
    "hollow": Row(
        "weight onnx::MatMul_35 --zeros float[8,20] --reshape; "
        "weight onnx::MatMul_38 --zeros float[20,8] --reshape; hollow",
        [hollowed(stream(relu, relu, relu)) @ Masked.HEAD],
    ),
    "opset": Row("opset 21", also=lambda model, _: model.opset_import[0].version == 21),
    "fuse": Row(
        "fuse relu_to_abs --rules abs.rules --exclude layers.1.mlp",
        [stream(abs, relu, abs, abs) @ Masked.HEAD],
        {"Abs": 3},
    ),
    "precision": Row(
        "precision float16 --keep-io --no-run --keep layers.1.mlp", also=keeps_mlp_1, atol=0.02
    ),
    "dequantize": Row("dequantize layers.1.mlp", says=["nothing is quantised in 'layers.1.mlp'"]),
    "dims": Row(
        "dims N=3", also=lambda m, _: m.graph.output[0].type.tensor_type.shape.dim[0].dim_value == 3
    ),
    "expand-outputs": Row("expand-outputs 0", [Y[None]]),
    "freeze": Row("freeze m=m.npy", also=lambda m, _: "m" not in [i.name for i in m.graph.input]),
    "retype": Row("retype x=double", feed={"x": X.astype(np.float64)}),
    "input": Row("input float[1] t; y = Mul (y, t)", [2 * Y], feed={"t": np.float32([2])}),
    "merge": Row("merge tail.onnxtxt y=a", [-Y]),
    "prefix": Row("prefix p_ --keep-io; remove layers.1", [WITHOUT_1]),
    "extract": Row(
        "extract layers.1.mlp",
        [mlp(1, MLP_1_INPUT)],
        {"MatMul": 2, "Relu": 1, "Loop": 0},
        feed={"Mul_output_0": MLP_1_INPUT},
        also=lambda model, _: len(model.graph.initializer) == 2,
    ),
    "extract RANGE": Row(
        "extract layers.[0-1]",
        [stream(relu, relu)],
        {"Relu": 2, "Tanh": 0},
        feed={"MatMul_output_0": EMBEDDED, "carried": EMBEDDED, "Tanh_output_0": np.tanh(M)},
    ),
}
built_in.load()
#: A command without a row fails.
NAMES = [*{**COMMANDS, **ROWS}]


@pytest.fixture(params=FORMS)
def form(request, monkeypatch):
    """Saves the stack as m.onnx, and the files that the rows read."""
    onnx.save(Masked(form=request.param).proto(), "m.onnx")
    np.savez("feed.npz", **Masked.feed(request.param))
    np.save("m.npy", M)
    write("tail.onnxtxt", "tail (float[N,2] a) => (float[N,2] b) { b = Neg (a) }")
    Path("script.textir").write_text("remove layers.1\n")
    Path("abs.rules").write_text("rule relu_to_abs { y = Relu (x) } => { y = Abs (x) }\n")
    monkeypatch.setattr("textir.repl.editor._run_editor", relu_to_abs)
    return request.param


def relu_to_abs(session, path, line):
    """Edit the whole text, or with a layer's name the first Relu from the cursor on."""
    lines = path.read_text().splitlines(keepends=True)
    start, count = (line - 1, 1) if "layers" in session.statement else (0, -1)
    path.write_text(
        "".join(lines[:start]) + "".join(lines[start:]).replace("Relu (", "Abs (", count)
    )


def assert_holds(row, path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    for branch in (True, False):
        known = {**Masked.feed("if", branch), **row.feed}
        feed = {
            value.name: known.get(
                value.name, next((known[k] for k in known if value.name.endswith(k)), None)
            )
            for value in model.graph.input
        }
        outputs = run(model, feed)
        assert len(outputs) == len(row.gives)
        for got, expected in zip(outputs, row.gives, strict=True):
            is_stacked = got.ndim > expected.ndim and got.shape[0] == 1  # by a Loop's one turn
            assert got.shape[is_stacked:] == expected.shape
            np.testing.assert_allclose(got.reshape(expected.shape), expected, 1e-5, row.atol)
        counts = Counter(node.op_type for node in nodes_that_run(model, branch))
        assert {op: counts[op] for op in row.runs} == row.runs
        assert row.also is None or row.also(model, branch)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", ["flat"], indirect=True)
def test_a_command_on_a_stored_source(name, form):
    """Its result is stored as source too, with the comment that the text had."""
    cli("convert", "m.onnx", path := Path("m.onnxsrc"))
    path.write_text(path.read_text("utf-8").replace("\n", "\n# Mine.\n", 1), "utf-8")
    row = ROWS[name]
    script = f"{row.commands}; save out.onnxsrc --force".replace("; ", "\n")
    result = cli(path, stdin=script, status=row.status)
    assert "error" not in result.err
    for pattern in row.says:
        assert re.search(pattern, result.out + result.err), result.out
    if name not in ("open", "save", "quit"):  # which go on with another file, or not at all
        assert "# Mine." in Path("out.onnxsrc").read_text("utf-8")
    if name != "quit":
        cli("convert", "out.onnxsrc", "out.onnx")
    assert_holds(row, "out.onnx")


@pytest.mark.parametrize("name", NAMES)
def test_a_command(name, form):
    row = ROWS[name]
    assert name.split()[0] in row.commands or name.split()[0] in ("put", "patch")
    script = f"{row.commands}; save out.onnx --force".replace("; ", "\n")
    result = cli("m.onnx", stdin=script, status=row.status)
    assert "error" not in result.err
    for pattern in row.says:
        assert re.search(pattern, result.out + result.err), result.out
    assert_holds(row, "out.onnx")


def test_print_layered(form):
    text = cli("print", "--layered", "m.onnx").out
    assert text.count("= Relu") <= 2  # of four layers, the first of which differs
    assert re.search(r"layers\.1\.mlp\.up", text)
    cli("convert", "m.onnx", "m.onnxtxt", "--layered")
    cli("convert", "m.onnxtxt", "back.onnx")
    assert onnx.load("back.onnx") == onnx.load("m.onnx")


def test_diff_and_its_verdict(form):
    cli("apply", "m.onnx", "-c", "remove layers.2.mlp.act", "-o", "new.onnx")
    report = cli("diff", "m.onnx", "new.onnx", "--run", status=1).out
    # Among calls, what has changed is that this one is now inlined.
    assert f"layers.2{'.mlp' * (form != 'calls')}" in report and "differ" in report
    assert not re.search(r"layers\.[013]\.mlp", report)
    cli("apply", "m.onnx", "-c", "simplify", "-o", "same.onnx")
    assert "identical" in cli("diff", "m.onnx", "same.onnx", "--run", status=None).out
