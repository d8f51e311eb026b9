"""How much arithmetic a node does, given the sizes of its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from textir.ir.node import Node
from textir.operators.constants import stored_value
from textir.operators.traits import (
    CASTS,
    CONTAINERS,
    CONTROL_FLOW,
    CUMULATIVE,
    ELEMENTWISE,
    GENERATING,
    MEASURING,
    MOVING,
    POOLING,
    RANKING,
    REDUCTIONS,
)

Dims = tuple[int, ...]


class Arithmetic(NamedTuple):
    """`macs` are the multiply-adds of matrix products and convolutions. Each is two `flops`."""

    flops: int = 0
    macs: int = 0


class _UnknownSize(Exception):
    """A formula asked for dims that are not known."""


class _SizedNode:
    """A node with the dims of its inputs and outputs. Asking for unknown ones raises."""

    def __init__(
        self, node: Node, inputs: Sequence[Dims | None], outputs: Sequence[Dims | None], opset: int
    ) -> None:
        self.node, self.attrs, self.opset = node, node.attrs, opset
        self._inputs, self._outputs = inputs, outputs

    def input(self, place: int) -> Dims:
        if (dims := self._inputs[place]) is None:
            raise _UnknownSize
        return dims

    def count(self, place: int) -> int:
        return math.prod(self.input(place))

    def output(self, place: int) -> Dims | None:
        return self._outputs[place] if place < len(self._outputs) else None

    @property
    def result(self) -> Dims:
        if (dims := self.output(0)) is None:
            raise _UnknownSize
        return dims

    @property
    def results(self) -> int:
        return math.prod(self.result)

    def length(self, place: int, axis: int) -> int:
        """Return a dim of an optional input, or 0 without it."""
        return self.input(place)[axis] if self.node.input(place) else 0

    def number(self, place: int) -> int | None:
        """Return the value of an input, if that is stored."""
        tensor = self.node.input(place)
        data = stored_value(tensor) if tensor else None
        return int(data.array().item()) if data and not data.fault() else None

    def bias(self, place: int) -> int:
        return self.results if self.node.input(place) else 0


def _products(macs: int, others: int = 0) -> Arithmetic:
    return Arithmetic(2 * macs + others, macs)


def _conv(sizes: _SizedNode, weight: int = 1, bias: int = 2) -> Arithmetic:
    return _products(sizes.results * math.prod(sizes.input(weight)[1:]), sizes.bias(bias))


def _conv_transpose(sizes: _SizedNode) -> Arithmetic:
    return _products(sizes.count(0) * math.prod(sizes.input(1)[1:]), sizes.bias(2))


def _matmul(sizes: _SizedNode, bias: int | None = None) -> Arithmetic:
    dims, axis = sizes.input(0), -1
    if sizes.attrs.get("transA") and len(dims) > 1:
        axis = 0 if sizes.attrs.get("transBatchA") else -2
    return _products(sizes.results * dims[axis], 0 if bias is None else sizes.bias(bias))


def _then_gelu(sizes: _SizedNode) -> Arithmetic:
    flops, macs = _matmul(sizes, 2)
    return Arithmetic(flops + sizes.results * _PER_RESULT["Gelu"], macs)


def _einsum(sizes: _SizedNode) -> Arithmetic:
    """Count it as one sum over every index, which is an upper bound for three operands or more."""
    terms = str(sizes.attrs["equation"]).replace(" ", "").partition("->")[0].split(",")
    lengths: dict[object, int] = {}
    for place, term in enumerate(terms):
        dims, (before, _, after) = sizes.input(place), term.partition("...")
        unnamed = range(len(dims) - len(before) - len(after), 0, -1)
        for index, dim in zip([*before, *unnamed, *after], dims, strict=True):
            lengths[index] = dim if lengths.get(index, 1) == 1 else lengths[index]
    points = math.prod(lengths.values())
    if len(terms) == 1:
        return Arithmetic(points if points > sizes.results else 0)
    return _products(points * (len(terms) - 1))


def _recurrent(sizes: _SizedNode, per_unit: int, units: int = -1) -> Arithmetic:
    steps, recurrence = math.prod(sizes.input(0)[:2]), sizes.input(2)
    weights = sizes.count(1) + sizes.count(2)
    return _products(steps * weights, steps * recurrence[0] * recurrence[units] * per_unit)


def _attending(sizes: _SizedNode, queries: int, rows: int, keys: int, *masks: int) -> Arithmetic:
    """Every query meets every key, past ones too, as kernels compute it before they mask.

    `queries` counts their elements, and `rows` the queries of all heads.
    """
    per_score = _PER_RESULT["Softmax"] + 1 + sum(bool(sizes.node.input(at)) for at in masks)
    return _products((queries + sizes.results) * keys, rows * keys * per_score)


def _attention(sizes: _SizedNode) -> Arithmetic:
    query, keys = sizes.input(0), sizes.input(1)[-2] + sizes.length(4, -2)
    heads = query[1] if len(query) == 4 else sizes.attrs["q_num_heads"]
    return _attending(sizes, sizes.count(0), query[0] * heads * query[-2], keys, 3)


def _rows(sizes: _SizedNode) -> int:
    return math.prod(sizes.input(0)[:2]) * int(sizes.attrs["num_heads"])


def _multi_head_attention(sizes: _SizedNode) -> Arithmetic:
    query = sizes.input(0)
    key = sizes.input(1) if sizes.node.input(1) else query
    keys = key[2 if len(key) == 4 else 1] + sizes.length(6, 2)
    queries = sizes.count(0) // (3 if len(query) == 5 else 1)  # with keys and values packed in
    return _attending(sizes, queries, _rows(sizes), keys, 4, 5)


def _grouped_attention(sizes: _SizedNode) -> Arithmetic:
    fresh = sizes.length(1, 1) if sizes.node.input(1) else sizes.input(0)[1]
    # A cache with room to spare does not grow, and is read only up to the total length.
    keys = present[2] if (present := sizes.output(1)) else fresh + sizes.length(3, 2)
    keys = min(keys, sizes.number(6) or keys)
    flops, macs = _attending(sizes, sizes.results, _rows(sizes), keys, 10)
    if sizes.attrs.get("do_rotary"):
        heads = sizes.attrs["num_heads"]
        turned = sizes.results // heads * (heads + sizes.attrs["kv_num_heads"])
        flops += turned * _PER_RESULT["RotaryEmbedding"]
    return Arithmetic(flops, macs)


def _projected_attention(sizes: _SizedNode, mask: int, past: int) -> Arithmetic:
    """It makes its queries, keys and values itself."""
    tokens, (depth, width) = math.prod(sizes.input(0)[:2]), sizes.input(1)
    queries = tokens * sizes.attrs.get("qkv_hidden_sizes", [width // 3])[0]
    keys = sizes.input(0)[1] + sizes.length(past, 3)
    flops, macs = _attending(sizes, queries, _rows(sizes), keys, mask)
    own = _products(tokens * depth * width, tokens * width * bool(sizes.node.input(2)))
    return Arithmetic(flops + own.flops, macs + own.macs)


def _pool(sizes: _SizedNode) -> Arithmetic:
    return Arithmetic(sizes.results * math.prod(sizes.attrs["kernel_shape"]))


def _resize(sizes: _SizedNode) -> Arithmetic:
    taps = {"linear": 2, "cubic": 4}.get(sizes.attrs.get("mode", ""), 0)
    return Arithmetic(taps and 2 * sizes.results * taps ** max(len(sizes.input(0)) - 2, 1))


def _fourier(sizes: _SizedNode, length: int) -> Arithmetic:
    """The usual 5 N log N of a fast transform, where each result is two numbers."""
    return Arithmetic(round(2.5 * sizes.results * math.log2(max(length, 1))))


def _dft(sizes: _SizedNode) -> Arithmetic:
    axis = sizes.attrs.get("axis", 1) if sizes.opset < 20 else -2
    if sizes.node.input(2) and (axis := sizes.number(2)) is None:
        raise _UnknownSize
    if sizes.attrs.get("inverse") or not sizes.attrs.get("onesided"):
        return _fourier(sizes, sizes.result[axis])
    if sizes.node.input(1):
        return _fourier(sizes, sizes.number(1) or 2 * (sizes.result[axis] - 1))
    return _fourier(sizes, sizes.input(0)[axis])


def _stft(sizes: _SizedNode) -> Arithmetic:
    bins = sizes.result[2]
    whole = 2 * (bins - 1) if sizes.attrs.get("onesided", 1) else bins
    return _fourier(sizes, sizes.number(3) or sizes.length(2, 0) or whole)


_RULES: dict[str, Callable[[_SizedNode], Arithmetic]] = {
    "Conv": _conv,
    "ConvInteger": lambda sizes: _products(_conv(sizes).macs),
    "QLinearConv": lambda sizes: _conv(sizes, 3, 8),
    "DeformConv": lambda sizes: _conv(sizes, 1, 3),
    "ConvTranspose": _conv_transpose,
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    "Gemm": lambda sizes: _matmul(sizes, 2),
    "Einsum": _einsum,
    "RNN": lambda sizes: _recurrent(sizes, 3),
    "GRU": lambda sizes: _recurrent(sizes, 14),
    "LSTM": lambda sizes: _recurrent(sizes, 17),
    "Attention": _attention,
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "DFT": _dft,
    "STFT": _stft,
    "LRN": lambda sizes: Arithmetic(sizes.results * (2 * sizes.attrs["size"] + 3)),
}
_MICROSOFT_RULES: dict[str, Callable[[_SizedNode], Arithmetic]] = {
    "MatMulNBits": lambda sizes: _matmul(sizes, 5),
    "DynamicQuantizeMatMul": lambda sizes: _matmul(sizes, 4),
    **dict.fromkeys(("MatMulIntegerToFloat", "QGemm"), lambda sizes: _matmul(sizes, 6)),
    "GemmFastGelu": _then_gelu,
    "DynamicQuantizeLSTM": lambda sizes: _recurrent(sizes, 17, units=1),
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _grouped_attention,
    "Attention": lambda sizes: _projected_attention(sizes, 3, 4),
    "QAttention": lambda sizes: _projected_attention(sizes, 5, 8),
}
#: onnxruntime's own operators that count as these standard ones do.
_MICROSOFT = {
    **dict.fromkeys(("FusedMatMul", "TransposeMatMul", "MatMulBnb4", "MatMulInteger16"), "MatMul"),
    **{op: op for op in ("QuantizeLinear", "DequantizeLinear", "QLinearConv")},
    **{f"QLinear{op}": op for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "Where")},
    **{f"QLinear{op}": op for op in ("AveragePool", "GlobalAveragePool", "Concat")},
    "GatherBlockQuantized": "DequantizeLinear",
    **dict.fromkeys(("EmbedLayerNormalization", "QEmbedLayerNormalization"), "LayerNormalization"),
    "GroupNorm": "GroupNormalization",
    "FusedConv": "Conv",
    "FusedGemm": "Gemm",
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu", "QuickGelu"), "Gelu"),
    "SkipLayerNormalization": "LayerNormalization",
    "SkipSimplifiedLayerNormalization": "RMSNormalization",
    "RotaryEmbedding": "RotaryEmbedding",
}
#: A fused operator counts about what the nodes of its usual expansion do.
_PER_RESULT = {
    **dict.fromkeys((*ELEMENTWISE, *CUMULATIVE, "Hardmax"), 1),
    **dict.fromkeys(("BatchNormalization", "Swish", "QuantizeLinear", "DequantizeLinear"), 2),
    **dict.fromkeys(("HardSigmoid", "Mish", "RotaryEmbedding", "LpNormalization", "SwiGLU"), 3),
    **dict.fromkeys(("HardSwish", "DynamicQuantizeLinear"), 4),
    **dict.fromkeys(("RMSNormalization", "SimplifiedLayerNormalization"), 4),
    **dict.fromkeys(("Gelu", "Softmax", "LogSoftmax", "MeanVarianceNormalization"), 5),
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "GroupNormalization"), 7),
    "GeGLU": 6,
    "GridSample": 8,
}
_PER_INPUT = REDUCTIONS | RANKING | (POOLING - {"MaxRoiPool"})
_FREE = MOVING | CASTS | MEASURING | GENERATING | CONTROL_FLOW | CONTAINERS
_FREE |= {"NonZero", "Dropout", "BitCast"}


def arithmetic(
    node: Node, inputs: Sequence[Dims | None], outputs: Sequence[Dims | None], opset: int
) -> Arithmetic | str:
    """Return what one run of a node does, without its subgraphs; or "operator" or "size" if that
    is what is not known."""
    own = node.op if node.domain == "com.microsoft" else ""
    op = node.standard_op or _MICROSOFT.get(own, "")
    if op in _FREE:
        return Arithmetic()
    sizes = _SizedNode(node, inputs, outputs, opset)
    try:
        if rule := _RULES.get(op) or _MICROSOFT_RULES.get(own):
            return rule(sizes)
        if op in _PER_RESULT:
            operands = len(node.inputs) - 1 if op in ("Sum", "Mean", "Min", "Max") else 1
            return Arithmetic(sizes.results * _PER_RESULT[op] * operands)
        return Arithmetic(sizes.count(0)) if op in _PER_INPUT else "operator"
    except (
        _UnknownSize,
        LookupError,
        TypeError,
        ValueError,
        ZeroDivisionError,
    ):  # or it is invalid
        return "size"
