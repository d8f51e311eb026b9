"""What differs on Windows, under the stand-in of tests/windows.py."""

import errno
import io
import os
import shlex
import shutil
import sys
import tempfile
import threading
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import pytest

import textir
from tests.storage.test_saving import TARGETS, filled, values
from tests.support import ROOT, cli, files, ops, shell, write
from tests.windows import stand_in
from textir.cli.streams import Outlet, _as_text
from textir.errors import shell_word
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session
from textir.storage import atomic
from textir.storage.folder_lock import locked

WITH_WEIGHT = f"""g (float[400] x) => (float[400] y) <float[400] w = {{{"1, " * 400}}}> {{
  t = Mul (x, w)
  u = Abs (t)
  v = Relu (u)
  y = Neg (v)
}}"""


@pytest.fixture(autouse=True)
def windows(monkeypatch, tmp_path_factory):
    """Afterwards, nothing may be left among the temporary files."""
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(atomic, "_PAUSES", (0, 0))
    with monkeypatch.context() as patch:
        stand_in(patch)
        yield
    assert not list(scratch.glob("textir-*"))


def test_the_stand_in_refuses():
    Path("new").touch()
    with open("old", "wb"):
        for call in (lambda: os.replace("new", "old"), Path("old").unlink):
            with pytest.raises(PermissionError):
                call()
    assert not hasattr(os, "pread")


@pytest.mark.parametrize("target", TARGETS)
def test_saving_over_the_open_file_twice_and_undoing(target):
    name, options = TARGETS[target]
    textir.save(filled(1), name, **options)
    before, other = files(), textir.load(name)
    cli(name, stdin=f"fold\nsave\nprefix p\nsave\nsave folded.onnx\nundo\nundo\nsave {name}")
    assert (values(name), values("folded.onnx")) == ([1, 2], [3])
    assert files()[name] == before[name]
    assert not [file for file in files() if file.startswith(".")]
    assert [other.tensors()[weight].values[0] for weight in "ab"] == [1, 2]


def test_a_file_that_is_open_under_another_name():
    textir.save(filled(1), "m.onnx")
    os.link("m.onnx", "same.onnx")
    other = textir.load("same.onnx")
    textir.save(filled(5), "m.onnx")
    assert (values("m.onnx"), other.tensors()["a"].values[0]) == ([5, 6], 1)


def test_a_file_that_another_program_has_open_stays():
    for name in ("m.onnx", "busy.onnx"):
        textir.save(filled(1), name)
    before = files()
    with open("busy.onnx", "rb"):
        said = cli("apply", "m.onnx", "-c", "fold; save m.onnx; save busy.onnx", status=2).err
    assert "busy.onnx: access is denied; is it open in another program?" in said
    assert files() == before


def test_a_virus_scanner_is_waited_for(monkeypatch):
    textir.save(filled(1), "m.onnx")
    with open("m.onnx", "rb") as scanner:
        monkeypatch.setattr(atomic.time, "sleep", lambda seconds: scanner.close())
        textir.save(filled(5), "m.onnx")
    assert values("m.onnx") == [5, 6]


