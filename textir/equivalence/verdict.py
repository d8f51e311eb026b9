"""The answer to whether two models compute the same."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from textir.equivalence.gains import Ranking
from textir.equivalence.losses import Loss
from textir.equivalence.wording import verdict_lines
from textir.proving.proof import Proof
from textir.sampling.arrays import Gap
from textir.sampling.given import Feed

Status = Literal["identical", "close", "different", "random", "not run", "inconclusive"]


class Trial(NamedTuple):
    """One run of both models, with a gap for each output."""

    feed: Feed
    gaps: list[Gap]

    @property
    def diverges(self) -> bool:
        return any(gap.diverges for gap in self.gaps)

    @property
    def is_identical(self) -> bool:
        return all(gap.identical for gap in self.gaps)


@dataclass
class Piece:
    """A part of both models between values that both compute, judged on the old one's values."""

    layer: str
    #: The weight that changed, or else the old value at its end.
    where: str
    #: ‖new − old‖ / ‖old‖; infinite for another shape, or for NaNs in one model only.
    error: float
    agrees: bool
    cosine: float | None = None
    nans: int = 0
    low: float | None = None
    high: float | None = None
    problem: str = ""
    #: Its nodes in the old model, after "- ", and in the new one, after "+ ".
    lines: list[str] = field(default_factory=list)
    #: False for an unproved place. Any other piece differs by its rounding alone.
    proved: bool = True

    def json(self) -> dict[str, Any]:
        return asdict(self) | {"error": min(self.error, sys.float_info.max)}  # JSON has no infinity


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
    #: The unproved places, and then any other pieces; each worst first.
    pieces: list[Piece] = field(default_factory=list)
    #: What the pieces do not cover.
    unchecked: list[str] = field(default_factory=list)
    #: Whether one model rounds more than the other, so that all its pieces are a little off.
    is_lossy: bool = False
    #: What that costs.
    loss: Loss | None = None
    #: The masks that the difference needs, each with what is odd in it.
    odd_masks: dict[str, str] = field(default_factory=dict)
    #: What returning each layer to float would gain, if that was asked for.
    ranking: Ranking | None = None
    #: How many "changes" there are in trees, how many were "tried", and how many "reached".
    trees: dict[str, int] = field(default_factory=dict)
    #: What was proved before anything ran.
    proof: Proof = field(default_factory=Proof)

    @property
    def outcome(self) -> Literal["agree", "differ", "no verdict"]:
        if self.status in ("identical", "close"):
            return "agree"
        return "differ" if self.status == "different" else "no verdict"

    def __bool__(self) -> bool:
        return self.outcome == "agree"

    def lines(self, full: bool = False) -> Iterator[str]:
        """Return the verdict in words: at most 22 lines of 160 columns, unless `full`."""
        return iter(verdict_lines(self, full))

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
            "odd_masks": self.odd_masks,
            "trees": self.trees,
            "trials": trials,
            "pieces": [piece.json() for piece in self.pieces],
            "unchecked": self.unchecked,
            "first_divergence": self.first_divergence and asdict(self.first_divergence),
            "loss": self.loss and self.loss.json(),
            "proof": self.proof.json(),
            "ranking": self.ranking and self.ranking.json(),
        }
