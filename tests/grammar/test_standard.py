"""Whatever `onnx.parser` accepts means the same to us, and what it refuses we refuse."""

import random

import onnx
import pytest

import textir
from tests.support import wire

NODES = r"""
float, seq = int64.map(nan, inf)
y = a . b .Op(x)
y = "a-b".c."d.e":"o v" (x)
y = .Op(x)
y = (x)
=()
[] y = Op:""(x)
["a b"] "y 1",,z = Op(,x,,"",)
y = Op(,)
y = Op(x,,) ,z = B() [n] = C()
a = A(), b = B()
y = Op(x) <a = 1>
y = Op<"a b" = 007, b = 5., c = 1.e2, d = 1E+2, e = -0, f: float = -0, g = -NaN, h = Infinity>(x)
y = Op<a = 1.00000005960464477539062500000001, b = 1e-50, c = 1e-45, d = 3.4028235e38>(x)
y = Op<a = -9223372036854775808, a = 2, b = [1.0, 2], c: int = [1, 2], d: floats = [1]>(x)
y = Op<a = "a\nb\"\\#", b = ["x", ""], c: strings = [], d: graphs = [], e = [inf, 1]>(x)
y = Op<a = @b, c: ints = @"d e", "" = 1>(x)
y = Op<a = float[2], b = seq(map(int64, float[N])), c = optional(), d = map(undefined,)>(x)
y = Op<a = opaque(), b = opaque(a.b), c = opaque(a.b, c.d), d = opaque(a,), e = opaque("a-b", "")>(x)
y = Op<a = sparse_tensor(undefined[]), b = undefined[?, -1, "3", "", nan, float]>(x)
y = Op<a = float[2] {1, 2}, b = float[2] w {1, 2}, c = float[2] = {1, 2}, d = float[2] w = {1}>(x)
y = Op<a = float[1] w, b = float[1] = , c = float[-1] {}, d = undefined[2] {}, e = float inf {1}>(x)
y = Op<a = complex64[1] {1, 2}, b = double {1e-320}, c = uint64 {18446744073709551615}>(x)
y = Op<a = uint8[2] {300, -1}, b = bool {7}, c = float16 {15360}, d = int4[2] {241}>(x)
y = Op<a = float6e2m3[3] {1, 2, 63}, b = float6e3m2[2] {64}, c = string[2] {"a}", "#"}>(x)
y = Op<a = float[2] w = ["location": "w.bin", "offset": "0"], b = float = ["k": "v"]>(x)
y = Op<a = info () => () {}, b = inf1 => (y) <> { y = A() }>(x)
""".strip().splitlines()
MODELS = [
    'g => () {}',
    '"" (x, "float", float[float, nan] float) => (y, float[] z) {}',
    'g (float w = {1}, float[N] v) => () <float a, float[2] v = {1, 2}, b, float[1] w = > {}',
    'g () => () <float w => {}',
    'g\v(\f)\r=>#c\n(){y=a#c\n.#c\nB<k=float[2]{1,#}"\n2},l=[1,#c\n2]>()}#',
    'g () => () { y = Op <s = "raw\nline\r\n\t"> () }',
    '<ir_version: 3, ir_version: 4, opset_import: ["" : 1], opset_import: ["a" : 2], domain: "",'
    ' metadata_props: [], producer_name: "p", producer_version: "1", model_version: -1,'
    ' doc_string: "d", metadata_props: ["k" : "v"]> g () => () {}',
    'g () => () {} f (float) => (seq) {} "f 2" () => ("") {}',
    'g () => () {} <domain: "d", overload: "", opset_import: [], doc_string: "x">'
    ' f <a, b: int = 1, c, d = float {1}> (float[2] x, y) => (int64 z) <t, bool u> { z = A<k = @a>(x) }',
    'g () => () {} f <g = h () => (y) { y = A() }> () => () <> {}',
    *(f"g () => () {{ {node} }}" for node in NODES),
]  # fmt: skip
REFUSED = r"""
y = Op<a = +1>(x)
y = Op<a = .5>(x)
y = Op<a = 1e>(x)
y = Op<a = - 1>(x)
y = Op<a = 0x10>(x)
y = Op<a = 1_000>(x)
y = Op<a = true>(x)
y = Op<a = 1e39>(x)
y = Op<a = 9223372036854775808>(x)
y = Op<a: int = 1.0>(x)
y = Op<a: ints = 1>(x)
y = Op<a: tensor = float[2]>(x)
y = Op<a: real = 1>(x)
y = Op<a = [1, 2.0]>(x)
y = Op<a = []>(x)
y = Op<a = [[1]]>(x)
y = Op<>(x)
y = Op<a = 1>(x)<b = 1>
y = Op<a = int64 {1.0}>(x)
y = Op<a = int32 {2147483648}>(x)
y = Op<a = uint32 {-1}>(x)
y = Op<a = bool {true}>(x)
y = Op<a = float {1 2}>(x)
y = Op<a = float {1,,2}>(x)
y = Op<a = float[N] {1}>(x)
y = Op<a = float[] {1}>(x)
y = Op<a = float = []>(x)
y = Op<a = undefined {1}>(x)
y = Op<a = float32[2] {1, 2}>(x)
y = a..b(x)
y = Op:a.b(x)
y = Op
é = Op(x)
y = Op(x);
""".strip().splitlines()


