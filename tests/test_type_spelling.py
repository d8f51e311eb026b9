"""Messages spell a type as the text does, but for the quotes around arithmetic."""

import onnx
import pytest

from tests.support import HEADER, SAMPLES, cli, model, write
from textir.analysis.describe import describe_type
from textir.grammar.reading.fragments import read_type
from textir.ir.value_type import ValueType

TYPES = [
    "float",
    "float[]",
    'float[N,?,"2*N + 1"]',
    'float["min(n, 512)","(h + 1) // 2"]',
    "map(int64, float)",
    "seq(map(string, float[2]))",
    "optional(seq(int32[N]))",
    "sparse_tensor(float[4,5])",
    "opaque(com.example, Handle)",
]


def graph_with(spelled):
    return f"g ({spelled} x) => ({spelled} y) {{ y = Identity (x) }}"


@pytest.mark.parametrize("spelled", TYPES)
def test_info_diff_and_draw(spelled):
    write("a.onnx", graph_with(spelled))
    write("b.onnx", graph_with("bool[7]"))
    spelled = spelled.replace('"', "")
    assert f"{spelled} x\n" in cli("apply", "a.onnx", "-c", "info").out
    assert f"input {spelled} → bool[7]" in cli("diff", "a.onnx", "b.onnx", status=1).out
    assert f" {spelled} " in cli("draw", "a.onnx").out


@pytest.mark.parametrize("spelled", TYPES)
def test_a_described_type_is_read_back(spelled):
    known = model(graph_with(spelled)).inputs[0].value_type
    parsed = onnx.parser.parse_model(HEADER + graph_with(spelled))
    assert parsed.graph.input[0].type == known.to_proto()
    assert read_type(describe_type(known)) == known


def test_a_described_type_is_short_and_printable():
    described = describe_type(ValueType(1, ("\x1b[2J", *range(500))))
    assert described.startswith('float["␛[2J",0,') and len(described) <= 120
    assert describe_type(None) == describe_type(ValueType.from_proto(onnx.TypeProto())) == "untyped"


@pytest.mark.parametrize("command", ["info", "show present", "layers", "draw"])
def test_a_computed_sum_is_shown(command):
    said = cli("apply", SAMPLES / "cached.onnxtxt", "-c", command).out
    assert "float[batch,past + seq,8]" in said
