"""Mistakes that leave each value within a step of some old one are found all the same."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper

import textir
from tests.analysis.test_quantization import graph_of, node
from tests.review.bulk import listed, quantised, report
from tests.review.test_quantized_weights import statuses
from tests.review.test_weights import accounts
from tests.support import run

pytestmark = pytest.mark.filterwarnings("ignore")
CHANCE = np.random.default_rng(0)
FLOATS = CHANCE.normal(size=(9, 32, 32)).astype(np.float32)
W, X = FLOATS[0], FLOATS[8, None, :4] / 8
STEP = np.float32(0.5)


def plain(values):
    return graph_of(node("y = MatMul x v"), x=X, v=values)


def scaled(numbers, scale):
    nodes = node("v = DequantizeLinear w s"), node("y = MatMul x v")
    return graph_of(*nodes, x=X, w=numbers.astype(np.int8), s=scale)


def text(old, new):
    return "\n".join(listed(report(old, new)))


@pytest.mark.parametrize("gain", [0.97, 1.03, 2.0])
def test_a_scale_that_is_off_is_a_change_however_coarse_the_steps(gain):
    new = scaled(np.round(W / STEP), STEP * np.float32(gain))
    found = accounts(plain(W), new)["w"]
    assert found["status"] == "changed"
    error = np.linalg.norm(np.round(W / STEP) * STEP * gain - W) / np.linalg.norm(W)
    assert found["relative_change"] == pytest.approx(error, rel=1e-4)
    said = text(plain(W), new).partition(" times the old values")[0].split()[-1]
    assert float(said) == pytest.approx(gain, rel=0.005)


@pytest.mark.parametrize(
    "rounding", [np.round, np.floor, np.trunc, lambda w: np.round(w + FLOATS[1] / 20)]
)
def test_values_that_are_not_at_the_nearest_step_are_counted(rounding):
    numbers = rounding(W / STEP)
    new, strays = scaled(numbers, STEP), int((np.abs(numbers - W / STEP) > 0.501).sum())
    found = accounts(plain(W), new)["w"]
    assert (found["status"], found["not_nearest"]) == ("quantised", strays)
    assert (f"{strays:,} values not rounded to the" in text(plain(W), new)) == bool(strays)
    assert ("; 1 not rounded to the nearest" in report(plain(W), new)[2]) == bool(strays)


def test_a_few_values_fit_a_factor_by_chance():
    old = np.float32([[1.3], [1.4]])
    assert accounts(plain(old), scaled(np.floor(old / STEP), STEP))["w"]["status"] == "quantised"


@pytest.mark.parametrize(("value", "status"), [(128.2, "quantised"), (125.8, "changed")])
def test_clipping_excuses_only_values_beyond_the_range(value, status):
    old, numbers = np.round(W), np.round(W)
    old[0, 0], numbers[0, 0] = value, 127
    assert accounts(plain(old), scaled(numbers, np.float32(1)))["w"]["status"] == status


def test_the_scale_of_a_lost_column_excuses_nothing():
    damaged = W / 10
    damaged[:, 5] = 0
    new = quantised(plain(damaged), per_channel=True)
    assert accounts(plain(W / 10), new)["v_quantized"]["status"] == "changed"
    assert accounts(plain(damaged), new)["v_quantized"]["status"] == "quantised"


def test_a_bias_may_be_far_smaller_than_its_step():
    old = graph_of(node("y = Add x v"), x=X, v=np.float32([0.1, *[0.01] * 31]))
    nodes = node("v = DequantizeLinear w s", axis=0), node("y = Add x v")
    new = graph_of(*nodes, x=X, w=np.int32([0, *[1] * 31]), s=np.float32([1, *[0.01] * 31]))
    assert accounts(old, new)["w"]["status"] == "quantised"


def test_a_dead_channel_may_be_too_small_to_quantise():
    old, numbers, scale = W.copy(), np.round(W / STEP), np.full(32, STEP)
    old[:, 5], numbers[:, 5], scale[5] = 1e-39, 0, 0
    assert statuses(plain(old), scaled(numbers, scale)) == {"quantised": 1}


def test_zeros_have_no_sign():
    assert statuses(scaled(W * 0, np.float32(-0.0)), plain(np.abs(W * 0))) == {"dequantised": 1}


def test_a_scale_that_is_too_small_for_float16():
    old = W / 30_000
    scale = np.abs(old).max(0) / 127
    new = scaled(np.round(old / scale), scale.astype(np.float16))
    assert statuses(plain(old), new) == {"quantised": 1}
    assert statuses(plain(old.T.copy()), new) == {"changed": 1}


def stack(numbers):
    nodes, value = [], "x"
    for at in range(len(numbers)):
        nodes += [node(f"p{at} = MatMul {value} w{at}"), node(f"t{at} = Tanh p{at}")]
        value = f"t{at}"
    stored = {f"w{at}": FLOATS[number] for at, number in enumerate(numbers)}
    return graph_of(*nodes, node(f"y = Neg {value}"), x=X, **stored)


@pytest.mark.parametrize(
    ("order", "wrong"), [([0, 1, 2, 3, 4], 0), ([0, 3, 2, 1, 4], 2), ([0, 2, 3, 1, 4], 3), ([0, 2, 3, 4], 0)]
)  # fmt: skip
def test_weights_that_swapped_places(order, wrong):
    old, new = stack(range(5)), quantised(stack(order))
    assert statuses(old, new)["changed"] == statuses(new, old)["changed"] == wrong
    assert text(old, new).count("now holds the values of") == wrong


def test_a_swap_is_found_where_no_nodes_correspond():
    def residual(order, is_fused):
        nodes, x = [], "x"
        for at in range(4):
            nodes.append(node(f"p{at} = MatMul {x} w{at}"))
            if is_fused:
                nodes.append(node(f"n{at} = ms.SkipLayerNormalization p{at} {x} gain"))
            else:
                nodes += [
                    node(f"a{at} = Add p{at} {x}"),
                    node(f"n{at} = LayerNormalization a{at} gain"),
                ]
            x = f"n{at}"
        stored = {f"w{at}": FLOATS[number] for at, number in enumerate(order)}
        return graph_of(*nodes, node(f"y = Neg {x}"), x=X, gain=FLOATS[7, 0], **stored)

    old, options = residual(range(4), False), {"DefaultTensorType": onnx.TensorProto.FLOAT}
    right, wrong = (
        quantised(residual(order, True), extra_options=options)
        for order in (range(4), [0, 3, 2, 1])
    )
    assert not statuses(old, right)["changed"]
    found = accounts(old, wrong)
    changed = {n: each["old_name"] for n, each in found.items() if each["status"] == "changed"}
    assert changed == {"w1_quantized": "w1", "w3_quantized": "w3"}


def test_a_swap_of_weights_that_are_used_side_by_side():
    def gated(gate, up):
        nodes = node("g = MatMul x gate"), node("u = MatMul x up"), node("s = Sigmoid g")
        return graph_of(*nodes, node("y = Mul s u"), x=X, gate=FLOATS[gate], up=FLOATS[up])

    assert text(gated(0, 1), quantised(gated(1, 0))).count("now holds the values of") == 2


def attention(form, order=range(6)):
    """Two layers, each with three of the floats as the weights of its queries, keys and values."""
    nodes, stored, x = [], {"x": X}, "x"
    for layer, numbers in enumerate((order[:3], order[3:])):
        q, k, v, y = (f"{name}{layer}" for name in "qkvy")
        if form == "separate":
            stored |= {
                f"w{name}": FLOATS[n] / 4 for name, n in zip((q, k, v), numbers, strict=True)
            }
            nodes += [node(f"{name} = MatMul {x} w{name}") for name in (q, k, v)]
        else:
            stored[f"w{layer}"] = np.hstack(FLOATS[list(numbers)]) / 4
        if form == "split":
            nodes.append(node(f"j{layer} = MatMul {x} w{layer}"))
            nodes.append(helper.make_node("Split", [f"j{layer}"], [q, k, v], axis=2, num_outputs=3))
        if form == "fused":
            stored["bias"] = np.zeros(96, np.float32)
            nodes.append(node(f"{y} = ms.Attention {x} w{layer} bias", num_heads=1, scale=1.0))
        else:
            nodes += [
                node(f"t{k} = Transpose {k}", perm=[0, 2, 1]),
                node(f"s{q} = MatMul {q} t{k}"),
            ]
            nodes += [node(f"p{q} = Softmax s{q}"), node(f"{y} = MatMul p{q} {v}")]
        x = y
    return graph_of(*nodes, node(f"y = Neg {x}"), **stored)


@pytest.mark.parametrize("form", ["split", "fused"])
@pytest.mark.parametrize(
    ("order", "wrong"),
    [("012345", 0), ("102345", 1), ("012354", 1), ("201345", 1), ("042315", 2), ("345012", 2)],
)
def test_the_parts_of_a_join_must_be_where_they_are_used(form, order, wrong):
    old, new = attention("separate"), attention(form, list(map(int, order)))
    assert np.allclose(run(old), run(new), atol=1e-4) == (not wrong)
    new = quantised(new)
    found = Counter(accounts(old, new)[f"w{layer}_quantized"]["status"] for layer in "01")
    assert (found["changed"], found["quantised"]) == (wrong, 2 - wrong)
    assert text(old, new).count("joined, but differs") == wrong


@pytest.mark.parametrize("form", ["split", "fused"])
def test_the_parts_of_a_join_are_of_one_layer(form):
    old, new = attention("separate"), attention(form, [0, 1, 5, 3, 4, 2])
    assert text(old, new).count("in the wrong order or place") == 2


def test_weights_of_several_layers_may_be_stored_as_one():
    split = helper.make_node("Split", ["all"], ["w0", "w1"], axis=0, num_outputs=2)
    layers = "p0 = MatMul x w0", "t0 = Tanh p0", "p1 = MatMul t0 w1", "t1 = Tanh p1", "y = Neg t1"
    new = graph_of(split, *map(node, layers), x=X, all=np.vstack(FLOATS[:2]))
    assert statuses(stack(range(2)), new) == {"joined": 1}


@pytest.mark.parametrize("form", ["split", "fused"])
def test_equal_parts_may_stand_for_each_other(form):
    order = [0, 1, 2, 3, 1, 5]
    assert not statuses(attention("separate", order), quantised(attention(form, order)))["changed"]


def test_a_part_that_is_like_no_weight_is_named_for_the_one_that_is_missing():
    found = accounts(attention("separate"), attention("split", [0, 1, 6, 3, 4, 7]))
    assert [found[name]["old_name"] for name in ("w0", "w1")] == ["wv0", "wv1"]


def test_integers_that_a_function_takes_are_not_called_new():
    new = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "my" : 1]>
        g (float[32,32] x) => (float[32,32] y) <float s = {0.5}> { y = my.Dense (x, w, s) }
        <domain: "my", opset_import: ["" : 21]>
        Dense (x, w, s) => (y) { v = DequantizeLinear (w, s)  y = MatMul (x, v) }""")
    new.graph.initializer.append(onnx.numpy_helper.from_array(np.int8(W / STEP), "w"))
    old = graph_of(node("y = Relu v"), v=W[0])
    assert accounts(old, textir.import_onnx(new))["w"]["status"] == "unread"
