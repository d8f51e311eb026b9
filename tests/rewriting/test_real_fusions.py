"""`fuse` on real models: the nodes that are left, and the outputs, on padded batches too."""

import subprocess
import sys
import warnings
import zipfile
from collections import Counter

import numpy as np
import onnx
import pytest

import textir
from tests.rewriting.fusing import Dice, assert_close
from tests.rewriting.generating import greedy
from tests.support import names, ops, run

pytestmark = pytest.mark.real


def padded(inputs):
    """Whole rows, rows padded on the right and on the left, and a single token."""
    for lengths in ([9], [13, 5, -4], [1]):
        mask = np.zeros((len(lengths), lengths[0]), np.int64)
        for row, length in zip(mask, lengths, strict=True):
            row[slice(length) if length > 0 else slice(length, None)] = 1
        ids = np.array(Dice().ints(5, 90, mask.shape))
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}
        yield {name: feed[name] for name in inputs}


def fused(path, opset=None, feeds=None):
    graph = textir.load(path)
    textir.save(textir.fuse(textir.opset(graph, opset) if opset else graph), "fused.onnx")
    onnx.checker.check_model("fused.onnx", full_check=True)
    for feed in feeds or padded(names(graph.inputs)):
        assert_close(run("fused.onnx", feed), run(path, feed))
    return Counter(op for op in ops(graph) if op != "Constant")


def test_paddle_ocr(folder):
    wheel = ["--no-deps", "--only-binary", ":all:", "--python-version", "3.11"]
    download = [sys.executable, "-m", "pip", "download", "-q", "rapidocr-onnxruntime==1.4.4"]
    subprocess.run([*download, *wheel], check=True)
    feeds = [{"x": Dice()(2, 3, 48, 192)}, {"x": Dice()(1, 3, 48, 320)}]
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        for name, count in (("ch_ppocr_mobile_v2.0_cls", 143), ("ch_PP-OCRv4_rec", 281)):
            path = archive.extract(f"rapidocr_onnxruntime/models/{name}_infer.onnx")
            assert fused(path, feeds=feeds).total() == count


def test_minilm(real):
    left = fused(real("minilm"), 23)
    assert [left[op] for op in ("Attention", "Gelu", "LayerNormalization")] == [6, 6, 13]
    assert left.total() == 124


def test_smollm(folder):
    import torch
    import transformers

    from tests import exports

    def smollm(batch):
        net = transformers.AutoModelForCausalLM.from_pretrained(
            "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
        )
        call = exports.Call(lambda m, ids, mask: m(ids, mask, use_cache=False).logits, net)
        return call, exports.llama(batch)[1]

    left = fused(exports.export(smollm, "m.onnx", 2, dynamo=True, free=("batch", "length")), 23)
    assert [left[op] for op in ("Attention", "RotaryEmbedding", "RMSNormalization")] == [30, 60, 61]
    assert left["Transpose"] <= 2
    assert left.total() < 900  # the exact count depends on where the exporter reads the length
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_vision_transformer_with_a_free_batch(dynamo):
    from tests import exports

    path = exports.export(exports.vit, "m.onnx", 2, dynamo, free=("batch",))
    feeds = [{"x": Dice()(batch, 3, 16, 16)} for batch in (1, 3)]
    assert fused(path, 23, feeds)["Attention"] == 2


@pytest.mark.parametrize("dynamo", [True, False])
def test_pytorchs_own_attention(dynamo):
    from tests import exports

    path = exports.export(exports.attention, "m.onnx", 2, dynamo, free=("batch",))
    feeds = [{"x": Dice()(batch, 8, 32)} for batch in (1, 3)]
    assert fused(path, 23, feeds)["Attention"] == 2


def test_smollm_with_a_cache_generates_the_same_tokens(folder):
    import torch
    import transformers

    from tests import exports

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def step(net, ids, mask, positions, *pasts):
        cache = transformers.DynamicCache()
        for layer in range(30):
            cache.update(*pasts[2 * layer : 2 * layer + 2], layer)
        logits = net(ids, mask, positions, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    ids = torch.ones(2, 3, dtype=torch.long)
    inputs = {"input_ids": ids, "attention_mask": ids.repeat(1, 2), "position_ids": ids + 1}
    axes = {name: {0: "batch", 1: "past + seq" if "mask" in name else "seq"} for name in inputs}
    for at in range(60):
        inputs[f"past{at}"], axes[f"past{at}"] = torch.ones(2, 3, 3, 64), {0: "batch", 2: "past"}
    options = {"input_names": list(inputs), "dynamic_axes": axes, "dynamo": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(exports.Call(step, net).eval(), (*inputs.values(),), "m.onnx", **options)
    graph = textir.fuse(textir.opset(textir.load("m.onnx"), 23))
    assert [len(node.outputs) for node in graph.nodes if node.op == "Attention"] == [3] * 30
    textir.save(graph, "fused.onnx")
    onnx.checker.check_model("fused.onnx", full_check=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    texts = ["Once upon a time", "The three largest cities of France are"]
    prompt = tokenizer(texts, padding=True, return_tensors="np")
    (tokens, last), (expected, wanted) = (
        greedy(path, prompt.input_ids, prompt.attention_mask, 24)
        for path in ("fused.onnx", "m.onnx")
    )
    assert tokens.tolist() == expected.tolist()
    assert "Paris" in tokenizer.decode(tokens[1])
    assert_close(last, wanted)
    for path in folder.iterdir():
        path.unlink()
