"""Source texts in real git."""

import json
from pathlib import Path

import numpy as np
import pytest

import textir
from tests.git.test_merging import branches, commit, driver
from tests.support import cli, model, run, shell

pytestmark = pytest.mark.usefixtures("plain_repository")

# Without a format line, only its name says that this is source.
TEXT = """<ir_version: 10, opset_import: ["" : 18]>
g (float[n,4] x) => (float[n,2,2] y)
{
  for i in 0..2 {
    [blocks.{i}] x = Block (x)
  }
  y = Reshape (x, [n, x.shape[1] // 2, 2])  # in pairs
}

Block (x) => (y)
{
  # The gate.
  gate   =   Elu <alpha = 1.5> (x) * self.gain
  h = LeakyRelu <alpha = 0.5> (gate) + Selu <gamma = 2.0> (x)
  y = h - Abs (x)
}

weights {
  float[4] blocks.0.gain = {1, 2, 3, 4}
  float[4] blocks.1.gain = {5, 6, 7, 8}
  float[4] blocks.2.gain = {9, 8, 7, 6}
}
"""


def store(text):
    Path("m.onnxsrc").write_text(text)


def edited(text, *changes):
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return text


LONGER = [("0..2", "0..3"), ("weights {\n", "weights {\n  float[4] blocks.3.gain = {2, 3, 5, 7}\n")]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([("1.5> (x) * self.gain", "2.5> (x) * self.gain  # ours")], [("Abs (x)", "Neg (x)  # b")]),
        ([("alpha = 0.5", "alpha = 0.25")], [("gamma = 2.0", "gamma = 3.0")]),
        ([("Abs (x)", "Abs (Tanh (x))")], LONGER),
        (
            [("0..2", "0..1"), ("  float[4] blocks.2.gain = {9, 8, 7, 6}\n", "")],
            [("Abs (x)", "Abs (Exp (x))")],
        ),
        ([("{1, 2, 3, 4}", "{1, 2, 3, 5}")], [("# in pairs", "# two by two"), ("Elu", "Celu")]),
        ([("  # The gate.\n", "")], [("  y = h", "  # At last.\n  h = Exp (h)\n  y = h")]),
    ],
    ids=[
        "two statements",
        "one statement",
        "a longer loop",
        "a shorter loop",
        "a weight",
        "comments",
    ],
)
def test_both_edits_and_all_else_stay_as_written(repository, ours, theirs):
    branches(store, TEXT, edited(TEXT, *ours), edited(TEXT, *theirs))
    shell("git merge --no-edit other")
    assert Path("m.onnxsrc").read_text() == edited(TEXT, *ours, *theirs)


def test_edits_of_a_statement_that_one_side_broke_into_lines():
    ours = edited(TEXT, ("0.5> (gate) +", "0.25> (gate)  # ours\n      +"))
    theirs = edited(TEXT, ("gamma = 2.0> (x)", "gamma = 3.0> (x)  # theirs"))
    merged = driver("m.onnxsrc", TEXT, ours, theirs)[0].decode()
    for part in ("# ours", "# theirs", "# in pairs", "# The gate.", "gate   =   Elu"):
        assert part in merged
    store(merged)
    found = textir.load("m.onnxsrc")
    store(edited(TEXT, ("0.5>", "0.25>"), ("2.0>", "3.0>")))
    x = np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4)
    np.testing.assert_array_equal(run(found, x=x), run(textir.load("m.onnxsrc"), x=x))


def test_a_real_conflict_leaves_a_source_text_to_finish(repository):
    ours = edited(TEXT, ("0.5>", "0.25>"))
    branches(store, TEXT, ours, edited(TEXT, ("0.5>", "0.75>"), ("Abs", "Neg")))
    assert "m.conflict.onnxsrc" in shell("git merge --no-edit other", status=1).err
    assert Path("m.onnxsrc").read_text() == ours
    marked = Path("m.conflict.onnxsrc").read_text()
    assert marked.count("<<<<<<<") == 1
    head, _, rest = marked.partition("<<<<<<< ours\n")
    kept, _, rest = rest.partition("=======\n")
    Path("m.conflict.onnxsrc").write_text(head + kept + rest.partition("theirs\n")[2])
    store(edited(ours, ("Abs", "Neg")))
    assert not textir.diff("m.onnxsrc", "m.conflict.onnxsrc")


def test_a_new_layer_cannot_follow_an_edit_that_changed_the_weights_with_the_function():
    both = [("1, 2, 3, 4", "0.5, 1, 1.5, 2"), ("Abs", "Neg")]
    ours, theirs = edited(TEXT, *both), edited(TEXT, *LONGER)
    assert "conflict" in driver("m.onnxsrc", TEXT, ours, theirs, status=1)[1]


