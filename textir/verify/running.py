"""Running models, and whether two compute the same."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from textir.analysis.feeds import Feed, made_up_feeds
from textir.analysis.operators import Calls, is_random
from textir.diff.changes import Comparison
from textir.errors import Error, clip, listing
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant, Tensor
from textir.runtime.process import RuntimeFailure
from textir.runtime.run import Outputs, Runnable, runnable

TRIALS = 3
#: Relative to the largest magnitude in an output.
TOLERANCE = 1e-5


def describe_feed(feed: Feed) -> str:
    return (
        ", ".join(f"{clip(name, 40)}[{','.join(map(str, v.shape))}]" for name, v in feed.items())
        or "no inputs"
    )


def run_once(graph: Graph, given: Feed) -> tuple[Feed, Outputs]:
    failure = ""
    with runnable(graph) as model:
        for feed in made_up_feeds(graph, {}, given):
            (result,) = model.run([feed])
            if not isinstance(result, str):
                return feed, result
            failure = failure or f"on {describe_feed(feed)}: {result}"
    raise Error(f"the model does not run {failure}")


@dataclass
class Gap:
    """How one value differs between the two models."""

    name: str
    max_abs_diff: float = 0.0
    relative: float = 0.0
    problem: str = ""
    identical: bool = True

    @classmethod
    def between(cls, name: str, old: Any, new: Any) -> Gap:
        if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray)):
            return cls._of_containers(name, old, new)
        if old.shape != new.shape or (old.dtype.kind == "O") != (new.dtype.kind == "O"):
            return cls(
                name,
                problem=f"{old.dtype}{list(old.shape)} → {new.dtype}{list(new.shape)}",
                identical=False,
            )
        if old.dtype.kind != "f" and new.dtype.kind != "f":
            count = int((old != new).sum())
            problem = f"{count:,} of {old.size:,} values differ" if count else ""
            return cls(name, problem=problem, identical=not count and old.dtype == new.dtype)
        if old.dtype == new.dtype and old.tobytes() == new.tobytes():
            return cls(name)
        a, b = old.astype(np.float64), new.astype(np.float64)
        finite = np.isfinite(a) & np.isfinite(b)
        unlike = int((~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))).sum())
        largest = float(np.abs(a[finite] - b[finite]).max(initial=0))
        scale = float(np.abs(a[finite]).max(initial=0)) or 1.0
        problem = f"{unlike:,} values are NaN or infinite in one model only" if unlike else ""
        return cls(name, largest, largest / scale, problem, identical=False)

    @classmethod
    def _of_containers(cls, name: str, old: Any, new: Any) -> Gap:
        if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
            return cls.between(
                name, np.array(list(old.values())), np.array([new[key] for key in old])
            )
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            gaps = (cls.between(name, a, b) for a, b in zip(old, new, strict=True))
            return max(gaps, key=Gap.severity, default=cls(name))
        same = old is None and new is None
        return cls(name, problem="" if same else "differs in length or kind", identical=same)

    def severity(self) -> tuple[bool, float, bool]:
        return bool(self.problem), self.relative, not self.identical

    @property
    def diverges(self) -> bool:
        return bool(self.problem) or self.relative > TOLERANCE

    def __str__(self) -> str:
        error = f"max |Δ| {self.max_abs_diff:.3g} ({self.relative:.2g} of its largest value)"
        return f"{clip(self.name)}: {'identical' if self.identical else self.problem or error}"


@dataclass
class Verdict:
    """Whether two models agree, with the trials that back it or the reason why none do."""

    status: str = "not run"  # or "identical", "close", "different", "random"
    reason: str = ""
    trials: list[tuple[Feed, list[Gap]]] = field(default_factory=list)
    first_divergence: Gap | None = None

    @property
    def matches(self) -> bool:
        return self.status in ("identical", "close")

    def lines(self) -> Iterator[str]:
        yield {
            "identical": "run: the outputs are identical",
            "close": f"run: the outputs agree to within {TOLERANCE:g}, but not to the bit",
            "different": "run: the outputs differ",
            "random": "run: no verdict",
            "not run": "run: no verdict",
        }[self.status] + (self.reason and f"; {self.reason}")
        for feed, gaps in self.trials:
            yield f"  on {describe_feed(feed)}"
            worst = sorted(gaps, key=Gap.severity, reverse=True)
            yield from (f"    {gap}" for gap in (gaps if len(gaps) <= 8 else worst[:8]))
            if len(gaps) > 8:
                yield f"    and {len(gaps) - 8:,} outputs that differ no more"
        if self.first_divergence:
            yield f"  first diverges at {self.first_divergence}"

    def json(self) -> dict[str, Any]:
        trials = [
            {
                "shapes": {name: list(v.shape) for name, v in feed.items()},
                "outputs": list(map(asdict, gaps)),
            }
            for feed, gaps in self.trials
        ]
        first = self.first_divergence and asdict(self.first_divergence)
        return {
            "status": self.status,
            "reason": self.reason,
            "trials": trials,
            "first_divergence": first,
        }


def verify(result: Comparison, given: Feed) -> Verdict:
    """Run both models of a comparison. `given` uses the old model's names."""
    try:
        return _Verifier(result).run(given)
    except Error as error:
        return Verdict(reason=str(error))


