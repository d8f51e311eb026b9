"""Saves that meet: each other, another model's files, links and git."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.storage.test_saving import failing_at, filled, full_disk, values
from tests.support import cli, files, run, shell, write
from textir.storage import atomic

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format")

#: Saves in step with the others: all have chosen their names before any renames a file.
IN_STEP = """
import os, sys, textir
graph, sync = textir.load(sys.argv[1]), os.fsync
def wait(descriptor):
    os.fsync = sync
    print(flush=True)
    sys.stdin.read()
os.fsync = wait
textir.save(graph, sys.argv[2])
"""


def with_data(path, value, location="model.data"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    proto = textir.export_onnx(filled(value))
    onnx.save(proto, path, save_as_external_data=True, location=location)


def test_saves_at_once_each_keep_their_own_weights():
    savers = []
    for value in (10, 20, 30):
        with_data(f"{value}/m.onnx", value)
        command = [sys.executable, "-c", IN_STEP, f"{value}/m.onnx", f"{value}.onnx"]
        savers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    for saver in savers:
        saver.stdout.readline()
    for saver in savers:
        saver.stdin.close()
    assert [saver.wait() for saver in savers] == [0, 0, 0]
    assert [values(f"{value}.onnx") for value in (10, 20, 30)] == [[10, 11], [20, 21], [30, 31]]


def test_a_name_taken_at_the_last_moment_without_the_lock(monkeypatch):
    publish = atomic.AtomicWrite._publish

    def late(self, *arguments, **keywords):
        monkeypatch.setattr(atomic.AtomicWrite, "_publish", publish)
        Path("m.onnx.data").write_bytes(b"theirs")
        publish(self, *arguments, **keywords)

    monkeypatch.setattr(atomic.AtomicWrite, "_publish", late)
    textir.save(filled(1), "m.onnx", external_data=True)
    assert (values("m.onnx"), Path("m.onnx.data").read_bytes()) == ([1, 2], b"theirs")


@pytest.mark.parametrize("suffix", ["onnx", "onnxtxt"])
def test_a_failed_save_takes_nothing_from_one_that_found_its_data(suffix, monkeypatch):
    with_data("from/m.onnx", 1)
    graph = textir.load("from/m.onnx") if suffix == "onnx" else filled(1)
    other = threading.Thread(target=textir.save, args=(graph.copy(), f"other.{suffix}"))
    replace = os.replace

    def failing_last(source, target):
        if target.name == f"mine.{suffix}":
            other.start()
            other.join(0.5)  # it sees the data in place, and must wait for our outcome
            full_disk()
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing_last)
    with pytest.raises(textir.Error, match="no space"):
        textir.save(graph, f"mine.{suffix}")
    other.join()
    assert values(f"other.{suffix}") == [1, 2]


WRITERS = {
    "diff": lambda name: ("diff", "m.onnx", "plain.onnx", "-o", name),
    "history": lambda name: ("apply", "m.onnx", "-c", f"fold; history {name}"),
    "draw": lambda name: ("draw", "m.onnx", "-o", name),
    "weight": lambda name: ("apply", "m.onnx", "-c", f"weight a --save {name}"),
}


@pytest.mark.parametrize("alias", [os.symlink, os.link, os.rename])
@pytest.mark.parametrize("writer", WRITERS)
def test_nothing_else_is_written_over_a_model_or_its_data(writer, alias):
    name = "out.npy" if writer == "weight" else "out.dot"
    with_data("m.onnx", 1)
    with_data("near.onnx", 3, "near.bin")
    textir.save(filled(5), "plain.onnx")
    textir.save(filled(6), "victim.onnx")
    textir.save(filled(7), "text.onnxtxt")
    write("hand.onnxtxt", "g (float[1] x) => (float[1] y) { y = Neg (x) }")
    victims = ["victim.onnx", "text.onnxtxt", "hand.onnxtxt"]
    if alias is not os.rename:
        victims += ["model.data", "near.bin"]
    if alias is os.symlink:
        victims.append(next(Path("weights").glob("[0-9a-f]*")))
    for victim in victims:
        alias(victim, name)
        before = files()
        assert f"cannot write {name}" in cli(*WRITERS[writer](name), status=2).err, victim
        assert files() == before
        os.unlink(name)
    for _ in range(2):  # its own earlier output is no obstacle
        assert cli(*WRITERS[writer](name), status=None).status < 2


def test_open_data_is_kept_even_if_it_looks_like_text():
    with_data("m.onnx", 1)
    Path("model.data").write_text("a" * 3200)
    for command in (WRITERS["history"]("model.data"), WRITERS["diff"]("model.data")):
        shutil.copy("m.onnx", "plain.onnx")
        assert "an open model keeps its data" in cli(*command, status=2).err
    assert "a model's name" in cli(*WRITERS["diff"]("new.onnx"), status=2).err


def test_review_keeps_the_working_trees_data():
    with_data("m.onnx", 1)
    shell("git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one")
    for name in ("m.onnx", "model.data"):
        cli("review", "HEAD..HEAD", "-o", name, status=2)
    assert values("m.onnx") == [1, 2]


@pytest.mark.parametrize("source", ["m.onnx", "plain.onnx"])
def test_a_model_is_not_saved_over_data(source):
    with_data("m.onnx", 1, "data.onnx")
    textir.save(filled(5), "plain.onnx")
    assert "keeps its data" in cli("convert", source, "data.onnx", "--embed", status=2).err
    assert values("m.onnx") == [1, 2]


def test_data_that_was_just_saved_is_kept():
    textir.save(filled(1), "m.onnx")
    commands = "save out.onnx --external-data\nhistory out.onnx.data"
    before = files()
    assert "keeps its data" in cli("apply", "m.onnx", "-c", commands, status=2).err
    assert files() == before
    assert "keeps its data" in cli("m.onnx", stdin=commands, status=2).err
    assert values("out.onnx") == [1, 2]


@pytest.mark.parametrize("hard_links", [True, False])
def test_an_apply_writes_all_of_its_files_or_none(hard_links, monkeypatch):
    def no_link(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    textir.save(filled(1), "m.onnx")
    textir.save(filled(7), "old.onnx")
    Path("h.textir").write_text("cleanup\n")
    commands = "save old.onnx --external-data; save t.onnxtxt; fold; history h.textir"
    if not hard_links:
        monkeypatch.setattr(os, "link", no_link)
    before = files()
    for step in itertools.count():
        with monkeypatch.context() as patch:
            failing_at(step, patch, full_disk, [(os, "fsync"), (os, "replace")])
            result = cli("apply", "m.onnx", "-c", commands, "-o", "m.onnx", status=None)
        if not result.status:
            break
        assert (files(), "saved" in result.out) == (before, False), step
    assert step >= 16
    assert [values(name) for name in ("old.onnx", "t.onnxtxt", "m.onnx")] == [[1, 2], [1, 2], [3]]
    assert not list(Path().rglob("*.tmp"))


def test_two_saves_of_one_apply_do_not_share_a_name():
    with_data("a/m.onnx", 1)
    with_data("b/m.onnx", 5)
    cli("apply", "a/m.onnx", "-c", "save a.onnx; save again.onnx; open b/m.onnx; save b.onnx")
    assert [values(f"{name}.onnx") for name in ("a", "again", "b")] == [[1, 2], [1, 2], [5, 6]]
    assert len(list(Path().glob("*.data"))) == 2


@pytest.mark.parametrize(
    ("suffix", "source", "flags"),
    [
        ("onnx", "plain.onnx", ["--external-data"]),
        ("onnx", "m.onnx", []),
        ("onnxtxt", "plain.onnx", []),
    ],
)
def test_through_a_link_the_data_goes_beside_the_real_file(suffix, source, flags):
    with_data("m.onnx", 1)
    textir.save(filled(1), "plain.onnx")
    Path("store").mkdir()
    textir.save(filled(7), f"store/real.{suffix}")
    Path(f"link.{suffix}").symlink_to(f"store/real.{suffix}")
    Path("real.onnx.data").write_bytes(bytes(4000))  # it would hide data of that name
    cli("convert", source, f"link.{suffix}", *flags)
    assert values(f"store/real.{suffix}") == [1, 2]
    cli("convert", f"link.{suffix}", "back.onnx")
    assert values("back.onnx") == [1, 2]


ONES = "{" + ",".join("1" * 200) + "}"
SIZES = f"int64[200] s = {ONES}"
PARTS = ",".join(f"p{index}" for index in range(199))
SPLIT = f"{PARTS}, y = Split (v, s)"
LOADING = {
    "initializer": f"<{SIZES}, WEIGHT> {{ v = Add (x, w)\n {SPLIT} }}",
    "constant": f"<WEIGHT> {{ v = Add (x, w)\n s = Constant <value = int64[200] {ONES}> ()\n {SPLIT} }}",
    "identity": f"<int64[200] t = {ONES}, WEIGHT> {{ v = Add (x, w)\n s = Identity (t)\n {SPLIT} }}",
    "sequence": f"""<{SIZES}, WEIGHT, int64 i = {{0}}> {{ v = Add (x, w)
        q = SplitToSequence (v, s)\n y = SequenceAt (q, i) }}""",
    "branch": f"""<{SIZES}, WEIGHT, bool c = {{1}}> {{ v = Add (x, w)
        y = If (c) <then_branch = a () => (double[1] r) {{ {PARTS}, r = Split (v, s) }},
                    else_branch = b () => (double[1] r) {{ r = ReduceMax (v) }}> }}""",
    "function": f"""<{SIZES}, WEIGHT> {{ u = Add (x, w)\n y = own.Last (u, s) }}
        <domain: "own", opset_import: ["" : 18]> Last (v, s) => (y) {{ {SPLIT} }}""",
    "attribute": f"""<WEIGHT> {{ v = Add (x, w)\n m = ReduceMax (v)\n k = Cast <to = 7> (m)
        y = ai.onnx.ml.LabelEncoder <keys_tensor = int64[200] {{{",".join(map(str, range(200)))}}},
            values_tensor = double[200] {ONES}, default_tensor = double[1] {{0}}> (k) }}""",
}


@pytest.mark.parametrize("case", LOADING)
def test_what_onnxruntime_reads_while_loading_stays_inside(case):
    header = '<ir_version: 10, opset_import: ["" : 18, "own" : 1, "ai.onnx.ml" : 4]>'
    body = LOADING[case].replace("WEIGHT", f"double[200] w = {ONES}")
    write("m.onnx", f"{header} g (double[200] x) => (double[1] y) {body}")
    cli("convert", "m.onnx", "out.onnx", "--external-data")
    x = np.ones(200)
    for optimise in (False, True):
        assert run("out.onnx", x=x, optimise=optimise) == run("m.onnx", x=x)
    assert Path("out.onnx.data").stat().st_size == 1600


@pytest.mark.parametrize("committed_with", ["true", "false"])
def test_git_leaves_a_weight_that_looks_like_text_alone(committed_with):
    graph = filled(1)
    content = b"ab\r\n" * 400 if committed_with == "true" else b"abc\n" * 400
    graph.nodes[0].inputs[0].values = np.frombuffer(content, np.float32)
    Path("weights").mkdir()
    Path("weights/.gitattributes").write_text("*.md text")
    for _ in range(2):
        textir.save(graph, "m.onnxtxt")
    lines = Path("weights/.gitattributes").read_text().splitlines()
    assert "*.md text" in lines and len(set(lines)) == len(lines)
    git = f"git -c core.autocrlf={committed_with} -c user.name=a -c user.email=a@b"
    shell(f"git init -q && {git} add . && {git} commit -qm one")
    for setting in ("true", "false"):
        shell(f"git clone -q -c core.autocrlf={setting} . {setting}")
        assert onnx.load(f"{setting}/m.onnxtxt").graph.initializer[0].raw_data == content


@pytest.mark.parametrize("shared", [["m.onnx"], ["model.data"], ["m.onnx", "model.data"]])
def test_the_hugging_face_caches_shared_store(shared):
    """A large file's entry in the repository's `blobs/` is a link into the cache's own."""
    with_data("from/m.onnx", 1)
    blobs, snapshot = Path("hub/models--a--b/blobs"), Path("hub/models--a--b/snapshots/0/onnx")
    blobs.mkdir(parents=True), snapshot.mkdir(parents=True)
    for name, digest in (("m.onnx", "1a" * 32), ("model.data", "2b" * 32)):
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
        place = Path("hub/blobs", digest[:2], digest) if name in shared else blobs / digest
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"from/{name}", place)
        if name in shared:
            (blobs / digest).symlink_to(f"../../blobs/{digest[:2]}/{digest}")
    for target in ("m.onnx", snapshot / "new.onnx"):
        cli("convert", snapshot / "m.onnx", target)
        assert values(target) == [1, 2]
    shutil.copy("from/model.data", "hub/token")
    (blobs / ("2b" * 32)).unlink()
    (blobs / ("2b" * 32)).symlink_to("../../token")
    assert "links outside" in cli("convert", snapshot / "m.onnx", "x.onnx", status=2).err
