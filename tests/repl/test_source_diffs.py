"""`show`, and the diffs at the prompt, in the source text."""

import contextlib
import io
import re
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import textir
from tests.repl.test_source_editing import by_hand
from tests.stacks import STYLES, Masked, export
from tests.support import cli, write
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session
from textir.repl.source_diff import changed_layers
from textir.review.source_lines import SourceBody
from textir.source.plan import SourcePlan
from textir.storage.external import ExternalBlob

REWRITE = "rewrite { y = Relu (x) } => { y = Tanh (x) }"


def shown(model, commands):
    """Return the lines of the last command, without the summary and the context."""
    said = cli(model, stdin=commands).out
    lines = re.split(r"^(?:nodes|opened) .*\n", said, flags=re.MULTILINE)[-1].splitlines()
    return [line for line in lines if not line.startswith(("  ", "note: "))]


def changed(change, path):
    session, said = Session(Console(), batch=True), []
    session.console.lines = said.extend
    session.open(Path(path))
    session.edit(change)
    return [line for line in said[1:] if not line.startswith(" ")]


@pytest.mark.parametrize("style", STYLES)
def test_alike_changes_are_shown_once(style):
    export(style)
    steps = re.sub(".*did `.*", "", cli("m.onnx", stdin=f"{REWRITE}\nundo\nredo").out)
    assert steps.count("\nnodes ") == 3
    for said in steps.split("\nnodes ")[1:]:
        assert "· 4 layers\n" in said
        assert said.count("Tanh (") == said.count("Relu (") == 1
        assert " @ self." in said


def test_diff_takes_each_form():
    export("dynamo")

    def count(flags, pattern):
        return len(re.findall(pattern, "\n".join(shown("m.onnx", f"{REWRITE}\ndiff {flags}"))))

    assert count("--layered", r"= Tanh \(up\)") > 0 and count("", r"Tanh \(.* @ self") > 0
    assert count("--flat", r"= Tanh \(add_") > 0
    assert count("--full --source", r"Tanh \(.* @ self") == 1
    assert count("--full --layered", r"= Tanh \(up\)") == 1
    assert count("--full --flat", "= Tanh") == count("--full", "= Tanh") == 4
    assert any("(t, " in x for x in shown("m.onnx", "rename relu_15 t\ndiff --full --source"))


@pytest.mark.parametrize("is_local", [True, False])
def test_one_layer_of_a_stack_is_shown_under_its_name(is_local):
    cli("convert", by_hand(), "m.onnx")
    for path in ("h.onnxsrc", "m.onnx"):
        graph = textir.load(path)
        name = next(n.outputs[0].name for n in graph.nodes if n.op == "Relu" and "2" in n.name)

        def change(graph, name=name):
            graph.tensors()[name].producer.op = "Elu"
            if not is_local:
                graph.import_domains[0].version = 19

        heading, old, new, *rest = changed(change, path)
        assert heading == "Block · blocks.2"
        assert "Relu (x * self.gain)" in old
        assert new == old.replace("-", "+", 1).replace("Relu", "Elu")
        assert [line[:14] for line in rest] == (
            [] if is_local else ["the graph", "- <ir_version:", "+ <ir_version:"]
        )


def test_a_layer_that_changed_differently_is_shown_as_such():
    def change(graph):
        for node in graph.nodes:
            if re.fullmatch(r"/blocks.\d/Add", node.name):
                node.op = "Max" if "blocks.3" in node.name else "Sub"
                node.name += "_new"

    lines = changed(change, export("legacy", blocks=6))
    assert [line for line in lines if line[0] not in "+-"] == [
        "Block · 5 layers",
        "Block · blocks.3",
        "… in the flat text, 6 names; see `diff --full`",
    ]
    assert (" - " in lines[2], "Max (" in lines[5]) == (True, True)


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ("y = Abs (y)", ["-   y = -h", "+   y = Abs (-h)"]),
        ("y = Abs (y)\nundo", ["-   y = Abs (-h)", "+   y = -h"]),
        ("y = Mul (y, 2)\ny = Sub (x, y)\nundo\nundo", ["-   y = -h * 2.0", "+   y = -h"]),
        ("y = Mul (y, x)\ny = Sub (x, y)", ["-   y = -h * x", "+   y = x - -h * x"]),
        ("y = Abs (y)\nshow y\nundo\nredo", ["-   y = -h", "+   y = Abs (-h)"]),
        # By now `h` means another value.
        ("rename h first\ny = Sin (first)", ["-   y = -h", "+   y = Sin (first)"]),
        ("remove blocks.[2-3]", ["-   for i in 0..3 {", "+   for i in 0..1 {"]),
    ],
)
def test_a_diff_has_the_texts_own_names(commands, expected):
    assert shown(by_hand(), commands)[:2] == expected


