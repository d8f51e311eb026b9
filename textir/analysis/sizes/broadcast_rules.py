"""The shapes that operators give whose operands must fit each other: sums, products, attention."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from textir.analysis.sizes.algebra import Term, broadcast, is_zero, maximum
from textir.analysis.sizes.demands import AT_LEAST, BROADCASTS, EQUAL
from textir.analysis.sizes.given import Dims, KnownOperands, shape_rule
from textir.operators.traits import BROADCASTING


def _broadcast_dim(given: KnownOperands, dims: Sequence[Term]) -> Term:
    result = dims[0]
    for dim in dims[1:]:
        if dim != 1 and dim != result:
            given.demand(BROADCASTS, result, dim)
            result = broadcast(result, dim)
    return result


def _broadcast(given: KnownOperands, *shapes: Sequence[Term]) -> list[Term]:
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return [_broadcast_dim(given, column) for column in columns][::-1]


@shape_rule(*BROADCASTING)
def _elementwise(given: KnownOperands) -> Dims:
    if given.facts.opset < 7:
        return None
    return _broadcast(given, *map(given.shape, range(len(given.node.inputs))))


@shape_rule("PRelu", may_deviate=True)
def _sloped(given: KnownOperands) -> Dims:
    """onnxruntime also broadcasts the input to the slope."""
    return _broadcast(given, given.shape(0), given.shape(1)) if given.has_shape(1) else None


@shape_rule("Expand")
def _expanded(given: KnownOperands) -> Dims:
    return _broadcast(given, given.shape(0), given.sizes(1))


@shape_rule("MatMul", "MatMulInteger", "QLinearMatMul")
def _multiplied(given: KnownOperands) -> Dims:
    left, right = given.shape(0), given.shape(3 if given.node.op == "QLinearMatMul" else 1)
    given.demand(EQUAL, left[-1], right[-2:][0])
    return [*_broadcast(given, left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:]]


@shape_rule("Gemm")
def _affine(given: KnownOperands) -> Dims:
    rows, left = given.shape(0)[:: -1 if given.attr("transA") else 1]
    right, columns = given.shape(1)[:: -1 if given.attr("transB") else 1]
    given.demand(EQUAL, left, right)
    return [rows, columns]


@shape_rule("BatchNormalization", "InstanceNormalization")
def _by_channel(given: KnownOperands) -> Dims:
    given.demand(EQUAL, given.shape(0)[1], given.shape(1)[0])
    return None


@shape_rule("LayerNormalization", "RMSNormalization")
def _scaled(given: KnownOperands) -> Dims:
    """Over several axes, versions of onnxruntime take different scales."""
    dims, scale = given.shape(0), given.shape(1)
    if len(scale) == len(dims[given.attr("axis", -1) :]) == 1:
        given.demand(EQUAL, dims[-1], scale[0], cases=1 - is_zero(scale[0] - 1))
    return None


@shape_rule("LSTM", "GRU", "RNN")
def _recurrent(given: KnownOperands) -> Dims:
    dims, is_batch_first = given.shape(0), given.attr("layout", 0)
    given.demand(EQUAL, dims[2], given.shape(1)[2])
    for state in filter(given.node.input, (5, 6)):
        given.demand(EQUAL, given.shape(state)[1 - is_batch_first], dims[1 - is_batch_first])
    return None


@shape_rule("Einsum", may_deviate=True)
def _summed(given: KnownOperands) -> Dims:
    """onnxruntime broadcasts every label. ONNX takes the first operand that has it."""
    terms, arrow, result = given.attr("equation").replace(" ", "").partition("->")
    columns: dict[str | int, list[Term]] = {}
    for place, term in enumerate(terms.split(",")):
        shape = given.shape(place)
        for label, dim in zip(_labels(term, len(shape) - len(term) + 3), shape, strict=True):
            columns.setdefault(label, []).append(dim)
    if not arrow:
        once = [label for label, count in Counter(terms).items() if count == 1 and label.isalpha()]
        result = "..." + "".join(sorted(once))
    dims = {label: _broadcast_dim(given, column) for label, column in columns.items()}
    return [dims[label] for label in _labels(result, sum(isinstance(k, int) for k in dims))]


def _labels(term: str, batch: int) -> list[str | int]:
    """Return a term's labels. The dims of an ellipsis are numbered from its end."""
    before, dots, after = term.partition("...")
    return [*before, *range(-batch if dots else 0, 0), *after]


