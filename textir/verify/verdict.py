"""The answer to whether two models compute the same."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from textir.analysis.feeds import describe_feed
from textir.analysis.given import Feed
from textir.verify.arrays import Gap

Status = Literal["identical", "close", "different", "random", "not run", "inconclusive"]
_SHOWN_TRIALS, _SHOWN_OUTPUTS, _SHOWN_UNSEEN = 3, 8, 5


class Trial(NamedTuple):
    """One run of both models, with a gap for each output."""

    feed: Feed
    gaps: list[Gap]

    @property
    def diverges(self) -> bool:
        return any(gap.diverges for gap in self.gaps)


@dataclass
class Piece:
    """A part of both models between values that both compute, judged on the old one's values."""

    layer: str
    where: str
    error: float
    agrees: bool


@dataclass
class Verdict:
    """Whether two models agree, with the trials that back it. It is true only if they do."""

    status: Status = "not run"
    reason: str = ""
    trials: list[Trial] = field(default_factory=list)
    first_divergence: Gap | None = None
    #: The changes that had no chance to show, each with why.
    unseen: list[str] = field(default_factory=list)
    #: What an agreement does not cover.
    limits: list[str] = field(default_factory=list)
    #: Worst first.
    pieces: list[Piece] = field(default_factory=list)

    @property
    def outcome(self) -> Literal["agree", "differ", "no verdict"]:
        if self.status in ("identical", "close"):
            return "agree"
        return "differ" if self.status == "different" else "no verdict"

    def __bool__(self) -> bool:
        return self.outcome == "agree"

    def lines(self, full: bool = False) -> Iterator[str]:
        headline = {
            "identical": "the outputs are identical",
            "close": "the outputs agree to within the tolerance, but not to the bit",
            "different": "the outputs differ",
        }.get(self.status, "no verdict")
        yield f"run: {headline}" + (self.reason and f"; {self.reason}")
        yield from (f"  unseen: {each}" for each in self.unseen[:_SHOWN_UNSEEN])
        if len(self.unseen) > _SHOWN_UNSEEN:
            yield f"  and {len(self.unseen) - _SHOWN_UNSEEN:,} more unseen"
        for feed, gaps in sorted(self.trials, key=lambda t: not t.diverges)[:_SHOWN_TRIALS]:
            yield f"  on {describe_feed(feed)}"
            if (more := len(gaps) - _SHOWN_OUTPUTS) > 0:
                gaps = sorted(gaps, key=Gap.severity, reverse=True)[:_SHOWN_OUTPUTS]
            yield from (f"    {gap}" for gap in gaps)
            if more > 0:
                yield f"    and {more:,} outputs that differ no more"
        if len(self.trials) > _SHOWN_TRIALS:
            yield f"  and on {len(self.trials) - _SHOWN_TRIALS} more"
        yield from (f"  but {each}" for each in self.limits[:_SHOWN_UNSEEN])
        if len(self.limits) > _SHOWN_UNSEEN:
            yield f"  and {len(self.limits) - _SHOWN_UNSEEN:,} more such limits"
        if self.first_divergence:
            yield f"  first diverges at {self.first_divergence}"

    def json(self) -> dict[str, Any]:
        trials = []
        for feed, gaps in self.trials:
            arrays = {name: v for name, v in feed.items() if isinstance(v, np.ndarray)}
            trials.append(
                {
                    "shapes": {name: list(v.shape) for name, v in arrays.items()},
                    "scalars": {name: v.item() for name, v in arrays.items() if v.size == 1},
                    "outputs": list(map(asdict, gaps)),
                }
            )
        return {
            "verdict": self.outcome,
            "status": self.status,
            "reason": self.reason,
            "unseen": self.unseen,
            "limits": self.limits,
            "trials": trials,
            "pieces": list(map(asdict, self.pieces)),
            "first_divergence": self.first_divergence and asdict(self.first_divergence),
        }
