"""The operators of `com.microsoft` that onnxruntime's optimisers write, but for attention."""

from __future__ import annotations

from collections.abc import Sequence

from textir.ir import dtypes
from textir.proving.definitions.elementwise import gelu, leaky, named, ramp, scalar
from textir.proving.definitions.layout import rows_of
from textir.proving.definitions.normalization import by_groups, normalized
from textir.proving.definitions.products import convolved, gemm, with_bias
from textir.proving.node_view import NodeView, defines
from textir.proving.pointwise import cast, clip, compared
from textir.proving.symbolic import Symbolic
from textir.proving.tables import Coefficient


def plus(x: Symbolic, *others: Symbolic | None) -> Symbolic:
    """Add those that are given."""
    return sum(filter(None, others), x)


@defines("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def _gelu(call: NodeView) -> Symbolic:
    return gelu(plus(call[0], call.optional(1)))


@defines("com.microsoft.FastGelu")
def _fast_gelu(call: NodeView) -> Symbolic:
    return gelu(plus(call[0], call.optional(1)), "tanh")


@defines("com.microsoft.GemmFastGelu")
def _product_gelu(call: NodeView) -> Symbolic:
    return gelu(plus(call[0] @ call[1], call.optional(2)), "tanh")


@defines("com.microsoft.QuickGelu")
def _quick_gelu(call: NodeView) -> Symbolic:
    return call[0] * named("Sigmoid", call[0] * call.attr("alpha", 1.702))


@defines("com.microsoft.BiasSplitGelu")
def _gated_gelu(call: NodeView) -> Symbolic:
    x = call[0] + call[1]
    half = x.dims[-1] // 2
    return x.part(-1, 0, half) * gelu(x.part(-1, half, half))


@defines("com.microsoft.BiasAdd")
def _bias_add(call: NodeView) -> Symbolic:
    return call[0] + call[1] + call[2]


@defines("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(call: NodeView) -> Symbolic:
    def turned(x: Symbolic, side: str) -> Symbolic:
        order = list(range(x.rank))
        if call.attr(f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        if call.attr(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        return x.transpose(*order)

    if not call[0].is_float:
        raise TypeError
    return (turned(call[0], "A") @ turned(call[1], "B")) * float(call.attr("alpha", 1.0))


def _activated(x: Symbolic, name: str | None, settings: Sequence[float]) -> Symbolic:
    match name, *settings:
        case (None,):
            return x
        case ("Relu",):
            return clip(x, Coefficient(0), None)
        case (str("Sigmoid" | "Tanh" | "Softplus" as op),):
            return named(op, x)
        case "LeakyRelu", float(slope):
            return leaky(x, slope)
        case "HardSigmoid", float(slope), float(offset):
            return ramp(x, slope, offset)
        case "Clip", float(low), float(high):
            return clip(x, scalar(x.number(low)), scalar(x.number(high)))
    raise LookupError


@defines("com.microsoft.FusedGemm")
def _fused_gemm(call: NodeView) -> Symbolic:
    bias, beta = call.optional(2), call.attr("beta", 1.0)
    found = plus(gemm(call, call[0], call[1]), bias and bias * beta)
    alpha, beta = call.attr("activation_alpha"), call.attr("activation_beta")
    settings = [alpha, beta] if beta is not None else [] if alpha is None else [alpha]
    return _activated(found, call.attr("activation"), settings)


@defines("com.microsoft.FusedConv")
def _fused_conv(call: NodeView) -> Symbolic:
    found = plus(with_bias(convolved(call, call[0], call[1]), call.optional(2)), call.optional(3))
    return _activated(found, call.attr("activation"), call.attr("activation_params", []))


def _channels_first(x: Symbolic) -> Symbolic:
    return x.transpose(0, x.rank - 1, *range(1, x.rank - 1))


def _channels_last(x: Symbolic) -> Symbolic:
    return x.transpose(0, *range(2, x.rank), 1)


@defines("com.microsoft.NhwcConv")
def _conv_by_pixel(call: NodeView) -> Symbolic:
    found = convolved(call, _channels_first(call[0]), _channels_first(call[1]))
    return _channels_last(with_bias(found, call.optional(2)))


@defines("com.microsoft.GroupNorm")
def _by_group(call: NodeView) -> Symbolic:
    is_last = call.attr("channels_last", 1)
    x = _channels_first(call[0]) if is_last else call[0]
    x = by_groups(x, call.attr("groups"), call.attr("epsilon", 1e-5), call[1], call[2])
    x = {0: x, 1: x * named("Sigmoid", x)}[call.attr("activation")]
    return _channels_last(x) if is_last else x


@defines("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_normalization(call: NodeView) -> list[Symbolic | None]:
    centres = call.op == "SkipLayerNormalization"
    total = plus(call[0], call.optional(4 if centres else 3), call[1])
    if total.rank != call[0].rank:
        raise ValueError
    unit = normalized(total, [-1], call.attr("epsilon", 1e-12), centres)
    return [plus(unit * call[2], call.optional(3) if centres else None), None, None, total]


def ones_in(mask: Symbolic) -> Symbolic:
    return cast(compared("==", mask, 1), dtypes.INT32).reduced([1]).reshape(mask.dims[0])


@defines("com.microsoft.EmbedLayerNormalization")
def _embedding(call: NodeView) -> list[Symbolic | None]:
    ids, segments, mask, positions = call[0], call.optional(1), call.optional(7), call.optional(8)
    batch, length = ids.dims
    if not positions:
        call.demand_at_least(call[3].dims[0], length)
    total = plus(
        rows_of(call, call[2], ids),
        rows_of(call, call[3], positions) if positions else call[3].part(0, 0, length),
        segments and rows_of(call, call[4], segments),
    )
    unit = normalized(total, [-1], call.attr("epsilon", 1e-12))
    counts = ids.number(0).expand(batch)
    call.ignore("mask_index_type")
    if mask:
        counts = ones_in(mask)
    return [unit * call[5] + call[6], counts, total]
