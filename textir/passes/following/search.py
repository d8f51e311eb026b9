"""Trying passes of repairs until one holds, and no other is as good."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import combinations, islice
from typing import NamedTuple

from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.transaction import transaction
from textir.passes.following.changes import InputChange
from textir.passes.following.choices import Choices, Doubt, Rulings, Stuck, describe_doubts
from textir.passes.following.tracking import Tracker
from textir.passes.following.trials import Mismatch
from textir.passes.following.walking import LoopStates, StateGrew, Walker
from textir.runtime.evaluate import Evaluator

Answers = dict[Hashable, int]
#: How many passes may get no further than the best, how many are run, and how many test doubts.
_MAX_PASSES, _MAX_RUNS, _MAX_RIVALS = 12, 3, 48
#: How many other answers are tried together with one that gets stuck.
_MAX_ALLIES = 3


class Attempt(NamedTuple):
    """A pass; and if it did not hold, why, and at which of its steps."""

    walker: Walker
    error: Error | None = None
    step: int = 0


class Doubtful(Error):
    """A pass has come through, but so might another."""

    is_final = True


class _HiddenBatch(Error):
    """An output has the batch where it is unlikely to be meant."""


class RepairSearch:
    """Where a pass fails, the last choices before that are made in their other ways."""

    def __init__(self, graph: Graph, change: InputChange, rulings: Rulings) -> None:
        self._graph, self._change, self._rulings = graph, change, rulings
        self._evaluator, self._runs = Evaluator(), 0
        #: Whether a pass fails if an output hides the batch, and whether one has failed so.
        self._is_choosy, self._has_declined = True, False
        #: The answers that a later node has ruled out.
        self._refuted: set[tuple[Hashable, int]] = set()

    def run(self, confirm: Callable[[Walker], None] | None) -> Attempt:
        """If a pass holds, the graph is left as that made it."""
        best = self._settled(confirm)
        while isinstance(best.error, Stuck):
            if not (tie := best.walker.tracker.possible_tie(best.error.node)):
                break
            self._change.tie(*tie)
            self._is_choosy, self._runs, self._refuted = True, 0, set()
            result = self._settled(confirm)
            if isinstance(result.error, Stuck) and result.step <= best.step:
                break
            best = result
        return best

    def _settled(self, confirm: Callable[[Walker], None] | None) -> Attempt:
        best = self._with_guesses({}, confirm)
        if best.error and self._is_choosy and self._has_declined:
            self._is_choosy, self._runs = False, 0
            best = self._with_guesses({}, confirm)
        while isinstance(best.error, Doubtful):
            choices = best.walker.choices
            for question, index in islice(dict.fromkeys(self._rivals(choices)), _MAX_RIVALS):
                if self._is_ruled_out({**choices.answers, question: index}, {question}):
                    self._refuted.add((question, index))
            if doubts := self._open_doubts(choices):
                return best._replace(error=Doubtful(describe_doubts(doubts)))
            best = self._with_guesses(dict(choices.answers), confirm)
        return best

    def _is_ruled_out(self, answers: Answers, given: set[Hashable], reached: int = 0) -> bool:
        """Whether some answers get stuck, even if the last doubts before that go along."""
        with transaction() as edit:
            walker, error, step = self._attempt(answers, None)
            edit.roll_back()
        if not isinstance(error, Stuck) or step <= reached:
            return isinstance(error, Stuck)
        others = dict.fromkeys(self._rivals(walker.choices)[::-1])
        return all(
            self._is_ruled_out(answers | {question: index}, given | {question}, step)
            for question, index in [pair for pair in others if pair[0] not in given][:_MAX_ALLIES]
        )

    def _rivals(self, choices: Choices, *doubts: Doubt) -> list[tuple[Hashable, int]]:
        """Return the other answers to the doubts' questions that may be right too."""
        return [
            (doubt.question, index)
            for doubt in doubts or choices.doubts
            for index in range(len(doubt.ways) if doubt.question else 0)
            if index != choices.answers.get(doubt.question, 0)
            and (doubt.question, index) not in self._refuted
        ]

    def _open_doubts(self, choices: Choices) -> list[Doubt]:
        return [
            doubt
            for doubt in choices.doubts
            if not doubt.question or len(doubt.ways) == 1 or self._rivals(choices, doubt)
        ]

    def _with_guesses(self, answers: Answers, confirm: Callable[[Walker], None] | None) -> Attempt:
        best = self._attempt(answers, confirm)
        while best.error and not getattr(best.error, "is_final", False):
            asked = {q: n for q, n, step in best.walker.choices.asked[::-1] if step <= best.step}
            others = [{q: i} for q, n in asked.items() for i in range(n) if i != answers.get(q, 0)]
            # Two operands of one node may each need another answer.
            pairs = [
                a | b for a, b in combinations(others[:_MAX_ALLIES], 2) if a.keys() != b.keys()
            ]
            for other in others[:_MAX_PASSES] + pairs * isinstance(best.error, Stuck):
                if self._runs >= _MAX_RUNS:
                    return best
                result = self._attempt(answers | other, confirm)
                if not result.error or result.step > best.step:
                    if isinstance(best.error, Stuck) and len(other) == 1:
                        self._refuted.update((q, answers.get(q, 0)) for q in other)
                    best, answers = result, answers | other
                    break
            else:
                break
        return best

    def _attempt(self, answers: Answers, confirm: Callable[[Walker], None] | None) -> Attempt:
        states: LoopStates = {}
        while True:
            tracker = Tracker(self._graph, self._change, self._evaluator)
            choices = Choices(answers, self._rulings)
            walker = Walker(self._graph, tracker, choices, states)
            try:
                with transaction():
                    walker.run()
                    if self._is_choosy and any(map(tracker.hides_batch, self._graph.outputs)):
                        self._has_declined = True
                        raise _HiddenBatch("an output does not begin with the batch")
                    if confirm and self._open_doubts(choices):
                        raise Doubtful("")
                    if confirm:
                        self._runs += 1
                        confirm(walker)
                return Attempt(walker)
            except StateGrew:
                continue
            except (Doubtful, _HiddenBatch) as error:
                return Attempt(walker, error, choices.step + isinstance(error, Doubtful))
            except Stuck as stuck:
                step, cause = walker.suspect or (choices.step, stuck)
                return Attempt(walker, cause, step)
            except Mismatch as mismatch:
                step = walker.step_of.get(mismatch.value, choices.step)
                if walker.suspect and (not mismatch.value or walker.suspect[0] < step):
                    return Attempt(walker, walker.suspect[1], walker.suspect[0])
                return Attempt(walker, mismatch, step)
