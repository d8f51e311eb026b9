"""Pairs that look equal to one step of the prover, and models that could keep it busy for ever."""

import itertools

import onnx
import pytest

import textir
from tests.proving.formulas import proof_between, protos, runs_differ
from tests.proving.interpreting import proof_of
from textir.proving.proof import Assumption
from textir.proving.tables import blocks

BARE = "Softmax(Where(p, x, -inf))"
GUARDED = f"Where(IsNaN({BARE}), 0.0, {BARE})"
LOW = "Softmax(Where(p, x, LOWEST))"
PEAK = "ReduceMax(Where(p, x, -inf), [1])"
PRUNED = "x @ (W * f32([0, 1, 1, 1]))"
LARGEST = "ReduceMax(Abs(Compress(x, Reshape(x > 9.0, [-1]))))"
HOT = "Softmax(x + f32([0, inf, 0, 1]))"

UNEQUAL = [
    (f"Relu({LARGEST})", LARGEST),
    ("x", f"x + {LARGEST} * 0.0"),
    (f"Where(IsNaN({HOT}), 0.0, {HOT})", HOT),
    ("x * 0.0", "Softmax(Where(p, x, inf)) * 0.0"),
    ("Softmax(Where(p, x * 1e9, -inf))", "Softmax(Where(p, Cast(Cast(x, to=FLOAT16), to=FLOAT) * 1e9, -1e4))"),
    ("ReduceProd(Expand(2.0, Shape(x)), [0])", "ReduceMax(Expand(2.0, Shape(x)), [0])"),
    ("ReduceProd(Expand(2, Shape(x)), [1])", "ReduceMax(Expand(2, Shape(x)), [1])"),
    (f"Where(q, {PEAK}, 0.0)", f"Cast(q, to=FLOAT) * {PEAK}"),
    (f"Max({PEAK}, LOWEST)", PEAK),
    (f"Concat({PRUNED}, x @ W, axis=0)", f"Concat({PRUNED}, x @ np.hstack([W[::-1, :1], W[:, 1:]]), axis=0)"),
    ("Cast(b, to=INT64) * 2**62 < 0", "Cast(b, to=FLOAT) * 2.0**62 < 0.0"),
    ("x ** f32([2, 3, 4, 5])", "x ** f32([2.0000002, 3, 4, 5])"),
]  # fmt: skip


@pytest.mark.parametrize(("old", "new"), UNEQUAL)
def test_what_differs_is_not_proved(old, new):
    assert runs_differ(old, new, is_hard=True)
    assert proof_between(old, new).unproved


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"Where(q, {BARE}, 0.0)", f"Cast(q, to=FLOAT) * {BARE}"),
        (f"Sin({GUARDED}) + Cos({GUARDED})", f"Sin({GUARDED}) + Cos({BARE})"),
        (f"Concat({GUARDED}, {BARE}, axis=0)", f"Concat({BARE}, {GUARDED}, axis=0)"),
        (f"Concat({LOW}, {LOW}, axis=0)", f"Concat({LOW}, {BARE}, axis=0)"),
    ],
)
def test_a_way_past_a_guard_names_the_assumption(old, new):
    assert runs_differ(old, new, is_hard=True)
    proof = proof_between(old, new)
    assert proof.proved and proof.assumptions == [Assumption.NO_MASKED_ROW]


def test_a_guard_that_both_models_keep_needs_no_assumption():
    proof = proof_between(GUARDED, f"-(-{GUARDED})")
    assert proof.proved and not proof.assumptions


def test_weights_in_missing_files_of_one_name_are_not_proved_equal(tmp_path):
    graphs = []
    for name, proto in zip("ab", protos("x @ W + y", "y + x @ U"), strict=True):
        (folder := tmp_path / name).mkdir()
        path = str(folder / "model.onnx")
        onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
        (folder / "weights").unlink()
        graphs.append(textir.load(path))
    proof = proof_of(*graphs)
    assert not proof.proved and "cannot be read" in proof.reason


@pytest.mark.parametrize(("dim", "is_name"), [("N", True), ("None", False), ("-1", False)])
def test_only_dims_with_a_real_name_are_equal(dim, is_name):
    both = protos("Shape(x)", "Shape(y)")
    for value in (value for proto in both for value in proto.graph.input):
        value.type.tensor_type.shape.dim[0].dim_param = dim
    assert proof_of(*map(textir.import_onnx, both)).proved == is_name


@pytest.mark.parametrize(("mode", "is_equal"), [("linear", True), ("bilinear", False)])
def test_a_mode_that_an_opset_renamed(mode, is_equal):
    call = "GridSample(image, Transpose(image, perm=[0, 2, 3, 1]), mode={!r})".format
    old, new = f"16: {call('bilinear')}", f"20: {call(mode)}"
    assert proof_between(old, new).proved == is_equal


def test_an_attention_with_a_scale_of_0_has_no_formula():
    assert not proof_between("23: Attention(K * 0.0, K, V)", "23: Attention(K, K, V, scale=0.0)")


def test_a_huge_constant_is_not_worked_out():
    huge = "Pad(R, [10**12, 0]) * 2.0"
    assert proof_between(f"{huge} + ReduceSum(x)", f"{huge} - -ReduceSum(x)").proved


def test_the_blocks_of_a_huge_table_are_not_listed_first():
    first, second = itertools.islice(blocks([range(2**60)], 4), 2)
    assert (first, second) == ((range(4),), (range(4, 8),))
