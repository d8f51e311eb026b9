"""Going on after a difference, and naming it."""

import numpy as np
import pytest

import textir
from tests.proving.interpreting import proof_of
from tests.stacks import FORMS, STYLES, Normed
from textir.ir.walk import all_constants, all_nodes
from textir.matching.compare import compare
from textir.proving.alignment import Alignment
from textir.proving.prove import prove


def model(body, inputs="float[N,4,4] x, float[4,4] w", outputs="float[] y"):
    return f'<ir_version: 9, opset_import: ["" : 18]> g ({inputs}) => ({outputs}) {{ {body} }}'


def places(old, new, **ends):
    proof = proof_of(model(old, **ends), model(new, **ends))
    assert not proof and not proof.reason
    return [
        (place.where, [n.op for n in place.old_nodes], [n.op for n in place.new_nodes])
        for place in proof.unproved
    ]


def fused(graph):
    return textir.fuse(textir.opset(graph, 23))


TAIL = "c = MatMul (b, w) d = Tanh (c) y = Softmax (d)"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("b = Relu (a)", "b = Erf (a)", ("b", ["Relu"], ["Erf"])),
        ("b = Relu (a)", "r = Relu (a) b = Erf (r)", ("b", [], ["Erf"])),
        ("r = Relu (a) b = Erf (r)", "b = Relu (a)", ("b", ["Erf"], [])),
        ("b = Add (a, x)", "b = Add (a, a)", ("b", ["Add"], ["Add"])),
        (
            "b = Transpose <perm = [0, 2, 1]> (a)",
            "b = Transpose <perm = [1, 0, 2]> (a)",
            ("b", ["Transpose"], ["Transpose"]),
        ),
    ],
)
def test_one_change_is_one_small_place(old, new, expected):
    old, new = (f"a = Sin (x) {middle} {TAIL}" for middle in (old, new))
    assert places(old, new, inputs="float[4,4,4] x, float[4,4] w") == [expected]


def test_a_change_is_found_between_rewrites_that_share_no_name_or_operator():
    old = "p = Add (x, x) a = Sin (p) b = Mul (a, a) c = Cos (b) y = Sub (c, x)"
    new = """
        two = Constant <value_float = 2.0> ()
        q = Mul (x, two) r = Sinh (q) s = Pow (r, two) t = Cos (s) u = Neg (x) y = Add (u, t)
    """
    assert places(old, new) == [("a", ["Sin"], ["Sinh"])]


