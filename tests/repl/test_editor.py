"""`edit`, with a script for an editor, and the guard against saving new problems."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import textir
from tests.support import cli, files, names, real_feed, run, write
from textir.repl.editor import editor_command

TEXT = f"""g (float[2,20] x) => (float[2,20] y) <float[2,20] w = {{{"1, " * 40}}}> {{
  t = Mul (x, w)
  y = Softmax <axis = 1> (t)
}}"""


@pytest.fixture
def editor(monkeypatch):
    def use(old, new):
        script = (
            "import sys, os, pathlib; p = pathlib.Path(sys.argv[-1]); "
            "assert os.listdir(p.parent) == [p.name]; "  # no weight is copied out
            "p.write_text(p.read_text().replace(*sys.argv[1:3]))"
        )
        monkeypatch.setenv("EDITOR", shlex.join([sys.executable, "-c", script, old, new]))

    return use


@pytest.fixture(params=["small", pytest.param("minilm", marks=pytest.mark.real)])
def first_input(request):
    if request.param == "small":
        write("m.onnx", TEXT)
        return "x"
    shutil.copyfile(request.getfixturevalue("real")("minilm"), "m.onnx")
    return "input_ids"


def test_edit(editor, first_input):
    before, stamp = files(), Path("m.onnx").stat().st_mtime_ns
    editor("", "")
    assert cli("edit", "m.onnx").out == "no change\n"
    editor("Softmax <axis", "Softmax <axsi")
    said = cli("edit", "m.onnx", status=2).err
    assert "Softmax has no attribute 'axsi'; did you mean 'axis'?" in said
    kept = Path(re.search(r"kept in (.*)", said)[1])
    assert "axsi" in kept.read_text()
    shutil.rmtree(kept.parent)
    assert (files(), Path("m.onnx").stat().st_mtime_ns) == (before, stamp)

    editor(*((" x\n", " ids\n") if first_input == "x" else (first_input, "ids")))
    if first_input == "x":
        assert "'x' is not defined" in cli("edit", "m.onnx", status=2).err
        cli("edit", "m.onnx", "--force")
    else:
        assert "inputs renamed" in cli("edit", "m.onnx").out
        feed = real_feed("minilm")
        assert run("m.onnx", {"ids": feed.pop("input_ids"), **feed})[0].shape == (1, 11, 384)
    assert names(textir.load("m.onnx").inputs)[0] == "ids"


def test_an_editor_edit_is_replayed_on_the_next_export(editor):
    write("m.onnx", TEXT)
    editor("  y = Softmax <axis = 1> (t)", "  u = Neg (t)\n  y = Softmax <axis = 0> (u)")
    cli("m.onnx", stdin="edit y\nrename w gain\ncleanup\nhistory s.textir\nsave a.onnx")
    cli("apply", "m.onnx", "-f", "s.textir", "-o", "b.onnx")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()
    write("next.onnx", TEXT.replace("{1,", "{5,").replace("(x, w)", "(w, x)"))
    cli("apply", "next.onnx", "-f", "s.textir", "-o", "c.onnx")
    graph = textir.load("c.onnx")
    assert ([node.op for node in graph.nodes], graph.tensors()["gain"].values[0, 0]) == (
        ["Mul", "Neg", "Softmax"],
        5,
    )
    write("other.onnx", TEXT.replace("Softmax", "Hardmax"))
    assert (
        "s.textir:1: error: the patch does not apply"
        in cli("apply", "other.onnx", "-f", "s.textir", status=2).err
    )


def test_ctrl_c_says_so_and_keeps_the_text(monkeypatch):
    def interrupted(session, path, line):
        path.write_text("half done")
        raise KeyboardInterrupt

    write("m.onnx", TEXT)
    monkeypatch.setattr("textir.repl.editor._run_editor", interrupted)
    said = cli("edit", "m.onnx", status=2).err
    kept = Path(re.search(r"stopped; your text is kept in (.*)", said)[1])
    assert kept.read_text() == "half done"
    shutil.rmtree(kept.parent)


def test_only_new_problems_block_a_save():
    write("m.onnx", TEXT.replace("Mul (x, w)", "Mul <odd = 1> (x, w)"))
    cli("apply", "m.onnx", "-c", "prefix p_", "-o", "fine.onnx")
    result = cli("apply", "m.onnx", "-c", "y = Relu (t, t)", "-o", "bad.onnx", status=2)
    assert "warning: new problem" in result.err
    assert "bad.onnx was not written: 1 new problem" in result.err
    assert not Path("bad.onnx").exists()
    cli("apply", "m.onnx", "-c", "y = Relu (t, t)", "-o", "bad.onnx", "--force")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("code --wait", ["code", "--wait", "--goto", "m:7"]),
        ("vim", ["vim", "+7", "m"]),
        ("'my ed' -x", ["my ed", "-x", "m"]),
    ],
)
def test_editors_open_at_the_node(monkeypatch, setting, expected):
    monkeypatch.setenv("VISUAL", setting)
    monkeypatch.setenv("EDITOR", "false")
    assert editor_command(Path("m"), 7) == expected
