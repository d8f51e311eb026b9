"""The attention and the rotary embedding of `com.microsoft`, as its documents define them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from textir.analysis.sizes.algebra import Term
from textir.ir import dtypes
from textir.proving import forms
from textir.proving.constants import settled
from textir.proving.definitions.attention import (
    capped,
    heads_first,
    heads_joined,
    hidden_after,
    rotated,
    scores_of,
    shared_heads,
    softmax,
)
from textir.proving.definitions.contrib import ones_in, plus
from textir.proving.definitions.layout import rows_of
from textir.proving.definitions.masks import is_given, shown_by
from textir.proving.node_view import NodeView, defines
from textir.proving.opaque import unknown_tensor
from textir.proving.pointwise import compared, sqrt, where
from textir.proving.proof import Assumption
from textir.proving.symbolic import Symbolic, concatenated


def _parts(x: Symbolic, widths: Sequence[Term]) -> list[Symbolic]:
    if sum(widths) != x.dims[-1]:
        raise ValueError
    starts = accumulate(widths, initial=0)
    return [x.part(-1, start, width) for start, width in zip(starts, widths, strict=False)]


def _biased(parts: Sequence[Symbolic], bias: Symbolic | None) -> Sequence[Symbolic]:
    """Each gets a constant of its own, so that zeros in the place of a bias add nothing."""
    if not bias:
        return parts
    biases = _parts(bias, [x.dims[2] for x in parts])
    return [x + settled(own) for x, own in zip(parts, biases, strict=True)]


def _counting(like: Symbolic, count: Term, start: Term = 0) -> Symbolic:
    return like.made([count], lambda index: forms.of_index(index + start))


def _counted(call: NodeView, slot: int) -> Symbolic | None:
    """Return the caller's mask, if an operand is the count of its ones in each row."""
    counter = call.node.inputs[slot].producer
    source = counter and counter.input(7 if counter.op == "EmbedLayerNormalization" else 0)
    mask = source and call.model.value(source)
    if not (mask and mask.shape and mask.rank == 2 and is_given(mask)):
        return None
    counts = ones_in(mask), mask.reduced([1]).reshape(mask.dims[0])
    return mask if any(count.form == call[slot].form for count in counts) else None


def _shown(call: NodeView, slot: int, scores: Symbolic) -> Symbolic:
    """Return which keys a mask shows. One of rank 1 counts the keys before the padding."""
    (batch, _, _, keys), mask, place = scores.dims, call[slot], forms.atoms_in(scores.form)
    if mask.dims == (batch,):
        counted = _counted(call, slot)
        if not counted or counted.dims[1] != keys:
            return compared("<", _counting(mask, keys), mask.reshape(batch, 1, 1, 1))
        mask.arithmetic.rely(Assumption.PADDING_LAST, (place, forms.atoms_in(mask.form)))
        mask = counted
    if mask.rank not in (2, 3) or 1 in mask.dims[1:]:
        raise LookupError
    rows = mask.dims[1] if mask.rank == 3 else 1
    return shown_by(mask, place).reshape(mask.dims[0], 1, rows, mask.dims[-1])


def _attended(
    call: NodeView, q: Symbolic, k: Symbolic, v: Symbolic, mask_slot: int, past: Term
) -> Symbolic:
    """For Attention and MultiHeadAttention, which both have their bias in slot 5."""
    scores = plus(scores_of(q, k, call.attr("scale") or None), call.optional(5))
    filler = call.attr("mask_filter_value", -10000.0)
    if call.optional(mask_slot):
        scores += where(_shown(call, mask_slot, scores), q.number(0), q.number(filler))
    if call.attr("unidirectional"):
        if k.dims[2] != past + q.dims[2]:
            raise LookupError
        scores = hidden_after(scores, past)
    return heads_joined(softmax(scores, -1) @ v)