def test_sizes_and_literals_stand_in_a_changed_statement():
    path = by_hand("h.onnxsrc", "Neg (h)", "Reshape (h * 0.5, [batch, 2])")
    cli("convert", path, "m.onnx")
    for model in (path, "m.onnx"):
        new = shown(model, "set y allowzero=1")[-1]
        assert re.fullmatch(r"\+   y = Reshape <allowzero = 1> \(\w \* 0.5, \[batch, 2\]\)", new)


def test_a_renamed_end_shows_in_its_statement_and_its_signature():
    lines = shown(by_hand(), "rename y out")
    assert lines[:2] == ["-   y = -h", "+   out = -h"]
    assert "float[batch,2] out" in lines[-2]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("rename /net/layers.1/Add_output_0 t", " t = Add"),
        ("set /net/layers.1/Add doc_string=why", 'doc_string: "why"'),
        (
            "set /net/layers.1/Add_output_0 type=float[N,8]",
            'float[N,8] "/net/layers.1/Add_output_0"',
        ),
        ("set /net/layers.0/Shape start=0", "Shape <start = 0>"),
        ("set /net/layers.1/Reshape allowzero=0", "Reshape <allowzero = 0>"),
        ("weight onnx::MatMul_18 --zeros float[12,8]", "down.weight|onnx::MatMul_18"),
        ("infer", "float[N,8]"),
    ],
)
def test_what_source_does_not_show_is_shown_flat(command, expected):
    onnx.save(Masked().proto(), "m.onnx")
    added = "\n".join(line for line in shown("m.onnx", command) if line[0] == "+")
    assert any(each in added for each in expected.split("|"))


def test_what_only_the_flat_text_has_is_counted():
    rule = "rewrite { a = Sqrt (x) y = Div (z, a) } => { y = Mul (z, x) }"
    lines = shown(export("dynamo"), rule)
    assert lines[0].endswith("Norm · 4 layers")
    assert re.fullmatch("… in the flat text, .*4 declared types; see `diff --full`", lines[-1])

    def change(graph):
        nodes = {node.name: node for node in graph.nodes}
        nodes["/net/layers.0/Shape"].attrs["start"] = 0
        nodes["/net/layers.3/Add"].op = "Sub"
        graph.nodes.insert(0, graph.nodes.pop(1))

    onnx.save(Masked().proto(), "m.onnx")
    assert "1 size node, 1 moved node" in changed(change, "m.onnx")[-1]


def test_a_long_diff_fits_a_screen():
    chain = "\n".join(
        f"t{i} = Elu <alpha = {i}.5> (v{i}) v{i + 1} = Add (t{i}, t{i})" for i in range(200)
    )
    write("m.onnx", f"g (float v0) => (float v200) {{ {chain} }}")
    rule = "rewrite { y = Add (a, b) } => { y = Mul (a, b) }"
    lines = shown("m.onnx", rule)
    assert len(lines) <= 40
    added = sum(line[0] == "+" for line in lines)
    everything = sum(line[0] == "+" for line in shown("m.onnx", f"{rule}\ndiff --full --source"))
    assert lines[-1] == f"… {everything - added} more changed lines; see `diff --full --source`"


