"""The recipes that start from an export, run as the docs give them on tiny models of their kind."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.support import ROOT, assert_allclose, cli, names, ops, run

pytestmark = [
    pytest.mark.real,
    pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "legacy"]),
]
PAGE = (ROOT / "docs" / "recipes.md").read_text("utf-8")


def cooked(source, network, dynamo, free):
    """Export a network as `source`, and type its recipe. Return the file that this saves."""
    from tests import exports

    exports.export(getattr(exports, network), source, 2, dynamo, free)
    (recipe,) = re.findall(rf"```textir\n(open {source}\n.*?)```", PAGE, re.DOTALL)
    said = cli(stdin=recipe)
    assert (said.err, "warning" in said.out) == ("", False)
    result = recipe.split()[-1]
    onnx.checker.check_model(result, full_check=True)
    return result


def padded_batch(rows, length, dtype=np.int64):
    ids = np.random.default_rng(0).integers(5, 90, (rows, length))
    mask = np.arange(length) < length - 2 * np.arange(rows)[:, None]
    return {"input_ids": ids.astype(dtype), "attention_mask": mask.astype(dtype)}


def assert_close(got, expected, share=1e-4):
    assert_allclose(got, expected, 0, share * np.abs(expected).max())


def weights(path):
    return [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer]


def test_resnet(dynamo):
    (prepare,) = re.findall(r"`prepare.onnxtxt`:\n\n```onnxtxt\n(.*?)```", PAGE, re.DOTALL)
    Path("prepare.onnxtxt").write_text(prepare, "utf-8")
    result = cooked("resnet50.onnx", "resnet", dynamo, ["batch"])

    colours = np.array([[200, 10, 10], [10, 200, 10], [10, 10, 200]])[:, None, None]
    image = (colours + np.random.default_rng(0).integers(0, 50, (3, 224, 224, 3))).astype(np.uint8)
    pixels = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    (logits,) = run("resnet50.onnx", pixels=pixels.transpose(0, 3, 1, 2).astype("f"))
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    scores, classes = run(result, image=image)
    assert_close(scores, -np.sort(-expected)[:, :5], 3e-3)
    assert_close(scores, np.take_along_axis(expected, classes, 1), 3e-3)
    assert {weight.dtype.name for weight in weights(result) if weight.size > 5} == {"float16"}
    assert names(textir.load(result).outputs) == ["scores", "classes"]


def test_minilm(dynamo):
    result = cooked("minilm.onnx", "bert", dynamo, ["batch", "seq"])
    assert textir.load(result).outputs[0].shape == ["batch", "seq", 32]
    for feed in (padded_batch(1, 5), padded_batch(4, 11)):
        for optimise in (False, True):
            assert_close(run(result, feed, optimise)[0], run("minilm.onnx", feed)[0])


def test_smollm(dynamo):
    result = cooked("smollm.onnx", "llama", dynamo, ["batch", "seq"])
    found = ops(textir.load(result))
    counted = ("Attention", "RotaryEmbedding", "RMSNormalization", "Softmax")
    assert [found.count(op) for op in counted] == [2, 4, 5, 0]
    assert [weight.size for weight in weights(result)].count(100 * 32) == 1
    for size in ((1, 5), (4, 11)):
        (got,) = run(result, padded_batch(*size, np.int32))
        assert_close(got, run("smollm.onnx", padded_batch(*size))[0])
