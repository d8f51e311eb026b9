"""The recipes of docs/decoders.md, typed as they stand there, and judged by generating tokens."""

import re
from pathlib import Path

import numpy as np
import pytest

import textir
from tests.decoders import assert_generates_like, decoder, generated
from tests.support import ROOT, cli, names

PAGE = (ROOT / "docs" / "decoders.md").read_text("utf-8")
SHORTEN, DROP_A_BLOCK, LAST_TOKEN, SPLIT, JOIN = re.findall(r"```textir\n(.*?)```", PAGE, re.DOTALL)
WORDS = 49152


def cook(recipe, style):
    if style == "genai":
        recipe = recipe.replace("smollm/", "genai/").replace("norm", "final_norm_layernorm")
    for path in re.findall(r"^save (\w+)/", recipe, re.MULTILINE):
        Path(path).mkdir(exist_ok=True)
    said = cli(stdin=recipe)
    assert said.err == "" or ("set logits" in recipe and "`set logits type=" in said.err)
    return said.out


def stored(style, path, layers):
    Path(path).parent.mkdir()
    textir.save(decoder(style, range(layers), WORDS), path)
    return path


@pytest.fixture(params=["optimum", "genai"])
def source(request):
    folder = "genai" if request.param == "genai" else "smollm"
    return request.param, stored(request.param, f"{folder}/model.onnx", 30)


def test_without_the_last_four_layers(source):
    said = cook(SHORTEN, source[0])
    assert re.search(r"note: also removed.*", PAGE)[0] in said
    assert_generates_like(decoder(source[0], range(26), WORDS), "short/model.onnx")


def test_the_last_tokens_logits(source):
    cook(LAST_TOKEN.replace("batch_size", "batch"), source[0])
    assert textir.load("last/model.onnx").outputs[0].shape == ["batch", 1, WORDS]
    assert [p for p in textir.check(textir.load("last/model.onnx")) if "logits" in str(p)] == []
    assert_generates_like(source[1], "last/model.onnx")


def test_split_and_joined(source):
    cook(SPLIT + JOIN, source[0])
    assert_generates_like(source[1], "stages/first.onnx", "stages/second.onnx")
    assert_generates_like(source[1], "joined/model.onnx")
    whole, joined = textir.load(source[1]), textir.load("joined/model.onnx")
    assert names(whole.inputs + whole.outputs) == names(joined.inputs + joined.outputs)


def test_a_merged_decoder_without_a_layer():
    stored("merged", "t5/decoder_model_merged.onnx", 6)
    cook(DROP_A_BLOCK, "merged")
    expected = decoder("merged", [0, 1, 3, 4, 5], WORDS)
    assert_generates_like(expected, "short/decoder_model_merged.onnx")


@pytest.mark.real
@pytest.mark.filterwarnings("ignore")
def test_smollm_generates_what_pytorch_does():
    import torch

    from tests import exports

    net, prompt = exports.smollm(), [504, 3575, 282, 4649, 314]
    Path("smollm").mkdir()
    exports.with_a_cache(net, "smollm/model.onnx")

    def assert_as_pytorch(*stages):
        logits = generated(*stages, prompt=prompt)
        tokens = torch.tensor([prompt + logits.argmax(1).tolist()[:-1]])
        expected = net(tokens, use_cache=False).logits[0, len(prompt) - 1 :].detach()
        np.testing.assert_allclose(logits, expected, atol=2e-3)

    cook(SPLIT + SHORTEN + LAST_TOKEN.replace("batch_size", "batch"), "optimum")
    assert_as_pytorch("stages/first.onnx", "stages/second.onnx")
    assert_as_pytorch("last/model.onnx")
    del net.model.layers[26:]
    assert_as_pytorch("short/model.onnx")