class _Verifier:
    """Runs two models on the same inputs, and compares the outputs that correspond."""

    def __init__(self, result: Comparison) -> None:
        self.old, self.new = result.old, result.new
        self.twins = result.results | result.values
        for ours, theirs in (
            (self.old.inputs, self.new.inputs),
            (self.old.outputs, self.new.outputs),
        ):
            by_name = {tensor.name: tensor for tensor in theirs}
            self.twins |= {t: by_name[t.name] for t in ours if t.name in by_name}
        if len(self.old.outputs) == len(self.new.outputs):
            self.twins = dict(zip(self.old.outputs, self.new.outputs, strict=True)) | self.twins
        self.outputs = [t for t in self.old.outputs if t in self.twins]

    def _for_new(self, feed: Feed) -> Feed:
        fed = set(true_inputs(self.new))
        pairs = [
            (t, self.twins[t])
            for t in self.old.inputs
            if t.name in feed and self.twins.get(t) in fed
        ]
        return {
            b.name: feed[a.name].astype(b.dtype) if b.dtype != a.dtype else feed[a.name]
            for a, b in pairs
        }

    def _both(self, feeds: list[Feed], models: tuple[Runnable, Runnable]) -> list[Any]:
        results = []
        for which, model, inputs in zip(
            ("old", "new"), models, (feeds, [*map(self._for_new, feeds)]), strict=True
        ):
            try:
                results.append(model.run(inputs))
            except RuntimeFailure as failure:
                raise Error(f"the {which} model cannot run: {failure}") from None
        return list(zip(feeds, *results, strict=True))

    def _gaps(self, tensors: list[Tensor], ours: Outputs, theirs: Outputs) -> list[Gap]:
        return [Gap.between(t.name, ours[t.name], theirs[self.twins[t].name]) for t in tensors]

    def run(self, given: Feed) -> Verdict:
        paired = set(self.twins.values())
        if extra := [
            t.name for t in true_inputs(self.new) if t not in paired and not isinstance(t, Constant)
        ]:
            raise Error(f"only the new model has the input {listing(extra)}")
        if not self.outputs:
            raise Error("the models have no output in common")
        verdict, failures = Verdict(), []
        feeds = made_up_feeds(self.old, self.twins, given)
        also = [self.twins[tensor] for tensor in self.outputs]
        with runnable(self.old) as first, runnable(self.new, also) as second:
            while batch := list(islice(feeds, TRIALS - len(verdict.trials))):
                for feed, ours, theirs in self._both(batch, (first, second)):
                    if isinstance(ours, str):
                        failures.append(
                            f"the old model cannot run on {describe_feed(feed)}: {ours}"
                        )
                    elif isinstance(theirs, str):
                        raise Error(f"the new model cannot run on {describe_feed(feed)}: {theirs}")
                    else:
                        verdict.trials.append((feed, self._gaps(self.outputs, ours, theirs)))
        if not verdict.trials:
            raise Error(failures[0])
        self._judge(verdict)
        return verdict

    def _judge(self, verdict: Verdict) -> None:
        gaps = [gap for _, found in verdict.trials for gap in found]
        diverging = [feed for feed, found in verdict.trials if any(gap.diverges for gap in found)]
        verdict.status = (
            "different" if diverging else "identical" if all(g.identical for g in gaps) else "close"
        )
        if missing := [t.name for t in self.old.outputs if t not in self.twins]:
            verdict.status, verdict.reason = "different", f"the new model lacks {listing(missing)}"
        for graph in (self.old, self.new):
            nodes = Calls(graph.functions).reach(graph.nodes)[0]
            if random := next((node for node in nodes if is_random(node, graph.opset)), None):
                verdict.status = "random"
                verdict.reason = f"{clip(random.label)} is a random operator ({clip(random.op)})"
        if diverging:
            verdict.first_divergence = self._first_divergence(diverging[0])

    def _first_divergence(self, feed: Feed) -> Gap | None:
        outer = {tensor for node in self.new.nodes for tensor in node.outputs}
        inner = [
            t
            for n in self.old.nodes
            if n.op != "Constant"
            for t in n.outputs
            if self.twins.get(t) in outer
        ]
        try:
            with (
                runnable(self.old, inner) as first,
                runnable(self.new, [self.twins[t] for t in inner]) as second,
            ):
                ((_, ours, theirs),) = self._both([feed], (first, second))
        except Error:
            return None  # some inner value has a type that cannot be returned
        if isinstance(ours, str) or isinstance(theirs, str):
            return None
        # A value that has become a quantized one is not comparable.
        kinds = {
            t: (
                getattr(ours[t.name], "dtype", None),
                getattr(theirs[self.twins[t].name], "dtype", None),
            )
            for t in inner
        }
        comparable = [
            t for t, (a, b) in kinds.items() if a is None or b is None or a.kind == b.kind
        ]
        return next((gap for gap in self._gaps(comparable, ours, theirs) if gap.diverges), None)
