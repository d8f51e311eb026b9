"""A merge is held to what proofs say about its sides."""

from pathlib import Path

import numpy as np
import pytest

import textir
from tests.git.test_merging import branches
from tests.git.test_three_way import assert_computes, edited, g
from tests.support import model, shell
from textir.merging import version_proofs
from textir.merging.merge import merge, merge_by_structure
from textir.proving.proof import Proof

NET = g(
    "a = Mul (x, w) b = Relu (a) c = Mul (b, v) d = Sin (c) e = Elu (d) y = Cos (e)",
    "float[4] w = {1,2,3,4}, float[4] v = {8,6,4,2}",
)
BY_NODE = "a = Mul (x, w)→k = Constant <value = float {2}> () h = Div (x, k) a = Mul (h, w)"
BY_WEIGHT = "{1,2,3,4}→{0.5,1,1.5,2}"
RESCALED = f"{BY_WEIGHT}|{{8,6,4,2}}→{{16,12,8,4}}"
RENAMED = " x)→ in)|(x,→(in,| y)→ out)|y = →out = "
PROBED = " y)→ y, float[2,4] z)|y = →z = Abs (d) y = "
FED = " x)→ x, float[2,4] m)|Cos (e)→Add (e, m)"
TWICE, REWRITTEN = "the same change, each in its own way", "computes the same as the base"

#: Ours, theirs, and words of the reason.
CONFLICTS = {
    "one fix twice": (BY_NODE, BY_WEIGHT, TWICE),
    "one fix twice, and a new name": (BY_NODE, f"{BY_WEIGHT}|{RENAMED}", TWICE),
    "one fix twice, and a new output": (f"{BY_NODE}|{PROBED}", BY_WEIGHT, TWICE),
    "one fix twice, and another": (f"{BY_NODE}|Elu→Tanh", BY_WEIGHT, "keep only one"),
    "one fix twice, and two others": (f"{BY_NODE}|Elu→Tanh", f"{BY_WEIGHT}|Cos→Neg", "keep only one"),
    "rescaled weights, activation": (RESCALED, "Relu→Tanh", REWRITTEN),
    "rescaled weights and new names": (f"{RESCALED}|{RENAMED}", "Relu→Tanh", REWRITTEN),
    "rescaled weights, new input": (RESCALED, f"Relu→Tanh|{FED}", REWRITTEN),
    "rescaled weights, probe between": (RESCALED, PROBED.replace("(d)", "(b)"), REWRITTEN),
}  # fmt: skip
CLEAN = {
    "a later edit": (RESCALED, "Elu→Tanh"),
    "new names": (f"{RESCALED}|{RENAMED}", "Elu→Tanh"),
    "a new output": (f"{RESCALED}|{PROBED}", "Elu→Tanh"),
    "a new input": (RESCALED, FED),
    "a free batch": (f"{RESCALED}|[2,→[N,", "Elu→Tanh"),
    "two different fixes": (BY_NODE, "{1,2,3,4}→{5,6,7,9}"),
}


def sides_of(text, *edits):
    return model(text), *(edited(text, edit) for edit in edits)


@pytest.mark.parametrize("case", CONFLICTS)
def test_a_merge_that_computes_something_else_is_a_conflict(case):
    *edits, reason = CONFLICTS[case]
    for order in (edits, edits[::-1]):
        assert merge_by_structure(*sides_of(NET, *order)).graph
        result = merge(*sides_of(NET, *order))
        assert result.graph is None
        assert reason in result.conflicts[0].reason


@pytest.mark.parametrize("case", CLEAN)
def test_a_right_merge_stays_clean(case):
    for order in (CLEAN[case], CLEAN[case][::-1]):
        result = merge(*sides_of(NET, *order))
        assert (result.conflicts, result.remarks) == ([], [])
        assert_computes(result.graph, edited(NET, "|".join(CLEAN[case])))


def test_a_side_is_equivalent_only_at_the_sizes_of_the_base():
    text = g("a = ReduceSum (x, n) b = Sin (a) y = Cos (b)", "int64[1] n = {0}", "float[1,4] y")
    text = text.replace("[2,4] x", "[1,4] x")
    edits = "[1,4] x→[N,4] x|ReduceSum→ReduceMean", "[1,4] x→[N,4] x|Cos→Neg"
    assert_computes(merge(*sides_of(text, *edits)).graph, edited(text, f"{edits[0]}|Cos→Neg"))


def test_a_proof_that_is_given_up_leaves_a_warning(monkeypatch):
    answers = iter([Proof(proved=True), Proof(reason="a formula grew too large")])
    monkeypatch.setattr(version_proofs, "prove", lambda *_: next(answers))
    result = merge(*sides_of(NET, RESCALED, "Elu→Tanh"))
    assert result.graph
    assert result.remarks == ["the merge was not checked by proof: a formula grew too large"]


def test_no_proof_begins_once_the_time_is_spent(monkeypatch):
    monkeypatch.setattr(version_proofs, "BUDGET", 0)
    result = merge(*sides_of(NET, BY_NODE, BY_WEIGHT))
    assert result.graph
    assert result.remarks == ["the merge was not checked by proof: that would take too long"]


@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt", "m.onnxsrc"])
def test_one_fix_twice_in_git(repository, name):
    """A text holds only the hash of this weight, and their version of it is not on disk."""
    values = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32)

    def version(weight, body="y = MatMul (x, w)"):
        graph = model(g(body, "float[1] w = {0}, float k = {255}", "float[2,64] y"))
        graph.tensors()["w"].values = weight
        return textir.cleanup(graph)

    by_node = version(values, "h = Div (x, k) y = MatMul (h, w)")
    branches(
        lambda graph: textir.save(graph, name), version(values), by_node, version(values / 255)
    )
    ours = Path(name).read_bytes()
    assert TWICE in shell("git merge --no-edit other", status=1).err
    assert Path(name).read_bytes() == ours
