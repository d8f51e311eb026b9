"""A save leaves the old model or the new one, whatever happens on the way."""

import errno
import itertools
import os
import shutil
import stat
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.support import cli, files, shell, wire
from textir.storage import binary

TARGETS = {
    "embedded": ("m.onnx", {}),
    "external": ("m.onnx", {"external_data": True}),
    "text": ("m.onnxtxt", {}),
}


def filled(value, size=400):
    weights = [
        textir.Constant(name, np.full(size, value + i, np.float32)) for i, name in enumerate("ab")
    ]
    output = textir.Variable("y", np.float32, [size])
    return textir.Graph(
        [textir.Node("Add", inputs=weights, outputs=[output])], outputs=[output], opset=18
    )


def values(path):
    """What ONNX itself finds there."""
    return [onnx.numpy_helper.to_array(t)[0].item() for t in onnx.load(path).graph.initializer]


STEPS = ((os, "fsync"), (os, "replace"), (os, "mkdir"), (Path, "open"))


def failing_at(step, monkeypatch, fail, steps=STEPS):
    """Make the `step`th call of the file system, from now on, fail."""
    calls = itertools.count()
    for owner, name in steps:
        real = getattr(owner, name)

        def call(*arguments, real=real, **keywords):
            return fail() if next(calls) == step else real(*arguments, **keywords)

        monkeypatch.setattr(owner, name, call)


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("fail", [full_disk, interrupt])
@pytest.mark.parametrize("target", TARGETS)
def test_an_error_at_each_step_leaves_every_file_as_it_was(target, fail, monkeypatch):
    name, options = TARGETS[target]
    textir.save(filled(1), name, **options)
    before = files()
    for step in itertools.count():
        with monkeypatch.context() as patch:
            failing_at(step, patch, fail)
            try:
                textir.save(filled(5), name, **options)
                break
            except (textir.Error, KeyboardInterrupt):
                pass
        assert files() == before, step
    assert step >= 3
    assert values(name) == [5, 6]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("target", TARGETS)
def test_a_kill_at_each_step_leaves_the_old_model_or_the_new(target, monkeypatch):
    name, options = TARGETS[target]
    for step in itertools.count():
        Path(str(step)).mkdir()
        path = Path(str(step), name)
        textir.save(filled(1), path, **options)
        if not (child := os.fork()):
            failing_at(step, monkeypatch, lambda: os._exit(9))
            try:
                textir.save(filled(5), path, **options)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        assert values(path) == ([1, 2] if killed else [5, 6])
        if not killed:
            break
    assert step >= 3


@pytest.mark.parametrize("target", TARGETS)
def test_a_disk_that_takes_no_more(target):
    name, options = TARGETS[target]
    textir.save(filled(1), name, **options)
    textir.save(filled(5, 100_000), "new.onnx")
    before = files()
    flag = "--external-data" if options else ""
    said = shell(
        f"ulimit -f 100; {sys.executable} -B -m textir convert new.onnx {name} {flag}", status=2
    ).err
    assert "file too large" in said
    assert files() == before


@pytest.mark.parametrize("target", TARGETS)
def test_saving_over_the_source_and_then_undoing(target):
    name, options = TARGETS[target]
    textir.save(filled(1), name, **options)
    flag = "--external-data" if options else ""
    cli(name, stdin=f"fold\nsave {flag}\nundo\nsave back.onnx")
    assert (values(name), values("back.onnx")) == ([3], [1, 2])


def test_permissions_and_links_are_kept():
    textir.save(filled(1), "real.onnx")
    Path("real.onnx").chmod(0o640)
    Path("link.onnx").symlink_to("real.onnx")
    cli("apply", "link.onnx", "-c", "fold", "-o", "link.onnx")
    assert Path("link.onnx").is_symlink()
    assert (values("real.onnx"), stat.S_IMODE(Path("real.onnx").stat().st_mode)) == ([3], 0o640)


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_comes_along_and_keeps_its_references(one_file):
    for folder in ("from", "text", "to"):
        Path(folder).mkdir()
    onnx.save(
        textir.export_onnx(filled(1)),
        "from/m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        location="w.bin",
    )
    cli("convert", "from/m.onnx", "text/m.onnxtxt")
    cli("convert", "text/m.onnxtxt", "to/m.onnx")
    shell("diff -r from to")
    cli("convert", "to/m.onnx", "embedded.onnx", "--embed")
    assert values("embedded.onnx") == [1, 2]


