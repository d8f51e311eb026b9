"""Networks from both of PyTorch's exporters, and MiniLM, against textir's own rewrites."""

import pytest

import textir
from tests.proving.interpreting import proof_of

pytestmark = pytest.mark.real

REWRITES = {
    "simplify": textir.simplify,
    "fuse": lambda graph: textir.fuse(textir.opset(graph, 23)),
    "outline": textir.outline,
}


def assert_rewrites_are_proved(graph):
    for name, rewrite in REWRITES.items():
        proof = proof_of(graph, rewrite(graph.copy()))
        assert proof, (name, proof.json())


def test_minilm(real):
    assert_rewrites_are_proved(textir.load(real("minilm")))


@pytest.mark.parametrize(
    ("network", "free"),
    [("llama", ("batch", "seq")), ("vit", ("batch",)), ("resnet", ("batch",))],
)
def test_two_exporters_agree(network, free):
    from tests import exports

    make = getattr(exports, network)
    legacy, dynamo = (
        textir.load(exports.export(make, f"{is_dynamo}.onnx", 2, is_dynamo, free))
        for is_dynamo in (False, True)
    )
    proof = proof_of(legacy, dynamo)
    assert proof, proof.json()
    assert_rewrites_are_proved(legacy)
    assert_rewrites_are_proved(dynamo)