def _by_head(shape: list[Any], heads: Any) -> list[Any]:
    """Return batch, heads, length and width, of an operand that may have its heads side by side."""
    if len(shape) == 4:
        return shape
    batch, length, width = shape
    return [batch, heads, length, width // heads]


def _with_past(given: KnownOperands, new: list[Any], past: int) -> list[Any]:
    """Return the shape of keys or values, after those of the operand `past`."""
    if given.node.input(past) is None:
        return new
    cache = given.shape(past)
    for axis in (0, 1, 3):
        given.demand(EQUAL, cache[axis], new[axis])
    return [*new[:2], cache[2] + new[2], new[3]]


@shape_rule("Attention", may_deviate=True)
def _attended(given: KnownOperands) -> Dims:
    """ONNX does its arithmetic with 0 for a size that it does not know."""
    query, key, value = (
        _by_head(given.shape(place), given.attr(heads))
        for place, heads in enumerate(("q_num_heads", "kv_num_heads", "kv_num_heads"))
    )
    if given.output == 0 and len(given.shape(0)) == 3:
        return [query[0], query[2], query[1] * value[3]]
    if given.output == 0:
        return [*query[:3], value[3]]
    key, value = _with_past(given, key, 4), _with_past(given, value, 5)
    return [key, value, [*query[:3], key[2]]][given.output - 1]


@shape_rule("com.microsoft.EmbedLayerNormalization")
def _embedded(given: KnownOperands) -> Dims:
    if not given.node.input(8):  # the positions count from 0
        given.demand(AT_LEAST, given.shape(3)[0], given.shape(0)[1])
    return None


@shape_rule("com.microsoft.MultiHeadAttention")
def _multi_head(given: KnownOperands) -> Dims:
    if given.output not in (1, 2) or given.node.input(8):  # that one writes into a shared buffer
        return None
    new = given.shape(given.output)
    if len(new) == 4 and given.node.input(6):
        return None
    return _with_past(given, _by_head(new, given.attr("num_heads")), 5 + given.output)


@shape_rule("com.microsoft.Attention", "com.microsoft.QAttention")
def _projected(given: KnownOperands) -> Dims:
    past = 8 if given.node.op == "QAttention" else 4
    if given.output != 1 or given.attr("past_present_share_buffer"):
        return None
    before = given.shape(past)[3] if given.node.input(past) else 0
    return [None, None, None, before + given.shape(0)[1], None]


@shape_rule("com.microsoft.GroupQueryAttention")
def _grouped(given: KnownOperands) -> Dims:
    """The past may be a buffer with room to spare, so the present is never shorter than it."""
    if given.output not in (1, 2):
        return None
    heads, groups = given.attr("num_heads"), given.attr("kv_num_heads")
    batch, length, width = given.shape(0)
    width //= heads if given.node.input(1) else heads + 2 * groups
    (total,), past = given.entries(6), 0
    if given.node.input(3):
        cache = given.shape(3)
        past = cache[2]
        given.demand(EQUAL, cache[0], batch)
        if given.attr("k_quant_type", "NONE") == "NONE":
            given.demand(EQUAL, cache[3], width)
        else:
            width = cache[3]
    # Several new tokens after a past are taken for one row alone.
    given.demand(EQUAL, batch, 1, cases=maximum(length - 1, 0) * maximum(total - length, 0))
    given.assume(EQUAL, total, past + length)  # only for made-up inputs to follow
    return [batch, groups, maximum(past, total), width]