@defines("com.microsoft.Attention")
def _projected_attention(call: NodeView) -> list[Symbolic]:
    joined, past = call[0] @ call[1], call.optional(4)
    if call.attr("do_rotary") or call.attr("past_present_share_buffer"):
        raise LookupError
    widths = call.attr("qkv_hidden_sizes") or [joined.dims[2] // 3] * 3
    parts = _biased(_parts(joined, widths), call.optional(2))
    q, k, v = (heads_first(x, call.attr("num_heads")) for x in parts)
    if past:
        k, v = (
            concatenated([past.part(0, side, 1).reshape(*past.dims[1:]), x], 2)
            for side, x in enumerate((k, v))
        )
    found = _attended(call, q, k, v, 3, past.dims[3] if past else 0)
    if not call.wants(1):
        return [found]
    return [found, concatenated([x.reshape(1, *x.dims) for x in (k, v)], 0)]


@defines("com.microsoft.MultiHeadAttention")
def _multi_head_attention(call: NodeView) -> list[Symbolic]:
    (q, k, v), heads = (call[0], call[1], call[2]), call.attr("num_heads")
    if k.rank == 4:  # the keys and the values of a cache, which have their heads first
        q, past = heads_first(q, heads), None
    else:
        q, k, v = (heads_first(x, heads) for x in _biased((q, k, v), call.optional(3)))
        if past := call.optional(6):
            k, v = concatenated([past, k], 2), concatenated([call[7], v], 2)
    found = _attended(call, q, k, v, 4, past.dims[2] if past else 0)
    return [found, k, v] if call[1].rank == 3 else [found]


def _turned(
    call: NodeView, x: Symbolic, positions: Symbolic, slot: int, is_interleaved: bool
) -> Symbolic:
    """The cosines are in `slot`, and the sines after them."""
    if positions.rank != 2:
        raise ValueError
    cos, sin = (rows_of(call, call[each], positions) for each in (slot, slot + 1))
    cos, sin = (each.reshape(each.dims[0], 1, *each.dims[1:]) for each in (cos, sin))
    return rotated(x, cos, sin, is_interleaved)


@defines("com.microsoft.RotaryEmbedding")
def _rotary(call: NodeView) -> Symbolic:
    x, positions, width = call[0], call[1], call[2].dims[1] * 2
    stated = call.attr("rotary_embedding_dim")
    heads = call.attr("num_heads") or x.dims[-1] // width
    split = heads_first(x, heads) if x.rank == 3 else x
    if width != (stated or split.dims[3]) or call.attr("is_packed_batching"):
        raise LookupError
    if call.attr("scale", 1.0) != 1:
        raise LookupError
    if positions.dims in ((), (1,)):  # that of the first token
        positions = positions.reshape(1, 1) + _counting(positions, split.dims[2])
    turned = _turned(call, split, positions, 2, call.attr("interleaved"))
    return heads_joined(turned) if x.rank == 3 else turned


@defines("com.microsoft.GroupQueryAttention")
def _grouped_attention(call: NodeView) -> list[Symbolic]:
    heads = [call.attr("num_heads"), *[call.attr("kv_num_heads")] * 2]
    if call.optional(1):
        parts = [call[0], call[1], call[2]]
    else:
        parts = _parts(call[0], [call[0].dims[2] // sum(heads) * count for count in heads])
    q, k, v = map(heads_first, parts, heads)
    batch, _, length, _ = q.dims
    if k.dims[2] != length:
        raise LookupError
    cache = [call[3], call[4]] if call.optional(3) else []
    past, lengths = cache[0].dims[2] if cache else 0, [call[5], call[6]]
    # Without padding, and without room to spare in the cache, the lengths say nothing new.
    is_full = all(
        x.form == x.size(past + length - less).form for x, less in zip(lengths, (1, 0), strict=True)
    )
    is_interleaved = call.attr("rotary_interleaved")
    if call.attr("do_rotary"):
        positions = _counting(lengths[0], length, past).reshape(1, length)
        if not is_full:
            positions = unknown_tensor("positions", lengths, (batch, length), dtypes.INT64)
        q, k = (_turned(call, x, positions, 7, is_interleaved) for x in (q, k))
    scale, cap = call.attr("scale") or None, call.attr("softcap", 0.0)
    window = call.attr("local_window_size", -1)
    if call.attr("smooth_softmax", -1) > 0:
        raise LookupError
    if not is_full:
        q = q * scale if scale else q / sqrt(q.size(q.dims[3]))
        operands, dims = [q, k, v, *cache, *lengths], call.dims(output=1)
        mixed = unknown_tensor(("grouped attention", cap, window), operands, q.dims, q.elem_type)
        presents = (
            unknown_tensor("cache", [x, *cache[side : side + 1], *lengths], dims, x.elem_type)
            for side, x in enumerate((k, v))
        )
        return [heads_joined(mixed), *presents]
    if cache:
        k, v = concatenated([cache[0], k], 2), concatenated([cache[1], v], 2)
    if window != -1:
        raise LookupError  # versions differ on whether the query's own key is counted
    weights = softmax(hidden_after(capped(scores_of(q, k, scale), cap), past), -1)
    return [heads_joined(weights @ shared_heads(v, heads[0])), k, v]
