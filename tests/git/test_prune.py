"""`prune` removes users' files, so each way of using a weight must keep it."""

import shutil
import tempfile
from pathlib import Path

import onnx
import pytest

import textir
from tests.support import cli, files, model
from textir.git.prune import Pruning


def save(name, value):
    """Return the one weight's file."""
    values = ", ".join([str(value)] * 40)
    graph = model(
        f"g (float[40] x) => (float[40] y) <float[40] w = {{{values}}}> {{ y = Mul (x, w) }}"
    )
    textir.save(graph, name, inline=32)
    return Path("weights", graph.tensors()["w"].data.blob.digest)


def test_it_lists_and_removes_only_on_request():
    old, new = save("m.onnxtxt", 1), save("m.onnxtxt", 2)
    Path("weights/notes.txt").write_text("mine")
    Path("list.txt").write_text(f"{old}\n")
    before = files()
    assert cli("prune", ".").out == f"{old}\nunused: 1 of 2 files (160 B); --delete removes them\n"
    assert files() == before
    cli("prune", ".", "--delete")
    assert before.keys() - files().keys() == {str(old)}
    assert new.exists()
    assert cli("prune", ".").out == "nothing in weights is unused\n"


def conflict(text):
    Path("m.conflict.onnxtxt").write_text(
        f"<<<<<<< ours\n=======\n{text.read_text()}>>>>>>> theirs\n"
    )


def through_a_linked_folder(text):
    Path("sub").mkdir()
    Path("sub/weights").symlink_to("../weights")
    shutil.copy(text, "sub/other.onnxtext")


def binary(text):
    onnx.save(onnx.parser.parse_model(text.read_text()), "b.onnx")


def in_a_linked_folder(text):
    elsewhere = Path(tempfile.mkdtemp(dir=".."))
    (elsewhere / "weights").symlink_to(Path("weights").resolve())
    shutil.copy(text, elsewhere)
    Path("linked").symlink_to(elsewhere)


def saved_by_onnx(name, form):
    return lambda text: onnx.save(onnx.parser.parse_model(text.read_text()), name, form)


def gap(text):
    digest = text.read_text().partition("weights/")[2][:32]
    Path("l.onnxtxt.map").write_text(f'{{"is":"textir map"}}\n{{"gaps":{{"0":"{digest}"}}}}\n')


@pytest.mark.parametrize(
    "keep",
    [
        conflict,
        through_a_linked_folder,
        binary,
        gap,
        in_a_linked_folder,
        saved_by_onnx("j.onnxjson", "json"),
        saved_by_onnx("t.textproto", "textproto"),
        saved_by_onnx("b.onnx.orig", "protobuf"),
        lambda text: shutil.copy(text, "m.bak"),
        lambda text: shutil.copy(text, "m.onnxtxt.orig"),
        lambda text: Path("WIDE.ONNXTXT").write_bytes(text.read_text().encode("utf-16")),
        lambda text: textir.save(textir.load(text), "l.onnxtxt", layered=True),
    ],
)
def test_what_keeps_a_weight(keep):
    kept = save("m.onnxtxt", 1)
    keep(Path("m.onnxtxt"))
    unused = save("m.onnxtxt", 2)
    save("m.onnxtxt", 3)
    cli("prune", ".", "--delete")
    assert (kept.exists(), unused.exists()) == (True, False)


@pytest.mark.parametrize("name", ["broken.onnxtxt", "m.onnxtxt.map", "broken.onnx"])
def test_it_refuses_if_a_file_cannot_be_read(name):
    save("m.onnxtxt", 1), save("m.onnxtxt", 2)
    Path(name).write_text("version https://git-lfs.github.com/spec/v1\n")
    before = files()
    assert f"which weights {name} uses" in cli("prune", ".", "--delete", status=2).err
    assert files() == before


def test_it_refuses_a_shared_or_missing_folder_and_a_save_in_between():
    save("m.onnxtxt", 1), save("m.onnxtxt", 2)
    through_a_linked_folder(Path("m.onnxtxt"))
    assert "is a link" in cli("prune", "sub", status=2).err
    assert "has no weights" in cli("prune", "weights", status=2).err
    pruning, again = Pruning(Path()), save("again.onnxtxt", 1)
    with pytest.raises(textir.Error, match="has just changed"):
        pruning.remove()
    assert again.exists()
