"""The drivers and `review`, in real git, with and without Git LFS."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import textir
from tests.stacks import stack
from tests.support import cli, floats, model, run, shell, wire, write

WEIGHTS = ", ".join(["1"] * 400)
TEXT = f"""g (float[400] x) => (float[400] y) <float[400] w = {{{WEIGHTS}}}> {{
  a = LeakyRelu <alpha = 0.5> (x)
  b = Elu <alpha = 1.5> (a)
  y = Mul (b, w)
}}"""


@pytest.fixture(params=["plain", "lfs"])
def repository(request, plain_repository):
    if request.param == "lfs":
        if not shutil.which("git-lfs"):
            pytest.skip("git-lfs is not installed")
        shell("git lfs install --local && git lfs track '*.onnx' '*.data'")
    cli("git", "install")
    commit(TEXT)
    return request.param


def commit(text=None):
    if text:
        write("m.onnx", text)
    shell("git add -A && git commit -qm change")


def test_diff_log_and_show(repository):
    write("m.onnx", TEXT.replace("0.5", "0.25"))
    assert "alpha: 0.5 → 0.25" in shell("git diff").out
    commit()
    assert shell("git cat-file blob HEAD:m.onnx | head -c 7").out.startswith("version") == (
        repository == "lfs"
    )
    shell(
        "git mv m.onnx 'new name.onnx' && git commit -qm move && git rm -q *.onnx && git commit -qm gone"
    )
    log = shell("git log -p").out
    assert re.search(r"^\+ .*LeakyRelu <alpha = 0.25> \(x\)", log, re.M)
    assert re.search(r"^-  y = .* \* w$", log, re.M)
    assert "m.onnx → new name.onnx" in shell("git diff HEAD~2 HEAD~1").out
    assert "new name.onnx: deleted · 3 nodes" in shell("git show --ext-diff").out


def test_review_reads_data_from_the_commits(repository):
    Path("sub").mkdir()
    textir.save(textir.load("m.onnx"), "sub/e.onnx", external_data=True)
    textir.save(textir.load("m.onnx"), "sub/t.onnxtxt")
    commit()
    Path("sub/e.onnx.data").write_bytes(np.full(400, 3, np.float32).tobytes())
    graph = textir.load("m.onnx")
    graph.tensors()["w"].values[0] = 2
    textir.save(graph, "sub/t.onnxtxt")
    Path("broken.onnx").write_text("nonsense")
    commit()
    shutil.rmtree("sub")
    report = json.loads(cli("review", "HEAD~1..HEAD", "--format", "json", status=1).out)
    found = {
        m["path"]: [c["differing"] for c in m.get("changes", ())] or m["status"]
        for m in report["models"]
    }
    assert found == {"broken.onnx": "unreadable", "sub/t.onnxtxt": [1], "sub/e.onnx": [400]}
    for name in ("text", "markdown", "html", "unified"):
        assert "sub/e.onnx" in cli("review", "HEAD~2...HEAD", "--format", name, status=1).out
    assert cli("review", "HEAD..HEAD").out == "no model has changed\n"
    assert "no commit 'nope'" in cli("review", "nope..HEAD", status=2).err


@pytest.mark.slow
def test_the_log_shows_layers_and_leaves_no_change_unseen(repository):
    def changed_lines(graph):
        textir.save(graph, "s.onnx", external_data=True)
        commit()
        lines = shell("git show -U0 -- s.onnx").out.partition("@@")[2].splitlines()
        return [line[1:].strip() for line in lines if line.startswith("+")]

    changed_lines(stack("dynamo"))
    (notes,) = changed_lines(stack("dynamo", line=12))
    assert notes.startswith("# Checksum of the model")
    assert "Tanh (" in changed_lines(stack("dynamo", activation="Tanh"))[0]
    graph = stack("dynamo", blocks=4, activation="Tanh")
    graph.initializers = dict(reversed(graph.initializers.items()))  # every offset moves
    added = changed_lines(graph)
    assert [line for line in added if "blocks.1" in line] == []
    assert 'float[16,32] blocks.3.up.weight = "in a data file"' in added
    assert any("places in them" in line for line in added)
    assert "for i in 0..3" in shell("git blame HEAD -- s.onnx").out


def test_textconv_needs_no_external_data_however_small():
    text = 'g () => (float[2] y) { k = Constant <value = float[2] = ["location": "k"]> () y = Neg (k) }'
    Path("e.onnx").write_bytes(wire(model(text)))
    assert '= "in a data file"' in cli("git", "textconv", "e.onnx").out


def test_review_reads_the_map_from_the_commits(repository):
    for line in (11, 12):
        textir.save(stack("dynamo", line=line), "s.onnxtxt", layered=True)
        commit()
    assert shell("git diff --name-only HEAD~1").out == "s.onnxtxt.map\n"
    shell("rm -r weights s.onnxtxt.map")
    assert "15 metadata fields" in cli("review", "HEAD~1..HEAD", status=1).out


def merge(ours, theirs, status):
    shell("git checkout -qb other")
    commit(theirs)
    shell("git checkout -q main")
    commit(ours)
    return shell("git merge --no-edit other", status=status)


def test_a_clean_merge_of_neighbouring_edits(repository):
    merge(TEXT.replace("0.5", "0.25"), TEXT.replace("1.5", "2.0").replace("{1,", "{9,"), status=0)
    assert shell("git status --porcelain").out == ""
    assert shell("git cat-file blob HEAD:m.onnx | head -c 7").out.startswith("version") == (
        repository == "lfs"
    )
    (y,) = run("m.onnx", x=floats(*[-4] * 400))
    np.testing.assert_allclose(y[:2], np.array([9, 1]) * 2 * np.expm1(-1), rtol=1e-6)


def test_a_conflict_keeps_our_file_and_says_how_to_finish(repository):
    ours = TEXT.replace("0.5", "0.25").replace("b = ", "z = ").replace("(b,", "(z,")
    theirs = TEXT.replace("0.5", "0.75").replace("b = ", "t = ").replace("(b,", "(t,")
    said = merge(ours, theirs.replace("{1,", "{9,"), status=1).err
    assert "both sides changed LeakyRelu 'a', in its alpha: 0.25 or 0.75" in said
    assert Path("m.onnx").read_bytes() == write("ours.onnx", ours).read_bytes()
    conflict = Path("m.conflict.onnxtxt")
    lines = conflict.read_text().splitlines()
    assert lines.count("<<<<<<< ours") == 1  # and none for the names
    conflict.write_text(
        "\n".join(
            line for line in lines if line[:3] not in ("<<<", "===", ">>>") and "0.25" not in line
        )
    )
    shell(next(line for line in said.splitlines() if "textir convert" in line))
    assert textir.load("m.onnx").tensors()["w"].values[0] == 9


@pytest.mark.parametrize("scope", [(), ("--global",)])
def test_install_twice_and_uninstall(repository, scope):
    cli("git", "uninstall")
    before = shell("git config -l; git check-attr -a m.onnx").out
    for _ in range(2):
        cli("git", "install", *scope)
    assert shell("git config --get-all diff.textir.textconv").out.count("\n") == 1
    assert ("diff: textir" in shell("git check-attr -a m.onnx").out) == (
        not scope or repository == "plain"
    )
    cli("git", "uninstall", *scope)
    assert shell("git config -l; git check-attr -a m.onnx").out == before


def test_a_saved_diff_goes_through_the_filters(repository):
    edited = write("m.onnx", TEXT.replace("0.5", "0.25")).read_bytes()
    shell("git diff --binary > .git/p && git checkout -q . && git apply .git/p")
    assert Path("m.onnx").read_bytes() == edited
