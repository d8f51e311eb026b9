"""What returning each quantised layer to float gains at the outputs, as data and in words."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass, field
from typing import Any

from textir.analysis.keyed import grouped
from textir.columns import pad, width
from textir.errors import byte_size, listing, plural, printable


@dataclass(frozen=True)
class Gain:
    """The result of `dequantize LAYER --from FLOAT_MODEL`, for one layer alone."""

    layer: str
    #: The outputs' error afterwards.
    error: float
    #: The share of the present error that goes. It is negative if the error grows.
    gain: float
    #: By how much the weights grow.
    added_bytes: int


@dataclass(frozen=True)
class Ranking:
    """A quantised model's layers, those first whose return to float gains most."""

    #: ‖new − old‖ / ‖old‖ as it is now: the mean over `outputs` and over the inputs tried.
    error: float | None = None
    #: What is left of it once the whole model is returned to float, if that was measured.
    floor: float | None = None
    outputs: list[str] = field(default_factory=list)
    #: The shapes of the inputs, for each run.
    inputs: list[str] = field(default_factory=list)
    layers: list[Gain] = field(default_factory=list)
    #: The layers that were not measured, each with why.
    unmeasured: dict[str, str] = field(default_factory=dict)
    #: Why none could be.
    failure: str = ""

    @property
    def title(self) -> str:
        if self.error is None:
            return f"the layers are not ranked, since {self.failure}"
        return (
            f"the error of {listing(self.outputs, 3)} is {self.error:.3g};"
            " after `dequantize LAYER --from FLOAT_MODEL`, it would be:"
        )

    def rows(self) -> list[tuple[str, str, str, str]]:
        """Return the titles of the columns, and a row for each layer."""
        return [("layer", "error", "gain", "adds")] + [
            (x.layer, f"{x.error:.3g}", f"{x.gain:.1%}", byte_size(max(x.added_bytes, 0)))
            for x in self.layers
        ]

    def remarks(self) -> list[str]:
        found = (
            [f"measured on {inputs}"]
            if (inputs := " and on ".join(dict.fromkeys(self.inputs)))
            else []
        )
        if self.floor is not None and self.error is not None:
            is_other = 2 * self.floor > self.error
            cause = ", so the models differ in more than quantisation" * is_other
            found.insert(0, f"with all layers in float it would be {self.floor:.3g}{cause}")
        elif self.error is not None:
            found.insert(0, "the error with all layers in float was not measured")
        for reason, names in grouped(self.unmeasured, self.unmeasured.__getitem__).items():
            count = plural(len(names), "layer")
            found.append(f"not measured, since {reason}: {count}, {listing(names)}")
        return found

    def lines(self) -> list[str]:
        rows = [tuple(map(printable, row)) for row in self.rows()] if self.layers else []
        widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
        table = ["  " + "  ".join(map(pad, row, widths)).rstrip() for row in rows]
        return [self.title, *table, *(f"  {remark}" for remark in self.remarks())]

    def json(self) -> dict[str, Any]:
        data, most = asdict(self), sys.float_info.max  # JSON has no infinity
        for each in (data, *data["layers"]):
            each["error"] = each["error"] and min(each["error"], most)
        return data | {"floor": self.floor and min(self.floor, most)}
