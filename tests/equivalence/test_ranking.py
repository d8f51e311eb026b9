"""The ranking of a quantised model's layers is what onnxruntime shows once each is returned."""

import json

import numpy as np
import pytest

import textir
from tests.quantizing import CNN, TEXT, TIED, both, feed_of, network
from tests.support import cli, model, run
from textir import progress
from textir.equivalence import ranking as ranker

FLOATS = "float[2,2] v = {1.4, 2, 3, 4.4}, float[2,2] w = {50.3, 60, 70, 80.3}"
INTEGERS = "int8[2,2] i = {1, 2, 3, 4}, int8[2,2] j = {50, 60, 70, 80}, float s = {1}"


@pytest.mark.parametrize(
    ("text", "how", "some"),
    [
        (CNN, "QDQ", {"stem", "block", "conv1", "fc"}),
        (TEXT, "QOperator", {"embed", "q", "out"}),
        (TEXT, "dynamic", {"embed", "attn.q", "attn.k", "out"}),
        (TIED, "dynamic", {"h_output_quantized"}),
    ],
    ids=["QDQ", "QOperator", "dynamic", "no layers"],
)
def test_each_row_is_true(text, how, some):
    source, graph = both(text, how)
    feed = feed_of(network(text), 9)
    (expected,) = run(source, feed)

    def error(each):
        return np.linalg.norm(run(each, feed)[0] - expected) / np.linalg.norm(expected)

    ranking = textir.verify(source, graph, feed, full=True).ranking
    assert ranking.error == pytest.approx(error(graph), 1e-3)
    assert {row.layer for row in ranking.layers} >= some
    assert [row.gain for row in ranking.layers] == sorted(
        (r.gain for r in ranking.layers), reverse=True
    )
    for row in ranking.layers:
        result = textir.dequantize(graph.copy(), row.layer, original=source)
        assert row.error == pytest.approx(error(result), 1e-3)
        assert row.gain == pytest.approx(1 - error(result) / error(graph), abs=1e-3)


def two_layers(name="quiet"):
    """The first has the larger error of its own, but hardly reaches the output."""
    text = f"""g (float[N,2] x) => (float[N,2] y) <float little = {{0.001}}, WEIGHTS> {{ NODES
      ["/{name}/MatMul"] a = MatMul (x, v)  ["/loud/MatMul"] b = MatMul (x, w)
      c = Mul (a, little)  y = Add (b, c) }}"""
    nodes = "v = DequantizeLinear (i, s)  w = DequantizeLinear (j, s)"
    return [
        model(text.replace("WEIGHTS", weights).replace("NODES", first))
        for weights, first in ((FLOATS, ""), (INTEGERS, nodes))
    ]


def test_it_goes_by_the_outputs_and_not_by_the_local_error():
    verdict = textir.verify(*two_layers(), full=True)
    assert verdict.pieces[0].layer == "quiet"
    assert repr(verdict).splitlines()[0].endswith(": quiet; most to gain in float: loud")
    best, other = verdict.ranking.layers
    assert (best.layer, best.gain > 0.99, other.gain < 0.01) == ("loud", True, True)
    assert best.added_bytes == 4 * 4 - 4


def test_it_is_made_only_on_request_and_against_a_float_model():
    source, graph = two_layers()
    assert textir.verify(source, graph).ranking is None
    for pair in ((graph, source), (graph, graph), (source, source)):
        assert textir.verify(*pair, full=True).ranking is None
    assert textir.diff(source, graph, True, full=True).verdict.ranking.layers


