"""Every weight of the new model is accounted for."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import textir
from tests.review.bulk import blocks, listed, quantised, report
from tests.support import model, run
from textir.analysis.statistics import Delta
from textir.matching.compare import compare
from textir.review.weights.ledger import Ledger


def weight(graph, name):
    return graph.tensors()[name]


def accounts(old, new):
    return {
        each["name"]: each for each in json.loads(report(old, new, format="json")[0])["weights"]
    }


def tuned(count=5, frozen=()):
    graph, chance = blocks(count), np.random.default_rng(1)
    for each in graph.initializers:
        if not each.name.endswith(frozen):
            each.values = each.values + chance.normal(0, 0.02, each.shape).astype(np.float32)
    return graph


def test_a_fine_tune():
    old, new = blocks(), tuned(frozen=("_0", "_1", "gain_4"))
    lines = report(old, new)
    assert lines[1:3] == [
        "computation: graph unchanged",
        "weights:     25 tensors: 14 changed (by 2%), 11 frozen",
    ]
    assert listed(lines) == []
    assert lines[4].split() == ["blocks.0-1", "frozen"]
    before, after = (
        np.concatenate([w.values.ravel() for w in graph.initializers if w.name.endswith("_3")])
        for graph in (old, new)
    )
    share = np.linalg.norm(after - before) / np.linalg.norm(before)
    assert lines[6].split()[::2] == ["blocks.3", f"{100 * share:.2g}%"]
    assert lines[7].endswith("1 of 5 frozen")


@pytest.mark.parametrize(("changed", "kept"), [("head", "embed"), ("embed", "head")])
def test_an_untied_weight_is_listed_by_its_own_name(changed, kept):
    text = "g (float[2] x) => (float[2] y) <{}> {{ h = Mul (x, embed) y = Add (h, {}) }}"
    old = model(text.format("float[2] embed = {1, 2}", "embed"))
    new = model(text.format(f"float[2] {kept} = {{1, 2}}, float[2] {changed} = {{1, 3}}", "head"))
    (line,) = (line for line in report(old, new) if line.startswith("~"))
    assert line.startswith(f"~ {changed}: ")
    assert f"no longer tied to {kept}" in line


def test_weights_that_an_edit_left_behind_are_not_counted():
    old = model(
        "g () => (float[2] y) <float[2] a = {1, 2}, float[2] b = {3, 5}> { y = Add (a, b) }"
    )
    new = textir.fold(old.copy())
    assert [a.new.tensor.name for a in Ledger(compare(old, new)).accounts.values()] == ["y"]


def test_a_deep_model_s_chart_fits_a_screen():
    lines = report(blocks(40), tuned(40))
    assert len(lines) <= 20
    assert lines[4].split()[0] == "blocks.0-2"


def only_rows(values, old):
    values[:] = old
    values[[3, 7]] += 1


@pytest.mark.parametrize(
    ("name", "spoil", "said"),
    [
        ("bias_2", lambda values, old: values.fill(0), "now all zero"),
        ("up_2", lambda values, old: values.put(5, np.nan), "now has NaN"),
        ("up_2", only_rows, "only rows 3, 7"),
        ("up_2", lambda values, old: values[4].fill(3), "row 4 far more than the rest"),
        (
            "down_2",
            lambda values, old: np.multiply(values, 1.2, out=values),
            "× as much as its like",
        ),
        (
            "gain_2",
            lambda values, old: np.copyto(values, weight(blocks(), "gain_1").values),
            "now holds the values of gain_1",
        ),
    ],
)
def test_the_outlier_of_a_fine_tune_comes_first(name, spoil, said):
    old, new = blocks(), tuned()
    spoil(weight(new, name).values, weight(old, name).values)
    (line,) = listed(report(old, new))
    assert "blocks.2" in line
    assert name in line
    assert said in line


def test_transposed_and_reshaped_weights_are_found_wherever_they_are_read():
    old, new = blocks(2), blocks(2)
    for name, op, attrs, values in (
        ("up_0", "Transpose", {}, lambda v: v.T),
        ("bias_1", "Squeeze", {}, lambda v: v[None, :, None]),
    ):
        stored = weight(new, name)
        source = textir.Constant(f"other_{op}", np.ascontiguousarray(values(stored.values)))
        new.nodes.insert(
            0, textir.Node(op, attrs=attrs, inputs=[source], outputs=[stored.to_variable()])
        )
    found = accounts(old, new)
    assert Counter(each["status"] for each in found.values()) == {
        "same": 8,
        "transposed": 1,
        "reshaped": 1,
    }
    assert found["other_Transpose"]["old_name"] == "up_0"
    assert not json.loads(report(old, new, format="json")[0])["classes"]["weights"]
    weight(new, "other_Transpose").values[2, 3] += 1
    assert "transposed, but differs, changed by" in "\n".join(listed(report(old, new)))


def linear(values, *nodes, **more):
    nodes = nodes or [helper.make_node("MatMul", ["x", "w"], ["y"])]
    stored = [numpy_helper.from_array(v, name) for name, v in ({"w": values} | more).items()]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [32, 32])] for name in "xy"]
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "g", *ends, stored)
    return textir.import_onnx(helper.make_model(graph, ir_version=10, opset_imports=imports))


SQUARE = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)


def test_a_square_weight_transposed_in_its_place_is_a_change():
    lines = report(linear(SQUARE), linear(SQUARE.T))
    assert "1 transposed" in lines[2]
    assert listed(lines)[0].startswith("~ w: ")
    assert json.loads(report(linear(SQUARE), linear(SQUARE.T), format="json")[0])["classes"][
        "weights"
    ]


def test_a_transposed_weight_is_found_if_it_is_as_wide_as_its_sample(monkeypatch):
    monkeypatch.setattr("textir.review.weights.weight._SAMPLE", len(SQUARE))
    assert accounts(linear(SQUARE), linear(SQUARE.T))["w"]["status"] == "transposed"


def test_a_weight_stored_twice_that_is_now_stored_once():
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["t"]),
        helper.make_node("MatMul", ["t", "v"], ["y"]),
    ]
    old = linear(SQUARE, *nodes, v=SQUARE.T)
    new = linear(SQUARE, nodes[0], helper.make_node("Gemm", ["t", "w"], ["y"], transB=1))
    assert "- v: float[32,32], a transposed copy of w" in listed(report(old, new))


def test_a_cast_hides_no_other_change():
    old = blocks()
    new = textir.precision(old.copy(), "float16", run=False)
    assert {each["status"] for each in accounts(old, new).values()} == {"cast"}
    weight(new, "up_3").values[1, 2] += 0.01
    first = listed(report(old, new))[0]
    assert "cast, but differs" in first
    assert "1 of 480 values, [1,2]" in first


@pytest.mark.parametrize("per_channel", [False, True])
def test_quantised_weights_are_compared_after_dequantising(per_channel):
    old = blocks()
    new = quantised(old, per_channel=per_channel)
    found = accounts(old, new)
    assert Counter(each["status"] for each in found.values()) == {
        "same": 15,
        "quantised": 10,
        "scale": 20,
    }
    assert found["up_3_quantized"]["old_name"] == "up_3"
    np.random.default_rng(0).shuffle(weight(new, "up_3_quantized").values)
    first = listed(report(old, new))[0]
    assert "up_3" in first
    assert "quantised, but differs" in first


CHANCE = np.random.default_rng(2)


def codes(*shape):
    return CHANCE.integers(0, 256, shape).astype(np.uint8)


def scales(*shape):
    return CHANCE.uniform(0.1, 1, shape).astype(np.float32)


def dequantized(**attributes):
    node = helper.make_node("DequantizeLinear", ["w", "s", "z"], ["v"], **attributes)
    return node, helper.make_node("MatMul", ["x", "v"], ["y"])


def packed(*inputs):
    settings = {"domain": "com.microsoft", "K": 32, "N": 32, "bits": 4, "block_size": 16}
    return helper.make_node("MatMulNBits", ["x", "w", "s", *inputs], ["y"], **settings)


@pytest.mark.parametrize(
    "new",
    [
        linear(codes(32, 32), *dequantized(), s=scales(), z=codes()),
        linear(codes(32, 32), *dequantized(axis=0), s=scales(32), z=codes(32)),
        linear(codes(32, 32), *dequantized(), s=scales(32), z=codes(32)),
        linear(codes(32, 32), *dequantized(axis=0, block_size=12), s=scales(3, 32), z=codes(3, 32)),
        linear(codes(32, 2, 8), packed(), s=scales(64)),
        linear(codes(32, 2, 8), packed("z"), s=scales(64), z=codes(32)),
    ],
    ids=["tensor", "rows", "columns", "blocks", "4 bits", "4 bits with zero points"],
)
def test_dequantising_gives_what_onnxruntime_multiplies_by(new):
    (expected,) = run(new, x=np.eye(32, dtype=np.float32))
    assert accounts(linear(expected), new)["w"]["status"] == "quantised"


def test_a_new_weight_is_not_taken_for_one_that_lives_on():
    old, new = blocks(2), blocks(3)
    weight(new, "gain_2").values = weight(old, "gain_1").values * np.float32(1.1)
    assert accounts(old, new)["gain_2"]["status"] == "new"


def test_rows_are_summed_across_chunks():
    old, new = np.random.default_rng(0).normal(size=(2, 7 * 5))
    pieces = zip(np.split(old, [3, 4, 17]), np.split(new, [3, 4, 17]), strict=True)
    delta = Delta.of(pieces, (7, 5))
    np.testing.assert_allclose(delta.rows, np.square(new - old).reshape(7, 5).sum(1))
    assert delta.cosine == pytest.approx(old @ new / np.linalg.norm(old) / np.linalg.norm(new))


def test_an_infinity_is_no_cast():
    cast = SQUARE.astype(np.float16)
    assert listed(report(linear(SQUARE), linear(cast)))[0].startswith("~ w: float[32,32] → float16")
    cast[1, 2] = np.inf
    assert (
        "cast, but differs, differs by infinity" in listed(report(linear(SQUARE), linear(cast)))[0]
    )


def test_one_code_of_a_quantised_weight():
    old, new = (
        linear(np.zeros((32, 32), np.uint8), *dequantized(), s=np.float32(0.5), z=np.uint8(3))
        for _ in "ab"
    )
    weight(new, "w").values[1, 2] = 1
    assert "[1,2] -1.5 → -1.0" in listed(report(old, new))[0]


def test_a_weight_that_its_quantiser_has_wiped_out_comes_first():
    old = blocks()
    new = quantised(old)
    weight(new, "up_3_quantized").values[:] = 0
    weight(new, "up_3_scale").values = np.array(50, np.float32)
    first = listed(report(old, new))[0]
    assert "up_3" in first
    assert "quantised, error 100%" in first


def with_first(value, values):
    return np.concatenate([np.array([value], values.dtype), values.ravel()])


NUDGED = SQUARE * np.float32(1 + 2e-7)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (SQUARE, NUDGED, "rounded"),
        (with_first(-1e9, SQUARE), with_first(-1e9, SQUARE + 1), "changed"),
        (with_first(1, SQUARE), with_first(np.inf, NUDGED), "changed"),
        (np.arange(32) + 2**40, np.arange(32) + 2**40 + 1, "changed"),
    ],
    ids=["rounding", "one huge value", "infinity", "integers"],
)
def test_only_rounding_is_called_so(old, new, status):
    assert accounts(linear(old), linear(new))["w"]["status"] == status
    assert listed(report(linear(old), linear(new)))[0].startswith("~ w: ")


def sparse(values, places, dims):
    parts = (
        numpy_helper.from_array(np.float32(values), "w"),
        numpy_helper.from_array(np.int64(places)),
    )
    proto = textir.export_onnx(linear(SQUARE))
    del proto.graph.initializer[:]
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dims))
    return textir.import_onnx(proto)


def test_sparse_weights_are_compared_by_their_entries():
    huge = 10**7, 10**7
    old = sparse([1, 2], [3, 10**7 + 5], huge)
    (line,) = listed(report(old, sparse([1, 4], [[0, 3], [1, 5]], huge)))
    assert "[1,5] 2.0 → 4.0" in line
    assert report(old, sparse([1, 2, 0], [[0, 3], [1, 5], [2, 2]], huge))[0].startswith(
        "no changes"
    )
    dense = linear(np.eye(5, dtype=np.float32))
    assert report(sparse([1] * 5, range(0, 25, 6), (5, 5)), dense)[0].startswith("no changes")


@pytest.mark.parametrize("lost", [0, 1], ids=["old", "new"])
def test_a_weight_that_cannot_be_read_is_neither_changed_nor_dropped(lost):
    pair = [linear(SQUARE), quantised(linear(SQUARE)) if lost else linear(SQUARE)]
    proto = textir.export_onnx(pair[lost])
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="data", size_threshold=500)
    Path("data").unlink()
    pair[lost] = textir.load("m.onnx")
    assert {each["status"] for each in accounts(*pair).values()} - {"scale"} == {"unread"}


def test_a_changed_string_is_shown():
    old, new = (np.array([f"word{i}" for i in range(20)], object) for _ in "ab")
    new[7] = "other"
    assert listed(report(linear(old), linear(new))) == [
        '~ w: string[20], 1 of 20 values, [7] "word7" → "other"'
    ]
