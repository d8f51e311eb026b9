"""The source text of networks as PyTorch's two exporters write them."""

import re

import pytest

import textir
from tests.source.support import Stored, code
from tests.support import assert_same_bits, run, wire

pytestmark = pytest.mark.real


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["llama", "bert", "vit", "resnet", "lstm"])
def test_an_export_reads_as_source_and_comes_back(name, dynamo):
    from tests import exports

    net, inputs = exports.seeded(getattr(exports, name), 2)
    free = ("batch", "seq") if name in ("llama", "bert") else ("batch",)
    path = exports.write(net, inputs, "m.onnx", dynamo, free)
    graph = textir.load(path)
    textir.save(graph, "whole.onnx", external_data=False)
    graph = textir.load("whole.onnx")
    text, stored = code(graph), Stored(graph)
    assert not re.search(r"\b(Constant|Shape) [<(]|_output_|onnx::|val_\d", text)
    assert max(map(len, text.splitlines())) <= 120
    assert text.count("Softmax") == (name in ("llama", "bert", "vit"))
    assert stored.form.is_sugared and wire(stored.read()) == wire(graph)
    feed = {key: value.numpy() for key, value in inputs.items()}
    assert_same_bits(run(stored.read(map_content=None), feed), run(graph, feed))
