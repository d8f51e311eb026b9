"""One branch changes only a data file, and the other takes values out of it."""

import hashlib
import itertools
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.git.test_merging import commit
from tests.storage.test_saving import failing_at, full_disk
from tests.support import HEADER, cli, files, run, shell

pytestmark = pytest.mark.usefixtures("plain_repository")

X = np.ones((1, 32), np.float32)
SCALED = "a = Gemm (x, w) b = Mul (a, k) y = MatMul (b, v)"
TIED = "a = MatMul (x, w) t = ReduceSum (w) b = Mul (a, t) y = MatMul (b, v)"
DATA = Path("m.onnx.data")


def export(w=1, v=1, body=SCALED, location=DATA.name, with_lengths=True):
    """Write m.onnx as an exporter does. Only the data file depends on `w` and `v`."""
    proto = onnx.parser.parse_model(
        f"{HEADER} g (float[1,32] x) => (float[1,32] y) <float k = {{2}}> {{ {body} }}"
    )
    for name, value in (("w", w), ("v", v)):
        values = np.eye(32, dtype=np.float32) * value + np.float32(name == "v") / 64
        proto.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    for name in (location, "w", "v"):
        Path(name or "w").unlink(missing_ok=True)
    how = {"location": location, "all_tensors_to_one_file": bool(location)}
    onnx.save(proto, "m.onnx", save_as_external_data=True, **how)
    if not with_lengths:
        proto = onnx.load("m.onnx", load_external_data=False)
        for tensor in proto.graph.initializer:
            del tensor.external_data[1:]
        Path("m.onnx").write_bytes(proto.SerializeToString())


def output(name="m.onnx"):
    return run(textir.load(name) if name.endswith("txt") else name, x=X)[0][0, 0]


def apply(commands, *flags, name="m.onnx"):
    return cli("apply", name, "-c", commands, "-o", name, *flags).out


def diverge(edit, tune=lambda: export(w=3), base=export):
    base()
    commit()
    for branch, change in (("tune", tune), ("edit", edit)):
        shell(f"git checkout -qb {branch} main")
        change()
        commit()


def outcomes(ways=("merge --no-edit", "rebase", "cherry-pick"), name="m.onnx"):
    """Yield the model's output, or None if git stopped, for each way in each direction."""
    for way, (ours, theirs) in itertools.product(ways, [("edit", "tune"), ("tune", "edit")]):
        shell(f"git checkout -q --detach {ours}")
        if shell(f"git {way} {theirs}", status=None).status:
            assert shell("git ls-files --unmerged").out
            shell(f"git {way.split()[0]} --abort && git clean -qfd")
            yield None
        else:
            yield output(name)


def as_text():
    export()
    cli("convert", "m.onnx", "m.onnxtxt")
    os.unlink("m.onnx")


def tuned_text():
    export(w=3)
    os.unlink("m.onnx")


def converted(*arguments):
    cli(*arguments)
    os.unlink("m.onnx")


def doubled(name="w"):
    graph = textir.load("m.onnx")
    graph.tensors()[name].values = graph.tensors()[name].values * 2
    textir.save(graph, "m.onnx")


def moved_over(name="m.onnx"):
    cli("apply", "m.onnx", "-c", "fuse", "-o", "new.onnx")
    os.unlink("m.onnx")
    os.rename("new.onnx", name)


def by_another_tool():
    onnx.save(onnx.load("m.onnx"), "m.onnx")


def leaving_a_dead_reader():
    graph = textir.load("m.onnx")
    graph.nodes[1].inputs[1] = textir.Constant("negated", -graph.tensors()["w"].values)
    textir.save(graph, "m.onnx")


def with_body(body, **options):
    return {
        "base": lambda: export(body=body, **options),
        "tune": lambda: export(w=3, body=body, **options),
    }


TEXT = {"base": as_text, "tune": tuned_text}
EDITS = {
    "fuse": (lambda: apply("fuse"), {}),
    "precision": (lambda: apply("precision float16"), {}),
    "embed": (lambda: apply("cleanup", "--embed"), {}),
    "new data file": (lambda: apply("fuse", "--external-data"), {}),
    "script": (doubled, {}),
    "a weight that is still read": (lambda: apply("fold"), with_body(TIED)),
    "a constant computed from it": (
        lambda: apply("y = MatMul (a, v); cleanup"),
        with_body("t = Neg (w) a = MatMul (x, t) b = MatMul (a, t) y = MatMul (b, v)"),
    ),
    "a dead reader": (leaving_a_dead_reader, with_body("t = Neg (w) y = MatMul (x, t)")),
    "still read, without a length": (
        lambda: apply("fold"),
        with_body(TIED, location="", with_lengths=False),
    ),
    "any name": (lambda: apply("fuse"), with_body(SCALED, location="weights.bin")),
    "a file for each": (lambda: apply("fuse"), with_body(SCALED, location="", with_lengths=False)),
    "text": (lambda: apply("fuse", name="m.onnxtxt"), TEXT),
    "text, layered": (lambda: apply("cleanup", "--layered", name="m.onnxtxt"), TEXT),
    "into a text": (lambda: converted("apply", "m.onnx", "-c", "fuse", "-o", "m.onnxtxt"), {}),
    "into layers": (lambda: converted("convert", "m.onnx", "m.onnxtxt", "--layered"), {}),
}


