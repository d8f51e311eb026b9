"""Odd paths, odd line ends, odd data files, and output that cannot be written."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.storage.test_saving import filled, values
from tests.support import cli, shell, write
from textir.lsp.buffer import Buffer

TEXTIR = f"{sys.executable} -B -m textir"
ODD = ["~no-such-user/x", "loop", "loop/x", "dangling", "folder", "fifo", "m.onnx/x", "x" * 300]
ODD += ["\udcff", "é" * 120, "loop/../y", "nul\0"]
ARGUMENTS = [
    *("{}.onnx", "print {}.onnx", "print {}.onnxtxt", "check {}.onnx", "check {}.onnxtxt"),
    *("fmt {}.onnxtxt", "edit {}.onnx", "edit m.onnx -o {}.onnx", "draw m.onnx -o {}.dot"),
    *("convert m.onnx {}.onnx --external-data", "convert m.onnx {}.onnxtxt", "convert m.onnx {}"),
    *("print t.onnxtxt --weights {}.onnx", "apply m.onnx -f {}", "draw m.onnx --diff {}.onnx"),
    *("apply m.onnx -c cleanup -o {}.onnx", "diff {}.onnx m.onnx -o report", "git textconv {}"),
    *("diff m.onnx m.onnx -o {}", "diff m.onnx t.onnxtxt --inputs {}.npz"),
]
COMMANDS = [
    *("open {}.onnx", "save {}.onnx", "save {}.onnxtxt", "source {}", "history {}"),
    *("diff {}.onnx", "merge {}.onnx", "run --inputs {}.npz", "draw -o {}.dot"),
    *("weight a --save {}.npy", "weight a --load {}.npy", "open t.onnxtxt --weights {}.onnx"),
]


@pytest.mark.parametrize("odd", ODD, ids=lambda odd: ascii(odd[:16]))
def test_an_odd_path_is_no_internal_error(odd, monkeypatch):
    monkeypatch.setenv("EDITOR", "true")
    textir.save(filled(1), "m.onnx")
    textir.save(filled(1), "t.onnxtxt")
    for suffix in ("", ".onnx", ".onnxtxt", ".dot", ".npy", ".npz"):
        os.symlink(f"loop{suffix}", f"loop{suffix}")
        os.symlink("no/where", f"dangling{suffix}")
        os.mkdir(f"folder{suffix}")
        os.mkfifo(f"fifo{suffix}")
    lines = [["apply", "m.onnx", "-c", command.format(odd)] for command in COMMANDS]
    if "\0" not in odd:  # no argument can hold one
        lines += [line.format(odd).split() for line in ARGUMENTS]
    for line in lines:
        if odd == "fifo" and any("--inputs" in word or "--load" in word for word in line):
            continue  # arrays may come from a pipe, so these wait for a writer
        result = cli(*line, status=None)  # an internal error is raised here
        if odd in ODD[:8] and line[0] != "git":
            assert result.status == 2 and "rror: " in result.err, line
    assert all(path.is_symlink() for path in Path().glob("loop*"))


def test_a_file_that_cannot_be_opened_takes_a_scripts_edits_back():
    textir.save(filled(1), "m.onnx")
    Path("s.textir").write_text("prefix p\nweight pa --load none.npy")
    result = cli("m.onnx", stdin="source s.textir\nhistory", status=2)
    assert "s.textir:2" in result.err and "no edits" in result.out


@pytest.mark.parametrize("end", ["\r", "\r\n"])
@pytest.mark.parametrize("way", ["apply m.onnx -f s.textir", "m.onnx < s.textir", "m.onnx < outer"])
def test_any_line_end_ends_a_command(way, end):
    textir.save(filled(1), "m.onnx")
    lines = ["# it's a comment", "fold # another", 'rename y "a\rb"', "save out.onnx", ""]
    Path("s.textir").write_bytes(end.join(lines).encode())
    Path("outer").write_bytes(f"# first{end}no-such-command{end}source s.textir{end}".encode())
    shell(f"{TEXTIR} {way}", status=2 if "outer" in way else 0)
    assert (values("out.onnx"), onnx.load("out.onnx").graph.output[0].name) == ([3], "a\rb")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_cannot_be_written_is_an_error(unbuffered):
    textir.save(filled(1, 4000), "m.onnx")
    for line in (
        f"ulimit -f 1; {TEXTIR} print m.onnx --inline all > out",
        f"ulimit -f 1; echo help | {TEXTIR} m.onnx > out",
        f"{TEXTIR} --help > /dev/full",
        f"{TEXTIR} git textconv m.onnx > /dev/full",
        f"{TEXTIR} print m.onnx >&-",
    ):
        said = shell(line, status=2, PYTHONUNBUFFERED=unbuffered).err
        assert said.startswith("error: cannot write to standard output: ") and said.count("\n") == 1
    shell(f"{TEXTIR} print none.onnx 2> /dev/full", status=2, PYTHONUNBUFFERED=unbuffered)


def test_a_reader_that_leaves_does_not_stop_the_save():
    textir.save(filled(1), "m.onnx")
    reading, writing = os.pipe()
    os.close(reading)
    subprocess.run(f"{TEXTIR} apply m.onnx -c fold -o out.onnx".split(), stdout=writing, check=True)
    os.close(writing)
    assert values("out.onnx") == [3]


def test_the_language_server_misses_no_data_in_a_text_under_edit(monkeypatch):
    textir.save(filled(1), "m.onnx", external_data=True)
    found = []

    def editor(session, path, line):
        for place in (path, Path("elsewhere/m.onnxtxt")):
            buffer = Buffer(place, path.read_text())
            found.append([problem.message for problem in buffer.all_diagnostics(buffer.text)])

    monkeypatch.setattr("textir.repl.editor._run_editor", editor)
    cli("edit", "m.onnx")
    assert found[0] == []
    assert [message.endswith("is missing") for message in found[1]] == [True, True]


@pytest.mark.parametrize(
    ("entries", "warns"), [("", True), (', "length": "16"', True), (', "offset": "128"', False)]
)
def test_a_data_file_longer_than_its_one_tensor(entries, warns):
    np.save("w.npy", np.ones(4, np.float32))
    weight = f'float[4] w = ["location": "w.npy"{entries}]'
    write("m.onnxtxt", f"g (float[4] x) => (float[4] y) <{weight}> {{ y = Add (x, w) }}")
    said = [cli("convert", "m.onnxtxt", "m.onnx").err]
    said += [cli("check", name).out for name in ("m.onnxtxt", "m.onnx")]
    assert ["has 144 bytes, but its one tensor takes 16" in text for text in said] == [warns] * 3
