"""merge, prefix, extract, dims, expand-outputs and hollow, against `onnx.compose` and `onnx.tools`."""

import numpy as np
import onnx
import pytest
from onnx import compose
from onnx.tools import replace_constants, update_model_dims

import textir
from tests.support import (
    assert_same_bits,
    assert_valid,
    cli,
    floats,
    model,
    names,
    ops,
    run,
    wire,
    write,
)

FIRST = "a (float[2] x, float[2] z) => (float[2] p, float[2] q) <float k = {3}> { [n] t = Add (x, z)  p = Mul (t, k)  q = Neg (t) }"
SECOND = "b (float[2] u, float[2] v, float[2] w) => (float[2] y) { s = Sub (u, v)  y = Mul (s, w) }"


def interface(proto):
    return list(proto.graph.input), list(proto.graph.output)


@pytest.mark.parametrize(
    ("io_map", "options"),
    [
        ([("p", "u"), ("q", "v")], {}),
        ([("p", "u"), ("p", "w")], {}),
        ([], {}),
        ([("p", "v")], {"prefix1": "a/", "prefix2": "b/"}),
        ([("p", "u")], {"outputs": ["p", "y"]}),
        ([("p", "u")], {"inputs": ["x", "z", "v", "w"], "outputs": ["y"]}),
    ],
)
def test_merge_agrees_with_onnx(io_map, options):
    first, second = model(FIRST), model(SECOND)
    theirs = compose.merge_models(
        textir.export_onnx(first), textir.export_onnx(second), io_map, **options
    )
    ours = textir.export_onnx(textir.merge(first, second, io_map, **options))
    onnx.checker.check_model(ours, full_check=True)
    assert interface(ours) == interface(theirs)
    feed = {name: floats(i, 2 - 3 * i) for i, name in enumerate(names(ours.graph.input))}
    assert_same_bits(run(ours, feed), run(theirs, feed))
    assert wire(second) == wire(model(SECOND))


def test_merge_with_itself():
    graph, said = model(FIRST), []
    with pytest.raises(
        textir.Error, match=r"both models have an input or output named 'p', 'q'.*--prefix"
    ):
        textir.merge(graph, graph, [("t", "x"), ("z", "z")])
    assert wire(graph) == wire(model(FIRST))
    textir.merge(graph, graph, [("p", "x"), ("q", "z")], report=said.append)
    assert (names(graph.inputs), names(graph.outputs)) == (["x", "z"], ["p", "q"])
    assert "t → t_1" in said[0]
    assert_valid(graph)
    assert run(graph, x=floats(1, 2), z=floats(0, 1))[0].tolist() == [6, 18]


def test_merge_drops_a_connected_default_and_keeps_the_joints_type():
    second = model(
        "b (float[2] p = {9, 9}, float[2] x) => (float[2] y, float[2] x) { y = Add (p, x) }"
    )
    graph = textir.merge(model(FIRST), second, {"p": "p", "x": "x"})
    proto = textir.export_onnx(graph)
    assert (names(proto.graph.initializer), names(proto.graph.value_info)) == (["k"], ["p"])
    assert [value.tolist() for value in run(graph, x=floats(1, 1), z=floats(0, 0))] == [
        [-1, -1],
        [4, 4],
        [1, 1],
    ]


@pytest.mark.parametrize(
    ("second", "io_map", "options", "message"),
    [
        (SECOND, [("p", "uu")], {}, "no input 'uu'; did you mean 'u'"),
        (SECOND, [("p", "u"), ("q", "u")], {}, "connected twice"),
        (
            "b (int64[2] u) => () {}",
            [("t", "u")],
            {},
            r"'t' is float\[2\], but the input 'u' takes int64\[2\]",
        ),
        ("b (float[3] u) => () {}", [("p", "u")], {}, r"takes float\[3\]"),
        (
            FIRST,
            [("p", "x")],
            {"strict": True},
            "edge names clash: 'k'.*\n.*initializer names clash: 'k'",
        ),
        (
            '<ir_version: 10, opset_import: ["" : 19]> b () => () {}',
            [],
            {"strict": True},
            "18 and 19",
        ),
        ('<ir_version: 10, metadata_props: ["m" : "2"]> b () => () {}', [], {}, "disagree on 'm'"),
    ],
)
def test_merge_refuses(second, io_map, options, message):
    first = model(FIRST)
    first.header.metadata_props.add(key="m", value="1")
    before = wire(first)
    with pytest.raises(textir.Error, match=message):
        textir.merge(first, model(second), io_map, **options)
    assert wire(first) == before


def test_merging_an_ir3_model_does_not_make_its_weights_inputs():
    old = model(
        '<ir_version: 3, opset_import: ["" : 8]> b (float[2] u, float[2] k = {1, 2}) => (float[2] y) { y = Add (u, k) }'
    )
    graph = textir.merge(model(FIRST), old, [("p", "u")])
    assert names(graph.inputs) == ["x", "z"]
    assert_valid(graph)


def test_overlapping_names_agree_with_onnx():
    proto = textir.export_onnx(model(FIRST))
    theirs = {
        kind: sorted(found)
        for kind, found in compose.check_overlapping_names(proto.graph, proto.graph)
    }
    assert dict(textir.overlapping_names(model(FIRST), model(FIRST))) == theirs | {"node": ["n"]}


