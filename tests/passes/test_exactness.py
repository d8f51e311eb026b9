"""Edits keep a model valid, and its outputs the same to the bit."""

import re

import numpy as np
import onnx
import pytest

import textir
from tests.older import is_older
from tests.random_graphs import random_feeds, random_text
from tests.support import assert_same_bits, assert_valid, real_feed, run, wire

EDITS = {
    "fold": textir.fold,
    "fold_constants": lambda graph: graph.fold_constants().cleanup().toposort(),
    "cleanup": lambda graph: textir.cleanup(graph, node_outputs=True),
    "simplify": textir.simplify,
    "prefix": lambda graph: textir.prefix(graph, "v", keep_io=True),
    "inline": textir.inline,
    "infer": textir.infer,
    "opset": lambda graph: textir.opset(graph, 21),
}


@pytest.mark.parametrize("edit", EDITS)
def test_random_graphs(edit):
    for seed in range(40):
        original = textir.parse(random_text(seed))
        graph = EDITS[edit](original.copy())
        assert_valid(graph)
        for feed in random_feeds():
            assert_same_bits(run(graph, feed), run(original, feed))
        assert wire(textir.parse(textir.to_text(graph))) == wire(graph)
        if edit != "prefix":
            assert wire(EDITS[edit](graph.copy())) == wire(graph), seed


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


#: onnx 1.19 expects NaN for a norm of 0, an int8 that wraps around, and corners that do not align.
SINCE_CORRECTED = r"test_(l2normalization|qlinearmatmul_.D_int8|resize_downsample_scales_\w+_align)"


def test_operator_models_fold_to_their_expected_outputs(operator_cases):
    folded = 0
    for case in operator_cases:
        inputs, expected = case.data_sets[0]
        graph = textir.import_onnx(case.model)
        if is_older("onnx") and re.match(SINCE_CORRECTED, case.name):
            continue
        if len(graph.nodes) > 12 or any(value.type != "tensor_type" for value in graph.inputs):
            continue
        for tensor, value in zip(graph.inputs, inputs, strict=True):
            tensor.to_constant(as_array(value))
        graph.inputs, graph.ir_version = [], max(graph.ir_version, 4)
        graph.fold_constants()
        for output, value in zip(graph.outputs, expected, strict=True):
            if isinstance(output, textir.Constant):
                folded += 1
                got, wanted = output.values, as_array(value)
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
                if got.dtype.kind in "Oiub":
                    np.testing.assert_array_equal(got, wanted, case.name)
                else:
                    loose = 1e-2 if got.itemsize < 4 else 1e-3
                    np.testing.assert_allclose(
                        got.astype(complex), wanted.astype(complex), loose, 1e-3, err_msg=case.name
                    )
    assert folded > (900 if is_older("onnx") or is_older("onnxruntime") else 1200)


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "pinned", "after_fold", "after_simplify"),
    [
        ("minilm", False, 491, 321),
        ("minilm", True, 318, 317),
        ("piper", False, 2985, 1678),
        ("kokoro_q", False, 3397, 3155),
    ],
)
def test_real_models(real, name, pinned, after_fold, after_simplify):
    feeds = [real_feed(name, length) for length in ([128] if pinned else [3, 17])]
    expected = [run(real(name), feed) for feed in feeds]
    for edit, count in (
        (lambda g: textir.cleanup(textir.fold(g)), after_fold),
        (textir.simplify, after_simplify),
    ):
        graph = textir.load(real(name))
        if pinned:
            textir.dims(graph, batch_size=1, sequence_length=128, report=pytest.fail)
        assert len(edit(graph).nodes) == count
        for feed, outputs in zip(feeds, expected, strict=True):
            assert_same_bits(run(graph, feed), outputs)
