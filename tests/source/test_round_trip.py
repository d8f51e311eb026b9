"""A source text and its map give the same bytes back, and the text alone computes the same."""

import filecmp
from pathlib import Path

import onnx
import pytest
from hypothesis import given, settings

import textir
from tests.analysis.sized_graphs import Maker
from tests.any_model import any_models
from tests.conftest import REAL_MODELS
from tests.edge_models import edge_models
from tests.random_graphs import random_feeds, random_text
from tests.source.support import Stored, assert_round_trip, transformer
from tests.stacks import FORMS, STYLES, Masked, Normed, export
from tests.support import assert_same_bits, assert_valid, cli, model, real_feed, run
from textir.files import read_model_text
from textir.grammar.document import Document
from textir.source.text import Source

#: What only the standard text and its notes can say.
WITHOUT_SUGAR = {
    *("tensor_size_mismatch", "tensor_segment", "external_data", "sparse_initializer"),
    *("nan_payloads_typed", "strings_with_escapes", "non_utf8_attrs"),
    *("non_utf8_string_tensor", "quantization_annotation"),
    *("training_info", "device_configurations", "incomplete_types", "attr_empty_lists"),
    *("attr_message_lists", "attr_sparse_tensors", "attr_without_type"),
    *("subgraph_shadows_outer_names", "unknown_fields", "empty_model"),
}


def without_map(proto):
    return Stored(textir.import_onnx(proto)).read(map_content=None)


@pytest.mark.parametrize("name", edge_models())
def test_edge_models(name):
    assert assert_round_trip(edge_models()[name]) or name in WITHOUT_SUGAR
    printed = Source(textir.import_onnx(edge_models()[name])).print()
    read_model_text(Document(printed.text), printed.weights.__getitem__)


@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.real)])
def test_operator_models(operator_cases, step):
    assert all(assert_round_trip(case.model) for case in operator_cases[::step])


@settings(max_examples=150)
@given(any_models)
def test_any_model(encoded):
    proto = onnx.ModelProto.FromString(encoded)
    assert_round_trip(proto)
    printed = Source(textir.import_onnx(proto)).print()  # which nothing has confirmed
    read_model_text(Document(printed.text), printed.weights.__getitem__)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(seed):
    proto = textir.export_onnx(model(random_text(seed, 25)))
    assert assert_round_trip(proto)
    for feed in random_feeds():
        assert_same_bits(run(without_map(proto), feed), run(proto, feed))


@pytest.mark.parametrize("start", range(0, 120, 40))
def test_random_graphs_of_sizes(start):
    for seed in range(start, start + 40):
        assert assert_round_trip(Maker(seed).model()), seed


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("style", STYLES)
def test_stacks(style, form):
    proto = Masked(style, form=form).proto()
    assert assert_round_trip(proto)
    assert_valid(alone := without_map(proto))
    assert_same_bits(run(alone, Masked.feed(form)), run(proto, Masked.feed(form)))


def test_the_sample():
    assert assert_round_trip(textir.export_onnx(transformer()))


def test_weights_listed_as_inputs():
    proto = Normed("legacy").proto()
    for tensor in proto.graph.initializer:
        proto.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    for version, inputs in ((3, 1), (8, len(proto.graph.input))):
        proto.ir_version = version
        assert assert_round_trip(proto)
        alone = textir.export_onnx(without_map(proto))
        onnx.checker.check_model(alone)
        assert_same_bits(run(alone, Normed.feed()), run(proto, Normed.feed()))
        assert version == 3 or len(alone.graph.input) == inputs


def convert_and_back(path):
    for folder in ("text", "back"):
        Path(folder).mkdir()
    cli("convert", path, "text/m.onnxsrc")
    cli("convert", "text/m.onnxsrc", f"back/{Path(path).name}")
    for file in Path("back").iterdir():
        assert filecmp.cmp(file, Path(path).with_name(file.name), shallow=False)
    return Path("text/m.onnxsrc").read_text("utf-8")


@pytest.mark.parametrize("style", STYLES)
def test_files_and_data_files_come_back(style):
    assert convert_and_back(export(style)) == cli("print", "--source", "m.onnx").out
    assert len(list(Path("back").iterdir())) == 1 + (style == "dynamo")
    assert cli("print", "text/m.onnxsrc").out == cli("print", "m.onnx").out


@pytest.mark.real
@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models(real, name):
    assert convert_and_back(real(name)).startswith("#: textir 3 source")
    if name.startswith("minilm"):
        Path("text/m.onnxsrc.map").unlink()
        feed = real_feed(name)
        assert_same_bits(run(textir.load("text/m.onnxsrc"), feed), run(real(name), feed))


def test_a_slice_of_a_weight_keeps_its_own_bounds():
    graph = model(
        """g (float[n] x) => (y)
        <float[5] w = {1, 2, 3, 4, 5}, int64[1] zero = {0}, int64[1] one = {1}>
        { s = Shape (x)  y = Slice (w, zero, s, zero, one) }"""
    )
    assert "[:n]" in Stored(graph).text
    assert assert_round_trip(textir.export_onnx(graph))


def test_zeros_without_their_field_and_doc_strings_of_attributes_go_in_the_map():
    proto = textir.export_onnx(transformer())
    text = Stored(textir.import_onnx(proto)).text
    for attribute in (attribute for node in proto.graph.node for attribute in node.attribute):
        attribute.doc_string = "said\nso"
        if attribute.i == 0:
            attribute.ClearField("i")
    assert assert_round_trip(proto)
    assert Stored(textir.import_onnx(proto)).text == text


@pytest.mark.parametrize(
    "value", ["a\tb", "a b\n" * 99, b"\xff\0", float("nan"), [1.0, float("nan")]]
)
def test_an_odd_attribute_costs_no_sugar(value):
    proto = textir.export_onnx(model("g (float[2] x) => (float[2] y) { y = mine.Odd (x) }"))
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("odd", value))
    assert assert_round_trip(proto)
    assert textir.export_onnx(without_map(proto)).SerializeToString() == proto.SerializeToString()


def test_the_table_shows_what_bit_patterns_mean():
    graph = model(
        """g (float16[2] x) => (float16[2] y) <float16[2] "a.gain" = {14336, 15872}>
        { y = Mul (x, "a.gain") }"""
    )
    assert "{14336, 15872}  #= {0.5, 1.5}" in Stored(graph).text
    assert assert_round_trip(textir.export_onnx(graph))
