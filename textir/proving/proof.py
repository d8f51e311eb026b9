"""What could be proved of two models."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from textir.ir.node import Node
from textir.ir.tensor import Tensor


class Assumption(Enum):
    """All that a proof may take for granted, beyond inputs that fit both signatures."""

    NO_MASKED_ROW = "no row of attention is wholly masked"
    ORDINARY_SIZES = "no size is 0, or too large for the type that holds it"
    BINARY_MASKS = "masks hold only 0 and 1"
    ORDINARY_INDICES = "no index is negative, or too large for the type that holds it"
    PADDING_LAST = "padding comes last in a mask"
    WIDE_RANGES = "the quantisers' ranges cut off little"


@dataclass(eq=False)
class Unproved:
    """Two values that could not be proved equal. What follows them is proved as if they were."""

    layer: str
    #: The weight that changed, or else the value.
    where: str
    #: None where no values are at fault, as for an output that is missing. Then `reason` says why.
    old: Tensor | None = None
    new: Tensor | None = None
    #: What computes them from constants, inputs and `Proof.equal` values, in running order.
    old_nodes: list[Node] = field(default_factory=list)
    new_nodes: list[Node] = field(default_factory=list)
    reason: str = ""

    def json(self) -> dict[str, Any]:
        return {"layer": self.layer, "where": self.where, "reason": self.reason}


@dataclass
class Proof:
    """Whether two models are equal in exact arithmetic, for all inputs. True only if `proved`."""

    proved: bool = False
    #: Whether, instead, they are proved equal once the rounding of data is set aside.
    but_for_precision: bool = False
    #: The places that stand in the way, in running order.
    unproved: list[Unproved] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)
    #: Whether both run the same operators on the same bits, so that even rounding is the same.
    to_the_bit: bool = False
    #: Whether the rounding of data was set aside, so that `unproved` lists only what is more.
    ignores_rounding: bool = False
    #: Why the attempt was given up, if it was.
    reason: str = ""
    #: For values of the new model, an old one that is proved or assumed to be equal.
    equal: dict[Tensor, Tensor] = field(default_factory=dict, repr=False)

    @property
    def assumes(self) -> list[str]:
        return [assumption.value for assumption in self.assumptions]

    def __bool__(self) -> bool:
        return self.proved

    def json(self) -> dict[str, Any]:
        return {
            "proved": self.proved,
            "but_for_precision": self.but_for_precision,
            "assumes": self.assumes,
            "unproved": [place.json() for place in self.unproved],
            "reason": self.reason,
        }