ONE_MORE = [
    ("  y = Reshape", "  [last] x = Block (x)\n  y = Reshape"),
    ("weights {\n", "weights {\n  float[4] last.gain = {2, 3, 5, 7}\n"),
]
SHARED = (
    TEXT.partition("weights")[0] + "weights {\n  float[4] blocks.{0..2}.gain = {1, 2, 3, 4}\n}\n"
)


@pytest.mark.parametrize(
    ("base", "theirs"),
    [(TEXT, ONE_MORE), (SHARED, [("0..2", "0..1")]), (SHARED, [("0..2", "0..4")])],
)
def test_a_changed_function_serves_however_many_calls(base, theirs):
    ours = ("0.5>", "0.25>")
    merged = driver("m.onnxsrc", base, edited(base, ours), edited(base, *theirs))[0].decode()
    assert merged == edited(base, ours, *theirs)


def test_a_new_call_cannot_follow_an_edit_that_changed_the_function_with_its_calls():
    ours = edited(
        TEXT, ("h - Abs (x)", "Abs (x) - h"), ("x = Block (x)", "x = Block (x)\n    x = -x")
    )
    assert "conflict" in driver("m.onnxsrc", TEXT, ours, edited(TEXT, *ONE_MORE), status=1)[1]


def test_lines_that_join_into_a_model_that_neither_side_meant_conflict():
    ours = edited(TEXT, ("  h = LeakyRelu <alpha = 0.5> (gate)", "  h = gate"))
    theirs = edited(TEXT, ("alpha = 0.5", "alpha = 0.75"))
    assert "conflict" in driver("m.onnxsrc", TEXT, ours, theirs, status=1)[1]


CHAIN = """g (float[n,4] x) => (float[?] y) {
  [first] one = Relu (x)
  [second] two = Relu (one)
  [third] three = Relu (two)
  [fourth] four = Relu (three)
  [measure] dims = Shape (four)
  [zero] at = Constant <value = int64[1] {0}> ()
  [pick] count = Gather (dims, at)
  [width] wide = Constant <value = int64[1] {4}> ()
  [times] total = Mul (count, wide)
  [flatten] y = Reshape (four, total)
}"""


@pytest.mark.parametrize("name", ["twin", "other"])
def test_the_merged_map_gives_the_original_names(repository, name):
    ours = [("[second] two = Relu (one)", "[a] twin = Relu (one)\n[b] b = Tanh (twin)\n[c] c = Exp (b)\n[second] two = Relu (c)")]  # fmt: skip
    theirs = [("[fourth] four = Relu (three)", f"[d] {name} = Erf (three)\n[fourth] four = Relu ({name})")]  # fmt: skip
    versions = (model(edited(CHAIN, *changes)) for changes in ([], ours, theirs))
    branches(lambda graph: textir.save(graph, "m.onnxsrc"), *versions)
    assert "Shape" not in Path("m.onnxsrc").read_text()
    shell("git merge --no-edit other")
    merged, wanted = textir.load("m.onnxsrc"), model(edited(CHAIN, *ours, *theirs))
    assert {n.name: n.op for n in merged.nodes} == {n.name: n.op for n in wanted.nodes}
    made = {node.name: node.outputs[0].name for node in merged.nodes}
    assert len(set(made.values())) == len(made)
    assert all(made[n.name] == n.outputs[0].name for n in wanted.nodes if n.name != "d")
    assert (made["d"] == name) == (name != "twin")


def test_diff_review_and_a_saved_patch(repository):
    store(TEXT)
    commit()
    store(changed := edited(TEXT, ("0.5>", "0.25>")))
    patch = shell("git diff").out
    assert "alpha: 0.5 → 0.25" in patch
    shell("git diff > .git/patch && git checkout -q . && git apply .git/patch")
    assert Path("m.onnxsrc").read_text() == changed
    commit()
    assert "alpha: 0.5 → 0.25" in cli("review", "HEAD~..HEAD", status=1).out


def test_review_reads_the_map_of_each_commit(repository):
    textir.save(model(CHAIN), "m.onnx")
    commit()
    cli("convert", "m.onnx", "m.onnxsrc")
    Path("m.onnx").unlink()
    commit()
    assert "identical" in cli("review", "HEAD~..HEAD").out
    textir.save(model(CHAIN.replace("[second]", "[renamed]")), "m.onnxsrc")
    commit()
    assert shell("git diff --name-only HEAD~").out == "m.onnxsrc.map\n"
    report = json.loads(cli("review", "HEAD~..HEAD", "--format", "json", status=1).out)
    assert [each["renamed"] for each in report["models"]] == [1]


