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


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether two models compute the same. It is true only for "agree", and prints its reasons."""

    outcome: Literal["agree", "differ", "no verdict"]
    #: Worst first.
    pieces: list[Piece]
    _lines: list[str] = field(compare=False)
    #: With `full`, for a float model and its quantised form: what each layer costs at the outputs.
    ranking: Ranking | None = None

    def __bool__(self) -> bool:
        return self.outcome == "agree"

    def __repr__(self) -> str:
        return "\n".join(self._lines)


def _public(found: verdict.Verdict, full: bool) -> Verdict:
    pieces = [Piece(p.layer, p.where, p.error, p.agrees) for p in found.pieces]
    return Verdict(found.outcome, pieces, list(map(printable, found.lines(full))), found.ranking)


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
    is_run = run or inputs is not None or shapes is not None or not tolerance.is_default
    found = (
        verifying.verify_comparison(result, as_given(old, inputs, shapes), tolerance, full)
        if is_run
        else None
    )
    title = f"{a} → {b}" if is_path(a) and is_path(b) else ""
    return Diff(Report(result, title, full, verdict=found))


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
