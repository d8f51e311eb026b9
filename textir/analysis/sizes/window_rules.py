"""The shapes that operators give which slide a window over a signal, or resample it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from textir.analysis.sizes.algebra import Term, minimum, opaque
from textir.analysis.sizes.demands import AT_LEAST, EQUAL
from textir.analysis.sizes.entries import MAX_FACTOR, WHOLE_FLOATS
from textir.analysis.sizes.given import Dims, KnownOperands, shape_rule
from textir.ir import dtypes


class _Axis(NamedTuple):
    """One axis of an image, and the window on it. `reach` is the kernel with its dilation."""

    size: Any
    kernel: Any
    reach: Any
    stride: int
    head: int
    tail: int

    @property
    def room(self) -> Any:
        """How far the window can move."""
        return self.size + (self.head + self.tail - self.reach)


def _axes(given: KnownOperands, kernels: list[Any]) -> Iterator[_Axis]:
    image = given.shape(0)[2:]
    rank, is_padded = len(image), given.attr("auto_pad", "NOTSET") == "NOTSET"
    strides, dilations = given.per_axis("strides", 1, rank), given.per_axis("dilations", 1, rank)
    pads = given.per_axis("pads", 0, 2 * rank) if is_padded else [0] * 2 * rank
    for axis, (size, kernel) in enumerate(zip(image, kernels, strict=True)):
        reach = dilations[axis] * (kernel - 1) + 1
        yield _Axis(size, kernel, reach, strides[axis], pads[axis], pads[axis + rank])


def _is_same(given: KnownOperands) -> bool:
    return given.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _ceiling(size: Term, stride: int) -> Term:
    return (size + (stride - 1)) // stride


@shape_rule("Conv", "ConvInteger", "QLinearConv")
def _convolved(given: KnownOperands) -> Dims:
    batch, channels = given.shape(0)[:2]
    filters, depth, *kernels = given.shape(3 if given.node.op == "QLinearConv" else 1)
    given.demand(EQUAL, channels, depth * given.attr("group", 1))
    dims = [batch, filters]
    for axis in _axes(given, given.attr("kernel_shape") or kernels):
        if _is_same(given):
            dims.append(_ceiling(axis.size, axis.stride))
        else:
            given.demand(AT_LEAST, axis.room, 0)
            dims.append(axis.room // axis.stride + 1)
    return dims


@shape_rule("MaxPool", "AveragePool", "LpPool", may_deviate=True)
def _pooled(given: KnownOperands) -> Dims:
    """onnxruntime pads for SAME without the dilation, and starts no window in the end's padding."""
    dims, rounds_up = given.shape(0)[:2], given.attr("ceil_mode", 0)
    for axis in _axes(given, given.attr("kernel_shape")):
        if _is_same(given):
            dims.append(_ceiling(axis.size, axis.stride) if axis.reach == axis.kernel else None)
        elif not given.assume(AT_LEAST, axis.room, 0):
            # With no room for one window, the result depends on how a negative number is rounded.
            dims.append(None if isinstance(axis.size, int) else opaque("Pool", *axis, rounds_up))
        elif rounds_up:
            starts = _ceiling(axis.size + axis.head, axis.stride)
            dims.append(minimum(_ceiling(axis.room, axis.stride) + 1, starts))
        else:
            dims.append(axis.room // axis.stride + 1)
    return dims


@shape_rule("ConvTranspose", may_deviate=True)
def _spread(given: KnownOperands) -> Dims:
    """ONNX adds `output_padding` to SAME, and drops the dims that `output_shape` makes smaller."""
    (batch, channels, *image), (depth, filters, *kernels) = given.shape(0), given.shape(1)
    given.demand(EQUAL, channels, depth)
    dims = [batch, filters * given.attr("group", 1)]
    if shape := given.attr("output_shape"):
        return [*dims, *shape[-len(image) :]]
    axes = _axes(given, given.attr("kernel_shape") or kernels)
    for axis, more in zip(axes, given.per_axis("output_padding", 0, len(image)), strict=True):
        spread = (axis.size - 1) * axis.stride + axis.reach + more - axis.head - axis.tail
        if _is_same(given):  # it only ever crops
            dims.append(None if more else minimum(axis.size * axis.stride, spread))
        else:
            given.demand(AT_LEAST, spread, 1)
            dims.append(spread)
    return dims


@shape_rule("Resize", "Upsample", may_deviate=True)
def _resized(given: KnownOperands) -> Dims:
    """onnxruntime multiplies in float32, where 40 * 0.9 is 36. ONNX gets 35.99…, and so 35."""
    dims, place = given.shape(0), min(len(given.node.inputs) - 1, 2)
    axes = given.attr("axes") or range(len(dims))
    old = [dims[axis] for axis in axes]
    new: list[Any] = [None] * len(old)
    if given.has(3):
        policy = given.attr("keep_aspect_ratio_policy", "stretch")
        if policy == "stretch":
            new = given.entries(3)
        elif min(axes) >= 0 and given.is_constant(3) and all(isinstance(d, int) for d in old):
            with np.errstate(all="ignore"):  # onnxruntime skips a negative axis here
                ratios = given.array(3).astype(np.float32) / np.array(old, np.float32)
                scale = ratios.min() if policy == "not_larger" else ratios.max()
                new = [math.floor(float(scale * np.float32(dim)) + 0.5) for dim in old]
    elif given.attr("scales") or given.is_constant(place):
        scales = given.attr("scales") or given.array(place).tolist()
        new = [_scaled(given, dim, scale) for dim, scale in zip(old, scales, strict=True)]
    for axis, dim in zip(axes, new, strict=True):
        dims[axis] = dim
    return dims


def _scaled(given: KnownOperands, dim: Term, scale: float) -> Term:
    if isinstance(dim, int):
        with np.errstate(all="ignore"):
            return int(np.float32(scale) * np.float32(dim))
    above, below = Fraction(scale).as_integer_ratio()
    if scale == 1 or (
        above <= MAX_FACTOR and given.assume(AT_LEAST, WHOLE_FLOATS[dtypes.FLOAT], dim * above)
    ):
        return dim * above // below
    return opaque("Resize", dim, scale)


@shape_rule("DFT", may_deviate=True)
def _transformed(given: KnownOperands) -> Dims:
    """ONNX may keep the signal's length where it does not know the one that is asked for."""
    dims, node = given.shape(0), given.node
    axis = given.attr("axis", 1 if given.facts.opset < 20 else -2)
    axis = int(given.entries(2)[0]) if node.input(2) else axis
    is_half, is_inverse = given.attr("onesided"), given.attr("inverse")
    is_real = is_half and is_inverse
    whole = 2 * (dims[axis] - 1) if is_real else dims[axis]
    length = given.entries(1)[0] if node.input(1) else whole
    dims[axis], dims[-1] = length // 2 + 1 if is_half and not is_real else length, 2 - bool(is_real)
    return dims


@shape_rule("STFT")
def _framed(given: KnownOperands) -> Dims:
    (batch, samples, *_), (step,) = given.shape(0), given.entries(1)
    (length,) = given.entries(3) if given.node.input(3) else given.shape(2)
    if not given.assume(AT_LEAST, samples, length):
        return None
    bins = length // 2 + 1 if given.attr("onesided", 1) else length
    return [batch, (samples - length) // step + 1, bins, 2]