def test_a_small_flat_text_shows_its_own_lines():
    text = "g (float x) => (float y) {\n  mine = Relu (x)  # why\n  y = Neg (mine)\n}"
    assert shown(write("m.onnxtxt", text), REWRITE)[-1] == "+   mine = Tanh (x)  # why"
    assert shown(write("m.onnx", text), REWRITE)[-1] == "+   y = -Tanh (x)"
    cli("convert", export("legacy"), "stack.onnxtxt")
    assert shown("stack.onnxtxt", REWRITE)[0].endswith("· 4 layers")


def test_a_very_large_model_shows_its_flat_lines(monkeypatch):
    monkeypatch.setattr("textir.repl.edit_diff._MOST_NODES", 5)
    assert cli("apply", export("legacy"), "-c", REWRITE).out.count("= Tanh") == 4


def test_no_data_file_is_hashed_for_a_diff(monkeypatch):
    write(
        "small.onnx", "g (float[N,2] x) => (float[N,M] y) <float[2] w = {1, 2}> { y = Mul (x, w) }"
    )
    graph = textir.load("small.onnx")
    textir.weight(graph, "w", np.ones((5000, 1, 2), np.float32), reshape=True)
    textir.save(graph, "m.onnx", external_data=True)
    monkeypatch.setattr(ExternalBlob, "compute_digest", None)
    lines = shown("m.onnx", "y = Neg (x)\ncleanup\ndiff --full --source")
    assert any("w = …  # location m.onnx.data" in line for line in lines)


def test_a_local_edit_plans_only_its_own_statements():
    session = Session(Console(), batch=True)
    with contextlib.redirect_stdout(io.StringIO()) as said:
        run_commands(session, f"open {export('legacy', blocks=30)}; y = Neg (y)")
        with mock.patch.object(
            SourcePlan, "__init__", autospec=True, side_effect=SourcePlan.__init__
        ) as planned:
            run_commands(
                session,
                "set /blocks.7/norm/ReduceMean keepdims=0; undo; redo; y = Mul (y, 2); undo",
            )
    assert "· blocks.7.norm\n" in said.getvalue()
    assert 0 < max(len(call.args[1].nodes) for call in planned.call_args_list) < 15


def test_show():
    path = by_hand()

    def show(words):
        return cli("apply", path, "-c", f"show {words}").out

    assert show("") == show("--source") == path.read_text("utf-8")
    assert show("--flat") == show("--full") == cli("print", path).out
    assert show("--layered") == cli("print", path, "--layered").out
    layer = show("blocks.2")
    assert "Block (x) => (y)" in layer
    assert re.findall(r"blocks\.\d\.gain", layer) == ["blocks.2.gain"]
    assert show("/blocks.2/h_mul --depth 0").splitlines() == [
        "Block · blocks.2",
        ">   h = Relu (x * self.gain)  #= float[batch,2]",
        '      # the Mul gives "blocks.2/h_mul", float[batch,2]',
    ]
    assert "  y = x + h" in show("/blocks.2/h")
    assert "= Mul (" in show("blocks.2.gain")  # a weight has no statement


def test_a_tied_weight_keeps_the_name_that_its_statement_has():
    tied = ("Abs (x)", "x * first", "Neg (h)", "h * last", "weights {")
    path = by_hand("h.onnxsrc", *tied, "weights {\n  float[2] first = {2.0, 3.0}\n  last = first")
    assert shown(path, "h = h + 1")[0] == "-   h = x * first"
    assert shown(path, "y = y + 1")[0] == "-   y = h * last"


@pytest.mark.parametrize(
    ("heading", "last"),
    [
        ("F (x) => (y)", "y = a - b"),
        ("F (x) => (a, b)", ""),
        ("<>\ng (float x) => (float a, float b)", ""),
    ],
)
def test_statements_that_swap_their_names_are_no_mere_renaming(heading, last):
    def version(first, second):
        lines = (
            *heading.split("\n"),
            "{",
            f"  {first} = Relu (x)",
            f"  {second} = Tanh (x)",
            f"  {last}",
            "}",
        )
        return {"f": SourceBody("F", lines)}

    assert changed_layers(version("a", "b"), version("b", "a"))