def test_two_changes_are_two_places_in_running_order():
    old = f"a = Sin (x) e = Exp (a) f = Abs (e) b = Relu (f) {TAIL}"
    new = old.replace("Sin", "Cos").replace("Tanh", "Erf")
    assert [where for where, *_ in places(old, new)] == ["a", "d"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("style", STYLES)
def test_a_constant_amid_a_fusion_is_the_only_place(style, form):
    old = Normed(style, 4, form=form).graph()
    assert proof_of(old, fused(old.copy()))
    proof = proof_of(old, fused(Normed(style, 4, form=form, gains=[0.5, 0.5, 0.6, 0.5]).graph()))
    assert len(proof.unproved) == (2 if form == "if" else 1)
    for place in proof.unproved:
        assert [node.op for node in place.old_nodes][-1] == "Mul" and len(place.old_nodes) < 4
        assert style == "bare" or "blocks.2" in place.layer


def test_each_weight_of_a_fine_tune_is_a_place_of_one_node():
    old, new = Normed("legacy", 3).graph(), Normed("legacy", 3).graph()
    tuned = [c for c in all_constants(new) if c.data.count >= 8]
    for constant in tuned:
        constant.values = constant.values + np.linspace(0, 0.01, constant.shape[-1], dtype="f4")
    unproved = proof_of(old, new).unproved
    assert sorted(place.where for place in unproved) == sorted(c.name for c in tuned)
    assert {len(place.new_nodes) for place in unproved} == {1}


def test_a_sum_that_differs_is_one_place_though_every_layer_reads_it():
    old, new = Normed("legacy", 4).graph(), Normed("legacy", 4).graph()
    (bias,) = (c for c in all_constants(new) if c.name == "embed.bias")
    bias.values = bias.values + 1
    assert [place.layer for place in proof_of(old, fused(new)).unproved] == ["embed"]


def test_values_after_a_place_have_counterparts():
    old, new = (model(f"a = {op} (x) b = Relu (a) {TAIL}") for op in ("Sin", "Cos"))
    equal = proof_of(old, new).equal
    assert {a.name: b.name for a, b in equal.items()} == {name: name for name in "xwabcdy"}


def test_an_output_that_is_lost_or_a_default_that_changed_is_a_place():
    body = "y = Neg (x) z = Abs (x)"
    proof = proof_of(model(body, outputs="float[] y, float[] z"), model(body))
    assert [(p.where, p.reason) for p in proof.unproved] == [
        ("z", "the new model lacks this output")
    ]
    old, new = (model("y = Mul (x, s)", f"float[4] x, float s = {{{s}}}") for s in (1, 2))
    assert [(p.where, p.reason) for p in proof_of(old, new).unproved] == [
        ("s", "its default changed")
    ]


def test_a_size_that_only_the_new_model_demands_is_a_place():
    there_and_back = """
        pair = Constant <value_ints = [2, 16]> ()
        dims = Shape (x) flat = Reshape (x, pair) y = Reshape (flat, dims)
    """
    proof = proof_of(model("y = Identity (x)"), model(there_and_back))
    assert not proof
    assert "only in the new model, N must be 2" in [place.reason for place in proof.unproved]
    assert proof_of(model(there_and_back), model("y = Identity (x)"))


def test_an_assumption_is_printed_only_where_it_is_needed():
    def guarded(filler, last="Identity (safe)"):
        return model(f"""
            zero = Constant <value_float = {filler}> ()
            p = Softmax (x) bad = IsNaN (p) safe = Where (bad, zero, p) y = {last}
        """)

    assert proof_of(guarded(0.0), guarded(0.0, "Max (safe)")).assumes == []
    for other in (guarded(1.0), model("y = Softmax (x)")):
        proof = proof_of(guarded(0.0), other)
        assert proof and proof.assumes == ["no row of attention is wholly masked"]


def test_inputs_that_nothing_fits_are_no_proof():
    proof = proof_of(*(model("y = Neg (x)", f"float[{size}] x") for size in (2, 3)))
    assert not proof and proof.reason == "no value of 'x' fits both models"


def test_an_attempt_ends_when_its_time_is_up():
    old = Normed("legacy", 2).graph()
    new = fused(old.copy())
    assert any(node.op == "RMSNormalization" for node in all_nodes(new))
    proof = prove(Alignment(compare(old, new)), seconds=0)
    assert not proof and proof.reason == "it would take more than 0 seconds"


def test_a_node_that_two_read_is_the_place_where_it_was_taken_out():
    old = "s = Sin (x) r = Relu (s) a = Exp (r) b = Cos (r) y = Mul (a, b)"
    assert places(old, old.replace("r = Relu (s)", "").replace("(r)", "(s)")) == [
        ("r", ["Relu"], [])
    ]


@pytest.mark.parametrize("band", [1 << 23, 0])
@pytest.mark.parametrize("spot", [None, (0, 0), (149, 129)])
def test_a_transposed_weight_is_read_to_its_last_value(spot, band, monkeypatch):
    monkeypatch.setattr("textir.proving.transposed._BLOCK", 4000)
    monkeypatch.setattr("textir.proving.tables._BAND", band)
    values = np.random.default_rng(0).normal(size=(150, 130)).astype("f4")
    old, new = (
        textir.parse(
            model(body, "float[N,150] x").replace(
                "=> (float[] y)", "=> (float[] y) <float w = {0}>"
            )
        )
        for body in ("y = MatMul (x, w)", "y = Gemm <transB = 1> (x, w)")
    )
    old.tensors()["w"].values = values.copy()
    if spot:
        values[spot] += 1
    new.tensors()["w"].values = values.T.copy()
    assert bool(proof_of(old, new)) == (spot is None)


def test_a_fine_tune_amid_a_fusion_has_a_place_for_each_tuned_weight():
    old, new = (Normed("bare", 3, gains=[1, 1, 1]).graph() for _ in range(2))
    tuned = [c for c in all_constants(new) if c.data.count >= 8]
    for constant in tuned:
        noise = np.random.default_rng(0).uniform(0.98, 1.02, constant.shape).astype("f4")
        constant.values = constant.values * noise
    unproved = proof_of(old, fused(new)).unproved
    ends = [place.new_nodes[-1].op for place in unproved]
    assert ends == ["Gemm", *["RMSNormalization", "Gemm", "Gemm"] * 3]


def test_the_answer_alone_needs_no_places():
    old, new = (textir.parse(model(f"y = {op} (x)")) for op in ("Sin", "Cos"))
    proof = prove(Alignment(compare(old, new)), finds_places=False)
    assert not (proof or proof.unproved or proof.reason)


def test_a_reader_that_skips_a_node_is_the_place_if_the_node_is_still_there():
    old = "s = Sin (x) r = Relu (s) a = Exp (r) b = Cos (r) y = Mul (a, b)"
    assert places(old, old.replace("Exp (r)", "Exp (s)")) == [("a", ["Exp"], ["Exp"])]


def test_a_factor_that_became_1_is_shown_on_both_sides():
    old, new = (
        f"k = Constant <value_float = {k}> () a = Sin (x) b = Mul (a, k) {TAIL}" for k in (2.0, 1.0)
    )
    assert places(old, new) == [("b", ["Mul"], ["Mul"])]


def test_an_unread_node_of_an_unknown_operator_is_a_place():
    proof = proof_of(model("y = Neg (x)"), model("y = Neg (x) z = Frobnicate (x)"))
    assert [place.reason for place in proof.unproved] == ["only the new model needs Frobnicate"]


def test_a_dim_without_a_name_is_not_one_that_is_named_after_it():
    inputs = 'float[?] x, float["x[0]"] w'
    assert not proof_of(*(model(f"y = Shape ({name})", inputs, "int64[1] y") for name in "xw"))


def test_the_operands_of_an_old_broadcast_have_an_order():
    old, new = (
        model(f"y = Add <broadcast = 1> ({both})").replace('"" : 18', '"" : 6')
        for both in ("x, w", "w, x")
    )
    assert not proof_of(old, new)