def test_without_room_for_the_old_weights_nothing_is_lost(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    textir.save(filled(1), "m.onnx")
    session, before = Session(Console()), files()
    with monkeypatch.context() as patch, pytest.raises(textir.Error, match="no space left"):
        patch.setattr(shutil, "copyfileobj", full)
        run_commands(session, "open m.onnx; fold; save")
    assert files() == before
    run_commands(session, "save; undo; save back.onnx")
    assert (values("m.onnx"), values("back.onnx")) == ([3], [1, 2])


def test_weights_that_another_program_overwrote_are_not_taken_for_the_old():
    textir.save(filled(1), "m.onnx")
    textir.save(filled(7, 500), "theirs.onnx")
    session = Session(Console())
    run_commands(session, "open m.onnx; fold")
    shutil.copyfile("theirs.onnx", "m.onnx")
    run_commands(session, "save --force")
    assert values("m.onnx") == [3]
    with pytest.raises(textir.Error, match="changed by another program"):
        run_commands(session, "undo; save back.onnx")


def test_saves_take_turns(folder):
    saving = threading.Thread(target=textir.save, args=(filled(1), "m.onnx"))
    with locked([folder]):
        saving.start()
        saving.join(0.3)
        assert not Path("m.onnx").exists()
    saving.join()
    assert list(files()) == ["m.onnx"]


def test_edit_with_an_editor_that_saves_as_notepad_does(monkeypatch):
    script = (
        "import sys, pathlib; p = pathlib.Path(sys.argv[1]); "
        "p.write_text(p.read_text().replace('Abs', 'Exp'), 'utf-8-sig', newline=chr(13) + chr(10))"
    )
    monkeypatch.setenv("EDITOR", f'"{sys.executable}" -c "{script}"')
    cli("edit", write("m.onnx", WITH_WEIGHT))
    assert (textir.load("m.onnx").nodes[1].op, values("m.onnx")) == ("Exp", [1])


def test_running_and_verifying():
    write("m.onnx", WITH_WEIGHT)
    cli("apply", "m.onnx", "-c", "run; simplify; verify", "-o", "m.onnx")
    assert "Mul" not in ops(textir.load("m.onnx"))


def test_git_merges_and_reviews(monkeypatch, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(
        f"import pytest, runpy\nrunpy.run_path({str(ROOT / 'tests/windows.py')!r})"
        "['stand_in'](pytest.MonkeyPatch())"
    )
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    shell("git init -qb ours && git config user.name t && git config user.email t@example.com")
    cli("git", "install")
    write("m.onnx", WITH_WEIGHT)
    shell("git add . && git commit -qm base && git checkout -qb theirs")
    write("m.onnx", WITH_WEIGHT.replace("Abs", "Exp"))
    shell("git commit -qam theirs && git checkout -q ours")
    write("m.onnx", WITH_WEIGHT.replace("Neg", "Tanh"))
    shell("git commit -qam ours && git merge -q --no-edit theirs")
    assert [node.op for node in textir.load("m.onnx").nodes] == ["Mul", "Exp", "Relu", "Tanh"]
    assert "Exp" in cli("review", "HEAD~1..HEAD", status=1).out


@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt"])
@pytest.mark.parametrize("nothing", ["nul", "NUL"])
def test_git_passes_nul_for_a_missing_side(name, nothing):
    present = [write(name, WITH_WEIGHT), "0" * 40, "100644"]

    def report(null, is_added):
        absent = [null, ".", "."]
        sides = absent + present if is_added else present + absent
        return cli("git", "diff-driver", "--", name, *sides).out

    for is_added in (True, False):
        got, expected = report(nothing, is_added), report("/dev/null", is_added)
        assert got == expected
        assert "cannot read" not in got


def test_wildcards_and_the_home_folder_without_a_shell(monkeypatch, folder):
    monkeypatch.setenv("HOME", str(folder))
    for name in ("a.onnxtxt", "b.onnxtxt", "[a].onnxtxt"):
        write(name, "g (float x) => (float y) { y = Neg (z) }")
    assert cli("check", "~/?.onnxtxt", status=1).out.count("'z' is not defined") == 2
    assert cli("check", "[a].onnxtxt", status=1).out.startswith("[a].onnxtxt:")
    assert "cannot read *.onnx" in cli("check", "*.onnx", status=2).err


@pytest.mark.parametrize("has_sh", [True, False])
def test_the_pager(monkeypatch, capsys, has_sh):
    if has_sh:
        monkeypatch.setattr(shutil, "which", {"sh": "/bin/sh"}.get)
    monkeypatch.setattr(Console, "interactive", True)
    lines = [f"é {number}" for number in range(300)]
    monkeypatch.setenv("PAGER", 'LC_ALL=C dd "of=all lines"')
    Console().page(lines)
    assert (Path("all lines").read_text("utf-8").splitlines(), capsys.readouterr().out) == (
        lines,
        "",
    )
    for setting in ("no-such-pager", "'less"):
        monkeypatch.setenv("PAGER", setting)
        Console().page(lines)
        assert capsys.readouterr().out.splitlines() == lines


def test_a_pipe_whose_reader_has_left():
    class Pipe(io.RawIOBase):
        def write(self, content):
            raise OSError(errno.EINVAL, "Invalid argument")

    outlet = Outlet(SimpleNamespace(buffer=Pipe()), raises=True)
    print("lost", file=_as_text(outlet))
    assert not outlet.failed


@pytest.mark.parametrize(
    ("path", "word"),
    [
        (PureWindowsPath(r"C:\Users\é\m.onnx"), "C:/Users/é/m.onnx"),
        (PureWindowsPath(r"C:\My Models\it's.onnx"), '"C:/My Models/it\'s.onnx"'),
        (PurePosixPath("-m.onnx"), "./-m.onnx"),
        (PurePosixPath("$(m) `x`.onnx"), "'$(m) `x`.onnx'"),
    ],
)
def test_paths_in_commands_to_copy(path, word):
    assert shell_word(path) == word
    assert shlex.split(word)[0].removeprefix("./") == path.as_posix()