def weighted(*names):
    graph = model("g (float[400] x) => (float[400] y) { y = Relu (x) }")
    for name in names:
        values = np.arange(400, dtype=np.float32) + ord(name)
        node, weight = graph.nodes[0], textir.Constant(f"{name}.weight", values)
        result = textir.Variable(f"with_{name}")
        graph.nodes.insert(0, textir.Node("Add", "", {}, [node.inputs[0], weight], [result]))
        node.inputs[0] = result
    return graph


def test_the_log_shows_source_in_which_a_new_weight_is_one_line(repository):
    for names in ("ab", "abc"):
        Path("m.onnx.data").unlink(missing_ok=True)
        textir.save(weighted(*names), "m.onnx", external_data=True)
        commit()
    log = shell("git log -p -1 m.onnx").out.splitlines()
    changed = [line for line in log if line.startswith(("+ ", "- ")) and "float[400] " in line]
    assert changed == ['+  float[400] c.weight = "in a data file"']
    assert "#: textir 3 source" in shell("git blame m.onnx").out


def test_the_log_shows_that_weights_have_changed_places(repository):
    textir.save(weighted(*"ab"), "m.onnx", external_data=True)
    commit()
    graph = textir.load("m.onnx")
    a, b = (graph.tensors()[f"{name}.weight"] for name in "ab")
    a.data, b.data = b.data, a.data
    textir.save(graph, "m.onnx")
    commit()
    assert "+# Checksum of the weights' places" in shell("git log -p -1 m.onnx").out


def test_prune_keeps_what_a_source_text_and_its_map_refer_to():
    textir.save(weighted(*"abc"), "m.onnx", external_data=True)
    with open("m.onnx.data", "ab") as stream:
        stream.write(b"what only the map knows of")
    Path("t").mkdir()
    cli("convert", "m.onnx", "t/m.onnxsrc")
    Path("t/weights", "0" * 32).write_text("unused")
    text = Path("t/m.onnxsrc").read_text()
    Path("t/m.onnxsrc").write_text(text.replace("=>", "=> ("))
    assert "none is removed" in cli("prune", "t", "--delete", status=2).err
    Path("t/m.onnxsrc").write_text(text.partition("\n")[2].replace("Relu (", "Relu (lost + "))
    assert "removed 1 of 5" in cli("prune", "t", "--delete").out
    Path("t/m.onnxsrc").write_text(text)
    cli("convert", "t/m.onnxsrc", "t/m.onnx")
    assert Path("t/m.onnx.data").read_bytes() == Path("m.onnx.data").read_bytes()


@pytest.mark.parametrize("is_ignored", [True, False])
def test_prune_costs_no_commit_a_weight(is_ignored):
    Path(".gitignore").write_text("weights/\n" * is_ignored)
    Path("t").mkdir()
    textir.save(weighted("a"), "t/m.onnxsrc")
    text = Path("t/m.onnxsrc").read_text()
    Path("t/m.onnxsrc").write_text(text.replace("=>", "=> ("))
    commit()
    for name in "cb":
        textir.save(weighted(name), "t/m.onnxsrc")
    commit()
    assert f"removed {1 if is_ignored else 2} of 3" in cli("prune", "t", "--delete").out
    shell("git checkout -q HEAD~ -- t")
    Path("t/m.onnxsrc").write_text(text)
    assert textir.load("t/m.onnxsrc").tensors()["a.weight"].values[0] == ord("a")


def test_an_earlier_install_gets_the_new_patterns(repository):
    attributes = Path(".git/info/attributes")
    whole = attributes.read_text()
    earlier = [line for line in whole.splitlines(True) if "onnxsrc" not in line.lower()]
    attributes.write_text("".join(earlier))
    cli("git", "install")
    assert attributes.read_text() == whole
    assert shell("git check-attr merge m.onnxsrc m.onnxsrc.map").out.count(": textir") == 2


@pytest.mark.parametrize("by", ["save", "hook"])
def test_a_source_text_that_replaces_a_binary_marks_its_data(repository, by):
    textir.save(weighted(*"ab"), "m.onnx", external_data=True)
    commit()
    before = Path("m.onnx.data").read_bytes()
    said = cli("convert", "m.onnx", "m.onnxsrc" if by == "save" else "new.onnxsrc").out
    assert ("marked the end of 'm.onnx.data'" in said) == (by == "save")
    Path("m.onnx").unlink()
    commit()
    assert len(Path("m.onnx.data").read_bytes()) > len(before)


def test_a_layer_that_one_side_set_apart_stays_one_call():
    store(TEXT)
    cli("apply", "m.onnxsrc", "-c", "blocks.1.gate = blocks.1.gate * 2", "-o", "theirs.onnxsrc")
    ours, theirs = edited(TEXT, *LONGER), Path("theirs.onnxsrc").read_text()
    merged = driver("m.onnxsrc", TEXT, ours, theirs)[0].decode()
    assert (merged.count("[blocks.1]"), merged.count("* 2.0"), merged.count("=>")) == (1, 1, 3)
