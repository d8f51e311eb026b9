"""Resize and Upsample, which each opset spells in another way."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from textir.analysis.sizes.algebra import Term, is_unnamed
from textir.proving.node_view import NodeView, defines
from textir.proving.opaque import unknown_tensor
from textir.proving.symbolic import Symbolic

#: With a whole scale, these take each element as many times in a row.
_REPEATING = {("asymmetric", "floor")} | {
    (coordinates, rounding)
    for coordinates in ("half_pixel", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}


def _scales(call: NodeView) -> list[float] | None:
    """Return one for each axis, or None if the sizes are given instead."""
    slot, rank = 2 if call.op == "Resize" and call.version > 10 else 1, call[0].rank
    given, stated = call.optional(slot), call.attr("scales")
    if given and given.shape != (0,):
        stated = call.model.sizes.values[call.node.inputs[slot]].array().tolist()
    if stated is None:
        return None
    by_axis = dict(zip(map(call[0].axis, call.attr("axes") or range(rank)), stated, strict=True))
    return [by_axis.get(axis, 1.0) for axis in range(rank)]


def _repeated(x: Symbolic, times: list[Any]) -> Symbolic:
    dims = [dim * each for dim, each in zip(x.dims, times, strict=True)]
    return x.made(dims, lambda *places: x.at([i // n for i, n in zip(places, times, strict=True)]))


def _whole_ratios(old: tuple[Term, ...], new: tuple[Term, ...]) -> list[float] | None:
    ratios: list[Any] = [1 if a == b else b // a for a, b in zip(old, new, strict=True)]
    fits = (isinstance(n, int) and a * n == b for a, n, b in zip(old, ratios, new, strict=True))
    return [*map(float, ratios)] if all(fits) else None


@defines("Resize", "Upsample")
def _resize(call: NodeView) -> Symbolic:
    x, mode, scales = call[0], call.attr("mode"), _scales(call)
    coordinates = call.attr("coordinate_transformation_mode", "asymmetric")
    rounding = call.attr("nearest_mode", "floor")
    if coordinates == "tf_crop_and_resize" or call.attr("antialias"):
        raise LookupError
    call.ignore(1, "extrapolation_value")  # they are for cropping
    if call.version < 11 and mode == "nearest" and scales and min(scales) < 1:
        if max(scales) > 1:
            raise LookupError
        rounding = "ceil"
    dims = call.dims("axes") if scales else call.dims("axes", 3)
    scales = scales or _whole_ratios(x.dims, dims)
    settings: Hashable = call.attr("cubic_coeff_a"), call.attr("exclude_outside")
    if mode == "nearest" and (coordinates, rounding) in _REPEATING and scales:
        if all(scale >= 1 and scale.is_integer() for scale in scales):
            return _repeated(x, [*map(int, scales)])
    if any(map(is_unnamed, dims)):
        raise LookupError
    settings = {"nearest": rounding, "cubic": settings}.get(mode)
    name = "resize", mode, coordinates, settings, tuple(scales or ())
    return unknown_tensor(name, [x], dims, x.elem_type)