@pytest.mark.parametrize("case", EDITS)
def test_git_stops_even_without_the_drivers(case):
    edit, options = EDITS[case]
    diverge(edit, **options)
    assert set(outcomes()) == {None}


@pytest.mark.parametrize("case", ["embed", "text"])
def test_the_driver_stops_too(repository, case):
    edit, options = EDITS[case]
    diverge(edit, **options)
    shell("git checkout -q tune && git cherry-pick edit", status=1)
    shell("git cherry-pick --abort")
    assert (
        "Take theirs, and make that edit again"
        in shell("git checkout -q edit && git merge tune", status=1).err
    )


@pytest.mark.parametrize("edit", [moved_over, lambda: moved_over("fused.onnx"), by_another_tool])
def test_the_hook_marks_what_no_save_could(repository, edit):
    diverge(edit)
    assert not shell("git status --porcelain").out
    shell("git merge tune", status=1)


@pytest.mark.parametrize(
    "committing", ["git add m.onnx && git commit -m x", "git commit m.onnx -m x"]
)
def test_the_hook_adds_a_mark_that_was_left_out(repository, committing):
    export()
    commit()
    apply("fuse")
    assert "marked the end of 'm.onnx.data'" in shell(committing).err
    assert not shell("git status --porcelain").out


def test_the_hook_commits_no_values_and_marks_nothing_for_a_variant(repository):
    export()
    commit()
    cli("apply", "m.onnx", "-c", "fuse", "-o", "fused.onnx")
    apply("prefix p")
    commit()
    export(w=3)
    shell("cp fused.onnx m.onnx")
    assert "cannot mark" in shell("git commit m.onnx -m x").err
    assert shell("git log --oneline m.onnx.data").out.count("\n") == 1


def test_a_part_that_is_cut_off_merges_with_a_fine_tune():
    def cut():
        graph = textir.load("m.onnx")
        graph.outputs = [graph.tensors()["b"].to_variable(np.float32, (1, 32))]
        textir.save(graph.cleanup(), "m.onnx")

    diverge(cut, lambda: export(w=3, v=5))
    assert set(outcomes(["merge --no-edit"])) == {6}


def test_a_marked_file_gets_a_length_for_onnx():
    export(body=TIED, location="", with_lengths=False)
    commit()
    wanted = output()
    assert "marked the end of 'w'" in apply("fold")
    onnx.checker.check_model("m.onnx", full_check=True)
    assert run(onnx.load("m.onnx"), x=X)[0][0, 0] == output() == wanted


def test_a_read_only_file_is_marked_and_stays_read_only(monkeypatch):
    export()
    commit()
    DATA.chmod(0o444)
    # Root may write anything.
    monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & 0o200))
    assert "marked the end" in apply("fuse")
    assert DATA.stat().st_mode & 0o777 == 0o444


def test_a_file_with_a_checksum_needs_no_mark():
    export()
    proto = onnx.load("m.onnx", load_external_data=False)
    for tensor in proto.graph.initializer[1:]:
        tensor.external_data.add(key="checksum", value=hashlib.sha1(DATA.read_bytes()).hexdigest())
    Path("m.onnx").write_bytes(proto.SerializeToString())
    commit()
    assert "mark" not in apply("fuse")


def test_the_driver_merges_a_weight_that_is_still_read_from_the_file(repository):
    export(v=5)
    wanted = output()
    diverge(lambda: apply("fuse"), lambda: export(v=5))
    assert set(outcomes(["rebase"])) == {wanted}
    shell("git checkout -q edit && git merge -q --no-edit tune")
    assert output() == wanted
    shell("git branch merged && git checkout -q tune")
    export(w=3, v=5)
    commit()
    shell("git merge merged", status=1)  # the merge has kept a mark


def test_a_copy_that_comes_with_another_reader_is_noticed():
    export(body="a = MatMul (x, w) y = MatMul (a, v)")
    commit()
    graph = textir.load("m.onnx")
    first, w = graph.nodes[0], graph.tensors()["w"]
    first.op, first.inputs = "Gemm", [*first.inputs, textir.Constant("sums", w.values.sum(0))]
    textir.save(graph, "m.onnx")
    assert shell("git diff --name-only").out == "m.onnx\nm.onnx.data\n"


def test_a_safetensors_file_is_not_marked():
    export(location="m.safetensors")
    commit()
    assert "cannot mark 'm.safetensors'" in apply("fuse")


def test_an_edit_that_takes_no_values_leaves_the_data_file_alone():
    export(w=3, body="y = MatMul (x, w)")
    wanted = output()
    diverge(
        lambda: apply("y = Gemm (x, w); prefix p; rename py y; rename px x"),
        **with_body("y = MatMul (x, w)"),
    )
    assert shell("git diff --name-only main edit").out == "m.onnx\n"
    assert set(outcomes()) == {wanted}


