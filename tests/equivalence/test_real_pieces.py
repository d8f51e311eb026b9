"""MiniLM against the forms that onnxruntime gives it, each with one planted change."""

import onnxruntime
import pytest

import textir
from tests.equivalence import planting
from textir.equivalence.verifying import verify_comparison
from textir.matching.compare import compare

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def forms(real, tmp_path_factory):
    from onnxruntime.transformers.optimizer import optimize_model

    folder, path = tmp_path_factory.mktemp("forms"), str(real("minilm"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "extended.onnx")
    onnxruntime.InferenceSession(path, options)
    optimize_model(path, "bert", 12, 384).save_model_to_file(str(folder / "fused.onnx"))
    return {file.stem: file for file in folder.glob("*.onnx")} | {"quantized": real("minilm_q")}


def verdict_on(real, path, plant=None):
    new = textir.load(path)
    if plant:
        plant(new, 3)
    verdict = verify_comparison(compare(textir.load(real("minilm")), new))
    assert len(list(verdict.lines())) <= 22
    return verdict


def test_the_optimised_form_agrees(real, forms):
    verdict = verdict_on(real, forms["extended"])
    assert verdict and all(piece.agrees for piece in verdict.pieces)


@pytest.mark.parametrize(
    ("form", "plant", "layer"),
    [
        ("extended", planting.swapped_operands, "layer.3.output.LayerNorm"),
        ("extended", planting.attribute, "layer.3.attention.self"),
        ("extended", planting.position_row, "position_embeddings"),
        ("fused", planting.constant, "layer.3.intermediate.dense"),
        ("fused", planting.rerouted_residual, "layer.3.output"),
        ("fused", planting.word_row, "word_embeddings"),
    ],
)
def test_a_planted_change_is_the_only_culprit(real, forms, form, plant, layer):
    verdict = verdict_on(real, forms[form], plant)
    assert verdict.outcome == "differ"
    assert [piece.layer for piece in verdict.pieces if not piece.agrees] == [layer]


def test_a_shuffled_weight_is_first_in_the_quantized_form(real, forms):
    first, second = verdict_on(real, forms["quantized"], planting.shuffled_weight).pieces[:2]
    assert first.layer == "layer.3.output.dense" and first.error > 1 > second.error