def test_prefix_agrees_with_onnx():
    theirs = compose.add_prefix(textir.export_onnx(model(FIRST)), "p")
    theirs.graph.name = "a"
    for node in theirs.graph.node[1:]:
        node.ClearField("name")  # ONNX sets the empty names
    assert textir.export_onnx(textir.prefix(model(FIRST), "p")) == theirs


@pytest.mark.parametrize(
    ("only", "renamed"),
    [
        ("inputs", {"_x", "_z"}),
        ("outputs,initializers", {"_p", "_q", "_k"}),
        ("edges", {"_t"}),
        ("nodes", set()),
    ],
)
def test_prefix_only(only, renamed):
    graph = textir.prefix(model(FIRST), "_", only=only)
    assert {name for name in graph.tensors() if name[0] == "_"} == renamed
    assert_valid(graph)


def test_prefix_is_simultaneous_or_refused():
    text = "g (float x) => (float ppx) { px = Neg (x)  ppx = Abs (px) }"
    assert list(textir.prefix(model(text), "p").tensors()) == ["px", "ppx", "pppx"]
    with pytest.raises(textir.Error, match="two values the name 'px'"):
        textir.prefix(model(text), "p", only="inputs")


def test_extract_cuts_at_one_output_of_several():
    text = "g (float[4] x, float[2] z) => (float[2] y) { a, b = Split <num_outputs = 2> (x)  t = Add (a, b)  y = Mul (t, z) }"
    graph = textir.extract(model(text), ["b", "x"], ["t"])
    assert_valid(graph)
    assert run(graph, b=floats(10, 20), x=floats(1, 2, 3, 4))[0].tolist() == [11, 22]
    with pytest.raises(textir.Error, match="also needs 'z'"):
        textir.extract(model(text), ["t"], ["y"])
    theirs = onnx.utils.Extractor(
        onnx.shape_inference.infer_shapes(textir.export_onnx(model(text)))
    )
    ours = textir.export_onnx(textir.extract(model(text), ["t", "z"], ["y"]))
    assert interface(ours) == interface(theirs.extract_model(["t", "z"], ["y"]))


def test_dims():
    text = "g (float[1,B] x) => (float[1,B] y) <float[1,B] t> { t = Neg (x)  y = Abs (t) }"
    theirs = update_model_dims.update_inputs_outputs_dims(
        textir.export_onnx(model(text)), {"x": [-1, 3]}, {"y": ["rows", 3]}
    )
    ours = textir.dims(model(text), x=[-1, 3], y=["rows", 3])
    assert interface(textir.export_onnx(ours)) == interface(theirs)
    assert ours.tensors()["t"].shape == ["x_0", 3]
    assert textir.dims(model(text), B=7).outputs[0].shape == [1, 7]
    with pytest.raises(textir.Error, match="no dim is named 'b'; did you mean 'B'"):
        textir.dims(model(text), b=7)


@pytest.mark.parametrize(
    ("target", "warns"), [("1, 4", True), ("1, -1", True), ("0, 4", False), ("-1, 4", False)]
)
def test_dims_warns_of_a_fixed_reshape(target, warns):
    write(
        "m.onnx",
        f"g (float[1,2,2] x) => (float[1,4] y) <int64[2] s = {{{target}}}> {{ y = Reshape (x, s) }}",
    )
    assert (
        "Reshape 'y' still has" in cli("apply", "m.onnx", "-c", "dims x=[N, 2, 2] --no-follow").err
    ) == warns


@pytest.mark.parametrize("opset", [9, 18])
def test_expand_outputs(opset):
    text = f'<ir_version: 8, opset_import: ["" : {opset}]> {FIRST}'
    ours = textir.export_onnx(textir.expand_outputs(model(text), 0))
    assert interface(ours) == interface(compose.expand_out_dim(textir.export_onnx(model(text)), 0))
    write("m.onnx", text)
    cli("apply", "m.onnx", "-c", "expand-outputs -1", "-o", "m.onnx")
    assert_valid(textir.load("m.onnx"))
    assert run("m.onnx", x=floats(1, 2), z=floats(0, 0))[0].tolist() == [[3], [6]]


@pytest.mark.parametrize("ramp", [False, True])
def test_hollow_agrees_with_onnx(ramp):
    values = ", ".join(["7"] * 130)
    graph = model(f"""g (float[2,65] x) => (float[2,65] y) <float[2,65] w = {{{values}}}, float s = {{3}}> {{
      k = Constant <value = float[2,65] {{{values}}}> ()  y = Sum (x, w, k, s) }}""")
    theirs = replace_constants.replace_initializer_by_constant_of_shape(
        textir.export_onnx(graph), use_range=ramp
    )
    textir.hollow(graph, range=ramp)
    assert_valid(graph)
    assert "7.0" not in textir.to_text(graph, inline="all")
    assert ("Range" in ops(graph)) == ramp
    x = np.ones((2, 65), np.float32)
    assert_same_bits(run(graph, x=x), run(theirs, x=x))


@pytest.mark.parametrize(
    ("settings", "shape"),
    [({"N": 1}, [1, 2]), ({"x": ["N", 2]}, ["N", 2]), ({"x": ["N", 3]}, ["N", None])],
)
def test_dims_drops_only_the_sizes_that_may_be_stale(settings, shape):
    graph = model("g (float[N,2] x) => (float[N,2] y) { y = custom.Op (x) }")
    assert textir.dims(graph, settings).outputs[0].shape == shape
