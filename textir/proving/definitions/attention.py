"""Softmax with its masks, attention, and rotary embeddings."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import Term, product
from textir.analysis.sizes.demands import EQUAL, Demand
from textir.ir import dtypes
from textir.proving import forms
from textir.proving.arithmetic import SEALED, Calculus, is_huge
from textir.proving.atoms import Linearity
from textir.proving.definitions.elementwise import named
from textir.proving.definitions.layout import gathered
from textir.proving.definitions.masks import by_mask, by_stored_mask
from textir.proving.forms import ZERO, Normal, Summands, by_cases, if_negative
from textir.proving.indices import variable
from textir.proving.node_view import NodeView, defines
from textir.proving.pointwise import MASKED_ROW, SOFTMAX, cast, sqrt, truth, where
from textir.proving.proof import Assumption
from textir.proving.rounding import FILLER
from textir.proving.symbolic import Symbolic, concatenated, replaced
from textir.proving.tables import Coefficient

#: A score this low gets no weight at all beside one of an ordinary size.
_MASKING = -1e30
_HIDDEN = forms.constant(Coefficient(-math.inf))


def _is_masked(arithmetic: Calculus, score: Normal, limit: float) -> bool:
    """Whether a score is a huge negative number, with nothing else as large added to it."""
    if isinstance(score, forms.Cases):
        return False
    masks = 0
    for summand in score:
        factors, c = summand
        if c.entries:
            is_mask = False
        elif len(factors) == 1 and arithmetic.atoms[factors[0].atom].op == SEALED:
            inner = arithmetic.opened(factors[0])[0]
            if not (
                factors[0].power == 1
                and c.number > 0
                and _is_masked(arithmetic, inner, limit / c.number)
            ):
                return False
            is_mask = True
        else:
            is_mask = not factors and c.number <= limit
        if is_huge(summand) and not is_mask:
            return False
        masks += is_mask
    return masks > 0


def _may_be_hidden(row: Normal) -> bool:
    """Whether data, and not only its place, can make a score -inf."""
    if not isinstance(row, forms.Cases):
        return False
    if row.test.atom == forms.NEGATIVE:
        return _may_be_hidden(row.then) or _may_be_hidden(row.otherwise)
    return _HIDDEN in forms.leaves(row)


def _of_row(op: str, x: Symbolic, axis: int, row: Normal, **traits: Any) -> Normal:
    """`row` is the operand with the variable k along the axis."""
    bound = (variable("k", x.dims[axis]),)
    traits |= {"is_nonnegative": True, "is_data": True, "hides_infinity": True}
    traits["has_masked_rows"] = _may_be_hidden(row)
    return x.arithmetic.atoms.apply(op, (row,), at=(x.axes[axis],), bound=bound, **traits)


def _row(x: Symbolic, axis: int) -> Normal:
    return x.at(replaced(x.axes, axis, variable("k", x.dims[axis])))


def softmax(x: Symbolic, axis: int) -> Symbolic:
    axis, arithmetic = x.axis(axis), x.arithmetic
    x = by_stored_mask(x)
    weights = partial(_of_row, SOFTMAX, x, axis)
    scores, plain = _row(by_mask(x), axis), _row(x, axis)
    if scores != plain:
        arithmetic.rely(Assumption.BINARY_MASKS, forms.atoms_in(weights(plain)))
    limit = -FILLER if arithmetic.ignores_rounding else _MASKING
    masked = by_cases(lambda s: _HIDDEN if _is_masked(arithmetic, s, limit) else s, scores)
    shown = (leaf for leaf in forms.leaves(masked) if leaf != _HIDDEN)
    ordinary = FILLER / 10 if arithmetic.ignores_rounding else math.sqrt(-_MASKING)
    if masked in (scores, _HIDDEN) or any(abs(c.number) > ordinary for s in shown for _, c in s):
        return x.like(weights(scores))
    arithmetic.rely(Assumption.NO_MASKED_ROW, forms.atoms_in(weights(scores)))
    return x.like(weights(masked))


@defines("Softmax", "LogSoftmax", "Hardmax")
def _softmax(call: NodeView) -> Symbolic:
    x, axis = call[0], call[0].axis(call.attr("axis"))
    if call.version < 13:
        x = x.reshape(*x.dims[:axis], product(x.dims[axis:]))
    if call.op == "Softmax":
        found = softmax(x, axis)
    elif call.op == "LogSoftmax":  # here a huge mask is not as good as -inf
        found = named("Log", x.like(_of_row(SOFTMAX, x, axis, _row(x, axis))))
    else:
        found = x.like(_of_row("hardmax", x, axis, _row(x, axis), linearity=Linearity.JUMPING))
    return found if call.version >= 13 else found.reshape(*call[0].dims)


@defines("IsNaN")
def _is_nan(call: NodeView) -> Symbolic:
    arithmetic = call[0].arithmetic

    def element(form: Summands) -> Normal:
        access = forms.as_access(form)
        while access and len((atom := arithmetic.atoms[access.atom]).operands) == 1:
            if atom.op == SOFTMAX and not atom.is_partial:
                return truth(arithmetic, arithmetic.atoms.apply(MASKED_ROW, (form,)))
            access = forms.as_access(arithmetic.opened(access)[0]) if atom.held_by else None
        if forms.as_number(form) is not None:
            return ZERO
        return truth(arithmetic, arithmetic.atoms.apply("NaN", (form,)))

    return call[0].each(element, elem_type=dtypes.BOOL)


def heads_first(x: Symbolic, heads: Term) -> Symbolic:
    """[batch, length, heads · size] becomes [batch, heads, length, size]."""
    batch, length, width = x.dims
    return x.reshape(batch, length, heads, width // heads).transpose(0, 2, 1, 3)


def heads_joined(x: Symbolic) -> Symbolic:
    batch, heads, length, size = x.dims
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def shared_heads(x: Symbolic, heads: Term) -> Symbolic:
    """Repeat each head in a row, so that there are as many as the queries have."""
    if heads % x.dims[1] != 0:
        raise ValueError
    return x.along(1, heads, lambda head: head // (heads // x.dims[1]))


def scores_of(q: Symbolic, k: Symbolic, scale: float | None) -> Symbolic:
    found = q @ shared_heads(k, q.dims[1]).transpose(0, 1, 3, 2)
    return found / sqrt(q.size(q.dims[3])) if scale is None else found * scale


def capped(scores: Symbolic, limit: float) -> Symbolic:
    return named("Tanh", scores / limit) * limit if limit > 0 else scores


def hidden_after(scores: Symbolic, ahead: Term) -> Symbolic:
    """Mask the keys that lie more than `ahead` places after their query."""
    query, key = scores.axes[-2:]
    return scores.like(if_negative(key - query - ahead - 1, scores.form, _HIDDEN))


@defines("Attention")
def _attention(call: NodeView) -> list[Symbolic | None]:
    q, k, v, mask = call[0], call[1], call[2], call.optional(3)
    is_flat, past = q.rank == 3, 0
    if is_flat:
        q = heads_first(q, call.attr("q_num_heads"))
        k, v = (heads_first(x, call.attr("kv_num_heads")) for x in (k, v))
    call.ignore("q_num_heads", "kv_num_heads")
    for x in (k, v):
        call.demands.append(Demand(EQUAL, x.dims[0], q.dims[0]))
    if call.optional(4):
        if call.attr("is_causal") and q.dims[2] != k.dims[2]:
            raise LookupError  # onnxruntime masks nothing for a lone query
        past = call[4].dims[2]  # type: ignore[assignment]
        k, v = concatenated([call[4], k], 2), concatenated([call[5], v], 2)
    if call.attr("scale", 1) <= 0:
        raise ValueError  # its root is taken
    scores = scores_of(q, k, call.attr("scale"))
    if not (mask or call.attr("is_causal")):  # versions differ on whether a mask is capped too
        scores = capped(scores, call.attr("softcap"))
    if mask:
        if mask.dims[-1] != k.dims[2] and k.dims[2] not in algebra.operands_of(
            "broadcast", mask.dims[-1]
        ):
            raise LookupError  # a shorter one is padded
        if mask.elem_type == dtypes.BOOL:
            scores = where(mask, scores, scores.like(_HIDDEN, ()))
        else:
            scores += mask
    if call.attr("is_causal"):
        scores = hidden_after(scores, past)
    weights = softmax(cast(scores, call.attr("softmax_precision", q.elem_type)), -1)
    if mask:  # it gives zeros for a row that is wholly masked, and not NaN
        q.arithmetic.rely(Assumption.NO_MASKED_ROW, ("zeros", forms.atoms_in(weights.form)))
    mixed = cast(weights, v.elem_type) @ shared_heads(v, q.dims[1])
    return [heads_joined(mixed) if is_flat else mixed, k, v]


def rotated(x: Symbolic, cos: Symbolic, sin: Symbolic, is_interleaved: bool) -> Symbolic:
    """Turn pairs of elements along the last axis, as many as there are angles."""
    half = cos.dims[-1]

    def partner(side: int) -> Symbolic:
        return x.along(-1, half, lambda i: i * 2 + side if is_interleaved else i + half * side)

    real, imaginary = cos * partner(0) - sin * partner(1), sin * partner(0) + cos * partner(1)
    if is_interleaved:
        pairs = concatenated([part.reshape(*part.dims, 1) for part in (real, imaginary)], -1)
        parts = [pairs.reshape(*real.dims[:-1], 2 * half)]
    else:
        parts = [real, imaginary]
    return concatenated([*parts, x.part(-1, 2 * half, x.dims[-1] - 2 * half)], -1)


@defines("RotaryEmbedding")
def _rotary(call: NodeView) -> Symbolic:
    x, cos, sin, heads = call[0], call[1], call[2], call.attr("num_heads")
    split = heads_first(x, heads) if x.rank == 3 else x
    if positions := call.optional(3):
        cos, sin = (gathered(call, table, positions, 0) for table in (cos, sin))
    batch, length, half = cos.dims
    if 2 * half != (call.attr("rotary_embedding_dim") or split.dims[3]):
        raise LookupError
    cos, sin = (each.reshape(batch, 1, length, half) for each in (cos, sin))
    turned = rotated(split, cos, sin, call.attr("interleaved"))
    return heads_joined(turned) if x.rank == 3 else turned