def test_two_edits_that_both_mark_the_file(repository):
    export()
    wanted = output()
    diverge(doubled, lambda: (doubled("v"), doubled("v")))  # or both would compute the same
    assert shell("git diff --name-only edit tune").out == "m.onnx\nm.onnx.data\n"
    assert not shell("git merge --no-edit tune").err
    assert output() == 8 * wanted


def shared():
    export()
    cli("apply", "m.onnx", "-c", "y = Identity (b); cleanup", "-o", "other.onnx")


def test_other_models_keep_their_data():
    shared()
    commit()
    before, wanted = DATA.read_bytes(), output("other.onnx")
    assert "marked the end of 'm.onnx.data'" in apply("cleanup", "--embed")
    assert DATA.read_bytes().startswith(before)
    assert run(onnx.load("other.onnx"), x=X)[0][0, 0] == output("other.onnx") == wanted


def test_check_does_not_take_a_mark_for_a_header():
    export(body="t = ReduceSum (w) a = MatMul (x, w) y = Mul (a, t)", location="")
    commit()
    assert "marked the end of 'w'" in apply("fold")
    assert "data file" not in cli("check", "m.onnx").out


@pytest.mark.parametrize(("tuned", "is_clean"), [({"v": 5}, True), ({"w": 3}, False)])
def test_a_shared_file_is_merged_for_all_of_its_models(repository, tuned, is_clean):
    export(**tuned)
    wanted = output()
    diverge(lambda: apply("fuse"), lambda: export(**tuned), shared)
    assert set(outcomes(["merge --no-edit"])) == {wanted if is_clean else None}


def test_a_file_that_a_model_reads_to_its_end_is_not_marked():
    export(location="", with_lengths=False)
    cli("convert", "m.onnx", "other.onnx")
    commit()
    assert "cannot mark 'w'" in apply("fuse")
    assert shell("git diff --name-only").out == "m.onnx\n"


def test_a_file_that_git_does_not_hold_is_not_marked():
    export()
    Path(".gitignore").write_text("*.data\n")
    commit()
    before = DATA.read_bytes()
    apply("fuse")
    assert DATA.read_bytes() == before


@pytest.mark.parametrize("options", [{}, {"location": "", "with_lengths": False}])
def test_undo_after_the_save(options):
    export(**options)
    commit()
    wanted = output()
    cli("m.onnx", stdin="fuse\nsave\nundo\nsave\nredo\nsave --embed\nundo\nsave")
    assert run(onnx.load("m.onnx"), x=X)[0][0, 0] == wanted
    if not options:
        assert shell("git status --porcelain").out == " M m.onnx.data\n"


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_second_save_goes_on_with_the_marked_file(is_linked):
    export(body=TIED, location="", with_lengths=False)
    wanted = output()
    if is_linked:
        shell("mv w real && ln -s real w")
    commit()
    assert "wrote" not in cli("m.onnx", stdin="fold\nsave\nundo\nsave").out
    shell("cp w copy && mv copy w")  # onnx follows no link
    assert run(onnx.load("m.onnx"), x=X)[0][0, 0] == wanted


def test_a_save_within_a_hook_or_an_alias_of_gits(monkeypatch):
    export()
    shell("mkdir sub && mv m.* sub")
    commit()
    monkeypatch.setenv("GIT_DIR", os.path.abspath(".git"))
    assert "marked the end" in apply("fuse", name="sub/m.onnx")


def test_an_error_at_each_step_leaves_every_file_as_it_was(monkeypatch):
    export()
    commit()
    graph, before = textir.fuse(textir.load("m.onnx")), files()
    for step in itertools.count():
        with monkeypatch.context() as patch:
            failing_at(step, patch, full_disk, [(os, "fsync"), (os, "replace")])
            try:
                textir.save(graph, "m.onnx")
                break
            except textir.Error:
                pass
        assert files() == before, step
    assert step == 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_leaves_a_whole_model_and_never_the_new_one_unmarked(monkeypatch):
    export()
    commit()
    wanted = output()
    for step in itertools.count():
        shell("git checkout -q .")
        if not (child := os.fork()):
            failing_at(step, monkeypatch, lambda: os._exit(9), [(os, "fsync"), (os, "replace")])
            try:
                textir.save(textir.load("m.onnx"), "m.onnx", external_data=False)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        assert output() == wanted
        assert shell("git diff --name-only").out != "m.onnx\n"
        if not killed:
            break
    assert step == 4


def test_the_hook_spares_a_file_that_the_new_model_reads_to_its_end(repository):
    export(body=TIED, location="", with_lengths=False)
    commit()
    cli("apply", "m.onnx", "-c", "fold", "-o", "new.onnx")
    assert "cannot mark 'w'" in shell("mv new.onnx m.onnx && git commit -am x").err
