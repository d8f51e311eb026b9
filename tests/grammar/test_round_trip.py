"""A model becomes text and comes back byte for byte."""

import filecmp
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings

import textir
from tests.any_model import any_models
from tests.conftest import REAL_MODELS
from tests.edge_models import edge_models
from tests.older import is_older
from tests.support import assert_same_bits, cli, real_feed, run, wire


def assert_round_trip(proto, is_judged=True, **options):
    graph = textir.import_onnx(proto)
    assert wire(graph.copy()) == proto.SerializeToString()
    textir.save(graph, "m.onnxtxt", **options)
    again, text = textir.load("m.onnxtxt"), Path("m.onnxtxt").read_text("utf-8")
    assert textir.export_onnx(again).SerializeToString() == proto.SerializeToString()
    assert textir.to_text(again) == text
    assert not again.layout.document.warnings
    if is_judged:
        onnx.parser.parse_model(text)


@pytest.mark.parametrize("inline", [None, 0, "all"])
@pytest.mark.parametrize("name", edge_models())
def test_edge_models(name, inline):
    assert_round_trip(edge_models()[name], inline=inline)


def test_operator_models(operator_cases):
    assert len(operator_cases) > 1600
    for case in operator_cases:
        assert_round_trip(case.model)


@settings(max_examples=200)
@given(any_models)
def test_any_model(encoded):
    """An older onnx.parser lacks the quotes that nearly all of these need."""
    assert_round_trip(onnx.ModelProto.FromString(encoded), is_judged=not is_older("onnx"))


def test_scikit_learn_forest():
    from skl2onnx import to_onnx
    from sklearn.datasets import load_iris
    from sklearn.ensemble import RandomForestClassifier

    x, y = load_iris(return_X_y=True)
    forest = RandomForestClassifier(20, random_state=0).fit(x, y)
    assert_round_trip(to_onnx(forest, x[:1].astype(np.float32)))
    assert max(map(len, Path("m.onnxtxt").read_text().splitlines())) < 200


@pytest.mark.real
def test_dynamo_export():
    import torch

    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    proto = torch.onnx.export(layer, (torch.ones(2, 5, 16),), dynamo=True).model_proto
    assert proto.graph.node[0].metadata_props
    assert_round_trip(proto)


@pytest.mark.real
@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models(real, name):
    cli("convert", real(name), "m.onnxtxt")
    cli("convert", "m.onnxtxt", "m.onnx")
    assert filecmp.cmp("m.onnx", real(name), shallow=False)
    assert Path("m.onnxtxt").stat().st_size < 2_500_000
    if name == "minilm":
        feed = real_feed(name)
        assert_same_bits(run(onnx.load("m.onnxtxt"), feed), run(real(name), feed))
