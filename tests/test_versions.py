"""Models that are newer than the installed onnxruntime or onnx."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, defs, helper

import textir
from tests.support import assert_allclose, cli, floats, model, needs, ops, write
from textir.checking.model import all_problems
from textir.runtime import versions
from textir.runtime.process import RuntimeFailure
from textir.runtime.run import runnable

NEWEST = defs.onnx_opset_version()
BODY = """g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> {
  t = Transpose (w)  c = Cast <to = 1, round_mode = "up"> (t)  g = Gemm (x, c)  y = Relu (g) }"""


def at(opset, text, ir_version=14):
    return f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>\n{text}'


def outputs(text, **feed):
    with runnable(model(text)) as loaded:
        return loaded.run(feed)


@pytest.fixture
def oldest_runtime(monkeypatch):
    """Whichever is installed, it is handed only what onnxruntime 1.22 reads."""
    real = versions.installed()
    older = real._replace(version="1.22", opsets=real.opsets | {"": 22})
    monkeypatch.setattr(versions, "installed", lambda: older)


def test_the_newest_opset_of_onnxruntime_is_the_last_that_it_loads():
    def load(opset):
        text = at(opset, "g (float[1] x) => (float[1] y) { y = Abs (x) }", 10)
        onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())

    load(newest := versions.installed().opsets[""])
    with pytest.raises(Exception, match=f"till opset {newest}"):
        load(newest + 1)


def test_a_model_with_the_defaults_of_onnx_helper_folds_and_runs():
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy"]
    nodes = [helper.make_node("Sqrt", ["w"], ["r"]), helper.make_node("Mul", ["x", "r"], ["y"])]
    weight = onnx.numpy_helper.from_array(floats(4, 9), "w")
    proto = helper.make_model(helper.make_graph(nodes, "g", ends[:1], ends[1:], [weight]))
    graph = textir.import_onnx(proto)
    with runnable(graph) as loaded:
        assert loaded.run({"x": floats(1, 2)})["y"].tolist() == [2, 6]
    assert textir.export_onnx(graph) == proto
    assert ops(textir.fold(graph)) == ["Mul"]
    assert (graph.opset, graph.ir_version) == (NEWEST, onnx.IR_VERSION)


def test_every_command_that_runs_takes_the_newest_model():
    write("a.onnx", at(29, BODY))
    write("b.onnx", at(29, BODY.replace("Relu", "Neg")))
    cli("apply", "a.onnx", "-c", "simplify", "-o", "simple.onnx")
    assert ops(textir.load("simple.onnx")) == ["Gemm", "Relu"]
    assert "are identical" in cli("diff", "--run", "a.onnx", "simple.onnx", status=None).out
    assert "differ" in cli("diff", "--run", "a.onnx", "b.onnx", status=1).out
    assert "times are medians" in cli("profile", "a.onnx").out


def test_functions_and_subgraphs_are_lowered_too(oldest_runtime):
    text = """g (float[1] x, bool c) => (float[1] y) { y = local.F (x, c) }
    <domain: "local", opset_import: ["" : 29]>
    F (x, c) => (y) { y = If (c) <
      then_branch = a () => (float[1] r) { r = INNER (x) },
      else_branch = b () => (float[1] r) { r = Neg (x) }> }"""
    feed = {"x": floats(2), "c": np.array(True)}
    cast = text.replace("INNER", 'Cast <to = 1, round_mode = "up">')
    assert outputs(at(29, cast), **feed)["y"].tolist() == [2]
    with pytest.raises(RuntimeFailure, match="runs opsets up to 22, and Log1p came in opset 29"):
        outputs(at(29, text.replace("INNER", "Log1p")), **feed)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("Swish (x)", "Swish came in opset 24"),
        ("HammingWindow (n)", "HammingWindow changed in opset 29"),
        ("MeanVarianceNormalization (x)", "MeanVarianceNormalization changed in opset 29"),
        ("BitShift <direction = \"LEFT\"> (n, n)", "BitShift changed in opset 28"),
        ('ScatterND <reduction = "sub"> (x, n, x)', "ScatterND changed in opset 29"),
        ('ScatterElements <reduction = "sub"> (x, n, x)', "ScatterElements changed in opset 29"),
        ('SpaceToDepth <blocksize = 2, mode = "CRD"> (x)', "SpaceToDepth's mode came in opset 28"),
        ("QuantizeLinear <precision = 10> (x, x)", "QuantizeLinear's precision came in opset 23"),
        ("Cast <to = 18> (x)", "Cast changed in opset 24"),
        ("CastLike (x, e)", "CastLike changed in opset 24"),
    ],
)  # fmt: skip
def test_an_operator_that_meant_something_else_is_refused_by_name(oldest_runtime, node, reason):
    text = f"g (float[1] x, int64 n) => (float[1] y) <float8e4m3fnuz[1] e = {{1}}> {{ y = {node} }}"
    with pytest.raises(RuntimeFailure, match=reason):
        outputs(at(29, text))


def test_fold_keeps_what_it_cannot_run_and_folds_the_rest(oldest_runtime):
    text = "g () => (float[4] y) <int64 n = {-4}> { size = Abs (n)  y = HammingWindow (size) }"
    said = []
    assert ops(textir.fold(model(at(29, text)), report=said.append)) == ["HammingWindow"]
    assert "HammingWindow changed in opset 29" in said[0]


@pytest.mark.parametrize(
    "node",
    [
        "ReverseSequence (w, lengths)",
        'Resize <axes = [1, 0]> (w, "", "", sizes)',
        "ReduceL2 <noop_with_empty_axes = 1> (w)",
        "MaxUnpool <kernel_shape = [2]> (row, places, longer)",
    ],
)
def test_fold_keeps_what_an_old_runtime_gets_wrong(oldest_runtime, node):
    stored = "float[2,2] w = {1, -2, 3, 4}, int64[2] lengths = {0, 2}, int64[2] sizes = {2, 4}"
    stored += (
        ", float[1,1,2] row = {1, 2}, int64[1,1,2] places = {0, 2}, int64[3] longer = {1, 1, 5}"
    )
    said = []
    graph = model(f"g () => (float[] y) <{stored}> {{ y = {node} }}")
    assert len(textir.fold(graph, report=said.append).nodes) == 1
    assert "1.22 may compute this" in said[0]


def test_a_gemm_of_a_vector_does_not_run_as_one_of_a_row(oldest_runtime):
    text = """g (float[?,?] x) => (float[?] y) <float[2,2] w = {1, 2, 3, 4}>
      { v = Squeeze (x)  y = Gemm (v, w) }"""
    assert "does not match input rank" in outputs(at(29, text), x=np.ones((1, 2), "f"))


def test_an_operator_runs_at_the_last_opset_that_has_its_kernel():
    text = "g (float[2] x, float s) => (uint8[2] y, float[2] r) { y = QuantizeLinear (x, s)  r = RandomUniformLike (x) }"
    assert outputs(at(29, text), x=floats(2, 4), s=np.array(2, "f"))["y"].tolist() == [1, 2]


def test_an_opset_that_nothing_here_knows_is_refused_by_name():
    with pytest.raises(RuntimeFailure, match="does not know what Abs means in opset 99"):
        outputs(at(99, "g (float[1] x) => (float[1] y) { y = Abs (x) }"), x=floats(1))


@needs("onnx", "1.24")
def test_past_the_tables_onnx_tells_what_changed(oldest_runtime, monkeypatch):
    monkeypatch.setitem(versions._READ, "", 28)
    text = at(29, "g (float[1,1] x) => (float[1,1] y) { y = NODE }")
    assert outputs(text.replace("NODE", "Neg (x)"), x=np.ones((1, 1), "f"))["y"] == -1
    for node, reason in (("Gemm (x, x)", "Gemm changed in opset 29"), ("Log1p (x)", "Log1p came")):
        with pytest.raises(RuntimeFailure, match=reason):
            outputs(text.replace("NODE", node))


def test_the_tables_have_each_new_operator_and_attribute_of_onnx():
    for new in defs.get_all_schemas_with_history():
        key = op, version = new.name, new.since_version
        if not new.domain and versions._SAFE[""] < version <= versions._READ[""]:
            assert defs.has(op, version - 1) == (versions._NEW.get(op) != version), key
            if op not in versions._NEW or versions._NEW[op] < version:
                added = new.attributes.keys() - defs.get_schema(op, version - 1).attributes.keys()
                assert added == versions._ADDED.get(key, {}).keys() or key in versions._CHANGED
                for name, neutral in versions._ADDED.get(key, {}).items():
                    default = helper.get_attribute_value(new.attributes[name].default_value)
                    assert neutral in (None, default), key


def test_onnxs_newer_cases_give_their_results_or_do_not_run(operator_cases, oldest_runtime):
    def is_plain(value):
        return isinstance(value, np.ndarray) and value.dtype.isbuiltin == 1

    ran = set()
    for case in operator_cases:
        graph, (inputs, expected) = case.model.graph, case.data_sets[0]
        opset = max(entry.version for entry in case.model.opset_import)
        if opset > 22 and len(graph.node) == 1 and all(map(is_plain, [*inputs, *expected])):
            feed = {end.name: value for end, value in zip(graph.input, inputs, strict=True)}
            try:
                with runnable(textir.import_onnx(case.model)) as loaded:
                    got = loaded.run(feed)
            except RuntimeFailure:
                continue
            if not isinstance(got, str):
                ran.add(graph.node[0].op_type)
                for value, wanted in zip(got.values(), expected, strict=True):
                    assert_allclose(value, wanted, case.rtol, case.atol)
    assert ran >= {"Reshape", "Pad", "Transpose", "TopK", "QuantizeLinear"}


def test_types_and_opsets_that_onnx_may_not_know_come_back_byte_for_byte():
    weights = [
        TensorProto(name=f"w{code}", data_type=code, dims=[4], raw_data=b"\x1b\x6c\xb1"[:size])
        for code, size in ((25, 1), (26, 1), (27, 3), (28, 3), (99, 2))
    ]
    weights.append(TensorProto(name="beyond", data_type=TensorProto.UINT8, dims=[1], int32_data=[-1]))  # fmt: skip
    node = helper.make_node("Future", [weight.name for weight in weights], ["y"], level=3)
    graph = helper.make_graph([node], "g", [], [helper.make_tensor_value_info("y", 26, [4])], weights)  # fmt: skip
    proto = helper.make_model(graph, ir_version=99, opset_imports=[helper.make_opsetid("", 99)])
    Path("a.onnx").write_bytes(proto.SerializeToString())
    cli("convert", "a.onnx", "a.onnxtxt")
    cli("convert", "a.onnxtxt", "b.onnx")
    assert Path("b.onnx").read_bytes() == proto.SerializeToString()
    assert textir.load("a.onnxtxt").tensors()["w26"].values.astype(int).tolist() == [-1, -2, 1, 0]


def test_an_opset_beyond_onnx_is_checked_with_a_warning_and_is_not_converted():
    graph = model(at(NEWEST + 1, "g (float[1] x) => (float[1] y) { y = Abs (x) }"))
    problems = all_problems(graph)
    assert {problem.severity for problem in problems} == {"warning"}
    assert f"opset {NEWEST + 1} was checked as {NEWEST}" in problems[0]
    with pytest.raises(textir.Error, match=f"onnx knows opsets up to {NEWEST}"):
        textir.opset(graph, 18)


def test_fuse_works_in_an_opset_beyond_onnx():
    text = "g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}> { p = MatMul (x, w)  y = Add (p, b) }"
    assert ops(textir.fuse(model(at(NEWEST + 1, text)))) == ["Gemm"]
