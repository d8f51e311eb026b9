"""What a conversion to a coarser type costs at the outputs, as data and in words."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from textir.errors import clip, plural

#: Of a value's norm. Calibration leaves out a few outliers, which weigh less.
MUCH = 0.1


class CutOff(NamedTuple):
    """What a quantiser's range cuts off: ‖new − old‖ at its ends, over ‖old‖."""

    share: float
    layer: str
    where: str


@dataclass
class Loss:
    """Measured on the ordinary inputs."""

    #: The output that is furthest off, with its ‖new − old‖ / ‖old‖ on the worst input.
    output: str = ""
    error: float = 0.0
    #: "token" or "class", if an output has scores for those; and in how many rows the best stays.
    top: str = ""
    same_top: int = 0
    rows: int = 0
    #: That of the quantiser that cuts off most, and how many others cut off much.
    cut_off: CutOff | None = None
    others_cutting: int = 0

    @property
    def cuts_off_much(self) -> bool:
        return self.cut_off is not None and self.cut_off.share > MUCH

    def lines(self, weights_fit: bool) -> list[str]:
        measured = f"the error of {clip(self.output, 60)} is {self.error:.2g}"
        if self.rows:
            rows = plural(self.rows, "row")
            measured += f"; the top {self.top} is the same in {self.same_top:,} of {rows}"
        found = [f"each weight is within its step; {measured}" if weights_fit else measured]
        if (cut := self.cut_off) and self.cuts_off_much:
            place = clip(cut.where, 60) + (f" in {clip(cut.layer, 40)}" if cut.layer else "")
            more = f"; {self.others_cutting:,} more cut off over {MUCH:.0%}"
            said = f"the range of {place} cuts off much: {cut.share:.0%} of that value"
            found.append(said + more * bool(self.others_cutting))
        elif cut:
            found.append(f"the quantisers' ranges cut off at most {cut.share:.1%} of a value")
        return found

    def json(self) -> dict[str, Any]:
        error = min(self.error, sys.float_info.max)  # JSON has no infinity
        return asdict(self) | {"error": error, "cut_off": self.cut_off and self.cut_off._asdict()}
