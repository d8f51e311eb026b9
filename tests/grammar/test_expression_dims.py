"""Dims that are expressions, such as `past + seq`."""

import onnx
import pytest

import textir
from tests.support import model, wire
from textir.grammar.highlight import roles_of

DIMS = ["past + seq", "2*N", "(height + 31) // 32", "min(seq, 512)", "N % 4"]


@pytest.mark.parametrize("dim", DIMS)
def test_one_comes_back_and_is_one_token(dim):
    graph = textir.set(
        model("g (float[?,4] x) => (float[?,4] y) { y = Neg (x) }"), "y", type=f'float["{dim}",4]'
    )
    text = textir.to_text(graph)
    assert wire(textir.parse(text)) == wire(graph)
    (output,) = onnx.parser.parse_model(text).graph.output
    assert output.type.tensor_type.shape.dim[0].dim_param == dim
    line = next(line for line in text.splitlines() if dim in line)
    assert (f'"{dim}"', "string") in [
        (line[start:end], role) for start, end, role in roles_of(line)
    ]


@pytest.mark.parametrize("dim", ["past + seq", "2*N", "min(seq, 512)"])
def test_one_that_lacks_its_quotes_is_told_so(dim):
    with pytest.raises(textir.Error, match="needs double quotes"):
        model(f"g (float[N,{dim}] x) => (float[?,?] y) {{ y = Neg (x) }}")
