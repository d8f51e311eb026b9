"""`diff` and `verify`."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from textir.api.models import Model, as_graph, is_path, snapshot
from textir.equivalence import verdict, verifying
from textir.equivalence.gains import Ranking
from textir.errors import printable
from textir.files import load_for_comparing
from textir.grammar.display.terminal import Screen
from textir.ir.graph import Graph
from textir.ir.links import own_call
from textir.matching.changes import Category, ChangeKind, Comparison
from textir.matching.compare import compare
from textir.proving import proof
from textir.review.report import Report
from textir.sampling.arrays import Tolerance
from textir.sampling.given import Inputs, Shapes, as_given


@dataclass(frozen=True)
class Change:
    """One difference between two models."""

    category: Category
    kind: ChangeKind
    action: Literal["added", "removed", "changed"]
    #: The node or value, as the old model names it if it has it.
    where: str
    #: Empty outside the layers, and for a constant that several share.
    layer: str
    detail: str


@dataclass(frozen=True)
class Piece:
    """A part of both models that was run alone, on the old model's values."""

    layer: str
    where: str
    #: ‖new − old‖ / ‖old‖.
    error: float
    agrees: bool


@dataclass(frozen=True)
class Breakage:
    """One way in which a caller of the old model can break."""

    #: The input or output, as the old model names it if it has it.
    where: str
    detail: str
    #: The shapes of inputs on which it shows, by their names. Empty if sizes do not matter.
    shapes: dict[str, list[int]]


@dataclass(frozen=True)
class Unproved:
    """A place where two models could not be proved equal."""

    layer: str
    #: The weight that changed, or else the value.
    where: str
    #: What is wrong, if that is not the values, as with an output that is missing.
    reason: str


@dataclass(frozen=True)
class Proof:
    """Whether two models are equal in exact arithmetic, for all inputs. True only if `proved`."""

    proved: bool
    #: Whether, instead, they are proved equal once the rounding of data is set aside.
    but_for_precision: bool
    #: What the proof takes for granted, in words.
    assumes: list[str]
    #: The places that stand in the way, in running order.
    unproved: list[Unproved]
    #: Why the attempt was given up, if it was.
    reason: str

    def __bool__(self) -> bool:
        return self.proved


def _public_proof(found: proof.Proof) -> Proof:
    places = [Unproved(place.layer, place.where, place.reason) for place in found.unproved]
    return Proof(found.proved, found.but_for_precision, found.assumes, places, found.reason)


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether two models compute the same. It is true only for "agree", and prints its reasons."""

    outcome: Literal["agree", "differ", "no verdict"]
    #: Worst first.
    pieces: list[Piece]
    _lines: list[str] = field(compare=False)
    #: With `full`, for a float model and its quantised form: what each layer costs at the outputs.
    ranking: Ranking | None
    #: What was proved before anything ran.
    proof: Proof

    def __bool__(self) -> bool:
        return self.outcome == "agree"

    def __repr__(self) -> str:
        return "\n".join(self._lines)


def _public(found: verdict.Verdict, full: bool) -> Verdict:
    pieces = [Piece(p.layer, p.where, p.error, p.agrees) for p in found.pieces]
    lines = list(map(printable, found.lines(full)))
    return Verdict(found.outcome, pieces, lines, found.ranking, _public_proof(found.proof))


class Diff:
    """What changed between two models. It prints as the report, and is false if nothing did."""

    def __init__(self, report: Report) -> None:
        self._report, data = report, report.data
        #: Whether both are the same model to the byte.
        self.identical: bool = data["identical"]
        #: Those of "interface", "computation", "weights" and "cosmetic" that changed.
        self.categories: set[Category] = {name for name, found in data["classes"].items() if found}
        #: The odd ones first. Cosmetic ones are left to `json`.
        self.changes: list[Change] = [
            Change(c["class"], c["kind"], c["action"], c["where"], c["layer"], c["detail"])
            for c in data["changes"]
            if c["class"] != "cosmetic"
        ]
        #: What was proved without running them.
        self.proof: Proof = _public_proof(report.proof)
        #: Each way in which a caller of the old model can break.
        self.breaking: list[Breakage] = [Breakage(**each.json()) for each in report.breakages]
        #: None unless the models were run.
        self.verdict: Verdict | None = (
            None if report.verdict is None else _public(report.verdict, report.full)
        )

    def json(self) -> dict[str, Any]:
        """Return what `textir diff --format json` prints."""
        return deepcopy(self._report.data)

    def __bool__(self) -> bool:
        return not self.identical

    @own_call()
    def __repr__(self) -> str:
        return "\n".join(self._report.text(Screen()))

    @cached_property
    @own_call()
    def _html(self) -> str:
        from textir.review.page import to_fragment

        return to_fragment(self._report)

    def _repr_html_(self) -> str:
        return self._html


def _compared(old: Model, new: Model) -> tuple[Graph, Comparison]:
    before, after = (as_graph(model, load_for_comparing) for model in (old, new))
    return before, compare(before, after)


def diff(
    a: Model,
    b: Model,
    run: bool = False,
    *,
    inputs: Inputs = None,
    shapes: Shapes | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    full: bool = False,
) -> Diff:
    """Return what changed from `a` to `b`. Any further argument but `full` also runs both."""
    tolerance = Tolerance(rtol, atol)
    old, result = _compared(snapshot(a), snapshot(b))
    report = Report(result, f"{a} → {b}" if is_path(a) and is_path(b) else "", full)
    if run or inputs is not None or shapes is not None or not tolerance.is_default:
        report.run(as_given(old, inputs, shapes), tolerance)
    return Diff(report)


def verify(
    a: Model,
    b: Model,
    inputs: Inputs = None,
    *,
    shapes: Shapes | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    full: bool = False,
) -> Verdict:
    """Run both models, and say whether they compute the same.

    `inputs` gives arrays, numbers or the sizes of dims, by `a`'s names, or is a file of them. The
    rest is made up, in `shapes` where that names an input. `full` is the command's `--full`.
    """
    tolerance = Tolerance(rtol, atol)
    old, result = _compared(a, b)
    return _public(
        verifying.verify_comparison(result, as_given(old, inputs, shapes), tolerance, full), full
    )