@pytest.mark.parametrize("text", MODELS)
def test_same_protobuf_as_onnx(text):
    graph = textir.parse(text)
    assert wire(graph) == onnx.parser.parse_model(text).SerializeToString()
    assert textir.to_text(graph) == text


@pytest.mark.parametrize("node", REFUSED)
def test_refused_by_both(node):
    text = f"g () => () {{ {node} }}"
    with pytest.raises(onnx.parser.ParseError):
        onnx.parser.parse_model(text)
    with pytest.raises(textir.Error, match=r"<text>:1:\d+: error: "):
        textir.parse(text)


def printed_by_onnx(operator_cases):
    for case in operator_cases:
        yield onnx.printer.to_text(case.model)
    for schema in onnx.defs.get_all_schemas_with_history():
        for version in schema.function_opset_versions:
            body = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
            yield "g () => () {}\n" + onnx.printer.to_text(body)


def test_what_onnx_prints(operator_cases):
    compared = 0
    for text in printed_by_onnx(operator_cases):
        try:
            expected = onnx.parser.parse_model(text)
        except onnx.parser.ParseError:
            continue  # ONNX cannot read all that it prints
        assert wire(textir.parse(text)) == expected.SerializeToString(), text
        compared += 1
    assert compared > 2200


def test_long_literals_round_as_onnx_does():
    generator = random.Random(0)
    ties = [f"{1 + (2 * k + 1) * 2.0**-24:.30f}{digit}" for k in range(20) for digit in "01"]
    numbers = ties + [
        repr(generator.uniform(-1, 1) * 10.0 ** generator.randint(-46, 38)) for _ in range(500)
    ]
    text = f"g () => () <float[{len(numbers)}] w = {{{', '.join(numbers)}}}> {{}}"
    assert wire(textir.parse(text)) == onnx.parser.parse_model(text).SerializeToString()


def test_we_keep_what_onnx_drops_from_lists():
    node = textir.parse(
        "g () => () { y = Op <a = [float {1}], b = [h () => () {}], c: type_protos = [bool]> () }"
    ).nodes[0]
    assert node.attrs["a"][0].values == 1
    assert node.attrs["b"][0].name == "h"
    assert node.attrs["c"][0].tensor_type.elem_type == onnx.TensorProto.BOOL


def test_conveniences_that_onnx_refuses():
    ours = """// a comment
        <ir_version: 9, opset_import: ["" : 18,],>
        g (float[2,] x,) => () <float16[2] w = {1.5, 2,},> { y = Op <a = [1,],> (x) }"""
    theirs = """<ir_version: 9, opset_import: ["" : 18]>
        g (float[2] x) => () <float16[2] w = {15872, 16384}> { y = Op <a = [1]> (x) }"""
    assert wire(textir.parse(ours)) == onnx.parser.parse_model(theirs).SerializeToString()