def test_another_models_data_file_is_never_overwritten():
    Path("from").mkdir()
    for path, value in (("from/m.onnx", 1), ("other.onnx", 7)):
        onnx.save(
            textir.export_onnx(filled(value)), path, save_as_external_data=True, location="w.bin"
        )
    assert "w.1.bin" in cli("convert", "from/m.onnx", "m.onnx").out
    assert (values("m.onnx"), values("other.onnx")) == ([1, 2], [7, 8])


def test_past_protobufs_limit_the_data_goes_outside(monkeypatch):
    textir.save(filled(1), "m.onnx")
    monkeypatch.setattr(binary, "PROTOBUF_LIMIT", 2000)
    assert "over protobuf's limit" in cli("convert", "m.onnx", "big.onnx").out
    assert (Path("big.onnx.data").exists(), values("big.onnx")) == (True, [1, 2])
    assert "over protobuf's limit" in cli("convert", "big.onnx", "no.onnx", "--embed", status=2).err


def test_the_hugging_face_caches_links():
    textir.save(filled(1), "m.onnx", external_data=True)
    Path("blobs").mkdir(), Path("snapshot").mkdir()
    for name, blob in (("m.onnx", "1"), ("m.onnx.data", "2")):
        Path(name).rename(f"blobs/{blob}")
        Path("snapshot", name).symlink_to(f"../blobs/{blob}")
    cli("convert", "snapshot/m.onnx", "m.onnx")
    assert values("m.onnx") == [1, 2]
    Path("snapshot/m.onnx").unlink()
    shutil.copy("blobs/1", "snapshot/m.onnx")
    assert "links outside" in cli("convert", "snapshot/m.onnx", "x.onnx", status=2).err


@pytest.mark.parametrize("in_place", [True, False])
def test_another_program_changes_the_open_file(in_place):
    from textir.repl.console import Console
    from textir.repl.runner import run_commands
    from textir.repl.session import Session

    textir.save(filled(1), "m.onnx")
    textir.save(filled(7, 500), "theirs.onnx")
    session = Session(Console())
    run_commands(session, "open m.onnx; prefix p")
    (shutil.copyfile if in_place else os.replace)("theirs.onnx", "m.onnx")
    for command in ["save"] + ["save mine.onnx", "save mine.onnxtxt", "fold"] * in_place:
        with pytest.raises(textir.Error, match="changed by another program"):
            run_commands(session, command)
    assert values("m.onnx") == [7, 8]
    if not in_place:
        run_commands(session, "save --force")
        assert values("m.onnx") == [1, 2]


@pytest.mark.parametrize("typed", [False, True])
def test_weights_stay_out_of_memory(typed):
    proto = textir.export_onnx(filled(1, 8_000_000))
    for tensor in proto.graph.initializer if typed else ():
        tensor.MergeFromString(b"\x22\x80\x90\xa1\x0f" + tensor.raw_data)
        tensor.ClearField("raw_data")
    onnx.save(proto, "m.onnx")
    textir.save(filled(1), "warm.onnx")
    cli("apply", "warm.onnx", "-c", "fold; check; diff", "-o", "warm.onnxtxt")
    tracemalloc.start()
    cli("convert", "m.onnx", "m.onnxtxt")
    cli("convert", "m.onnxtxt", "back.onnx")
    cli("apply", "m.onnx", "-c", "check; fold; prefix p; diff", "-o", "folded.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000
    shell("cmp m.onnx back.onnx")
    assert values("folded.onnx") == [3]
    assert wire(textir.load("m.onnx")) == proto.SerializeToString()