def test_every_format_has_it_and_names_stay_text():
    for graph, path in zip(two_layers("<b>"), ("float.onnx", "int8.onnx"), strict=True):
        textir.save(graph, path)

    def report(form):
        return cli(
            "diff", "float.onnx", "int8.onnx", "--run", "--full", "--format", form, status=1
        ).out

    for text in (
        report("text"),
        report("markdown"),
        cli("int8.onnx", stdin="verify float.onnx --full", status=None).out,
    ):
        assert "`dequantize LAYER --from FLOAT_MODEL`" in text
        assert [line.split()[0] for line in text.splitlines() if line.endswith("12 B")] == [
            "loud",
            "<b>",
        ]
    page = report("html")
    assert "<tr><td>loud<td>" in page and "<tr><td>&lt;b&gt;<td>" in page
    rows = json.loads(report("json"))["run"]["ranking"]["layers"]
    assert [(row["layer"], row["added_bytes"]) for row in rows] == [("loud", 12), ("<b>", 12)]


def test_it_shows_progress_stops_in_time_and_names_the_rest(monkeypatch):
    stages, measured = [], ranker._measured

    def slowly(*arguments):
        stages.append(progress.status())
        return measured(*arguments)

    monkeypatch.setattr(ranker, "_measured", slowly)
    monkeypatch.setattr(ranker, "monotonic", lambda: len(stages) * ranker.SECONDS)
    verdict = textir.verify(*two_layers(), full=True)
    assert stages == [" · ranking layer 1 of 2"]
    assert "ranking" not in progress.status()
    assert [row.layer for row in verdict.ranking.layers] == ["quiet"]
    assert "not measured, since the ranking stops after 90 s: 1 layer, 'loud'" in repr(verdict)


def test_a_layer_whose_weights_are_not_the_float_models_is_not_ranked():
    source, graph = two_layers()
    source.tensors()["w"].values[0, 0] = -7
    ranking = textir.verify(source, graph, full=True).ranking
    assert [row.layer for row in ranking.layers] == ["quiet"]
    assert "none of its weights rounds to" in ranking.unmeasured["loud"]


def test_it_tells_when_quantisation_is_not_the_cause(monkeypatch):
    source, graph = two_layers()
    assert textir.verify(source, graph, full=True).ranking.floor == 0
    source.nodes[-1].op = "Mul"
    assert "differ in more than quantisation" in repr(textir.verify(source, graph, full=True))
    monkeypatch.setattr(ranker, "_WHOLE_BYTES", 8)
    assert "all layers in float was not measured" in repr(textir.verify(source, graph, full=True))


def test_what_stays_quantised_is_not_blamed_on_another_cause():
    source, graph = two_layers()
    graph.inputs.append(graph.tensors()["j"])
    assert textir.verify(source, graph, full=True).ranking.floor is None


def test_a_decoder_that_counts_its_own_positions():
    """It is judged by its logits, and on positions that both models agree on."""
    text = """g (float[N,T,2] x, POSITIONS float[N,1,past,2] past_key) => (float[N,T,2] y, float[N,1,total,2] present_key)
    <int64[1] one = {1}, int64[1] two = {2}, int64 zero = {0}, int64 step = {1}, WEIGHTS> { NODES
      ["/first/MatMul"] k = MatMul (x, v)  u = Unsqueeze (k, one)  present_key = Concat <axis = 2> (past_key, u)
      f = Cast <to = 1> (positions)  c = Unsqueeze (f, two)  h = Add (k, c)  ["/second/MatMul"] y = MatMul (h, w) }"""
    counting = """v = DequantizeLinear (i, s)  w = DequantizeLinear (j, s)  sizes = Shape (x)
      length = Gather (sizes, step)  row = Range (zero, length, step)  first = Sub (one, one)
      positions = Unsqueeze (row, first)"""
    source, graph = (
        model(text.replace("POSITIONS", inputs).replace("WEIGHTS", weights).replace("NODES", nodes))
        for inputs, weights, nodes in (
            ("int64[N,T] positions,", FLOATS, ""),
            ("", INTEGERS, counting),
        )
    )
    ranking = textir.verify(source, graph, full=True).ranking
    assert (ranking.outputs, ranking.floor, len(ranking.layers)) == (["y"], 0, 2)


def test_it_says_why_nothing_is_ranked():
    source, graph = two_layers()
    graph.nodes[-1].op = "Nonsense"
    assert "the layers are not ranked, since" in repr(textir.verify(source, graph, full=True))
