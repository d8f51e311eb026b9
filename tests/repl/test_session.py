"""The REPL through piped input, and `apply`."""

from pathlib import Path

import numpy as np
import pytest

import textir
from tests.support import HEADER, cli, files, floats, ops, run, shell, write
from textir.repl.script import split, statements, unquoted

pytestmark = pytest.mark.usefixtures("samples")


def test_the_sample_script_keeps_the_prediction():
    shown = cli("apply", "classifier.onnxtxt", "-f", "deploy.textir", "-o", "out.onnx").out
    assert "nodes 8 → 6 · Sqrt 1 → 0 · Transpose 1 → 0 · inputs and outputs unchanged" in shown
    assert "-   loudest = ReduceMax (logits)  # left over from debugging" in shown
    flowers = floats([5.1, 3.5, 1.4, 0.2], [5.9, 2.8, 4.3, 1.3], [6.9, 3.1, 5.9, 2.3])
    labels, confidence = run("out.onnx", measurements=flowers)
    (probabilities,) = run(textir.load("classifier.onnxtxt"), measurements=flowers)
    assert labels.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(confidence, probabilities.max(1))


@pytest.mark.parametrize("edit", ["retype y=double", "y = Mul (y, 2)", "y = Neg (y)"])
def test_a_node_that_gives_up_its_outputs_name_is_shown_beside_itself(edit):
    note = '#: metadata_props { key: "stack_trace" value: "' + "line " * 100 + '" }'
    body = f"g (float[2] x) => (float[2] y) {{\n  y = Neg (x)  {note}\n}}"
    write("m.onnxtxt", f"#: textir 1\n{HEADER}{body}")
    for script in (edit, f"{edit}; undo"):
        lines = cli("m.onnxtxt", stdin=script).out.splitlines()
        index = max(i for i, line in enumerate(lines) if line.startswith("-") and "Neg (x)" in line)
        assert lines[index + 1].startswith("+") and "Neg (x)" in lines[index + 1]


def test_undo_and_redo():
    script = "fold; cleanup\nundo; undo\nsave a.onnxtxt\nredo\nsave b.onnxtxt"
    cli("classifier.onnxtxt", stdin=script)
    assert Path("a.onnxtxt").read_bytes() == Path("classifier.onnxtxt").read_bytes()
    assert "Sqrt" not in ops(textir.load("b.onnxtxt"))
    assert "ReduceMax" in ops(textir.load("b.onnxtxt"))
    assert (
        "nothing to redo"
        in cli("classifier.onnxtxt", stdin="fold; undo; cleanup; redo", status=2).err
    )


def test_a_failed_command_leaves_the_model_as_it_was():
    script = "merge decision.onnxtxt probabilitis=scores --prefix1 a_\nsave same.onnxtxt"
    assert "did you mean 'probabilities'?" in cli("classifier.onnxtxt", stdin=script, status=2).err
    assert Path("same.onnxtxt").read_bytes() == Path("classifier.onnxtxt").read_bytes()


def test_apply_writes_nothing_if_a_command_fails():
    before = files()
    commands = "fold; save early.onnx; draw -o g.svg; clenup"
    result = cli("apply", "classifier.onnxtxt", "-c", commands, "-o", "out.onnx", status=2)
    assert "did you mean 'cleanup'?" in result.err
    assert files() == before


def test_a_long_diff_is_sampled_with_each_kind_of_change(monkeypatch):
    chain = "\n".join(f"v{i + 1} = Relu (v{i})" for i in range(200))
    write("m.onnx", f"g (float v0) => (float y) <float k = {{1}}> {{ {chain} y = Add (v200, k) }}")
    monkeypatch.setattr("textir.repl.edit_diff._MOST_NODES", 100)  # so it shows flat lines
    lines = cli("apply", "m.onnx", "-c", "prefix p_").out.splitlines()
    assert len(lines) <= 41
    for expected in (
        "+   float p_v0",
        "+   float p_y",
        "p_k = {1.0}",
        "= Relu (p_v0)",
        "p_y = Add",
    ):
        assert any(expected in line for line in lines)
    shown = sum(line.startswith("+") for line in lines)
    assert f"{204 - shown} more changed lines" in lines[-2]
    assert cli("apply", "m.onnx", "-c", "prefix p_; diff --full").out.count("Relu (p_") > 200


def test_colour_only_on_request_or_on_a_terminal():
    assert "\x1b" not in cli("apply", "classifier.onnxtxt", "-c", "prefix p_").out
    coloured = cli("apply", "classifier.onnxtxt", "-c", "prefix p_", "--color", "always").out
    assert "48;5;52m" in coloured
    assert "48;5;28mp_" in coloured


def test_print_writes_no_file_and_minds_a_closed_pipe():
    chain = "\n".join(f"v{i + 1} = Relu (v{i})" for i in range(9000))
    write("m.onnx", f"g (float v0) => () <float[40] w = {{{'1, ' * 40}}}> {{ {chain} }}")
    before = files()
    assert shell("textir print m.onnx | head -1")[1:] == (
        "#: textir 1 typed-tensors empty-domains\n",
        "",
    )
    assert files() == before


def test_splitting():
    text = 'a "x;y" # b; c\n\nrewrite { p;\n q } =>\n { r }; d [1, 2]'
    assert list(statements(text)) == [
        ('a "x;y"', 1),
        ("rewrite { p;\n q } =>\n { r }", 3),
        ("d [1, 2]", 5),
    ]
    assert [unquoted(word) for word in split(r'"a b"=c C:\m.onnx x=[1, 2]')] == [
        "a b=c",
        r"C:\m.onnx",
        "x=[1, 2]",
    ]
